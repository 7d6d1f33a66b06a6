//! The Nexa format: a `nexa.plugin.json` that names the entry and everything that it may register.

mod manifest;
pub mod templates;

use std::path::{Path, PathBuf};

use isoplug_ops::grants::Programs;
use serde_json::{Value, json};

use crate::packages::files::read_manifest_id;
use crate::packages::{Declaration, Package, PluginFormat};
use crate::util::error::Result;

#[derive(Debug)]
pub struct Nexa;

impl PluginFormat for Nexa {
    fn name(&self) -> &'static str {
        "nexa"
    }

    fn detect(&self, path: &Path) -> Option<PathBuf> {
        manifest::find_manifest(path)
    }

    fn read_package(&self, path: PathBuf) -> Result<Package> {
        manifest::read_package(path)
    }

    fn read_declared_id(&self, path: &Path) -> Option<String> {
        read_manifest_id(path)
    }

    fn find_unsupported_reason(&self, path: &Path) -> Option<&'static str> {
        let is_compiled = path.extension().is_some_and(|extension| extension == "nexa") && path.is_file();
        is_compiled.then_some(
            "is in Nexa's own file format, which is not published; load the plugin's source directory, \
             or make a bundle of it with `isoplug build`",
        )
    }

    fn extend_setup_context(&self, context: &mut Value, package: &Package, declaration: &Declaration) {
        if let Some(settings) = &package.settings {
            context["settings"] = json!({"schema": settings.schema, "source": settings.source()});
        }
        let permissions = declaration.permissions.as_ref();
        context["declaresExec"] =
            permissions.is_some_and(|permissions| permissions.exec != Programs::default()).into();
    }
}
