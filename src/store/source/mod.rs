//! Fetches a plugin's files into a directory of the store, without running any of its code.

mod archive;
mod download;
mod git;
mod npm;
mod subprocess;
mod tree;

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, fs};

use deno_core::url::Url;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::Entry;
use crate::formats::FORMATS;
use crate::packages::PackageLimits;
use crate::supervisor::SupervisorConfig;
use crate::util::error::{Error, Result, bail, describe_io_error, error};
pub(super) use npm::split_package_spec;
use tree::Tree;

/// The source of a plugin's files. `FromStr` and `Display` use the syntax of the CLI.
///
/// Parsing fails only for an empty string. Text without a known prefix is a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Source {
    /// A directory, a single file, a bundle, or a `.zip`, `.tar`, `.tgz` or `.tar.gz` archive.
    Path(PathBuf),
    /// The `http:` or `https:` URL of a single file, a bundle or an archive.
    Url(String),
    /// A directory in a git repository, written as `git+URL#REFERENCE:DIRECTORY`.
    Git {
        /// Any repository URL or path that `git fetch` accepts.
        repository: String,
        /// A branch, a tag or a full commit id. Parsing defaults to `HEAD`. A stage has the commit id.
        reference: String,
        /// The plugin's directory in the repository. It is empty for the root.
        folder: String,
    },
    /// An npm package, written as `npm:NAME@RANGE` and held without the prefix. The range defaults to
    /// `latest`. A stage has the exact version.
    Npm(String),
}

impl FromStr for Source {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(if let Some(url) = text.strip_prefix("git+") {
            let (repository, rest) = url.split_once('#').unwrap_or((url, ""));
            let (reference, directory) = rest.split_once(':').unwrap_or((rest, ""));
            let reference = if reference.is_empty() { "HEAD" } else { reference };
            Self::Git { repository: repository.into(), reference: reference.into(), folder: directory.into() }
        } else if let Some(package) = text.strip_prefix("npm:") {
            Self::Npm(package.into())
        } else if text.starts_with("https://") || text.starts_with("http://") {
            Self::Url(text.into())
        } else if text.is_empty() {
            bail!(InvalidInput, "the source is empty; give a path, a URL, git+URL or npm:NAME")
        } else {
            Self::Path(text.into())
        })
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Url(url) => url.fmt(f),
            Self::Git { repository, reference, folder: directory } => {
                write!(
                    f,
                    "git+{repository}#{reference}{}{directory}",
                    if directory.is_empty() { "" } else { ":" }
                )
            }
            Self::Npm(package) => write!(f, "npm:{package}"),
        }
    }
}

/// The progress of a fetch.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Transfer<'a> {
    /// The URL or the package that is being fetched, or `dependencies`.
    pub what: &'a str,
    /// The number of bytes received. It stays 0 for `git` and `npm`, which report no progress.
    pub received: u64,
    /// The total size in bytes, if the server reports it.
    pub total: Option<u64>,
}

/// A source to [stage](super::Store::stage), with the options for fetching it.
#[derive(Clone)]
#[must_use]
pub struct Fetch {
    source: Source,
    limits: PackageLimits,
    dependencies: bool,
    progress: Arc<dyn Fn(Transfer<'_>) + Send + Sync>,
}

impl From<Source> for Fetch {
    fn from(source: Source) -> Self {
        Self { source, limits: PackageLimits::default(), dependencies: true, progress: Arc::new(|_| {}) }
    }
}

impl Fetch {
    /// Sets the size limits of the plugin, including its dependencies. The total size also limits a
    /// download. The default is [`PackageLimits::default`].
    pub fn limits(self, limits: PackageLimits) -> Self {
        Self { limits, ..self }
    }

    /// Sets whether `npm` fetches the dependencies that the plugin does not ship. The default is `true`.
    pub fn dependencies(self, dependencies: bool) -> Self {
        Self { dependencies, ..self }
    }

    /// Sets the callback that receives the progress of downloads. It runs on a thread where it may block.
    pub fn on_progress(self, progress: impl Fn(Transfer<'_>) + Send + Sync + 'static) -> Self {
        Self { progress: Arc::new(progress), ..self }
    }
}

/// Where the plugin's directory is in its source, which may hold other packages that it depends on.
enum Location<'a> {
    /// The source has nothing outside the plugin.
    Standalone,
    /// A real path on this machine.
    Directory(PathBuf),
    Repository {
        commit: git::Commit<'a>,
        directory: PathBuf,
    },
}

/// One running fetch. Its methods block.
pub(super) struct FetchJob {
    pub fetch: Fetch,
    /// An empty directory for the plugin and for intermediate files.
    pub scratch_directory: PathBuf,
    /// The scope's workspace, whose npm configuration applies.
    pub workspace: PathBuf,
    pub config: Arc<SupervisorConfig>,
    pub cancellation: CancellationToken,
}

pub(super) struct FetchedPackage {
    pub directory: PathBuf,
    /// The name of the plugin's file in `directory`, or `None` if the plugin is the directory.
    pub file: Option<String>,
    /// Pinned, and without credentials.
    pub source: Source,
    /// The registry of an npm source, without credentials.
    pub npm_registry: Option<String>,
    /// A line of the review for each package that was added to the source's own files.
    pub dependencies: Vec<Entry>,
}

impl FetchJob {
    pub fn run(&self) -> Result<FetchedPackage> {
        let mut tree = Tree::new(self.scratch_directory.join("package"), self)?;
        let npm = npm::Client::new(self);
        let mut npm_registry = None;
        let mut location = Location::Standalone;
        let (source, file) = match &self.fetch.source {
            Source::Path(path) => {
                let real_path = dunce::canonicalize(path).map_err(|error| {
                    let remedy = "give a path, a URL, git+URL or npm:NAME";
                    error!(NotFound, "cannot open {}: {error}; {remedy}", path.display())
                })?;
                let file;
                (file, location) = add_local_path(&real_path, &mut tree)?;
                (Source::Path(real_path), file)
            }
            Source::Url(url) => (
                Source::Url(strip_credentials(url)),
                add_local_path(&download::download_file(url, self)?, &mut tree)?.0,
            ),
            Source::Git { repository, reference, folder: directory } => {
                let commit = git::Commit::fetch(repository, reference, self)?;
                commit.export_directory(directory, &mut tree)?;
                let repository = strip_credentials(repository);
                let reference = commit.id.clone();
                location = Location::Repository { commit, directory: directory.trim_matches('/').into() };
                (Source::Git { repository, reference, folder: directory.clone() }, None)
            }
            Source::Npm(package) => {
                let pinned = npm.unpack_package(package, &mut tree)?;
                npm_registry = Some(npm.get_registry(split_package_spec(package).0)?);
                (Source::Npm(pinned), None)
            }
        };
        tree.check_submodules(if let Location::Directory(path) = &location { Some(path) } else { None })?;
        let mut dependencies = Vec::new();
        if self.fetch.dependencies && file.is_none() {
            dependencies = npm::add_dependencies(&npm, &location, &mut tree)?;
        }
        Ok(FetchedPackage { directory: tree.root, file, source, npm_registry, dependencies })
    }

    fn report_progress(&self, label: &str, received_bytes: u64, total_bytes: Option<u64>) {
        (self.fetch.progress)(Transfer { what: label, received: received_bytes, total: total_bytes });
    }

    /// Creates the directory `name` in the scratch directory.
    fn create_directory(&self, name: &str) -> Result<PathBuf> {
        let directory = self.scratch_directory.join(name);
        fs::create_dir(&directory).map_err(describe_io_error("create", &directory))?;
        Ok(directory)
    }

    /// Runs `future` on the I/O runtime until it completes or the job is cancelled.
    fn block_on_cancellable<T>(&self, future: impl Future<Output = Result<T>>) -> Result<T> {
        let result = isoplug_ops::io_runtime().block_on(self.cancellation.run_until_cancelled(future));
        result.unwrap_or_else(|| Err(create_cancellation_error()))
    }
}

fn create_cancellation_error() -> Error {
    error!(Aborted, "staging was cancelled")
}

/// Adds the plugin at the real `path` to `tree`. Returns its file name, if it is a single file, and its
/// location.
fn add_local_path(path: &Path, tree: &mut Tree<'_>) -> Result<(Option<String>, Location<'static>)> {
    if path.is_dir() {
        return tree.copy_path(path, Path::new("")).map(|()| (None, Location::Directory(path.into())));
    } else if archive::is_archive(path) {
        return archive::unpack_archive(path, tree).map(|()| (None, Location::Standalone));
    }
    let package = FORMATS.read_package(path)?;
    if package.path.is_dir() && path.starts_with(&package.path) {
        return add_local_path(&package.path, tree);
    }
    let get_file_name = |file: &Path| file.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let is_sibling = |file: &&Path| *file != path && file.parent() == path.parent();
    let manifest = package.manifest.as_ref().map(|manifest| manifest.file.as_path()).filter(is_sibling);
    for file in manifest.into_iter().chain([path]) {
        tree.copy_path(file, get_file_name(file).as_ref())?;
    }
    Ok((Some(get_file_name(path)), Location::Standalone))
}

/// Returns an HTTP or HTTPS `url` without its user, password, query and fragment. Other text is
/// unchanged.
fn strip_credentials(url: &str) -> String {
    match Url::parse(url) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => {
            url.origin().ascii_serialization() + url.path()
        }
        _ => url.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_git_source(repository: &str, reference: &str, directory: &str) -> Source {
        Source::Git { repository: repository.into(), reference: reference.into(), folder: directory.into() }
    }

    #[test]
    fn parses_each_kind_of_source() {
        for (text, expected) in [
            ("git+https://example.com/a", create_git_source("https://example.com/a", "HEAD", "")),
            ("git+git@example.com:a#v1:b/c", create_git_source("git@example.com:a", "v1", "b/c")),
            ("git+a#:b", create_git_source("a", "HEAD", "b")),
            ("npm:@scope/name@^1", Source::Npm("@scope/name@^1".into())),
            ("http://example.com/a.tgz", Source::Url("http://example.com/a.tgz".into())),
            ("./npm:name", Source::Path("./npm:name".into())),
        ] {
            assert_eq!(text.parse::<Source>().unwrap(), expected, "{text}");
        }
        assert!("".parse::<Source>().is_err());
    }

    #[test]
    fn a_parsed_source_round_trips_through_its_text() {
        const PARTS: [&str; 8] = ["git+", "npm:", "https://", "#", ":", "/", "@", "é"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let text: String = (0..random.usize(1..8)).map(|_| PARTS[random.usize(..PARTS.len())]).collect();
            let source: Source = text.parse().unwrap();
            assert_eq!(source.to_string().parse::<Source>().unwrap(), source, "{text}");
        }
    }

    #[test]
    fn strips_credentials_only_from_http_urls() {
        let url = "https://user:password@example.com:8443/a.tgz?token=1#fragment";
        assert_eq!(strip_credentials(url), "https://example.com:8443/a.tgz");
        assert_eq!(strip_credentials("ssh://git@example.com/a"), "ssh://git@example.com/a");
    }
}
