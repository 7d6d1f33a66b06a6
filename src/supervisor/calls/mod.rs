//! The pending calls of one instance. Each call is removed from the table exactly once.

mod reply_buffer;
mod timeout;

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};

use crate::protocol::host::Runner;
use crate::protocol::messages::{CallId, Reply, Request, ToPlugin, Update};
use crate::util::adaptive_spin::AdaptiveSpin;
use crate::util::error::{Error, ErrorKind, Result, error};
use crate::util::limits::Limits;
use crate::util::time::Timestamp;
use crate::util::watchdog::{self, Watched};
use reply_buffer::{Replies, ReplyBuffer};
pub use timeout::CallTimeout;

/// A call fails this long after its deadline. If the call is an infinite loop, the crash is then
/// reported first, and the caller finds the plugin already restarting.
const GRACE_PERIOD: Duration = Duration::from_millis(10);

/// An isolate that cannot run neither answers a call nor confirms its timeout. The call fails once the
/// isolate has been silent for twice its longest timeout plus this.
const UNRESPONSIVE_MARGIN: Duration = Duration::from_secs(10);

/// The instance terminated or began to drain before the call started, so the next instance may run it.
#[derive(Debug)]
pub struct CallNotStarted;

pub type CallOutcome = Result<Result<Reply>, CallNotStarted>;

/// Receives a call's progress. Updates are dropped while the channel is full.
pub type ProgressSender = mpsc::Sender<Update>;

struct PendingCall {
    timeout: CallTimeout,
    /// Whether a [`ToPlugin::CheckTimeout`] is unanswered.
    is_checking: bool,
    /// Whether [`Calls::start_internal`] queued the call.
    is_internal: bool,
    caller: oneshot::Sender<CallOutcome>,
    progress_sender: Option<ProgressSender>,
}

#[derive(Default)]
struct CallTable {
    last_id: CallId,
    pending: BTreeMap<CallId, PendingCall>,
    /// Once set, only internal calls are accepted.
    is_draining: bool,
    is_closed: bool,
    /// When a debugger paused the plugin.
    paused_at: Option<Timestamp>,
    /// Empty, and kept for its capacity.
    replies: Replies,
    /// The number of polls since the last flush of the reply buffer.
    poll_count: usize,
    /// Whether the isolate has responded since the last check.
    has_responded: bool,
    /// The time of the first check since the isolate's last response.
    silent_since: Option<Timestamp>,
}

pub struct Calls {
    pub runner: OnceLock<Box<dyn Runner>>,
    max_pending_count: usize,
    background_timeout: Duration,
    table: Mutex<CallTable>,
    reply_buffer: ReplyBuffer,
    drained: Notify,
    spin: AdaptiveSpin,
}

impl Calls {
    pub fn new(limits: &Limits) -> Arc<Self> {
        let calls = Arc::new(Self {
            runner: OnceLock::new(),
            max_pending_count: limits.pending_calls,
            background_timeout: limits.background,
            table: Mutex::default(),
            reply_buffer: ReplyBuffer::default(),
            drained: Notify::new(),
            spin: AdaptiveSpin::for_replies(),
        });
        watchdog::watch(Arc::downgrade(&calls) as _);
        calls
    }

    /// Queues a call immediately. Dropping the returned future cancels the call.
    pub fn start(
        &self,
        request: Request,
        timeout: impl Into<CallTimeout>,
        progress_sender: Option<ProgressSender>,
    ) -> Call<'_> {
        self.enqueue_call(request, timeout.into(), progress_sender, false)
    }

    /// Like [`Calls::start`], but exempt from draining and from the limit on pending calls.
    pub fn start_internal(&self, request: Request, timeout: impl Into<CallTimeout>) -> Call<'_> {
        self.enqueue_call(request, timeout.into(), None, true)
    }

    fn enqueue_call(
        &self,
        request: Request,
        mut timeout: CallTimeout,
        progress_sender: Option<ProgressSender>,
        is_internal: bool,
    ) -> Call<'_> {
        if !self.runner.get().is_some_and(|runner| runner.measures_calls()) {
            timeout.caller_deadline = timeout.earliest_expiry;
        }
        let (caller, outcome) = oneshot::channel();
        let mut call = Call { calls: self, id: None, outcome, wait: WaitState::Unpolled };
        let mut table = self.table.lock();
        if table.is_closed || table.is_draining && !is_internal {
            let _ = caller.send(Err(CallNotStarted));
        } else if table.pending.len() >= self.max_pending_count && !is_internal {
            let error =
                error!(LimitExceeded, "{} calls are waiting for the plugin already", self.max_pending_count);
            let _ = caller.send(Ok(Err(error)));
        } else {
            table.last_id += 1;
            let id = table.last_id;
            table.pending.insert(
                id,
                PendingCall { timeout, is_checking: false, is_internal, caller, progress_sender },
            );
            // Sending under the lock keeps the ids in queue order, which `close_with_error` relies on.
            self.send_message(ToPlugin::Call {
                id,
                deadline: timeout.caller_deadline,
                timeout: timeout.duration,
                request,
            });
            drop(table);
            watchdog::schedule_check(timeout.earliest_expiry + GRACE_PERIOD);
            call.id = Some(id);
        }
        call
    }

    pub fn send_message(&self, message: ToPlugin) {
        if let Some(runner) = self.runner.get() {
            runner.send(message);
        }
    }

    pub fn handle_reply(&self, id: CallId, reply: Result<Reply>) {
        if !reply.as_ref().is_ok_and(|reply| self.reply_buffer.try_push(id, reply)) {
            let mut table = self.table.lock();
            self.flush_replies_locked(&mut table);
            self.complete_call(&mut table, id, reply);
        }
    }

    /// Delivers the buffered replies to their callers.
    fn flush_replies(&self) {
        self.flush_replies_locked(&mut self.table.lock());
    }

    /// Flushes once per round of the polling callers, and returns whether it did. Each flush moves the
    /// buffer's cache line away from the plugin's CPU core.
    fn flush_replies_if_due(&self) -> bool {
        let mut table = self.table.lock();
        table.poll_count += 1;
        let is_due = table.poll_count >= table.pending.len();
        if is_due {
            self.flush_replies_locked(&mut table);
        }
        is_due
    }

    fn flush_replies_locked(&self, table: &mut CallTable) {
        table.poll_count = 0;
        let mut replies = std::mem::take(&mut table.replies);
        self.reply_buffer.take_replies(&mut replies);
        replies.drain(|id, reply| self.complete_call(table, id, Ok(reply)));
        table.replies = replies;
    }

    fn complete_call(&self, table: &mut CallTable, id: CallId, reply: Result<Reply>) {
        table.has_responded = true;
        if let Some(pending) = self.remove_call(table, id) {
            let _ = pending.caller.send(Ok(reply));
        }
    }

    /// Handles the answer to a [`ToPlugin::CheckTimeout`].
    pub fn set_remaining_time(&self, id: CallId, remaining: Duration) {
        let mut table = self.table.lock();
        table.has_responded = true;
        let Some(pending) = table.pending.get_mut(&id).filter(|pending| pending.is_checking) else { return };
        pending.is_checking = false;
        if remaining.is_zero() {
            let error = create_timeout_error(pending.timeout.duration);
            drop(table);
            self.abort_call(id, error);
        } else {
            pending.timeout.earliest_expiry = Timestamp::after(remaining);
            watchdog::schedule_check(pending.timeout.earliest_expiry);
        }
    }

    pub fn handle_progress(&self, id: CallId, update: Update) {
        let progress_sender =
            self.table.lock().pending.get(&id).and_then(|pending| pending.progress_sender.clone());
        if let Some(progress_sender) = progress_sender {
            let _ = progress_sender.try_send(update);
        }
    }

    /// Whether the call `id` is pending and has a progress receiver.
    pub fn has_progress_receiver(&self, id: CallId) -> bool {
        self.table.lock().pending.get(&id).is_some_and(|pending| pending.progress_sender.is_some())
    }

    /// Suspends all timeouts until [`Calls::resume_timeouts`].
    pub fn pause_timeouts(&self) {
        self.table.lock().paused_at.get_or_insert_with(Timestamp::now);
    }

    pub fn resume_timeouts(&self) {
        let mut table = self.table.lock();
        let Some(paused_at) = table.paused_at.take() else { return };
        let pause = Timestamp::now().since(paused_at);
        for PendingCall { timeout, .. } in table.pending.values_mut() {
            timeout.earliest_expiry = timeout.earliest_expiry + pause;
            timeout.caller_deadline = timeout.caller_deadline + pause;
        }
        table.silent_since = None;
        watchdog::schedule_check(Timestamp::PAST);
    }

    /// Rejects new calls with [`CallNotStarted`], and waits for the pending ones.
    pub async fn drain(&self) {
        self.reply_buffer.add_sleeper();
        self.flush_replies();
        self.table.lock().is_draining = true;
        self.wait_until_drained().await;
    }

    /// Waits for the pending calls of an instance that is being [drained](Calls::drain).
    pub async fn wait_until_drained(&self) {
        loop {
            let drained = self.drained.notified();
            {
                let table = self.table.lock();
                if !table.is_draining || table.pending.is_empty() {
                    return;
                }
            }
            drained.await;
        }
    }

    /// Fails every pending call with `error`, and tells the plugin to stop working on it.
    pub fn abort_all(&self, error: &Error) {
        let ids: Vec<_> = self.table.lock().pending.keys().copied().collect();
        for id in ids {
            self.abort_call(id, error.clone());
        }
    }

    /// Fails the calls up to `last_started` with `error`, and all later ones with [`CallNotStarted`].
    pub fn close_with_error(&self, error: &Error, last_started: CallId) {
        self.flush_replies();
        let pending = {
            let mut table = self.table.lock();
            table.is_closed = true;
            std::mem::take(&mut table.pending)
        };
        self.drained.notify_waiters();
        let now = Timestamp::now();
        for (id, PendingCall { timeout, caller, .. }) in pending {
            // If another call's timeout terminated the isolate before this call expired, report `Crashed`.
            let is_unexpired =
                error.kind() == ErrorKind::Timeout && timeout.earliest_expiry > now + GRACE_PERIOD;
            let kind = if is_unexpired { ErrorKind::Crashed } else { error.kind() };
            let failure = || Ok(Err(error.clone().with_kind(kind).with_may_have_run(true)));
            let _ = caller.send(if id > last_started { Err(CallNotStarted) } else { failure() });
        }
    }

    fn abort_call(&self, id: CallId, error: Error) {
        let pending = self.remove_call(&mut self.table.lock(), id);
        if let Some(pending) = pending {
            self.send_message(ToPlugin::Cancel(id));
            let _ = pending.caller.send(Ok(Err(error.with_may_have_run(true))));
        }
    }

    fn remove_call(&self, table: &mut CallTable, id: CallId) -> Option<PendingCall> {
        let pending = table.pending.remove(&id);
        if table.is_draining && table.pending.is_empty() {
            self.drained.notify_waiters();
        }
        pending
    }
}

impl Watched for Calls {
    fn check(&self, now: Timestamp) -> Timestamp {
        self.flush_replies();
        let mut table = self.table.lock();
        if table.paused_at.is_some() {
            return Timestamp::NEVER;
        }
        let mut expired_calls = Vec::new();
        let mut next_check = Timestamp::NEVER;
        let mut max_timeout = self.background_timeout;
        let mut is_checking = false;
        for (&id, pending) in &mut table.pending {
            let CallTimeout { duration, earliest_expiry, caller_deadline } = pending.timeout;
            max_timeout = max_timeout.max(duration);
            if caller_deadline + GRACE_PERIOD <= now {
                expired_calls.push((id, create_timeout_error(duration)));
                continue;
            }
            next_check = next_check.min(caller_deadline + GRACE_PERIOD);
            if earliest_expiry + GRACE_PERIOD > now {
                next_check = next_check.min(earliest_expiry + GRACE_PERIOD);
            } else if !std::mem::replace(&mut pending.is_checking, true) {
                self.send_message(ToPlugin::CheckTimeout(id));
            }
            is_checking |= pending.is_checking;
        }

        if std::mem::take(&mut table.has_responded) || !is_checking {
            table.silent_since = None;
        }
        if is_checking {
            let max_silence = max_timeout.saturating_mul(2).saturating_add(UNRESPONSIVE_MARGIN);
            if *table.silent_since.get_or_insert(now) + max_silence <= now {
                table.silent_since = Some(now);
                expired_calls.extend(
                    self.list_unresponsive(&table).map(|id| (id, create_unresponsive_error(max_silence))),
                );
            }
            next_check = next_check.min(now + max_silence);
        }
        drop(table);
        for (id, error) in expired_calls {
            self.abort_call(id, error);
        }
        next_check
    }
}

impl Calls {
    /// The calls to fail when the isolate stays silent. An activation waits for a stopped worker.
    fn list_unresponsive(&self, table: &CallTable) -> impl Iterator<Item = CallId> {
        let is_descheduled = self.runner.get().is_some_and(|runner| runner.is_descheduled());
        let pending = table.pending.iter();
        pending
            .filter(move |(_, call)| call.is_checking && !(call.is_internal && is_descheduled))
            .map(|(&id, _)| id)
    }
}

fn create_timeout_error(timeout: Duration) -> Error {
    error!(Timeout, "the call timed out: the plugin did not respond within its deadline of {timeout:.1?}")
}

fn create_unresponsive_error(duration: Duration) -> Error {
    error!(
        Unavailable,
        "the plugin has not responded for {duration:.0?}: the isolate is stopped, has no CPU, or still runs a cancelled call"
    )
}

/// The future of a queued call.
pub struct Call<'a> {
    calls: &'a Calls,
    /// Set while the table may hold the call.
    id: Option<CallId>,
    outcome: oneshot::Receiver<CallOutcome>,
    wait: WaitState,
}

#[derive(Clone, Copy)]
enum WaitState {
    Unpolled,
    /// The future has yielded once, so that the caller could send its other calls.
    Sent,
    PollingUntil(Timestamp),
    Asleep,
}

impl Call<'_> {
    /// Polls for the reply. Returns the next wait state, or `None` to wait on the channel.
    fn poll_reply(&self) -> Option<WaitState> {
        let Calls { spin, reply_buffer, .. } = self.calls;
        match self.wait {
            WaitState::Asleep => return None,
            WaitState::Unpolled => return Some(WaitState::Sent),
            WaitState::Sent | WaitState::PollingUntil(_) => {}
        }
        let has_flushed = self.outcome.is_empty() && self.calls.flush_replies_if_due();
        if !self.outcome.is_empty() {
            spin.record_hit();
            return None;
        }
        let until = match self.wait {
            WaitState::PollingUntil(until) if Timestamp::now() < until => Some(until),
            WaitState::PollingUntil(_) => {
                spin.record_miss();
                None
            }
            _ => spin.start_spin(Timestamp::now()),
        };
        if until.is_none() {
            reply_buffer.add_sleeper();
            self.calls.flush_replies();
        } else if has_flushed {
            std::thread::yield_now();
        }
        Some(until.map_or(WaitState::Asleep, WaitState::PollingUntil))
    }
}

impl Future for Call<'_> {
    type Output = CallOutcome;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<CallOutcome> {
        if let Some(wait) = self.poll_reply() {
            self.wait = wait;
            if !matches!(wait, WaitState::Asleep) {
                // Going through the executor lets its other tasks run between polls.
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
        let outcome = std::task::ready!(Pin::new(&mut self.outcome).poll(cx));
        self.id = None;
        Poll::Ready(outcome.expect("a call receives its result when it is removed from the table"))
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if matches!(self.wait, WaitState::Asleep) {
            self.calls.reply_buffer.remove_sleeper();
        }
        if let Some(id) = self.id {
            self.calls.abort_call(id, error!(Aborted, "the call was cancelled"));
        }
    }
}
