//! The queue of messages for one isolate.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;

use crate::protocol::messages::{CallId, CallTarget, Request, ToPlugin};
use crate::util::text;
use crate::util::time::Timestamp;

/// The maximum of copied text in one batch.
const MAX_BATCH_TEXT_BYTES: usize = 16 << 10;

/// Its length is bounded by the engine's pending calls, as a cancelled call is removed.
#[derive(Default)]
// Both threads write here, so nothing else may share its cache line.
#[repr(align(128))]
pub struct Inbox {
    /// Lets the isolate's thread poll without taking the lock.
    has_messages: AtomicBool,
    state: Mutex<InboxState>,
}

#[derive(Default)]
struct InboxState {
    batch: Batch,
    /// Set only while the thread sleeps, so that a busy thread is not woken.
    sleeping_waker: Option<Waker>,
}

/// Messages, with the text of small calls copied into one buffer. The isolate's core then fetches a few
/// adjacent cache lines, and no other memory that the caller allocated.
#[derive(Default)]
pub struct Batch {
    pub messages: VecDeque<QueuedMessage>,
    pub text: String,
}

pub enum QueuedMessage {
    /// A [`ToPlugin::Call`] whose JSON values lie in [`Batch::text`].
    SmallCall {
        id: CallId,
        deadline: Timestamp,
        timeout: Duration,
        target: CallTarget,
        reply_limit: usize,
        values: [Range<usize>; 2],
    },
    Owned(ToPlugin),
}

impl Batch {
    fn push(&mut self, message: ToPlugin) {
        self.messages.push_back(match message {
            ToPlugin::Call {
                id,
                deadline,
                timeout,
                request: Request { target, ref input, ref argument, reply_limit },
            } if input.long_fields.is_empty()
                && self.text.len() + input.json.len() + argument.as_str().len() <= MAX_BATCH_TEXT_BYTES =>
            {
                let values = [&*input.json, argument.as_str()]
                    .map(|value| text::append_with_range(&mut self.text, value));
                QueuedMessage::SmallCall { id, deadline, timeout, target, reply_limit, values }
            }
            message => QueuedMessage::Owned(message),
        });
    }

    /// Extends the deadlines of the queued calls by `pause`.
    pub fn postpone(&mut self, pause: Duration) {
        for message in &mut self.messages {
            if let QueuedMessage::SmallCall { deadline, .. }
            | QueuedMessage::Owned(ToPlugin::Call { deadline, .. }) = message
            {
                *deadline = *deadline + pause;
            }
        }
    }

    /// Removes the messages about `call`, and returns whether the call itself was still queued.
    fn remove_call(&mut self, call: CallId) -> bool {
        self.messages.retain(
            |message| !matches!(message, QueuedMessage::Owned(ToPlugin::CheckTimeout(id)) if *id == call),
        );
        let is_call = |message: &QueuedMessage| match message {
            QueuedMessage::SmallCall { id, .. } | QueuedMessage::Owned(ToPlugin::Call { id, .. }) => {
                *id == call
            }
            QueuedMessage::Owned(_) => false,
        };
        self.messages.iter().position(is_call).and_then(|index| self.messages.remove(index)).is_some()
    }
}

impl Inbox {
    pub fn push(&self, message: ToPlugin) {
        let mut state = self.state.lock();
        if !matches!(message, ToPlugin::Cancel(id) if state.batch.remove_call(id)) {
            state.batch.push(message);
            self.notify_thread(state);
        }
    }

    /// Makes the event loop run an iteration even if no message is queued.
    pub fn wake(&self) {
        self.notify_thread(self.state.lock());
    }

    fn notify_thread(&self, mut state: parking_lot::MutexGuard<'_, InboxState>) {
        self.has_messages.store(true, Relaxed);
        let sleeping_waker = state.sleeping_waker.take();
        drop(state);
        if let Some(sleeping_waker) = sleeping_waker {
            sleeping_waker.wake();
        }
    }

    /// As [`Batch::postpone`], for what is queued.
    pub fn postpone(&self, pause: Duration) {
        self.state.lock().batch.postpone(pause);
    }

    pub fn has_messages(&self) -> bool {
        self.has_messages.load(Relaxed)
    }

    /// Moves all queued messages into `batch`, which must be empty.
    pub fn take(&self, batch: &mut Batch) {
        batch.text.clear();
        let mut state = self.state.lock();
        self.has_messages.store(false, Relaxed);
        state.sleeping_waker = None;
        std::mem::swap(&mut state.batch, batch);
    }

    /// Wakes `waker` when a message is queued, or immediately if one is.
    pub fn wake_on_message(&self, waker: &Waker) {
        let mut state = self.state.lock();
        if self.has_messages() {
            waker.wake_by_ref();
        } else {
            state.sleeping_waker = Some(waker.clone());
        }
    }
}
