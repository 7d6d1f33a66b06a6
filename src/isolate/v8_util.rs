//! Value conversions and error handling for callbacks that use V8's API directly.

use std::rc::Rc;

use super::{IsolateState, strings};

pub type Value<'s> = v8::Local<'s, v8::Value>;
pub type Arguments<'s> = v8::FunctionCallbackArguments<'s>;
pub type CallbackResult<'s> = Result<Option<Value<'s>>, Throw>;

/// Why a native function returns no value.
pub enum Throw {
    /// An exception, or the isolate's termination, is already under way.
    Pending,
    /// An `Error` to throw, with Node's `code` for it.
    New { code: &'static str, message: String },
}

impl Throw {
    pub fn new(code: &'static str, message: impl ToString) -> Self {
        Self::New { code, message: message.to_string() }
    }

    /// Raises the exception in JavaScript.
    pub fn raise(self, scope: &mut v8::PinScope) {
        if let Some(error) = self.into_error(scope) {
            scope.throw_exception(error);
        }
    }

    pub fn into_error<'s>(self, scope: &v8::PinScope<'s, '_>) -> Option<Value<'s>> {
        let Self::New { code, message } = self else { return None };
        let message = v8::String::new(scope, &message)?;
        let error = v8::Exception::error(scope, message);
        if !code.is_empty() {
            let code = create_string(scope, code);
            define_property(scope, error.try_cast().ok()?, "code", code);
        }
        Some(error)
    }
}

/// V8 signals a pending exception by returning nothing.
pub trait OrPending<T> {
    fn or_pending(self) -> Result<T, Throw>;
}

impl<T> OrPending<T> for Option<T> {
    fn or_pending(self) -> Result<T, Throw> {
        self.ok_or(Throw::Pending)
    }
}

/// Runs the `body` of a callback from V8. It throws an error as an exception, and catches a panic.
pub fn run_callback<'s, 'i, T>(
    scope: &mut v8::PinScope<'s, 'i>,
    body: impl FnOnce(&mut v8::PinScope<'s, 'i>, &Rc<IsolateState>) -> Result<T, Throw>,
) -> Option<T> {
    let state = IsolateState::from_isolate(scope)?;
    isoplug_ops::catch_panic(|| body(scope, &state).map_err(|throw| throw.raise(scope)).ok())?
}

/// Converts `text` to a JavaScript string, or to `undefined` if it exceeds V8's maximum length.
pub fn create_string<'s>(scope: &v8::PinScope<'s, '_>, text: &str) -> Value<'s> {
    strings::to_v8(scope, text).map_or_else(|| v8::undefined(scope).into(), Into::into)
}

/// The text of `value` if it is a string. It runs no JavaScript.
pub fn read_string(scope: &mut v8::PinScope, value: Value) -> Option<String> {
    Some(strings::from_v8(scope, value.try_cast().ok()?))
}

/// Returns the string argument at `index`, or a `Throw` if it has another type.
pub fn read_string_argument(
    scope: &mut v8::PinScope,
    arguments: &Arguments,
    index: i32,
) -> Result<String, Throw> {
    read_string(scope, arguments.get(index))
        .ok_or_else(|| Throw::new("ERR_INVALID_ARG_TYPE", "expected a string"))
}

pub fn read_integer_argument(arguments: &Arguments, index: i32) -> u64 {
    arguments.get(index).try_cast::<v8::Number>().map_or(0, |number| number.value() as u64)
}

pub fn create_string_array<'s>(scope: &v8::PinScope<'s, '_>, items: &[impl AsRef<str>]) -> Value<'s> {
    let items: Vec<_> = items.iter().map(|item| create_string(scope, item.as_ref())).collect();
    v8::Array::new_with_elements(scope, &items).into()
}

pub fn define_property(scope: &v8::PinScope, object: v8::Local<v8::Object>, name: &str, value: Value) {
    if let Some(name) = v8::String::new(scope, name) {
        object.create_data_property(scope, name.into(), value);
    }
}

pub fn call_function<'s>(
    scope: &v8::PinScope<'s, '_>,
    function: &v8::Global<v8::Function>,
    arguments: &[Value],
) -> Option<Value<'s>> {
    v8::Local::new(scope, function).call(scope, v8::undefined(scope).into(), arguments)
}
