//! Stores the registrations of one instance, and rejects those that its declaration or limits forbid.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, OnceLock};

use isoplug_ops::grants::Grants;
use parking_lot::Mutex;

use super::parser::{ContributionParser, Registration};
use super::{Contribution, Name};
use crate::packages::{Declaration, Package};
use crate::protocol::host_requests::RegistrationId;
use crate::supervisor::Plugin;
use crate::types::capability::Capability;
use crate::types::secrets::Redacted;
use crate::util::error::{Error, Result, bail, error};
use crate::util::json::estimate_parsed_size;

/// The maximum parsed size of one instance's registrations. The host holds them outside the plugin's
/// memory limit.
const MAX_REGISTERED_BYTES: usize = 64 << 20;

/// The reason that a registration was rejected.
pub enum Rejection {
    /// The plugin may catch the error and continue.
    Recoverable(Error),
    /// The manifest does not list the contribution, so the instance must terminate.
    ManifestViolation(Error),
}

impl From<Error> for Rejection {
    fn from(error: Error) -> Self {
        Self::Recoverable(error)
    }
}

pub struct Registrar {
    pub package: Arc<Package>,
    pub declaration: Declaration,
    grants: OnceLock<Arc<Grants>>,
    registrations: Mutex<Registrations>,
}

#[derive(Default)]
struct Registrations {
    last_id: RegistrationId,
    /// Each contribution, with the parsed size of its JSON in bytes.
    entries: BTreeMap<RegistrationId, (Contribution, usize)>,
    names: HashSet<Name>,
    bytes: usize,
    /// Set when the instance stops serving. The entries stay listed until the next instance is
    /// active, so that calls wait and fail-closed hooks still apply.
    is_closed: bool,
}

impl Registrations {
    fn check_capacity(&self, plugin: &Plugin, bytes: usize) -> Result<()> {
        let max_count = plugin.limits.registrations;
        if self.entries.len() >= max_count || self.bytes + bytes > MAX_REGISTERED_BYTES {
            bail!(
                LimitExceeded,
                "a plugin may hold {max_count} registrations, of {MAX_REGISTERED_BYTES} bytes in all once parsed"
            );
        }
        Ok(())
    }
}

impl Registrar {
    pub fn new(package: Arc<Package>, declaration: Declaration) -> Self {
        Self { package, declaration, grants: OnceLock::new(), registrations: Mutex::default() }
    }

    fn create_parser<'a>(&'a self, plugin: &'a Plugin) -> ContributionParser<'a> {
        ContributionParser {
            id: self.declaration.id.as_deref().unwrap_or_default(),
            package: &self.package,
            failure_mode: self.declaration.failure_mode.unwrap_or_default(),
            grants: self.grants.get_or_init(|| {
                plugin.load.resolve_grants(&self.package, &self.declaration, &plugin.workspace()).into()
            }),
            hooks: &plugin.config.hooks,
            approval_mode: plugin.config.approval_mode,
        }
    }

    /// Parses the registration `json`. If redaction changed it, the MCP clients of the contribution
    /// connect with the credentials in `unredacted_json`.
    pub fn parse_registration(
        &self,
        plugin: &Plugin,
        json: &Redacted<String>,
        unredacted_json: Option<&str>,
    ) -> Result<Contribution, Rejection> {
        let contribution = self.parse_json(plugin, json)?;
        if let Some(unredacted_json) = unredacted_json
            && !contribution.mcp_clients().is_empty()
            && let Ok(unredacted) = self.parse_json(plugin, unredacted_json)
        {
            for (client, unredacted) in contribution.mcp_clients().iter().zip(unredacted.mcp_clients()) {
                client.set_unredacted_transport(unredacted.definition.transport.clone());
            }
        }
        Ok(contribution)
    }

    fn parse_json(&self, plugin: &Plugin, json: &str) -> Result<Contribution, Rejection> {
        self.registrations.lock().check_capacity(plugin, estimate_parsed_size(json.as_bytes()))?;
        let registration: Registration = crate::util::json::from_str(json)
            .map_err(|error| error!(InvalidPlugin, "the registration cannot be read: {error}"))?;
        let (kind, json) = registration.as_parts();
        if let Some(listing) = &self.declaration.allowlist {
            let result = listing.check_name(kind, json["name"].as_str().unwrap_or_default());
            result.map_err(|message| Rejection::ManifestViolation(error!(InvalidPlugin, "{message}")))?;
        }
        self.require_capability(kind)?;
        Ok(self
            .create_parser(plugin)
            .parse(&registration)
            .map_err(|message| error!(InvalidPlugin, "{message}"))?)
    }

    pub fn list_static_contributions(&self, plugin: &Plugin) -> Vec<Contribution> {
        self.create_parser(plugin).list_static_contributions().collect()
    }

    fn require_capability(&self, capability: Capability) -> Result<()> {
        if self.declaration.capabilities().contains(&capability) {
            return Ok(());
        }
        bail!(
            InvalidPlugin,
            "plugin.capability_not_declared:{capability}: add \"{capability}\" to the plugin's \
             capabilities; a list in the entry replaces the manifest's"
        )
    }

    pub fn add(&self, plugin: &Plugin, contribution: Contribution, bytes: usize) -> Result<RegistrationId> {
        let descriptor = contribution.to_descriptor();
        let kind = descriptor.capability();
        self.require_capability(kind)?;
        let mut registrations = self.registrations.lock();
        if registrations.is_closed {
            bail!(Unavailable, "the plugin is being stopped");
        }
        registrations.check_capacity(plugin, bytes)?;
        if let Some(name) = descriptor.unique_name() {
            let create_conflict_error = |owner: &str| {
                error!(
                    Conflict,
                    "plugin.{kind}_name_conflict: the {name} is already used by {owner}; rename one"
                )
            };
            if registrations.names.contains(&name) {
                return Err(create_conflict_error("this plugin"));
            } else if kind == Capability::Tool && plugin.config.reserved_tool_names.contains(&name.text) {
                return Err(create_conflict_error("the agent"));
            }
            plugin
                .plugin_table()?
                .reserve_name(&name, plugin)
                .map_err(|holder| create_conflict_error(&format!("plugin \"{holder}\"")))?;
            registrations.names.insert(name);
        }
        registrations.last_id += 1;
        registrations.bytes += bytes;
        let id = registrations.last_id;
        registrations.entries.insert(id, (contribution, bytes));
        Ok(id)
    }

    /// Removes the registration `id`. Returns `None` if `id` is unknown or the registrar is closed.
    pub fn remove(&self, id: RegistrationId) -> Option<Contribution> {
        let mut registrations = self.registrations.lock();
        if registrations.is_closed {
            return None;
        }
        let (contribution, bytes) = registrations.entries.remove(&id)?;
        registrations.bytes -= bytes;
        if let Some(name) = contribution.to_descriptor().unique_name() {
            registrations.names.remove(&name);
        }
        Some(contribution)
    }

    pub fn close(&self) {
        self.registrations.lock().is_closed = true;
    }

    /// Calls `action` with the registered names, while registration is locked.
    pub fn with_names(&self, action: impl FnOnce(&HashSet<Name>)) {
        action(&self.registrations.lock().names);
    }

    /// Returns the contributions in registration order.
    pub fn list_contributions(&self) -> Vec<Contribution> {
        self.registrations.lock().entries.values().map(|(contribution, _)| contribution.clone()).collect()
    }
}
