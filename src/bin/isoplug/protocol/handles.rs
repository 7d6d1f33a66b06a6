//! The listeners, sent messages and completions that the line protocol refers to by number.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};
use isoplug::services::{CompletionEvent, Message, MessageHandle};
use isoplug::{CancellationToken, Engine, Error, ErrorKind, EventKind, Result, Scope};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::errors::create_input_error;

const MAX_HANDLE_COUNT: usize = 4096;
/// Bytes of events in a completion that is requested without `pull`.
const MAX_COMPLETION_BYTES: usize = 16 << 20;

pub struct Handles {
    engine: Engine,
    resources: RefCell<HashMap<u64, Resource>>,
    last_handle: Cell<u64>,
    /// Timeout of a `next` request whose context has no `timeoutMs`.
    default_timeout: Duration,
}

#[derive(Clone)]
enum Resource {
    Message(Rc<MessageHandle>),
    Stream(Rc<ReplyStream>),
}

/// A stream whose items are the replies to `next`.
struct ReplyStream {
    stream: Mutex<BoxStream<'static, Result<Value>>>,
    closed: CancellationToken,
}

impl Handles {
    pub fn new(engine: Engine, default_timeout: Duration) -> Self {
        Self { engine, resources: RefCell::default(), last_handle: Cell::new(0), default_timeout }
    }

    pub async fn listen_to_channel(&self, scope: &Scope, channel: &str) -> Result<Value> {
        self.check_capacity()?;
        Ok(self.insert_stream("message", scope.listen(channel).await?))
    }

    /// Opens a stream of the events that the backend of `plugin` emits to its views.
    pub fn watch_ui_events(&self, scope: &Scope, plugin: String) -> Result<Value> {
        self.check_capacity()?;
        scope.plugin(&plugin)?;
        let ui_events = self.engine.events().filter_map(move |event| {
            std::future::ready(match event.kind {
                EventKind::Ui { session, topic, data } if event.plugin.as_deref() == Some(&plugin) => {
                    Some(Ok(json!({"session": session, "topic": topic, "data": *data})))
                }
                EventKind::Missed(count) => Some(Ok(json!({"missed": count}))),
                _ => None,
            })
        });
        Ok(self.insert_stream("event", ui_events))
    }

    pub async fn send_message(&self, scope: &Scope, channel: &str, input: Value) -> Result<Value> {
        let message: Message = serde_path_to_error::deserialize(input)
            .map_err(|error| create_input_error(format!("input: {error}")))?;
        self.check_capacity()?;
        let sent = scope.send(channel, message).await?;
        Ok(sent.map_or_else(|| json!({}), |handle| self.insert_resource(Resource::Message(handle.into()))))
    }

    pub async fn edit_message(&self, scope: &Scope, handle: u64, text: Option<String>) -> Result<Value> {
        let (message, text) = self.get_message(handle, text)?;
        await_in_context(scope, Duration::MAX, message.edit(text)).await.map(|()| json!({}))
    }

    pub async fn finish_message(&self, scope: &Scope, handle: u64, text: Option<String>) -> Result<Value> {
        let (message, text) = self.get_message(handle, text)?;
        await_in_context(scope, Duration::MAX, message.finish(text)).await?;
        self.resources.borrow_mut().remove(&handle);
        Ok(json!({}))
    }

    pub async fn open_completion(&self, scope: &Scope, provider: &str, request: Value) -> Result<Value> {
        self.check_capacity()?;
        Ok(self.insert_stream("event", scope.complete(provider, request).await?))
    }

    pub async fn read_next_item(&self, scope: &Scope, handle: u64) -> Result<Value> {
        let Resource::Stream(replies) = self.get_resource(handle)? else {
            return Err(create_input_error(format!(
                "the handle {handle} refers to a message, which takes edit and finish"
            )));
        };
        let next = async {
            let next = replies.closed.run_until_cancelled(async { replies.stream.lock().await.next().await });
            next.await.ok_or_else(|| Error::new(ErrorKind::Aborted, "the handle was closed"))
        };
        let next = await_in_context(scope, self.default_timeout, next).await?;
        if !matches!(next, Some(Ok(_))) {
            self.resources.borrow_mut().remove(&handle);
        }
        next.unwrap_or_else(|| Ok(json!({"done": true})))
    }

    pub async fn close_handle(&self, handle: u64) -> Result<Value> {
        let resource = self.get_resource(handle)?;
        self.resources.borrow_mut().remove(&handle);
        if let Resource::Stream(replies) = resource {
            replies.closed.cancel();
            // Drop the stream before the reply, even if a `next` request still holds `replies`.
            *replies.stream.lock().await = futures_util::stream::empty().boxed();
        }
        Ok(json!({}))
    }

    fn check_capacity(&self) -> Result<()> {
        if self.resources.borrow().len() >= MAX_HANDLE_COUNT {
            let message = format!("{MAX_HANDLE_COUNT} handles are open; close some");
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        Ok(())
    }

    fn insert_resource(&self, resource: Resource) -> Value {
        self.last_handle.update(|last_handle| last_handle + 1);
        self.resources.borrow_mut().insert(self.last_handle.get(), resource);
        json!({"handle": self.last_handle.get()})
    }

    fn insert_stream<T: Serialize>(
        &self,
        field: &'static str,
        items: impl Stream<Item = Result<T>> + Send + 'static,
    ) -> Value {
        let stream = items.map_ok(move |item| json!({field: item})).boxed().into();
        self.insert_resource(Resource::Stream(
            ReplyStream { stream, closed: CancellationToken::new() }.into(),
        ))
    }

    fn get_resource(&self, handle: u64) -> Result<Resource> {
        let resource = self.resources.borrow().get(&handle).cloned();
        resource.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("the handle {handle} is not open")))
    }

    fn get_message(&self, handle: u64, text: Option<String>) -> Result<(Rc<MessageHandle>, String)> {
        let Resource::Message(message) = self.get_resource(handle)? else {
            return Err(create_input_error(format!(
                "the handle {handle} refers to a stream, which takes next"
            )));
        };
        Ok((message, text.ok_or_else(|| create_input_error("edit and finish need text"))?))
    }
}

/// Reads the whole completion of `request` from `provider`, and returns its text and events.
pub async fn collect_completion(scope: &Scope, provider: &str, request: Value) -> Result<Value> {
    let mut completion = scope.complete(provider, request).await?;
    let mut full_text = String::new();
    let mut events = Vec::new();
    let mut bytes = 0;
    while let Some(event) = completion.next().await.transpose()? {
        if let CompletionEvent::Text { text } = &event {
            full_text += text;
        }
        bytes += json!(event).to_string().len();
        if bytes > MAX_COMPLETION_BYTES {
            let message =
                format!("the events take more than {MAX_COMPLETION_BYTES} bytes; add \"pull\": true");
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        events.push(event);
    }
    Ok(json!({"text": full_text, "events": events}))
}

/// Awaits `future` under the cancellation and the timeout of `scope`, or else `default_timeout`. A handle
/// outlives the context of the request that created it, so that context cannot be used.
async fn await_in_context<T>(
    scope: &Scope,
    default_timeout: Duration,
    future: impl Future<Output = Result<T>>,
) -> Result<T> {
    let context = scope.context();
    let cancellation = context.cancellation.clone().unwrap_or_default();
    let future = tokio::time::timeout(context.timeout.unwrap_or(default_timeout), future);
    match cancellation.run_until_cancelled(future).await {
        Some(Ok(result)) => result,
        Some(Err(_)) => Err(Error::new(ErrorKind::Timeout, "the deadline passed; the handle stays open")),
        None => Err(Error::new(ErrorKind::Aborted, "the request was cancelled")),
    }
}
