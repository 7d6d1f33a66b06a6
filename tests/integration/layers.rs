//! The layering of the source tree: a module imports only from lower layers, and only the format
//! directories name a plugin format. `docs/architecture.md` describes the layers.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use oxc::allocator::Allocator;
use oxc::ast::ast::{BindingIdentifier, IdentifierName, IdentifierReference, PrivateIdentifier};
use oxc::ast_visit::Visit;
use oxc::parser::Parser;
use oxc::span::SourceType;
use walkdir::WalkDir;

/// Groups of top-level modules, lowest first. A module may import only from earlier groups.
type Layers = [&'static [&'static str]];

const LIBRARY_LAYERS: &Layers = &[
    &["util"],
    &["types"],
    &["loader"],
    &["protocol"],
    &["packages"],
    &["policy", "configuration", "mcp_client"],
    &["formats", "analysis"],
    &["isolate"],
    &["runner"],
    &["supervisor"],
    &["dispatch"],
    &["engine"],
    &["store", "bundler", "mcp_server"],
    &["views"],
    &["api"],
];

const CLI_LAYERS: &Layers = &[
    &["errors", "paths", "signals", "stderr"],
    &["output"],
    &["logs", "flags"],
    &["secrets", "protocol"],
    &["session"],
    &["commands"],
    &["cli"],
];

/// The JavaScript that runs in an isolate.
const ISOLATE_JS_LAYERS: &Layers =
    &[&["core"], &["shared"], &["web"], &["node"], &["sdk"], &["formats"], &["bootstrap"]];
/// The JavaScript that runs in a browser. It shares no module with the isolate's.
const BROWSER_JS_LAYERS: &Layers = &[&["views"]];

const FORMAT_NAMES: [&str; 3] = ["opendesk", "nexa", "echo"];
const FORMAT_DIRECTORIES: [&str; 3] = ["src/formats/", "js/formats/", "js/sdk/"];
/// Released public names that contain a format's name: `PackageLimits::ECHO`.
const RELEASED_NAMES: [&str; 1] = ["ECHO"];

struct SourceFile {
    /// Relative to the directory that was read, with `/` as the separator.
    path: String,
    text: String,
}

impl SourceFile {
    fn new(path: &str, text: &str) -> Self {
        Self { path: path.into(), text: text.into() }
    }

    fn top_level_module(&self) -> &str {
        self.path.split(['/', '.']).next().unwrap()
    }
}

/// Reads every file with `extension` below `directory`, which is relative to the repository's root.
fn read_sources(directory: &str, extension: &str) -> Vec<SourceFile> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(directory);
    let mut files = Vec::new();
    for entry in WalkDir::new(&root).sort_by_file_name() {
        let path = entry.unwrap().into_path();
        if path.extension().is_some_and(|actual| actual == extension) {
            let relative = path.strip_prefix(&root).unwrap().to_str().unwrap().replace('\\', "/");
            files.push(SourceFile::new(&relative, &fs::read_to_string(&path).unwrap()));
        }
    }
    assert!(!files.is_empty(), "{directory} has no .{extension} files");
    files
}

/// Returns a message for each module that is missing from `layers` or from `files`, and for each
/// import that is not from a lower layer. `list_imports` returns the top-level names that a file imports.
fn find_layer_violations(
    layers: &Layers,
    files: &[SourceFile],
    list_imports: fn(&SourceFile) -> BTreeSet<&str>,
) -> Vec<String> {
    let find_layer = |module: &str| layers.iter().position(|layer| layer.contains(&module));
    let mut violations = Vec::new();
    for file in files {
        let module = file.top_level_module();
        let Some(layer) = find_layer(module) else {
            violations.push(format!("{}: `{module}` is in no layer", file.path));
            continue;
        };
        for import in list_imports(file) {
            if import != module && find_layer(import).is_none_or(|imported| imported >= layer) {
                violations.push(format!("{}: `{import}` is not in a layer below `{module}`", file.path));
            }
        }
    }
    for module in layers.concat() {
        if !files.iter().any(|file| file.top_level_module() == module) {
            violations.push(format!("`{module}` is in a layer, but has no source file"));
        }
    }
    violations
}

fn is_identifier_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Returns the length in bytes of the comment, string or character literal at the start of `text`.
fn measure_rust_comment_or_literal(text: &str) -> Option<usize> {
    if text.starts_with("//") {
        return Some(text.find('\n').unwrap_or(text.len()));
    }
    if text.starts_with("/*") {
        return Some(text.find("*/")? + 2);
    }
    let unprefixed = text.strip_prefix(['b', 'c']).unwrap_or(text);
    if let Some(raw) = unprefixed.strip_prefix('r') {
        let quoted = raw.trim_start_matches('#');
        let terminator = format!("\"{}", &raw[..raw.len() - quoted.len()]);
        let (_, rest) = quoted.strip_prefix('"')?.split_once(&terminator)?;
        return Some(text.len() - rest.len());
    }
    let mut characters = unprefixed.chars();
    let quote = characters.next().filter(|first| matches!(first, '"' | '\''))?;
    let is_lifetime =
        quote == '\'' && !characters.as_str().starts_with('\\') && characters.clone().nth(1) != Some('\'');
    if is_lifetime {
        return None;
    }
    loop {
        let character = characters.next()?;
        if character == quote {
            return Some(text.len() - characters.as_str().len());
        }
        if character == '\\' {
            characters.next();
        }
    }
}

/// Splits Rust source into identifiers, `::` and single punctuation characters. Skips comments and literals.
fn tokenize_rust(source: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    let mut rest = source.trim_start();
    while let Some(first) = rest.chars().next() {
        if let Some(length) = measure_rust_comment_or_literal(rest) {
            rest = rest[length..].trim_start();
            continue;
        }
        let length = if is_identifier_character(first) {
            rest.find(|character| !is_identifier_character(character)).unwrap_or(rest.len())
        } else if rest.starts_with("::") {
            2
        } else {
            first.len_utf8()
        };
        tokens.push(&rest[..length]);
        rest = rest[length..].trim_start();
    }
    tokens
}

/// Adds the items of the crate root that the path or `use` tree at the start of `tokens` names.
/// The path is relative to a module that is `module_depth` levels below the crate root.
fn collect_root_items<'a>(tokens: &[&'a str], module_depth: usize, items: &mut BTreeSet<&'a str>) {
    match tokens {
        ["super", "::", rest @ ..] => collect_root_items(rest, module_depth.saturating_sub(1), items),
        ["{", ..] => {
            let mut brace_depth = 0;
            for (index, &token) in tokens.iter().enumerate() {
                brace_depth += i32::from(token == "{") - i32::from(token == "}");
                if brace_depth == 0 {
                    break;
                }
                if brace_depth == 1 && matches!(token, "{" | ",") {
                    collect_root_items(&tokens[index + 1..], module_depth, items);
                }
            }
        }
        [item, ..] if module_depth == 0 && *item != "}" => {
            items.insert(item);
        }
        _ => {}
    }
}

/// Lists the items of the crate root that `file` names, through `crate::` or a chain of `super::`.
/// An item that the root only re-exports is in no layer, so importing it is a violation.
fn list_rust_imports(file: &SourceFile) -> BTreeSet<&str> {
    let file_depth = file.path.trim_end_matches("/mod.rs").split('/').count();
    let tokens = tokenize_rust(&file.text);
    let mut items = BTreeSet::new();
    // For each open brace, whether it is the body of an inline module.
    let mut open_braces = Vec::new();
    for index in 0..tokens.len() {
        match &tokens[index..] {
            ["{", ..] => open_braces.push(matches!(tokens[..index], [.., "mod", _])),
            ["}", ..] => {
                open_braces.pop();
            }
            ["crate", "::", rest @ ..] => collect_root_items(rest, 0, &mut items),
            path @ ["super", "::", ..] => {
                let inline_depth = open_braces.iter().filter(|&&is_module| is_module).count();
                collect_root_items(path, file_depth + inline_depth, &mut items);
            }
            _ => {}
        }
    }
    items
}

/// Returns the top-level directory of `specifier`, which is relative to the file at `referrer`, or `..`
/// if the specifier leaves `js/`.
fn resolve_top_level_directory<'a>(referrer: &'a str, specifier: &'a str) -> &'a str {
    let mut segments: Vec<_> = referrer.split('/').collect();
    segments.pop();
    for segment in specifier.split('/') {
        match segment {
            "." => {}
            ".." if segments.is_empty() => return "..",
            ".." => segments.truncate(segments.len() - 1),
            name => segments.push(name),
        }
    }
    segments.first().copied().unwrap_or("..")
}

/// Lists the top-level directories of `js/` that `file` imports: by a relative specifier (also in JSDoc),
/// by an `ext:isoplug/` URL, or by a path for `load`.
fn list_js_imports(file: &SourceFile) -> BTreeSet<&str> {
    const QUOTES: [char; 3] = ['\'', '"', '`'];
    let mut directories = BTreeSet::new();
    for (offset, quote) in file.text.match_indices(QUOTES) {
        let prefix = file.text[..offset].trim_end();
        let literal = file.text[offset + 1..].split(QUOTES).next().unwrap();
        let Some((first_segment, rest)) = literal.split_once('/') else { continue };
        let is_specifier = ["from", "import", "import("].iter().any(|keyword| prefix.ends_with(keyword));
        // A path can also reach `load` through a table of modules. Comments quote paths in backticks.
        let is_module_path =
            quote != "`" && literal.ends_with(".js") && ISOLATE_JS_LAYERS.concat().contains(&first_segment);
        if is_specifier && literal.starts_with('.') {
            directories.insert(resolve_top_level_directory(&file.path, literal));
        } else if first_segment == "ext:isoplug" {
            // `load` itself builds a URL from its argument, which is checked at each call.
            if !rest.starts_with("${") {
                directories.insert(rest.split('/').next().unwrap());
            }
        } else if is_module_path || (prefix.ends_with("load(") && !literal.starts_with("ext:")) {
            directories.insert(first_segment);
        }
    }
    directories
}

#[derive(Default)]
struct JsIdentifiers(BTreeSet<String>);

impl<'a> Visit<'a> for JsIdentifiers {
    fn visit_binding_identifier(&mut self, identifier: &BindingIdentifier<'a>) {
        self.0.insert(identifier.name.to_string());
    }

    fn visit_identifier_reference(&mut self, identifier: &IdentifierReference<'a>) {
        self.0.insert(identifier.name.to_string());
    }

    fn visit_identifier_name(&mut self, identifier: &IdentifierName<'a>) {
        self.0.insert(identifier.name.to_string());
    }

    fn visit_private_identifier(&mut self, identifier: &PrivateIdentifier<'a>) {
        self.0.insert(identifier.name.to_string());
    }
}

fn list_identifiers(file: &SourceFile) -> BTreeSet<String> {
    if file.path.ends_with(".rs") {
        return tokenize_rust(&file.text).into_iter().map(String::from).collect();
    }
    let allocator = Allocator::default();
    let parsed = Parser::new(&allocator, &file.text, SourceType::mjs()).parse();
    assert!(!parsed.program.body.is_empty(), "{} is empty or has a syntax error", file.path);
    let mut identifiers = JsIdentifiers::default();
    identifiers.visit_program(&parsed.program);
    identifiers.0
}

/// Whether a word of `identifier`, in snake case or camel case, is in [`FORMAT_NAMES`].
fn contains_format_name(identifier: &str) -> bool {
    let mut snake_case = String::new();
    let mut previous = '_';
    for character in identifier.chars() {
        if character.is_uppercase() && previous.is_lowercase() {
            snake_case.push('_');
        }
        snake_case.push(character.to_ascii_lowercase());
        previous = character;
    }
    let words = snake_case.replace("open_desk", "opendesk");
    words.split(|character: char| !character.is_alphabetic()).any(|word| FORMAT_NAMES.contains(&word))
}

/// Returns a message for each identifier that names a format outside [`FORMAT_DIRECTORIES`].
/// The paths of `files` are relative to `directory`.
fn find_format_names(directory: &str, files: &[SourceFile]) -> Vec<String> {
    let mut violations = Vec::new();
    for file in files {
        let path = format!("{directory}/{}", file.path);
        if FORMAT_DIRECTORIES.iter().any(|prefix| path.starts_with(prefix)) {
            continue;
        }
        for identifier in list_identifiers(file) {
            if contains_format_name(&identifier) && !RELEASED_NAMES.contains(&identifier.as_str()) {
                violations.push(format!("{path}: `{identifier}` names a plugin format"));
            }
        }
    }
    violations
}

#[track_caller]
fn assert_no_violations(violations: &[String]) {
    assert!(violations.is_empty(), "\n{}\n", violations.join("\n"));
}

#[test]
fn library_modules_import_only_from_lower_layers() {
    let mut files = read_sources("src", "rs");
    files.retain(|file| file.path != "lib.rs" && !file.path.starts_with("bin/"));
    assert_no_violations(&find_layer_violations(LIBRARY_LAYERS, &files, list_rust_imports));
}

#[test]
fn cli_modules_import_only_from_lower_layers() {
    let mut files = read_sources("src/bin/isoplug", "rs");
    files.retain(|file| file.path != "main.rs");
    assert_no_violations(&find_layer_violations(CLI_LAYERS, &files, list_rust_imports));
}

#[test]
fn js_modules_import_only_from_lower_layers() {
    let (browser_files, isolate_files): (Vec<_>, Vec<_>) =
        read_sources("js", "js").into_iter().partition(|file| file.top_level_module() == "views");
    assert_no_violations(&find_layer_violations(ISOLATE_JS_LAYERS, &isolate_files, list_js_imports));
    assert_no_violations(&find_layer_violations(BROWSER_JS_LAYERS, &browser_files, list_js_imports));
}

#[test]
fn only_format_directories_name_a_format() {
    let violations = [("src", "rs"), ("ops/src", "rs"), ("js", "js")]
        .map(|(directory, extension)| find_format_names(directory, &read_sources(directory, extension)));
    assert_no_violations(&violations.concat());
}

/// Each check reports the violations in sample sources, and nothing else.
mod checker {
    use super::*;

    #[test]
    fn layer_violations_are_reported() {
        let files = [
            SourceFile::new("low/mod.rs", "use crate::{Reexported, high::Item, low::Own};"),
            SourceFile::new("high.rs", "use crate::{low, peer};"),
            SourceFile::new("unlisted.rs", ""),
        ];
        let expected = [
            "low/mod.rs: `Reexported` is not in a layer below `low`",
            "low/mod.rs: `high` is not in a layer below `low`",
            "high.rs: `peer` is not in a layer below `high`",
            "unlisted.rs: `unlisted` is in no layer",
            "`peer` is in a layer, but has no source file",
        ];
        assert_eq!(
            find_layer_violations(&[&["low"], &["high", "peer"]], &files, list_rust_imports),
            expected
        );
    }

    #[test]
    fn rust_imports_are_found_in_code_only() {
        let cases: [(&str, &str, &[&str]); 9] = [
            ("a/mod.rs", "fn run() { $crate::b::run(); }", &["b"]),
            ("a/mod.rs", "use crate::{b::{inner, other}, c,};", &["b", "c"]),
            ("a/mod.rs", "use super::b; use super::*;", &["*", "b"]),
            ("a/child.rs", "use super::sibling; use super::super::b;", &["b"]),
            ("a/child.rs", "use super::{sibling, super::b};", &["b"]),
            ("a.rs", "mod tests { use super::*; use super::super::b; } use super::c;", &["b", "c"]),
            ("a.rs", "// crate::b\n/* crate::c */ pub(crate) use crate::d;", &["d"]),
            ("a.rs", r##"("\" crate::b", r#"" crate::c"#, br"\", crate::d)"##, &["d"]),
            ("a.rs", r#"fn run<'a>(_: &'a crate::b) { ('"', '\'', crate::c) }"#, &["b", "c"]),
        ];
        for (path, text, expected) in cases {
            assert_eq!(Vec::from_iter(list_rust_imports(&SourceFile::new(path, text))), expected, "{text}");
        }
    }

    #[test]
    fn js_imports_are_found() {
        let cases: [(&str, &[&str]); 8] = [
            ("import { a } from '../../node/a.js'; import '../b.js';", &["node", "web"]),
            ("/** @type {import('../../sdk/a.js').A} */", &["sdk"]),
            ("export * from '../../../outside.js';", &[".."]),
            ("load('node/a.js'); load(`formats/a/${file}`);", &["formats", "node"]),
            ("import 'ext:isoplug/node/a.js';", &["node"]),
            ("const modules = { 'node/a.js': 'A' };", &["node"]),
            ("load('ext:core/ops'); importNow(`ext:isoplug/${name}`);", &[]),
            ("const paths = ['../../node', 'text/plain']; // See `node/a.js`.", &[]),
        ];
        for (text, expected) in cases {
            let file = SourceFile::new("web/fetch/body.js", text);
            assert_eq!(Vec::from_iter(list_js_imports(&file)), expected, "{text}");
        }
    }

    #[test]
    fn format_names_are_found_in_identifiers_only() {
        let rust = r#"fn read_nexa(_: OpenDeskHost) { find_inexact(Limits::ECHO, "echo") } // Echo"#;
        let files = [SourceFile::new("engine.rs", rust), SourceFile::new("formats/mod.rs", rust)];
        let expected = [
            "src/engine.rs: `OpenDeskHost` names a plugin format",
            "src/engine.rs: `read_nexa` names a plugin format",
        ];
        assert_eq!(find_format_names("src", &files), expected);

        let files = [SourceFile::new("core/a.js", "const text = `nexa ${plugin.isEcho}`; /opendesk/;")];
        assert_eq!(find_format_names("js", &files), ["js/core/a.js: `isEcho` names a plugin format"]);
    }
}
