//! Delivers the agent's events to the plugins that listen, without waiting for them.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Dispatcher;
use super::operation::Operation;
use super::rebind::Rebind;
use super::registry::Entry;
use super::retry::call_contribution;
use crate::protocol::input;
use crate::protocol::messages::{Callback, Input};
use crate::types::context::HookInput;
use crate::types::hooks::TurnEvent;
use crate::util::error::{ErrorKind, Result};
use crate::util::executor;

impl Dispatcher {
    pub fn emit_event(&self, application: &str, event: &str, args: Vec<Value>) -> Result<()> {
        let message = json!({"application": application, "event": event, "args": args});
        let input = input::to_input(message, self.config().limits.arguments)?;
        let is_match =
            |filter: &Option<String>, value| filter.as_deref().is_none_or(|expected| expected == value);
        for listener in &self.registry().listeners {
            if is_match(&listener.item.application, application) && is_match(&listener.item.event, event) {
                let error_context = format!("plugin.event_failed: {application}/{event}");
                self.call_detached(listener, |item| item.callback, input.clone(), error_context);
            }
        }
        Ok(())
    }

    pub fn notify_observers(&self, event: &TurnEvent) -> Result<()> {
        let registry = self.registry();
        let observers = registry.get_hook_listeners(event.name());
        if observers.is_empty() {
            return Ok(());
        }
        let hook_input = json!(HookInput { context: &self.context.plugin_context, input: event });
        let input = input::to_input(hook_input, self.config().limits.result)?;
        for observer in observers.iter().filter(|observer| observer.is_listed) {
            let error_context = format!("plugin.hook_failed: {}", event.name());
            self.call_detached(observer, |item| item.callback, input.clone(), error_context);
        }
        Ok(())
    }

    /// Calls `listener` in the background. A failure is logged as a warning that starts with `error_context`.
    fn call_detached<T: Rebind + Send + Sync + 'static>(
        &self,
        listener: &Entry<T>,
        get_callback: fn(&T) -> Callback,
        input: Arc<Input>,
        error_context: String,
    ) {
        let dispatcher = self.clone();
        let listener = listener.clone();
        executor::spawn_detached(async move {
            let operation = Operation::new(&dispatcher);
            let deadline = operation.deadline_within(listener.plugin.limits.hook);
            let select_callback = move |item: &T| Ok(get_callback(item));
            if let Err(error) =
                call_contribution(&operation, &listener, select_callback, input, deadline).await
                && !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Aborted)
            {
                listener.plugin.report_failure(error.context(error_context));
            }
        });
    }
}
