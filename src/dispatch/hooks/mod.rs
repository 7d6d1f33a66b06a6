//! Runs the callbacks of a hook.

mod callback_call;
mod chain;
mod credentials;
mod edits;
mod intercept;

use std::sync::Arc;

use serde_json::Value;

use super::Dispatcher;
use super::operation::Operation;
use crate::protocol::input;
use crate::protocol::messages::Input;
use crate::types::context::HookInput;
use crate::types::hooks::Hook;
use crate::util::error::{Result, bail, error};
use crate::util::json::values;
pub use chain::ChainResult;
use chain::{Chain, to_json};

impl Dispatcher {
    pub async fn run_hook<H: Hook>(&self, input: &H::Input, output: H::Output) -> Result<H::Output> {
        self.check_open()?;
        Ok(run_hook_chain::<H>(&Operation::new(self), input, output).await?.output)
    }

    pub async fn run_hook_json(&self, name: &str, input: Value, output: Value) -> Result<Value> {
        self.check_open()?;
        let rules =
            self.config().hooks.get(name).map_err(|message| error!(NotFound, "\"{name}\": {message}"))?;
        let (Value::Object(_), Value::Object(mut fields)) = (&input, output) else {
            bail!(InvalidInput, "the input and the output of a hook must be objects");
        };
        if let Value::Object(defaults) = (rules.default_output)() {
            for (key, default) in defaults {
                fields.entry(key).or_insert(default);
            }
        }
        let output = Value::Object(fields);
        values::check_size(&output, usize::MAX)?;
        (rules.check_output)(&output)
            .map_err(|message| error!(InvalidInput, "the output for {name}: {message}"))?;

        let chain = Chain {
            name,
            is_gating: rules.is_gating,
            may_deny: rules.may_deny,
            carries_credentials: rules.carries_credentials,
            input: input::to_input(input, usize::MAX)?,
            check_output: rules.check_output,
        };
        Ok(chain.run_callbacks(&Operation::new(self), self.registry(), output).await?.output)
    }
}

/// Passes `output` through the callbacks of hook `H`, as one step of `operation`.
pub async fn run_hook_chain<H: Hook>(
    operation: &Operation<'_>,
    input: &H::Input,
    output: H::Output,
) -> Result<ChainResult<H::Output>> {
    let registry = operation.dispatcher.registry();
    if registry.get_hook_listeners(H::NAME).is_empty() {
        return Ok(ChainResult { output, finalized_by: None, replaced_outputs: Vec::new() });
    }
    let json = to_json(&HookInput { context: &operation.dispatcher.context.plugin_context, input })?;
    let chain = Chain {
        name: H::NAME,
        is_gating: H::GATES,
        may_deny: H::MAY_DENY,
        carries_credentials: H::CARRIES_CREDENTIALS,
        input: Arc::new(Input { json, ..Input::default() }),
        check_output: |output: &H::Output| H::check(output).map(|()| H::is_final(output)),
    };
    chain.run_callbacks(operation, registry, output).await
}
