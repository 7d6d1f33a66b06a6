//! Reads the scheduling state and CPU usage of threads from the kernel.

use std::fs;
use std::path::Path;
use std::time::Duration;

use crate::util::platform::{ISOLATE_THREAD_NAME, ThreadUsage};

/// Lets other threads read the resource usage of one thread of this process.
pub struct ThreadProbe {
    thread_id: libc::c_long,
    cpu_clock: libc::clockid_t,
}

impl ThreadProbe {
    pub fn for_current_thread() -> Option<Self> {
        let mut cpu_clock = 0;
        // SAFETY: the calling thread is alive, and `cpu_clock` is valid for the call.
        unsafe {
            (libc::pthread_getcpuclockid(libc::pthread_self(), &mut cpu_clock) == 0)
                .then(|| Self { thread_id: libc::syscall(libc::SYS_gettid), cpu_clock })
        }
    }

    /// Returns `None` if the thread has exited, or `/proc` cannot be read.
    pub fn read_usage(&self) -> Option<ThreadUsage> {
        let stat = ThreadStat::read(format!("/proc/self/task/{}", self.thread_id).as_ref())?;
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is valid for the call. The clock of a thread that has exited gives an error.
        let (status, page_size) =
            unsafe { (libc::clock_gettime(self.cpu_clock, &mut time), libc::sysconf(libc::_SC_PAGESIZE)) };
        (status == 0).then(|| ThreadUsage {
            is_runnable: matches!(stat.state, 'R' | 'T' | 't'),
            cpu_time: Duration::new(time.tv_sec as u64, time.tv_nsec as u32),
            faulted_bytes: stat.minor_fault_count.saturating_mul(page_size as usize),
        })
    }
}

/// Returns the total time for which the calling thread was runnable but had no CPU.
pub fn read_run_queue_time() -> Option<Duration> {
    let fields = fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    fields.split(' ').nth(1)?.parse().ok().map(Duration::from_nanos)
}

/// Whether a thread of the worker `process_id` is stopped, or waits for the disk or a CPU.
pub fn is_process_descheduled(process_id: u32) -> bool {
    let threads = fs::read_dir(format!("/proc/{process_id}/task")).into_iter().flatten().flatten();
    threads.filter_map(|thread| ThreadStat::read(&thread.path())).any(|stat| match stat.state {
        'T' | 't' | 'D' => true,
        // A plugin in an infinite loop is runnable too.
        'R' => stat.name != ISOLATE_THREAD_NAME,
        _ => false,
    })
}

/// Fields of a thread's `stat` file, as in proc_pid_stat(5).
struct ThreadStat {
    name: String,
    state: char,
    minor_fault_count: usize,
}

impl ThreadStat {
    fn read(thread_directory: &Path) -> Option<Self> {
        let text = fs::read_to_string(thread_directory.join("stat")).ok()?;
        let (name, fields) = text.split_once('(')?.1.rsplit_once(") ")?;
        let minor_fault_count = fields.split(' ').nth(7)?.parse().ok()?;
        Some(Self { name: name.to_owned(), state: fields.chars().next()?, minor_fault_count })
    }
}
