//! Generates a working plugin from a template, with a test and type declarations.
//!
//! ```
//! use isoplug::scaffold::{Format, Kind, Scaffold};
//!
//! # let parent = tempfile::tempdir().unwrap();
//! let scaffold = Scaffold { format: Format::Nexa, kind: Kind::Hook, ..Scaffold::new("audit") };
//! let files = scaffold.write(&parent.path().join("audit"))?;
//! assert!(files.contains(&"nexa.plugin.json".into()));
//! # Ok::<(), isoplug::Error>(())
//! ```

pub use crate::formats::scaffold::{Format, Kind, Scaffold};
