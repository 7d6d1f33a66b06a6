//! Hooks on skills. The engine runs the two load hooks for plugins' skills; the agent runs them
//! for its own, and runs the rest.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Nothing, deserialize_lenient_text, hook};

hook! {
    /// may deny loading a skill.
    SkillLoadBefore("skill.load.before"): SkillLoad => Gate {
        fn is_final(gate: &Gate) -> bool {
            gate.operation == Operation::Deny
        }
    }
}

hook! {
    /// a skill was loaded.
    SkillLoadAfter("skill.load.after"): SkillLoad => Nothing { const GATES: bool = false; }
}

hook! {
    /// may deny installing a skill.
    SkillInstallBefore("skill.install.before"): SkillInstall => Gate {
        fn is_final(gate: &Gate) -> bool {
            SkillLoadBefore::is_final(gate)
        }
    }
}

hook! {
    /// a skill was installed.
    SkillInstallAfter("skill.install.after"): SkillInstall => Nothing { const GATES: bool = false; }
}

hook! {
    /// the user's skills were listed.
    SkillListAfter("skill.list.after"): SkillList => Nothing { const GATES: bool = false; }
}

/// A skill that is being loaded.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SkillLoad {
    /// The group that the skill belongs to. Plugins' skills are in `pluginMgr`.
    pub bundle_name: String,
    /// The skill's name.
    pub skill_name: String,
    /// The skill's directory.
    pub skill_directory: Option<PathBuf>,
    /// The skill's source: `installed`, `config`, `mounted`, `builtin` or `plugin`.
    pub source: Option<String>,
    /// The skill's frontmatter fields.
    pub frontmatter: Map<String, Value>,
}

/// A skill that is being installed.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SkillInstall {
    /// The type of the source: `directory`, `zip`, `url` or `registry`.
    pub source: String,
    /// The path of the source directory or archive.
    pub path: Option<PathBuf>,
    /// The URL of the source.
    pub url: Option<String>,
    /// The skill's relative path within the source.
    pub skill_rel_path: Option<String>,
    /// Whether the installation replaces a skill of the same name.
    pub force: Option<bool>,
    /// The name that the user chose for the skill.
    pub custom_name: Option<String>,
    /// The skill's final name, once it is installed.
    pub skill_name: Option<String>,
}

/// The input of [`SkillListAfter`].
#[derive(Clone, Debug, Default, Serialize)]
pub struct SkillList {
    /// The user's skills.
    pub skills: Vec<ListedSkill>,
}

/// One of the user's skills.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ListedSkill {
    /// The skill's name.
    pub name: String,
    /// The skill's directory.
    pub directory: PathBuf,
    /// The skill's source: `installed`, `config` or `mounted`.
    pub source: String,
    /// Whether the skill is enabled.
    pub enabled: bool,
}

/// The decision whether an operation on a skill may proceed.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    /// The decision. The default is [`Operation::Allow`].
    pub operation: Operation,
    /// The reason for the decision.
    #[serde(default, deserialize_with = "deserialize_lenient_text")]
    pub message: Option<String>,
    /// Additional data that the callback passes to the agent.
    pub metadata: Option<Value>,
}

/// The decision of a [`Gate`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    /// The operation may proceed.
    #[default]
    Allow,
    /// The operation is denied.
    Deny,
}
