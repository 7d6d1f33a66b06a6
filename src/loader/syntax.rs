//! Parses modules, and converts byte offsets to lines and columns.

use std::cell::OnceCell;
use std::path::Path;

use oxc::allocator::Allocator;
use oxc::ast::ast::ObjectExpression;
use oxc::diagnostics::{OxcDiagnostic, Severity};
use oxc::parser::{ParseOptions, Parser, ParserReturn};
use oxc::span::SourceType;

use super::LoadError;

pub(crate) fn parse<'a>(
    allocator: &'a Allocator,
    path: &Path,
    text: &'a str,
) -> Result<ParserReturn<'a>, LoadError> {
    let source_type = SourceType::from_path(path).unwrap_or_else(|_| SourceType::unambiguous());
    // CommonJS may return from its top level.
    let options =
        ParseOptions { build_module_record: true, allow_return_outside_function: true, ..Default::default() };
    let parsed = Parser::new(allocator, text, source_type).with_options(options).parse();
    check_diagnostics(&parsed.diagnostics, path, text)?;
    Ok(parsed)
}

pub(super) fn check_diagnostics(
    diagnostics: &[OxcDiagnostic],
    path: &Path,
    text: &str,
) -> Result<(), LoadError> {
    let Some(error) = diagnostics.iter().find(|diagnostic| diagnostic.severity == Severity::Error) else {
        return Ok(());
    };
    let offset = error.labels.first().map_or(0, |label| label.offset() as usize);
    let location = Some(LineIndex::new(text).locate(path, offset));
    Err(LoadError {
        code: "ERR_INVALID_SYNTAX",
        message: format!("SyntaxError: {}", error.message),
        location,
    })
}

/// Turns the byte offsets of one text into positions, counted as V8 counts them.
pub struct LineIndex<'a> {
    text: &'a str,
    line_starts: OnceCell<Vec<usize>>,
}

impl<'a> LineIndex<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self { text, line_starts: OnceCell::new() }
    }

    pub fn line(&self, offset: u32) -> u32 {
        self.line_starts().partition_point(|&start| start <= offset as usize) as u32
    }

    /// `file:line:column`
    pub(crate) fn locate(&self, path: &Path, offset: usize) -> String {
        let end = self.text.floor_char_boundary(offset);
        let line = self.line(end as u32);
        let column = self.text[self.line_starts()[line as usize - 1]..end].encode_utf16().count() + 1;
        format!("{}:{line}:{column}", path.display())
    }

    fn line_starts(&self) -> &[usize] {
        let find_line_starts = || self.text.match_indices('\n').map(|(offset, _)| offset + 1);
        self.line_starts.get_or_init(|| [0].into_iter().chain(find_line_starts()).collect())
    }
}

/// Whether `object` has a property, a method or an accessor with this `name`.
pub(crate) fn has_key(object: &ObjectExpression<'_>, name: &str) -> bool {
    object
        .properties
        .iter()
        .filter_map(|property| property.key())
        .any(|key| key.is_specific_static_name(name))
}
