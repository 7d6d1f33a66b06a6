//! Lists and runs commands.

use serde_json::{Value, json};

use super::Dispatcher;
use super::operation::Operation;
use super::retry::call_contribution;
use crate::protocol::input;
use crate::supervisor::contributions::Command;
use crate::supervisor::contributions::descriptors::CommandDescriptor;
use crate::types::commands::grammar::Parsed;
use crate::types::commands::{CommandOutput, CommandSpec};
use crate::util::error::{Result, bail, error};
use crate::util::json::values;

impl Dispatcher {
    pub fn list_commands(&self) -> Vec<CommandSpec> {
        self.registry().commands.listed().map(|entry| entry.item.spec.clone()).collect()
    }

    /// Parses `text` with the command's grammar, if it has one, and calls the command.
    pub async fn run_command(&self, name: &str, text: &str) -> Result<CommandOutput> {
        let registry = self.registry();
        let entry = registry.commands.find(name.strip_prefix('/').unwrap_or(name))?;
        let CommandDescriptor { spec, grammar, .. } = &*entry.item.descriptor;
        let limits = &entry.plugin.limits;
        // Checked before parsing, which allocates many times the size of `text`.
        if text.len() > limits.arguments {
            bail!(
                LimitExceeded,
                "the arguments take {} bytes, past the limit of {}",
                text.len(),
                limits.arguments
            );
        }
        let arguments: Value = match grammar {
            None => text.into(),
            Some(grammar) => match grammar.parse(text) {
                Ok(Parsed::Values(values)) => values.into(),
                Ok(Parsed::Help) => {
                    return Ok(CommandOutput {
                        text: grammar.format_help(&spec.name, &spec.description),
                        title: None,
                    });
                }
                Err(message) => {
                    let usage = grammar.format_usage(&spec.name);
                    return Err(
                        error!(InvalidInput, "{message}\nUsage: {usage}").with_plugin_id(&spec.plugin)
                    );
                }
            },
        };
        let input = input::to_input(json!({"args": arguments}), limits.arguments)?;
        let operation = Operation::new(self);
        // `text` was parsed with this grammar, which a reload may change.
        let select_callback = |command: &Command| {
            if command.spec.usage != spec.usage {
                bail!(
                    NotFound,
                    "command \"{}\" has different arguments after plugin \"{}\" restarted; run the command again",
                    spec.name,
                    spec.plugin
                );
            }
            Ok(command.callback)
        };
        let deadline = operation.deadline_or(limits.call);
        let reply = call_contribution(&operation, entry, select_callback, input, deadline).await?;
        let title = reply.json.as_deref().map(values::parse_output).transpose()?.flatten();
        Ok(CommandOutput { text: reply.text.unwrap_or_default(), title })
    }
}
