//! Program grants. A granted name resolves to one file, which the plugin can neither choose nor modify.

#![expect(
    clippy::disallowed_methods,
    reason = "programs lie outside the file grants, and no contents are read"
)]

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use serde::Deserialize;

use super::{Denial, DenialCause, Grant, Policy, Programs};

/// Variables that make the dynamic loader or an interpreter run other code. `*` matches any suffix.
const LOADER_VARIABLES: &str = "LD_* DYLD_* LIBPATH GCONV_PATH GLIBC_TUNABLES LOCPATH OPENSSL_CONF \
    OPENSSL_ENGINES OPENSSL_MODULES ENV BASH_ENV BASH_FUNC_* SHELLOPTS PS4 ZDOTDIR COMSPEC PATHEXT \
    NODE_OPTIONS NODE_PATH PYTHONPATH PYTHONHOME PYTHONSTARTUP PYTHONUSERBASE PYTHONWARNINGS \
    PYTHONPYCACHEPREFIX PYTHONPLATLIBDIR PERL5* PERLLIB RUBYOPT RUBYLIB LUA_* PHPRC PHP_INI_SCAN_DIR \
    CLASSPATH JAVA_TOOL_OPTIONS JDK_JAVA_OPTIONS _JAVA_OPTIONS DOTNET_STARTUP_HOOKS GIT_EXEC_PATH";

/// The maximum length of a chain of symbolic links in a program's path.
const MAX_LINK_COUNT: usize = 16;

/// A request to start a program.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Invocation {
    /// The program's name or path.
    pub program: String,
    /// The program's arguments.
    pub args: Vec<String>,
    /// The value of `argv[0]`, if it differs from `program`.
    pub argv0: Option<String>,
    /// Its working directory, relative to the workspace.
    pub cwd: PathBuf,
    /// All of its variables, such as those of [`Environment::variables`](super::Environment::variables).
    pub env: BTreeMap<String, String>,
    /// Whether `program` is a shell that runs a command line.
    pub shell: bool,
}

/// An [`Invocation`] that passed the check. Nothing else can be started.
#[derive(Debug)]
pub struct CheckedProgram {
    /// `NotFound` if the granted program is not installed.
    command: io::Result<Command>,
    /// `HOME` and `TMPDIR`, which programs expect to exist.
    directories: [PathBuf; 2],
}

impl CheckedProgram {
    pub(crate) fn into_command(self) -> io::Result<Command> {
        self.directories.iter().try_for_each(fs::create_dir_all)?;
        self.command
    }
}

impl Programs {
    /// Restricts these granted programs to those that a manifest has `declared`, compared by file name. If
    /// `declared` is empty or [`Programs::Any`], the grant is returned unchanged.
    #[must_use]
    pub fn narrowed_to(self, declared: &Self) -> Self {
        match (self, declared) {
            (granted, Self::Any) => granted,
            (granted, Self::Only(listed)) if listed.is_empty() => granted,
            (Self::Any, listed) => listed.clone(),
            (Self::Only(mut granted), Self::Only(listed)) => {
                granted.retain(|program| {
                    listed.iter().any(|other| get_program_name(other) == get_program_name(program))
                });
                Self::Only(granted)
            }
        }
    }
}

impl Policy {
    /// Checks that the plugin may start a program.
    pub fn check_program(&self, mut invocation: Invocation) -> Result<CheckedProgram, Denial> {
        let cwd = self.workspace.join(&invocation.cwd);
        let host_path = self.environment.variables().get("PATH").cloned().unwrap_or_default();
        let command = match &self.grants.exec {
            Programs::Any => {
                invocation.env.entry("PATH".into()).or_insert(host_path);
                let (program, argv0) = (&invocation.program, invocation.argv0.as_ref());
                let file = if is_path(program) { cwd.join(program) } else { program.into() };
                Ok(create_command(&file, argv0.unwrap_or(program)))
            }
            Programs::Only(granted) => {
                let mut directories: Vec<_> = env::split_paths(&host_path).collect();
                directories.retain(|directory| {
                    directory.is_absolute() && !self.can_modify(directory, MAX_LINK_COUNT)
                });
                let command_if_installed = self.check_allowlist(granted, &directories, &cwd, &invocation)?;
                // Libraries set `PATH` routinely, so it is replaced instead of denied.
                invocation.env.retain(|name, _| !name.eq_ignore_ascii_case("PATH"));
                let path = env::join_paths(directories).unwrap_or_default().to_string_lossy().into_owned();
                // An empty `PATH` would mean the working directory.
                if !path.is_empty() {
                    invocation.env.insert("PATH".into(), path);
                }
                command_if_installed.ok_or_else(|| io::ErrorKind::NotFound.into())
            }
        };
        if self.is_immutable {
            // Python would cache modules inside the package, whose digest would then no longer match.
            invocation.env.insert("PYTHONDONTWRITEBYTECODE".into(), "1".into());
        }
        let command = command.map(|mut command| {
            command.args(invocation.args).current_dir(cwd).env_clear().envs(invocation.env);
            command
        });
        Ok(CheckedProgram {
            command,
            directories: [self.own_directories.home.clone(), self.own_directories.temp.clone()],
        })
    }

    /// Whether a search of `PATH` finds at `path` a program that the plugin may start.
    pub(super) fn is_granted_program_path(&self, path: &Path) -> bool {
        let Some(host_path) = self.environment.variables().get("PATH") else { return false };
        let Some((directory, name)) = path.parent().zip(path.file_name().and_then(OsStr::to_str)) else {
            return false;
        };
        let is_granted = match &self.grants.exec {
            Programs::Any => true,
            Programs::Only(granted) => granted
                .iter()
                .any(|grant| !is_path(grant) && get_program_name(grant) == get_program_name(name)),
        };
        is_granted
            && env::split_paths(host_path).any(|searched| searched == directory)
            && !self.can_modify(path, MAX_LINK_COUNT)
            && find_executable(name, &[directory.to_owned()]).is_some()
    }

    /// Returns the command for the entry of `granted` that `invocation` names, or `None` if it is not
    /// installed.
    fn check_allowlist(
        &self,
        granted: &[String],
        directories: &[PathBuf],
        cwd: &Path,
        invocation: &Invocation,
    ) -> Result<Option<Command>, Denial> {
        let Invocation { program, argv0, env, shell, .. } = invocation;
        let deny = |denial_cause| Denial::new(&self.plugin, "start", program, denial_cause);
        let deny_arbitrary_code = |reason: &str| deny(DenialCause::ArbitraryCode(reason.to_owned()));
        if *shell {
            return Err(deny_arbitrary_code("a shell can start any program"));
        }

        let mut candidates = granted
            .iter()
            .filter(|grant| get_program_name(grant) == get_program_name(program))
            .map(|grant| {
                let file = if is_path(grant) {
                    Some(self.workspace.join(grant))
                } else {
                    find_executable(grant, directories)
                };
                (grant, file)
            });
        let matched = candidates.find(|(_, file)| {
            !is_path(program) || file.as_ref().is_some_and(|file| is_same_directory(file, &cwd.join(program)))
        });
        let Some((grant, file)) = matched else {
            return Err(deny(DenialCause::Missing(Grant::Program(program.clone()))));
        };

        if argv0.as_ref().is_some_and(|name| name != program) {
            return Err(deny_arbitrary_code("argv0 can make one program act as another"));
        }
        let is_inherited = |name: &str, value| self.environment.variables().get(name) == Some(value);
        if let Some((name, _)) =
            env.iter().find(|(name, value)| is_loader_variable(name) && !is_inherited(name, *value))
        {
            return Err(deny_arbitrary_code(&format!("setting {name} can make it load other code")));
        }
        if file.as_ref().is_some_and(|file| self.can_modify(file, MAX_LINK_COUNT)) {
            return Err(deny_arbitrary_code("the plugin can replace that file"));
        }
        Ok(file.map(|file| {
            create_command(&file, if is_path(grant) { file.as_os_str() } else { grant.as_ref() })
        }))
    }

    /// Whether the plugin may write to `path`, to one of its ancestors, or to the target of a link among
    /// them.
    fn can_modify(&self, path: &Path, remaining_link_count: usize) -> bool {
        let Self { own_directories: own, grants, .. } = self;
        if self.is_immutable
            && dunce::canonicalize(path).is_ok_and(|real| real == path && real.starts_with(&self.package))
        {
            return false;
        }
        let writable = [&own.home, &own.temp].into_iter().chain(&own.data).chain(&grants.write);
        path.ancestors().any(|ancestor| {
            let Some((parent, name)) = ancestor.parent().zip(ancestor.file_name()) else { return false };
            let Ok(parent) = dunce::canonicalize(parent) else { return false };
            let entry = parent.join(name);
            writable.clone().any(|directory| entry.starts_with(directory))
                || fs::read_link(&entry).is_ok_and(|target| {
                    remaining_link_count == 0
                        || self.can_modify(&parent.join(target), remaining_link_count - 1)
                })
        })
    }
}

#[cfg_attr(not(unix), expect(unused, reason = "only Unix has an argv0"))]
fn create_command(file: &Path, argv0: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(file);
    #[cfg(unix)]
    std::os::unix::process::CommandExt::arg0(&mut command, argv0);
    command
}

fn is_path(program: &str) -> bool {
    program.contains(std::path::is_separator)
}

fn get_program_name(program: &str) -> &str {
    let name = program.rsplit(std::path::is_separator).next().unwrap_or(program);
    name.strip_suffix(env::consts::EXE_SUFFIX).unwrap_or(name)
}

fn is_same_directory(left: &Path, other: &Path) -> bool {
    let directory = |file: &Path| fs::canonicalize(file.parent()?).ok();
    directory(left).is_some_and(|real| Some(real) == directory(other))
}

fn find_executable(name: &str, directories: &[PathBuf]) -> Option<PathBuf> {
    let is_executable = |metadata: fs::Metadata| {
        #[cfg(unix)]
        return metadata.is_file() && std::os::unix::fs::MetadataExt::mode(&metadata) & 0o111 != 0;
        #[cfg(not(unix))]
        metadata.is_file()
    };
    let file = format!("{}{}", get_program_name(name), env::consts::EXE_SUFFIX);
    directories
        .iter()
        .map(|directory| directory.join(&file))
        .find(|path| path.metadata().is_ok_and(is_executable))
}

fn is_loader_variable(variable: &str) -> bool {
    let name = if cfg!(windows) { &variable.to_ascii_uppercase() } else { variable };
    let matches =
        |pattern: &str| pattern.strip_suffix('*').map_or(name == pattern, |prefix| name.starts_with(prefix));
    // A program parses a name up to its first `=`, so a name that contains one can set another variable.
    name.contains('=') || LOADER_VARIABLES.split_whitespace().any(matches)
}
