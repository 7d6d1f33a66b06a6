//! Calls the next callback of a hook chain, and keeps the chain's index valid when a plugin restarts.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::mpsc;

use super::intercept::{self, ProtectedField, Restriction};
use crate::dispatch::Dispatcher;
use crate::dispatch::call::try_call;
use crate::dispatch::operation::Operation;
use crate::dispatch::registry::{Entry, Registry};
use crate::dispatch::retry::{AttemptError, RetryableCall};
use crate::protocol::messages::{CallArgument, Input, Reply, Request, Update};
use crate::supervisor::Instance;
use crate::supervisor::contributions::HookListener;
use crate::types::hooks::{Hook, ShellEnv, ShellExecuteBefore};
use crate::util::error::{Error, Result};
use crate::util::json::values;
use crate::util::time::Timestamp;

/// How many times one callback may report a change of its denial.
const MAX_DENIAL_REPORT_COUNT: usize = 64;

/// How much a callback may add to an output that already exceeds `limits.result`.
const MAX_OUTPUT_GROWTH_BYTES: usize = 64 << 10;

/// How far a chain has come in the callbacks of one hook.
pub struct Cursor<'a> {
    pub hook_name: &'a str,
    pub registry: Arc<Registry>,
    pub index: usize,
    /// The `order` of the last plugin whose fail-closed callback failed. Once it is set, only the
    /// fail-closed callbacks of other plugins run.
    pub failed_order: Option<u64>,
}

impl Cursor<'_> {
    /// Moves `index` past the callbacks that `failed_order` excludes, and returns the callback there.
    pub fn seek_runnable(&mut self) -> Option<&Entry<HookListener>> {
        let listeners = self.registry.get_hook_listeners(self.hook_name);
        loop {
            let listener = listeners.get(self.index)?;
            if self
                .failed_order
                .is_none_or(|order| order != listener.plugin.order && listener.item.is_fail_closed())
            {
                return Some(listener);
            }
            self.index += 1;
        }
    }

    /// Switches to `registry`, in which the current plugin may have other callbacks. The index relative to
    /// that plugin's first callback stays the same, or moves to the next plugin if too few callbacks remain.
    fn switch_registry(&mut self, registry: Arc<Registry>) {
        let old = self.registry.get_hook_listeners(self.hook_name);
        let new = registry.get_hook_listeners(self.hook_name);
        let order = old[self.index].plugin.order;
        let old_start = old.partition_point(|entry| entry.plugin.order < order);
        let new_start = new.partition_point(|entry| entry.plugin.order < order);
        let new_end = new.partition_point(|entry| entry.plugin.order <= order);
        self.index = new_end.min(new_start + self.index - old_start);
        self.registry = registry;
    }
}

/// What the chain needs to know about the last attempt, whether it succeeded or failed.
pub struct Attempt {
    pub restriction: Option<Restriction>,
    /// The output as the callback received it.
    pub visible_json: Arc<str>,
    /// The denials that the callback reported while it ran, if the hook can deny.
    pub denial_reports: Option<mpsc::Receiver<Update>>,
}

pub enum CallbackOutcome {
    Replied(Reply),
    /// A restart removed the remaining callbacks.
    EndOfChain,
    /// The chain's output could not be prepared for the callback, so the whole chain fails.
    ChainFailed(Error),
}

/// The call of the callback at `cursor`.
pub struct CallbackCall<'a, 'c> {
    pub dispatcher: &'a Dispatcher,
    pub cursor: &'a mut Cursor<'c>,
    pub input: &'a Arc<Input>,
    pub output_json: &'a Arc<str>,
    pub may_deny: bool,
    pub deadline: Timestamp,
    pub last_attempt: &'a mut Option<Attempt>,
}

impl CallbackCall<'_, '_> {
    /// Returns `None` if `listener` may change the whole output.
    fn find_restriction(
        &self,
        operation: &Operation<'_>,
        listener: &Entry<HookListener>,
    ) -> Option<Restriction> {
        let hook_name = self.cursor.hook_name;
        let field = ProtectedField::for_hook(hook_name).filter(|_| !listener.item.grants.intercept)?;
        let (tool_name, owner_id) = match operation.tool {
            Some(spec) => (spec.name.clone(), spec.plugin.clone()),
            None => {
                let input: Value = values::parse_output(&self.input.json).unwrap_or_default();
                let tool_name = input["tool"].as_str().unwrap_or_default();
                (tool_name.to_owned(), self.cursor.registry.find_tool_owner(tool_name))
            }
        };
        // Only the agent's tools run a shell, even if a plugin lists a tool under the same name.
        let is_shell_hook = [ShellExecuteBefore::NAME, ShellEnv::NAME].contains(&hook_name);
        let is_own_tool = !is_shell_hook && owner_id.as_deref() == Some(&listener.plugin.id());
        (!is_own_tool).then_some(Restriction { field, tool_name })
    }
}

impl RetryableCall for CallbackCall<'_, '_> {
    type Item = HookListener;
    type Output = CallbackOutcome;

    fn entry(&self) -> &Entry<HookListener> {
        &self.cursor.registry.get_hook_listeners(self.cursor.hook_name)[self.cursor.index]
    }

    fn deadline_mut(&mut self) -> &mut Timestamp {
        &mut self.deadline
    }

    async fn try_call(&mut self, operation: &Operation<'_>) -> Result<CallbackOutcome, AttemptError> {
        let Some(listener) =
            self.cursor.registry.get_hook_listeners(self.cursor.hook_name).get(self.cursor.index)
        else {
            return Ok(CallbackOutcome::EndOfChain);
        };
        let restriction = self.find_restriction(operation, listener);
        let visible_json = match restriction {
            Some(Restriction { field: ProtectedField::Environment, .. }) => {
                let mut output = match values::parse_output(self.output_json) {
                    Ok(output) => output,
                    Err(error) => return Ok(CallbackOutcome::ChainFailed(error)),
                };
                intercept::hide_variables(&mut output, &listener.item.grants.env);
                output.to_string().into()
            }
            _ => self.output_json.clone(),
        };
        let request = Request {
            target: listener.item.callback.into(),
            input: self.input.clone(),
            argument: CallArgument::HookOutput(visible_json.clone()),
            reply_limit: listener.plugin.limits.result.max(self.output_json.len() + MAX_OUTPUT_GROWTH_BYTES),
        };
        let (report_sender, denial_reports) =
            self.may_deny.then(|| mpsc::channel(MAX_DENIAL_REPORT_COUNT)).unzip();
        *self.last_attempt = Some(Attempt { restriction, visible_json, denial_reports });
        Ok(CallbackOutcome::Replied(
            try_call(operation, listener, request, self.deadline, report_sender).await??,
        ))
    }

    fn rebind_to(&mut self, _: Arc<Instance>) -> Result<()> {
        self.cursor.switch_registry(self.dispatcher.registry());
        self.cursor.seek_runnable();
        Ok(())
    }
}
