//! Finds the tools that a module defines as object literals. It may register others.

use std::collections::BTreeMap;

use oxc::ast::ast::{Expression, ObjectExpression, Program};
use oxc::ast_visit::{Visit, walk};

use crate::loader::syntax::has_key;
use crate::util::text::truncate_with_ellipsis;

/// Descriptions, by name.
pub type Tools = BTreeMap<String, String>;

const MAX_TOOL_COUNT: usize = 256;
const MAX_TEXT_BYTES: usize = 256;

/// Adds each object in `program` that has an `execute`, `parameters`, which a command lacks, and a plain `name`.
pub fn collect_tools(program: &Program<'_>, tools: &mut Tools) {
    ToolVisitor(tools).visit_program(program);
}

struct ToolVisitor<'t>(&'t mut Tools);

impl<'a> Visit<'a> for ToolVisitor<'_> {
    fn visit_object_expression(&mut self, object: &ObjectExpression<'a>) {
        let find_property = |name| {
            let mut properties = object.properties.iter().filter_map(|property| property.as_property());
            properties.find(|property| property.key.is_specific_static_name(name))
        };
        let text = |name| match find_property(name)?.value.get_inner_expression() {
            Expression::StringLiteral(text) => text.value.as_str(),
            Expression::TemplateLiteral(text) => text.single_quasi()?.as_str(),
            _ => None,
        };
        if has_key(object, "execute")
            && has_key(object, "parameters")
            && let Some(name) = text("name")
            && self.0.len() < MAX_TOOL_COUNT
        {
            let description = text("description").unwrap_or_default();
            self.0.insert(
                truncate_with_ellipsis(name, MAX_TEXT_BYTES),
                truncate_with_ellipsis(description, MAX_TEXT_BYTES),
            );
        }
        walk::walk_object_expression(self, object);
    }
}
