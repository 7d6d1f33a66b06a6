//! One commit of a git repository. Nothing is checked out, so no hook and no filter runs.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::subprocess::run_subprocess;
use super::tree::Tree;
use super::{FetchJob, archive, strip_credentials};
use crate::util::error::{ErrorKind, Result, bail, describe_io_error, error};

/// These override the repository's own attributes, so that files are exported as they were committed.
const ATTRIBUTES: &str = "* -filter -text -ident -working-tree-encoding -export-subst -export-ignore\n";

/// How `git ls-tree` starts the line of a submodule.
const SUBMODULE_MODE: &str = "160000 ";

/// A commit that has been fetched into the scratch directory.
pub struct Commit<'a> {
    pub id: String,
    git_directory: PathBuf,
    job: &'a FetchJob,
}

impl<'a> Commit<'a> {
    pub fn fetch(repository: &str, reference: &str, job: &'a FetchJob) -> Result<Self> {
        if reference.starts_with(['-', '+', '^']) || reference.contains([':', '*']) {
            bail!(InvalidInput, "\"{reference}\" is not a branch, a tag or a commit");
        }
        let git_directory = job.create_directory("git")?;
        let run_git = |arguments: &[&str]| run_subprocess(create_git_command(&git_directory, arguments), job);
        run_git(&["init", "--quiet", "--bare", "--template="])?;
        let attributes = job.create_directory("git/info")?.join("attributes");
        fs::write(&attributes, ATTRIBUTES).map_err(describe_io_error("write", &attributes))?;

        job.report_progress(&strip_credentials(repository), 0, None);
        let options = ["--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules", "--no-auto-gc"];
        run_git(&[&["fetch"], &options[..], &["--", repository, reference]].concat())?;
        let id = run_git(&["rev-parse", "--verify", "FETCH_HEAD^{commit}"])?;
        Ok(Self { id, git_directory, job })
    }

    /// Adds all files of `directory` to `tree`. It fails if one of them is in a submodule.
    pub fn export_directory(&self, directory: &str, tree: &mut Tree<'_>) -> Result<()> {
        let object = format!("{}:{}", self.id, directory.trim_matches('/'));
        let listing = run_subprocess(
            create_git_command(&self.git_directory, &["ls-tree", "-r", "-d", &object]),
            self.job,
        );
        let listing = listing.map_err(|error| match error.kind() {
            ErrorKind::Io => error!(NotFound, "commit {} has no directory \"{directory}\": {error}", self.id),
            _ => error,
        })?;
        if let Some(line) = listing.lines().find(|line| line.starts_with(SUBMODULE_MODE)) {
            let name = line.split_once('\t').map_or(line, |(_, name)| name);
            return Err(super::tree::create_submodule_error(&Path::new(directory).join(name)));
        }
        self.export_object(&object, tree, |_| true)
    }

    /// Adds the files of the whole commit whose paths pass `is_selected` to `tree`.
    pub fn export_files(&self, tree: &mut Tree<'_>, is_selected: impl Fn(&Path) -> bool) -> Result<()> {
        self.export_object(&self.id, tree, is_selected)
    }

    fn export_object(
        &self,
        object: &str,
        tree: &mut Tree<'_>,
        is_selected: impl Fn(&Path) -> bool,
    ) -> Result<()> {
        let path = self.git_directory.join("export.tar");
        let mut archiver = create_git_command(&self.git_directory, &["archive", "--format=tar", "--output"]);
        archiver.arg(&path).arg(object);
        run_subprocess(archiver, self.job)?;
        let file = File::open(&path).map_err(describe_io_error("read", &path))?;
        archive::unpack_tar(BufReader::new(file), tree, is_selected)?;
        fs::remove_file(&path).map_err(describe_io_error("remove", &path))
    }
}

fn create_git_command(git_directory: &Path, arguments: &[&str]) -> Command {
    let mut git = Command::new("git");
    // When this runs in a git hook, these variables refer to the user's repository.
    for variable in ["GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"] {
        git.env_remove(variable);
    }
    git.env("GIT_DIR", git_directory)
        .env("GIT_TERMINAL_PROMPT", "0")
        // The other transports run programs that the URL names.
        .env("GIT_ALLOW_PROTOCOL", "file:git:http:https:ssh")
        .arg("-c")
        .arg(format!("core.hooksPath={}", git_directory.join("no-hooks").display()))
        .args(["-c", "tar.umask=0"])
        .args(arguments);
    git
}
