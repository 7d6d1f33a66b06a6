//! Tracks a backend's pending requests and the queue of lines to write to it. This module does no I/O.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use super::wire::{self, MAX_LINE_BYTES};
use crate::protocol::messages::{CallId, WireError};
use crate::util::error::ErrorKind;
use crate::util::time::Timestamp;

#[derive(Clone, Copy)]
pub struct PendingRequest {
    pub call: CallId,
    pub purpose: Purpose,
}

#[derive(Clone, Copy)]
pub enum Purpose {
    Handshake,
    Method { reply_limit: usize },
    Shutdown,
}

struct Outgoing {
    line: String,
    written_bytes: usize,
    /// `None` for a notification.
    call: Option<CallId>,
    deadline: Timestamp,
}

pub struct Exchange {
    last_request_id: u64,
    pending_requests: HashMap<u64, PendingRequest>,
    write_queue: VecDeque<Outgoing>,
    /// When a write last succeeded, or `write_queue` last became non-empty.
    last_progress_time: Timestamp,
    /// Later calls have not reached the backend, so they can be retried on the next instance.
    pub last_started: CallId,
}

impl Exchange {
    pub fn new() -> Self {
        Self {
            last_request_id: 0,
            pending_requests: HashMap::new(),
            write_queue: VecDeque::new(),
            last_progress_time: Timestamp::PAST,
            last_started: 0,
        }
    }

    pub fn enqueue_request(
        &mut self,
        request: PendingRequest,
        method: &str,
        params: &str,
        deadline: Timestamp,
    ) -> Result<(), WireError> {
        let line = wire::encode_line(Some(self.last_request_id + 1), method, params);
        if line.len() > MAX_LINE_BYTES {
            let message = format!("the request is larger than the limit of {MAX_LINE_BYTES} bytes");
            return Err(WireError::new(ErrorKind::LimitExceeded, message));
        }
        self.last_request_id += 1;
        self.pending_requests.insert(self.last_request_id, request);
        self.enqueue_line(Outgoing { line, written_bytes: 0, call: Some(request.call), deadline });
        Ok(())
    }

    pub fn enqueue_notification(&mut self, method: &str, params: &str) {
        self.enqueue_line(Outgoing {
            line: wire::encode_line(None, method, params),
            written_bytes: 0,
            call: None,
            deadline: Timestamp::PAST,
        });
    }

    fn enqueue_line(&mut self, outgoing: Outgoing) {
        if self.write_queue.is_empty() {
            self.last_progress_time = Timestamp::now();
        }
        self.write_queue.push_back(outgoing);
    }

    /// Removes the request of `call` if none of it is written, which bounds the queue by the number of
    /// pending calls. Otherwise it enqueues `$/cancelRequest`.
    pub fn cancel_call(&mut self, call: CallId) {
        let Some((id, _)) = self.pending_requests.extract_if(|_, request| request.call == call).next() else {
            return;
        };
        match self
            .write_queue
            .iter()
            .position(|queued| queued.call == Some(call) && queued.written_bytes == 0)
        {
            Some(index) => drop(self.write_queue.remove(index)),
            None => self.enqueue_notification("$/cancelRequest", &format!("{{\"id\":{id}}}")),
        }
    }

    /// Removes the request with this `id`. Returns `None` if it is unknown or was cancelled.
    pub fn take_request(&mut self, id: u64) -> Option<PendingRequest> {
        self.pending_requests.remove(&id)
    }

    /// The remaining bytes of the first queued line.
    pub fn unwritten_bytes(&self) -> &[u8] {
        self.write_queue.front().map_or(&[], |next| &next.line.as_bytes()[next.written_bytes..])
    }

    pub fn record_written_bytes(&mut self, byte_count: usize) {
        let Some(next) = self.write_queue.front_mut() else { return };
        next.written_bytes += byte_count;
        self.last_progress_time = Timestamp::now();
        self.last_started = next.call.unwrap_or(self.last_started);
        self.write_queue.pop_front_if(|next| next.written_bytes == next.line.len());
    }

    /// Returns when a backend that has stopped reading counts as stalled: `timeout` after the last
    /// progress, but not before the deadline of the first queued call.
    pub fn get_stall_deadline(&self, timeout: Duration) -> Option<Timestamp> {
        self.write_queue.front().map(|next| next.deadline.max(self.last_progress_time + timeout))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_exchange_with_call(call: CallId) -> Exchange {
        let mut exchange = Exchange::new();
        let request = PendingRequest { call, purpose: Purpose::Method { reply_limit: 0 } };
        exchange.enqueue_request(request, "run", "{}", Timestamp::PAST).unwrap();
        exchange
    }

    #[test]
    fn cancelled_request_is_dropped_if_unwritten() {
        let mut exchange = create_exchange_with_call(5);
        exchange.cancel_call(5);
        assert!(exchange.unwritten_bytes().is_empty());
        assert_eq!(exchange.last_started, 0);
    }

    #[test]
    fn partly_written_request_is_completed_and_then_cancelled() {
        let mut exchange = create_exchange_with_call(5);
        exchange.record_written_bytes(1);
        exchange.cancel_call(5);
        exchange.record_written_bytes(exchange.unwritten_bytes().len());
        let expected = wire::encode_line(None, "$/cancelRequest", r#"{"id":1}"#);
        assert_eq!(exchange.unwritten_bytes(), expected.as_bytes());
        assert_eq!(exchange.last_started, 5);
        assert!(exchange.take_request(1).is_none());
    }
}
