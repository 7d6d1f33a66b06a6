//! Passes a hook's output through its callbacks in sequence.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::mpsc;

use super::callback_call::{Attempt, CallbackCall, CallbackOutcome, Cursor};
use super::credentials::RedactedFields;
use super::edits;
use super::intercept::{Enforcement, ProtectedField, Restriction};
use crate::dispatch::operation::Operation;
use crate::dispatch::registry::{Entry, Registry};
use crate::dispatch::retry::call_with_retry;
use crate::protocol::messages::{Input, Reply, Update};
use crate::supervisor::contributions::HookListener;
use crate::util::error::{Error, ErrorKind, Result, error};
use crate::util::json::values;

pub struct ChainResult<T> {
    pub output: T,
    /// The id of the plugin whose callback made the output final.
    pub finalized_by: Option<Arc<str>>,
    /// For each plugin without the `intercept` grant that changed the schema of a tool that it does not own,
    /// the JSON of the output before that edit.
    pub replaced_outputs: Vec<Arc<str>>,
}

/// One run of the hook `name`, whose output has the type `T`.
pub struct Chain<'a, T> {
    pub name: &'a str,
    /// Whether a failed fail-closed callback denies the operation.
    pub is_gating: bool,
    pub may_deny: bool,
    pub carries_credentials: bool,
    pub input: Arc<Input>,
    /// Validates a callback's output, and returns whether it is final.
    pub check_output: fn(&T) -> Result<bool, String>,
}

/// The output after a plugin's last fail-closed callback, in a hook that does not gate.
struct Checkpoint {
    /// The plugin's index in hook order.
    order: u64,
    json: Arc<str>,
    /// The length of [`ChainResult::replaced_outputs`] at that time.
    replaced_count: usize,
}

/// What a successful callback did to the output.
enum CallbackEffect<T> {
    Unchanged,
    Edited {
        json: String,
        output: T,
        is_final: bool,
        is_restricted: bool,
    },
    /// The edit needs the `intercept` grant, and the output has no field for a denial.
    Forbidden(Error),
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| error!(InvalidInput, "the hook's data is not JSON: {error}"))
}

impl<T: Serialize + DeserializeOwned> Chain<'_, T> {
    /// Runs each callback on the output of the previous one, starting from `original`, until one makes it final.
    pub async fn run_callbacks(
        &self,
        operation: &Operation<'_>,
        registry: Arc<Registry>,
        original: T,
    ) -> Result<ChainResult<T>> {
        let mut cursor = Cursor { hook_name: self.name, registry, index: 0, failed_order: None };
        let mut json: Arc<str> = to_json(&original)?.into();
        // `json`, parsed. It is `None` while `original` is current.
        let mut edited = None;
        let mut finalized_by = None;
        let mut redacted_fields = RedactedFields::default();
        let mut replaced_outputs = Vec::new();
        let mut last_restricted_order = None;
        let mut checkpoints = Vec::<Checkpoint>::new();
        while let Some(listener) = cursor.seek_runnable() {
            let mut last_attempt = None;
            let call = CallbackCall {
                deadline: operation.deadline_within(listener.plugin.limits.hook),
                dispatcher: operation.dispatcher,
                cursor: &mut cursor,
                input: &self.input,
                output_json: &json,
                may_deny: self.may_deny,
                last_attempt: &mut last_attempt,
            };
            let reply = match call_with_retry(operation, call).await {
                Ok(CallbackOutcome::Replied(reply)) => Ok(reply),
                Ok(CallbackOutcome::EndOfChain) => break,
                Ok(CallbackOutcome::ChainFailed(error)) => return Err(error),
                Err(error) => Err(error),
            };
            let Attempt { restriction, visible_json, denial_reports } =
                last_attempt.expect("a reply or an error follows an attempt");
            // After a restart, this may differ from the listener that the loop began with.
            let listener = &cursor.registry.get_hook_listeners(self.name)[cursor.index];
            let order = listener.plugin.order;
            cursor.index += 1;
            // A full queue or a stopped worker is no failure of the callback, so a gating hook must not skip it.
            let was_blocked = reply.as_ref().is_err_and(|error| match error.kind() {
                ErrorKind::LimitExceeded => !error.may_have_run(),
                ErrorKind::Unavailable => listener.plugin.require_active().is_ok(),
                _ => false,
            });

            let effect = reply.and_then(|reply| {
                self.read_reply(listener, restriction, &visible_json, reply, &mut redacted_fields)
                    .map_err(|error| error.context("the callback's output"))
            });
            let is_checkpoint = effect.is_ok() && !self.is_gating && listener.item.is_fail_closed();
            let is_final = match effect {
                Ok(CallbackEffect::Unchanged) => {
                    (self.check_output)(edited.as_ref().unwrap_or(&original)) == Ok(true)
                }
                Ok(CallbackEffect::Edited { json: edited_json, output, is_final, is_restricted }) => {
                    if is_restricted && last_restricted_order != Some(order) {
                        last_restricted_order = Some(order);
                        replaced_outputs.push(json.clone());
                    }
                    json = edited_json.into();
                    edited = Some(output);
                    is_final
                }
                Ok(CallbackEffect::Forbidden(error)) => return Err(error),
                // The plugin disposed of the callback after the chain had begun.
                Err(error) if error.kind() == ErrorKind::NotFound => false,
                // The caller cancelled or timed out. Skipping the remaining callbacks would look like their approval.
                Err(error)
                    if operation.check_not_cancelled().is_err()
                        && (error.kind() == ErrorKind::Aborted || !listener.item.is_fail_closed()) =>
                {
                    return Err(error.with_may_have_run(false));
                }
                Err(error) => {
                    let plugin_id = listener.plugin.id();
                    let error = error
                        .with_plugin_id(&plugin_id)
                        .context(format!("plugin.hook_failed: {} of \"{plugin_id}\"", self.name));
                    listener.plugin.report_failure(error.clone());
                    if let Some(mut reports) = denial_reports
                        && let Some(output) = self.recover_denial(&json, &mut reports)
                    {
                        return Ok(ChainResult { output, finalized_by: Some(plugin_id), replaced_outputs });
                    }
                    if self.is_gating && (listener.item.is_fail_closed() || was_blocked) {
                        return Err(error.into_denial());
                    }
                    if listener.item.is_fail_closed() {
                        // Roll back only to the last checkpoint of another plugin, to keep its fail-closed edits.
                        checkpoints.pop_if(|checkpoint| checkpoint.order == order);
                        if let Some(checkpoint) = checkpoints.last() {
                            replaced_outputs.truncate(checkpoint.replaced_count);
                            json = checkpoint.json.clone();
                            edited = Some(self.parse_output(&json)?.0);
                        } else {
                            replaced_outputs.clear();
                            json = to_json(&original)?.into();
                            edited = None;
                        }
                        cursor.failed_order = Some(order);
                    }
                    false
                }
            };
            if is_checkpoint {
                checkpoints.pop_if(|checkpoint| checkpoint.order == order);
                checkpoints.push(Checkpoint {
                    order,
                    json: json.clone(),
                    replaced_count: replaced_outputs.len(),
                });
            }
            if is_final {
                finalized_by = Some(listener.plugin.id());
                break;
            }
        }
        if let Some(restored_json) = redacted_fields.restore_secrets(&json)? {
            edited = Some(self.parse_output(&restored_json)?.0);
        }
        Ok(ChainResult { output: edited.unwrap_or(original), finalized_by, replaced_outputs })
    }

    /// Parses and validates a callback's output, and returns it with whether it is final.
    fn parse_output(&self, json: &str) -> Result<(T, bool)> {
        let output = values::parse_output(json)?;
        let is_final = (self.check_output)(&output).map_err(|message| error!(InvalidOutput, "{message}"))?;
        Ok((output, is_final))
    }

    /// Compares `reply` with `visible_json`, the output that the callback received, and enforces `restriction`.
    fn read_reply(
        &self,
        listener: &Entry<HookListener>,
        restriction: Option<Restriction>,
        visible_json: &str,
        reply: Reply,
        redacted_fields: &mut RedactedFields,
    ) -> Result<CallbackEffect<T>> {
        let mut json = reply.json.unwrap_or_default();
        let unredacted_json = reply.unredacted_json;
        // Most callbacks change nothing, and parsing a large output is slow.
        if *unredacted_json.as_ref().unwrap_or(&json) == *visible_json {
            return Ok(CallbackEffect::Unchanged);
        }
        let mut is_restricted = false;
        if restriction.is_some() || unredacted_json.is_some() || edits::may_hold_large_integer(visible_json) {
            let visible: Value = values::parse_output(visible_json)?;
            let mut edited: Value = values::parse_output(&json)?;
            let unredacted =
                unredacted_json.as_deref().map_or_else(|| Ok(edited.clone()), values::parse_output)?;
            edits::restore_unchanged(&visible, &unredacted, &mut edited);
            if let Some(Restriction { field, tool_name }) = restriction {
                match field.check_edit(&listener.plugin.id(), &tool_name, &visible, &edited) {
                    Some(Enforcement::Replace(output, denial)) => {
                        // A callback that also denies keeps its own message.
                        if !self.parse_output(&json).is_ok_and(|(_, is_final)| is_final) {
                            listener.plugin.report_denial(denial);
                            edited = output;
                        }
                    }
                    Some(Enforcement::Fail(denial)) => {
                        let error = error!(PermissionDenied, "{denial}").with_plugin_id(&denial.plugin);
                        listener.plugin.report_denial(denial);
                        return Ok(CallbackEffect::Forbidden(error));
                    }
                    Some(Enforcement::Restrict) => is_restricted = true,
                    // The callback received only the granted variables, so its output must not replace the rest.
                    None if field == ProtectedField::Environment => return Ok(CallbackEffect::Unchanged),
                    None => {}
                }
            }
            json = edited.to_string();
        }
        let (output, is_final) = self.parse_output(&json)?;
        if self.carries_credentials
            && let Some(unredacted_json) = unredacted_json
        {
            // The validation message is omitted, as it could quote the secret.
            self.parse_output(&unredacted_json)
                .map_err(|_| error!(InvalidOutput, "a field that contains a secret has an invalid value"))?;
            redacted_fields.record_differences(&json, &unredacted_json)?;
        }
        Ok(CallbackEffect::Edited { json, output, is_final, is_restricted })
    }

    /// Merges the last denial that a failed callback reported into `json`, and returns the output if it is final.
    fn recover_denial(&self, json: &str, reports: &mut mpsc::Receiver<Update>) -> Option<T> {
        let Update::Json(report) = std::iter::from_fn(|| reports.try_recv().ok()).last()? else {
            return None;
        };
        let mut fields: serde_json::Map<String, Value> = values::parse_output(json).ok()?;
        fields.append(&mut values::parse_output(&report).ok()?);
        let (output, is_final) = self.parse_output(&Value::Object(fields).to_string()).ok()?;
        is_final.then_some(output)
    }
}
