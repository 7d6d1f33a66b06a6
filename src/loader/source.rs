//! Turns the bytes of a file into JavaScript or JSON that V8 can take.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use oxc_resolver::ModuleType;
use serde::{Deserialize, Serialize};

use super::cache::Cache;
use super::transpile_options::TranspileOptions;
#[cfg(feature = "typescript")]
use super::typescript::transpile;
use super::{LoadError, commonjs};
use crate::util::thread_monitor::run_uncounted;

const MAX_MODULE_BYTES: u64 = 64 << 20;
/// About what one token adds to a syntax tree.
const TREE_BYTES_PER_TOKEN: usize = 48;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    EsModule,
    CommonJs,
    Json,
}

#[derive(Serialize, Deserialize)]
pub struct Source {
    pub kind: Kind,
    pub text: Arc<str>,
    /// Maps `text` back to the TypeScript that it was made from.
    pub source_map: Option<String>,
}

pub fn is_typescript(path: &Path) -> bool {
    path.extension().is_some_and(|extension| ["ts", "tsx", "mts", "cts"].iter().any(|ts| extension == *ts))
}

/// Reads a module's text, without its byte-order mark.
pub fn read_text(path: &Path, file: std::io::Result<impl Read>) -> Result<String, LoadError> {
    let to_load_error = |error: &dyn std::fmt::Display| {
        LoadError::new("ERR_MODULE_NOT_FOUND", format!("cannot load {}: {error}", path.display()))
    };
    if path.extension().is_some_and(|extension| extension == "node") {
        let message = "is a native addon, which a plugin cannot load; use a JavaScript or Wasm build";
        return Err(LoadError::new("ERR_DLOPEN_DISABLED", format!("{} {message}", path.display())));
    }
    crate::util::text::read_utf8(file.map_err(|error| to_load_error(&error))?, MAX_MODULE_BYTES)
        .map_err(|error| to_load_error(&error))
}

/// Refuses a module whose syntax tree would take over twice `memory_limit`. The tree is built outside
/// the isolate, where no limit can stop it, and is freed before the module runs.
pub fn check_parsing_cost(
    path: &Path,
    text: &str,
    declared: Option<ModuleType>,
    memory_limit: usize,
) -> Result<(), LoadError> {
    let max_token_count = memory_limit / TREE_BYTES_PER_TOKEN * 2;
    let is_parsed = is_typescript(path) || !matches!(declared, Some(ModuleType::Json | ModuleType::Module));
    if !is_parsed || text.len() <= max_token_count || estimate_token_count(text) <= max_token_count {
        return Ok(());
    }
    let limit_mib = memory_limit >> 20;
    let message = format!(
        "is too large to parse under the memory limit of {limit_mib} MiB; split it, or raise the limit"
    );
    Err(LoadError::new("ENOMEM", format!("{} {message}", path.display())))
}

/// Counts each word and each punctuation mark, those in strings and comments too.
fn estimate_token_count(text: &str) -> usize {
    let punctuation_count = text.bytes().filter(u8::is_ascii_punctuation).count();
    let words = text.split(|character: char| character.is_ascii_punctuation() || character.is_whitespace());
    punctuation_count + words.filter(|word| !word.is_empty()).count()
}

impl Source {
    pub fn new(
        path: &Path,
        text: String,
        declared: Option<ModuleType>,
        options: &TranspileOptions,
        cache: Option<&Cache>,
    ) -> Result<Self, LoadError> {
        let needs_transpiling = is_typescript(path);
        let (text, source_map) = if needs_transpiling {
            run_uncounted(|| transpile(path, &text, options, cache))?
        } else {
            (text, None)
        };
        let kind = match declared {
            Some(ModuleType::Json) => Kind::Json,
            Some(ModuleType::Module) => Kind::EsModule,
            // TypeScript is written with `import` even where it is meant to become CommonJS.
            Some(ModuleType::CommonJs) if !needs_transpiling => Kind::CommonJs,
            _ if commonjs::has_module_syntax(&text, cache) => Kind::EsModule,
            _ => Kind::CommonJs,
        };
        Ok(Self { kind, text: text.into(), source_map })
    }

    pub fn with_embedded_map(self) -> Self {
        let Some(map) = self.source_map.as_ref().map(|map| BASE64_STANDARD.encode(map)) else { return self };
        let text = format!("{}\n//# sourceMappingURL=data:application/json;base64,{map}", self.text);
        Self { text: text.into(), ..self }
    }
}

#[cfg(not(feature = "typescript"))]
fn transpile(
    path: &Path,
    _: &str,
    _: &TranspileOptions,
    _: Option<&Cache>,
) -> Result<(String, Option<String>), LoadError> {
    let message = "is TypeScript: compile it, or build isoplug with its `typescript` feature";
    Err(LoadError::new("ERR_UNKNOWN_FILE_EXTENSION", format!("{} {message}", path.display())))
}
