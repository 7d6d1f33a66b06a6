//! `isoplug list`, `uninstall`, `verify` and `logs`

use isoplug::store::{Data, Enabled, Installed, Store, Unmanaged};
use isoplug::{Engine, ErrorKind};
use serde_json::json;

use super::review::format_title;
use crate::output::{self, join_lines};

/// Prints the title of `plugin` and where it is enabled. The text form starts with `prefix`.
pub fn print_plugin(prefix: &str, plugin: &Installed, json: bool) -> anyhow::Result<bool> {
    if json {
        output::print_json(&json!({"plugin": plugin}))?;
    } else {
        output::print_text(&format!(
            "{prefix}{}: {}",
            format_title(&plugin.review),
            format_enabled(&plugin.enabled)
        ))?;
    }
    Ok(true)
}

fn format_enabled(Enabled { everywhere, workspaces, .. }: &Enabled) -> String {
    let workspaces: Vec<_> = workspaces.iter().map(|path| path.display().to_string()).collect();
    match (everywhere, workspaces.is_empty()) {
        (true, _) => "enabled".into(),
        (false, true) => "disabled".into(),
        (false, false) => format!("enabled in {}", workspaces.join(", ")),
    }
}

pub async fn list_plugins(engine: &Engine, json: bool) -> anyhow::Result<bool> {
    let store = engine.store();
    let plugins = store.plugins().await?;
    let unmanaged = store.unmanaged().await?;
    let pending = store.pending().await?;
    if json {
        output::print_json(&json!({"plugins": plugins, "unmanaged": unmanaged, "pending": pending}))?;
        return Ok(true);
    }
    let mut rows = Vec::new();
    for Installed { review, enabled, source, failed_update, .. } in &plugins {
        let state = if enabled.everywhere {
            "enabled"
        } else if enabled.covers(engine.workspace()) {
            "enabled here"
        } else if enabled.workspaces.is_empty() {
            "disabled"
        } else {
            "disabled here"
        };
        rows.push((format_title(review), state, source.to_string()));
        if let Some(error) = failed_update {
            rows.push((String::new(), "", format!("the last update failed: {error}")));
        }
    }
    rows.extend(
        unmanaged
            .iter()
            .map(|Unmanaged { id, path, .. }| (id.clone(), "unmanaged", path.display().to_string())),
    );
    rows.extend(pending.iter().map(|stage| (format_title(&stage.review), "staged", stage.id.clone())));
    let width = rows.iter().map(|(name, ..)| name.chars().count()).max().unwrap_or_default().min(48);
    for (name, state, detail) in &rows {
        output::print_text(&format!("{name:<width$}  {state:<13}  {}", join_lines(detail)))?;
    }
    if rows.is_empty() {
        output::print_text("No plugins are installed. Add one with: isoplug install SOURCE")?;
    }
    Ok(true)
}

pub async fn uninstall_plugin(store: &Store, id: &str, data: Data, json: bool) -> anyhow::Result<bool> {
    store.uninstall(id, data).await?;
    match data {
        _ if json => output::print_json(&json!({"uninstalled": id, "dataRemoved": data == Data::Remove}))?,
        Data::Remove => output::print_text(&format!("Uninstalled {id}, and deleted its data"))?,
        Data::Keep => {
            output::print_text(&format!("Uninstalled {id}. Its data is kept; --remove-data deletes that"))?
        }
    }
    Ok(true)
}

pub async fn verify_plugins(store: &Store, mut ids: Vec<String>, json: bool) -> anyhow::Result<bool> {
    let installed: Vec<_> = store.plugins().await?.into_iter().map(|plugin| plugin.review.id).collect();
    let mut unmanaged: Vec<_> = store.unmanaged().await?.into_iter().map(|plugin| plugin.id).collect();
    unmanaged.retain(|id| !installed.contains(id));
    if ids.is_empty() {
        ids = [installed, unmanaged.clone()].concat();
    }
    let mut results = Vec::new();
    let mut are_all_verified = true;
    for id in ids {
        let (integrity, error) = match store.verify(&id).await {
            Ok(()) => ("verified", None),
            Err(_) if unmanaged.contains(&id) => ("unmanaged", None),
            Err(mismatch) if mismatch.kind() == ErrorKind::InvalidPlugin => ("mismatch", Some(mismatch)),
            Err(error) => return Err(error.into()),
        };
        are_all_verified &= error.is_none();
        if !json {
            output::print_text(&format!("{id}: {integrity}"))?;
            if let Some(error) = &error {
                output::log_engine_error(error);
            }
        }
        results.push(json!({"id": id, "integrity": integrity, "error": error}));
    }
    if json {
        output::print_json(&json!({"verified": are_all_verified, "plugins": results}))?;
    }
    Ok(are_all_verified)
}

pub async fn print_log(
    engine: &Engine,
    id: &str,
    line_count: Option<usize>,
    json: bool,
) -> anyhow::Result<bool> {
    let log = engine.log_file(id).tail()?;
    if log.is_empty() && engine.store().unmanaged().await?.iter().all(|plugin| plugin.id != id) {
        // Fail for an unknown `id`, as empty output would hide a misspelling.
        engine.store().plugin(id).await?;
    }
    let lines: Vec<_> = log.lines().collect();
    let lines = &lines[line_count.map_or(0, |count| lines.len().saturating_sub(count))..];
    if json {
        output::print_json(&json!({"lines": lines}))?;
    } else if !lines.is_empty() {
        output::print_text(&lines.join("\n"))?;
    }
    Ok(true)
}
