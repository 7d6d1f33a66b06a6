//! Process trees on Windows. Each is a job object, which the system terminates when its handle closes.
//! `unix.rs` documents each item.

use std::io;
use std::process::ExitStatus;
use std::sync::Arc;

use process_wrap::tokio::{ChildWrapper, CommandWrap, JobObject, KillOnDrop};
use tokio_util::sync::CancellationToken;

pub struct Reaper;

impl Reaper {
    pub fn start(_termination: CancellationToken) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self))
    }

    pub fn is_alive(&self) -> bool {
        true
    }

    pub fn spawn(&self, mut command: CommandWrap) -> io::Result<(Box<dyn ChildWrapper>, ProcessGroup)> {
        Ok((command.wrap(KillOnDrop).wrap(JobObject).spawn()?, ProcessGroup))
    }
}

pub struct ProcessGroup;

impl ProcessGroup {
    pub fn is_tracked(&self) -> bool {
        false
    }

    pub fn send_signal(&self, program: &mut dyn ChildWrapper, _signal: i32, _is_for_group: bool) {
        let _ = program.start_kill();
    }

    /// Killing the program ends its job.
    pub fn kill(&self) {}
}

pub fn signal_descendant(_program: u32, _pid: i32, _signal: i32) -> bool {
    false
}

pub fn get_exit_signal(_status: ExitStatus) -> Option<i32> {
    None
}
