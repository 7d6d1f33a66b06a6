//! Commands, and the skills that a user may load, as MCP prompts.

use rmcp::model::{GetPromptRequestParams, GetPromptResult, Prompt, PromptArgument, PromptMessage, Role};
use serde_json::Value;

use super::tools::SKILL_TOOL;
use crate::engine::Scope;
use crate::types::commands::CommandSpec;
use crate::types::skills::Skill;
use crate::util::error::{Result, bail};

/// The one argument of every prompt: the text after the prompt's name.
const ARGUMENT_NAME: &str = "args";

pub fn list_prompts(scope: &Scope) -> Vec<Prompt> {
    let create_prompt = |name: String, description: String, hint: String| {
        let argument = PromptArgument::new(ARGUMENT_NAME).with_description(hint).with_required(false);
        Prompt::new(name, Some(description), Some(vec![argument]))
    };
    let commands = scope.commands();
    let mut skills = scope.skills();
    skills.retain(|skill| is_prompt(skill, &commands));
    let commands = commands.into_iter().map(|CommandSpec { name, description, usage, .. }| {
        create_prompt(name, description, usage.unwrap_or_else(|| "The command's text".into()))
    });
    let skills =
        skills.into_iter().map(|skill| create_prompt(skill.name, skill.description, "The task".into()));
    commands.chain(skills).collect()
}

/// Whether `skill` is listed as a prompt. A command with the same name takes precedence.
fn is_prompt(skill: &Skill, commands: &[CommandSpec]) -> bool {
    skill.user_invocable && commands.iter().all(|command| command.name != skill.name)
}

/// The id of the plugin that has the command or skill `name`.
pub fn find_plugin_id(scope: &Scope, name: &str) -> Option<String> {
    let registry = scope.registry();
    registry.commands.find_plugin_id(name).or_else(|| registry.skills.find_plugin_id(name))
}

pub async fn get_prompt(scope: &Scope, request: GetPromptRequestParams) -> Result<GetPromptResult> {
    let name = request.name;
    let mut arguments = request.arguments.unwrap_or_default();
    let argument_text = match (arguments.remove(ARGUMENT_NAME), arguments.is_empty()) {
        (None, true) => String::new(),
        (Some(Value::String(text)), true) => text,
        _ => bail!(InvalidInput, "a prompt takes one argument, the text \"{ARGUMENT_NAME}\""),
    };
    let (texts, description) = if scope.skill(&name).is_ok_and(|skill| is_prompt(&skill, &scope.commands())) {
        let skill = scope.load_skill(&name).await?;
        let task = Some(argument_text).filter(|task| !task.is_empty());
        ([format_instructions(&skill)].into_iter().chain(task).collect(), Some(skill.description))
    } else {
        let output = scope.run_command(&name, &argument_text).await?;
        (vec![output.text], output.title)
    };
    let mut prompt = GetPromptResult::new(
        texts.into_iter().map(|text| PromptMessage::new_text(Role::User, text)).collect(),
    );
    prompt.description = description;
    Ok(prompt)
}

/// The body of a loaded skill, and instructions for calling its private tools.
pub fn format_instructions(Skill { name, body, tools, .. }: &Skill) -> String {
    if tools.is_empty() {
        return body.clone();
    }
    let tools = serde_json::json!(tools);
    format!("{body}\n\nCall these tools through {SKILL_TOOL}, with \"skill\": \"{name}\":\n{tools}\n")
}
