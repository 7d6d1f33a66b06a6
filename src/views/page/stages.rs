//! A pending stage, with the grants and the options that would apply to it in this scope.

use std::path::Path;

use isoplug_ops::grants::Grants;
use serde_json::{Value, json};

use super::forms;
use super::requests::PageController;
use crate::store::{Entry, Stage};

/// The `Stage` of `js/views/page/types.d.ts`.
pub fn describe_stage(controller: &PageController, stage: &Stage) -> Value {
    let scope = &controller.scope;
    let id = &stage.review.id;
    let requested = &stage.review.grants;
    let load = scope.store().resolve_load(id);
    // A review represents the workspace as `.`, and a `Load` as its real path.
    let placeholder = Path::new(".");
    let workspace = scope.workspace();
    let approved = requested.difference(&stage.revoked_grants).union(&stage.extra_grants);
    let effective = replace_path(
        load.adjust_grants(&replace_path(approved, placeholder, workspace)),
        workspace,
        placeholder,
    );

    let revoked = requested.difference(&effective);
    let granted = requested.difference(&revoked);
    let additional = effective.difference(&granted);
    let host_grants =
        additional.difference(&replace_path(stage.extra_grants.clone(), workspace, placeholder));
    let revoked = Entry::of_grants(&revoked);

    let mut stage = stage.clone();
    stage.kept_secrets.retain(|key| effective.secrets.contains(key));
    if let Some(changes) = &mut stage.changes {
        changes.added.retain(|entry| !revoked.contains(entry));
    }
    let mut description = json!(stage);
    description["source"] = stage.source.to_string().into();
    description["grants"] = json!(Entry::of_grants(&granted));
    description["extraGrants"] = json!(Entry::of_grants(&additional.difference(&host_grants)));
    description["hostGrants"] = json!(Entry::of_grants(&host_grants));
    description["revokedGrants"] = json!(revoked);
    description["overrides"] = forms::get_overrides(scope, id, &load).into();
    description["shadowedBy"] =
        json!(controller.find_unmanaged(id).map(|info| info.path.display().to_string()));
    if let Some(changes) = &stage.changes {
        description["changes"]["previousSource"] = changes.previous_source.to_string().into();
    }
    description
}

fn replace_path(mut grants: Grants, from: &Path, to: &Path) -> Grants {
    for path in grants.read.iter_mut().chain(&mut grants.write).filter(|path| *path == from) {
        *path = to.to_owned();
    }
    grants
}
