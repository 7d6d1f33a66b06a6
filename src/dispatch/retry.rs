//! Retries a call that a crash or a reload of its plugin kept from starting.
//!
//! Only a call that never started is retried, so no call is lost and none runs twice.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use super::call::try_call;
use super::operation::Operation;
use super::rebind::Rebind;
use super::registry::Entry;
use crate::protocol::messages::{CallArgument, Callback, Input, Reply, Request};
use crate::supervisor::{CallNotStarted, Instance};
use crate::util::error::{Error, Result};
use crate::util::time::Timestamp;

/// Why one attempt of a [`RetryableCall`] returned no output.
pub enum AttemptError {
    /// The instance stopped before the call started, so the next instance may take the call.
    NotStarted,
    /// The call failed, and is not retried.
    Failed(Error),
}

impl From<CallNotStarted> for AttemptError {
    fn from(_: CallNotStarted) -> Self {
        Self::NotStarted
    }
}

impl From<Error> for AttemptError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// A call that can move to the next instance of its plugin.
pub trait RetryableCall {
    /// The type of the contribution that is called.
    type Item;
    type Output;

    /// The entry that the next attempt calls.
    fn entry(&self) -> &Entry<Self::Item>;

    /// The deadline of the call. [`call_with_retry`] extends it by the time that a restart takes.
    fn deadline_mut(&mut self) -> &mut Timestamp;

    /// Calls the instance of [`RetryableCall::entry`] once.
    async fn try_call(&mut self, operation: &Operation<'_>) -> Result<Self::Output, AttemptError>;

    /// Points the call at `instance`. Fails if that instance has no equivalent contribution.
    fn rebind_to(&mut self, instance: Arc<Instance>) -> Result<()>;
}

/// Makes `call`, and repeats it on each next instance of the plugin until it has started.
pub async fn call_with_retry<C: RetryableCall>(operation: &Operation<'_>, mut call: C) -> Result<C::Output> {
    loop {
        match call.try_call(operation).await {
            Ok(output) => return Ok(output),
            Err(AttemptError::Failed(error)) => return Err(error),
            Err(AttemptError::NotStarted) => {}
        }
        let timeout = call.deadline_mut().remaining();
        // Boxed, as a restart is rare and its timer would make every call's future larger.
        let instance = Box::pin(wait_for_next_instance(operation, call.entry(), timeout))
            .await
            .map_err(|error| error.with_plugin_id(&call.entry().plugin.id()))?;
        let deadline = call.deadline_mut();
        *deadline = operation.deadline_within(timeout).max(*deadline);
        call.rebind_to(instance)?;
    }
}

/// Waits for the instance that replaces that of `entry`. `timeout` starts once the old instance has no
/// pending calls, as each of those has its own timeout.
async fn wait_for_next_instance<T>(
    operation: &Operation<'_>,
    entry: &Entry<T>,
    timeout: Duration,
) -> Result<Arc<Instance>> {
    let caller_deadline = operation.deadline().unwrap_or(Timestamp::NEVER);
    let drained = entry.instance.calls.wait_until_drained();
    operation.wait_for("the plugin's earlier calls", caller_deadline, drained).await?;
    let next_instance = entry.plugin.wait_for_next_instance(&entry.instance);
    operation.wait_for("the plugin to restart", operation.deadline_within(timeout), next_instance).await?
}

/// Calls one callback of the contribution in `entry` with `input`, with retries.
///
/// `select_callback` runs for each attempt, and fails if a restart has changed the contribution incompatibly.
/// Not `async`, which would add a state machine to every call.
pub fn call_contribution<T: Rebind>(
    operation: &Operation<'_>,
    entry: &Entry<T>,
    select_callback: impl Fn(&T) -> Result<Callback>,
    input: Arc<Input>,
    deadline: Timestamp,
) -> impl Future<Output = Result<Reply>> {
    call_with_retry(
        operation,
        ContributionCall { entry: Cow::Borrowed(entry), select_callback, input, deadline },
    )
}

struct ContributionCall<'a, T, F> {
    entry: Cow<'a, Entry<T>>,
    select_callback: F,
    input: Arc<Input>,
    deadline: Timestamp,
}

impl<T: Rebind, F: Fn(&T) -> Result<Callback>> RetryableCall for ContributionCall<'_, T, F> {
    type Item = T;
    type Output = Reply;

    fn entry(&self) -> &Entry<T> {
        &self.entry
    }

    fn deadline_mut(&mut self) -> &mut Timestamp {
        &mut self.deadline
    }

    async fn try_call(&mut self, operation: &Operation<'_>) -> Result<Reply, AttemptError> {
        let entry = &*self.entry;
        let callback =
            (self.select_callback)(&entry.item).map_err(|error| error.with_plugin_id(&entry.plugin.id()))?;
        let request = Request {
            target: callback.into(),
            input: self.input.clone(),
            argument: CallArgument::Context(Arc::clone(&operation.context_json)),
            reply_limit: entry.plugin.limits.result,
        };
        Ok(try_call(operation, entry, request, self.deadline, None).await??)
    }

    fn rebind_to(&mut self, instance: Arc<Instance>) -> Result<()> {
        self.entry = Cow::Owned(self.entry.find_in_instance(instance)?);
        Ok(())
    }
}
