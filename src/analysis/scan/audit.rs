//! Matches the uses in each module with the declarations, and reports the undeclared and the unused.

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use deno_core::url::Url;
use isoplug_ops::grants::{HostPattern, Programs};

use super::declared::{Declared, Packages};
use super::hooks::HookUses;
use super::opaque;
use super::uses::{Address, Use, Uses};
use crate::analysis::Module;
use crate::loader::{self, builtin, resolve};
use crate::packages::Finding;

/// Names by which code finds the directories that it may use without asking.
const OWN_DIRECTORIES: [&str; 5] = ["dataDir", "pluginDir", "tmpdir", "homedir", "HOME"];

/// The kinds of declaration.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Host,
    Secret,
    Program,
    Package,
    Workspace,
    Variable,
    Intercept,
    /// A name in Nexa's `contributes`.
    Contribution,
}

impl Kind {
    pub const ALL: [Self; 8] = [
        Self::Host,
        Self::Secret,
        Self::Program,
        Self::Package,
        Self::Workspace,
        Self::Variable,
        Self::Intercept,
        Self::Contribution,
    ];
}

pub struct Audit<'a> {
    root: &'a Path,
    declared: Declared,
    patterns: Vec<(String, HostPattern)>,
    packages: Option<Packages>,
    /// The declarations that are used.
    used: HashSet<(Kind, String)>,
    /// The kinds of which something is used that cannot be named, and so may be any declaration.
    computed: HashSet<Kind>,
    /// The kinds that may be used in ways that the scan cannot follow.
    opaque: HashSet<Kind>,
    /// The declared texts that no string or name in the code has matched yet.
    unreferenced: HashSet<String>,
    reported: HashSet<(PathBuf, String)>,
    findings: Vec<Finding>,
    /// Reported only if the code never refers to its own directories.
    file_imports: Vec<Finding>,
    finds_own_directories: bool,
    /// Reported only if some code fetches a computed URL.
    endpoints: Vec<Finding>,
}

impl<'a> Audit<'a> {
    pub fn new(root: &'a Path, declared: Declared, packages: Option<Packages>) -> Self {
        let parse_pattern = |host: &String| Some((host.clone(), host.parse().ok()?));
        let names = declared.names.iter().map(|(_, name)| name);
        let mut audit = Self {
            root,
            patterns: declared.hosts.iter().filter_map(parse_pattern).collect(),
            unreferenced: declared.variables.iter().chain(names).cloned().collect(),
            declared,
            packages,
            used: HashSet::new(),
            computed: HashSet::new(),
            opaque: HashSet::new(),
            reported: HashSet::new(),
            findings: Vec::new(),
            file_imports: Vec::new(),
            finds_own_directories: false,
            endpoints: Vec::new(),
        };
        if audit.declared.has_other_scripts {
            audit.opaque.insert(Kind::Package);
        }
        for text in std::mem::take(&mut audit.declared.in_use) {
            if let Ok(url) = text.parse() {
                audit.mark_host_used(&url);
            }
            audit.mark_program_used(&text);
            audit.used.insert((Kind::Secret, text));
        }
        audit
    }

    pub fn check_module(&mut self, module: &Module) {
        let Uses { calls, addresses, words, resolved_calls, is_truncated, .. } =
            Uses::from_program(module.program);
        self.opaque.extend(opaque::find_opaque_kinds(module.program, &resolved_calls));
        // The walk reads the modules of a computed import only if they are in one directory.
        if is_truncated
            || module.imports.computed.iter().any(|import| import.directory().is_none_or(|path| path == "."))
        {
            self.opaque.extend(Kind::ALL);
        }
        // A declaration in the entry would match its own text.
        if module.path != self.declared.file {
            self.unreferenced.retain(|text| !words.contains(text.as_str()));
        } else if words.contains("env") {
            self.unreferenced.clear();
        }
        self.finds_own_directories |= module.is_own
            && (module.imports.locates_itself || OWN_DIRECTORIES.iter().any(|name| words.contains(name)));
        if !module.imports.computed.is_empty() && module.is_own {
            self.computed.insert(Kind::Package);
        }
        let has_spawn_call = calls.iter().any(|(_, usage)| matches!(usage, Use::Program(_) | Use::Shell));
        for import in &module.imports.named {
            let message = self.check_import(&import.specifier, module, import.offset, has_spawn_call);
            let finding = self.create_finding(module, import.offset, message);
            self.findings.extend(finding);
        }
        for (offset, usage) in calls {
            let message = self.check_use(usage);
            let finding = self.create_finding(module, offset, message);
            self.findings.extend(finding);
        }
        self.check_hooks(module);
        for Address { url, offset, is_endpoint } in addresses {
            if !self.mark_host_used(&url) && is_endpoint && module.is_own {
                let finding = self.create_finding(module, offset, Some(describe_undeclared_host(&url)));
                self.endpoints.extend(finding);
            }
        }
    }

    fn check_hooks(&mut self, module: &Module) {
        let HookUses { interceptions, named_hook, computed_offset } = HookUses::find(module.program);
        if named_hook.is_some() || computed_offset.is_some() {
            self.opaque.insert(Kind::Intercept);
        }
        if self.declared.intercept {
            return;
        }
        for interception in interceptions.iter().filter(|interception| interception.may_edit) {
            let message = format!(
                "a {} hook changes only calls to the plugin's own tools unless permissions.intercept is \
                 declared and granted; declare it if the hook is for other tools",
                interception.hook
            );
            let finding = self.create_finding(module, interception.offset, Some(message));
            self.findings.extend(finding);
        }
    }

    /// Returns a message if `usage` is not declared.
    fn check_use(&mut self, usage: Use) -> Option<String> {
        let (kind, nothing_is_declared, message) = match usage {
            Use::Host(Some(url)) => {
                return (!self.mark_host_used(&url)).then(|| describe_undeclared_host(&url));
            }
            Use::Secret(Some(id)) => {
                let message = format!("the secret {id:.128?} is not declared; add it to permissions.secrets");
                let is_declared = self.declared.secrets.contains(&id);
                self.used.insert((Kind::Secret, id));
                return (!is_declared).then_some(message);
            }
            Use::Program(Some(program)) => {
                let message =
                    format!("the program {program:.128?} is not declared; add it to permissions.exec");
                return (!self.mark_program_used(&program)).then_some(message);
            }
            Use::Shell => {
                let message = "a shell can start any program, which is not declared; use execFile with a \
                               declared program, or set permissions.exec to true";
                (Kind::Program, self.declared.programs != Programs::Any, message)
            }
            Use::Host(None) => {
                let message = "an address is fetched, but no host is declared; add it to permissions.network";
                (Kind::Host, self.declared.hosts.is_empty(), message)
            }
            Use::Secret(None) => {
                let message =
                    "a secret is asked for, but none is declared; add its id to permissions.secrets";
                (Kind::Secret, self.declared.secrets.is_empty(), message)
            }
            Use::Program(None) => {
                let message = "a program is started, but none is declared; add it to permissions.exec";
                (Kind::Program, self.declared.programs == Programs::default(), message)
            }
        };
        self.computed.insert(kind);
        nothing_is_declared.then(|| message.to_owned())
    }

    /// Returns a message if the import of `specifier` needs a missing declaration.
    fn check_import(
        &mut self,
        specifier: &str,
        module: &Module,
        offset: u32,
        has_spawn_call: bool,
    ) -> Option<String> {
        let describe_missing =
            |url: &str, field: &str| format!("{url} is imported, but permissions.{field} is not declared");
        let url = builtin::to_node_url(specifier);
        // The functions of these modules can be passed on under any name, and JSON is not scanned.
        self.opaque.extend(match url.as_deref() {
            Some("node:child_process") => Some(Kind::Program),
            Some(
                "node:http" | "node:https" | "node:http2" | "node:net" | "node:tls" | "node:dns"
                | "node:dns/promises",
            ) => Some(Kind::Host),
            _ => specifier.ends_with(".json").then_some(Kind::Contribution),
        });
        match url.as_deref() {
            Some(url @ "node:child_process") if !has_spawn_call => {
                self.computed.insert(Kind::Program);
                (self.declared.programs == Programs::default())
                    .then(|| describe_missing(url, "exec") + "; declare the programs")
            }
            Some(
                url @ ("node:http" | "node:https" | "node:http2" | "node:net" | "node:tls" | "node:dgram"),
            ) => {
                if !module.is_own {
                    self.computed.insert(Kind::Host);
                }
                (module.is_own && self.declared.hosts.is_empty())
                    .then(|| describe_missing(url, "network") + "; declare the hosts")
            }
            Some(url @ ("node:fs" | "node:fs/promises")) => {
                self.computed.insert(Kind::Workspace);
                if module.is_own && !self.declared.workspace {
                    let message = describe_missing(url, "filesystem")
                        + ", so it reaches only the plugin's own directories";
                    self.file_imports.push(Finding::from_source_line(
                        module.path,
                        self.root,
                        module.lines.line(offset),
                        message,
                    ));
                }
                None
            }
            Some(_) => None,
            None => {
                let name = resolve::parse_package_name(specifier).filter(|name| !name.is_empty())?;
                // A dependency may import a peer that the plugin has to list.
                self.used.insert((Kind::Package, name.to_owned()));
                let is_listed = !module.is_own || self.packages.as_ref()?.all.contains(name);
                (!is_listed
                    && module.packages.contains(specifier)
                    && builtin::find_sdk_module(specifier).is_none())
                .then(|| {
                    format!(
                        "the package {name:.128?} is not declared; add it to the dependencies in package.json"
                    )
                })
            }
        }
    }

    /// Returns whether `url` is declared.
    fn mark_host_used(&mut self, url: &Url) -> bool {
        let mut matching = self.patterns.iter().filter(|(_, pattern)| pattern.matches(url)).peekable();
        let is_declared = matching.peek().is_some();
        self.used.extend(matching.map(|(text, _)| (Kind::Host, text.clone())));
        is_declared
    }

    /// Returns whether `program` is declared.
    fn mark_program_used(&mut self, program: &str) -> bool {
        let Programs::Only(listed) = &self.declared.programs else {
            self.computed.insert(Kind::Program);
            return true;
        };
        let matching =
            listed.iter().find(|other| Path::new(other).file_name() == Path::new(program).file_name());
        self.used.extend(matching.map(|text| (Kind::Program, text.clone())));
        matching.is_some()
    }

    /// Returns a finding for the first occurrence of `message` in each file.
    fn create_finding(&mut self, module: &Module, offset: u32, message: Option<String>) -> Option<Finding> {
        // No more are shown.
        if self.findings.len() > Finding::MAX_COUNT {
            return None;
        }
        let message = message.filter(|text| self.reported.insert((module.path.into(), text.clone())))?;
        Some(Finding::from_source_line(module.path, self.root, module.lines.line(offset), message))
    }

    pub fn into_findings(mut self, is_complete: bool) -> Vec<Finding> {
        if !self.finds_own_directories {
            self.findings.append(&mut self.file_imports);
        }
        if self.computed.contains(&Kind::Host) {
            self.findings.append(&mut self.endpoints);
        }
        if is_complete {
            let unused = self.find_unused();
            self.findings.extend(unused);
        }
        self.findings
    }

    fn find_unused(&self) -> Vec<Finding> {
        let Declared { file, hosts, secrets, programs, variables, workspace, names, .. } = &self.declared;
        let is_traced = |kind| !self.computed.contains(&kind) && !self.opaque.contains(&kind);
        let is_unused = |kind, text: &String| is_traced(kind) && !self.used.contains(&(kind, text.clone()));
        let list_unused = |kind, noun, texts: &[String]| -> Vec<_> {
            let unused = texts.iter().filter(|text| is_unused(kind, text));
            unused.map(|text| (text.clone(), format!("the {noun} {text:.128?}"))).collect()
        };
        let mut unused =
            [list_unused(Kind::Host, "host", hosts), list_unused(Kind::Secret, "secret", secrets)].concat();
        let may_start_any = !is_traced(Kind::Program);
        match programs {
            Programs::Only(listed) => unused.extend(list_unused(Kind::Program, "program", listed)),
            Programs::Any if may_start_any => {}
            Programs::Any => unused.push(("exec".into(), "starting any program".into())),
        }
        // The permission also gives an Echo backend the workspace's path, which it may pass to a program.
        if *workspace && is_traced(Kind::Workspace) && !may_start_any {
            unused.push(("filesystem".into(), "access to the workspace".into()));
        }
        if self.declared.intercept && !self.opaque.contains(&Kind::Intercept) {
            unused.push(("intercept".into(), "intercepting other tools' calls".into()));
        }
        // A program that is started gets the variables too.
        let traces_variables = *programs == Programs::default() && is_traced(Kind::Variable);
        for name in variables.iter().filter(|name| traces_variables && self.unreferenced.contains(*name)) {
            unused.push((name.clone(), format!("the variable {name:.128?}")));
        }
        for (field, name) in
            names.iter().filter(|(_, name)| is_traced(Kind::Contribution) && self.unreferenced.contains(name))
        {
            unused.push((name.clone(), format!("{name:?} in {field}")));
        }
        let mut findings = self.locate_unused(file, unused);
        if let Some(Packages { file, runtime_names, .. }) = &self.packages {
            let runtime_names: Vec<_> = runtime_names
                .iter()
                .filter(|name| builtin::find_sdk_module(name).is_none())
                .cloned()
                .collect();
            findings.extend(self.locate_unused(file, list_unused(Kind::Package, "package", &runtime_names)));
        }
        findings
    }

    /// Findings for `unused` declarations, each at the first line of `file` that has its text.
    fn locate_unused(&self, file: &Path, unused: Vec<(String, String)>) -> Vec<Finding> {
        let text = loader::read_text(file, File::open(file)).unwrap_or_default();
        let finding = |(declared_text, subject): (String, String)| {
            let quoted = ['"', '\'']
                .into_iter()
                .filter_map(|quote| text.find(&format!("{quote}{declared_text}{quote}")));
            let offset = quoted.min().or_else(|| text.find(&declared_text)).unwrap_or(0);
            let line = text[..offset].matches('\n').count() as u32 + 1;
            let is_host = self.declared.hosts.contains(&declared_text);
            let exception = if is_host { ", unless a server redirects to it" } else { "" };
            Finding::from_source_line(
                file,
                self.root,
                line,
                format!("{subject} is declared, but nothing uses it; remove it{exception}"),
            )
        };
        unused.into_iter().take(Finding::MAX_COUNT + 1).map(finding).collect()
    }
}

fn describe_undeclared_host(url: &Url) -> String {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    let host = url.host_str().unwrap_or_default();
    format!("the host \"{host:.256}{port}\" is not declared; add it to permissions.network")
}
