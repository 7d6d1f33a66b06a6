//! A manifest's list of the exact names that its plugin may register.

use std::collections::HashSet;

use crate::types::capability::Capability;

/// If a plugin has an allowlist and registers any other name, its activation fails.
#[derive(Clone, Debug, Default)]
pub struct ContributionAllowlist(Vec<AllowedNames>);

#[derive(Clone, Debug)]
struct AllowedNames {
    kind: Capability,
    /// The manifest field that lists the names.
    field: String,
    names: HashSet<String>,
}

impl ContributionAllowlist {
    pub(crate) fn allow_names(&mut self, kind: Capability, field: String, names: Vec<String>) {
        self.0.push(AllowedNames { kind, field, names: names.into_iter().collect() });
    }

    /// The kinds of which any name is listed.
    pub(crate) fn list_capabilities(&self) -> Vec<Capability> {
        self.0.iter().filter(|list| !list.names.is_empty()).map(|list| list.kind).collect()
    }

    /// Every name, sorted within its kind.
    pub fn names(&self) -> impl Iterator<Item = (Capability, &String)> {
        self.0.iter().flat_map(|list| {
            std::collections::BTreeSet::from_iter(&list.names).into_iter().map(|name| (list.kind, name))
        })
    }

    pub fn check_name(&self, kind: Capability, name: &str) -> Result<(), String> {
        let field = match self.0.iter().find(|list| list.kind == kind) {
            Some(list) if list.names.contains(name) => return Ok(()),
            Some(list) => &list.field,
            None => "the manifest",
        };
        Err(format!(
            "the {kind} \"{name:.128}\" is not listed in {field}, so all registrations of the plugin \
             are discarded; list the {kind}, or do not register it"
        ))
    }
}
