//! The packages that belong to the plugin's own source: the members of its npm or pnpm workspace, and
//! linked packages. A registry's package of the same name is other code.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::Deserialize;
use serde_json::Value;
use walkdir::WalkDir;

use super::{is_valid_name, lock_file};
use crate::packages::{read_json, read_text};
use crate::store::source::tree::Tree;
use crate::store::source::{FetchJob, Location, create_cancellation_error};
use crate::util::error::{Result, bail, error};

const PNPM_FILE_NAME: &str = "pnpm-workspace.yaml";
const MAX_PATTERN_COUNT: usize = 1024;
const MAX_PATTERN_LENGTH: usize = 256;

/// The parts of the plugin's source that determine its dependencies.
pub struct Monorepo<'a> {
    /// The directory whose overrides, lock file and `.npmrc` apply. Outside a workspace, the plugin's.
    pub root: PathBuf,
    /// The plugin's directory.
    pub plugin: PathBuf,
    /// The directories of the workspace's members, by package name.
    members: HashMap<String, PathBuf>,
    /// The root of the source. For a repository, it holds only the files that configure npm.
    boundary: PathBuf,
    location: &'a Location<'a>,
    job: &'a FetchJob,
}

impl<'a> Monorepo<'a> {
    /// Finds the workspace of the plugin that was copied from `location` into `copy`.
    pub fn find(location: &'a Location<'a>, copy: &Path, job: &'a FetchJob) -> Result<Self> {
        let (boundary, plugin) = match location {
            Location::Directory(path) => (PathBuf::new(), path.clone()),
            Location::Repository { commit, directory } if directory.file_name().is_some() => {
                let mut tree = Tree::new(job.scratch_directory.join("manifests"), job)?;
                tree.allows_lfs_pointers = true;
                commit.export_files(&mut tree, |path| is_relevant_file(path, directory))?;
                (tree.root.clone(), tree.root.join(directory))
            }
            _ => (copy.to_owned(), copy.to_owned()),
        };
        let mut monorepo =
            Self { root: plugin.clone(), plugin, members: HashMap::new(), boundary, location, job };
        for root in monorepo.plugin.ancestors().take_while(|root| root.starts_with(&monorepo.boundary)) {
            if let Some(patterns) = Patterns::read(root)?
                && (root == monorepo.plugin || patterns.matches_directory(root, &monorepo.plugin))
            {
                monorepo.members = patterns.list_members(root, job)?;
                monorepo.root = root.to_owned();
                break;
            }
        }
        Ok(monorepo)
    }

    pub fn is_member(&self, name: &str) -> bool {
        self.members.contains_key(name)
    }

    /// The directory of the local package that the package in `importer` knows as `name`.
    pub fn find_package(&self, name: &str, importer: &Path) -> Option<PathBuf> {
        let member = self.members.get(name).cloned();
        if member.is_some() || !matches!(self.location, Location::Directory(_)) {
            return member;
        }
        let mut candidates = importer.ancestors().map(|directory| directory.join("node_modules").join(name));
        let target = dunce::canonicalize(candidates.find(|path| path.exists())?).ok()?;
        // Every package manager keeps a registry's packages below a `node_modules`.
        let is_linked = !target.iter().any(|part| part == "node_modules");
        (is_linked && target.join("package.json").is_file()).then_some(target)
    }

    /// Copies the local package in `directory` to `path` in `tree`.
    pub fn copy_package(&self, directory: &Path, path: &str, tree: &mut Tree<'_>) -> Result<()> {
        match self.location {
            Location::Repository { commit, .. } if self.boundary != tree.root => {
                let scratch = tempfile::tempdir_in(&self.job.scratch_directory)
                    .map_err(|error| error!(Io, "{error}"))?;
                let mut exported = Tree::new(scratch.path().join("package"), self.job)?;
                commit.export_directory(&get_relative_path(directory, &self.boundary), &mut exported)?;
                tree.copy_path(&exported.root, path.as_ref())
            }
            _ => tree.copy_path(directory, path.as_ref()),
        }
    }
}

/// The path from `root` to `path` with `/` between its parts, or all of `path` if it is outside `root`.
pub fn get_relative_path(path: &Path, root: &Path) -> String {
    path.strip_prefix(root).unwrap_or(path).to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}

/// Whether the file at `path` in a repository may decide the dependencies of the plugin in `plugin`.
fn is_relevant_file(path: &Path, plugin: &Path) -> bool {
    let is_above_plugin = path.parent().is_some_and(|parent| plugin.starts_with(parent));
    match path.file_name().and_then(|name| name.to_str()) {
        Some("package.json") => !path.iter().any(|part| part == "node_modules"),
        Some(name) => {
            is_above_plugin
                && (matches!(name, ".npmrc" | PNPM_FILE_NAME) || lock_file::FILE_NAMES.contains(&name))
        }
        None => false,
    }
}

/// The globs that select a workspace's members.
struct Patterns {
    included: GlobSet,
    excluded: GlobSet,
    max_depth: usize,
}

#[derive(Deserialize)]
struct PnpmWorkspace {
    #[serde(default)]
    packages: Vec<String>,
}

impl Patterns {
    /// Returns `None` unless `root` is the root of a workspace.
    fn read(root: &Path) -> Result<Option<Self>> {
        // As in npm, a file that cannot be read defines no workspace.
        let manifest = read_json(&root.join("package.json")).unwrap_or_default();
        let workspaces = manifest["workspaces"].get("packages").unwrap_or(&manifest["workspaces"]);
        let mut patterns: Vec<String> =
            workspaces.as_array().into_iter().flatten().filter_map(Value::as_str).map(String::from).collect();
        if let Ok(text) = read_text(&root.join(PNPM_FILE_NAME))
            && let Ok(PnpmWorkspace { packages }) = serde_saphyr::from_str(&text)
        {
            patterns.extend(packages);
        }
        if patterns.is_empty() {
            return Ok(None);
        } else if patterns.len() > MAX_PATTERN_COUNT
            || patterns.iter().any(|glob| glob.len() > MAX_PATTERN_LENGTH)
        {
            bail!(
                LimitExceeded,
                "package.json: workspaces: the limit is {MAX_PATTERN_COUNT} patterns of {MAX_PATTERN_LENGTH} bytes"
            );
        }
        let describe_error =
            |error| error!(InvalidPlugin, "package.json: workspaces: {error}; correct the pattern");
        let mut included = GlobSetBuilder::new();
        let mut excluded = GlobSetBuilder::new();
        let mut max_depth = 0;
        for pattern in &patterns {
            let (set, pattern) = match pattern.strip_prefix('!') {
                Some(negated) => (&mut excluded, negated),
                None => (&mut included, pattern.as_str()),
            };
            let parts: Vec<_> =
                pattern.split(['/', '\\']).filter(|part| !matches!(*part, "" | ".")).collect();
            max_depth = max_depth.max(if parts.contains(&"**") { usize::MAX } else { parts.len() });
            set.add(
                GlobBuilder::new(&parts.join("/")).literal_separator(true).build().map_err(describe_error)?,
            );
        }
        let included = included.build().map_err(describe_error)?;
        Ok(Some(Self { included, excluded: excluded.build().map_err(describe_error)?, max_depth }))
    }

    fn matches_directory(&self, root: &Path, directory: &Path) -> bool {
        let path = get_relative_path(directory, root);
        self.included.is_match(&path) && !self.excluded.is_match(&path)
    }

    /// It follows no link, so a pattern cannot select anything outside `root`.
    fn list_members(&self, root: &Path, job: &FetchJob) -> Result<HashMap<String, PathBuf>> {
        let entries =
            WalkDir::new(root).min_depth(1).max_depth(self.max_depth).sort_by_file_name().into_iter();
        let directories = entries.filter_entry(|entry| {
            entry.file_type().is_dir() && entry.file_name() != "node_modules" && entry.file_name() != ".git"
        });
        let mut members = HashMap::new();
        for directory in directories.flatten().map(walkdir::DirEntry::into_path) {
            if job.cancellation.is_cancelled() {
                return Err(create_cancellation_error());
            }
            let file = directory.join("package.json");
            if self.matches_directory(root, &directory) && file.is_file() {
                let manifest = read_json(&file)?;
                let name = manifest["name"].as_str().or(directory.file_name().and_then(|name| name.to_str()));
                if let Some(name) = name.filter(|name| is_valid_name(name)) {
                    members.entry(name.to_owned()).or_insert(directory.clone());
                }
            }
        }
        Ok(members)
    }
}
