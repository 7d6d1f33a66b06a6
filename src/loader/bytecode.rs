//! The compiled code that a bundle carries.
//!
//! V8 does not verify bytecode, so it can do whatever native code can. It reaches an isolate only
//! under [`Grants::bytecode`](crate::Grants::bytecode), and never enters the code cache.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use oxc::allocator::Allocator;
use oxc::ast::ast::{ArrowFunctionExpression, ClassElement};
use oxc::ast_visit::{Visit, walk};
use oxc::span::GetSpan;
use serde::{Deserialize, Serialize};

use super::commonjs::{self, Analysis};
use super::{Kind, LoadError, Source, syntax};

/// Compiles every function of a source to V8 bytecode. The error is V8's message.
pub type CompileBytecode<'a> = dyn FnMut(&Source) -> Result<Vec<u8>, String> + 'a;

/// What the loader knows of a plugin that runs from a bundle.
#[derive(Default, Serialize, Deserialize)]
pub struct Bundled {
    /// Empty unless the bundle's bytecode is trusted and is for this V8.
    pub compiled: HashMap<PathBuf, Compiled>,
}

/// One module, with every function in it compiled.
#[derive(Serialize, Deserialize)]
pub struct Compiled {
    pub(crate) bytecode: Vec<u8>,
    source_info: SourceInfo,
}

#[derive(Serialize, Deserialize)]
enum SourceInfo {
    /// The CRC-32 of the JavaScript that was compiled. V8 itself compares only lengths.
    Checksum(u32),
    Omitted(Outline),
}

/// The metadata of an omitted source text.
#[derive(Serialize, Deserialize)]
struct Outline {
    kind: Kind,
    analysis: Analysis,
    /// In UTF-16 units, as are the offsets of the marks.
    length: usize,
    marks: Vec<(usize, Mark)>,
}

/// V8 parses a function again to format an error in it. It tolerates a parse failure, except that it
/// asserts the first tokens of these kinds of function.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Mark {
    AsyncArrow,
    InstanceMember,
    StaticMember,
}

/// The builds of V8 and of the transpiler that produce bytecode. It is valid only for the same builds.
pub fn get_compiler_version() -> String {
    format!("V8 {} in isoplug {}", v8::V8::get_version(), env!("CARGO_PKG_VERSION"))
}

impl Compiled {
    /// Compiles `source` and runs none of it. JSON has no compiled form.
    pub fn new(
        compile: &mut CompileBytecode,
        path: &Path,
        source: &Source,
        omits_source: bool,
    ) -> Result<Option<Self>, LoadError> {
        if source.kind == Kind::Json {
            return Ok(None);
        }
        let bytecode = compile(source).map_err(|message| {
            LoadError::new("ERR_INVALID_SYNTAX", format!("cannot compile {}: {message}", path.display()))
        })?;
        let source_info = if omits_source {
            SourceInfo::Omitted(Outline::from_source(source)?)
        } else {
            SourceInfo::Checksum(crc32fast::hash(source.text.as_bytes()))
        };
        Ok(Some(Self { bytecode, source_info }))
    }

    /// Whether this bytecode was compiled from `text`.
    pub(crate) fn matches_source(&self, text: &str) -> bool {
        !matches!(self.source_info, SourceInfo::Checksum(checksum) if checksum != crc32fast::hash(text.as_bytes()))
    }

    pub(crate) fn lacks_source(&self) -> bool {
        self.outline().is_some()
    }

    /// Returns a text of the same length as the omitted source, for V8.
    pub(super) fn create_placeholder(&self) -> Option<Source> {
        let Outline { kind, length, marks, .. } = self.outline()?;
        // No token starts with this, so that parsing it ends at once.
        let mut text = vec![b'@'; (*length).min(v8::String::MAX_LENGTH)];
        for (offset, mark) in marks {
            let tokens = match mark {
                Mark::AsyncArrow => "async(",
                Mark::InstanceMember => "a;",
                Mark::StaticMember => "static{}",
            };
            text.iter_mut()
                .skip(*offset)
                .zip(tokens.bytes())
                .for_each(|(placeholder, byte)| *placeholder = byte);
        }
        Some(Source { kind: *kind, text: String::from_utf8_lossy(&text).into(), source_map: None })
    }

    /// The exports of a CommonJS text that was left out.
    pub(super) fn analysis(&self) -> Option<Analysis> {
        Some(self.outline()?.analysis.clone())
    }

    fn outline(&self) -> Option<&Outline> {
        match &self.source_info {
            SourceInfo::Omitted(outline) => Some(outline),
            SourceInfo::Checksum(_) => None,
        }
    }
}

impl Outline {
    fn from_source(Source { kind, text, .. }: &Source) -> Result<Self, LoadError> {
        let allocator = Allocator::default();
        let mut marks = MarkVisitor::default();
        marks.visit_program(&syntax::parse(&allocator, Path::new(""), text)?.program);
        let MarkVisitor(mut marks) = marks;
        marks.sort_by_key(|(offset, _)| *offset);
        let (mut bytes, mut units) = (0, 0);
        for (offset, _) in &mut marks {
            units += text[bytes..*offset].encode_utf16().count();
            bytes = std::mem::replace(offset, units);
        }
        let analysis = commonjs::analyse_exports(text, None);
        Ok(Self { kind: *kind, analysis, length: text.encode_utf16().count(), marks })
    }
}

#[derive(Default)]
struct MarkVisitor(Vec<(usize, Mark)>);

impl<'a> Visit<'a> for MarkVisitor {
    fn visit_arrow_function_expression(&mut self, arrow: &ArrowFunctionExpression<'a>) {
        if arrow.r#async {
            self.0.push((arrow.span.start as usize, Mark::AsyncArrow));
        }
        walk::walk_arrow_function_expression(self, arrow);
    }

    fn visit_class_element(&mut self, element: &ClassElement<'a>) {
        let is_static = element.r#static() || matches!(element, ClassElement::StaticBlock(_));
        let mark = if is_static { Mark::StaticMember } else { Mark::InstanceMember };
        self.0.push((element.span().start as usize, mark));
        walk::walk_class_element(self, element);
    }
}
