//! The error type of all ops.

use std::borrow::Cow;
use std::io;

use deno_error::{AdditionalProperties, JsErrorClass, PropertyValue};

use crate::errno;
use crate::grants::Denial;

/// What an op returns.
pub type OpResult<T> = Result<T, OpError>;

/// Becomes a JavaScript `Error` with Node's `code`.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct OpError {
    pub(crate) code: &'static str,
    pub(crate) message: String,
    /// Further properties of the `Error`.
    properties: Vec<(&'static str, PropertyValue)>,
}

impl OpError {
    pub(crate) fn new(code: &'static str, message: impl ToString) -> Self {
        Self { code, message: message.to_string(), properties: Vec::new() }
    }

    pub(crate) fn terminated() -> Self {
        Self::new("ABORT_ERR", "the plugin is being stopped")
    }

    /// Creates the system error with Node's `code`, such as `ENOENT: no such file or directory`.
    pub(crate) fn from_code(code: &'static str) -> Self {
        let (number, description) = errno::describe(code);
        Self::new(code, format!("{code}: {description}"))
            .with_property("errno", PropertyValue::Number(number.into()))
    }

    /// Adds the `syscall` that failed, and up to two `paths` as `path` and `dest`. A system error then has
    /// Node's format: `ENOENT: no such file or directory, rename 'a' -> 'b'`. An error that already has a
    /// `syscall` is returned unchanged.
    pub(crate) fn with_syscall(mut self, syscall: &'static str, paths: &[&str]) -> Self {
        let has_property = |property| self.properties.iter().any(|(name, _)| *name == property);
        if has_property("syscall") {
            return self;
        } else if has_property("errno") {
            let quoted: Vec<_> = paths.iter().map(|path| format!(" '{path}'")).collect();
            self.message = format!("{}, {syscall}{}", self.message, quoted.join(" ->"));
        }
        let path_properties = ["path", "dest"].into_iter().zip(paths);
        path_properties.fold(
            self.with_property("syscall", PropertyValue::String(syscall.into())),
            |error, (name, path)| error.with_property(name, PropertyValue::String((*path).to_owned().into())),
        )
    }

    /// Adds the property `name` with `value` to the `Error`.
    pub(crate) fn with_property(mut self, name: &'static str, value: PropertyValue) -> Self {
        self.properties.push((name, value));
        self
    }
}

impl From<io::Error> for OpError {
    fn from(error: io::Error) -> Self {
        errno::find_code(&error).map_or_else(|| Self::new("UNKNOWN", error), Self::from_code)
    }
}

impl From<Denial> for OpError {
    fn from(denial: Denial) -> Self {
        Self::new("ERR_ACCESS_DENIED", denial)
    }
}

impl JsErrorClass for OpError {
    fn get_class(&self) -> Cow<'static, str> {
        "Error".into()
    }

    fn get_message(&self) -> Cow<'static, str> {
        self.message.clone().into()
    }

    fn get_additional_properties(&self) -> AdditionalProperties {
        let code = ("code", PropertyValue::String(self.code.into()));
        Box::new(self.properties.clone().into_iter().chain([code]).map(|(name, value)| (name.into(), value)))
    }

    fn get_ref(&self) -> &(dyn std::error::Error + Send + Sync + 'static) {
        self
    }
}
