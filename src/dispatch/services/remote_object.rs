//! Objects that live in one instance of a plugin, and that the engine refers to by numeric handle.
//!
//! The engine allocates the handle before it requests the object. A call that is cancelled at any point
//! therefore leaks nothing: the `release` message follows it in the same queue.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::Value;

use crate::dispatch::call::try_call;
use crate::dispatch::operation::Operation;
use crate::dispatch::registry::Entry;
use crate::dispatch::retry::{AttemptError, RetryableCall, call_with_retry};
use crate::protocol::input;
use crate::protocol::messages::{CallArgument, Callback, Input, Reply, Request};
use crate::supervisor::contributions::Service;
use crate::supervisor::contributions::descriptors::ServiceDescriptor;
use crate::supervisor::{CallNotStarted, Instance};
use crate::util::error::{Error, ErrorKind, Result, error};
use crate::util::executor;
use crate::util::time::Timestamp;

/// Dropping it releases the object in the plugin.
pub struct RemoteObject {
    pub entry: Entry<Service>,
    handle: u64,
}

impl RemoteObject {
    /// Calls `method` of the service, which creates the object. Waits for a plugin that is restarting.
    pub async fn create_in_service(
        operation: &Operation<'_>,
        entry: &Entry<Service>,
        method: &str,
        argument: Value,
    ) -> Result<(Self, Reply)> {
        static NEXT_HANDLE: AtomicU64 = AtomicU64::new(0);
        let handle = NEXT_HANDLE.fetch_add(1, Relaxed);
        let input = build_input(handle, method, argument, entry.plugin.limits.message)?;
        let deadline = operation.deadline_or(entry.plugin.limits.call);
        let mut object = Self { entry: entry.clone(), handle };
        let reply = call_with_retry(operation, CreateCall { object: &mut object, input, deadline }).await?;
        Ok((object, reply))
    }

    /// Calls `method` of the object. No later instance has the object, so this never retries.
    pub async fn call_method(
        &self,
        operation: &Operation<'_>,
        method: &str,
        argument: Value,
        deadline: Timestamp,
    ) -> Result<Reply> {
        let input = build_input(self.handle, method, argument, self.entry.plugin.limits.message)?;
        let request = self.build_request(self.entry.item.method_callback, input, &operation.context_json);
        try_call(operation, &self.entry, request, deadline, None)
            .await
            .unwrap_or_else(|CallNotStarted| Err(self.create_stale_handle_error()))
    }

    /// Queues a call of `method` immediately and does not wait for it. `limits.pending_calls` does not apply.
    pub fn send_notification(&self, method: &str) {
        let input =
            build_input(self.handle, method, Value::Null, usize::MAX).expect("no input exceeds usize::MAX");
        let Entry { plugin, instance, item, .. } = self.entry.clone();
        executor::spawn_detached(async move {
            let send_request = || {
                let request = Request {
                    target: item.method_callback.into(),
                    input: input.clone(),
                    argument: CallArgument::None,
                    reply_limit: plugin.limits.result,
                };
                instance.calls.start_internal(request, Timestamp::after(plugin.limits.background))
            };
            // The plugin replies as soon as the call runs, so a timeout means that it was still queued.
            while matches!(send_request().await, Ok(Err(error)) if error.kind() == ErrorKind::Timeout) {}
        });
    }

    fn build_request(&self, callback: Callback, input: Arc<Input>, context_json: &Arc<str>) -> Request {
        Request {
            target: callback.into(),
            input,
            argument: CallArgument::Context(context_json.clone()),
            reply_limit: self.entry.plugin.limits.result,
        }
    }

    fn create_stale_handle_error(&self) -> Error {
        let ServiceDescriptor { kind, name } = &*self.entry.item.descriptor;
        let subject = format!("the handle of {kind} \"{name}\" belongs to a plugin instance");
        let error =
            match self.entry.instance.termination_reason().filter(|error| error.kind() != ErrorKind::Aborted)
            {
                Some(error) => error!(Crashed, "{subject} that has ended: {error}"),
                None => error!(Aborted, "{subject} that a reload or an unload has ended"),
            };
        error.with_plugin_id(&self.entry.plugin.id())
    }
}

impl Drop for RemoteObject {
    fn drop(&mut self) {
        self.send_notification("release");
    }
}

/// The call that creates `object` in the plugin.
struct CreateCall<'a> {
    object: &'a mut RemoteObject,
    input: Arc<Input>,
    deadline: Timestamp,
}

impl RetryableCall for CreateCall<'_> {
    type Item = Service;
    type Output = Reply;

    fn entry(&self) -> &Entry<Service> {
        &self.object.entry
    }

    fn deadline_mut(&mut self) -> &mut Timestamp {
        &mut self.deadline
    }

    async fn try_call(&mut self, operation: &Operation<'_>) -> Result<Reply, AttemptError> {
        let entry = &self.object.entry;
        let request = self.object.build_request(
            entry.item.create_callback,
            self.input.clone(),
            &operation.context_json,
        );
        Ok(try_call(operation, entry, request, self.deadline, None).await??)
    }

    fn rebind_to(&mut self, instance: Arc<Instance>) -> Result<()> {
        self.object.entry = self.object.entry.find_in_instance(instance)?;
        Ok(())
    }
}

fn build_input(handle: u64, method: &str, argument: Value, max_bytes: usize) -> Result<Arc<Input>> {
    let fields = [("reference", handle.into()), ("method", method.into()), ("argument", argument)];
    input::to_input(Value::from_iter(fields), max_bytes)
}
