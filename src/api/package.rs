//! A plugin as its files describe it, whatever its format. No plugin code runs here.
//!
//! [`discover`] finds the plugins in a directory. [`Scope::validate`](crate::Scope::validate) checks one and
//! returns a [`Validation`]. An [`Interface`] has the views, methods and settings that a manifest declares,
//! and a [`bundle`] is a plugin in one file.

pub use crate::formats::discover;
pub use crate::packages::{
    Finding, Interface, Method, PackageLimits, Severity, Validation, View, ViewKind, ViewSize, digest,
};
pub use crate::types::capability::Capability;

pub mod bundle {
    //! A plugin and its dependencies in one file. `docs/bundle.md` describes the format.
    //!
    //! [`Engine::build_bundle`](crate::Engine::build_bundle) makes one, and it loads as any plugin does.
    //!
    //! A bundle is an archive of a self-contained package. It is unpacked and then read like any other
    //! package, so the scan, the loader, views, skills and programs all read the same plain files.

    pub use crate::bundler::build::{Build, Built};
    pub use crate::packages::bundle::Bundle;
}
