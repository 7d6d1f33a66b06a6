//! Node's resolution rules, and TypeScript's for imports from TypeScript.

use std::cell::{OnceCell, RefCell};
use std::collections::hash_map::{Entry, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use deno_core::url::Url;
use oxc_resolver::{
    FileSystem, ModuleType, Resolution, ResolveError, ResolveOptions, ResolverGeneric, TsConfig,
    TsconfigDiscovery,
};
use serde::{Deserialize, Serialize};

use super::source::is_typescript;
use super::transpile_options::TranspileOptions;
use super::{LoadError, builtin};

/// How a module is asked for, which decides the `exports` conditions.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Mode {
    Import,
    Require,
}

/// Turns specifiers into URLs: `file:`, `node:`, or the internal name of a supplied package.
pub struct Resolvers<Fs> {
    /// The only file access that the resolvers have.
    pub file_system: Fs,
    /// The directory of a bundle, whose modules find no package outside it.
    bundle: Option<PathBuf>,
    base: OnceCell<ResolverGeneric<Fs>>,
    /// By mode, then by whether the referrer is TypeScript. Those for TypeScript have caches of their own.
    variants: [[OnceCell<ResolverGeneric<Fs>>; 2]; 2],
    /// The module type of the `.js` files in each directory.
    script_types: RefCell<HashMap<OsString, Option<ModuleType>>>,
}

/// Returns the file of the module `name`: ES modules are named by URL, CommonJS by path.
pub fn to_file_path(name: &str) -> Option<PathBuf> {
    if name.starts_with("file:") {
        return Url::parse(name).ok()?.to_file_path().ok();
    }
    Some(PathBuf::from(name)).filter(|path| path.is_absolute())
}

/// Whether `specifier` names a package, as opposed to a file.
pub fn is_package(specifier: &str) -> bool {
    let is_path = specifier.starts_with(['.', '/']) || Path::new(specifier).is_absolute();
    !is_path && !specifier.starts_with("file:")
}

/// Returns the prefix of `referrer` that determines how `specifier` resolves, so that the modules of one
/// directory share cache entries.
pub fn to_referrer_key<'a>(specifier: &str, referrer: &'a str) -> &'a str {
    let directory = referrer.rsplit_once('/').map(|(directory, _)| directory);
    let is_plain = referrer.ends_with(".js") && !referrer.contains(['\\', '?', '#']);
    directory
        .filter(|_| is_plain && specifier.starts_with('.'))
        .map_or(referrer, |directory| &referrer[..=directory.len()])
}

/// The package that a bare `specifier` starts with.
pub fn parse_package_name(specifier: &str) -> Option<&str> {
    let separators = usize::from(specifier.starts_with('@'));
    let end = specifier.match_indices('/').nth(separators).map_or(specifier.len(), |(end, _)| end);
    // An `imports` entry may map to any package.
    let name = if specifier.starts_with('#') { "" } else { &specifier[..end] };
    let is_name = !name.contains([':', '\\']) && !name.ends_with("/..");
    (is_package(specifier) && is_name && builtin::to_node_url(specifier).is_none()).then_some(name)
}

/// Returns the literal path of a relative or absolute `specifier`, with no extension added.
pub fn to_literal_path(specifier: &str, referrer: &Path, mode: Mode) -> Option<PathBuf> {
    match mode {
        Mode::Import => parse_import_url(specifier, referrer)?.to_file_path().ok(),
        Mode::Require => Some(referrer.parent()?.join(specifier)),
    }
}

/// Returns the path that `specifier` resolves to, provided that a regular file exists there.
pub fn find_exact_file(specifier: &str, referrer: &Path) -> Option<PathBuf> {
    let is_script = [".js", ".mjs"].iter().any(|extension| specifier.ends_with(extension));
    let is_exact =
        is_script && !is_package(specifier) && !specifier.contains(['?', '#']) && !is_typescript(referrer);
    is_exact.then(|| to_literal_path(specifier, referrer, Mode::Import))?
}

/// A relative import is a URL: it may be percent-encoded and may carry a query.
fn parse_import_url(specifier: &str, referrer: &Path) -> Option<Url> {
    let base = Url::from_file_path(referrer).ok()?;
    let url = Url::from_file_path(specifier).ok().filter(|_| !specifier.starts_with('/'));
    url.or_else(|| base.join(specifier).ok())
}

impl<Fs: FileSystem + Clone + 'static> Resolvers<Fs> {
    pub fn new(file_system: Fs, bundle: Option<PathBuf>) -> Self {
        Self {
            file_system,
            bundle,
            base: OnceCell::new(),
            variants: Default::default(),
            script_types: RefCell::default(),
        }
    }

    pub fn resolve(&self, specifier: &str, referrer: &Path, mode: Mode) -> Result<String, LoadError> {
        if let Some(url) = builtin::to_node_url(specifier) {
            return Ok(url);
        }
        let from_typescript = is_typescript(referrer);
        self.resolve_with(self.get_resolver(mode, from_typescript), specifier, referrer, mode).or_else(
            |error| {
                let fallback_url = builtin::find_sdk_module(specifier).filter(|_| is_missing(&error));
                fallback_url
                    .map(String::from)
                    .ok_or_else(|| self.to_load_error(error, specifier, referrer, mode))
            },
        )
    }

    /// Returns the module type of `file`, from its extension or else the nearest `package.json`.
    pub fn find_module_type(&self, file: &Path) -> Result<Option<ModuleType>, ResolveError> {
        let resolve_type = || Ok(resolve_file(self.get_resolver(Mode::Import, false), file)?.module_type());
        match (file.extension().and_then(OsStr::to_str), file.parent()) {
            (Some("mjs"), _) => Ok(Some(ModuleType::Module)),
            // The resolver would take the rest of such a name for a query, and find another file.
            _ if file.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'?')) => {
                resolve_type()
            }
            (Some("js"), Some(directory)) => match self.script_types.borrow_mut().entry(directory.into()) {
                Entry::Occupied(entry) => Ok(*entry.get()),
                Entry::Vacant(entry) => resolve_type().map(|resolution| *entry.insert(resolution)),
            },
            _ => resolve_type(),
        }
    }

    /// Reads the options for `file` from its `tsconfig.json`, if it is TypeScript and has one.
    pub fn transpile_options(&self, file: &Path) -> Result<TranspileOptions, LoadError> {
        let config = self
            .find_tsconfig(file)
            .map_err(|error| LoadError::new("ERR_INVALID_PACKAGE_CONFIG", describe_error(&error)))?;
        Ok(config.map(|config| (&config.compiler_options).into()).unwrap_or_default())
    }

    fn find_tsconfig(&self, file: &Path) -> Result<Option<Arc<TsConfig>>, ResolveError> {
        if !is_typescript(file) {
            return Ok(None);
        }
        // Unescaped, a `#` would start a fragment.
        self.get_resolver(Mode::Import, true).find_tsconfig(file.to_string_lossy().replace('#', "\0#"))
    }

    fn resolve_with(
        &self,
        resolver: &ResolverGeneric<Fs>,
        specifier: &str,
        referrer: &Path,
        mode: Mode,
    ) -> Result<String, ResolveError> {
        let not_found = || ResolveError::NotFound(specifier.to_owned());
        let as_url =
            (mode == Mode::Import && !is_package(specifier)).then(|| parse_import_url(specifier, referrer));
        let resolution = match &as_url {
            Some(url) => {
                let path = url.as_ref().and_then(|url| url.to_file_path().ok());
                resolve_file(resolver, &path.ok_or_else(not_found)?)?
            }
            None => {
                let (directory, config) =
                    (referrer.parent().unwrap_or(referrer), self.find_tsconfig(referrer)?);
                match config {
                    None => resolver.resolve(directory, specifier)?,
                    Some(config) => resolver.resolve_with_context(
                        directory,
                        specifier,
                        Some(&config),
                        &mut Default::default(),
                    )?,
                }
            }
        };
        if is_package(specifier) && self.is_bundled(referrer) && !self.is_bundled(resolution.path()) {
            return Err(not_found());
        }
        let mut url = Url::from_file_path(resolution.path()).map_err(|()| not_found())?;
        if let Some(requested) = as_url.flatten() {
            url.set_query(requested.query());
            url.set_fragment(requested.fragment());
        }
        Ok(url.into())
    }

    fn is_bundled(&self, path: &Path) -> bool {
        self.bundle.as_ref().is_some_and(|directory| path.starts_with(directory))
    }

    fn to_load_error(&self, error: ResolveError, specifier: &str, referrer: &Path, mode: Mode) -> LoadError {
        let code = match (&error, mode) {
            (ResolveError::PackagePathNotExported { .. }, _) => "ERR_PACKAGE_PATH_NOT_EXPORTED",
            (ResolveError::PackageImportNotDefined(..), _) => "ERR_PACKAGE_IMPORT_NOT_DEFINED",
            (ResolveError::Json(_), _) => "ERR_INVALID_PACKAGE_CONFIG",
            (_, Mode::Import) => "ERR_MODULE_NOT_FOUND",
            (_, Mode::Require) => "MODULE_NOT_FOUND",
        };
        let resolve_as_typescript =
            || self.resolve_with(self.get_resolver(mode, true), specifier, referrer, mode).ok();
        let remedy = match &error {
            error if !is_missing(error) => describe_error(error),
            _ if specifier.starts_with("node:") => "Node has no such built-in module".to_owned(),
            _ if is_package(specifier) && specifier.contains(':') => {
                "only files, packages and node: modules can be loaded".to_owned()
            }
            _ => match resolve_as_typescript().as_deref().and_then(|url| url.rsplit('/').next()) {
                Some(file) => format!("name the file in full, ending in {file}"),
                None if self.is_bundled(referrer) => {
                    "the module was left out of the bundle, which must hold all but Node's built-in modules"
                        .to_owned()
                }
                None if is_package(specifier) => {
                    "add the package to the plugin's dependencies, and run `npm install` in its directory"
                        .to_owned()
                }
                None => "there is no such file; check the path".to_owned(),
            },
        };
        let from = referrer.display();
        LoadError::new(code, format!("Cannot find module '{specifier}' from {from}: {remedy}"))
    }

    fn get_resolver(&self, mode: Mode, from_typescript: bool) -> &ResolverGeneric<Fs> {
        self.variants[mode as usize][usize::from(from_typescript)].get_or_init(|| {
            let base = self.base.get_or_init(|| {
                ResolverGeneric::new_with_file_system(self.file_system.clone(), ResolveOptions::default())
            });
            base.clone_with_options(create_options(mode, from_typescript))
        })
    }
}

/// Resolves from the file's own directory, so that a `#` or `?` higher up is not read as a suffix.
fn resolve_file(
    resolver: &ResolverGeneric<impl FileSystem + 'static>,
    file: &Path,
) -> Result<Resolution, ResolveError> {
    let name = file.file_name().unwrap_or_default().display();
    resolver.resolve(file.parent().unwrap_or(file), &format!("./{name}"))
}

fn describe_error(error: &ResolveError) -> String {
    match error {
        ResolveError::Json(json) => {
            format!("{} is not valid JSON in UTF-8; see line {}", json.path.display(), json.line.max(1))
        }
        ResolveError::TsconfigLoadFailed { source, .. } => describe_error(source),
        other => other.to_string(),
    }
}

fn is_missing(error: &ResolveError) -> bool {
    matches!(error, ResolveError::NotFound(_) | ResolveError::ExtensionAlias(..))
}

fn create_options(mode: Mode, from_typescript: bool) -> ResolveOptions {
    let to_strings = |items: &[&str]| items.iter().map(|item| (*item).to_owned()).collect();
    let condition = if mode == Mode::Import { "import" } else { "require" };
    let mut options = ResolveOptions {
        condition_names: to_strings(&["node", condition, "module-sync"]),
        extensions: to_strings(&[".js", ".json", ".node"]),
        fully_specified: mode == Mode::Import && !from_typescript,
        module_type: true,
        node_path: false,
        ..ResolveOptions::default()
    };
    if from_typescript {
        options.tsconfig = Some(TsconfigDiscovery::Auto);
        options.extensions = to_strings(&[".ts", ".tsx", ".js", ".mts", ".mjs", ".cts", ".cjs", ".json"]);
        let sources: [(&str, &[&str]); 4] = [
            (".js", &[".ts", ".tsx", ".js"]),
            (".jsx", &[".tsx"]),
            (".mjs", &[".mts", ".mjs"]),
            (".cjs", &[".cts", ".cjs"]),
        ];
        options.extension_alias =
            sources.map(|(extension, aliases)| (extension.to_owned(), to_strings(aliases))).into();
    }
    options
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn package_name_excludes_subpaths_files_and_built_in_modules() {
        assert_eq!(parse_package_name("zod/v4"), Some("zod"));
        assert_eq!(parse_package_name("@scope/name/file.js"), Some("@scope/name"));
        for specifier in ["./zod", "/zod", "file:///zod", "node:fs", "fs", "@scope/../name"] {
            assert_eq!(parse_package_name(specifier), None, "{specifier}");
        }
    }
}
