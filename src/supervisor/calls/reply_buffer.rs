//! Buffers small replies between the plugin's thread and the callers.
//!
//! Delivering a reply writes to cache lines of the caller's CPU core, which costs more than a small call.
//! So while every caller is still polling, replies stay here, and the next caller to poll delivers them all.

use std::ops::Range;

use parking_lot::Mutex;

use crate::protocol::messages::{CallId, Reply};
use crate::util::text;

/// These limits apply if no caller polls.
const MAX_REPLY_COUNT: usize = 256;
const MAX_TEXT_BYTES: usize = 16 << 10;

/// Aligned so that it shares no cache line.
#[derive(Default)]
#[repr(align(128))]
pub struct ReplyBuffer(Mutex<State>);

#[derive(Default)]
struct State {
    replies: Replies,
    /// The number of callers that do not poll, and rely on the plugin's thread to deliver replies.
    sleeper_count: usize,
}

/// Small replies, copied into one string, so that no thread frees what another allocated.
#[derive(Default)]
pub struct Replies {
    spans: Vec<(CallId, [Option<Range<usize>>; 2])>,
    text: String,
}

impl Replies {
    pub fn drain(&mut self, mut receive: impl FnMut(CallId, Reply)) {
        for (id, spans) in self.spans.drain(..) {
            let [text, json] = spans.map(|span| Some(self.text[span?].to_owned()));
            receive(id, Reply { text, json, unredacted_json: None });
        }
        self.text.clear();
    }
}

impl ReplyBuffer {
    /// Copies the reply into the buffer. Returns false if it must be delivered immediately instead.
    #[must_use]
    pub fn try_push(&self, id: CallId, Reply { text, json, unredacted_json }: &Reply) -> bool {
        let size: usize = text.iter().chain(json).map(String::len).sum();
        let State { replies, sleeper_count } = &mut *self.0.lock();
        let has_capacity =
            replies.spans.len() < MAX_REPLY_COUNT && replies.text.len() + size <= MAX_TEXT_BYTES;
        let can_buffer = *sleeper_count == 0 && has_capacity && unredacted_json.is_none();
        if can_buffer {
            let spans =
                [text, json].map(|part| Some(text::append_with_range(&mut replies.text, part.as_ref()?)));
            replies.spans.push((id, spans));
        }
        can_buffer
    }

    /// Moves the replies into the empty `batch`.
    pub fn take_replies(&self, batch: &mut Replies) {
        std::mem::swap(&mut self.0.lock().replies, batch);
    }

    /// Flush the buffer after this call, because no other caller may poll it.
    pub fn add_sleeper(&self) {
        self.0.lock().sleeper_count += 1;
    }

    pub fn remove_sleeper(&self) {
        self.0.lock().sleeper_count -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_reply(text: &str) -> Reply {
        Reply { text: Some(text.into()), ..Reply::default() }
    }

    #[test]
    fn only_small_replies_are_buffered_and_only_while_no_caller_sleeps() {
        let buffer = ReplyBuffer::default();
        assert!(buffer.try_push(1, &create_reply("first")));
        assert!(!buffer.try_push(2, &create_reply(&"x".repeat(MAX_TEXT_BYTES))));
        assert!(!buffer.try_push(3, &Reply { unredacted_json: Some("1".into()), ..Reply::default() }));
        buffer.add_sleeper();
        assert!(!buffer.try_push(4, &create_reply("rejected")));
        buffer.remove_sleeper();
        assert!(buffer.try_push(5, &create_reply("")));

        let mut replies = Replies::default();
        let mut delivered = Vec::new();
        buffer.take_replies(&mut replies);
        replies.drain(|id, reply| delivered.push((id, reply.text, reply.json)));
        assert_eq!(delivered, [(1, Some("first".into()), None), (5, Some(String::new()), None)]);
    }
}
