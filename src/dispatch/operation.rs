//! The deadline and the cancellation of one call by the agent, which may make several calls to plugins.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use super::Dispatcher;
use crate::types::context::CallContext;
use crate::types::tools::ToolSpec;
use crate::util::error::{Error, Result, bail, error};
use crate::util::executor;
use crate::util::time::Timestamp;

#[derive(Clone)]
pub struct Operation<'a> {
    pub dispatcher: &'a Dispatcher,
    /// The start of the operation plus [`CallContext::timeout`], if that is set.
    deadline: Option<Timestamp>,
    /// The call context that tools and commands receive.
    pub context_json: Cow<'a, Arc<str>>,
    /// The name of the tool whose progress is reported.
    pub progress_tool_name: Option<&'a str>,
    /// The tool whose call is passing through the pipeline.
    pub tool: Option<&'a ToolSpec>,
}

impl<'a> Operation<'a> {
    pub fn new(dispatcher: &'a Dispatcher) -> Self {
        Self {
            dispatcher,
            deadline: dispatcher.context().timeout.map(Timestamp::after),
            context_json: Cow::Borrowed(&dispatcher.context.json),
            progress_tool_name: None,
            tool: None,
        }
    }

    pub fn context(&self) -> &'a CallContext {
        self.dispatcher.context()
    }

    /// The caller's deadline, if the context has a timeout.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.deadline
    }

    /// The deadline of a step with its own `timeout`, capped at the caller's deadline.
    pub fn deadline_within(&self, timeout: Duration) -> Timestamp {
        Timestamp::after(timeout).min(self.deadline.unwrap_or(Timestamp::NEVER))
    }

    /// The deadline of the main step: the caller's deadline if there is one, or else `default_timeout` from now.
    pub fn deadline_or(&self, default_timeout: Duration) -> Timestamp {
        self.deadline.unwrap_or_else(|| Timestamp::after(default_timeout))
    }

    /// Returns a dispatcher whose timeout is the time that remains until this operation's deadline.
    pub fn to_nested_dispatcher(&self) -> Cow<'a, Dispatcher> {
        match self.deadline {
            Some(deadline) => {
                Cow::Owned(self.dispatcher.with_context(self.context().clone().timeout(deadline.remaining())))
            }
            None => Cow::Borrowed(self.dispatcher),
        }
    }

    /// Fails with `Aborted` if the caller has cancelled, and with `Timeout` if the caller's deadline has passed.
    pub fn check_not_cancelled(&self) -> Result<()> {
        if self.context().cancellation.as_ref().is_some_and(|token| token.is_cancelled()) {
            return Err(create_cancellation_error());
        }
        if self.deadline.is_some_and(|deadline| deadline <= Timestamp::now()) {
            bail!(Timeout, "the call's deadline has passed");
        }
        Ok(())
    }

    /// Not `async`, which would store `future` twice in the future of every call.
    pub fn run_until_cancelled<T>(&self, future: impl Future<Output = T>) -> impl Future<Output = Result<T>> {
        match &self.context().cancellation {
            Some(token) => Box::pin(token.run_until_cancelled(future))
                .map(|output| output.ok_or_else(create_cancellation_error))
                .left_future(),
            None => future.map(Ok).right_future(),
        }
    }

    /// Waits for `future` until `deadline` or cancellation. The timeout error names it by `description`.
    /// A plugin's reply does not need this, as the supervisor enforces its deadline.
    pub async fn wait_for<T>(
        &self,
        description: &str,
        deadline: Timestamp,
        future: impl Future<Output = T>,
    ) -> Result<T> {
        tokio::select! {
            biased;
            output = self.run_until_cancelled(future) => output,
            () = executor::wait_for_deadline(deadline) => {
                bail!(Timeout, "the deadline passed while waiting for {description}")
            }
        }
    }

    /// Waits for `future`, such as an approval prompt, and extends the caller's deadline by the time that it took.
    pub async fn wait_with_deadline_paused<T>(&mut self, future: impl Future<Output = T>) -> Result<T> {
        let start_time = Timestamp::now();
        let output = self.run_until_cancelled(future).await;
        self.deadline = self.deadline.map(|deadline| deadline + Timestamp::now().since(start_time));
        output
    }
}

fn create_cancellation_error() -> Error {
    error!(Aborted, "the call was cancelled")
}
