//! Queues the messages that a plugin's channels receive, until the agent reads them.
//!
//! The queues are in the host, so that accepted messages survive a crash of the plugin.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::protocol::messages::WireError;
use crate::types::secrets::Redacted;
use crate::types::services::Message;
use crate::util::error::{Error, Result, bail};
use crate::util::json::{estimate_parsed_size, values};

/// The maximum number of queued messages in one mailbox.
const MAX_MESSAGE_COUNT: usize = 1024;

const CLOSED_MESSAGE: &str = "the agent no longer listens";

/// The mailboxes of one plugin.
pub struct Mailboxes {
    by_channel: Mutex<HashMap<String, Arc<Mailbox>>>,
    /// The maximum parsed size of the messages in each mailbox.
    max_bytes: usize,
}

#[derive(Default)]
pub struct Mailbox {
    state: Mutex<State>,
    /// Notified when the queue becomes empty after it has rejected a message.
    pub capacity_available: Notify,
    /// Cancelled when the mailbox stops accepting messages.
    pub closed: CancellationToken,
}

#[derive(Default)]
struct State {
    /// Each item, with its estimated size in bytes.
    queue: VecDeque<(Result<Message>, usize)>,
    bytes: usize,
    was_full: bool,
    reader: Option<Waker>,
}

/// The JSON that `js/formats/nexa/listener.js` sends.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Delivery {
    Message(Message),
    Failure(WireError),
}

impl Mailboxes {
    pub fn new(max_bytes: usize) -> Self {
        Self { by_channel: Mutex::default(), max_bytes }
    }

    pub fn open_mailbox(&self, channel: &str) -> Result<Arc<Mailbox>> {
        let mut by_channel = self.by_channel.lock();
        if by_channel.get(channel).is_some_and(|mailbox| !mailbox.closed.is_cancelled()) {
            bail!(Conflict, "the channel \"{channel}\" has a listener already; close that one first");
        }
        let mailbox = Arc::<Mailbox>::default();
        by_channel.insert(channel.to_owned(), mailbox.clone());
        Ok(mailbox)
    }

    /// Adds the [`Delivery`] in `json` to the mailbox of `channel`. Returns false if that is full.
    pub fn deliver_message(
        &self,
        plugin_id: &str,
        channel: &str,
        json: &Redacted<String>,
    ) -> Result<bool, String> {
        let mailbox = self.by_channel.lock().get(channel).cloned().ok_or(CLOSED_MESSAGE)?;
        match values::parse_output(json).map_err(|error| error.to_string())? {
            Delivery::Message(message) => {
                Ok(mailbox.try_push(message, estimate_parsed_size(json.as_bytes()), self.max_bytes)?)
            }
            Delivery::Failure(error) => {
                mailbox.close(Some(Error::from(error).with_plugin_id(plugin_id).with_may_have_run(true)));
                Ok(true)
            }
        }
    }
}

impl Mailbox {
    fn try_push(&self, message: Message, bytes: usize, max_bytes: usize) -> Result<bool, &'static str> {
        let mut state = self.state.lock();
        if self.closed.is_cancelled() {
            return Err(CLOSED_MESSAGE);
        }
        // Redaction can make a message longer than the limit, so an empty mailbox accepts any size.
        if state.queue.len() >= MAX_MESSAGE_COUNT
            || !state.queue.is_empty() && state.bytes + bytes > max_bytes
        {
            state.was_full = true;
            return Ok(false);
        }
        state.queue.push_back((Ok(message), bytes));
        state.bytes += bytes;
        Self::wake_reader(state);
        Ok(true)
    }

    /// Ends the stream after the queued messages and `failure`. Later calls have no effect.
    pub fn close(&self, failure: Option<Error>) {
        let mut state = self.state.lock();
        if !self.closed.is_cancelled() {
            if let Some(error) = failure {
                state.queue.push_back((Err(error), 0));
            }
            self.closed.cancel();
            Self::wake_reader(state);
        }
    }

    /// Closes the mailbox, and drops the queued messages.
    pub fn discard(&self) {
        self.close(None);
        *self.state.lock() = State::default();
    }

    pub fn poll_next(&self, cx: &Context<'_>) -> Poll<Option<Result<Message>>> {
        let mut state = self.state.lock();
        let Some((next, bytes)) = state.queue.pop_front() else {
            state.reader = Some(cx.waker().clone());
            return if self.closed.is_cancelled() { Poll::Ready(None) } else { Poll::Pending };
        };
        state.bytes -= bytes;
        if state.queue.is_empty() && std::mem::take(&mut state.was_full) {
            self.capacity_available.notify_one();
        }
        Poll::Ready(Some(next))
    }

    fn wake_reader(mut state: parking_lot::MutexGuard<'_, State>) {
        let reader = state.reader.take();
        drop(state);
        if let Some(reader) = reader {
            reader.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_channel_has_one_open_mailbox_and_only_the_first_close_applies() {
        let mailboxes = Mailboxes::new(1024);
        let mailbox = mailboxes.open_mailbox("chat").unwrap();
        assert!(mailboxes.open_mailbox("chat").is_err());
        mailbox.close(Some(Error::new(crate::util::error::ErrorKind::Threw, "first")));
        mailbox.close(Some(Error::new(crate::util::error::ErrorKind::Threw, "second")));
        let context = Context::from_waker(Waker::noop());
        assert!(
            matches!(mailbox.poll_next(&context), Poll::Ready(Some(Err(error))) if error.message() == "first")
        );
        assert!(matches!(mailbox.poll_next(&context), Poll::Ready(None)));
        assert!(mailboxes.open_mailbox("chat").is_ok());
    }
}
