//! Distinguishes CommonJS from an ES module, and finds its exports without running it.
//!
//! The patterns are those that Node recognises, which cover what compilers and bundlers write.

use std::collections::HashMap;

use oxc::allocator::Allocator;
use oxc::ast::ast::{
    AssignmentExpression, CallExpression, Expression, MemberExpression, ObjectPropertyKind,
    VariableDeclarator,
};
use oxc::ast_visit::{Visit, walk};
use oxc::parser::{ParseOptions, Parser};
use oxc::span::SourceType;
use serde::{Deserialize, Serialize};

use super::cache::Cache;

/// Below this many bytes, parsing is quicker than the cache.
const MIN_CACHED_BYTES: usize = 8 << 10;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Analysis {
    pub has_module_syntax: bool,
    pub exports: Vec<String>,
    /// The specifiers of modules whose exports it re-exports.
    pub reexports: Vec<String>,
}

pub fn has_module_syntax(text: &str, cache: Option<&Cache>) -> bool {
    let ends_word =
        |(offset, word): (usize, &str)| !text[offset + word.len()..].starts_with(char::is_alphanumeric);
    let has_keyword = ["import", "export"].iter().any(|keyword| text.match_indices(keyword).any(ends_word));
    has_keyword && analyse_exports(text, cache).has_module_syntax
}

pub fn analyse_exports(text: &str, cache: Option<&Cache>) -> Analysis {
    let parse = || {
        let allocator = Allocator::default();
        let options = ParseOptions {
            allow_return_outside_function: true,
            build_module_record: true,
            ..Default::default()
        };
        let parsed = Parser::new(&allocator, text, SourceType::unambiguous()).with_options(options).parse();
        let mut visitor = ExportVisitor::default();
        // V8 reports the errors, with a better position, once it is known how to compile the file.
        visitor.analysis.has_module_syntax =
            parsed.module_record.is_some_and(|record| record.has_module_syntax);
        if !visitor.analysis.has_module_syntax {
            visitor.visit_program(&parsed.program);
        }
        Ok::<_, std::convert::Infallible>(visitor.analysis)
    };
    let Ok(analysis) =
        Cache::memoize(cache.filter(|_| text.len() >= MIN_CACHED_BYTES), "exports", "", text, parse);
    analysis
}

#[derive(Default)]
struct ExportVisitor<'a> {
    analysis: Analysis,
    /// Variables that hold a required module, with its specifier.
    required_modules: HashMap<&'a str, String>,
}

impl<'a> Visit<'a> for ExportVisitor<'a> {
    fn visit_assignment_expression(&mut self, assignment: &AssignmentExpression<'a>) {
        let Analysis { exports, reexports, .. } = &mut self.analysis;
        match assignment.left.as_member_expression() {
            Some(target) if is_exports(target.object()) => {
                exports
                    .extend(target.static_property_name().and_then(|name| name.as_str()).map(String::from));
            }
            Some(target) if is_module_exports(target) => match assignment.right.without_parentheses() {
                Expression::ObjectExpression(object) => {
                    for property in &object.properties {
                        match property {
                            ObjectPropertyKind::SpreadProperty(spread) => {
                                reexports.extend(get_required_specifier(&spread.argument))
                            }
                            named => {
                                let name = named.key().and_then(|key| key.static_name()?.into_cow_str());
                                exports.extend(name.map(String::from));
                            }
                        }
                    }
                }
                value => reexports.extend(get_required_specifier(value)),
            },
            _ => {}
        }
        walk::walk_assignment_expression(self, assignment);
    }

    fn visit_variable_declarator(&mut self, declarator: &VariableDeclarator<'a>) {
        // Babel may wrap the call in a helper.
        let specifier = declarator.init.as_ref().and_then(|value| match value {
            Expression::CallExpression(call) => {
                get_required_specifier(value).or_else(|| get_required_specifier(get_argument(call, 0)?))
            }
            _ => None,
        });
        if let Some((name, specifier)) = declarator.id.get_identifier_name().zip(specifier) {
            self.required_modules.insert(name.as_str(), specifier);
        }
        walk::walk_variable_declarator(self, declarator);
    }

    fn visit_call_expression(&mut self, call: &CallExpression<'a>) {
        let Analysis { exports, reexports, .. } = &mut self.analysis;
        match (call.callee_name(), get_argument(call, 0), get_argument(call, 1)) {
            (Some("defineProperty"), Some(target), Some(Expression::StringLiteral(name)))
                if is_exports(target) =>
            {
                exports.extend(name.value.as_str().map(String::from));
            }
            (Some("__export" | "__exportStar"), Some(source), _) => {
                reexports.extend(get_required_specifier(source))
            }
            // Babel's `export *` starts with `Object.keys(module)`.
            (Some("keys"), Some(Expression::Identifier(source)), None) => {
                reexports.extend(self.required_modules.get(source.name.as_str()).cloned());
            }
            _ => {}
        }
        walk::walk_call_expression(self, call);
    }
}

fn get_argument<'b, 'a>(call: &'b CallExpression<'a>, index: usize) -> Option<&'b Expression<'a>> {
    call.arguments.get(index)?.as_expression()
}

/// The specifier, if `value` is `require('specifier')`.
fn get_required_specifier(value: &Expression) -> Option<String> {
    let Expression::CallExpression(call) = value else { return None };
    call.common_js_require()?.value.as_str().map(String::from)
}

fn is_exports(value: &Expression) -> bool {
    value.is_specific_id("exports") || value.as_member_expression().is_some_and(is_module_exports)
}

fn is_module_exports(member: &MemberExpression) -> bool {
    member.is_specific_member_access("module", "exports")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exports_and_reexports_are_found() {
        let text = "exports.a = 1; Object.defineProperty(exports, 'b', {}); other.c = 1;
            module.exports = { d, ...require('./e') }; __exportStar(require('./f'), exports);";
        let analysis = analyse_exports(text, None);
        assert_eq!(analysis.exports, ["a", "b", "d"]);
        assert_eq!(analysis.reexports, ["./e", "./f"]);
    }

    #[test]
    fn keywords_in_strings_and_dynamic_imports_are_not_module_syntax() {
        assert!(has_module_syntax("export default 1", None));
        assert!(!has_module_syntax("log('export default'); import('./a.js')", None));
    }
}
