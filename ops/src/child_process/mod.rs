//! Spawns checked programs, and kills each together with its descendants.

pub(crate) mod ops;
mod running;
mod synchronous;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::io;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use process_wrap::tokio::{ChildWrapper, CommandWrap};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use tokio_util::sync::CancellationToken;

use crate::grants::CheckedProgram;
use crate::io_runtime;
use system::{ProcessGroup, Reaper};

/// How long a program has to exit after the signal from [`ProcessTree::stop`].
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

/// A running program and its descendants. They are killed when this is dropped, and when this process exits
/// for any reason. The pipes and the exit status can be awaited on any executor.
pub struct ProcessTree {
    /// The program's stdin, if it was piped.
    pub stdin: Option<ChildStdin>,
    /// The program's stdout, if it was piped.
    pub stdout: Option<ChildStdout>,
    /// The program's stderr, if it was piped.
    pub stderr: Option<ChildStderr>,
    child: Box<dyn ChildWrapper>,
    group: ProcessGroup,
}

impl ProcessTree {
    /// Spawns `program` with `stdio` as its stdin, stdout and stderr.
    pub fn spawn(program: CheckedProgram, stdio: [Stdio; 3]) -> io::Result<Self> {
        Self::spawn_with_reaper(&Reaper::start(CancellationToken::new())?, program, stdio)
    }

    /// Descendants that outlive the program run until `reaper` is dropped.
    fn spawn_with_reaper(
        reaper: &Arc<Reaper>,
        program: CheckedProgram,
        stdio: [Stdio; 3],
    ) -> io::Result<Self> {
        let _runtime_guard = io_runtime().enter();
        let [stdin, stdout, stderr] = stdio;
        let mut command = Command::from(program.into_command()?);
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        let (mut child, group) = reaper.spawn(CommandWrap::from(command))?;
        let (stdin, stdout, stderr) = (child.stdin().take(), child.stdout().take(), child.stderr().take());
        Ok(Self { stdin, stdout, stderr, child, group })
    }

    /// The program's process id, until it has been waited for.
    pub fn id(&self) -> Option<u32> {
        self.child.id()
    }

    /// Waits for the program itself to exit. The future is cancel-safe.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.inner_mut().wait().await
    }

    /// Sends `SIGTERM` to the program's process group. On Windows it kills the program.
    pub fn terminate(&mut self) {
        const SIGTERM: i32 = 15;
        self.send_signal(SIGTERM, true);
    }

    /// Kills the program and its descendants.
    pub fn kill(&mut self) {
        self.group.kill();
        // It fails only for a program that has exited.
        let _ = self.child.start_kill();
    }

    /// Sends `signal` to the program, waits up to 2 s for it to exit, and kills the remaining processes.
    pub async fn stop(&mut self, signal: i32) -> io::Result<ExitStatus> {
        self.send_signal(signal, false);
        let timeout = {
            let _runtime_guard = io_runtime().enter();
            tokio::time::sleep(STOP_TIMEOUT)
        };
        tokio::select! {
            _ = self.wait() => {}
            () = timeout => {}
        }
        self.kill();
        self.wait().await
    }

    fn send_signal(&mut self, signal: i32, is_for_group: bool) {
        self.group.send_signal(&mut *self.child, signal, is_for_group);
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        if self.id().is_some() || !self.group.is_tracked() {
            self.kill();
        }
    }
}
