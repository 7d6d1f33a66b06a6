//! Finds the registrations of hooks whose edits need the `intercept` grant.

use oxc::ast::ast::{
    AssignmentExpression, CallExpression, Expression, Program, StringLiteral, TemplateElement,
    UnaryExpression, UnaryOperator,
};
use oxc::ast_visit::{Visit, walk};

use crate::analysis::imports::get_literal_prefix;

const SHELL_ENV: &str = "shell.env";
const INTERCEPT_HOOKS: [&str; 4] =
    ["tool.validate.before", "shell.execute.before", "permission.ask", SHELL_ENV];

/// A call of `on` that registers one of those hooks.
pub struct Interception {
    pub hook: &'static str,
    pub offset: u32,
    /// False for a callback that visibly does no more than observe and deny.
    pub may_edit: bool,
}

#[derive(Default)]
pub struct HookUses {
    pub interceptions: Vec<Interception>,
    /// The first of those hooks that any string names.
    pub named_hook: Option<&'static str>,
    /// The offset of a call of `hooks.on` with a computed name.
    pub computed_offset: Option<u32>,
}

impl HookUses {
    pub fn find(program: &Program<'_>) -> Self {
        let mut uses = Self::default();
        uses.visit_program(program);
        if let Some((hook, offset)) = uses.named_hook.zip(uses.computed_offset) {
            uses.interceptions.push(Interception { hook, offset, may_edit: true });
        }
        uses
    }
}

fn find_hook(name: &str) -> Option<&'static str> {
    INTERCEPT_HOOKS.into_iter().find(|hook| *hook == name)
}

impl<'a> Visit<'a> for HookUses {
    fn visit_call_expression(&mut self, call: &CallExpression<'a>) {
        let get_argument = |index: usize| call.arguments.get(index)?.as_expression();
        if let Some((name, callback)) = get_argument(0).zip(get_argument(1)) {
            // A minifier may rename a destructured `on`.
            let may_register = call.callee.is_identifier_reference() || call.callee_name() == Some("on");
            match get_literal_prefix(name) {
                (name, true)
                    if let Some(hook) =
                        find_hook(name).filter(|_| may_register && !callback.is_literal()) =>
                {
                    let may_edit = hook == SHELL_ENV || may_edit(callback);
                    self.interceptions.push(Interception { hook, offset: call.span.start, may_edit });
                }
                (_, false) if is_hook_registration(call) => self.computed_offset = Some(call.span.start),
                _ => {}
            }
        }
        walk::walk_call_expression(self, call);
    }

    fn visit_string_literal(&mut self, text: &StringLiteral<'a>) {
        self.named_hook = self.named_hook.or(text.value.as_str().and_then(find_hook));
    }

    fn visit_template_element(&mut self, part: &TemplateElement<'a>) {
        self.named_hook = self.named_hook.or(find_hook(&part.value.raw));
    }
}

fn is_hook_registration(call: &CallExpression<'_>) -> bool {
    let Some(member) = call.callee.get_inner_expression().as_member_expression() else { return false };
    let owner = member.object().get_inner_expression();
    let is_hooks = owner.is_specific_id("hooks")
        || owner
            .as_member_expression()
            .and_then(|owner| owner.static_property_name())
            .is_some_and(|name| name == "hooks");
    is_hooks && call.callee_name() == Some("on")
}

fn may_edit(callback: &Expression<'_>) -> bool {
    let mut finder = EditFinder { has_edit: !callback.get_inner_expression().is_function() };
    finder.visit_expression(callback);
    finder.has_edit
}

/// Looks for a change of any property, other than one that denies.
struct EditFinder {
    has_edit: bool,
}

impl<'a> Visit<'a> for EditFinder {
    fn visit_assignment_expression(&mut self, assignment: &AssignmentExpression<'a>) {
        if let Some(target) = assignment.left.as_member_expression() {
            self.has_edit |= match target.static_property_name().and_then(|name| name.as_str()) {
                Some("deny") => false,
                Some("decision") => !matches!(get_literal_prefix(&assignment.right), ("deny" | "ask", true)),
                _ => true,
            };
        }
        walk::walk_assignment_expression(self, assignment);
    }

    fn visit_unary_expression(&mut self, unary: &UnaryExpression<'a>) {
        self.has_edit |= unary.operator == UnaryOperator::Delete;
        walk::walk_unary_expression(self, unary);
    }

    fn visit_call_expression(&mut self, call: &CallExpression<'a>) {
        self.has_edit |= matches!(call.callee_name(), Some("assign" | "push" | "unshift" | "splice"));
        walk::walk_call_expression(self, call);
    }
}
