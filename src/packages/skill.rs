//! Skills: instructions for the model, from a `SKILL.md` or from code.

use std::fs;
use std::path::Path;

use super::frontmatter::parse_skill;
use super::{PackageRoot, read_text};
use crate::types::skills::Skill;

const SKILL_FILE_NAME: &str = "SKILL.md";

const MAX_SKILL_COUNT: usize = 1024;
const MAX_TOTAL_BODY_BYTES: usize = 16 << 20;
/// Measured as JSON text. The parsed value can be many times larger.
const MAX_TOTAL_FRONTMATTER_BYTES: usize = 1 << 20;

/// The memory that the skills of one manifest use. A manifest can list the same directory many times.
#[derive(Default)]
pub(crate) struct SkillBudget {
    skill_count: usize,
    body_bytes: usize,
    frontmatter_bytes: usize,
}

impl SkillBudget {
    fn charge_skill(&mut self, skill: &Skill) -> Result<(), String> {
        self.skill_count += 1;
        self.body_bytes += skill.body.len();
        self.frontmatter_bytes += serde_json::to_vec(&skill.frontmatter).map_or(0, |json| json.len());
        let limits = [
            (self.skill_count, MAX_SKILL_COUNT, "skills"),
            (self.body_bytes, MAX_TOTAL_BODY_BYTES, "bytes of skill instructions"),
            (self.frontmatter_bytes, MAX_TOTAL_FRONTMATTER_BYTES, "bytes of skill frontmatter"),
        ];
        match limits.into_iter().find(|(used, limit, _)| used > limit) {
            Some((_, limit, unit)) => {
                Err(format!("the plugin exceeds the limit of {limit} {unit}; split the plugin"))
            }
            None => Ok(()),
        }
    }
}

/// Reads the skill in the directory at `path` or, if there is none, those in its direct subdirectories.
pub(crate) fn read_skills(
    root: &PackageRoot,
    path: &str,
    budget: &mut SkillBudget,
) -> Result<Vec<Skill>, String> {
    let directory = root.resolve(path).map_err(|error| error.to_string())?;
    let mut directories = vec![directory.clone()];
    if !directory.join(SKILL_FILE_NAME).exists() {
        let children =
            fs::read_dir(&directory).map_err(|error| format!("{path}: {error}; name a directory"))?;
        directories = children
            .flatten()
            .map(|child| child.path())
            .filter(|child| child.join(SKILL_FILE_NAME).exists())
            .collect();
        directories.sort();
    }
    if directories.is_empty() {
        return Err(format!(
            "{path} holds no skill; put a {SKILL_FILE_NAME} in that directory or in a direct subdirectory"
        ));
    }
    directories.iter().map(|directory| read_skill(root, directory, budget)).collect()
}

fn read_skill(root: &PackageRoot, directory: &Path, budget: &mut SkillBudget) -> Result<Skill, String> {
    let resolve_path = |path: &Path| root.canonicalize_within(path).map_err(|error| error.to_string());
    let real_directory = resolve_path(directory)?;
    let file = resolve_path(&directory.join(SKILL_FILE_NAME))?;
    let text = read_text(&file).map_err(|error| error.to_string())?;
    let skill = parse_skill(&text)
        .and_then(|(frontmatter, body)| Skill::new(frontmatter, body, Some(real_directory)));
    let skill = skill.map_err(|error| format!("{}: {error}", file.display()))?;
    budget.charge_skill(&skill)?;
    Ok(skill)
}
