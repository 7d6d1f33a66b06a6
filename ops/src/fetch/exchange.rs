//! One request and its response, as a resource of the isolate.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use deno_core::{AsyncResult, BufMutView, BufView, Resource, WriteOutcome};
use deno_error::JsErrorBox;
use futures_util::{StreamExt, TryFutureExt, TryStreamExt, stream};
use hyper::ext::ReasonPhrase;
use serde_json::json;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::body::{self, MAX_CHUNK_BYTES, UploadSender};
use super::decoding::{Chunks, decode_body, parse_codings};
use crate::descriptor_quota::DescriptorPermit;
use crate::http::{FetchResult, HttpError};
use crate::{Budget, OpError, OpResult, Reservation, Sandbox, io_runtime, run_async_op};

/// The number of unread chunks at which reading from the connection pauses.
const MAX_QUEUED_CHUNK_COUNT: usize = 3;

/// The approximate size of an exchange without its chunks.
const OVERHEAD_BYTES: usize = 8 << 10;

const CLOSED_MESSAGE: &str = "the request was closed";

/// The head of a response as JSON, and its decoded body.
type HeadResult = Result<(String, Chunks), HttpError>;

pub struct Exchange {
    sandbox: Rc<Sandbox>,
    upload: Option<UploadSender>,
    response: Cell<Option<oneshot::Receiver<HeadResult>>>,
    /// Empty until the head has been read.
    body: Mutex<Chunks>,
    /// The part of a chunk that exceeded the buffer of the last read.
    unread: Cell<Bytes>,
    cancellation: CancellationToken,
    _memory: Reservation,
}

impl Exchange {
    /// Runs `sending` on the I/O thread, until the resource is closed or the isolate is terminated.
    pub fn start(
        sandbox: Rc<Sandbox>,
        upload: Option<UploadSender>,
        sending: impl Future<Output = Result<FetchResult, HttpError>> + Send + 'static,
    ) -> OpResult<Self> {
        let permit = sandbox.reserve_descriptor()?;
        let overhead = sandbox.reserve_memory(OVERHEAD_BYTES)?;
        let memory = sandbox.memory().clone();
        let cancellation = sandbox.termination().child_token();
        let (sender, response) = oneshot::channel();
        io_runtime().spawn(
            cancellation.clone().run_until_cancelled_owned(forward_response(sending, permit, sender, memory)),
        );
        Ok(Self {
            sandbox,
            upload,
            response: Cell::new(Some(response)),
            body: Mutex::new(stream::empty().boxed()),
            unread: Cell::default(),
            cancellation,
            _memory: overhead,
        })
    }

    pub async fn wait_for_head(&self) -> OpResult<String> {
        let received =
            self.response.take().ok_or_else(create_closed_error)?.await.map_err(|_| create_closed_error())?;
        let (head, body) = received.map_err(|error| self.report_error(error))?;
        *self.body.lock().await = body.fuse().boxed();
        Ok(head)
    }

    async fn read_chunk(&self) -> OpResult<Option<Bytes>> {
        let mut body = self.body.lock().await;
        let chunk =
            self.cancellation.run_until_cancelled(body.try_next()).await.ok_or_else(create_closed_error)?;
        chunk.map_err(|error| self.report_error(error))
    }

    fn report_error(&self, error: HttpError) -> OpError {
        match error {
            HttpError::Denied(denial) => self.sandbox.report_denial(denial).into(),
            HttpError::Failed { code, message } => OpError::new(code, message),
        }
    }

    async fn send(&self, chunk: Option<Bytes>) -> OpResult<()> {
        let sending = self.upload.as_ref().ok_or_else(create_closed_error)?.send(chunk);
        self.cancellation
            .run_until_cancelled(sending)
            .await
            .and_then(Result::ok)
            .ok_or_else(create_closed_error)
    }
}

impl Resource for Exchange {
    /// Copies into the plugin's `buffer`, as the memory budget counts only buffers from V8's allocator.
    fn read_byob(self: Rc<Self>, mut buffer: BufMutView) -> AsyncResult<(usize, BufMutView)> {
        run_resource_op(async move {
            let mut chunk = self.unread.take();
            while chunk.is_empty() {
                let Some(next) = self.read_chunk().await? else { return Ok((0, buffer)) };
                chunk = next;
            }
            let length = chunk.len().min(buffer.len());
            chunk.copy_to_slice(&mut buffer[..length]);
            if !chunk.is_empty() {
                self.unread.set(chunk);
            }
            Ok((length, buffer))
        })
    }

    fn write(self: Rc<Self>, view: BufView) -> AsyncResult<WriteOutcome> {
        run_resource_op(async move {
            let nwritten = view.len().min(MAX_CHUNK_BYTES);
            self.send(Some(body::copy_with_reservation(&self.sandbox, &view[..nwritten])?)).await?;
            Ok(WriteOutcome::Partial { nwritten, view })
        })
    }

    fn shutdown(self: Rc<Self>) -> AsyncResult<()> {
        run_resource_op(async move { self.send(None).await })
    }

    fn close(self: Rc<Self>) {
        self.cancellation.cancel();
    }
}

fn run_resource_op<T: 'static>(body: impl Future<Output = OpResult<T>> + 'static) -> AsyncResult<T> {
    Box::pin(run_async_op(body).map_err(JsErrorBox::from_err))
}

pub fn create_closed_error() -> OpError {
    OpError::new("ABORT_ERR", CLOSED_MESSAGE)
}

/// Sends the response head to `head_sender`, and then forwards the still encoded body chunks.
async fn forward_response(
    sending: impl Future<Output = Result<FetchResult, HttpError>>,
    permit: DescriptorPermit,
    head_sender: oneshot::Sender<HeadResult>,
    memory: Arc<Budget>,
) {
    let result = sending.await.and_then(|fetched| Ok((parse_codings(fetched.response.headers())?, fetched)));
    let (codings, fetched) = match result {
        Ok(received) => received,
        Err(error) => {
            drop(permit);
            let _ = head_sender.send(Err(error));
            return;
        }
    };
    // `Ok(None)` marks the end of the body. If the channel closes without it, the body is truncated and the
    // stream fails.
    let (chunk_sender, mut receiver) =
        mpsc::channel::<Result<Option<Bytes>, HttpError>>(MAX_QUEUED_CHUNK_COUNT);
    let encoded = stream::poll_fn(move |cx| {
        let create_abort_error = || Err(HttpError::new("ABORT_ERR", CLOSED_MESSAGE));
        receiver.poll_recv(cx).map(|chunk| chunk.unwrap_or_else(create_abort_error).transpose())
    });
    let head = serialize_head(&fetched, !codings.is_empty());
    let _ = head_sender.send(Ok((head, decode_body(encoded.boxed(), &codings, &memory))));

    let mut response = fetched.response;
    let forwarding = async {
        while let Some(chunk) = response.chunk().await? {
            if chunk_sender.send(Ok(Some(body::charge_chunk(&memory, chunk)?))).await.is_err() {
                break;
            }
        }
        Ok::<_, HttpError>(None)
    };
    let end = forwarding.await;
    drop((response, permit));
    let _ = chunk_sender.send(end).await;
}

/// Serializes the `Head` of `js/web/fetch/exchange.js` as JSON.
fn serialize_head(FetchResult { response, url, redirected }: &FetchResult, is_encoded: bool) -> String {
    let decode_latin1 = |bytes: &[u8]| bytes.iter().copied().map(char::from).collect::<String>();
    let headers =
        response.headers().iter().map(|(name, value)| (name.as_str(), decode_latin1(value.as_bytes())));
    // hyper keeps the reason phrase only if it differs from the canonical one.
    let phrase = response.extensions().get::<ReasonPhrase>().map(|phrase| decode_latin1(phrase.as_bytes()));
    let head = json!({
        "status": response.status().as_u16(),
        "statusText": phrase.as_deref().or(response.status().canonical_reason()).unwrap_or_default(),
        "url": url[..url::Position::AfterQuery],
        "redirected": redirected,
        "headers": headers.collect::<Vec<_>>(),
        "size": response.content_length().filter(|_| !is_encoded),
    });
    head.to_string()
}
