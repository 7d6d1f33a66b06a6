//! Compiles and links modules in V8.

pub mod compile;
pub mod linker;
pub mod ops;
