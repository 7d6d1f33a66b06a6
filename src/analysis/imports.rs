//! Finds what a module imports, with `import`, `import()` or `require`.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use oxc::ast::ast::{
    ArrowFunctionExpression, BindingIdentifier, CallExpression, ConditionalExpression, Expression, Function,
    IdentifierReference, IfStatement, ImportExpression, LogicalExpression, Program, StaticMemberExpression,
    SwitchStatement, TSExternalModuleReference, TryStatement, UnaryExpression, VariableDeclarator,
};
use oxc::ast_visit::{Visit, walk};
use oxc::parser::ParserReturn;
use oxc::syntax::module_record::ImportImportName;
use oxc::syntax::scope::ScopeFlags;

use crate::loader::resolve::{self, Mode};

/// How certain it is that a module is loaded, from most to least.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Necessity {
    /// Its importer cannot load without it.
    #[default]
    Always,
    /// It is loaded on some path through the code.
    Conditional,
    /// The code handles its absence, as with `try` and `catch`.
    Optional,
}

pub struct Import {
    pub specifier: String,
    pub mode: Mode,
    pub need: Necessity,
    pub offset: u32,
    /// Whether the code only asks where the file is, as `require.resolve` does.
    pub only_locates: bool,
}

impl Import {
    /// The package that a computed specifier stays in, as one that starts like `dayjs/locale/` does.
    pub fn package(&self) -> Option<&str> {
        resolve::parse_package_name(&self.specifier)
            .filter(|name| self.specifier[name.len()..].starts_with('/'))
    }

    /// The directory that a computed specifier stays in, as one that starts like `./locales/` does.
    pub fn directory(&self) -> Option<&str> {
        self.specifier
            .rsplit_once('/')
            .map(|(directory, _)| directory)
            .filter(|directory| directory.starts_with('.'))
    }
}

#[derive(Default)]
pub struct Imports {
    /// In the order of the text.
    pub named: Vec<Import>,
    /// Those whose specifier is computed, each with its literal prefix. Passing
    /// `require` to other code counts as one.
    pub computed: Vec<Import>,
    /// Whether the module reads its own path, such as `__dirname`, and so may read adjacent files.
    pub locates_itself: bool,
}

impl Imports {
    pub fn from_parsed(parsed: &ParserReturn<'_>) -> Self {
        let require_names = HashSet::from(["require", "__require"]);
        let imports = parsed.module_record.iter().flat_map(|record| &record.import_entries);
        let create_require_alias = imports
            .filter(|import| matches!(&import.import_name, ImportImportName::Name(name) if name.name == "createRequire"))
            .map(|import| import.local_name.name.as_str())
            .next();
        let mut visitor = ImportVisitor {
            imports: Self::default(),
            need: Necessity::Always,
            require_names,
            create_require_alias,
            program: &parsed.program,
            binding_counts: OnceCell::new(),
        };
        for (specifier, uses) in parsed.module_record.iter().flat_map(|record| &record.requested_modules) {
            if let Some(first) = uses.iter().find(|usage| !usage.is_type) {
                visitor.add_import((specifier.as_str(), true), Mode::Import, first.span.start);
            }
        }
        visitor.visit_program(&parsed.program);
        visitor.imports.locates_itself |=
            parsed.module_record.iter().any(|record| !record.import_metas.is_empty());
        visitor.imports.named.sort_by_key(|import| import.offset);
        visitor.imports
    }
}

/// Returns the literal prefix of the string expression `value`, and whether that is the whole string.
pub fn get_literal_prefix<'a>(value: &Expression<'a>) -> (&'a str, bool) {
    match value.get_inner_expression() {
        Expression::StringLiteral(text) => (text.value.as_str().unwrap_or_default(), true),
        Expression::TemplateLiteral(template) => {
            let first = template.quasis.first().and_then(|first| first.value.cooked);
            (first.and_then(|text| text.as_str()).unwrap_or_default(), template.expressions.is_empty())
        }
        Expression::BinaryExpression(sum) => (get_literal_prefix(&sum.left).0, false),
        _ => ("", false),
    }
}

struct ImportVisitor<'p, 'a> {
    imports: Imports,
    /// Applies to a `require` in the current node.
    need: Necessity,
    /// `require` and its aliases.
    require_names: HashSet<&'a str>,
    /// The local name of an imported `createRequire`, which bundlers and minifiers change.
    create_require_alias: Option<&'a str>,
    program: &'p Program<'a>,
    binding_counts: OnceCell<BindingCounts<'a>>,
}

/// How many variables have each name, in all scopes together.
#[derive(Default)]
struct BindingCounts<'a>(HashMap<&'a str, usize>);

impl<'a> Visit<'a> for BindingCounts<'a> {
    fn visit_binding_identifier(&mut self, binding: &BindingIdentifier<'a>) {
        *self.0.entry(binding.name.as_str()).or_default() += 1;
    }
}

impl ImportVisitor<'_, '_> {
    fn is_unique_binding(&self, name: &str) -> bool {
        let counts = self.binding_counts.get_or_init(|| {
            let mut counts = BindingCounts::default();
            counts.visit_program(self.program);
            counts
        });
        counts.0.get(name) == Some(&1)
    }

    fn is_create_require(&self, value: &Expression) -> bool {
        let Expression::CallExpression(call) = value else { return false };
        // Another variable may have the alias's name, but is hardly called with the module's own URL.
        let has_module_url = call.arguments.first().and_then(|argument| argument.as_member_expression());
        let has_module_url =
            has_module_url.is_some_and(|url| matches!(url.object(), Expression::ImportMeta(_)));
        call.callee_name() == Some("createRequire")
            || has_module_url
                && self.create_require_alias.is_some_and(|alias| call.callee.is_specific_id(alias))
    }

    fn add_import(&mut self, (start, is_complete): (&str, bool), mode: Mode, offset: u32) -> &mut Import {
        let list = if is_complete { &mut self.imports.named } else { &mut self.imports.computed };
        list.push_mut(Import { specifier: start.into(), mode, need: self.need, offset, only_locates: false })
    }

    fn is_require(&self, value: &Expression) -> bool {
        match value.get_inner_expression() {
            Expression::Identifier(name) => self.require_names.contains(name.name.as_str()),
            value => self.is_create_require(value) || value.is_specific_member_access("module", "require"),
        }
    }

    /// How `callee` resolves, if it is `require.resolve` or `import.meta.resolve`.
    fn find_resolve_mode(&self, callee: &Expression) -> Option<Mode> {
        let member = callee.get_inner_expression().as_member_expression()?;
        match member.object() {
            _ if member.static_property_name() != Some("resolve".into()) => None,
            Expression::ImportMeta(_) => Some(Mode::Import),
            object => self.is_require(object).then_some(Mode::Require),
        }
    }

    fn visit_with_need(&mut self, need: Necessity, visit: impl FnOnce(&mut Self)) {
        let outer = self.need;
        self.need = outer.max(need);
        visit(self);
        self.need = outer;
    }
}

impl<'a> Visit<'a> for ImportVisitor<'_, 'a> {
    fn visit_call_expression(&mut self, call: &CallExpression<'a>) {
        if let Some(specifier) = call.arguments.first().and_then(|first| first.as_expression()) {
            if call.arguments.len() == 1 && self.is_require(&call.callee) {
                self.add_import(get_literal_prefix(specifier), Mode::Require, call.span.start);
                return self.visit_expression(specifier);
            } else if let Some(mode) = self.find_resolve_mode(&call.callee) {
                let import = self.add_import(get_literal_prefix(specifier), mode, call.span.start);
                import.need = Necessity::Optional;
                import.only_locates = true;
            }
        }
        walk::walk_call_expression(self, call);
    }

    fn visit_import_expression(&mut self, import: &ImportExpression<'a>) {
        self.add_import(get_literal_prefix(&import.source), Mode::Import, import.span.start).need =
            self.need.max(Necessity::Conditional);
        walk::walk_import_expression(self, import);
    }

    fn visit_ts_external_module_reference(&mut self, reference: &TSExternalModuleReference<'a>) {
        self.add_import(
            (reference.expression.value.as_str().unwrap_or_default(), true),
            Mode::Require,
            reference.span.start,
        );
    }

    fn visit_variable_declarator(&mut self, declarator: &VariableDeclarator<'a>) {
        let name = declarator.id.get_identifier_name().map(|name| name.as_str());
        if declarator.init.as_ref().is_some_and(|value| self.is_create_require(value)) {
            // In minified code, calls of other variables with this name would be taken for imports.
            if name.is_some_and(|name| !self.require_names.contains(name) && !self.is_unique_binding(name)) {
                self.add_import(("", false), Mode::Require, declarator.span.start);
            } else {
                self.require_names.extend(name);
            }
        } else if name == Some("__require") {
            // A bundler's shim, whose calls are followed as those of `require` are.
            return;
        }
        walk::walk_variable_declarator(self, declarator);
    }

    fn visit_identifier_reference(&mut self, name: &IdentifierReference<'a>) {
        self.imports.locates_itself |= matches!(name.name.as_str(), "__dirname" | "__filename");
        if self.require_names.contains(name.name.as_str()) {
            self.add_import(("", false), Mode::Require, name.span.start);
        }
    }

    fn visit_unary_expression(&mut self, unary: &UnaryExpression<'a>) {
        if !self.is_require(&unary.argument) {
            walk::walk_unary_expression(self, unary);
        }
    }

    fn visit_static_member_expression(&mut self, member: &StaticMemberExpression<'a>) {
        let is_indirect_call = matches!(member.property.name.as_str(), "call" | "apply" | "bind");
        if self.is_require(&member.object) && !is_indirect_call {
            return;
        }
        let need = if member.property.name == "catch" { Necessity::Optional } else { Necessity::Always };
        self.visit_with_need(need, |this| walk::walk_static_member_expression(this, member));
    }

    fn visit_try_statement(&mut self, statement: &TryStatement<'a>) {
        let need = if statement.handler.is_some() { Necessity::Optional } else { Necessity::Always };
        self.visit_with_need(need, |this| walk::walk_try_statement(this, statement));
    }

    fn visit_function(&mut self, function: &Function<'a>, flags: ScopeFlags) {
        self.visit_with_need(Necessity::Conditional, |this| walk::walk_function(this, function, flags));
    }

    fn visit_arrow_function_expression(&mut self, arrow: &ArrowFunctionExpression<'a>) {
        self.visit_with_need(Necessity::Conditional, |this| {
            walk::walk_arrow_function_expression(this, arrow)
        });
    }

    fn visit_if_statement(&mut self, statement: &IfStatement<'a>) {
        self.visit_with_need(Necessity::Conditional, |this| walk::walk_if_statement(this, statement));
    }

    fn visit_switch_statement(&mut self, statement: &SwitchStatement<'a>) {
        self.visit_with_need(Necessity::Conditional, |this| walk::walk_switch_statement(this, statement));
    }

    fn visit_conditional_expression(&mut self, expression: &ConditionalExpression<'a>) {
        self.visit_with_need(Necessity::Conditional, |this| {
            walk::walk_conditional_expression(this, expression)
        });
    }

    fn visit_logical_expression(&mut self, expression: &LogicalExpression<'a>) {
        self.visit_with_need(Necessity::Conditional, |this| walk::walk_logical_expression(this, expression));
    }
}
