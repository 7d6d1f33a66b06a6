//! Links and evaluates ES modules. They import every other kind of module as a synthetic module, whose
//! values `js/core/modules.js` supplies.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use isoplug_ops::{Reservation, Sandbox};
use v8::{Local, Module, ModuleStatus};

use super::compile::{Compiler, Text};
use crate::isolate::IsolateState;
use crate::isolate::v8_util::{self, OrPending, Throw, Value};
use crate::loader::cache::Cache;
use crate::loader::module_loader::Loader;
use crate::loader::{Bundled, CodeCache, Kind, LoadError, ModuleGraph, builtin};

/// One isolate's modules.
pub struct Modules {
    pub(super) loader: RefCell<Loader>,
    pub(super) compiler: Compiler,
    by_url: RefCell<HashMap<String, v8::Global<Module>>>,
    records: RefCell<HashMap<v8::Global<Module>, Rc<ModuleRecord>>>,
}

struct ModuleRecord {
    url: String,
    /// What a synthetic module exports.
    names: Vec<String>,
    /// The module that each import resolved to.
    imports: RefCell<HashMap<String, v8::Global<Module>>>,
    /// A query makes a new module of the same file, so only the budget bounds the records.
    _memory: Option<Reservation>,
}

/// The approximate size of a name or an import in a [`ModuleRecord`], without its text.
const NAME_OVERHEAD_BYTES: usize = 64;

/// Takes over `import()` and `import.meta` from deno_core.
pub fn install_callbacks(isolate: &mut v8::Isolate) {
    isolate.set_host_import_module_dynamically_callback(import_dynamically);
    isolate.set_host_import_module_with_phase_dynamically_callback(import_with_phase);
    isolate.set_host_initialize_import_meta_object_callback(initialize_meta);
}

impl Modules {
    pub fn new(
        sandbox: Rc<Sandbox>,
        pinned: Arc<ModuleGraph>,
        cache: Option<CodeCache>,
        bundled: Option<Arc<Bundled>>,
    ) -> Self {
        let cache = cache.map(|files| Rc::new(Cache::open(files, &sandbox.policy().package)));
        Self {
            loader: RefCell::new(Loader::new(sandbox, pinned, cache.clone(), bundled.clone())),
            compiler: Compiler::new(cache, bundled),
            by_url: RefCell::default(),
            records: RefCell::default(),
        }
    }

    /// Inlines the source map of each module that is loaded from now on, for debuggers.
    pub fn embed_source_maps(&self) {
        self.loader.borrow_mut().embeds_source_maps = true;
    }

    pub fn graph(&self) -> Arc<ModuleGraph> {
        self.loader.borrow().graph.clone()
    }

    pub fn has_more_to_cache(&self) -> bool {
        self.compiler.has_more_to_cache()
    }

    pub fn cache_code(&self, scope: &v8::PinScope) {
        self.compiler.cache_code(scope);
    }

    /// Loads and links the module at `url` and all that it imports.
    pub(super) fn link<'s>(
        &self,
        scope: &mut v8::PinScope<'s, '_>,
        state: &IsolateState,
        url: &str,
    ) -> Result<Local<'s, Module>, Throw> {
        let root = self.get_or_compile(scope, state, url, None)?;
        let (mut queue, mut seen) = (vec![root], HashSet::new());
        while let Some(module) = queue.pop() {
            let record = self.find_record(scope, module)?;
            if module.get_status() == ModuleStatus::Evaluating {
                // V8 cannot evaluate a module a second time from within itself.
                let message = format!("{} cannot be required while it is being imported", record.url);
                return Err(Throw::new("ERR_REQUIRE_CYCLE_MODULE", message));
            }
            let is_evaluated = matches!(module.get_status(), ModuleStatus::Evaluated | ModuleStatus::Errored);
            if !is_evaluated && module.is_source_text_module() && seen.insert(Rc::as_ptr(&record)) {
                self.load_imports(scope, state, module, &record, &mut queue)?;
            }
        }
        if root.get_status() == ModuleStatus::Uninstantiated {
            self.run_with_error_location(scope, |scope| {
                root.instantiate_module(scope, resolve_linked_import)
            })?;
        }
        Ok(root)
    }

    fn load_imports<'s>(
        &self,
        scope: &mut v8::PinScope<'s, '_>,
        state: &IsolateState,
        module: Local<'s, Module>,
        record: &ModuleRecord,
        loaded: &mut Vec<Local<'s, Module>>,
    ) -> Result<(), Throw> {
        let requests = module.get_module_requests();
        for index in 0..requests.length() {
            let request = requests.get(scope, index).or_pending()?.cast::<v8::ModuleRequest>();
            let specifier = request.get_specifier().to_rust_string_lossy(scope);
            let site = || {
                let location = module.source_offset_to_location(request.get_source_offset());
                let (line, column) = (location.get_line_number() as u32, location.get_column_number() as u32);
                self.loader.borrow_mut().map_position(&record.url, line + 1, column + 1)
            };
            let url = if request.get_phase() != v8::ModuleImportPhase::kEvaluation {
                Err(LoadError::new("ERR_IMPORT_PHASE", "source and deferred imports are not supported"))
            } else if builtin::is_internal(&record.url) {
                Ok(builtin::resolve_internal(&specifier, &record.url))
            } else {
                self.loader.borrow_mut().resolve_to_load(&specifier, &record.url)
            };
            let url = url.map_err(|error| throw_load_error(scope, error, Some(&site)))?;
            let import = self.get_or_compile(scope, state, &url, Some(&site))?;
            record.imports.borrow_mut().insert(specifier, v8::Global::new(scope, import));
            loaded.push(import);
        }
        Ok(())
    }

    /// Returns the module at `url`, and compiles it at first use. `site` formats the location of the
    /// import.
    fn get_or_compile<'s>(
        &self,
        scope: &mut v8::PinScope<'s, '_>,
        state: &IsolateState,
        url: &str,
        site: Option<&dyn Fn() -> String>,
    ) -> Result<Local<'s, Module>, Throw> {
        if let Some(module) = self.by_url.borrow().get(url) {
            return Ok(Local::new(scope, module));
        }
        let with_default = |mut names: Vec<String>| {
            names.push("default".into());
            names.sort();
            names.dedup();
            names
        };
        let (compiled, names) = if let Some(text) = builtin::find_source(url) {
            (
                Some(self.run_with_error_location(scope, |scope| {
                    self.compiler.compile_module(scope, url, Text::Builtin(text))
                })?),
                vec![],
            )
        } else if builtin::is_internal(url) {
            let url = v8_util::create_string(scope, url);
            let names =
                v8_util::call_function(scope, &state.entry_points.resident_exports, &[url]).or_pending()?;
            (None, deno_core::serde_v8::from_v8(scope, names).map_err(|error| Throw::new("", error))?)
        } else if url.starts_with("node:") {
            (None, with_default(builtin::list_node_exports(url)))
        } else {
            let source = self.loader.borrow_mut().get_source(url);
            let source = source.map_err(|error| throw_load_error(scope, error, site))?;
            match source.kind {
                Kind::EsModule => {
                    let text = Text::Shared(&source.text);
                    (
                        Some(self.run_with_error_location(scope, |scope| {
                            self.compiler.compile_module(scope, url, text)
                        })?),
                        vec![],
                    )
                }
                Kind::CommonJs => (None, with_default(self.loader.borrow_mut().list_commonjs_exports(url))),
                Kind::Json => (None, with_default(vec![])),
            }
        };
        let module = compiled.unwrap_or_else(|| {
            let names: Vec<_> = names.iter().map(|name| v8_util::create_string(scope, name).cast()).collect();
            Module::create_synthetic_module(
                scope,
                v8_util::create_string(scope, url).cast(),
                &names,
                evaluate_synthetic_module,
            )
        });
        let handle = v8::Global::new(scope, module);
        // Built-in modules are few, and must load even when the plugin has no memory left.
        let mut memory = None;
        if url.starts_with("file:") {
            let bytes = estimate_record_bytes(scope, url, &names, compiled);
            let reservation = self.loader.borrow().reserve_memory(url, bytes);
            memory = Some(reservation.map_err(|error| throw_load_error(scope, error, site))?);
        }
        let record =
            ModuleRecord { url: url.to_owned(), names, imports: RefCell::default(), _memory: memory };
        self.by_url.borrow_mut().insert(url.to_owned(), handle.clone());
        self.records.borrow_mut().insert(handle, Rc::new(record));
        Ok(module)
    }

    fn find_record(&self, scope: &v8::PinScope, module: Local<Module>) -> Result<Rc<ModuleRecord>, Throw> {
        let record = self.records.borrow().get(&v8::Global::new(scope, module)).cloned();
        record.ok_or_else(|| Throw::new("", "the module was not loaded by the engine"))
    }

    /// Runs a `step` that compiles or links. V8 omits the location of such an error from its stack, so this
    /// adds it.
    pub(super) fn run_with_error_location<'s, T>(
        &self,
        scope: &mut v8::PinScope<'s, '_>,
        step: impl FnOnce(&mut v8::PinScope<'s, '_>) -> Option<T>,
    ) -> Result<T, Throw> {
        let (error, message) = {
            v8::tc_scope!(scope, scope);
            if let Some(result) = step(scope) {
                return Ok(result);
            }
            if scope.has_terminated() {
                scope.rethrow();
                return Err(Throw::Pending);
            }
            scope.exception().zip(scope.message()).or_pending()?
        };
        let name = message.get_script_resource_name(scope).and_then(|name| v8_util::read_string(scope, name));
        let (line, column) = (message.get_line_number(scope).unwrap_or(1), message.get_start_column() + 1);
        let locate = |name: String| self.loader.borrow_mut().map_position(&name, line as u32, column as u32);
        let location = name.map(locate);
        Err(throw_with_location(scope, error, location))
    }
}

/// Estimates the size of the [`ModuleRecord`] for `url`, once the imports of `compiled` are loaded.
fn estimate_record_bytes(
    scope: &v8::PinScope,
    url: &str,
    names: &[String],
    compiled: Option<Local<Module>>,
) -> usize {
    let mut lengths: Vec<_> = names.iter().map(String::len).chain([url.len(); 2]).collect();
    if let Some(module) = compiled {
        let requests = module.get_module_requests();
        let requests = (0..requests.length()).filter_map(|index| requests.get(scope, index));
        lengths.extend(requests.map(|request| request.cast::<v8::ModuleRequest>().get_specifier().length()));
    }
    lengths.iter().map(|length| length + NAME_OVERHEAD_BYTES).sum()
}

/// Throws `error` with its own location, or else with the `site` of the import.
pub(super) fn throw_load_error(
    scope: &mut v8::PinScope,
    error: LoadError,
    site: Option<&dyn Fn() -> String>,
) -> Throw {
    let location = error.location.or_else(|| site.map(|site| site()));
    match Throw::new(error.code, error.message).into_error(scope) {
        Some(error) => throw_with_location(scope, error, location),
        None => Throw::Pending,
    }
}

fn throw_with_location(scope: &mut v8::PinScope, error: Value, location: Option<String>) -> Throw {
    if let Some((location, object)) = location.zip(error.to_object(scope)) {
        let stack = format!("{}\n    at {location}", error.to_rust_string_lossy(scope));
        object.set(scope, v8_util::create_string(scope, "stack"), v8_util::create_string(scope, &stack));
    }
    scope.throw_exception(error);
    Throw::Pending
}

fn resolve_linked_import<'s>(
    context: Local<'s, v8::Context>,
    specifier: Local<'s, v8::String>,
    _attributes: Local<'s, v8::FixedArray>,
    referrer: Local<'s, Module>,
) -> Option<Local<'s, Module>> {
    // SAFETY: V8 calls this inside the context that it passes.
    v8::callback_scope!(unsafe scope, context);
    v8_util::run_callback(scope, |scope, state| {
        let record = state.modules.find_record(scope, referrer)?;
        let import = record.imports.borrow().get(&specifier.to_rust_string_lossy(scope)).cloned();
        Ok(Local::new(scope, import.ok_or_else(|| Throw::new("", "an import was not loaded"))?))
    })
}

fn evaluate_synthetic_module<'s>(
    context: Local<'s, v8::Context>,
    module: Local<'s, Module>,
) -> Option<Value<'s>> {
    // SAFETY: V8 calls this inside the context that it passes.
    v8::callback_scope!(unsafe scope, context);
    v8_util::run_callback(scope, |scope, state| {
        let record = state.modules.find_record(scope, module)?;
        let arguments =
            [v8_util::create_string(scope, &record.url), v8_util::create_string_array(scope, &record.names)];
        let values =
            v8_util::call_function(scope, &state.entry_points.export_values, &arguments).or_pending()?;
        let values = values.to_object(scope).or_pending()?;
        for (index, name) in (0..).zip(&record.names) {
            let value = values.get_index(scope, index).or_pending()?;
            let name = v8_util::create_string(scope, name).cast();
            module.set_synthetic_module_export(scope, name, value).or_pending()?;
        }
        let evaluated = v8::PromiseResolver::new(scope).or_pending()?;
        evaluated.resolve(scope, v8::undefined(scope).into());
        Ok(evaluated.get_promise(scope).into())
    })
}

fn import_dynamically<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    _options: Local<'s, v8::Data>,
    referrer: Value<'s>,
    specifier: Local<'s, v8::String>,
    _attributes: Local<'s, v8::FixedArray>,
) -> Option<Local<'s, v8::Promise>> {
    v8_util::run_callback(scope, |scope, state| {
        let import =
            v8_util::call_function(scope, &state.entry_points.import_module, &[specifier.into(), referrer]);
        import.or_pending()?.try_cast().map_err(|error: v8::DataError| Throw::new("", error))
    })
}

fn import_with_phase<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    options: Local<'s, v8::Data>,
    referrer: Value<'s>,
    specifier: Local<'s, v8::String>,
    _phase: v8::ModuleImportPhase,
    attributes: Local<'s, v8::FixedArray>,
) -> Option<Local<'s, v8::Promise>> {
    import_dynamically(scope, options, referrer, specifier, attributes)
}

unsafe extern "C" fn initialize_meta(
    context: Local<v8::Context>,
    module: Local<Module>,
    meta: Local<v8::Object>,
) {
    // SAFETY: V8 calls this inside the context that it passes.
    v8::callback_scope!(unsafe scope, context);
    v8_util::run_callback(scope, |scope, state| {
        let url = v8_util::create_string(scope, &state.modules.find_record(scope, module)?.url);
        v8_util::call_function(scope, &state.entry_points.initialize_meta, &[meta.into(), url])
            .map(drop)
            .or_pending()
    });
}
