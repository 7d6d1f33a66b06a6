//! Queues frames until a worker's pipe accepts them.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::protocol::frames::ToWorker;
use crate::protocol::messages::ToPlugin;

/// A cancellation removes its queued call, so the queue stays bounded while the worker does not read.
#[derive(Default)]
pub struct Outbox {
    frames: Mutex<VecDeque<ToWorker>>,
    has_frames: Notify,
}

impl Outbox {
    pub fn push(&self, frame: ToWorker) {
        let mut frames = self.frames.lock();
        if let ToWorker::Message(ToPlugin::Cancel(cancelled)) = frame {
            let mut was_queued = false;
            frames.retain(|queued| match queued {
                ToWorker::Message(ToPlugin::Call { id, .. }) if *id == cancelled => {
                    was_queued = true;
                    false
                }
                ToWorker::Message(ToPlugin::CheckTimeout(id)) => *id != cancelled,
                _ => true,
            });
            if was_queued {
                return;
            }
        }
        frames.push_back(frame);
        drop(frames);
        self.has_frames.notify_one();
    }

    /// Waits for frames, and removes up to `max_count` of them.
    pub async fn take_frames(&self, max_count: usize) -> Vec<ToWorker> {
        loop {
            let batch: Vec<_> = {
                let mut frames = self.frames.lock();
                let count = frames.len().min(max_count);
                frames.drain(..count).collect()
            };
            if !batch.is_empty() {
                return batch;
            }
            self.has_frames.notified().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::protocol::messages::{BuiltinCallback, Request};
    use crate::util::time::Timestamp;

    #[test]
    fn a_cancellation_is_queued_only_if_its_call_was_sent() {
        let outbox = Outbox::default();
        let request = Request::for_builtin(BuiltinCallback::Invoke, &serde_json::Value::Null, 0);
        let call = ToPlugin::Call { id: 1, deadline: Timestamp::NEVER, timeout: Duration::ZERO, request };
        for message in [
            call,
            ToPlugin::CheckTimeout(1),
            ToPlugin::CheckTimeout(2),
            ToPlugin::Cancel(1),
            ToPlugin::Cancel(2),
        ] {
            outbox.push(ToWorker::Message(message));
        }
        assert!(matches!(outbox.frames.lock().make_contiguous(), [ToWorker::Message(ToPlugin::Cancel(2))]));
    }
}
