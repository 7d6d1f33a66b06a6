//! Process trees on Unix.
//!
//! A host that is killed cannot clean up, so a reaper does: a shell that kills the process trees once its
//! stdin closes. Each tree is a process group. On Linux it also has a marker, which identifies descendants
//! that have left the group.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use process_wrap::tokio::{ChildWrapper, CommandWrap};
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use crate::io_runtime;

/// The marker is the soft `RLIMIT_LOCKS`: Linux ignores it, children inherit it, and `/proc` shows it.
/// `sweep` repeats until it finds no new process, as a process may fork meanwhile.
const REAPER_SCRIPT: &str = r#"
trap '' HUP INT TERM
sweep() {
  last=
  while found=$(command -p grep -ls "^Max file locks  *$1" /proc/[0-9]*/limits); [ "$found" != "$last" ]; do
    for file in $found; do file=${file%/*}; kill -9 "${file##*/}"; done
    last=$found
  done
}
while read -r command argument; do
  case $command in groups) groups=$argument;; sweep) sweep "$argument";; esac
done
for group in $groups; do kill -9 "-$group"; done
sweep "$1"
"#;

#[cfg(target_os = "linux")]
const MARKER_RESOURCE: Option<i32> = Some(libc::RLIMIT_LOCKS as _);
#[cfg(not(target_os = "linux"))]
const MARKER_RESOURCE: Option<i32> = None;

/// A marker is the reaper's 11-digit prefix, followed by the tree's number modulo this.
const MAX_TREE_COUNT: u64 = 10_000_000;

pub struct Reaper {
    command_socket: UnixStream,
    /// The leading digits of its trees' markers.
    prefix: u64,
    tree_count: AtomicU64,
    groups: Mutex<Vec<i32>>,
}

impl Reaper {
    /// Starts a reaper. It kills its trees when it is dropped, `termination` is cancelled, or this process
    /// exits.
    pub fn start(termination: CancellationToken) -> io::Result<Arc<Self>> {
        let _runtime_guard = io_runtime().enter();
        let (command_socket, input) = UnixStream::pair()?;
        command_socket.set_nonblocking(true)?;
        let prefix = 10_000_000_000 + RandomState::new().hash_one(()) % 80_000_000_000;
        let mut shell = Command::new("/bin/sh")
            .args(["-c", REAPER_SCRIPT, "isoplug-reaper", &prefix.to_string()])
            .env_clear()
            .current_dir("/")
            .process_group(0)
            .stdin(OwnedFd::from(input))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map_err(|error| {
                io::Error::other(format!(
                    "cannot start /bin/sh, which is needed to kill child processes: {error}"
                ))
            })?;
        let reaper =
            Arc::new(Self { command_socket, prefix, tree_count: 0.into(), groups: Mutex::default() });
        let weak = Arc::downgrade(&reaper);
        tokio::spawn(async move {
            termination.run_until_cancelled(shell.wait()).await;
            if let Some(reaper) = weak.upgrade() {
                let _ = reaper.command_socket.shutdown(Shutdown::Both);
            }
            shell.wait().await
        });
        Ok(reaper)
    }

    pub fn is_alive(&self) -> bool {
        self.send_command("").is_ok()
    }

    pub fn spawn(
        self: &Arc<Self>,
        mut command: CommandWrap,
    ) -> io::Result<(Box<dyn ChildWrapper>, ProcessGroup)> {
        let marker = can_set_marker()
            .then(|| self.prefix * MAX_TREE_COUNT + self.tree_count.fetch_add(1, Relaxed) % MAX_TREE_COUNT);
        // SAFETY: `prepare_child` makes only async-signal-safe system calls, as a forked child must.
        unsafe { command.command_mut().pre_exec(move || prepare_child(marker)) };
        let child = command.spawn()?;
        let id = child.id().ok_or(io::ErrorKind::NotFound)?.cast_signed();
        let group = ProcessGroup { id, marker, reaper: self.clone() };
        if let Err(error) = self.update_groups(|groups| groups.push(id)) {
            group.kill();
            return Err(error);
        }
        Ok((child, group))
    }

    fn update_groups(&self, change: impl FnOnce(&mut Vec<i32>)) -> io::Result<()> {
        let mut groups = self.groups.lock();
        change(&mut groups);
        self.send_command(&groups.iter().fold("groups".to_owned(), |line, group| format!("{line} {group}")))
    }

    fn send_command(&self, line: &str) -> io::Result<()> {
        (&self.command_socket).write_all(format!("{line}\n").as_bytes())
    }
}

/// The processes that descend from one program.
pub struct ProcessGroup {
    id: i32,
    marker: Option<u64>,
    reaper: Arc<Reaper>,
}

impl ProcessGroup {
    /// Whether the reaper can still find the processes after this is dropped.
    pub fn is_tracked(&self) -> bool {
        self.marker.is_some()
    }

    pub fn send_signal(&self, program: &mut dyn ChildWrapper, signal: i32, is_for_group: bool) {
        if is_for_group {
            signal_process(-self.id, signal);
        } else if program.id().is_some() {
            signal_process(self.id, signal);
        }
    }

    pub fn kill(&self) {
        signal_process(-self.id, libc::SIGKILL);
        // This fails only if the reaper is already killing all its trees.
        if let Some(marker) = self.marker {
            let _ = self.reaper.send_command(&format!("sweep {marker}"));
        }
    }
}

impl Drop for ProcessGroup {
    /// The kernel may reuse the process group id from now on.
    fn drop(&mut self) {
        let _ = self.reaper.update_groups(|groups| groups.retain(|&group| group != self.id));
    }
}

pub fn get_exit_signal(status: ExitStatus) -> Option<i32> {
    status.signal()
}

/// Sends `signal` to `pid` if that is in the process group `program`, and returns whether it is.
pub fn signal_descendant(program: u32, pid: i32, signal: i32) -> bool {
    // SAFETY: takes a plain integer.
    let is_descendant = pid > 0 && unsafe { libc::getpgid(pid) } == program.cast_signed();
    if is_descendant {
        signal_process(pid, signal);
    }
    is_descendant
}

fn signal_process(target: i32, signal: i32) {
    // SAFETY: takes plain integers.
    unsafe { libc::kill(target, signal) };
}

/// Runs between `fork` and `exec`. The new session also detaches the program from the host's terminal.
fn prepare_child(marker: Option<u64>) -> io::Result<()> {
    // SAFETY: has no preconditions.
    if unsafe { libc::setsid() } < 0 {
        return Err(io::Error::last_os_error());
    }
    // A host under `nohup` or in the background ignores some signals, which the program would inherit.
    for signal in 1..32 {
        // SAFETY: installs no handler.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    // A worker's `RLIMIT_DATA` is for the plugin, not for its child processes.
    set_soft_limit(libc::RLIMIT_DATA as _, None);
    if let Some((resource, marker)) = MARKER_RESOURCE.zip(marker) {
        set_soft_limit(resource, Some(marker));
    }
    Ok(())
}

fn can_set_marker() -> bool {
    MARKER_RESOURCE.is_some_and(|resource| {
        size_of::<libc::rlim_t>() == 8 && read_hard_limit(resource) == libc::RLIM_INFINITY
    })
}

fn read_hard_limit(resource: i32) -> libc::rlim_t {
    let mut limits = libc::rlimit { rlim_cur: 0, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limits` is valid for writing.
    unsafe { libc::getrlimit(resource as _, &mut limits) };
    limits.rlim_max
}

/// Sets the soft limit of `resource` to `value`, or to the hard limit for `None`.
fn set_soft_limit(resource: i32, value: Option<u64>) {
    let rlim_max = read_hard_limit(resource);
    let limits = libc::rlimit { rlim_cur: value.map_or(rlim_max, |value| value as _), rlim_max };
    // SAFETY: `limits` is valid for reading.
    unsafe { libc::setrlimit(resource as _, &limits) };
}
