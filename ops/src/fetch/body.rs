//! Request and response body chunks, counted against the plugin's memory budget.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream;
use reqwest::Body;
use tokio::sync::mpsc;

use crate::http::HttpError;
use crate::{Budget, OpResult, Reservation, Sandbox};

/// The maximum that is copied or decompressed in one step.
pub const MAX_CHUNK_BYTES: usize = 64 << 10;

/// Sends the chunks of a request body, and then `None`.
pub type UploadSender = mpsc::Sender<Option<Bytes>>;

struct WithReservation<T>(T, #[expect(dead_code, reason = "it is held to be dropped")] Reservation);

impl<T: AsRef<[u8]>> AsRef<[u8]> for WithReservation<T> {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

/// Copies `bytes`. The copy counts against the plugin's memory budget until it is dropped.
pub fn copy_with_reservation(sandbox: &Sandbox, bytes: &[u8]) -> OpResult<Bytes> {
    let reservation = sandbox.reserve_memory(bytes.len())?;
    Ok(Bytes::from_owner(WithReservation(bytes.to_vec(), reservation)))
}

/// Makes a received `chunk` count against `memory` until it has been read.
pub fn charge_chunk(memory: &Arc<Budget>, chunk: Bytes) -> Result<Bytes, HttpError> {
    let reservation = reserve_memory(memory, chunk.len())?;
    Ok(Bytes::from_owner(WithReservation(chunk, reservation)))
}

pub fn reserve_memory(memory: &Arc<Budget>, bytes: usize) -> Result<Reservation, HttpError> {
    let create_error = || HttpError::new("ENOMEM", "the response exceeds the plugin's memory limit");
    Reservation::new(memory, bytes).ok_or_else(create_error)
}

/// Creates a streamed body. It fails if the sender is dropped before `None`, so that a truncated body is
/// not sent as complete.
pub fn create_upload_stream() -> (UploadSender, Body) {
    let (sender, mut chunks) = mpsc::channel::<Option<Bytes>>(1);
    let body = stream::poll_fn(move |cx| {
        chunks.poll_recv(cx).map(|chunk| match chunk {
            Some(chunk) => chunk.map(Ok),
            None => Some(Err(io::Error::from(io::ErrorKind::ConnectionAborted))),
        })
    });
    (sender, Body::wrap_stream(body))
}
