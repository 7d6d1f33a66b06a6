//! Runs `npm` in a project of the store's own, with the configuration that it has in the workspace.
//!
//! So npm never reads the plugin's scripts or the plugin's `.npmrc`.

use std::cell::OnceCell;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Map, Value, json};

use super::npmrc::{Registries, expand_variables};
use super::{is_valid_name, is_version_range, split_package_spec};
use crate::packages::read_json;
use crate::store::source::subprocess::run_subprocess;
use crate::store::source::tree::Tree;
use crate::store::source::{FetchJob, archive};
use crate::util::error::{Result, bail, describe_io_error, error};

/// These override the user's settings, which must not change what is installed or what runs.
const FIXED_OPTIONS: [&str; 9] = [
    "--ignore-scripts",
    "--no-global",
    "--no-dry-run",
    "--no-force",
    "--no-workspaces",
    "--allow-file=none",
    "--allow-directory=none",
    "--no-update-notifier",
    "--loglevel=error",
];

pub struct Client<'a> {
    pub(super) job: &'a FetchJob,
    /// Read on first use, as a plugin that ships its dependencies needs no npm.
    config: OnceCell<NpmConfig>,
}

/// npm's configuration in the workspace.
struct NpmConfig {
    project_file: PathBuf,
    /// Passed explicitly, because `--prefix` changes its default location.
    global_file: Option<PathBuf>,
    registries: Registries,
}

impl NpmConfig {
    fn read(job: &FetchJob) -> Result<Self> {
        let query_npm = |directory: &Path, arguments: &[&str]| {
            let mut npm = create_command(directory);
            npm.args(["--no-update-notifier", "--loglevel=error"]).args(arguments);
            run_subprocess(npm, job)
        };
        // npm redacts a path segment that looks like a token, so only the depth of the printed path is
        // reliable.
        let prefix = query_npm(&job.workspace, &["prefix", "--no-global", "--no-json"])?;
        let depth = Path::new(&prefix).components().count();
        let project: PathBuf = job.workspace.components().take(depth).collect();
        let settings: Map<String, Value> =
            serde_json::from_str(&query_npm(&project, &["config", "list", "--json"])?).map_err(|error| {
                error!(Io, "the output of `npm config list --json` is not valid: {error}")
            })?;
        let get_path = |key| settings.get(key).and_then(Value::as_str).map(PathBuf::from);

        let mut registries = Registries::default();
        for (key, value) in &settings {
            if let Some(url) = value.as_str() {
                registries.add_setting(key, url);
            }
        }
        // npm omits a URL that holds a password or a UUID. These are its sources, in order of precedence.
        for (name, value) in std::env::vars_os() {
            if let Some(key) = name.to_string_lossy().to_lowercase().strip_prefix("npm_config_")
                && !value.is_empty()
            {
                registries.add_setting(key, &value.to_string_lossy());
            }
        }
        let project_file = project.join(".npmrc");
        let global_file = get_path("globalconfig");
        for file in
            [Some(&project_file), get_path("userconfig").as_ref(), global_file.as_ref()].into_iter().flatten()
        {
            registries.add_file(file, expand_variables);
        }
        Ok(Self { project_file, global_file, registries })
    }
}

impl<'a> Client<'a> {
    pub(in crate::store::source) fn new(job: &'a FetchJob) -> Self {
        Self { job, config: OnceCell::new() }
    }

    /// Adds the files of `package` to `tree`, and returns its name with its exact version.
    pub fn unpack_package(&self, package: &str, tree: &mut Tree<'_>) -> Result<String> {
        let (name, range) = split_package_spec(package);
        if !is_valid_name(name) || !is_version_range(range) {
            bail!(InvalidInput, "\"{package}\" is not an npm package; write it like npm:@scope/name@1.2.3");
        }
        self.job.report_progress(package, 0, None);
        let project = self.create_project("pack", &json!({"private": true}))?;
        let destination = format!("--pack-destination={}", project.display());
        self.run_npm(&project, &["pack", &destination, "--", &format!("{name}@{range}")])?;
        let files = fs::read_dir(&project).map_err(describe_io_error("list", &project))?.flatten();
        let tarball = files.map(|file| file.path()).find(|file| archive::is_archive(file));
        tree.allows_lfs_pointers = true;
        archive::unpack_archive(
            &tarball.ok_or_else(|| error!(Io, "npm fetched no archive of {package}"))?,
            tree,
        )?;
        let manifest = read_json(&tree.root.join("package.json"))?;
        Ok(format!("{name}@{}", manifest["version"].as_str().unwrap_or(range)))
    }

    /// The URL of the registry from which npm fetches the package `name`.
    pub fn get_registry(&self, name: &str) -> Result<String> {
        let registries = self.get_registries()?;
        let url = registries.get_scoped(name).or(registries.get_default());
        url.map(String::from).ok_or_else(|| error!(Io, "npm reports no registry; set `registry` in .npmrc"))
    }

    pub(super) fn get_registries(&self) -> Result<&Registries> {
        Ok(&self.get_config()?.registries)
    }

    fn get_config(&self) -> Result<&NpmConfig> {
        if let Some(settings) = self.config.get() {
            return Ok(settings);
        }
        let settings = NpmConfig::read(self.job)?;
        Ok(self.config.get_or_init(|| settings))
    }

    /// Creates the directory `name` in the scratch directory, with `manifest` as its `package.json`.
    pub(super) fn create_project(&self, name: &str, manifest: &Value) -> Result<PathBuf> {
        let project = self.job.create_directory(name)?;
        let file = project.join("package.json");
        fs::write(&file, manifest.to_string()).map_err(describe_io_error("write", &file))?;
        let npmrc = &self.get_config()?.project_file;
        if npmrc.is_file() {
            // A link leaves no copy of the tokens in the store.
            #[cfg(unix)]
            let linked = std::os::unix::fs::symlink(npmrc, project.join(".npmrc"));
            #[cfg(not(unix))]
            let linked = fs::copy(npmrc, project.join(".npmrc")).map(drop);
            linked.map_err(describe_io_error("read", npmrc))?;
        }
        Ok(project)
    }

    pub(super) fn run_npm(&self, project: &Path, arguments: &[&str]) -> Result<()> {
        // Relative paths in the configuration, such as `cafile`, start at the working directory.
        let mut npm = create_command(&self.job.workspace);
        npm.arg("--prefix").arg(project).args(FIXED_OPTIONS);
        if let Some(file) = &self.get_config()?.global_file {
            npm.arg("--globalconfig").arg(file);
        }
        // npm runs scripts for a git dependency despite `--ignore-scripts`, so its paths to git and to
        // the shell are set to a file that does not exist.
        for setting in ["--git", "--script-shell"] {
            npm.arg(setting).arg(project.join("no-scripts-run-here"));
        }
        npm.args(arguments);
        run_subprocess(npm, self.job).map(drop)
    }
}

fn create_command(working_directory: &Path) -> Command {
    let mut npm = Command::new(if cfg!(windows) { "npm.cmd" } else { "npm" });
    npm.current_dir(working_directory);
    npm
}
