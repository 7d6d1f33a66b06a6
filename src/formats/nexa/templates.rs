//! The files of a new Nexa plugin.

use crate::formats::scaffold::{Kind, Scaffold};
use crate::formats::templates::{Template, base_templates, module_templates, template};

/// Returns `None` if the format does not support `scaffold.kind`.
pub fn list_templates(scaffold: &Scaffold) -> Option<Vec<Template>> {
    let entry_name = scaffold.entry_name();
    Some(match scaffold.kind {
        Kind::Tool => module_templates!("nexa", "tool", "nexa.plugin.json", entry_name),
        Kind::Hook => module_templates!("nexa", "hook", "nexa.plugin.json", entry_name),
        Kind::Hybrid => module_templates!("nexa", "hybrid", "nexa.plugin.json", entry_name),
        Kind::View => return None,
    })
}
