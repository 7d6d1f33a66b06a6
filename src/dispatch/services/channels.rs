//! Receives and sends the messages of chat channels.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::{Stream, StreamExt};
use serde_json::{Value, json};

use super::remote_object::RemoteObject;
use crate::dispatch::Dispatcher;
use crate::dispatch::operation::Operation;
use crate::supervisor::Mailbox;
use crate::types::services::{Message, ServiceSpec};
use crate::types::state::State;
use crate::util::error::{ErrorKind, Result};
use crate::util::executor;

/// The messages that a channel receives, in order. Dropping it stops the channel.
///
/// The stream continues across restarts and reloads of the plugin. It ends when the plugin is unloaded or the context
/// is cancelled, and after an error: the channel's own failure, or the plugin's quarantine.
pub struct Inbound(Arc<Mailbox>);

/// A sent message that can still be edited. Dropping the handle releases the plugin's object, and
/// leaves the message's text unchanged.
///
/// Edits apply one at a time, in order. They fail once the plugin has crashed or been reloaded.
pub struct MessageHandle {
    dispatcher: Dispatcher,
    object: RemoteObject,
}

impl Dispatcher {
    pub fn list_channels(&self) -> Vec<ServiceSpec> {
        self.registry().channels.list_specs()
    }

    /// Starts `channel`, and a task that starts it again in each next instance of its plugin.
    pub async fn start_channel(&self, channel: &str) -> Result<Inbound> {
        let entry = self.registry().channels.find(channel)?.clone();
        let mailbox =
            entry.plugin.open_mailbox(channel).map_err(|error| error.with_plugin_id(&entry.plugin.id()))?;
        let inbound = Inbound(mailbox.clone());
        let (listener, _) =
            RemoteObject::create_in_service(&Operation::new(self), &entry, "listen", Value::Null).await?;

        let dispatcher = self.to_detached();
        let cancellation = self.context().cancellation.clone().unwrap_or_default();
        executor::get_handle().spawn(async move {
            let listening =
                mailbox.closed.run_until_cancelled(listen_until_unloaded(&dispatcher, listener, &mailbox));
            mailbox.close(cancellation.run_until_cancelled(listening).await.flatten().and_then(Result::err));
        });
        Ok(inbound)
    }

    pub async fn send_message(&self, channel: &str, message: Message) -> Result<Option<MessageHandle>> {
        let entry = self.registry().channels.find(channel)?.clone();
        let (object, reply) =
            RemoteObject::create_in_service(&Operation::new(self), &entry, "send", json!(message)).await?;
        Ok((reply.json.as_deref() == Some("true"))
            .then(|| MessageHandle { dispatcher: self.to_detached(), object }))
    }

    /// Returns a handle without the context's `timeout` and `cancellation`, for objects that outlive their
    /// call. A message can then be finished after its turn was cancelled or timed out.
    fn to_detached(&self) -> Self {
        let mut context = self.context().clone();
        context.timeout = None;
        context.cancellation = None;
        self.with_context(context)
    }
}

/// Starts the channel again in each next instance, until the plugin is unloaded.
async fn listen_until_unloaded(
    dispatcher: &Dispatcher,
    mut listener: RemoteObject,
    mailbox: &Mailbox,
) -> Result<()> {
    loop {
        let entry = &listener.entry;
        tokio::select! {
            () = mailbox.capacity_available.notified() => {
                listener.send_notification("resume");
                continue;
            }
            _ = entry.plugin.wait_for_next_instance(&entry.instance) => {}
        }
        match RemoteObject::create_in_service(&Operation::new(dispatcher), entry, "listen", Value::Null).await
        {
            Ok((next, _)) => listener = next,
            Err(_) if entry.plugin.get_state_and_instance().0 == State::Disabled => return Ok(()),
            // The plugin restarts after these errors, and quarantine bounds the number of retries.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::Crashed | ErrorKind::OutOfMemory | ErrorKind::Timeout
                ) => {}
            Err(error) => return Err(error),
        }
    }
}

impl Inbound {
    /// Returns the next message, or `None` at the end of the stream. Cancelling this future loses no message.
    pub async fn next(&mut self) -> Option<Result<Message>> {
        StreamExt::next(self).await
    }
}

impl Stream for Inbound {
    type Item = Result<Message>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next(cx)
    }
}

impl Drop for Inbound {
    fn drop(&mut self) {
        self.0.discard();
    }
}

impl MessageHandle {
    /// Replaces the message's whole text with `text`.
    pub async fn edit(&self, text: impl Into<String>) -> Result<()> {
        self.update_text("edit", text.into()).await
    }

    /// Sets the final `text`. A failed call can be retried. After a successful one, further edits fail.
    pub async fn finish(&self, text: impl Into<String>) -> Result<()> {
        self.update_text("finish", text.into()).await
    }

    async fn update_text(&self, method: &str, text: String) -> Result<()> {
        let operation = Operation::new(&self.dispatcher);
        let deadline = operation.deadline_or(self.object.entry.plugin.limits.call);
        self.object.call_method(&operation, method, text.into(), deadline).await.map(drop)
    }
}

impl fmt::Debug for Inbound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbound").finish_non_exhaustive()
    }
}

impl fmt::Debug for MessageHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MessageHandle").field("channel", &self.object.entry.item.name).finish_non_exhaustive()
    }
}
