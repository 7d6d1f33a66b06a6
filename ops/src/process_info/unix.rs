//! Process information that only Unix has.

use serde_json::{Value, json};

/// Returns the effective user and group ids, which `stat` on the plugin's files reveals anyway.
pub fn get_owner() -> Value {
    // SAFETY: these calls take nothing and cannot fail.
    let (uid, gid) = unsafe { (libc::geteuid(), libc::getegid()) };
    json!({"uid": uid, "gid": gid})
}

/// Returns the CPU time of the calling isolate thread in microseconds.
pub fn read_cpu_time() -> Value {
    let mut time = libc::timespec::default();
    // SAFETY: `time` is valid for the call to write to.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    (time.tv_sec as f64 * 1e6 + (time.tv_nsec / 1000) as f64).into()
}
