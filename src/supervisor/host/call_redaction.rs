//! Redacts an instance's replies, progress updates and errors before their callers receive them.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::protocol::messages::{CallId, Reply, Update, WireError};
use crate::supervisor::calls::Calls;
use crate::types::secrets::{IssuedSecrets, Tail};
use crate::util::error::Error;

pub struct CallRedactor {
    secrets: Arc<IssuedSecrets>,
    calls: Arc<Calls>,
    /// The buffered progress text of each call that has a progress receiver.
    tails: Mutex<HashMap<CallId, Tail>>,
}

impl CallRedactor {
    pub fn new(secrets: Arc<IssuedSecrets>, calls: Arc<Calls>) -> Self {
        Self { secrets, calls, tails: Mutex::default() }
    }

    pub fn forward_reply(&self, id: CallId, result: Result<Reply, WireError>) {
        let result = match result {
            Ok(reply) if self.secrets.is_empty() => Ok(reply),
            Ok(reply) => {
                self.flush_progress(id);
                Ok(self.redact_reply(reply))
            }
            Err(error) => {
                self.tails.lock().remove(&id);
                Err(self.to_redacted_error(error).with_may_have_run(true))
            }
        };
        self.calls.handle_reply(id, result);
    }

    pub fn forward_progress(&self, id: CallId, update: Update) {
        if self.secrets.is_empty() {
            return self.calls.handle_progress(id, update);
        }
        if !self.calls.has_progress_receiver(id) {
            return;
        }
        let update = match update {
            Update::Append(chunk) => {
                let chunk = self.secrets.redact_chunk(self.tails.lock().entry(id).or_default(), chunk);
                if chunk.is_empty() {
                    return;
                }
                Update::Append(chunk.into_inner())
            }
            Update::Replace(text) => {
                let text = self.secrets.redact_replacement(self.tails.lock().entry(id).or_default(), text);
                Update::Replace(text.into_inner())
            }
            Update::Json(json) => Update::Json(self.secrets.redact_json(json).into_inner()),
        };
        self.calls.handle_progress(id, update);
    }

    pub fn to_redacted_error(&self, WireError { kind, message, location }: WireError) -> Error {
        let redact_message = |text| self.secrets.redact_message(text).into_inner();
        WireError { kind, message: redact_message(message), location: location.map(redact_message) }.into()
    }

    fn flush_progress(&self, id: CallId) {
        let Some(mut tail) = self.tails.lock().remove(&id) else { return };
        let text = self.secrets.flush_tail(&mut tail);
        if !text.is_empty() {
            self.calls.handle_progress(id, Update::Append(text.into_inner()));
        }
    }

    fn redact_reply(&self, Reply { text, json, unredacted_json: _ }: Reply) -> Reply {
        let (json, original) = json.map(|json| self.secrets.redact_json_and_keep_original(json)).unzip();
        Reply {
            text: text.map(|text| self.secrets.redact_text(text).into_inner()),
            json: json.map(|json| json.into_inner()),
            unredacted_json: original.flatten(),
        }
    }
}
