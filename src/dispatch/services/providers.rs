//! Requests completions from model providers, and reads them one event at a time.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt};
use serde::Serialize;
use serde_json::Value;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::remote_object::RemoteObject;
use crate::dispatch::Dispatcher;
use crate::dispatch::operation::Operation;
use crate::types::hooks::Usage;
use crate::types::secrets::{IssuedSecrets, Tail};
use crate::types::services::ServiceSpec;
use crate::util::error::{Result, bail, error};
use crate::util::executor;
use crate::util::json::{from_json, values};
use crate::util::time::Timestamp;

/// One event of a model's completion.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
#[non_exhaustive]
pub enum CompletionEvent {
    /// A fragment of the response text.
    Text {
        /// The fragment, to append to the text received so far.
        text: String,
    },
    /// A fragment of the model's reasoning.
    Reasoning {
        /// The fragment, to append to the reasoning received so far.
        text: String,
    },
    /// The token usage of the request.
    Usage {
        /// The token counts.
        usage: Usage,
    },
    /// An event of another `type`, such as `tool-use`, as the provider yielded it.
    #[serde(untagged)]
    Other(Value),
}

/// The stream of a provider's events. The provider's generator advances once for each requested event,
/// and never reads ahead. Dropping the stream aborts the provider's signal, and runs its `finally` block.
///
/// The stream ends after an error, such as when the plugin has crashed or been reloaded.
pub struct Completion(BoxStream<'static, Result<CompletionEvent>>);

impl Dispatcher {
    pub fn list_providers(&self) -> Vec<ServiceSpec> {
        self.registry().providers.list_specs()
    }

    /// Creates the provider's generator for `request`. The generator first runs when the stream is polled.
    pub async fn start_completion(&self, provider: &str, request: Value) -> Result<Completion> {
        let entry = self.registry().providers.find(provider)?.clone();
        let deadline = self.context().timeout.map(Timestamp::after);
        let (generator, _) =
            RemoteObject::create_in_service(&Operation::new(self), &entry, "complete", request).await?;
        let reader = CompletionReader {
            dispatcher: self.clone(),
            generator: Some(Generator::new(generator, self.context().cancellation.clone())),
            deadline,
            stream_redactor: StreamRedactor::default(),
            ready_events: VecDeque::new(),
        };
        Ok(Completion(
            stream::unfold(reader, async |mut reader| Some((reader.next_event().await?, reader)))
                .fuse()
                .boxed(),
        ))
    }
}

struct Generator {
    object: Arc<RemoteObject>,
    /// Ends the task that waits for cancellation.
    _cancellation_guard: Option<DropGuard>,
}

impl Generator {
    /// Releases `object` as soon as `cancellation` fires, even if the stream is not being polled.
    fn new(object: RemoteObject, cancellation: Option<CancellationToken>) -> Self {
        let object = Arc::new(object);
        let cancellation_guard = cancellation.map(|token| {
            let child_token = token.child_token();
            let weak_object = Arc::downgrade(&object);
            executor::get_handle().spawn(child_token.clone().cancelled_owned().map(move |()| {
                if let Some(object) = weak_object.upgrade() {
                    object.send_notification("release");
                }
            }));
            child_token.drop_guard()
        });
        Self { object, _cancellation_guard: cancellation_guard }
    }
}

struct CompletionReader {
    dispatcher: Dispatcher,
    /// Dropped as soon as it has ended or failed.
    generator: Option<Generator>,
    deadline: Option<Timestamp>,
    stream_redactor: StreamRedactor,
    /// The generator's last event, preceded by any buffered text that it flushed.
    ready_events: VecDeque<CompletionEvent>,
}

impl CompletionReader {
    async fn next_event(&mut self) -> Option<Result<CompletionEvent>> {
        if self.ready_events.is_empty() {
            let generator = self.generator.take()?;
            let event = match self.advance_generator(&generator.object).await {
                Ok(event) => event,
                Err(error) => return Some(Err(error.with_plugin_id(&generator.object.entry.plugin.id()))),
            };
            let has_more = event.is_some();
            let secrets = &generator.object.entry.plugin.secrets;
            self.ready_events.extend(self.stream_redactor.redact_event(secrets, event));
            self.generator = has_more.then_some(generator);
        }
        self.ready_events.pop_front().map(Ok)
    }

    async fn advance_generator(&mut self, generator: &RemoteObject) -> Result<Option<CompletionEvent>> {
        let deadline = self.deadline.unwrap_or_else(|| Timestamp::after(generator.entry.plugin.limits.call));
        let operation = Operation::new(&self.dispatcher);
        let reply = generator.call_method(&operation, "next", Value::Null, deadline).await;
        // A generator may return normally when its signal aborts. Report that as an error, not as a complete response.
        let reply =
            operation.check_not_cancelled().map_err(|error| error.with_may_have_run(true)).and(reply)?;
        let event = reply.json.map(|json| values::parse_output(&json).and_then(read_event)).transpose();
        event.map_err(|error| error.context("the provider's event").with_may_have_run(true))
    }
}

fn read_event(event: Value) -> Result<CompletionEvent> {
    let to_error = |field, message| error!(InvalidOutput, "{field}: {message}");
    let read_text = || from_json(&event["text"]).map_err(|message| to_error("text", message));
    Ok(match event["type"].as_str() {
        Some("text") => CompletionEvent::Text { text: read_text()? },
        Some("reasoning") => CompletionEvent::Reasoning { text: read_text()? },
        Some("usage") => CompletionEvent::Usage {
            usage: from_json(&event["usage"]).map_err(|message| to_error("usage", message))?,
        },
        Some(_) => CompletionEvent::Other(event),
        None => {
            bail!(InvalidOutput, "the event must be an object with a type, such as {{ type: 'text', text }}")
        }
    })
}

/// Redacts secrets that span several events. The suffix of a fragment is buffered for as long as it
/// could be the prefix of a secret.
#[derive(Default)]
struct StreamRedactor {
    text: Tail,
    reasoning: Tail,
}

impl StreamRedactor {
    /// Returns the redacted events to yield for `event`, which is `None` at the end of the stream.
    fn redact_event(
        &mut self,
        secrets: &IssuedSecrets,
        mut event: Option<CompletionEvent>,
    ) -> impl Iterator<Item = CompletionEvent> + use<> {
        use CompletionEvent::{Reasoning, Text, Usage};
        let (ends_reasoning, ends_text) = match &mut event {
            Some(Reasoning { text }) => {
                *text = secrets.redact_chunk(&mut self.reasoning, std::mem::take(text)).into_inner();
                (false, true)
            }
            Some(Text { text }) => {
                *text = secrets.redact_chunk(&mut self.text, std::mem::take(text)).into_inner();
                (true, false)
            }
            // Some models report usage after every fragment, so it must not flush the buffers.
            Some(Usage { .. }) => (false, false),
            _ => (true, true),
        };
        let flush_if = |is_ended: bool, tail| {
            is_ended.then(|| secrets.flush_tail(tail).into_inner()).filter(|text| !text.is_empty())
        };
        let earlier_reasoning = flush_if(ends_reasoning, &mut self.reasoning).map(|text| Reasoning { text });
        let earlier_text = flush_if(ends_text, &mut self.text).map(|text| Text { text });
        [earlier_reasoning, earlier_text, event].into_iter().flatten()
    }
}

impl Completion {
    /// Returns the next event, or `None` at the end of the stream. Cancelling this future loses no event.
    pub async fn next(&mut self) -> Option<Result<CompletionEvent>> {
        self.0.next().await
    }
}

impl Stream for Completion {
    type Item = Result<CompletionEvent>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion").finish_non_exhaustive()
    }
}
