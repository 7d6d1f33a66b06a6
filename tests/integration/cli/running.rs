//! A running CLI process to which a test sends requests.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::Value;

use crate::support::wait_until;

/// Shorter than the CLI's own timeout for a stalled client, so that only a shutdown can end it in time.
const TIMEOUT: Duration = Duration::from_secs(45);

/// Nothing reads the process's stderr, and stdout is read only on `receive`. Dropping this kills the process.
pub struct RunningCli {
    pub child: Child,
    lines: mpsc::Receiver<String>,
}

impl RunningCli {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stdout, (sender, lines)) = (BufReader::new(child.stdout.take().unwrap()), mpsc::sync_channel(0));
        std::thread::spawn(move || {
            stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { child, lines }
    }

    pub fn send(&mut self, message: &impl std::fmt::Display) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    pub fn receive(&mut self) -> Value {
        self.lines.recv_timeout(TIMEOUT).expect("the CLI wrote no line to stdout").parse().unwrap()
    }

    pub fn request(&mut self, request: &impl std::fmt::Display) -> Value {
        self.send(request);
        self.receive()
    }

    pub async fn wait_for_exit(&mut self) -> ExitStatus {
        let exit = wait_until(async || self.child.try_wait().unwrap().is_some());
        tokio::time::timeout(TIMEOUT, exit).await.expect("the CLI process did not exit");
        self.child.wait().unwrap()
    }

    #[cfg(unix)]
    pub async fn terminate(&mut self) -> ExitStatus {
        // SAFETY: takes plain integers, and the child has not been waited for.
        assert_eq!(unsafe { libc::kill(self.child.id().cast_signed(), libc::SIGTERM) }, 0);
        self.wait_for_exit().await
    }
}

impl Drop for RunningCli {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
