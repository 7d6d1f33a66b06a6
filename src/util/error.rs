//! The one error type of the public API.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The result of an engine operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. The serialized form is the `code` of the line protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// No plugin, tool, command, skill or hook has that name.
    NotFound,
    /// The caller's arguments, options or settings are invalid.
    InvalidInput,
    /// The plugin returned something that its contract does not allow.
    InvalidOutput,
    /// The plugin's manifest, files or entry object are invalid.
    InvalidPlugin,
    /// The plugin is not for this host: its API version, host version or platform differs.
    Incompatible,
    /// Another plugin already uses the id or name.
    Conflict,
    /// The plugin's code threw an exception.
    Threw,
    /// A grant is missing, or a hook or the user denied the operation.
    PermissionDenied,
    /// A value or a queue exceeds its limit.
    LimitExceeded,
    /// The deadline passed.
    Timeout,
    /// The call was cancelled, or its plugin was unloaded.
    Aborted,
    /// The plugin exceeded its memory limit and was terminated.
    OutOfMemory,
    /// The plugin was terminated for another reason, such as an uncaught exception.
    Crashed,
    /// The plugin crashed too often, and stays stopped until it is reloaded.
    Quarantined,
    /// The plugin is not running, and nothing will start it.
    Unavailable,
    /// The engine could not use a file, a thread or a process.
    Io,
}

/// The error of every engine operation.
///
/// Match on [`Error::kind`]. Before retrying a call, check [`Error::may_have_run`]. If an I/O error
/// on a path caused this one, [`source`](std::error::Error::source) returns that [`io::Error`].
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    plugin: Option<String>,
    location: Option<String>,
    data: Option<Value>,
    may_have_run: bool,
    is_denial: bool,
    source: Option<Arc<io::Error>>,
}

impl Error {
    /// Creates an error of `kind`, for example to return from one of the agent's own tools.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            plugin: None,
            location: None,
            data: None,
            may_have_run: false,
            is_denial: kind == ErrorKind::PermissionDenied,
            source: None,
        }))
    }

    /// Returns the category of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns the message, without the [location](Self::location) that `Display` adds.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Returns the id of the plugin that failed or denied the operation, if there is one.
    pub fn plugin(&self) -> Option<&str> {
        self.0.plugin.as_deref()
    }

    /// Returns the position in the plugin's source as `file:line:column`, if it is known.
    pub fn location(&self) -> Option<&str> {
        self.0.location.as_deref()
    }

    /// Returns the structured data attached to the failure, such as a denying hook's metadata.
    pub fn data(&self) -> Option<&Value> {
        self.0.data.as_ref()
    }

    /// Returns `false` if the call never started, so that a retry cannot repeat a side effect.
    pub fn may_have_run(&self) -> bool {
        self.0.may_have_run
    }

    /// Returns `true` if the operation was denied. That includes a fail-closed hook or a required
    /// plugin that failed to respond, in which case [`Error::kind`] is the kind of that failure.
    pub fn is_denial(&self) -> bool {
        self.0.is_denial
    }

    pub(crate) fn with_plugin_id(mut self, plugin: &str) -> Self {
        self.0.plugin = Some(plugin.to_owned());
        self
    }

    pub(crate) fn with_location(mut self, location: Option<String>) -> Self {
        self.0.location = location;
        self
    }

    pub(crate) fn with_data(mut self, data: Option<Value>) -> Self {
        self.0.data = data;
        self
    }

    pub(crate) fn with_message(mut self, message: String) -> Self {
        self.0.message = message;
        self
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub(crate) fn with_may_have_run(mut self, may_have_run: bool) -> Self {
        self.0.may_have_run = may_have_run;
        self
    }

    /// Marks the failure of a fail-closed hook: the guarded operation is denied, and has not started.
    pub(crate) fn into_denial(mut self) -> Self {
        self.0.is_denial = true;
        self.with_may_have_run(false)
    }

    /// Puts `context` in front of the message.
    pub(crate) fn context(self, context: impl fmt::Display) -> Self {
        let message = format!("{context}: {}", self.0.message);
        self.with_message(message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())?;
        self.location().map_or(Ok(()), |location| write!(f, " (at {location})"))
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

/// Serializes as the line protocol's `{"code", "message", "plugin"}`.
impl Serialize for Error {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::json!({"code": self.kind(), "message": self.to_string(), "plugin": self.plugin()})
            .serialize(serializer)
    }
}

/// Returns a function that converts the I/O error of `action` on `path`, for `map_err`.
pub(crate) fn describe_io_error(action: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| {
        let mut error = Error::new(ErrorKind::Io, format!("cannot {action} {}: {source}", path.display()));
        error.0.source = Some(Arc::new(source));
        error
    }
}

/// Makes an [`Error`] from the name of a kind and a format string.
macro_rules! error {
    ($kind:ident, $($format:tt)+) => {
        $crate::util::error::Error::new($crate::util::error::ErrorKind::$kind, format!($($format)+))
    };
}

/// Returns early with [`error!`].
macro_rules! bail {
    ($($arguments:tt)+) => {
        return Err($crate::util::error::error!($($arguments)+).into())
    };
}

pub(crate) use {bail, error};
