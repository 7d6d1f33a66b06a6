//! Finds the paths that a module computes from its own path, such as `join(__dirname, "data")`.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use oxc::ast::ast::{Argument, BinaryOperator, Expression, VariableDeclarator};
use oxc::ast_visit::{Visit, walk};
use oxc::span::GetSpan;
use oxc_resolver::PathUtil;

use super::Module;
use super::imports::get_literal_prefix;

/// No path is longer, and variables that build on one another could grow exponentially.
const MAX_PATH_BYTES: usize = 4096;
/// The limit for one module, in which a few bytes can produce a long path.
const MAX_PATH_COUNT: usize = 8192;

/// Returns the paths that `module` references, each with its offset. For a path whose end is computed,
/// it returns the directory.
pub fn find_path_references(module: &Module, plugin: &Path) -> Vec<(PathBuf, u32)> {
    let Some((file, plugin)) = module.path.to_str().zip(plugin.to_str()) else { return Vec::new() };
    let mut visitor = PathVisitor { file, plugin, variables: HashMap::new(), offsets: BTreeMap::new() };
    visitor.visit_program(module.program);
    let mut paths: Vec<_> = visitor.offsets.into_iter().collect();
    paths.sort_by_key(|(_, offset)| *offset);
    paths
}

struct PathVisitor<'a> {
    file: &'a str,
    plugin: &'a str,
    variables: HashMap<&'a str, PathExpression>,
    /// The first offset of each path.
    offsets: BTreeMap<PathBuf, u32>,
}

#[derive(Clone)]
struct PathExpression {
    text: String,
    /// False once something computed has been added.
    is_complete: bool,
}

impl PathExpression {
    fn new(text: &str) -> Self {
        Self { text: text.into(), is_complete: true }
    }

    fn append(mut self, separator: &str, (part, is_complete): (&str, bool)) -> Self {
        if self.is_complete {
            self.is_complete = is_complete && self.text.len() + part.len() < MAX_PATH_BYTES;
            self.text.extend([separator, &part[..part.floor_char_boundary(MAX_PATH_BYTES)]]);
        }
        self
    }

    fn into_parent(self) -> Self {
        self.append("/", ("..", true))
    }

    fn to_path_buf(&self) -> PathBuf {
        let directory = self.text.rsplit_once('/').filter(|_| !self.is_complete);
        Path::new(directory.map_or(&*self.text, |(directory, _)| directory)).normalize()
    }
}

impl PathVisitor<'_> {
    fn evaluate(&self, value: &Expression) -> Option<PathExpression> {
        let evaluate_argument = |argument: Option<&Argument>| self.evaluate(argument?.as_expression()?);
        match value.get_inner_expression() {
            Expression::Identifier(name) => match name.name.as_str() {
                "__filename" => Some(PathExpression::new(self.file)),
                "__dirname" => Some(PathExpression::new(self.file).into_parent()),
                "pluginDir" => Some(PathExpression::new(self.plugin)),
                name => self.variables.get(name).cloned(),
            },
            Expression::StaticMemberExpression(member) => {
                match (&member.object, member.property.name.as_str()) {
                    (Expression::ImportMeta(_), "url" | "filename") => Some(PathExpression::new(self.file)),
                    (Expression::ImportMeta(_), "dirname") => {
                        Some(PathExpression::new(self.file).into_parent())
                    }
                    (_, "pluginDir") => Some(PathExpression::new(self.plugin)),
                    (url, "href" | "pathname") => self.evaluate(url),
                    _ => None,
                }
            }
            Expression::CallExpression(call) => match call.callee_name()? {
                "dirname" => evaluate_argument(call.arguments.first()).map(PathExpression::into_parent),
                "fileURLToPath" | "pathToFileURL" | "join" | "resolve" => {
                    let parts = call.arguments.iter().skip(1);
                    let parts =
                        parts.map(|part| part.as_expression().map_or(("", false), get_literal_prefix));
                    Some(parts.fold(evaluate_argument(call.arguments.first())?, |path, part| {
                        path.append("/", part)
                    }))
                }
                _ => None,
            },
            Expression::NewExpression(new) if new.callee.is_specific_id("URL") => {
                let base = evaluate_argument(new.arguments.get(1))?;
                let directory = if base.text.ends_with('/') { base } else { base.into_parent() };
                Some(directory.append("/", get_literal_prefix(new.arguments.first()?.as_expression()?)))
            }
            Expression::TemplateLiteral(template) => match template.quasis.as_slice() {
                [before, after, rest @ ..] if before.value.raw.is_empty() => {
                    let base = self.evaluate(template.expressions.first()?)?;
                    Some(base.append("", (after.value.raw.as_str(), rest.is_empty())))
                }
                _ => None,
            },
            // Only the first two terms of a longer sum are evaluated, to avoid quadratic time.
            Expression::BinaryExpression(sum)
                if sum.operator == BinaryOperator::Addition
                    && !matches!(sum.left, Expression::BinaryExpression(_)) =>
            {
                Some(self.evaluate(&sum.left)?.append("", get_literal_prefix(&sum.right)))
            }
            _ => None,
        }
    }
}

impl<'a> Visit<'a> for PathVisitor<'a> {
    fn visit_expression(&mut self, value: &Expression<'a>) {
        match self.evaluate(value) {
            // A variable's path was recorded at its declaration.
            Some(_) if matches!(value, Expression::Identifier(_)) => {}
            Some(path) if self.offsets.len() < MAX_PATH_COUNT => {
                self.offsets.entry(path.to_path_buf()).or_insert(value.span().start);
            }
            Some(_) => {}
            None => walk::walk_expression(self, value),
        }
    }

    fn visit_variable_declarator(&mut self, declarator: &VariableDeclarator<'a>) {
        walk::walk_variable_declarator(self, declarator);
        if let Some(name) = declarator.id.get_identifier_name() {
            match declarator.init.as_ref().and_then(|value| self.evaluate(value)) {
                Some(path) if self.variables.len() < MAX_PATH_COUNT => {
                    self.variables.insert(name.as_str(), path)
                }
                _ => self.variables.remove(name.as_str()),
            };
        }
    }
}
