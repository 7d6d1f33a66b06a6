//! The extension points in an agent's work at which plugins' callbacks run.
//!
//! Each hook is a type that names an input and an output. [`Scope::run_hook`](crate::Scope::run_hook)
//! passes the output through every listening callback in turn. The call's task id, call id and
//! workspace are added to the input, so the input types leave them out.

pub use crate::types::hooks::{
    Answer, Arguments, ChatHeaders, ChatParams, ChatRequest, Conversation, Definition, Deny, Environment,
    Gate, Headers, Hook, ListedSkill, Message, Model, Nothing, Operation, Outcome, Params, PermissionAsk,
    Provider, ReasoningEffort, Shell, ShellCommand, ShellEnv, ShellExecuteAfter, ShellExecuteBefore,
    SkillInstall, SkillInstallAfter, SkillInstallBefore, SkillList, SkillListAfter, SkillLoad,
    SkillLoadAfter, SkillLoadBefore, Status, TaskReview, ToolCall, ToolDefinition, ToolExecuteAfter,
    ToolExecuteBefore, ToolIdentity, ToolValidateBefore, TurnEvent, Usage, Veto,
};
