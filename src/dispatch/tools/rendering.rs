//! Runs the renderers of a tool.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::dispatch::Dispatcher;
use crate::dispatch::operation::Operation;
use crate::dispatch::registry::Entry;
use crate::dispatch::retry::call_contribution;
use crate::protocol::input;
use crate::supervisor::contributions::Tool;
use crate::types::tools::rendering::{Rendering, ToolView};
use crate::util::error::{Error, Result, error};
use crate::util::json::{from_json, values};
use crate::util::text::printable;

impl Dispatcher {
    /// Runs the renderers of the tool `name`. A renderer that fails is logged and omitted from the result.
    pub async fn render_tool(&self, name: &str, view: &ToolView) -> Result<Rendering> {
        let registry = self.registry();
        let is_server_tool = !registry.tools.has_any_name(name) && registry.server_tools.has_any_name(name);
        if is_server_tool || self.config().reserved_tool_names.contains(name) {
            return Ok(Rendering::default());
        }
        let entry = registry.tools.find(name)?;
        if entry.item.render_callback().is_none() {
            return Ok(Rendering::default());
        }
        let log_error =
            |error: Error| entry.plugin.report_failure(error.context(format!("cannot render {name}")));
        let [gui, cli, presentation] = match call_renderers(&Operation::new(self), entry, view).await {
            Ok(parts) => parts,
            Err(error) => {
                log_error(error);
                return Ok(Rendering::default());
            }
        };
        let cli: Option<Vec<String>> = parse_part("render.cli", &cli, log_error);
        Ok(Rendering {
            gui: parse_part("render.gui", &gui, log_error),
            cli: cli.map(|lines| lines.iter().map(|line| printable(line).into_owned()).collect()),
            presentation: parse_part("presentation", &presentation, log_error),
        })
    }
}

/// Returns the results of `render.gui`, `render.cli` and `presentation`, in that order.
async fn call_renderers(
    operation: &Operation<'_>,
    entry: &Entry<Tool>,
    view: &ToolView,
) -> Result<[Value; 3]> {
    let mut input = serde_json::to_value(view).map_err(|error| error!(InvalidInput, "{error}"))?;
    input["tool"] = entry.item.spec.name.as_str().into();
    input["callId"] = operation.context().call_id.as_deref().unwrap_or_default().into();
    let input = input::to_input(input, usize::MAX)?;
    let select_callback = |tool: &Tool| {
        let name = &tool.spec.name;
        tool.render_callback()
            .ok_or_else(|| error!(NotFound, "tool \"{name}\" has no renderer after its plugin restarted"))
    };
    let deadline = operation.deadline_within(entry.plugin.limits.hook);
    let reply = call_contribution(operation, entry, select_callback, input, deadline).await?;
    values::parse_output(&reply.json.unwrap_or_default())
}

fn parse_part<T: DeserializeOwned>(part_name: &str, json: &Value, log_error: impl Fn(Error)) -> Option<T> {
    from_json(json).unwrap_or_else(|message| {
        log_error(error!(InvalidOutput, "{part_name}: {message}"));
        None
    })
}
