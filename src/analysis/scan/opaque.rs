//! Finds the kinds of declaration that a module may use in ways that the scan cannot follow.
//!
//! A declaration is reported as unused only if every use of its kind is a direct call that the scan has
//! read. This relies on the names of globals and properties, which no bundler or minifier changes.

use std::collections::HashSet;

use oxc::ast::ast::{
    AssignmentExpression, CallExpression, ComputedMemberExpression, Expression, IdentifierName,
    IdentifierReference, MemberExpression, ObjectProperty, Program, StaticMemberExpression, StringLiteral,
    TemplateElement, UnaryExpression, UnaryOperator,
};
use oxc::ast_visit::{Visit, walk};
use oxc::span::Span;

use super::audit::Kind;

/// The kinds that `program` may use opaquely. `resolved_calls` has the spans of the calls that were read.
pub fn find_opaque_kinds(program: &Program<'_>, resolved_calls: &HashSet<Span>) -> HashSet<Kind> {
    let mut visitor = OpaqueUseVisitor { kinds: HashSet::new(), resolved_calls };
    visitor.visit_program(program);
    visitor.kinds
}

struct OpaqueUseVisitor<'a> {
    kinds: HashSet<Kind>,
    resolved_calls: &'a HashSet<Span>,
}

impl OpaqueUseVisitor<'_> {
    /// Records a name that occurs other than as the callee of a resolved call.
    fn add_name(&mut self, name: &str) {
        self.kinds.extend(match name {
            "fetch" | "WebSocket" | "EventSource" | "streamableHttp" | "sse" => &[Kind::Host][..],
            "secret" => &[Kind::Secret],
            "exec" | "stdio" => &[Kind::Program],
            "env" => &[Kind::Variable],
            "eval" | "getBuiltinModule" => &Kind::ALL,
            _ => &[],
        });
    }
}

fn get_property_name<'a>(member: &MemberExpression<'a>) -> Option<&'a str> {
    member.static_property_name()?.as_str()
}

fn is_literal(value: &Expression<'_>) -> bool {
    match value.get_inner_expression() {
        Expression::TemplateLiteral(template) => template.expressions.is_empty(),
        value => value.is_literal(),
    }
}

impl<'a> Visit<'a> for OpaqueUseVisitor<'_> {
    fn visit_call_expression(&mut self, call: &CallExpression<'a>) {
        let first_argument = call.arguments.first().and_then(|argument| argument.as_expression());
        if call.callee_name() == Some("registerHook") && !first_argument.is_some_and(is_literal) {
            self.kinds.insert(Kind::Contribution);
        }
        let is_resolved = self.resolved_calls.contains(&call.span);
        match call.callee.get_inner_expression() {
            Expression::Identifier(_) if is_resolved => {}
            Expression::StaticMemberExpression(member)
                if is_resolved || matches!(member.object, Expression::RegExpLiteral(_)) =>
            {
                self.visit_expression(&member.object);
            }
            callee => self.visit_expression(callee),
        }
        self.visit_arguments(&call.arguments);
    }

    fn visit_static_member_expression(&mut self, member: &StaticMemberExpression<'a>) {
        match member.object.get_inner_expression() {
            // In `process.env.NAME`, the name is a literal.
            Expression::StaticMemberExpression(env) if env.property.name == "env" => {
                self.visit_expression(&env.object)
            }
            object => self.visit_expression(object),
        }
        self.add_name(&member.property.name);
    }

    fn visit_computed_member_expression(&mut self, member: &ComputedMemberExpression<'a>) {
        let is_runtime = member.object.is_specific_id("runtime")
            || member.object.as_member_expression().and_then(get_property_name) == Some("runtime");
        if is_runtime {
            self.kinds.extend([Kind::Host, Kind::Secret, Kind::Program]);
        } else if member.object.is_specific_id("globalThis") || member.object.is_specific_id("global") {
            self.kinds.insert(Kind::Host);
        }
        walk::walk_computed_member_expression(self, member);
    }

    fn visit_assignment_expression(&mut self, assignment: &AssignmentExpression<'a>) {
        // A `URL` may no longer have the host that it was constructed with.
        let property = assignment.left.as_member_expression().and_then(get_property_name);
        if matches!(property, Some("host" | "hostname" | "port" | "href")) {
            self.kinds.insert(Kind::Host);
        }
        walk::walk_assignment_expression(self, assignment);
    }

    fn visit_object_property(&mut self, property: &ObjectProperty<'a>) {
        let is_name =
            property.key.is_specific_static_name("name") || property.key.is_specific_static_name("id");
        if is_name && !is_literal(&property.value) {
            self.kinds.insert(Kind::Contribution);
        }
        // The key defines a property, and reads none.
        self.visit_expression(&property.value);
    }

    fn visit_unary_expression(&mut self, unary: &UnaryExpression<'a>) {
        if unary.operator != UnaryOperator::Typeof || !unary.argument.is_identifier_reference() {
            walk::walk_unary_expression(self, unary);
        }
    }

    fn visit_identifier_name(&mut self, name: &IdentifierName<'a>) {
        self.add_name(&name.name);
    }

    fn visit_identifier_reference(&mut self, name: &IdentifierReference<'a>) {
        self.add_name(&name.name);
    }

    fn visit_string_literal(&mut self, text: &StringLiteral<'a>) {
        self.add_name(text.value.as_str().unwrap_or_default());
    }

    fn visit_template_element(&mut self, part: &TemplateElement<'a>) {
        self.add_name(&part.value.raw);
    }
}
