//! Resolves, reads and transpiles a plugin's modules, and caches compiled code.
//!
//! `isolate::modules` compiles and links the sources.

pub mod builtin;
mod bytecode;
pub mod cache;
pub mod commonjs;
pub mod module_loader;
pub mod resolve;
pub mod resolver_fs;
pub mod source;
pub mod syntax;
mod transpile_options;
#[cfg(feature = "typescript")]
mod typescript;

#[cfg(feature = "store")]
pub use builtin::find_sdk_dependencies;
pub use bytecode::{Bundled, CompileBytecode, Compiled, get_compiler_version};
pub use cache::CodeCache;
pub use module_loader::ModuleGraph;
pub use source::{Kind, Source, read_text};

/// Why a module cannot be loaded, with Node's `code` for it.
#[derive(Debug)]
pub struct LoadError {
    pub code: &'static str,
    pub message: String,
    /// The position in the module itself, as `file:line:column`.
    pub location: Option<String>,
}

impl LoadError {
    pub(crate) fn new(code: &'static str, message: impl ToString) -> Self {
        Self { code, message: message.to_string(), location: None }
    }
}

impl std::fmt::Display for LoadError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        crate::util::error::error!(InvalidPlugin, "{}", self.message)
            .with_location(self.location.clone())
            .fmt(f)
    }
}
