//! Decides whether a call that needs approval may run.

use crate::dispatch::hooks::run_hook_chain;
use crate::dispatch::operation::Operation;
use crate::types::hooks::{Answer, PermissionAsk};
use crate::types::tools::{ApprovalConfig, ApprovalRequest, Decision};
use crate::util::error::{Result, bail, error};

/// Consults the agent's rules, then the `permission.ask` hook, then the approval prompt. The first decision
/// other than `Ask` is final, and a denial is a `PermissionDenied` error.
pub async fn request_approval(operation: &mut Operation<'_>, request: ApprovalRequest) -> Result<()> {
    let ApprovalConfig { rules, prompt, .. } = &operation.dispatcher.dispatch_config().approval;
    let tool_name = request.tool.clone();
    match rules.as_ref().map_or(Decision::Ask, |rules| rules(&request)) {
        Decision::Allow => return Ok(()),
        Decision::Deny => bail!(PermissionDenied, "the agent's rules deny this call of {tool_name}"),
        Decision::Ask => {}
    }
    let hook_result = run_hook_chain::<PermissionAsk>(operation, &request, Answer::default()).await?;
    if let Some(plugin_id) = hook_result.finalized_by {
        return Err(error!(PermissionDenied, "plugin \"{plugin_id}\" denied this call of {tool_name}")
            .with_plugin_id(&plugin_id));
    }
    if hook_result.output.decision == Decision::Allow {
        return Ok(());
    }
    let Some(prompt) = operation.context().prompt.as_ref().or(prompt.as_ref()) else {
        bail!(
            PermissionDenied,
            "{tool_name} needs approval, but the agent has set no approval prompt or rules"
        );
    };
    if !operation.wait_with_deadline_paused(prompt(request)).await? {
        bail!(PermissionDenied, "the user denied this call of {tool_name}");
    }
    Ok(())
}
