//! Requests, replies and pushed messages on one WebSocket: the other end of `connect` in `bridge.js`.
//!
//! A browser opens at most six HTTP connections to a host, which one view's slow calls would exhaust.

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, Stream, StreamExt};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::util::error::{Result, error};
use crate::util::executor;
use crate::util::json::{self, estimate_parsed_size};
use crate::util::text::replace_lone_surrogates;
use crate::util::time::Timestamp;

const MAX_REQUEST_BYTES: usize = 1 << 20;
const MAX_RUNNING_REQUEST_COUNT: usize = 256;
/// No further request is read while the running ones take this much memory as parsed.
const MAX_RUNNING_BYTES: usize = 16 << 20;
/// A reply that would take the unsent ones past this size is replaced by an error.
const MAX_UNSENT_BYTES: usize = 64 << 20;
/// A client that does not read for this long is disconnected, which frees its replies.
const SEND_TIMEOUT: Duration = Duration::from_secs(60);

/// A message that the server sends without a request.
pub enum PushMessage {
    Json(Value),
    /// Closes the socket with this reason.
    Close(&'static str),
}

#[derive(Deserialize)]
struct Envelope {
    id: u64,
    request: Value,
}

/// An [`Envelope`] whose request does not parse, so that it fails alone.
#[derive(Deserialize)]
struct InvalidEnvelope {
    id: u64,
}

pub fn limit_message_size(upgrade: WebSocketUpgrade) -> WebSocketUpgrade {
    upgrade.max_message_size(MAX_REQUEST_BYTES).max_frame_size(MAX_REQUEST_BYTES)
}

/// Serves requests until either side closes `socket`, which cancels the running requests.
pub async fn serve_requests<R: DeserializeOwned, F: Future<Output = Result<Value>>>(
    mut socket: WebSocket,
    pushes: impl Stream<Item = PushMessage>,
    handle_request: impl Fn(R) -> F,
) {
    let mut pushes = pin!(pushes);
    let mut running = FuturesUnordered::new();
    let mut running_bytes = 0;
    let mut replies = ReplyQueue::default();
    loop {
        let outgoing = tokio::select! {
            // A message that a call pushed is sent before that call's reply.
            biased;
            push = pushes.next() => match push {
                Some(PushMessage::Json(message)) => message.to_string(),
                Some(PushMessage::Close(reason)) => return close_socket(socket, reason).await,
                None => return,
            },
            Some(reply) = async { replies.pop() } => reply,
            Some((id, result, request_bytes)) = running.next() => {
                running_bytes -= request_bytes;
                encode_reply(id, result)
            }
            incoming = socket.recv(), if running_bytes < MAX_RUNNING_BYTES => {
                let text = match incoming {
                    Some(Ok(Message::Text(text))) => text,
                    Some(Ok(_)) => continue,
                    _ => return,
                };
                let json = replace_lone_surrogates(&text);
                let (id, request) = match crate::util::json::from_str(&json) {
                    Ok(Envelope { id, request }) => (id, Ok(request)),
                    Err(error) => match serde_json::from_str(&json) {
                        Ok(InvalidEnvelope { id }) => (id, Err(error.to_string())),
                        Err(_) => return close_socket(socket, "malformed").await,
                    },
                };
                match request.and_then(|request| json::from_json(&request)) {
                    Ok(request) if running.len() < MAX_RUNNING_REQUEST_COUNT => {
                        let request_bytes = estimate_parsed_size(text.as_bytes());
                        running_bytes += request_bytes;
                        running.push(handle_request(request).map(move |result| (id, result, request_bytes)));
                        continue;
                    }
                    Ok(_) => encode_reply(id, Err(error!(LimitExceeded, "{MAX_RUNNING_REQUEST_COUNT} requests are running"))),
                    Err(message) => encode_reply(id, Err(error!(InvalidInput, "invalid request: {message:.512}"))),
                }
            }
        };
        // Results that arrive while the client is slow to read are collected, so that they are counted.
        let mut send = pin!(send_message(&mut socket, Message::text(outgoing)));
        loop {
            tokio::select! {
                biased;
                is_sent = &mut send => if is_sent { break } else { return },
                Some((id, result, request_bytes)) = running.next() => {
                    running_bytes -= request_bytes;
                    replies.push(id, result);
                }
            }
        }
    }
}

#[derive(Default)]
struct ReplyQueue {
    replies: VecDeque<String>,
    byte_count: usize,
}

impl ReplyQueue {
    fn push(&mut self, id: u64, result: Result<Value>) {
        let mut reply = encode_reply(id, result);
        if self.byte_count + reply.len() > MAX_UNSENT_BYTES {
            let message =
                format!("the request ran, but over {} MiB of replies are unread", MAX_UNSENT_BYTES >> 20);
            reply = encode_reply(id, Err(error!(LimitExceeded, "{message}")));
        }
        self.byte_count += reply.len();
        self.replies.push_back(reply);
    }

    fn pop(&mut self) -> Option<String> {
        let reply = self.replies.pop_front()?;
        self.byte_count -= reply.len();
        Some(reply)
    }
}

fn encode_reply(id: u64, result: Result<Value>) -> String {
    let mut reply = json!({"id": id});
    match result {
        Ok(result) => reply["result"] = result,
        Err(error) => reply["error"] = error.to_string().into(),
    }
    reply.to_string()
}

async fn close_socket(mut socket: WebSocket, reason: &'static str) {
    let frame = CloseFrame { code: close_code::NORMAL, reason: reason.into() };
    send_message(&mut socket, Message::Close(Some(frame))).await;
}

/// Returns whether `message` was sent within [`SEND_TIMEOUT`].
async fn send_message(socket: &mut WebSocket, message: Message) -> bool {
    tokio::select! {
        biased;
        result = socket.send(message) => result.is_ok(),
        () = executor::sleep_until(Timestamp::after(SEND_TIMEOUT)) => false,
    }
}
