//! Finds the calls of one module that need a permission.

use std::collections::{HashMap, HashSet};

use deno_core::url::Url;
use oxc::ast::ast::{
    Argument, AssignmentExpression, BinaryOperator, BindingIdentifier, BindingPattern, CallExpression,
    Expression, FormalParameter, FunctionBody, IdentifierName, IdentifierReference, ImportDeclaration,
    ImportDeclarationSpecifier, NewExpression, ObjectExpression, ObjectProperty, Program, PropertyDefinition,
    PropertyKey, StringLiteral, TemplateElement, VariableDeclarator,
};
use oxc::ast_visit::{Visit, walk};
use oxc::span::Span;

use crate::analysis::imports::get_literal_prefix;
use crate::loader::builtin;

/// How many parts one text may be concatenated from. Constants that name one another could multiply.
const MAX_PART_COUNT: u32 = 64;
/// No host, id or program is longer.
const MAX_TEXT_BYTES: usize = 2048;

/// The limit on the distinct uses, and on the distinct addresses, of one module.
const MAX_USE_COUNT: usize = 4096;
/// The limit on the properties of an object that is read as a request's options.
const MAX_OPTION_COUNT: usize = 64;

/// Substrings of the name of a variable or field that holds a URL to connect to.
const ENDPOINT_WORDS: [&str; 7] = ["url", "base", "endpoint", "api", "host", "origin", "server"];
/// The names of the request functions of HTTP clients.
const REQUEST_FUNCTIONS: [&str; 10] =
    ["get", "post", "put", "patch", "delete", "request", "axios", "got", "ky", "ofetch"];

/// What a call reaches. `None` is something that is computed.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Use {
    Host(Option<Url>),
    Secret(Option<String>),
    Program(Option<String>),
    Shell,
}

#[derive(Default)]
pub struct Uses<'a> {
    /// Each with the offset of its first call.
    pub calls: Vec<(u32, Use)>,
    /// Every call that was recognized as a use.
    pub resolved_calls: HashSet<Span>,
    /// Whether a use or an address was dropped for [`MAX_USE_COUNT`].
    pub is_truncated: bool,
    seen_calls: HashSet<Use>,
    seen_addresses: HashSet<(Url, bool)>,
    /// The addresses that are written anywhere.
    pub addresses: Vec<Address>,
    /// Every short string and name.
    pub words: HashSet<&'a str>,
    names: Bindings<'a>,
    /// Whether an address in the current node looks like one to connect to.
    in_endpoint: bool,
}

pub struct Address {
    pub url: Url,
    pub offset: u32,
    /// As opposed to a namespace, or a link for people.
    pub is_endpoint: bool,
}

impl<'a> Uses<'a> {
    pub fn from_program(program: &'a Program<'a>) -> Self {
        let mut uses = Self::default();
        uses.names.visit_program(program);
        uses.visit_program(program);
        uses
    }

    fn record_string(&mut self, text: &'a str, is_complete: bool, offset: u32) {
        if text.len() <= MAX_TEXT_BYTES {
            self.words.insert(text);
            let is_endpoint = self.in_endpoint;
            let Some(url) = parse_origin(text, is_complete) else { return };
            if self.addresses.len() == MAX_USE_COUNT {
                self.is_truncated = true;
            } else if self.seen_addresses.insert((url.clone(), is_endpoint)) {
                self.addresses.push(Address { url, offset, is_endpoint });
            }
        }
    }

    fn visit_with_endpoint(&mut self, is_endpoint: bool, visit: impl FnOnce(&mut Self)) {
        let outer = std::mem::replace(&mut self.in_endpoint, is_endpoint);
        visit(self);
        self.in_endpoint = outer;
    }

    /// Visits a variable or a field, whose name says what its value is for.
    fn visit_named(&mut self, name: Option<impl AsRef<str>>, visit: impl FnOnce(&mut Self)) {
        let name = name.map(|name| name.as_ref().to_ascii_lowercase()).unwrap_or_default();
        self.visit_with_endpoint(ENDPOINT_WORDS.iter().any(|word| name.contains(word)), visit);
    }

    fn evaluate_argument(&self, argument: Option<&Argument<'a>>) -> (String, bool) {
        let mut text = String::new();
        let value = argument.and_then(Argument::as_expression);
        let is_complete =
            value.is_some_and(|value| self.names.evaluate_prefix(value, &mut text, &mut { MAX_PART_COUNT }));
        (text, is_complete)
    }

    fn evaluate_complete(&self, argument: Option<&Argument<'a>>) -> Option<String> {
        Some(self.evaluate_argument(argument)).filter(|(_, is_complete)| *is_complete).map(|(text, _)| text)
    }

    fn classify_url(&self, argument: Option<&Argument<'a>>) -> Option<Use> {
        let (text, is_complete) = self.evaluate_argument(argument);
        let url = parse_origin(&text, is_complete);
        // Such as a `data:` URL, or the key of a cache that has a `fetch` of its own.
        (url.is_some() || !is_complete).then_some(Use::Host(url))
    }

    fn classify_call(&self, call: &CallExpression<'a>) -> Option<Use> {
        let first = call.arguments.first();
        let has_list = matches!(call.arguments.get(1), Some(Argument::ArrayExpression(_)));
        match self.names.resolve_callee(&call.callee)? {
            (_, "fetch") | ("node:http" | "node:https", "get" | "request") => self.classify_url(first),
            // The runtime is often kept under another name.
            (_, "secret") if call.arguments.len() == 1 => Some(Use::Secret(self.evaluate_complete(first))),
            ("", "exec") if has_list => self
                .evaluate_complete(first)
                .filter(|program| !program.contains(' '))
                .map(|name| Use::Program(Some(name))),
            ("runtime", "exec")
            | ("node:child_process", "spawn" | "spawnSync" | "execFile" | "execFileSync") => {
                Some(Use::Program(self.evaluate_complete(first)))
            }
            ("node:child_process", "exec" | "execSync") => Some(Use::Shell),
            _ => None,
        }
    }
}

/// The address that `text` starts, if enough of it is there to be sure of the host and the port.
fn parse_origin(text: &str, is_complete: bool) -> Option<Url> {
    let (_, rest) = text.split_once("://").filter(|(scheme, _)| matches!(*scheme, "http" | "https"))?;
    // What follows a name such as `example.com` is a path.
    let is_name = rest.contains('.') && rest.ends_with(char::is_alphabetic);
    // Only the origin is kept, so that the addresses of one server are equal.
    Url::parse(text)
        .and_then(|url| url.join("/"))
        .ok()
        .filter(|_| is_complete || is_name || rest.contains(['/', '?', '#']))
}

impl<'a> Visit<'a> for Uses<'a> {
    fn visit_call_expression(&mut self, call: &CallExpression<'a>) {
        if let Some(usage) = self.classify_call(call) {
            self.resolved_calls.insert(call.span);
            if self.calls.len() == MAX_USE_COUNT {
                self.is_truncated = true;
            } else if self.seen_calls.insert(usage.clone()) {
                self.calls.push((call.span.start, usage));
            }
        }
        let is_request =
            call.callee_name().is_some_and(|name| name == "fetch" || REQUEST_FUNCTIONS.contains(&name));
        self.visit_with_endpoint(self.in_endpoint || is_request, |this| {
            walk::walk_call_expression(this, call)
        });
    }

    fn visit_variable_declarator(&mut self, variable: &VariableDeclarator<'a>) {
        let name = variable.id.get_identifier_name().map(|name| name.as_str());
        self.visit_named(name, |this| walk::walk_variable_declarator(this, variable));
    }

    fn visit_formal_parameter(&mut self, parameter: &FormalParameter<'a>) {
        let name = parameter.pattern.get_identifier_name().map(|name| name.as_str());
        self.visit_named(name, |this| walk::walk_formal_parameter(this, parameter));
    }

    fn visit_assignment_expression(&mut self, assignment: &AssignmentExpression<'a>) {
        self.visit_named(assignment.left.get_identifier_name(), |this| {
            walk::walk_assignment_expression(this, assignment)
        });
    }

    fn visit_object_property(&mut self, field: &ObjectProperty<'a>) {
        self.visit_named(field.key.static_name().and_then(|name| name.into_cow_str()), |this| {
            walk::walk_object_property(this, field)
        });
    }

    fn visit_property_definition(&mut self, field: &PropertyDefinition<'a>) {
        self.visit_named(field.key.static_name().and_then(|name| name.into_cow_str()), |this| {
            walk::walk_property_definition(this, field)
        });
    }

    fn visit_function_body(&mut self, body: &FunctionBody<'a>) {
        self.visit_with_endpoint(false, |this| walk::walk_function_body(this, body));
    }

    fn visit_string_literal(&mut self, text: &StringLiteral<'a>) {
        self.record_string(text.value.as_str().unwrap_or_default(), true, text.span.start);
    }

    fn visit_template_element(&mut self, part: &TemplateElement<'a>) {
        self.record_string(part.value.raw.as_str(), part.tail, part.span.start);
    }

    fn visit_identifier_name(&mut self, name: &IdentifierName<'a>) {
        self.words.insert(name.name.as_str());
    }

    fn visit_identifier_reference(&mut self, name: &IdentifierReference<'a>) {
        self.words.insert(name.name.as_str());
    }
}

/// What a module's variables hold. Scopes are not distinguished: a name that is bound twice is unknown.
#[derive(Default)]
struct Bindings<'a> {
    bindings: HashMap<&'a str, u32>,
    values: HashMap<&'a str, &'a Expression<'a>>,
    /// The variables that hold a built-in module or `runtime`, or one member of that.
    imported: HashMap<&'a str, (&'static str, Option<&'a str>)>,
}

impl<'a> Bindings<'a> {
    /// Appends the constant prefix of `value` to `text`, and returns whether that is the whole value.
    fn evaluate_prefix(&self, value: &Expression<'a>, text: &mut String, remaining_parts: &mut u32) -> bool {
        *remaining_parts = remaining_parts.saturating_sub(1);
        let append = |text: &mut String, part: &str| {
            let remaining_length = MAX_TEXT_BYTES.saturating_sub(text.len());
            text.push_str(&part[..part.floor_char_boundary(remaining_length)]);
            part.len() <= remaining_length
        };
        match value.get_inner_expression() {
            _ if *remaining_parts == 0 => false,
            Expression::StringLiteral(part) => append(text, part.value.as_str().unwrap_or_default()),
            Expression::NumericLiteral(number) => append(text, &number.value.to_string()),
            Expression::TemplateLiteral(template) => {
                template.quasis.iter().enumerate().all(|(index, part)| {
                    append(text, part.value.cooked.and_then(|cooked| cooked.as_str()).unwrap_or_default())
                        && template
                            .expressions
                            .get(index)
                            .is_none_or(|value| self.evaluate_prefix(value, text, remaining_parts))
                })
            }
            Expression::BinaryExpression(sum) if sum.operator == BinaryOperator::Addition => {
                self.evaluate_prefix(&sum.left, text, remaining_parts)
                    && self.evaluate_prefix(&sum.right, text, remaining_parts)
            }
            Expression::Identifier(name) if self.bindings.get(name.name.as_str()) == Some(&1) => self
                .values
                .get(name.name.as_str())
                .is_some_and(|value| self.evaluate_prefix(value, text, remaining_parts)),
            Expression::NewExpression(new) => find_url_argument(new)
                .is_some_and(|address| self.evaluate_prefix(address, text, remaining_parts)),
            // The options of `https.request`.
            Expression::ObjectExpression(options) if options.properties.len() <= MAX_OPTION_COUNT => {
                let mut evaluate_prefix =
                    |start, value| append(text, start) && self.evaluate_prefix(value, text, remaining_parts);
                let host = find_property(options, "hostname").or_else(|| find_property(options, "host"));
                host.is_some_and(|host| evaluate_prefix("https://", host))
                    && find_property(options, "port").is_none_or(|port| evaluate_prefix(":", port))
            }
            _ => false,
        }
    }

    /// What the variable `name` holds, unless another has that name, as is usual in minified code.
    fn get_import(&self, name: &str) -> Option<&(&'static str, Option<&'a str>)> {
        self.imported.get(name).filter(|_| self.bindings.get(name).is_none_or(|&count| count == 1))
    }

    /// What `callee` is a member of, which is empty if that is unknown, and the member's name.
    fn resolve_callee(&self, callee: &Expression<'a>) -> Option<(&'static str, &'a str)> {
        match callee.get_inner_expression() {
            Expression::Identifier(name) => match self.get_import(&name.name) {
                Some((owner, member)) => Some((owner, (*member)?)),
                None => Some(("", name.name.as_str())),
            },
            // Compilers write `(0, module.name)()`.
            Expression::SequenceExpression(sequence) => self.resolve_callee(sequence.expressions.last()?),
            callee => {
                let member = callee.as_member_expression()?;
                Some((
                    self.resolve_owner(member.object()).unwrap_or_default(),
                    member.static_property_name()?.as_str()?,
                ))
            }
        }
    }

    /// Returns `runtime` or the tracked built-in module that `value` refers to.
    fn resolve_owner(&self, value: &Expression<'a>) -> Option<&'static str> {
        match value.get_inner_expression() {
            Expression::Identifier(name) => match self.get_import(&name.name) {
                Some((owner, member)) => member.is_none().then_some(owner),
                None => (name.name == "runtime").then_some("runtime"),
            },
            Expression::AwaitExpression(awaited) => self.resolve_owner(&awaited.argument),
            Expression::ImportExpression(import) => find_tracked_module(get_literal_prefix(&import.source).0),
            Expression::CallExpression(call) => {
                let first = call.arguments.first()?.as_expression()?;
                match call.callee_name()? {
                    "require" | "__require" => find_tracked_module(get_literal_prefix(first).0),
                    "__toESM" | "__importStar" => self.resolve_owner(first),
                    _ => None,
                }
            }
            value => {
                (value.as_member_expression()?.static_property_name()? == "runtime").then_some("runtime")
            }
        }
    }
}

fn find_property<'b, 'a>(object: &'b ObjectExpression<'a>, name: &str) -> Option<&'b Expression<'a>> {
    let mut fields = object.properties.iter().filter_map(|field| field.as_property());
    fields.find(|field| field.key.is_specific_static_name(name)).map(|field| &field.value)
}

fn find_tracked_module(specifier: &str) -> Option<&'static str> {
    let url = builtin::to_node_url(specifier)?;
    ["node:child_process", "node:http", "node:https"].into_iter().find(|tracked| *tracked == url)
}

/// The argument that gives a `new URL` or a `new Request` its host.
fn find_url_argument<'b, 'a>(new: &'b NewExpression<'a>) -> Option<&'b Expression<'a>> {
    let argument = |index: usize| new.arguments.get(index).and_then(Argument::as_expression);
    match new.callee.get_identifier_reference()?.name.as_str() {
        "URL" if !get_literal_prefix(argument(0)?).0.contains("://") => argument(1).or(argument(0)),
        "URL" | "Request" => argument(0),
        _ => None,
    }
}

impl<'a> Visit<'a> for Bindings<'a> {
    fn visit_binding_identifier(&mut self, name: &BindingIdentifier<'a>) {
        *self.bindings.entry(name.name.as_str()).or_default() += 1;
    }

    fn visit_assignment_expression(&mut self, assignment: &AssignmentExpression<'a>) {
        if let Some(name) =
            assignment.left.get_identifier_name().filter(|_| !assignment.left.is_member_expression())
        {
            *self.bindings.entry(name).or_default() += 1;
        }
        walk::walk_assignment_expression(self, assignment);
    }

    fn visit_import_declaration(&mut self, import: &ImportDeclaration<'a>) {
        walk::walk_import_declaration(self, import);
        let Some(module) = import.source.value.as_str().and_then(find_tracked_module) else { return };
        for specifier in import.specifiers.iter().flatten() {
            let member = match specifier {
                ImportDeclarationSpecifier::ImportSpecifier(named) => Some(named.imported.name().as_str()),
                _ => None,
            };
            self.imported.insert(specifier.local().name.as_str(), (module, member));
        }
    }

    fn visit_variable_declarator(&mut self, declarator: &VariableDeclarator<'a>) {
        let declarator = self.alloc(declarator);
        match (&declarator.id, &declarator.init) {
            (BindingPattern::BindingIdentifier(name), Some(value)) => {
                self.values.insert(name.name.as_str(), value);
                let promisified = match value.get_inner_expression() {
                    Expression::CallExpression(call) if call.callee_name() == Some("promisify") => {
                        call.arguments.first().and_then(Argument::as_expression)
                    }
                    _ => None,
                };
                let member =
                    self.resolve_callee(promisified.unwrap_or(value)).filter(|(owner, _)| !owner.is_empty());
                let binding = member.map(|(owner, member)| (owner, Some(member)));
                let binding = binding.or_else(|| Some((self.resolve_owner(value)?, None)));
                if let Some(binding) = binding {
                    self.imported.insert(name.name.as_str(), binding);
                }
            }
            (BindingPattern::ObjectPattern(pattern), Some(value)) => {
                for (property, owner) in
                    pattern.properties.iter().zip(self.resolve_owner(value).into_iter().cycle())
                {
                    let key = match &property.key {
                        PropertyKey::StaticIdentifier(key) => Some(key.name.as_str()),
                        _ => None,
                    };
                    if let Some(name) = property.value.get_identifier_name().filter(|_| key.is_some()) {
                        self.imported.insert(name.as_str(), (owner, key));
                    }
                }
            }
            _ => {}
        }
        walk::walk_variable_declarator(self, declarator);
    }
}
