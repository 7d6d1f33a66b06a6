//! Follows a plugin's imports through its own files and its dependencies, without running any.
//!
//! The parser recurses, so this runs only where a stack overflow is contained.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::fs::File;
use std::path::{Path, PathBuf};

use isoplug_ops::grants::Files;
use oxc::allocator::Allocator;
use oxc::ast::ast::Program;
use walkdir::WalkDir;

use super::Necessity;
use super::analysis_fs::AnalysisFileSystem;
use super::imports::{Import, Imports};
use crate::loader::resolve::{self, Resolvers};
use crate::loader::syntax::{self, LineIndex};
use crate::loader::{self, LoadError, Source, source};
use crate::packages::{Finding, is_script, read_json};

/// The plugin's own files, or one installed package.
#[derive(Default)]
pub struct Unit {
    pub root: PathBuf,
    /// The modules that an import reaches.
    pub modules: BTreeSet<PathBuf>,
    /// The units that it imports, by the names that it uses.
    pub dependencies: BTreeMap<String, usize>,
    /// Whether it may use files that no import names.
    pub is_open: bool,
    /// Whether it may load modules that the walk cannot name, and so any package that it depends on.
    pub is_whole: bool,
    /// The files that are used other than by the loader, and so must stay as they are.
    pub located: BTreeSet<PathBuf>,
}

/// A module that was reached and has parsed.
pub struct Module<'a> {
    pub path: &'a Path,
    pub is_own: bool,
    /// Its index in [`ImportWalker::units`].
    pub unit: usize,
    pub program: &'a Program<'a>,
    pub imports: &'a Imports,
    /// The specifiers that lead to an installed package.
    pub packages: &'a HashSet<&'a str>,
    pub lines: &'a LineIndex<'a>,
}

pub struct ImportWalker {
    /// The first is the plugin itself.
    pub units: Vec<Unit>,
    /// The modules that would fail to load: an error for an unconditional import, and else a warning.
    pub findings: Vec<Finding>,
    /// Whether the plugin is a single file, which may import only code from the directory around it.
    pub is_single_file: bool,
    resolvers: Resolvers<AnalysisFileSystem>,
    unit_indices: HashMap<PathBuf, usize>,
    /// By [`Necessity`], so that a module is first reached through its most certain import.
    queues: [VecDeque<(PathBuf, usize)>; 3],
    /// How many findings there are of each need.
    finding_counts: [usize; 3],
    /// The directories from which a computed import may load any module.
    queued_directories: HashSet<PathBuf>,
}

impl ImportWalker {
    /// A walk of the plugin in the directory `root`. Nothing outside a bundle's directory is found.
    pub fn new(root: &Path, is_bundle: bool, is_single_file: bool) -> Self {
        Self {
            is_single_file,
            units: vec![Unit { root: root.to_owned(), ..Unit::default() }],
            findings: Vec::new(),
            resolvers: Resolvers::new(
                AnalysisFileSystem::for_plugin(root, is_single_file),
                is_bundle.then(|| root.to_owned()),
            ),
            unit_indices: HashMap::from([(root.to_owned(), 0)]),
            queues: Default::default(),
            finding_counts: [0; 3],
            queued_directories: HashSet::new(),
        }
    }

    /// Visits `entry` and all that it leads to, except what an earlier call has visited.
    pub fn follow_imports(&mut self, entry: &Path, need: Necessity, mut visit: impl FnMut(&Module)) {
        self.queues[need as usize].push_back((entry.to_owned(), 0));
        let pop_next = |walk: &mut Self| {
            let mut needs = [Necessity::Always, Necessity::Conditional, Necessity::Optional].into_iter();
            needs.find_map(|need| Some((walk.queues[need as usize].pop_front()?, need)))
        };
        while let Some(((path, unit), need)) = pop_next(self) {
            let is_json = path.extension().is_some_and(|extension| extension == "json");
            if self.units[unit].modules.insert(path.clone())
                && !is_json
                && let Err(error) = self.read_module(&path, unit, need, &mut visit)
            {
                self.report_error(error, need);
            }
        }
    }

    /// Adds all that the whole units list in their `package.json`, and what that lists, without reading any.
    pub fn add_listed_dependencies(&mut self) {
        let mut pending: Vec<_> = (0..self.units.len()).filter(|&unit| self.units[unit].is_whole).collect();
        while let Some(unit) = pending.pop() {
            let file = self.units[unit].root.join("package.json");
            let json = read_json(&file).unwrap_or_default();
            let lists = ["dependencies", "optionalDependencies", "peerDependencies"].map(|key| &json[key]);
            for name in lists.into_iter().filter_map(|list| list.as_object()).flat_map(|list| list.keys()) {
                pending.extend(self.include_whole_package(name, &file, unit));
            }
        }
    }

    /// Transpiles `text` as the loader would for the module at `path`.
    pub fn transpile_source(&self, path: &Path, text: String) -> Result<Source, LoadError> {
        Source::new(
            path,
            text,
            self.resolvers.find_module_type(path).ok().flatten(),
            &self.resolvers.transpile_options(path)?,
            None,
        )
    }

    /// The files that say how the TypeScript among the modules is resolved and compiled.
    pub fn list_configs(&self) -> BTreeSet<PathBuf> {
        self.resolvers.file_system.configs.lock().clone()
    }

    fn read_module(
        &mut self,
        path: &Path,
        unit: usize,
        need: Necessity,
        visit: &mut impl FnMut(&Module),
    ) -> Result<(), LoadError> {
        let text = loader::read_text(path, File::open(path))?;
        let allocator = Allocator::default();
        let parsed = syntax::parse(&allocator, path, &text)?;
        let mut imports = Imports::from_parsed(&parsed);
        let lines = LineIndex::new(&text);
        if source::is_typescript(path) {
            // Transpiling removes imports that are only used as types, and adds one for JSX.
            let javascript = self.transpile_source(path, text.clone())?.text;
            let source_offsets =
                imports.named.iter().rev().map(|import| (import.specifier.clone(), import.offset));
            let source_offsets: HashMap<_, _> = source_offsets.collect();
            imports.named =
                Imports::from_parsed(&syntax::parse(&allocator, Path::new(""), &javascript)?).named;
            for import in &mut imports.named {
                import.offset = source_offsets.get(&import.specifier).copied().unwrap_or(0);
            }
        }
        let mut packages = HashSet::new();
        for import in &imports.named {
            let need = need.max(import.need);
            match self.resolve(import, path, unit) {
                Ok(found) => {
                    let is_package = found.as_ref().is_some_and(|(_, found)| *found != unit);
                    if is_package {
                        packages.insert(&*import.specifier);
                    }
                    if let Some((file, owner)) = found.as_ref().filter(|_| import.only_locates) {
                        self.units[*owner].located.insert(file.clone());
                        self.units[*owner].is_whole |= is_package;
                    }
                    self.queues[need as usize].extend(found);
                }
                // Counting columns is linear in the line length, so skip findings that would not be shown.
                Err(_)
                    if need == Necessity::Optional
                        || self.finding_counts[need as usize] > Finding::MAX_COUNT => {}
                Err(error) => {
                    let location = Some(lines.locate(path, import.offset as usize));
                    self.report_error(LoadError { location, ..error }, need);
                }
            }
        }
        for import in &imports.computed {
            if let Some(directory) = import.directory() {
                self.queue_directory(directory, path, unit);
            } else if let Some(name) = import.package() {
                self.include_whole_package(name, path, unit);
            } else {
                self.units[unit].is_whole |= !import.specifier.starts_with("node:");
            }
        }
        self.units[unit].is_open |= imports.locates_itself || !imports.computed.is_empty();
        visit(&Module {
            path,
            is_own: unit == 0,
            unit,
            program: &parsed.program,
            imports: &imports,
            packages: &packages,
            lines: &lines,
        });
        Ok(())
    }

    /// The file that `import` names and its unit, unless the engine supplies the module.
    fn resolve(
        &mut self,
        Import { specifier, mode, .. }: &Import,
        importer: &Path,
        unit: usize,
    ) -> Result<Option<(PathBuf, usize)>, LoadError> {
        let url = self.resolvers.resolve(specifier, importer, *mode)?;
        let Some(file) = resolve::to_file_path(&url) else { return Ok(None) };
        if let Some((name, root)) = find_installed_package(specifier, importer, &file)
            && root != self.units[unit].root
        {
            return Ok(Some((file, self.add_dependency(unit, name, root))));
        }
        if file.starts_with(&self.units[unit].root) {
            if self.is_foreign_data(&file, unit) {
                let message = format!(
                    "'{specifier}' is not JavaScript or TypeScript, and a single-file plugin has no other \
                     files of its own; make the plugin a directory"
                );
                return Err(LoadError::new("ERR_ACCESS_DENIED", message));
            }
            return Ok(Some((file, unit)));
        }
        let message = match unit {
            0 => format!("'{specifier}' is outside the plugin; move it into the plugin's directory"),
            _ => format!("'{specifier}' is outside the package that imports it"),
        };
        Err(LoadError::new("ERR_ACCESS_DENIED", message))
    }

    /// Whether `file` of `unit` is merely next to a single-file plugin, and may be the user's.
    fn is_foreign_data(&self, file: &Path, unit: usize) -> bool {
        self.is_single_file && unit == 0 && !Files::is_code_file(file)
    }

    /// Records that `unit` imports the package in the directory `root` as `name`, and returns its index.
    fn add_dependency(&mut self, unit: usize, name: String, root: PathBuf) -> usize {
        let dependency = *self.unit_indices.entry(root).or_insert_with_key(|root| {
            self.units.push(Unit { root: root.clone(), ..Unit::default() });
            self.units.len() - 1
        });
        self.units[unit].dependencies.insert(name, dependency);
        dependency
    }

    /// Makes the package `name` whole if it is installed, and returns it if it was not whole before.
    fn include_whole_package(&mut self, name: &str, importer: &Path, unit: usize) -> Option<usize> {
        let is_name = !name.is_empty() && resolve::parse_package_name(name) == Some(name);
        let root = find_package_root(name, importer).filter(|root| is_name && *root != self.units[0].root)?;
        let dependency = self.add_dependency(unit, name.to_owned(), root);
        (!std::mem::replace(&mut self.units[dependency].is_whole, true)).then_some(dependency)
    }

    /// Queues the modules below a `directory` such as `./locales`.
    fn queue_directory(&mut self, directory: &str, importer: &Path, unit: usize) {
        let Ok(directory) = dunce::canonicalize(importer.with_file_name(directory)) else { return };
        // The plugin's root has its tests and settings or, around a single file, the user's own files.
        let is_plugin_root = directory == self.units[0].root;
        if is_plugin_root
            || !directory.starts_with(&self.units[unit].root)
            || !self.queued_directories.insert(directory.clone())
        {
            return;
        }
        let entries = WalkDir::new(directory).sort_by_file_name().into_iter();
        for entry in entries.filter_entry(|entry| entry.depth() == 0 || !is_excluded(entry.path())).flatten()
        {
            let is_json = entry.path().extension().is_some_and(|extension| extension == "json");
            if entry.file_type().is_file()
                && (is_script(entry.path()) && !is_type_declaration(entry.path()) || is_json)
                && !self.is_foreign_data(entry.path(), unit)
            {
                self.queues[Necessity::Optional as usize].push_back((entry.into_path(), unit));
            }
        }
    }

    fn report_error(&mut self, error: LoadError, need: Necessity) {
        self.finding_counts[need as usize] += 1;
        let finding = Finding::from_load_error(error, &self.units[0].root);
        match need {
            Necessity::Always => self.findings.push(finding),
            Necessity::Conditional => self.findings.push(finding.into_warning()),
            Necessity::Optional => {}
        }
    }
}

/// Whether the file or directory at `path` is no part of the package around it, unless it is named.
pub fn is_excluded(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.') || name == "node_modules"
}

/// Whether `path` names a file of TypeScript's declarations.
pub fn is_type_declaration(path: &Path) -> bool {
    [".d.ts", ".d.mts", ".d.cts"].iter().any(|suffix| path.to_string_lossy().ends_with(suffix))
}

/// The real directory of the package that `importer` imports as `name`.
fn find_package_root(name: &str, importer: &Path) -> Option<PathBuf> {
    dunce::canonicalize(Files::find_installed_package(importer, name)?).ok()
}

/// The name and the real directory of the installed package in which `specifier` has found `file`.
fn find_installed_package(specifier: &str, importer: &Path, file: &Path) -> Option<(String, PathBuf)> {
    // An `imports` entry does not show the name, but the path does.
    let innermost = file.ancestors().find(|directory| directory.ends_with("node_modules"));
    let relative_path = innermost.and_then(|directory| file.strip_prefix(directory).ok());
    let relative_path = relative_path.unwrap_or(Path::new("")).to_string_lossy().replace('\\', "/");
    let name =
        resolve::parse_package_name(if specifier.starts_with('#') { &relative_path } else { specifier })?;
    let root = find_package_root(name, importer)?;
    (!name.is_empty() && file.starts_with(&root)).then(|| (name.to_owned(), root))
}
