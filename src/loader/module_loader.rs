//! Resolves and reads modules within the plugin's grants, and caches the results.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Weak};

use deno_core::sourcemap::SourceMap;
use deno_core::url::Url;
use isoplug_ops::grants::{Access, Denial, FileError, Files, LastLink};
use isoplug_ops::{Reservation, Sandbox};
use serde::{Deserialize, Serialize};

use super::cache::Cache;
use super::commonjs::{self, Analysis};
use super::resolve::{self, Mode, Resolvers};
use super::resolver_fs::CheckedFileSystem;
use super::{Bundled, Compiled, Kind, LoadError, Source, builtin, source};
use crate::loader;

const MAX_SPECIFIER_BYTES: usize = 4096;
/// The resolutions pass from one instance to the next, outside any budget, so they stop growing here.
const MAX_RESOLUTION_BYTES: usize = 8 << 20;
/// The resolvers' caches are cleared once they exceed the memory limit divided by this.
const RESOLVER_CACHE_DIVISOR: usize = 16;
/// About what an entry of a cache takes beside its text.
const ENTRY_OVERHEAD_BYTES: usize = 128;
/// A stack trace needs few source maps, and a parsed one is several times its text.
const MAX_PARSED_SOURCE_MAP_COUNT: usize = 8;

/// The modules of one version of a plugin, as they were when it was loaded.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ModuleGraph {
    /// From the [referrer key](resolve::to_referrer_key) and the specifier to a URL.
    resolutions: HashMap<(String, String, Mode), String>,
    resolution_bytes: usize,
    sources: HashMap<PathBuf, Arc<Source>>,
}

pub struct Loader {
    sandbox: Rc<Sandbox>,
    resolvers: Resolvers<CheckedFileSystem>,
    /// An estimate of the paths that `resolvers` have cached.
    cached_path_bytes: usize,
    source_maps: HashMap<PathBuf, Option<SourceMap>>,
    /// For each text that was read, while the graph or V8 holds it.
    reservations: Vec<(Weak<str>, Reservation)>,
    /// The files that have been required, of those that are no part of the plugin.
    required_paths: HashSet<PathBuf>,
    pub graph: Arc<ModuleGraph>,
    pub cache: Option<Rc<Cache>>,
    bundled: Option<Arc<Bundled>>,
    pub embeds_source_maps: bool,
}

impl Loader {
    pub fn new(
        sandbox: Rc<Sandbox>,
        graph: Arc<ModuleGraph>,
        cache: Option<Rc<Cache>>,
        bundled: Option<Arc<Bundled>>,
    ) -> Self {
        let resolvers = create_resolvers(&sandbox, bundled.is_some());
        Self {
            sandbox,
            resolvers,
            cached_path_bytes: 0,
            source_maps: HashMap::new(),
            reservations: Vec::new(),
            required_paths: HashSet::new(),
            graph,
            cache,
            bundled,
            embeds_source_maps: false,
        }
    }

    /// Resolves one of the plugin's specifiers.
    pub fn resolve(&mut self, specifier: &str, referrer: &str, mode: Mode) -> Result<String, LoadError> {
        self.resolve_cached(specifier, referrer, mode, |loader, from| {
            loader.resolve_uncached(specifier, from, mode)
        })
    }

    /// Resolves an import that is then loaded. Most name their file exactly, which skips the resolver.
    pub fn resolve_to_load(&mut self, specifier: &str, referrer: &str) -> Result<String, LoadError> {
        self.resolve_cached(specifier, referrer, Mode::Import, |loader, from| {
            let exact_url = loader.load_exact_file(specifier, from);
            exact_url.map_or_else(|| loader.resolve_uncached(specifier, from, Mode::Import), Ok)
        })
    }

    /// Returns the cached URL of `specifier`, or else calls `find` with the referrer's path.
    fn resolve_cached(
        &mut self,
        specifier: &str,
        referrer: &str,
        mode: Mode,
        find: impl FnOnce(&mut Self, &Path) -> Result<String, LoadError>,
    ) -> Result<String, LoadError> {
        if specifier.len().max(referrer.len()) > MAX_SPECIFIER_BYTES {
            let message = format!("a module's name may be at most {MAX_SPECIFIER_BYTES} bytes long");
            return Err(LoadError::new("ERR_INVALID_MODULE_SPECIFIER", message));
        }
        let key = (resolve::to_referrer_key(specifier, referrer).to_owned(), specifier.to_owned(), mode);
        let cached = self.graph.resolutions.get(&key).cloned();
        // Code made by `eval` has no file, and resolves as the package itself would.
        let from = || {
            resolve::to_file_path(referrer).unwrap_or_else(|| self.sandbox.policy().package.join("index.js"))
        };
        // After a restart the URL is cached, but its `node_modules` is not granted yet.
        let is_readable =
            |url: &String| resolve::to_file_path(url).is_none_or(|path| self.sandbox.files().can_read(&path));
        if let Some(url) = cached {
            if resolve::is_package(specifier) && !is_readable(&url) {
                self.grant_dependency(specifier, &from());
            }
            return Ok(url);
        }
        let from = from();
        let url = find(self, &from)?;
        if self.graph.resolution_bytes < MAX_RESOLUTION_BYTES {
            let graph = Arc::make_mut(&mut self.graph);
            graph.resolution_bytes += key.0.len() + key.1.len() + url.len() + ENTRY_OVERHEAD_BYTES;
            graph.resolutions.insert(key, url.clone());
        }
        Ok(url)
    }

    /// Returns `None` for a symbolic link or any error, which the full resolver then follows or reports.
    fn load_exact_file(&mut self, specifier: &str, from: &Path) -> Option<String> {
        let path = resolve::find_exact_file(specifier, from)?;
        let url = Url::from_file_path(&path).ok()?.into();
        if !self.graph.sources.contains_key(&path) {
            let file = self.sandbox.files().open_if_canonical(&path, Access::Import)?;
            file.metadata().ok().filter(|metadata| metadata.is_file())?;
            self.query_resolvers(path.as_os_str().len(), path.iter().count(), |resolvers| {
                resolvers.find_module_type(&path)
            })
            .ok()?
            .ok()?;
            self.load_source(path, Ok(file)).ok()?;
        }
        Some(url)
    }

    fn resolve_uncached(&mut self, specifier: &str, from: &Path, mode: Mode) -> Result<String, LoadError> {
        let installed = self.grant_dependency(specifier, from);
        let path_bytes = from.as_os_str().len() + specifier.len();
        let component_count = from.iter().count() + specifier.split(['/', '\\']).count();
        let resolved = self.query_resolvers(path_bytes, component_count, |resolvers| {
            resolvers.resolve(specifier, from, mode)
        })?;
        resolved.map_err(|not_found| {
            let requested_path = if resolve::is_package(specifier) {
                installed
            } else {
                resolve::to_literal_path(specifier, from, mode)
            };
            if requested_path.as_ref().is_some_and(|path| !self.is_pinned(path)) {
                // The file may be created later, so the miss must not stay cached.
                self.reset_resolvers();
            }
            requested_path.and_then(|path| self.find_permission_error(&path)).unwrap_or(not_found)
        })
    }

    /// Grants read access to the `node_modules` that holds the package of `specifier`, and returns its path.
    fn grant_dependency(&self, specifier: &str, from: &Path) -> Option<PathBuf> {
        // `createRequire` can name any file as the referrer, so only the plugin's own count.
        let is_own_module =
            from.starts_with(&self.sandbox.policy().package) && !from.iter().any(|name| name == "..");
        let name = resolve::parse_package_name(specifier)
            .filter(|_| is_own_module || self.graph.sources.contains_key(from))?;
        let installed = Files::find_installed_package(from, name)?;
        self.sandbox.grant_dependency(&installed);
        Some(installed)
    }

    /// The denial for a `path` that the plugin could not load, whether or not it exists.
    fn find_permission_error(&self, path: &Path) -> Option<LoadError> {
        let access = if path.extension().is_some() { Access::Import } else { Access::Resolve };
        match self.sandbox.files().check(path, access, LastLink::Follow) {
            Err(FileError::Denied(denial)) => Some(self.report_denial(*denial)),
            _ => None,
        }
    }

    fn report_denial(&self, denial: Denial) -> LoadError {
        LoadError::new("ERR_ACCESS_DENIED", self.sandbox.report_denial(denial))
    }

    /// Runs `query`, which is about a path of `path_bytes` bytes in `component_count` components.
    fn query_resolvers<T>(
        &mut self,
        path_bytes: usize,
        component_count: usize,
        query: impl FnOnce(&Resolvers<CheckedFileSystem>) -> T,
    ) -> Result<T, LoadError> {
        let cache_bytes = self.cached_path_bytes + self.resolvers.file_system.config_bytes();
        let is_full = cache_bytes > self.sandbox.memory().limit() / RESOLVER_CACHE_DIVISOR;
        // The cached results are valid only for the permissions that they were computed with.
        if is_full || !self.resolvers.file_system.uses_permissions(&self.sandbox.files()) {
            self.reset_resolvers();
        }
        // A resolver caches each ancestor of the path, and the path with each extension that it tries.
        self.cached_path_bytes += (path_bytes + ENTRY_OVERHEAD_BYTES) * (component_count + 8);
        let result = query(&self.resolvers);
        let Some(message) = self.resolvers.file_system.memory_error() else { return Ok(result) };
        self.reset_resolvers();
        Err(LoadError::new("ENOMEM", message))
    }

    fn reset_resolvers(&mut self) {
        self.resolvers = create_resolvers(&self.sandbox, self.bundled.is_some());
        self.cached_path_bytes = 0;
    }

    /// Charges memory that is kept for the module called `name`.
    pub fn reserve_memory(&self, name: impl Display, bytes: usize) -> Result<Reservation, LoadError> {
        self.sandbox
            .reserve_memory(bytes)
            .map_err(|error| LoadError::new("ENOMEM", format!("{name}: {error}")))
    }

    /// Returns the source of `url`. A URL with a query bypasses the cache.
    pub fn get_source(&mut self, url: &str) -> Result<Arc<Source>, LoadError> {
        self.read_source(url, url.contains('?'))
    }

    /// A file is required a second time only if it was taken out of `require.cache`, or failed.
    pub fn get_required_source(&mut self, path: &str) -> Result<Arc<Source>, LoadError> {
        let source = self.read_source(path, self.required_paths.contains(Path::new(path)))?;
        if !self.is_pinned(path.as_ref()) {
            self.required_paths.insert(path.into());
        }
        Ok(source)
    }

    fn read_source(&mut self, url: &str, bypass_cache: bool) -> Result<Arc<Source>, LoadError> {
        let path = resolve::to_file_path(url)
            .ok_or_else(|| LoadError::new("ERR_MODULE_NOT_FOUND", format!("{url} is not a file")))?;
        if let Some(source) = self.graph.sources.get(&path).filter(|_| !bypass_cache || self.is_pinned(&path))
        {
            return Ok(source.clone());
        }
        let file = match self.sandbox.files().open_to_read(&path, Access::Import) {
            Err(FileError::Denied(denial)) => return Err(self.report_denial(*denial)),
            opened => opened.map_err(io::Error::other),
        };
        self.load_source(path, file)
    }

    /// Reads the `file` at `path` into the graph.
    fn load_source(&mut self, path: PathBuf, file: io::Result<impl Read>) -> Result<Arc<Source>, LoadError> {
        let text = loader::read_text(&path, file)?;
        let (declared, transpile_options) =
            self.query_resolvers(path.as_os_str().len(), path.iter().count(), |resolvers| {
                (resolvers.find_module_type(&path).ok().flatten(), resolvers.transpile_options(&path))
            })?;
        let source = match self.find_compiled(&path).and_then(Compiled::create_placeholder) {
            Some(placeholder) => placeholder,
            None => {
                source::check_parsing_cost(&path, &text, declared, self.sandbox.memory().limit())?;
                let _parsing = self.reserve_memory(path.display(), text.len())?;
                Source::new(&path, text, declared, &transpile_options?, self.cache.as_deref())?
            }
        };
        let source = Arc::new(if self.embeds_source_maps { source.with_embedded_map() } else { source });
        // The path is a key of the graph, and may be one of `required_paths`.
        let entry_bytes = 2 * (path.as_os_str().len() + ENTRY_OVERHEAD_BYTES);
        let source_bytes = source.text.len() + source.source_map.as_ref().map_or(0, String::len);
        let reservation = self.reserve_memory(path.display(), entry_bytes + source_bytes)?;
        if let Some(unchanged) = self.graph.sources.get(&path).filter(|cached| cached.text == source.text) {
            return Ok(unchanged.clone());
        }
        self.reservations.push((Arc::downgrade(&source.text), reservation));
        self.source_maps.remove(&path);
        if Arc::make_mut(&mut self.graph).sources.insert(path, source.clone()).is_some() {
            self.reservations.retain(|(text, _)| text.strong_count() > 0);
        }
        Ok(source)
    }

    /// Whether `path` is part of this version of the plugin. Any other file, such as the user's
    /// settings, can be read again.
    fn is_pinned(&self, path: &Path) -> bool {
        self.sandbox.files().is_own_code(path)
    }

    fn find_compiled(&self, path: &Path) -> Option<&Compiled> {
        self.bundled.as_ref()?.compiled.get(path)
    }

    /// The names that static analysis finds as exports of a CommonJS module, with those that it re-exports.
    pub fn list_commonjs_exports(&mut self, url: &str) -> Vec<String> {
        let mut queue = vec![url.to_owned()];
        let mut seen = HashSet::new();
        let mut names = Vec::new();
        while let Some(url) = queue.pop() {
            if !seen.insert(url.clone()) {
                continue;
            }
            names.extend(builtin::list_node_exports(&url));
            let Ok(source) = self.get_source(&url) else { continue };
            if source.kind == Kind::CommonJs {
                let recorded =
                    resolve::to_file_path(&url).and_then(|path| self.find_compiled(&path)?.analysis());
                let Analysis { exports, reexports, .. } = recorded
                    .unwrap_or_else(|| commonjs::analyse_exports(&source.text, self.cache.as_deref()));
                names.extend(exports);
                queue.extend(
                    reexports
                        .iter()
                        .filter_map(|specifier| self.resolve(specifier, &url, Mode::Require).ok()),
                );
            }
        }
        names
    }

    /// `file:line:column` in the file that the author wrote, for a position that V8 reports.
    pub fn map_position(&mut self, name: &str, line: u32, column: u32) -> String {
        let Some(path) = resolve::to_file_path(name) else { return format!("{name}:{line}:{column}") };
        let json = self.graph.sources.get(&path).and_then(|source| source.source_map.as_ref());
        if self.source_maps.len() >= MAX_PARSED_SOURCE_MAP_COUNT
            && json.is_some()
            && !self.source_maps.contains_key(&path)
        {
            self.source_maps.clear();
        }
        let map = json.and_then(|json| {
            let parse = || SourceMap::from_slice(json.as_bytes()).ok();
            self.source_maps.entry(path.clone()).or_insert_with(parse).as_ref()
        });
        let token = map.and_then(|map| map.lookup_token(line.saturating_sub(1), column.saturating_sub(1)));
        let (line, column) =
            token.map_or((line, column), |token| (token.get_src_line() + 1, token.get_src_col() + 1));
        format!("{}:{line}:{column}", path.display())
    }
}

fn create_resolvers(sandbox: &Sandbox, is_bundle: bool) -> Resolvers<CheckedFileSystem> {
    Resolvers::new(
        CheckedFileSystem::from_sandbox(sandbox),
        is_bundle.then(|| sandbox.policy().package.clone()),
    )
}
