//! The manifest's `runtime`: a program for each platform, or one JavaScript module for all.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use super::rules::{FieldResult, FileIndex, check_rule};
use crate::packages::files::SCRIPT_EXTENSIONS;
use crate::util::platform;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Runtime {
    protocol: Option<String>,
    targets: Option<BTreeMap<String, Target>>,
    module: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Target {
    path: String,
    #[serde(default)]
    args: Vec<String>,
}

#[derive(Default)]
pub struct Backend {
    pub module: Option<PathBuf>,
    /// This platform's program and its arguments.
    pub program: Option<(PathBuf, Vec<String>)>,
    /// The platforms that have a program.
    pub targets: Vec<String>,
}

impl Runtime {
    pub fn is_module(&self) -> bool {
        self.module.is_some()
    }

    pub fn read(self, files: &FileIndex) -> FieldResult<Backend> {
        let is_supported = self.protocol.as_deref().map_or(self.is_module(), |name| name == "echo-jsonrpc-1");
        check_rule(is_supported, "runtime.protocol", "the value must be \"echo-jsonrpc-1\"")?;
        let targets = self.targets.unwrap_or_default();
        let rule = "give either \"targets\", with at least one platform, or \"module\"";
        check_rule(targets.is_empty() == self.module.is_some(), "runtime", rule)?;

        let module =
            self.module.map(|path| files.find_with_extension("runtime.module", &path, &SCRIPT_EXTENSIONS));
        let mut backend =
            Backend { module: module.transpose()?.map(|file| file.path.clone()), ..Backend::default() };
        for (name, Target { path, args }) in targets {
            let field_path = format!("runtime.targets.{name:.64}");
            let is_known =
                matches!(name.split_once('-'), Some(("windows" | "linux" | "darwin", "amd64" | "arm64")));
            check_rule(
                is_known,
                &field_path,
                "a target is windows, linux or darwin, followed by -amd64 or -arm64",
            )?;
            let file = files.find(&format!("{field_path}.path"), &path)?;
            check_rule(
                !args.concat().contains('\0'),
                &format!("{field_path}.args"),
                "an argument cannot hold NUL",
            )?;
            if name == platform::get_native_target() {
                let rule = format!("{} is not executable; run chmod +x on the file", file.name);
                check_rule(cfg!(windows) || file.mode & 0o111 != 0, &format!("{field_path}.path"), rule)?;
                backend.program = Some((file.path.clone(), args));
            }
            backend.targets.push(name);
        }
        Ok(backend)
    }
}
