//! The files of a new OpenDesk plugin.

use crate::formats::scaffold::{Kind, Scaffold};
use crate::formats::templates::{Template, base_templates, module_templates, template};

/// Returns `None` if the format does not support `scaffold.kind`.
pub fn list_templates(scaffold: &Scaffold) -> Option<Vec<Template>> {
    let entry_name = scaffold.entry_name();
    Some(match scaffold.kind {
        Kind::Tool => module_templates!("opendesk", "tool", "opendesk.plugin.json", entry_name),
        Kind::Hook => module_templates!("opendesk", "hook", "opendesk.plugin.json", entry_name),
        Kind::Hybrid => {
            let mut templates = module_templates!("opendesk", "hybrid", "opendesk.plugin.json", entry_name);
            templates.push(("skills/welcome/SKILL.md", template!("opendesk/hybrid/skills/welcome/SKILL.md")));
            templates
        }
        Kind::View => return None,
    })
}
