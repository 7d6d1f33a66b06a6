//! Writes all files that enter the store. It accepts only regular files, inside one directory and within
//! the package limits.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use super::{FetchJob, create_cancellation_error};
use crate::packages::{PackageLimits, read_text};
use crate::util::error::{Error, Result, bail, describe_io_error, error};

const MAX_DEPTH: usize = 64;
const MAX_PATH_BYTES: usize = 2048;

/// What git stores in place of a file that Git LFS manages: a short text that starts with this line.
const LFS_POINTER_PREFIX: &[u8] = b"version https://git-lfs.github.com/spec/v1";
const MAX_LFS_POINTER_BYTES: u64 = 1024;

/// A directory that is being filled.
pub struct Tree<'a> {
    pub root: PathBuf,
    /// Whether the files come from an npm registry, where a Git LFS pointer is the published content.
    pub allows_lfs_pointers: bool,
    /// The directories that the source lists, with or without files in them.
    directories: HashSet<PathBuf>,
    job: &'a FetchJob,
    entry_count: usize,
    byte_count: u64,
}

impl<'a> Tree<'a> {
    pub fn new(root: PathBuf, job: &'a FetchJob) -> Result<Self> {
        fs::create_dir(&root).map_err(describe_io_error("create", &root))?;
        Ok(Self {
            root,
            allows_lfs_pointers: false,
            directories: HashSet::new(),
            job,
            entry_count: 0,
            byte_count: 0,
        })
    }

    pub fn limits(&self) -> PackageLimits {
        self.job.fetch.limits
    }

    /// Adds the file or the directory at `source` under the relative path `name`.
    pub fn copy_path(&mut self, source: &Path, name: &Path) -> Result<()> {
        // `source` may contain the engine's home, which holds other plugins' data and this copy.
        if is_excluded(name) || source == self.job.config.home {
            return Ok(());
        }
        let metadata = fs::symlink_metadata(source).map_err(describe_io_error("read", source))?;
        if metadata.is_file() {
            return self.add_file(
                name,
                is_executable(&metadata),
                File::open(source).map_err(describe_io_error("read", source))?,
            );
        } else if !metadata.is_dir() {
            return Err(create_file_type_error(name));
        }
        self.add_directory(name)?;
        for entry in fs::read_dir(source).map_err(describe_io_error("list", source))? {
            let entry = entry.map_err(describe_io_error("list", source))?;
            self.copy_path(&entry.path(), &name.join(entry.file_name()))?;
        }
        Ok(())
    }

    /// Records the directory `name`. It is created only for a file in it, because the digest covers no
    /// empty directory.
    pub fn add_directory(&mut self, name: &Path) -> Result<()> {
        self.count_entry()?;
        let path = self.resolve_path(name)?;
        self.directories.insert(path);
        Ok(())
    }

    pub fn add_file(&mut self, name: &Path, is_executable: bool, contents: impl Read) -> Result<()> {
        self.count_entry()?;
        let path = self.resolve_path(name)?;
        let PackageLimits { file: max_file_bytes, total: max_total_bytes, .. } = self.job.fetch.limits;
        let mut contents =
            contents.take(max_file_bytes.min(max_total_bytes - self.byte_count).saturating_add(1));
        let written_bytes = if is_excluded(name) {
            io::copy(&mut contents, &mut io::sink())
        } else {
            create_file(&path, is_executable).and_then(|mut file| io::copy(&mut contents, &mut file))
        };
        let written_bytes = written_bytes.map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => {
                error!(InvalidPlugin, "{} occurs twice in the package; remove one copy", name.display())
            }
            _ => describe_io_error("copy", name)(error),
        })?;
        self.byte_count += written_bytes;
        if written_bytes > max_file_bytes {
            bail!(
                LimitExceeded,
                "{} is larger than the limit of {max_file_bytes} bytes for one file",
                name.display()
            );
        } else if self.byte_count > max_total_bytes {
            bail!(
                LimitExceeded,
                "the plugin is larger than the limit of {max_total_bytes} bytes, at {}",
                name.display()
            );
        }
        if !self.allows_lfs_pointers && written_bytes < MAX_LFS_POINTER_BYTES && is_lfs_pointer(&path) {
            bail!(
                InvalidPlugin,
                "{} is a Git LFS pointer, not the file's content; install from a clone after `git lfs pull`",
                name.display()
            );
        }
        Ok(())
    }

    /// Fails if a `.gitmodules` names a directory that the source has, but with no files in it. It reads
    /// the plugin's own, and those above the `local_directory` that the plugin was copied from.
    pub fn check_submodules(&self, local_directory: Option<&Path>) -> Result<()> {
        let plugin = local_directory.unwrap_or(&self.root);
        for repository in plugin.ancestors().take_while(|&path| local_directory.is_some() || path == plugin) {
            let text = read_text(&repository.join(".gitmodules")).unwrap_or_default();
            for (key, value) in text.lines().filter_map(|line| line.split_once('=')) {
                if key.trim() == "path"
                    && let Ok(name) = repository.join(value.trim().trim_matches('"')).strip_prefix(plugin)
                    && self.directories.contains(&self.root.join(name))
                    && !self.root.join(name).exists()
                {
                    return Err(create_submodule_error(name));
                }
            }
        }
        Ok(())
    }

    /// If the root has one visible entry and that is a directory, makes it the root. Archives usually
    /// wrap their contents in one directory.
    pub fn unwrap_sole_directory(&mut self) -> Result<()> {
        let mut entries = fs::read_dir(&self.root).map_err(describe_io_error("list", &self.root))?.flatten();
        let mut visible_entries =
            entries.by_ref().filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
        if let (Some(sole_entry), None) = (visible_entries.next(), visible_entries.next())
            && sole_entry.path().is_dir()
        {
            self.root = sole_entry.path();
        }
        Ok(())
    }

    fn count_entry(&mut self) -> Result<()> {
        self.entry_count += 1;
        let max_entry_count = self.job.fetch.limits.entries;
        if self.entry_count > max_entry_count {
            bail!(
                LimitExceeded,
                "the plugin has more than the limit of {max_entry_count} files and directories"
            );
        }
        if self.job.cancellation.is_cancelled() { Err(create_cancellation_error()) } else { Ok(()) }
    }

    fn resolve_path(&self, name: &Path) -> Result<PathBuf> {
        let is_contained = |part: Component<'_>| match part {
            Component::CurDir => true,
            // On Windows a colon names a drive or a hidden stream.
            Component::Normal(part) => !(cfg!(windows) && part.as_encoded_bytes().contains(&b':')),
            _ => false,
        };
        if name.as_os_str().len() > MAX_PATH_BYTES {
            let name = name.to_string_lossy();
            bail!(LimitExceeded, "the path {name:.256?} is longer than the limit of {MAX_PATH_BYTES} bytes");
        } else if !name.components().all(is_contained) {
            bail!(
                InvalidPlugin,
                "{} leads outside the plugin's directory; pack the archive again",
                name.display()
            );
        } else if name.components().count() > MAX_DEPTH {
            bail!(LimitExceeded, "{} is deeper than the limit of {MAX_DEPTH} directories", name.display());
        }
        Ok(self.root.join(name))
    }
}

/// Whether `name` is version control data, one of npm's links to executables, or metadata that macOS adds
/// to archives.
pub fn is_excluded(name: &Path) -> bool {
    let is_excluded_path = |path: &Path| {
        [".git", "__MACOSX", "node_modules/.bin", "node_modules/.package-lock.json"]
            .iter()
            .any(|suffix| path.ends_with(suffix))
    };
    name.ancestors().any(is_excluded_path)
}

pub fn create_file_type_error(name: &Path) -> Error {
    error!(InvalidPlugin, "{} is a link or a special file; replace it with a regular file", name.display())
}

pub fn create_submodule_error(name: &Path) -> Error {
    error!(
        InvalidPlugin,
        "{} is a git submodule, and its files are not in this source; install from a clone made with \
         `git clone --recurse-submodules`",
        name.display()
    )
}

fn is_lfs_pointer(path: &Path) -> bool {
    fs::read(path).is_ok_and(|bytes| {
        bytes.starts_with(LFS_POINTER_PREFIX) && String::from_utf8_lossy(&bytes).contains("\noid sha256:")
    })
}

/// Creates `path` with mode 755 or 644. The digest covers modes, so they must not depend on the source or
/// the umask.
#[cfg_attr(not(unix), expect(unused_variables, reason = "only Unix has modes"))]
fn create_file(path: &Path, is_executable: bool) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let file = File::create_new(path)?;
    #[cfg(unix)]
    file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(if is_executable {
        0o755
    } else {
        0o644
    }))?;
    Ok(file)
}

#[cfg(unix)]
fn is_executable(file: &Metadata) -> bool {
    std::os::unix::fs::MetadataExt::mode(file) & 0o100 != 0
}

#[cfg(not(unix))]
fn is_executable(_: &Metadata) -> bool {
    false
}
