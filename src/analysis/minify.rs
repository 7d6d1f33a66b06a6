//! Shortens a module's names and drops its spaces and comments. No expression is rewritten.

use std::path::Path;

use oxc::allocator::Allocator;
use oxc::codegen::{Codegen, CodegenOptions, CommentOptions, LegalComment};
use oxc::minifier::{MangleOptions, MangleOptionsKeepNames, Minifier, MinifierOptions};

use crate::loader::source::is_typescript;
use crate::loader::{Kind, LoadError, Source, commonjs, syntax};

/// Returns the minified text of the file at `path` and the result of `load` for it, or `None` if
/// that would not be equivalent to `source`.
pub fn minify(
    path: &Path,
    source: &Source,
    load: impl Fn(String) -> Result<Source, LoadError>,
) -> Option<(String, Source)> {
    let as_javascript = match source.kind {
        Kind::Json => return None,
        Kind::EsModule => Path::new("module.mjs"),
        Kind::CommonJs => Path::new("module.cjs"),
    };
    let allocator = Allocator::default();
    let mut program = syntax::parse(&allocator, as_javascript, &source.text).ok()?.program;
    let mangle = MangleOptions {
        // The exports of CommonJS are found by the names of compilers' helpers.
        top_level: Some(source.kind == Kind::EsModule),
        keep_names: MangleOptionsKeepNames::all_true(),
        ..MangleOptions::default()
    };
    let options = MinifierOptions { mangle: Some(mangle), mangle_properties: None, compress: None };
    let minified = Minifier::new(options).minify(&allocator, &mut program);
    let comments = CommentOptions { legal: LegalComment::Eof, ..CommentOptions::disabled() };
    let text = Codegen::new()
        .with_options(CodegenOptions { comments, ..CodegenOptions::minify() })
        .with_scoping(minified.scoping)
        .with_private_member_mappings(minified.class_private_mappings)
        .build(&program)
        .code;

    let loaded = load(text.clone()).ok().filter(|loaded| loaded.kind == source.kind)?;
    // The file keeps its name, and TypeScript reads `a<b,c>(d)` as a call.
    let has_same_syntax = !is_typescript(path) || {
        let reprinted = Codegen::new().build(&syntax::parse(&allocator, as_javascript, &text).ok()?.program);
        *loaded.text == reprinted.code
    };
    let has_same_exports =
        commonjs::analyse_exports(&text, None) == commonjs::analyse_exports(&source.text, None);
    (has_same_syntax && has_same_exports).then_some((text, loaded))
}
