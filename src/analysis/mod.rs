//! Reads a plugin's modules without running any, for `validate`, `build` and the store's review.

mod analysis_fs;
pub mod collect;
mod imports;
mod literal;
#[cfg(feature = "minify")]
mod minify;
mod path_references;
mod scan;
mod walk;

pub use imports::Necessity;
pub use literal::read_declaration;
#[cfg(feature = "minify")]
pub use minify::minify;
pub use path_references::find_path_references;
#[cfg(feature = "store")]
pub use scan::Registrations;
pub use scan::Scan;
pub use walk::{ImportWalker, Module, Unit, is_excluded, is_type_declaration};
