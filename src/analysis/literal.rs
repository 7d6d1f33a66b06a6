//! Reads the literal fields of the plugin object in an entry module.
//!
//! Code can mislead this. That is harmless, as a plugin gets only what was read here and approved.

use std::collections::HashMap;
use std::path::Path;

use oxc::allocator::Allocator;
use oxc::ast::ast::{Expression, ObjectExpression, ObjectProperty, VariableDeclarator};
use oxc::ast_visit::{Visit, walk};
use serde_json::{Map, Value};

use crate::loader::{self, syntax};

const FIELDS: [&str; 7] =
    ["id", "displayName", "description", "version", "capabilities", "permissions", "platforms"];

/// The limit on one field. Constants that name one another could multiply.
const MAX_FIELD_BYTES: usize = 1 << 20;
/// What each value counts for, besides its text. It also bounds the depth of the recursion.
const VALUE_OVERHEAD_BYTES: usize = 1024;

/// The literal fields of the last object in `entry` that has an `id` and a `setup`.
pub fn read_declaration(entry: &Path) -> Map<String, Value> {
    let Ok(text) = loader::read_text(entry, std::fs::File::open(entry)) else { return Map::new() };
    let allocator = Allocator::default();
    let Ok(parsed) = syntax::parse(&allocator, entry, &text) else { return Map::new() };
    let mut visitor = PluginObjectVisitor::default();
    visitor.visit_program(&parsed.program);
    // Of repeated keys the last applies, and only that one is evaluated.
    let fields: HashMap<_, _> = (visitor.plugin.into_iter().flat_map(list_properties))
        .filter_map(|property| Some((property.key.static_name()?.into_cow_str()?, &property.value)))
        .collect();
    let read_field = |name: &&str| {
        Some((name.to_string(), visitor.evaluate(fields.get(*name)?, &mut { MAX_FIELD_BYTES })?))
    };
    FIELDS.iter().filter_map(read_field).collect()
}

/// Returns `text` if `remaining_bytes` covers it, and subtracts its length.
fn charge_text<'a>(text: &'a str, remaining_bytes: &mut usize) -> Option<&'a str> {
    *remaining_bytes = remaining_bytes.checked_sub(text.len())?;
    Some(text)
}

fn list_properties<'b, 'a>(object: &'b ObjectExpression<'a>) -> impl Iterator<Item = &'b ObjectProperty<'a>> {
    object.properties.iter().filter_map(|property| property.as_property())
}

#[derive(Default)]
struct PluginObjectVisitor<'a> {
    plugin: Option<&'a ObjectExpression<'a>>,
    /// The first value that each name is declared with.
    constants: HashMap<&'a str, &'a Expression<'a>>,
}

impl PluginObjectVisitor<'_> {
    fn evaluate(&self, expression: &Expression<'_>, remaining_bytes: &mut usize) -> Option<Value> {
        *remaining_bytes = remaining_bytes.checked_sub(VALUE_OVERHEAD_BYTES)?;
        match expression.get_inner_expression() {
            Expression::StringLiteral(text) => {
                Some(charge_text(text.value.as_str()?, remaining_bytes)?.into())
            }
            Expression::TemplateLiteral(text) => {
                Some(charge_text(text.single_quasi()?.as_str()?, remaining_bytes)?.into())
            }
            Expression::BooleanLiteral(flag) => Some(flag.value.into()),
            Expression::Identifier(name) => {
                self.evaluate(self.constants.get(name.name.as_str())?, remaining_bytes)
            }
            Expression::ArrayExpression(array) => array
                .elements
                .iter()
                .map(|element| self.evaluate(element.as_expression()?, remaining_bytes))
                .collect(),
            Expression::ObjectExpression(object) => list_properties(object)
                .map(|field| {
                    Some((
                        charge_text(&field.key.static_name()?.into_cow_str()?, remaining_bytes)?.to_owned(),
                        self.evaluate(&field.value, remaining_bytes)?,
                    ))
                })
                .collect(),
            _ => None,
        }
    }
}

impl<'a> Visit<'a> for PluginObjectVisitor<'a> {
    fn visit_variable_declarator(&mut self, declarator: &VariableDeclarator<'a>) {
        if let Some((name, value)) = declarator.id.get_identifier_name().zip(declarator.init.as_ref()) {
            let value = self.alloc(value);
            self.constants.entry(name.as_str()).or_insert(value);
        }
        walk::walk_variable_declarator(self, declarator);
    }

    fn visit_object_expression(&mut self, object: &ObjectExpression<'a>) {
        if syntax::has_key(object, "id") && syntax::has_key(object, "setup") {
            self.plugin = Some(self.alloc(object));
        } else {
            walk::walk_object_expression(self, object);
        }
    }
}
