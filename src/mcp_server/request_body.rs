//! Reads an HTTP request's body within limits of size and total memory, before rmcp parses it.

use std::borrow::Cow;

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use rmcp::ErrorData;
use rmcp::model::ServerJsonRpcMessage;
use tokio::sync::Semaphore;

use super::message_size::{MAX_REQUEST_BYTES, check_message_size};
use crate::protocol::json_rpc::Envelope;
use crate::util::json::escaping::escape_reserved_keys;

/// Bytes in all the bodies that are being received.
const MAX_BUFFERED_BYTES: usize = 8 * MAX_REQUEST_BYTES;

pub struct BodyReader {
    buffer_budget: Semaphore,
    max_parsed_size: usize,
}

impl BodyReader {
    pub fn new(max_parsed_size: usize) -> Self {
        Self { buffer_budget: Semaphore::new(MAX_BUFFERED_BYTES), max_parsed_size }
    }

    /// Returns the whole of `body`, or the error response that rejects it.
    pub async fn read_body(&self, body: Body) -> Result<Body, Response> {
        let mut chunks = body.into_data_stream();
        let mut bytes = Vec::new();
        let mut reservation = self.buffer_budget.try_acquire_many(0).expect("the semaphore is never closed");
        while bytes.len() <= MAX_REQUEST_BYTES
            && let Some(chunk) = chunks.next().await
        {
            let chunk = chunk.map_err(|error| {
                (StatusCode::BAD_REQUEST, format!("cannot read the body: {error}\n")).into_response()
            })?;
            let Ok(permit) = self.buffer_budget.try_acquire_many(chunk.len().try_into().unwrap_or(u32::MAX))
            else {
                let message = "too many large requests are arriving at once; try again\n";
                return Err((StatusCode::SERVICE_UNAVAILABLE, message).into_response());
            };
            reservation.merge(permit);
            bytes.extend_from_slice(&chunk);
        }
        let Err(message) = check_message_size(&bytes, self.max_parsed_size) else {
            return Ok(match str::from_utf8(&bytes).map(escape_reserved_keys) {
                Ok(Cow::Owned(escaped)) => escaped.into(),
                _ => bytes.into(),
            });
        };
        let error = ErrorData::invalid_request(format!("the message cannot be read: {message}"), None);
        let id = Envelope::parse(&String::from_utf8_lossy(&bytes)).0.id();
        let json = serde_json::to_vec(&ServerJsonRpcMessage::error(error, id)).unwrap_or_default();
        Err((StatusCode::PAYLOAD_TOO_LARGE, [(header::CONTENT_TYPE, "application/json")], json)
            .into_response())
    }
}
