//! Enforces the timeout of every entry into JavaScript, and terminates the isolate.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::inbox::Inbox;
use super::memory_sampler::MemorySampler;
use crate::protocol::host::Host;
use crate::protocol::messages::{CallId, FromPlugin, WireError};
use crate::util::error::ErrorKind;
use crate::util::platform::{SignalCallbacks, ThreadId};
use crate::util::thread_monitor::{MIN_SAMPLE_INTERVAL, Section, ThreadMonitor};
use crate::util::time::Timestamp;
use crate::util::watchdog::{self, Watched};

/// How long a thread has to leave JavaScript before it is abandoned. Waiting for a CPU does not count.
const TERMINATION_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the watchdog keeps trying to freeze an abandoned thread.
const FREEZE_TIMEOUT: Duration = Duration::from_secs(5);
/// deno_core cancels a termination while it reads an exception, so it is requested repeatedly.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

pub const SIGNAL_CALLBACKS: SignalCallbacks = SignalCallbacks {
    on_fatal_signal: || park_current_thread(FatalReason::FatalSignal),
    on_stack_overflow: || park_current_thread(FatalReason::StackOverflow),
    on_freeze_request: freeze_if_abandoned,
};

thread_local! {
    static CURRENT: Cell<*const ExecutionMonitor> = const { Cell::new(ptr::null()) };
}

/// Why a thread is parked permanently.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum FatalReason {
    OutOfMemory = 1,
    FatalSignal,
    StackOverflow,
    Frozen,
}

pub struct ExecutionMonitor {
    pub inbox: Inbox,
    /// Cancelled at termination, which closes the plugin's resources outside its isolate.
    pub termination: CancellationToken,
    pub memory_sampler: MemorySampler,
    pub thread_monitor: ThreadMonitor,
    /// The maximum memory that one run of [`ThreadMonitor::uncounted_work`] may touch.
    max_uncounted_bytes: usize,
    isolate: v8::IsolateHandle,
    thread: Option<ThreadId>,
    /// When the JavaScript that is running must have yielded.
    deadline: AtomicU64,
    /// The timeout with which that JavaScript was entered, in nanoseconds.
    entry_timeout: AtomicU64,
    /// Prevents duplicate interrupt requests while V8 cannot serve them.
    is_call_sample_requested: AtomicBool,
    last_started: AtomicU64,
    /// When termination was requested, plus the time for which the thread has waited for a CPU since.
    terminated_at: AtomicU64,
    is_js_finished: AtomicBool,
    is_abandoned: AtomicBool,
    /// A [`FatalReason`], or zero.
    fatal_reason: AtomicU8,
    /// `None` before a plugin is assigned, and after `Exited` was sent.
    host: Mutex<Option<Arc<dyn Host>>>,
}

impl ExecutionMonitor {
    /// Call this on the isolate's thread.
    pub fn new(isolate: v8::IsolateHandle, thread: Option<ThreadId>, memory_limit: usize) -> Arc<Self> {
        let monitor = Arc::new(Self {
            inbox: Inbox::default(),
            thread_monitor: ThreadMonitor::for_current_thread(),
            max_uncounted_bytes: memory_limit.saturating_mul(2).saturating_add(32 << 20),
            entry_timeout: 0.into(),
            is_call_sample_requested: false.into(),
            termination: CancellationToken::new(),
            memory_sampler: MemorySampler::default(),
            isolate,
            thread,
            deadline: Timestamp::NEVER.0.into(),
            last_started: 0.into(),
            terminated_at: Timestamp::NEVER.0.into(),
            is_js_finished: false.into(),
            is_abandoned: false.into(),
            fatal_reason: 0.into(),
            host: Mutex::new(None),
        });
        watchdog::watch(Arc::downgrade(&monitor) as _);
        monitor
    }

    pub fn set_host(&self, host: Arc<dyn Host>) {
        *self.host.lock() = Some(host);
    }

    /// Runs `body` with `self` as the calling thread's monitor, to which fatal errors are attributed.
    pub fn run_as_current(&self, body: impl FnOnce()) {
        struct ResetOnDrop;
        impl Drop for ResetOnDrop {
            fn drop(&mut self) {
                CURRENT.set(ptr::null());
            }
        }
        let _reset = ResetOnDrop;
        CURRENT.set(self);
        self.thread_monitor.run_as_current(body);
    }

    /// Runs `javascript`, which must yield within `timeout` of `now`. Does nothing if the isolate is
    /// terminating.
    pub fn enter(&self, now: Timestamp, timeout: Duration, javascript: impl FnOnce()) {
        if !self.is_terminating() {
            let deadline = now + timeout;
            self.entry_timeout.store(deadline.0 - now.0, Relaxed);
            self.deadline.store(deadline.0, SeqCst);
            watchdog::schedule_check(deadline);
            self.memory_sampler.resume();
            self.thread_monitor.entry.run(javascript);
            self.deadline.store(Timestamp::NEVER.0, std::sync::atomic::Ordering::Release);
        }
    }

    /// Restarts the timeout of the running JavaScript, which has moved on to another task.
    pub fn restart_timeout(&self) {
        let deadline = Timestamp::after(Duration::from_nanos(self.entry_timeout.load(Relaxed)));
        self.deadline.fetch_max(deadline.0, SeqCst);
    }

    /// Extends the deadline of the running JavaScript to `call_deadline`, if that is later.
    pub fn finish_call_sample(&self, call_deadline: Option<Timestamp>) {
        self.deadline.fetch_max(call_deadline.unwrap_or(Timestamp::PAST).0, SeqCst);
        self.is_call_sample_requested.store(false, SeqCst);
    }

    /// Runs `pause`, and extends the deadline of the running JavaScript by its duration.
    pub fn with_deadline_paused(&self, pause: impl FnOnce()) {
        let deadline = Timestamp(self.deadline.swap(Timestamp::NEVER.0, SeqCst));
        let paused_at = Timestamp::now();
        pause();
        let deadline = deadline + Timestamp::now().since(paused_at);
        self.deadline.store(deadline.0, SeqCst);
        watchdog::schedule_check(deadline);
        self.memory_sampler.resume();
    }

    /// Requests that V8 calls `callback` at its next interrupt check.
    pub fn request_interrupt(&self, callback: unsafe extern "C" fn(v8::UnsafeRawIsolatePtr, *mut c_void)) {
        self.isolate.request_interrupt(callback, ptr::null_mut());
    }

    /// Records that a call may run from here on. Do this before [`ExecutionMonitor::enter`], so that a
    /// concurrent crash either counts the call as started or keeps it from starting.
    pub fn mark_call_started(&self, call: CallId) {
        self.last_started.store(call, SeqCst);
    }

    pub fn is_terminating(&self) -> bool {
        self.terminated_at.load(SeqCst) != Timestamp::NEVER.0
    }

    /// Terminates the isolate, from any thread. An `error` is reported as a crash. Only the first call has
    /// an effect.
    pub fn terminate(&self, error: Option<WireError>) {
        // The lock keeps the exit from being reported before the crash.
        let host = self.host.lock();
        let now = Timestamp::now();
        if self.terminated_at.compare_exchange(Timestamp::NEVER.0, now.0, SeqCst, SeqCst).is_err() {
            return;
        }
        if let Some((host, error)) = host.as_ref().zip(error) {
            host.receive(FromPlugin::Crashed { error, last_started: self.last_started.load(SeqCst) });
        }
        self.isolate.terminate_execution();
        self.inbox.wake();
        self.termination.cancel();
        watchdog::schedule_check(now + RETRY_INTERVAL);
    }

    /// Records that no more JavaScript will run, and the thread is only cleaning up.
    pub fn mark_js_finished(&self) {
        self.is_js_finished.store(true, SeqCst);
    }

    pub fn report_exit(&self, abandoned: bool) {
        let host = self.host.lock().take();
        if let Some(host) = host {
            host.receive(FromPlugin::Exited { abandoned });
        }
    }

    fn find_fatal_error(&self) -> Option<WireError> {
        let (kind, message) = match self.fatal_reason.load(SeqCst) {
            0 => return None,
            reason if reason == FatalReason::OutOfMemory as u8 => {
                (ErrorKind::OutOfMemory, "the plugin ran out of memory")
            }
            reason if reason == FatalReason::StackOverflow as u8 => {
                (ErrorKind::Crashed, "the plugin's code or a schema is nested too deeply")
            }
            _ => (ErrorKind::Crashed, "the plugin caused a fatal error in V8"),
        };
        Some(WireError::new(kind, message))
    }
}

impl Watched for ExecutionMonitor {
    fn check(&self, now: Timestamp) -> Timestamp {
        if let Some(error) = self.find_fatal_error() {
            self.terminate(Some(error));
            self.report_exit(true);
            return Timestamp::NEVER;
        }
        if !self.is_terminating()
            && let Some(next_check) = self.check_running(now)
        {
            return next_check;
        }
        self.check_terminating(now)
    }
}

impl ExecutionMonitor {
    /// Terminates the isolate if it exceeds a limit, and otherwise returns the time of the next check.
    fn check_running(&self, now: Timestamp) -> Option<Timestamp> {
        let load_deadline = || Timestamp(self.deadline.load(SeqCst));
        let next_sample =
            self.memory_sampler.check(now, &self.isolate, || load_deadline() != Timestamp::NEVER);
        let deadline = load_deadline();
        if deadline == Timestamp::NEVER {
            return Some(next_sample);
        }
        let measurement = self.thread_monitor.measure(now, deadline, false);
        if measurement.uncounted_bytes > self.max_uncounted_bytes {
            self.terminate(Some(super::memory::create_out_of_memory_error()));
            return None;
        }
        // This fails if the thread has yielded meanwhile.
        let extended = deadline + measurement.lost_time;
        let has_yielded = self.deadline.compare_exchange(deadline.0, extended.0, SeqCst, SeqCst).is_err();
        if has_yielded || now < extended {
            if !self.is_call_sample_requested.swap(true, SeqCst) {
                self.request_interrupt(super::call_sampler::sample_running_call);
            }
            return Some(extended.max(now + MIN_SAMPLE_INTERVAL).min(next_sample));
        }
        self.terminate(Some(WireError::new(
            ErrorKind::Timeout,
            "the plugin kept running past its deadline without yielding",
        )));
        None
    }

    /// Repeats the termination request, and abandons the thread after [`TERMINATION_TIMEOUT`].
    fn check_terminating(&self, now: Timestamp) -> Timestamp {
        let mut deadline = Timestamp(self.terminated_at.load(SeqCst)) + TERMINATION_TIMEOUT;
        if self.is_js_finished.load(SeqCst) {
            if now < deadline && self.host.lock().is_some() {
                return deadline;
            }
            self.report_exit(false);
            return Timestamp::NEVER;
        }
        self.isolate.terminate_execution();
        if !self.is_abandoned.load(SeqCst) {
            let measurement = self.thread_monitor.measure(now, deadline, true);
            self.terminated_at.fetch_add(measurement.lost_time.as_nanos() as u64, SeqCst);
            deadline = deadline + measurement.lost_time;
            // Native code that still allocates this far past its bound has ignored the termination.
            if now < deadline && measurement.uncounted_bytes / 2 <= self.max_uncounted_bytes {
                return now + RETRY_INTERVAL;
            }
            self.is_abandoned.store(true, SeqCst);
        }
        if let Some(thread) = self.thread {
            thread.freeze();
        }
        self.report_exit(true);
        if now < deadline + FREEZE_TIMEOUT { now + RETRY_INTERVAL } else { Timestamp::NEVER }
    }
}

/// Runs `work`, which calls into the host. Meanwhile an isolate's thread is not frozen, as it may
/// hold the host's locks.
pub fn run_host_call<T>(work: impl FnOnce() -> T) -> T {
    run_section(|thread_monitor| &thread_monitor.host_call, work)
}

/// Runs `wait`, which blocks until the host responds. That time does not count towards the timeout.
pub fn wait_for_host<T>(wait: impl FnOnce() -> T) -> T {
    run_section(|thread_monitor| &thread_monitor.host_wait, wait)
}

fn run_section<T>(select: fn(&ThreadMonitor) -> &Section, work: impl FnOnce() -> T) -> T {
    // SAFETY: the pointer is set only while `run_as_current` borrows the monitor.
    match unsafe { CURRENT.get().as_ref() } {
        Some(monitor) => select(&monitor.thread_monitor).run(work),
        None => work(),
    }
}

/// Calls `action` with the calling thread's monitor. Returns `None` if the thread runs no isolate.
pub fn with_current<T>(action: impl FnOnce(&ExecutionMonitor) -> T) -> Option<T> {
    // SAFETY: the pointer is set only while `run_as_current` borrows the monitor.
    unsafe { CURRENT.get().as_ref() }.map(action)
}

/// Parks the calling isolate thread permanently, after a fatal error that V8 cannot return from. On any
/// other thread it returns. It is async-signal-safe.
pub fn park_current_thread(reason: FatalReason) {
    with_current(|monitor| {
        monitor.fatal_reason.store(reason as u8, SeqCst);
        watchdog::schedule_check(Timestamp::PAST);
        loop {
            std::thread::sleep(Duration::from_secs(u32::MAX.into()));
        }
    });
}

/// Parks the calling thread permanently if it was abandoned and still runs JavaScript.
fn freeze_if_abandoned() {
    let should_freeze = |monitor: &ExecutionMonitor| {
        monitor.is_abandoned.load(SeqCst)
            && !monitor.is_js_finished.load(SeqCst)
            && !monitor.thread_monitor.host_call.is_active()
    };
    if with_current(should_freeze) == Some(true) {
        park_current_thread(FatalReason::Frozen);
    }
}
