//! The standard hooks, with their inputs and outputs.

mod chat;
mod skills;
mod tools;
mod turn;

use std::collections::HashMap;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::util::json::from_json;
pub use chat::*;
pub use skills::*;
pub use tools::*;
pub use turn::*;

/// An extension point at which plugins' callbacks run. An agent declares its own with
/// [`Builder::hook`](crate::Builder::hook).
///
/// ```
/// # use isoplug::hooks::Hook;
/// #[derive(Default, serde::Serialize, serde::Deserialize)]
/// struct Prompt { text: String }
///
/// struct SystemPrompt;
/// impl Hook for SystemPrompt {
///     const NAME: &str = "prompt.system";
///     type Input = ();
///     type Output = Prompt;
/// }
/// ```
pub trait Hook: 'static {
    /// The name that plugins pass to `ctx.hooks.on`.
    const NAME: &'static str;

    /// Whether the failure of a fail-closed callback denies the operation. The default is `true`. If it is
    /// `false`, such a failure rolls back the chain's edits instead, except those of other plugins'
    /// fail-closed callbacks.
    const GATES: bool = true;

    /// Whether an output can be [final](Self::is_final). If so, a final output counts even when its
    /// callback then fails. Default: [`Hook::GATES`].
    const MAY_DENY: bool = Self::GATES;

    /// Whether plugins' secrets in the output reach the agent unredacted. The default is `false`. Later
    /// callbacks still receive them redacted, and a field that a later callback changes stays redacted.
    const CARRIES_CREDENTIALS: bool = false;

    /// The value that callbacks read. It must serialize as a struct, a map or `()`.
    type Input: Serialize + Sync;

    /// The value that callbacks edit. It must serialize as a struct or a map. A callback whose output does
    /// not deserialize has failed.
    type Output: Serialize + DeserializeOwned + Default + Send;

    /// Validates a callback's output after it is deserialized. An error makes the callback count as failed.
    /// By default, every output is valid.
    fn check(_output: &Self::Output) -> Result<(), String> {
        Ok(())
    }

    /// Returns whether the output ends the chain, as a denial does. By default, no output does.
    fn is_final(_output: &Self::Output) -> bool {
        false
    }
}

/// The output of a hook that only observes.
#[derive(Clone, Copy, Debug, Default, Serialize, serde::Deserialize)]
pub struct Nothing {}

/// The rules that the hooks of all [`TurnEvent`]s share.
enum Observation {}

impl Hook for Observation {
    const NAME: &'static str = "turn";
    const GATES: bool = false;
    type Input = TurnEvent;
    type Output = Nothing;
}

/// A [`Hook`] without its types, for callers that have only its name.
#[derive(Clone, Copy)]
pub(crate) struct Rules {
    pub is_gating: bool,
    pub may_deny: bool,
    pub carries_credentials: bool,
    pub default_output: fn() -> Value,
    /// Validates an output, and returns whether it is final.
    pub check_output: fn(&Value) -> Result<bool, String>,
}

/// The hooks that an engine knows.
pub(crate) struct Catalog(HashMap<&'static str, Rules>);

impl Catalog {
    pub fn add<H: Hook>(&mut self) {
        self.add_with_name::<H>(H::NAME);
    }

    fn add_with_name<H: Hook>(&mut self, name: &'static str) {
        let rules = Rules {
            is_gating: H::GATES,
            may_deny: H::MAY_DENY,
            carries_credentials: H::CARRIES_CREDENTIALS,
            default_output: || serde_json::to_value(H::Output::default()).unwrap_or_default(),
            check_output: |json| {
                from_json(json).and_then(|output| H::check(&output).map(|()| H::is_final(&output)))
            },
        };
        self.0.insert(name, rules);
    }

    /// Returns the rules of the hook `name`, or a message that lists the known hooks.
    pub fn get(&self, name: &str) -> Result<Rules, String> {
        self.0.get(name).copied().ok_or_else(|| {
            let mut names: Vec<_> = self.0.keys().copied().collect();
            names.sort_unstable();
            format!("there is no such hook; use one of {}", names.join(", "))
        })
    }
}

impl Default for Catalog {
    fn default() -> Self {
        let standard_hooks = [
            Self::add::<ChatHeaders>,
            Self::add::<ChatParams>,
            Self::add::<TaskReview>,
            Self::add::<SkillLoadBefore>,
            Self::add::<SkillLoadAfter>,
            Self::add::<SkillListAfter>,
            Self::add::<SkillInstallBefore>,
            Self::add::<SkillInstallAfter>,
            Self::add::<PermissionAsk>,
            Self::add::<ShellEnv>,
            Self::add::<ShellExecuteBefore>,
            Self::add::<ShellExecuteAfter>,
            Self::add::<ToolDefinition>,
            Self::add::<ToolValidateBefore>,
            Self::add::<ToolExecuteBefore>,
            Self::add::<ToolExecuteAfter>,
        ];
        let mut catalog = Self(HashMap::new());
        for add_hook in standard_hooks {
            add_hook(&mut catalog);
        }
        for name in TurnEvent::NAMES {
            catalog.add_with_name::<Observation>(name);
        }
        catalog
    }
}

/// Declares a standard hook: its type, name, input, output, and any overrides of [`Hook`].
macro_rules! hook {
    ($(#[$doc:meta])* $hook:ident($name:literal): $input:ty => $output:ty { $($overrides:tt)* }) => {
        #[doc = concat!("`", $name, "`:")]
        $(#[$doc])*
        #[derive(Debug)]
        pub enum $hook {}

        impl $crate::types::hooks::Hook for $hook {
            const NAME: &'static str = $name;
            type Input = $input;
            type Output = $output;
            $($overrides)*
        }
    };
}

/// Deserializes any JSON value as text, so that a denial with a malformed message still denies.
fn deserialize_lenient_text<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<String>, D::Error> {
    Ok(match serde::Deserialize::deserialize(deserializer)? {
        Value::Null => None,
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    })
}

use hook;
