//! The `params` of a call to a backend's method, which are the same for a program and a module.

use chrono::{SecondsFormat, TimeDelta, Utc};
use serde_json::{Value, json};

use crate::packages::Invocation;

pub fn encode_params(invocation: Invocation<'_>) -> Value {
    let Invocation { arguments, workspace_id, workspace_directory, .. } = invocation;
    let mut root = json!({"id": workspace_id});
    if invocation.exposes_workspace_path {
        root["path"] = workspace_directory.to_string_lossy().into();
    }
    let (mut params, workspace) = match invocation.view_session {
        Some(session) => (json!({"sessionId": session, "params": arguments}), root),
        None => {
            root["label"] = workspace_directory.file_name().unwrap_or_default().to_string_lossy().into();
            (json!({"arguments": arguments}), json!({"id": workspace_id, "roots": [root]}))
        }
    };
    // A deadline is at most some centuries away, so neither the conversion nor the sum can overflow.
    let deadline = Utc::now() + TimeDelta::from_std(invocation.deadline.remaining()).unwrap_or_default();
    params["invocationId"] = format!("invoke-{}", uuid::Uuid::new_v4().simple()).into();
    params["scope"] = json!({"kind": "workspace", "workspaceId": workspace_id, "workspace": workspace});
    params["deadline"] = deadline.to_rfc3339_opts(SecondsFormat::Millis, true).into();
    params["config"] = invocation.settings.into();
    normalize_integers(&mut params);
    params
}

/// Rewrites `5.0` as `5`. JSON Schema accepts both as an integer, but Go's decoder rejects the first.
fn normalize_integers(value: &mut Value) {
    const MAX_EXACT_INTEGER: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    match value {
        Value::Array(items) => items.iter_mut().for_each(normalize_integers),
        Value::Object(fields) => fields.values_mut().for_each(normalize_integers),
        _ => {
            if let Some(number) = value.as_f64()
                && number.fract() == 0.0
                && number.abs() < MAX_EXACT_INTEGER
            {
                *value = (number as i64).into();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::util::time::Timestamp;

    fn encode_call(view_session: Option<&str>, exposes_workspace_path: bool) -> Value {
        encode_params(Invocation {
            arguments: &json!({"count": 5.0, "ratio": 0.5, "large": 1e300}),
            view_session,
            workspace_id: "w",
            workspace_directory: Path::new("/home/project"),
            exposes_workspace_path,
            deadline: Timestamp::now(),
            settings: serde_json::Map::new(),
        })
    }

    #[test]
    fn tool_call_has_integer_arguments_and_hides_the_workspace_path() {
        let params = encode_call(None, false);
        assert_eq!(params["arguments"], json!({"count": 5, "ratio": 0.5, "large": 1e300}));
        assert_eq!(
            params["scope"]["workspace"],
            json!({"id": "w", "roots": [{"id": "w", "label": "project"}]})
        );
    }

    #[test]
    fn view_call_has_its_session() {
        let params = encode_call(Some("s"), true);
        assert_eq!(params["sessionId"], "s");
        assert_eq!(params["scope"]["workspace"], json!({"id": "w", "path": "/home/project"}));
    }
}
