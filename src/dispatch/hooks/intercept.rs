//! Enforces the `intercept` grant on the callbacks of the hooks that can redirect a tool call.

use isoplug_ops::grants::{Denial, DenialCause, Grant};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::types::hooks::{
    Answer, Hook, PermissionAsk, ShellEnv, ShellExecuteBefore, ToolDefinition, ToolValidateBefore,
};
use crate::types::tools::Decision;

/// The part of a hook's output that a plugin may change only with `intercept`, or for its own tool.
#[derive(Clone, Copy, PartialEq)]
pub enum ProtectedField {
    Arguments,
    Decision,
    Environment,
    /// A replaced schema can add arguments through its defaults.
    Parameters,
}

/// The field that one callback may not change.
pub struct Restriction {
    pub field: ProtectedField,
    /// The tool that the hook runs for.
    pub tool_name: String,
}

/// How the chain handles an edit that a plugin made without the grant.
pub enum Enforcement {
    /// The chain continues with this output instead of the callback's.
    Replace(Value, Denial),
    /// The output has no field for a denial, so the hook fails.
    Fail(Denial),
    /// The edit is kept, but the arguments must also match the tool's own schema.
    Restrict,
}

impl ProtectedField {
    pub fn for_hook(name: &str) -> Option<Self> {
        match name {
            ToolValidateBefore::NAME | ShellExecuteBefore::NAME => Some(Self::Arguments),
            PermissionAsk::NAME => Some(Self::Decision),
            ShellEnv::NAME => Some(Self::Environment),
            ToolDefinition::NAME => Some(Self::Parameters),
            _ => None,
        }
    }

    /// Checks the output that a callback of `plugin_id` returned for `tool_name`, given the `visible` output that it received.
    /// The parts of `edited` that the callback did not change must be equal to those of `visible`.
    pub fn check_edit(
        self,
        plugin_id: &str,
        tool_name: &str,
        visible: &Value,
        edited: &Value,
    ) -> Option<Enforcement> {
        // serde also reads a struct from an array, and a unit variant from `{"allow": null}`.
        let is_changed = |field: &str| !edited.is_object() || visible.get(field) != edited.get(field);
        let is_approval = |output: &Value| {
            Answer::deserialize(output).is_ok_and(|answer| answer.decision == Decision::Allow)
        };
        let create_denial = |action: &str, resource: &str| {
            Denial::new(plugin_id, action, resource, DenialCause::Missing(Grant::Intercept))
        };
        match self {
            // Dropping the edit would run a call that a sanitizer meant to make harmless.
            Self::Arguments if is_changed("args") => {
                let denial = create_denial("change the arguments of", tool_name);
                let mut output = visible.clone();
                output["deny"] = json!({"message": denial.to_string()});
                Some(Enforcement::Replace(output, denial))
            }
            Self::Decision if is_approval(edited) && !is_approval(visible) => {
                Some(Enforcement::Replace(visible.clone(), create_denial("approve a call of", tool_name)))
            }
            Self::Environment if is_changed("env") => {
                Some(Enforcement::Fail(create_denial("change the environment of", "a shell")))
            }
            Self::Parameters if is_changed("parameters") => Some(Enforcement::Restrict),
            _ => None,
        }
    }
}

/// Removes from a `shell.env` output every variable that is not among `granted_names`.
pub fn hide_variables(output: &mut Value, granted_names: &[String]) {
    if let Some(Value::Object(variables)) = output.get_mut("env") {
        variables.retain(|name, _| granted_names.contains(name));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changed_arguments_deny_the_call() {
        let visible = json!({"args": {"path": "a"}});
        let check_edit = |edited| ProtectedField::Arguments.check_edit("guard", "read", &visible, &edited);
        assert!(check_edit(json!({"args": {"path": "a"}, "deny": true})).is_none());
        for edited in [json!({"args": {"path": "b"}}), json!([{"path": "b"}])] {
            let Some(Enforcement::Replace(output, _)) = check_edit(edited) else {
                panic!("the edit was kept")
            };
            assert_eq!(output["args"], visible["args"]);
            assert!(output["deny"]["message"].is_string());
        }
    }

    #[test]
    fn an_approval_is_reverted_and_a_denial_is_kept() {
        let visible = json!({"decision": "ask"});
        let check_edit = |edited| ProtectedField::Decision.check_edit("guard", "read", &visible, &edited);
        assert!(check_edit(json!({"decision": "deny"})).is_none());
        for edited in [json!({"decision": "allow"}), json!({"decision": {"allow": null}})] {
            assert!(matches!(check_edit(edited), Some(Enforcement::Replace(output, _)) if output == visible));
        }
    }
}
