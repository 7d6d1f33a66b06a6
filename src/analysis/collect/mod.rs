//! Decides which files go into a bundle, and minifies and compiles the modules among them.

mod layout;
mod reads;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use walkdir::{DirEntry, WalkDir};

use super::{ImportWalker, Module, Necessity, Unit, is_excluded, is_type_declaration};
use crate::loader::{self, CompileBytecode, Compiled, Kind, LoadError, Source};
use crate::packages::bundle::format::MAX_ENTRY_COUNT;
use crate::packages::bundle::is_bundle;
use crate::packages::{Finding, is_script, read_json};
use reads::PathReference;

/// The options of a build that affect which files are collected, and in which form.
#[derive(Clone, Serialize, Deserialize)]
pub struct CollectOptions {
    /// The output of another bundler, which replaces the entry and its imports.
    pub from: Option<PathBuf>,
    /// Whether to keep the source text of modules.
    pub source: bool,
    pub compile: bool,
    pub minify: bool,
}

/// The part of a build that parses, and so runs in an isolate.
#[derive(Clone, Serialize, Deserialize)]
pub struct CollectTask {
    pub(crate) options: CollectOptions,
    pub(crate) root: PathBuf,
    /// False for a single file, as the other files in its directory are not the plugin's.
    pub(crate) owns_directory: bool,
    pub(crate) entry: Option<PathBuf>,
    /// Files and directories that the manifest names, which go in whole and unchanged.
    pub(crate) named: Vec<PathBuf>,
    /// The directories of the views' pages, which may load any script of the plugin's directory.
    pub(crate) views: Vec<PathBuf>,
    pub(crate) excluded_paths: Vec<PathBuf>,
    /// Where to write the [`CollectedFiles`], which may be too large for a reply.
    pub(crate) result: PathBuf,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct CollectedFiles {
    pub files: BTreeMap<String, Contents>,
    pub compiled: BTreeMap<String, Compiled>,
    /// The name of the file that `--from` gave.
    pub entry: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Contents {
    File(PathBuf),
    Text(String),
}

pub(crate) type Outcome<T = ()> = Result<T, String>;

impl CollectTask {
    pub fn run(&self, compile: &mut CompileBytecode) -> Vec<Finding> {
        let mut walk = ImportWalker::new(&self.root, false, !self.owns_directory);
        let mut computed = Vec::new();
        let mut references = Vec::new();
        if let Some(entry) = self.entry.as_ref().filter(|_| self.options.from.is_none()) {
            walk.follow_imports(entry, Necessity::Always, |module| {
                computed.extend(self.warn_of_computed_imports(module));
                references.extend(self.find_references(module));
            });
        }
        // The walk's warnings come again when the finished bundle is validated.
        let mut findings: Vec<_> =
            walk.findings.drain(..).filter(Finding::is_error).chain(computed).collect();
        if !findings.iter().any(Finding::is_error) {
            findings.extend(
                self.write_result(compile, walk, &references)
                    .unwrap_or_else(|message| vec![Finding::error(message)]),
            );
        }
        Finding::sort_and_truncate(findings)
    }

    /// Writes the [`CollectedFiles`], and returns the warnings.
    fn write_result(
        &self,
        compile: &mut CompileBytecode,
        mut walk: ImportWalker,
        references: &[PathReference],
    ) -> Outcome<Vec<Finding>> {
        let loaded = list_modules(&walk);
        references
            .iter()
            .for_each(|reference| self.include_reference(reference, &mut walk.units[reference.unit]));
        self.follow_other_runtimes(&mut walk, &loaded)?;
        // The `package.json` beside a single file is not the plugin's.
        walk.units[0].is_whole &= self.owns_directory;
        walk.add_listed_dependencies();

        let collected = self.collect_files(compile, &walk, &loaded)?;
        let bytes = postcard::to_vec(&collected).map_err(|error| error.to_string())?;
        fs::write(&self.result, bytes)
            .map_err(|error| format!("cannot write {}: {error}", self.result.display()))?;
        let missing = references.iter().filter_map(|reference| self.warn_if_missing(reference, &collected));
        Ok(missing.chain(self.warn_of_included_sources(&walk.units[0])).collect())
    }

    /// A warning for each of the plugin's own imports that does not say where its modules are.
    fn warn_of_computed_imports(&self, module: &Module) -> Vec<Finding> {
        let message = "the name of this import is computed, so what it loads may be left out";
        let is_below = |directory: &str| !directory.trim_start_matches(['.', '/']).is_empty();
        (module.imports.computed.iter())
            .filter(|import| {
                module.is_own && import.package().is_none() && !import.directory().is_some_and(is_below)
            })
            .map(|import| {
                Finding::from_source_line(module.path, &self.root, module.lines.line(import.offset), message)
            })
            .collect()
    }

    /// Adds what the scripts of servers, skills and views import. Another runtime runs those, so
    /// even the modules that the plugin has `loaded` keep their text.
    fn follow_other_runtimes(&self, walk: &mut ImportWalker, loaded: &BTreeSet<PathBuf>) -> Outcome {
        let mut external = ImportWalker::new(&self.root, false, false);
        // Programs are not bound by the loader's rule, and need the JSON that they import.
        walk.is_single_file = false;
        for path in self.named.iter().chain(&self.views) {
            let is_view = self.views.contains(path);
            let is_external_entry = |file: &PathBuf| {
                if is_view {
                    is_for_browsers(file) && !loaded.contains(file)
                } else {
                    is_script(file) && (file == path || !loaded.contains(file))
                }
            };
            for script in
                list_files(path, &self.root, &self.excluded_paths)?.into_iter().filter(is_external_entry)
            {
                external.follow_imports(&script, Necessity::Optional, |_| {});
                // A browser finds no package by its name.
                if !is_view {
                    walk.follow_imports(&script, Necessity::Optional, |_| {});
                }
            }
        }
        let external = list_modules(&external);
        for unit in &mut walk.units {
            let shared = unit.modules.intersection(&external).filter(|file| loaded.contains(*file));
            unit.located.extend(shared.cloned());
        }
        Ok(())
    }

    /// A warning for each of the plugin's own scripts whose text goes in despite `--no-source`.
    fn warn_of_included_sources(&self, own: &Unit) -> Vec<Finding> {
        let message =
            "the script is read as a file, or run outside the plugin, so its text goes into the bundle";
        (own.located.iter())
            .filter(|file| !self.options.source && is_script(file))
            .map(|file| Finding::from_source_line(file, &self.root, 1, message))
            .collect()
    }

    fn collect_files(
        &self,
        compile: &mut CompileBytecode,
        walk: &ImportWalker,
        loaded: &BTreeSet<PathBuf>,
    ) -> Outcome<CollectedFiles> {
        let mut collected = CollectedFiles::default();
        let directories: BTreeMap<_, _> = layout::assign_directories(&walk.units)?.into_iter().collect();
        for (directory, unit) in directories {
            let files = if unit == 0 {
                self.list_own_files(&walk.units[0])?
            } else {
                list_dependency_files(&walk.units[unit])?
            };
            for file in files {
                let name = directory.clone() + &to_entry_name(&file, &walk.units[unit].root)?;
                if loaded.contains(&file) && !walk.units[unit].located.contains(&file) {
                    self.add_module(compile, walk, &file, name, &mut collected).map_err(format_error)?;
                } else {
                    collected.files.insert(name, Contents::File(file));
                }
            }
        }
        for config in walk.list_configs() {
            // One that is extended may be in a package that no module imports.
            let installed = config.ancestors().find(|directory| directory.ends_with("node_modules"));
            let installed = installed
                .filter(|directory| !self.root.starts_with(directory) || !config.starts_with(&self.root));
            let name = to_entry_name(&config, installed.and_then(Path::parent).unwrap_or(&self.root))?;
            collected.files.insert(name, Contents::File(config));
        }
        if let Some((from, entry)) = self.options.from.as_ref().zip(self.entry.as_ref()) {
            let text = loader::read_text(from, File::open(from)).map_err(format_error)?;
            let load = |text| Source::new(Path::new(""), text, None, &Default::default(), None);
            let is_module = load(text.clone()).map_err(format_error)?.kind == Kind::EsModule;
            let name = to_entry_name(
                &entry.with_extension(if is_module { "bundled.mjs" } else { "bundled.cjs" }),
                &self.root,
            )?;
            self.add_source(compile, &name, text, load, &mut collected).map_err(format_error)?;
            // The manifest still names the original entry.
            collected.files.insert(to_entry_name(entry, &self.root)?, Contents::Text(String::new()));
            collected.entry = Some(name);
        }
        if !self.owns_directory || !collected.files.contains_key("package.json") {
            collected.files.insert("package.json".into(), Contents::Text(self.create_package_scope()));
        }
        Ok(collected)
    }

    fn add_module(
        &self,
        compile: &mut CompileBytecode,
        walk: &ImportWalker,
        file: &Path,
        name: String,
        collected: &mut CollectedFiles,
    ) -> Result<(), LoadError> {
        let is_data = file.extension().is_some_and(|extension| extension == "json" || extension == "node");
        if !is_data {
            let text = loader::read_text(file, File::open(file));
            let load = |text| walk.transpile_source(file, text);
            let added = text.and_then(|text| self.add_source(compile, &name, text, load, collected));
            // A faulty module that the plugin surely needs has been refused. Others fail if they are loaded.
            if added.is_ok() || !self.options.source {
                return added;
            }
        }
        collected.files.insert(name, Contents::File(file.to_owned()));
        Ok(())
    }

    /// Adds a module. `load` must transform `text` as the loader will.
    fn add_source(
        &self,
        compile: &mut CompileBytecode,
        name: &str,
        text: String,
        load: impl Fn(String) -> Result<Source, LoadError>,
        collected: &mut CollectedFiles,
    ) -> Result<(), LoadError> {
        let source = load(text.clone())?;
        #[cfg(feature = "minify")]
        let (text, source) = if self.options.minify {
            super::minify(name.as_ref(), &source, load).unwrap_or((text, source))
        } else {
            (text, source)
        };
        if self.options.compile
            && let Some(compiled) = Compiled::new(compile, name.as_ref(), &source, !self.options.source)?
        {
            collected.compiled.insert(name.into(), compiled);
        }
        let text = if self.options.source { text } else { String::new() };
        collected.files.insert(name.into(), Contents::Text(text));
        Ok(())
    }

    fn list_own_files(&self, unit: &Unit) -> Outcome<BTreeSet<PathBuf>> {
        let mut files = BTreeSet::new();
        if self.owns_directory {
            // Sources that nothing imports would undo what these options are for.
            let drops_code = !self.options.source || self.options.from.is_some();
            let is_code = |file: &Path| match file.extension().and_then(|extension| extension.to_str()) {
                _ if is_for_browsers(file) => self.views.is_empty(),
                extension => is_script(file) || matches!(extension, Some("map" | "jsx" | "tsx")),
            };
            files = list_files(&self.root, &self.root, &self.excluded_paths)?;
            files.retain(|file| {
                !(is_bundle(file) || is_type_declaration(file) || drops_code && is_code(file))
            });
        }
        for path in &self.named {
            files.append(&mut list_files(path, &self.root, &self.excluded_paths)?);
        }
        files.append(&mut list_modules_and_scopes(unit));
        Ok(files)
    }

    /// A `package.json` with only the fields that affect resolution. Without one, the file of a
    /// directory above the unpacked bundle would apply.
    fn create_package_scope(&self) -> String {
        let nearest =
            self.root.ancestors().map(|directory| directory.join("package.json")).find(|file| file.exists());
        let keys: &[&str] = match &nearest {
            Some(file) if self.named.contains(file) => return fs::read_to_string(file).unwrap_or_default(),
            Some(file) if file.parent() == Some(&self.root) => &["type", "imports", "version"],
            _ => &["type"],
        };
        let json = nearest.and_then(|file| read_json(&file).ok()).unwrap_or_default();
        let fields: Map<_, _> =
            keys.iter().filter_map(|&key| Some((key.into(), json.get(key)?.clone()))).collect();
        Value::Object(fields).to_string()
    }
}

fn list_modules(walk: &ImportWalker) -> BTreeSet<PathBuf> {
    walk.units.iter().flat_map(|unit| unit.modules.iter().cloned()).collect()
}

fn is_for_browsers(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "js" || extension == "mjs")
}

/// Returns the files that a dependency needs: the modules that were reached and its licence, or all if it may read any.
fn list_dependency_files(unit: &Unit) -> Outcome<BTreeSet<PathBuf>> {
    let is_licence = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        ["licen", "copying", "notice"].iter().any(|start| name.starts_with(start)) && file.is_file()
    };
    let mut files = if unit.is_open || unit.is_whole {
        list_files(&unit.root, &unit.root, &[])?
    } else {
        let entries = fs::read_dir(&unit.root).into_iter().flatten().flatten();
        entries
            .filter(|entry| !entry.path().is_symlink())
            .map(|entry| entry.path())
            .filter(is_licence)
            .collect()
    };
    files.retain(|file| file.extension().is_none_or(|extension| extension != "map"));
    files.append(&mut list_modules_and_scopes(unit));
    Ok(files)
}

/// The files of `unit` that code names, and each `package.json` on the way to one.
fn list_modules_and_scopes(unit: &Unit) -> BTreeSet<PathBuf> {
    let ancestors = unit.modules.iter().flat_map(|module| module.ancestors().skip(1));
    let directories: BTreeSet<_> = ancestors.filter(|directory| directory.starts_with(&unit.root)).collect();
    let scopes =
        directories.into_iter().map(|directory| directory.join("package.json")).filter(|file| file.is_file());
    scopes.chain(unit.modules.union(&unit.located).cloned()).collect()
}

/// The file at `path`, or those below it. A link is followed if it stays inside `root`.
pub(crate) fn list_files(path: &Path, root: &Path, left_out: &[PathBuf]) -> Outcome<BTreeSet<PathBuf>> {
    let is_included = |entry: &DirEntry| {
        entry.depth() == 0 || !is_excluded(entry.path()) && !left_out.iter().any(|path| path == entry.path())
    };
    let mut files = BTreeSet::new();
    // Directories count too: links between them can multiply their number.
    for (index, entry) in
        WalkDir::new(path).follow_links(true).into_iter().filter_entry(is_included).enumerate()
    {
        let entry = entry.map_err(|error| format!("cannot list the files of {}: {error}", path.display()))?;
        let entry_path = entry.path().display();
        if entry.path_is_symlink()
            && !dunce::canonicalize(entry.path()).is_ok_and(|real| real.starts_with(root))
        {
            return Err(format!(
                "{entry_path} is a link that leads outside its package; replace the link with a copy"
            ));
        } else if index > MAX_ENTRY_COUNT {
            return Err(format!(
                "{} holds more than the limit of {MAX_ENTRY_COUNT} files and directories",
                path.display()
            ));
        } else if entry.file_type().is_file() {
            files.insert(entry.into_path());
        }
    }
    Ok(files)
}

/// The path from `root` to `file`, with `/` between its parts.
pub(crate) fn to_entry_name(file: &Path, root: &Path) -> Outcome<String> {
    let parts = file.strip_prefix(root).unwrap_or(file).iter().map(|part| part.to_str());
    let parts = parts.collect::<Option<Vec<_>>>();
    parts
        .map(|parts| parts.join("/"))
        .ok_or_else(|| format!("the name of {} is not Unicode; rename it", file.display()))
}

fn format_error(message: LoadError) -> String {
    message.to_string()
}
