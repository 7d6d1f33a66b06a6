//! Parses the `capabilities` list, which only OpenDesk's manifests and entries have.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::types::capability::Capability;

impl<'de> Deserialize<'de> for Capability {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const DESKTOP_ONLY: [&str; 7] =
            ["agent", "browser", "channel", "account", "appearance", "registry", "locale"];
        let name = String::deserialize(deserializer)?;
        let name = name.trim();
        Self::DEFAULT_CAPABILITIES.into_iter().find(|known| known.to_string() == name).ok_or_else(|| {
            let reason =
                if DESKTOP_ONLY.contains(&name) { "needs OpenDesk's desktop app" } else { "is unknown" };
            let known = Self::DEFAULT_CAPABILITIES.map(|known| known.to_string()).join(", ");
            D::Error::custom(format!("the capability \"{name}\" {reason}; use only {known}"))
        })
    }
}
