//! The ops behind `js/core/modules.js`. `js/types/host.d.ts` describes each.

use super::compile::Text;
use super::linker::throw_load_error;
use crate::isolate::IsolateState;
use crate::isolate::v8_util::{self, Arguments, CallbackResult, OrPending, Throw};
use crate::loader::resolve::{self, Mode};
use crate::loader::{Kind, builtin};

pub fn resolve_specifier<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    state: &IsolateState,
    arguments: &Arguments,
) -> CallbackResult<'s> {
    let specifier = v8_util::read_string_argument(scope, arguments, 0)?;
    let referrer = v8_util::read_string_argument(scope, arguments, 1)?;
    let import_kind = v8_util::read_string_argument(scope, arguments, 2)?;
    let loader = &state.modules.loader;
    let url = match import_kind.as_str() {
        "require" => loader.borrow_mut().resolve(&specifier, &referrer, Mode::Require),
        "import" => loader.borrow_mut().resolve_to_load(&specifier, &referrer),
        _ => loader.borrow_mut().resolve(&specifier, &referrer, Mode::Import),
    };
    let url = url.map_err(|error| throw_load_error(scope, error, None))?;
    Ok(Some(v8_util::create_string(scope, &url)))
}

pub fn evaluate_module<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    state: &IsolateState,
    arguments: &Arguments,
) -> CallbackResult<'s> {
    let url = v8_util::read_string_argument(scope, arguments, 0)?;
    let module = state.modules.link(scope, state, &url)?;
    if arguments.get(1).is_true() && module.is_graph_async() {
        let message = format!("{url} uses top-level await, so load it with import(), not require()");
        return Err(Throw::new("ERR_REQUIRE_ASYNC_MODULE", message));
    }
    let namespace = module.get_module_namespace();
    let evaluated = module.evaluate(scope).or_pending()?;
    Ok(Some(v8::Array::new_with_elements(scope, &[evaluated, namespace]).into()))
}

pub fn compile_commonjs<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    state: &IsolateState,
    arguments: &Arguments,
) -> CallbackResult<'s> {
    let path = v8_util::read_string_argument(scope, arguments, 0)?;
    let modules = &state.modules;
    let source = modules.loader.borrow_mut().get_required_source(&path);
    let source = source.map_err(|error| throw_load_error(scope, error, None))?;
    Ok(match source.kind {
        Kind::EsModule => None,
        Kind::Json => Some(v8_util::create_string(scope, &source.text)),
        Kind::CommonJs => {
            let text = Text::Shared(&source.text);
            Some(
                modules
                    .run_with_error_location(scope, |scope| {
                        modules.compiler.compile_commonjs(scope, &path, text)
                    })?
                    .into(),
            )
        }
    })
}

pub fn list_builtin_exports<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    _: &IsolateState,
    arguments: &Arguments,
) -> CallbackResult<'s> {
    let names = match v8_util::read_string(scope, arguments.get(0)) {
        Some(url) => builtin::list_node_exports(&url),
        None => builtin::NODE_MODULES.keys().map(|name| (*name).to_owned()).collect(),
    };
    Ok(Some(v8_util::create_string_array(scope, &names)))
}

pub fn has_builtin<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    _: &IsolateState,
    arguments: &Arguments,
) -> CallbackResult<'s> {
    let exists = builtin::find_source(&v8_util::read_string_argument(scope, arguments, 0)?).is_some();
    Ok(Some(v8::Boolean::new(scope, exists).into()))
}

pub fn get_module_path<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    _: &IsolateState,
    arguments: &Arguments,
) -> CallbackResult<'s> {
    let path = resolve::to_file_path(&v8_util::read_string_argument(scope, arguments, 0)?);
    Ok(path.map(|path| {
        let directory = path.parent().unwrap_or(&path);
        v8_util::create_string_array(scope, &[path.to_string_lossy(), directory.to_string_lossy()])
    }))
}

pub fn find_original_position<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    state: &IsolateState,
    arguments: &Arguments,
) -> CallbackResult<'s> {
    let name = v8_util::read_string_argument(scope, arguments, 0)?;
    let [line, column] = [1, 2].map(|index| v8_util::read_integer_argument(arguments, index) as u32);
    let position = state.modules.loader.borrow_mut().map_position(&name, line, column);
    Ok(Some(v8_util::create_string(scope, &position)))
}
