//! Compiles TypeScript with oxc. Nothing is type-checked.

use std::path::Path;

use oxc::allocator::Allocator;
use oxc::ast::ast::{Decorator, Statement};
use oxc::ast_visit::Visit;
use oxc::codegen::{Codegen, CodegenOptions};
use oxc::diagnostics::OxcDiagnostic;
use oxc::semantic::SemanticBuilder;
use oxc::span::Span;
use oxc::transformer::{HelperLoaderMode, JsxRuntime, TransformOptions, Transformer};

use super::cache::Cache;
use super::transpile_options::TranspileOptions;
use super::{LoadError, syntax};

/// The helper functions that oxc's output for decorators calls.
const DECORATOR_HELPERS: &str = include_str!("decorators.js");

/// TypeScript that is meant to become CommonJS uses these beside `import`.
const COMMONJS_NAMES: [(&str, &str); 3] = [
    ("__dirname", "import.meta.dirname"),
    ("__filename", "import.meta.filename"),
    ("require", "globalThis.process.getBuiltinModule('module').createRequire(import.meta.url)"),
];

/// The JavaScript for `text`, and its source map.
pub fn transpile(
    path: &Path,
    text: &str,
    config: &TranspileOptions,
    cache: Option<&Cache>,
) -> Result<(String, Option<String>), LoadError> {
    let name = format!("{}\0{config:?}", path.display());
    Cache::memoize(cache, "typescript", &name, text, || compile(path, text, config))
}

fn compile(
    path: &Path,
    text: &str,
    config: &TranspileOptions,
) -> Result<(String, Option<String>), LoadError> {
    let allocator = Allocator::default();
    let mut program = syntax::parse(&allocator, path, text)?.program;
    let mut decorator = FirstDecorator(None);
    decorator.visit_program(&program);
    if let Some(span) = decorator.0.filter(|_| !config.decorators) {
        let remedy = r#"standard decorators are not supported; set "experimentalDecorators" in tsconfig.json, or compile the plugin"#;
        syntax::check_diagnostics(&[OxcDiagnostic::error(remedy).with_label(span)], path, text)?;
    }
    let scoping = SemanticBuilder::new().with_enum_eval(true).build(&program).semantic.into_scoping();
    let transformed = Transformer::new(&allocator, path, &create_transform_options(config, text))
        .build_with_scoping(scoping, &mut program);
    syntax::check_diagnostics(&transformed.diagnostics, path, text)?;

    let mut prelude = String::from(if decorator.0.is_some() { DECORATOR_HELPERS } else { "" });
    if program.body.iter().any(Statement::is_module_declaration) {
        let unresolved = transformed.scoping.root_unresolved_references();
        for (name, value) in COMMONJS_NAMES {
            if unresolved.keys().any(|used| used.as_str() == name) {
                prelude += &format!("var {name} = {value};\n");
            }
        }
    }
    program.hashbang = None;
    let options = CodegenOptions { source_map_path: Some(path.to_owned()), ..Default::default() };
    let generated = Codegen::new().with_options(options).build(&program);
    // In a source map, a semicolon is a line with no source.
    let mappings = r#""mappings":""#;
    let shifted = format!("{mappings}{}", ";".repeat(prelude.lines().count()));
    let map = generated.map.map(|map| map.to_json_string().replacen(mappings, &shifted, 1));
    Ok((prelude + &generated.code, map))
}

fn create_transform_options(config: &TranspileOptions, text: &str) -> TransformOptions {
    let mut options = TransformOptions::default();
    // This also lowers `accessor` fields, which V8 lacks.
    options.decorator.legacy = true;
    options.decorator.emit_decorator_metadata = config.decorator_metadata;
    options.helper_loader.mode = HelperLoaderMode::External;
    options.assumptions.set_public_class_fields = config.assigns_fields;
    options.typescript.remove_class_fields_without_initializer = config.assigns_fields;
    // oxc reads the factory from such a comment, but does not take it to choose the runtime.
    if config.classic_jsx || text.contains("* @jsx ") {
        options.jsx.runtime = JsxRuntime::Classic;
        options.jsx.pragma = config.jsx_factory.clone();
        options.jsx.pragma_frag = config.jsx_fragment.clone();
    } else {
        options.jsx.import_source = config.jsx_import_source.clone();
    }
    options
}

struct FirstDecorator(Option<Span>);

impl Visit<'_> for FirstDecorator {
    fn visit_decorator(&mut self, decorator: &Decorator) {
        self.0.get_or_insert(decorator.span);
    }
}
