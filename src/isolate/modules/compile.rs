//! Compiles source text, through the code cache.

use std::cell::RefCell;
use std::ffi::c_char;
use std::rc::Rc;
use std::sync::Arc;

use v8::script_compiler::{self, CachedData, CompileOptions, NoCacheReason};

use crate::isolate::strings;
use crate::isolate::v8_util::{self, Throw};
use crate::loader::cache::{Cache, Key};
use crate::loader::{Bundled, Kind, Source, get_compiler_version, resolve};

/// Source text that outlives the isolate's use of it.
pub enum Text<'a> {
    Builtin(&'static str),
    Shared(&'a Arc<str>),
}

/// Code that was compiled from source, and so is missing from the cache.
enum UncachedCode {
    Module(v8::Global<v8::UnboundModuleScript>),
    Function(v8::Global<v8::Function>),
}

pub struct Compiler {
    cache: Option<Rc<Cache>>,
    bundled: Option<Arc<Bundled>>,
    uncached: RefCell<Vec<(Key, UncachedCode)>>,
}

impl Compiler {
    pub fn new(cache: Option<Rc<Cache>>, bundled: Option<Arc<Bundled>>) -> Self {
        Self { cache, bundled, uncached: RefCell::default() }
    }

    /// Compiles every function of `source`, and runs none. The error is V8's.
    pub fn compile_bytecode(scope: &mut v8::PinScope, source: &Source) -> Result<Vec<u8>, String> {
        v8::scope!(scope, scope);
        v8::tc_scope!(scope, scope);
        let is_module = source.kind == Kind::EsModule;
        let eager = CompileOptions::EagerCompile;
        let bytes = Text::Shared(&source.text).to_v8(scope).and_then(|text| {
            let mut source = script_compiler::Source::new(text, Some(&create_origin(scope, "", is_module)));
            if is_module {
                compile_as_module(scope, &mut source, eager)?
                    .get_unbound_module_script(scope)
                    .create_code_cache()
            } else {
                compile_as_function(scope, &mut source, eager)?.create_code_cache()
            }
        });
        let get_message = || scope.message().map(|message| message.get(scope).to_rust_string_lossy(scope));
        bytes.map(|bytes| bytes.to_vec()).ok_or_else(|| get_message().unwrap_or("V8 made no bytecode".into()))
    }

    pub fn compile_module<'s>(
        &self,
        scope: &v8::PinScope<'s, '_>,
        url: &str,
        text: Text,
    ) -> Option<v8::Local<'s, v8::Module>> {
        let compile = |source: &mut _, options| compile_as_module(scope, source, options);
        let (module, missed_key) = self.compile(scope, url, text, true, compile)?;
        if let Some(key) = missed_key {
            let script = v8::Global::new(scope, module.get_unbound_module_script(scope));
            self.uncached.borrow_mut().push((key, UncachedCode::Module(script)));
        }
        Some(module)
    }

    /// The function that runs a CommonJS module.
    pub fn compile_commonjs<'s>(
        &self,
        scope: &v8::PinScope<'s, '_>,
        path: &str,
        text: Text,
    ) -> Option<v8::Local<'s, v8::Function>> {
        let compile = |source: &mut _, options| compile_as_function(scope, source, options);
        let (function, missed_key) = self.compile(scope, path, text, false, compile)?;
        if let Some(key) = missed_key {
            let function = v8::Global::new(scope, function);
            self.uncached.borrow_mut().push((key, UncachedCode::Function(function)));
        }
        Some(function)
    }

    pub fn has_more_to_cache(&self) -> bool {
        !self.uncached.borrow().is_empty() || self.cache.as_ref().is_some_and(|cache| cache.is_packing())
    }

    /// Writes what was compiled from source, with every function that has run since.
    pub fn cache_code(&self, scope: &v8::PinScope) {
        for (key, code) in self.uncached.take() {
            let bytes = match code {
                UncachedCode::Module(script) => v8::Local::new(scope, script).create_code_cache(),
                UncachedCode::Function(function) => v8::Local::new(scope, function).create_code_cache(),
            };
            if let Some((cache, bytes)) = self.cache.as_deref().zip(bytes) {
                cache.put(&key, &bytes);
            }
        }
        if let Some(cache) = &self.cache {
            cache.finish_packing();
        }
    }

    /// Also returns the key under which to cache the code, if the cache did not supply it.
    fn compile<T>(
        &self,
        scope: &v8::PinScope,
        name: &str,
        text: Text,
        is_module: bool,
        compile: impl FnOnce(&mut script_compiler::Source, CompileOptions) -> Option<T>,
    ) -> Option<(T, Option<Key>)> {
        let purpose = if is_module { "module" } else { "commonjs" };
        // Plugins add queries to force a fresh evaluation; the code is the same.
        let file = name.split('?').next().unwrap_or(name);
        let bundled_code =
            self.bundled.as_ref().and_then(|bundled| bundled.compiled.get(&resolve::to_file_path(name)?));
        let bundled_code = bundled_code.filter(|compiled| compiled.matches_source(text.as_str()));
        // A bundle's bytecode is not cached, as loads without the `bytecode` grant would read it from the
        // cache.
        let cache = self.cache.as_deref().filter(|_| bundled_code.is_none());
        let key = cache.map(|_| Key::new(purpose, file, text.as_str()));
        let cached = cache.zip(key.as_ref()).and_then(|(cache, key)| cache.get(key));

        let origin = create_origin(scope, name, is_module);
        let text = text.to_v8(scope)?;
        let (mut source, options) = match bundled_code
            .map(|compiled| &*compiled.bytecode)
            .or(cached.as_deref())
        {
            Some(bytes) => (
                script_compiler::Source::new_with_cached_data(text, Some(&origin), CachedData::new(bytes)),
                CompileOptions::ConsumeCodeCache,
            ),
            None => (script_compiler::Source::new(text, Some(&origin)), CompileOptions::NoCompileOptions),
        };
        let compiled = compile(&mut source, options);
        let is_miss = source.get_cached_data().is_none_or(CachedData::rejected);
        if is_miss && bundled_code.is_some_and(|compiled| compiled.lacks_source()) {
            let message = format!(
                "{name} has no source, and its bytecode is from another build of {}, which this one \
                 refuses; build the bundle again with this host's isoplug, or without --no-source",
                get_compiler_version()
            );
            scope.throw_exception(Throw::new("ERR_BYTECODE_REJECTED", message).into_error(scope)?);
            return None;
        }
        Some((compiled?, key.filter(|_| is_miss)))
    }
}

fn create_origin<'s>(scope: &v8::PinScope<'s, '_>, name: &str, is_module: bool) -> v8::ScriptOrigin<'s> {
    v8::ScriptOrigin::new(
        scope,
        v8_util::create_string(scope, name),
        0,
        0,
        false,
        0,
        None,
        false,
        false,
        is_module,
        None,
    )
}

fn compile_as_module<'s>(
    scope: &v8::PinScope<'s, '_>,
    source: &mut script_compiler::Source,
    options: CompileOptions,
) -> Option<v8::Local<'s, v8::Module>> {
    script_compiler::compile_module2(scope, source, options, NoCacheReason::NoReason)
}

fn compile_as_function<'s>(
    scope: &v8::PinScope<'s, '_>,
    source: &mut script_compiler::Source,
    options: CompileOptions,
) -> Option<v8::Local<'s, v8::Function>> {
    let names = ["exports", "require", "module", "__filename", "__dirname"];
    let parameters = names.map(|name| v8_util::create_string(scope, name).cast());
    script_compiler::compile_function(scope, source, &parameters, &[], options, NoCacheReason::NoReason)
}

impl Text<'_> {
    fn as_str(&self) -> &str {
        match self {
            Self::Builtin(text) => text,
            Self::Shared(text) => text,
        }
    }

    /// ASCII text becomes an external string, which V8 does not copy to its heap.
    fn to_v8<'s>(&self, scope: &v8::PinScope<'s, '_>) -> Option<v8::Local<'s, v8::String>> {
        unsafe extern "C" fn release(data: *mut c_char, length: usize) {
            let text = std::ptr::slice_from_raw_parts(data, length) as *const str;
            // SAFETY: V8 passes back the pointer and length of the reference leaked below.
            drop(unsafe { Arc::from_raw(text) });
        }
        match *self {
            _ if self.as_str().is_empty() || !self.as_str().is_ascii() => {
                strings::to_v8(scope, self.as_str())
            }
            Self::Builtin(text) => v8::String::new_external_onebyte_static(scope, text.as_bytes()),
            // SAFETY: the leaked reference keeps the bytes alive and unchanged until `release`.
            Self::Shared(text) => unsafe {
                let data = Arc::into_raw(text.clone()).cast_mut().cast();
                v8::String::new_external_onebyte_raw(scope, data, text.len(), release)
            },
        }
    }
}
