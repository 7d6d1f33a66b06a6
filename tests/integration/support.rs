//! Shared test helpers: temporary directories, engines, CLI commands, waits, and npm packages.

use std::fs;
use std::io::Write;
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::Once;
use std::time::Duration;

use isoplug::{Builder, Engine, Event, Events, Isolation, Worker};
use serde_json::Value;
use tempfile::TempDir;

pub const ISOPLUG: &str = env!("CARGO_BIN_EXE_isoplug");

/// The maximum time of one wait, after which a test fails instead of hanging.
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Awaits `future`, and panics with the caller's location after [`WAIT_TIMEOUT`].
///
/// A test that asserts a shorter duration calls `tokio::time::timeout` with that duration.
#[track_caller]
pub fn with_timeout<T>(future: impl Future<Output = T>) -> impl Future<Output = T> {
    let location = Location::caller();
    async move {
        let result = tokio::time::timeout(WAIT_TIMEOUT, future).await;
        result.unwrap_or_else(|_| panic!("the wait at {location} timed out after {WAIT_TIMEOUT:?}"))
    }
}

/// Polls `condition` until it returns `true`. Panics after [`WAIT_TIMEOUT`].
#[track_caller]
pub fn wait_until(mut condition: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    with_timeout(async move {
        while !condition().await {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    })
}

/// Consumes `events` until `select` maps one to `Some`, and returns that value. Panics after [`WAIT_TIMEOUT`].
#[track_caller]
pub fn wait_for_event<T>(
    events: &mut Events,
    mut select: impl FnMut(Event) -> Option<T>,
) -> impl Future<Output = T> {
    with_timeout(async move {
        loop {
            if let Some(value) = select(events.next().await.expect("the event stream ended")) {
                return value;
            }
        }
    })
}

/// The isolation mode of a test's plugins.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Thread,
    Process,
}

impl Mode {
    pub fn isolation(self) -> Isolation {
        match self {
            Self::Thread => Isolation::Thread,
            Self::Process => Isolation::Process(Worker::at(ISOPLUG)),
        }
    }

    fn to_flag(self) -> &'static str {
        match self {
            Self::Thread => "--isolation=thread",
            Self::Process => "--isolation=process",
        }
    }
}

/// Expands each `async fn name(env: TestEnv)` into two tests, one for each isolation mode.
macro_rules! in_both_modes {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use $crate::support::{TestEnv, Mode};

            #[tokio::test]
            async fn thread() {
                super::$name(TestEnv::new(Mode::Thread)).await;
            }

            #[tokio::test]
            async fn process() {
                super::$name(TestEnv::new(Mode::Process)).await;
            }
        }
    )+};
}

pub(crate) use in_both_modes;

/// A temporary directory that contains the engine's `home` and an empty `workspace`.
pub struct TestEnv {
    pub mode: Mode,
    root: PathBuf,
    _directory: TempDir,
}

impl TestEnv {
    pub fn new(mode: Mode) -> Self {
        // The prefix puts a space and non-ASCII characters into every path, as users' paths have them.
        let directory = tempfile::Builder::new().prefix("isoplug тест ").tempdir().unwrap();
        let root = dunce::canonicalize(directory.path()).unwrap();
        fs::create_dir(root.join("workspace")).unwrap();
        Self { mode, root, _directory: directory }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }

    /// Writes `contents` to the path `relative`, creates its parent directories, and returns the absolute
    /// path.
    pub fn write_file(&self, relative: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Writes a single-file plugin whose `setup(ctx)` has the body `setup`. In that body, `tool(name,
    /// execute)` registers a tool that accepts any arguments.
    pub fn write_plugin(&self, id: &str, setup: &str) -> PathBuf {
        let source = format!(
            "export default {{ id: '{id}', async setup(ctx) {{
               const tool = (name, execute, overrides) => ctx.tools.register(
                 {{ name, description: name, parameters: {{ type: 'object' }}, execute, ...overrides }});
               {setup}
             }} }};"
        );
        self.write_file(&format!("plugins/{id}.mjs"), source)
    }

    pub fn builder(&self) -> Builder {
        Engine::builder()
            .home(self.path("home"))
            .workspace(self.path("workspace"))
            .isolation(self.mode.isolation())
    }

    pub fn build_engine(&self) -> Engine {
        self.builder().build().unwrap()
    }

    /// Creates a CLI command for a `subcommand` that loads plugins, with this home, workspace and mode.
    pub fn create_command(&self, subcommand: &str) -> Command {
        let mut command = Command::new(ISOPLUG);
        command.args([subcommand, self.mode.to_flag()]);
        command.env("ISOPLUG_HOME", self.path("home")).current_dir(self.path("workspace"));
        command
    }
}

/// Runs `command` until it exits, with `input` on stdin.
pub fn run_with_stdin(command: &mut Command, input: impl AsRef<[u8]>) -> Output {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref());
    std::thread::scope(|threads| {
        threads.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    })
}

/// Like [`run_with_stdin`], but returns the exit code, stdout and stderr.
pub fn run_and_capture(command: &mut Command, input: impl AsRef<[u8]>) -> (i32, String, String) {
    let output = run_with_stdin(command, input);
    let decode = |bytes| String::from_utf8(bytes).unwrap();
    (
        output.status.code().expect("the process was killed by a signal"),
        decode(output.stdout),
        decode(output.stderr),
    )
}

/// Sends `requests` to `run`, an `isoplug run` command that must succeed. Returns its replies and its stderr.
pub fn send_requests(run: &mut Command, requests: &[Value]) -> (Vec<Value>, String) {
    let output =
        run_with_stdin(run, requests.iter().map(|request| format!("{request}\n")).collect::<String>());
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "isoplug run exited with {}:\n{log}", output.status);
    let replies = String::from_utf8(output.stdout).unwrap();
    (replies.lines().map(|line| serde_json::from_str(line).unwrap()).collect(), log)
}

pub fn locate_fixture(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(relative)
}

/// Installs the pinned npm packages, so that plain `cargo test` works. Fixtures resolve them.
pub fn install_npm_packages() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let get_modified_time =
            |file| fs::metadata(root.join(file)).and_then(|metadata| metadata.modified()).ok();
        if get_modified_time("node_modules/.package-lock.json") < get_modified_time("package-lock.json") {
            let npm = if cfg!(windows) { "npm.cmd" } else { "npm" };
            let status = Command::new(npm).args(["ci", "--ignore-scripts"]).current_dir(root).status();
            assert!(status.expect("the tests need npm").success(), "npm ci failed");
        }
    });
}
