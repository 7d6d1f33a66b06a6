//! One call to one instance of a plugin, and the progress that it reports.

use std::pin::pin;

use tokio::sync::mpsc;

use super::operation::Operation;
use super::registry::Entry;
use crate::protocol::messages::{Request, Update};
use crate::supervisor::{CallOutcome, CallTimeout, Plugin};
use crate::types::events::EventKind;
use crate::types::tools::Progress;
use crate::util::error::Result;
use crate::util::json::values;
use crate::util::time::Timestamp;

/// Sends `request` to the instance of `entry`, without a retry.
///
/// `update_sender` receives the call's updates, unless the operation reports them as a tool's progress.
pub async fn try_call<T>(
    operation: &Operation<'_>,
    entry: &Entry<T>,
    request: Request,
    deadline: Timestamp,
    update_sender: Option<mpsc::Sender<Update>>,
) -> CallOutcome {
    if let Err(error) = operation.check_not_cancelled() {
        return Ok(Err(error));
    }
    let start_time = Timestamp::now();
    let timeout = match operation.context().timeout.zip(operation.deadline()) {
        Some((duration, caller_deadline)) if deadline >= caller_deadline => {
            CallTimeout::with_caller_deadline(duration, caller_deadline)
        }
        _ => CallTimeout {
            duration: deadline.since(start_time),
            earliest_expiry: deadline,
            caller_deadline: operation.deadline().unwrap_or(Timestamp::NEVER),
        },
    };
    let outcome = match operation.progress_tool_name.filter(|_| has_progress_subscribers(operation)) {
        None => {
            operation.run_until_cancelled(entry.instance.calls.start(request, timeout, update_sender)).await
        }
        Some(tool_name) => Box::pin(call_with_progress(operation, tool_name, entry, request, timeout)).await,
    };
    let reply = outcome.unwrap_or_else(|error| Ok(Err(error.with_may_have_run(true))))?;
    entry.plugin.record_call(Timestamp::now().since(start_time), reply.is_err());
    Ok(reply.map_err(|error| error.with_plugin_id(&entry.plugin.id())))
}

fn has_progress_subscribers(operation: &Operation<'_>) -> bool {
    operation.context().on_progress.is_some() || operation.dispatcher.config().events.has_subscribers()
}

/// Passes `progress` to the context's `on_progress` callback, and emits it as an event.
pub fn report_progress(operation: &Operation<'_>, tool_name: &str, plugin: &Plugin, progress: Progress) {
    if let Some(on_progress) = &operation.context().on_progress {
        on_progress(progress.clone());
    }
    let call_id = operation.context().call_id.clone();
    let event = EventKind::Progress { tool: tool_name.to_owned(), call_id, progress };
    operation.dispatcher.plugin_table().emit_event(Some(plugin.id()), event);
}

/// Makes a call, and reports each of its updates as progress before it returns.
async fn call_with_progress<T>(
    operation: &Operation<'_>,
    tool_name: &str,
    entry: &Entry<T>,
    request: Request,
    timeout: CallTimeout,
) -> Result<CallOutcome> {
    let (update_sender, mut updates) = mpsc::channel(Progress::MAX_BACKLOG_COUNT);
    let report_update = |update| {
        let progress = match update {
            Update::Append(text) => Progress::Append(text),
            Update::Replace(text) => Progress::Replace(text),
            Update::Json(json) => Progress::Data(values::parse_output(&json).unwrap_or_default()),
        };
        report_progress(operation, tool_name, &entry.plugin, progress);
    };
    let mut call = pin!(operation.run_until_cancelled(entry.instance.calls.start(
        request,
        timeout,
        Some(update_sender)
    )));
    loop {
        tokio::select! {
            biased;
            outcome = &mut call => {
                while let Ok(update) = updates.try_recv() {
                    report_update(update);
                }
                return outcome;
            }
            Some(update) = updates.recv() => report_update(update),
        }
    }
}
