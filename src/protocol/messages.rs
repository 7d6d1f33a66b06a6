//! The messages between the engine and a plugin. They are plain data, so they can be sent through a pipe.

use std::sync::Arc;
use std::time::Duration;

use isoplug_ops::grants::{Denial, Policy};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::host_requests::RegistrationId;
use crate::loader::{Bundled, CodeCache, ModuleGraph};
use crate::util::error::{Error, ErrorKind};
use crate::util::limits::Limits;
use crate::util::log::Level;
use crate::util::time::Timestamp;

/// Selects when a debuggable plugin starts to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    /// The plugin starts immediately, without waiting for a debugger.
    AtOnce,
    /// The plugin starts after a debugger has sent `Runtime.runIfWaitingForDebugger`.
    WhenAttached,
}

/// Numbers the calls to one isolate from 1, in the order in which they are queued.
pub type CallId = u64;

/// The maximum size of a UI event in bytes. The event stream buffers many for a slow subscriber,
/// outside the plugin's memory limit.
pub const MAX_UI_EVENT_BYTES: usize = 256 << 10;

/// The numeric handle of a function that a plugin has registered. The function stays in its isolate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Callback(pub u32);

/// A function that every runner provides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BuiltinCallback {
    /// Imports the entry module, and replies with its declaration.
    Import,
    /// Runs the plugin's `setup`, after [`Self::Import`].
    SetUp,
    /// Runs the plugin's clean-up, after [`Self::SetUp`].
    CleanUp,
    /// Runs a static analysis task, which executes no plugin code.
    Analyze,
    /// Calls the backend method that [`CallArgument::Method`] names.
    Invoke,
    /// Notifies the backend that its settings have changed.
    SettingsChanged,
}

impl BuiltinCallback {
    /// The name under which `js/bootstrap/main.js` exposes the function.
    pub fn name(self) -> &'static str {
        match self {
            Self::Import => "import",
            Self::SetUp => "setUp",
            Self::CleanUp => "cleanUp",
            Self::Analyze => "analyze",
            Self::Invoke => "invoke",
            Self::SettingsChanged => "settingsChanged",
        }
    }
}

/// The function that a [`Request`] calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CallTarget {
    Builtin(BuiltinCallback),
    Registered(Callback),
}

impl From<BuiltinCallback> for CallTarget {
    fn from(callback: BuiltinCallback) -> Self {
        Self::Builtin(callback)
    }
}

impl From<Callback> for CallTarget {
    fn from(callback: Callback) -> Self {
        Self::Registered(callback)
    }
}

/// What an isolate needs before any plugin code runs.
#[derive(Serialize, Deserialize)]
pub struct BootstrapOptions {
    pub limits: Limits,
    pub policy: Policy,
    pub code_cache: Option<CodeCache>,
    /// Modules to use in place of what is on disk now, so that a restart runs the same version.
    pub pinned: Arc<ModuleGraph>,
    /// Set if the plugin runs from a bundle. It never contains data that an isolate has reported.
    pub bundled: Option<Arc<Bundled>>,
    pub dev_options: DevOptions,
}

/// The options for testing and debugging a plugin.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct DevOptions {
    /// Whether HTTP requests become [`HostRequest::Http`](super::host_requests::HostRequest::Http), and reach no network.
    pub offline: bool,
    /// Set if debuggers may attach.
    pub debugging: Option<Start>,
}

#[derive(Serialize, Deserialize)]
pub enum ToPlugin {
    Call {
        id: CallId,
        /// When the caller stops waiting. After that the call is not started.
        deadline: Timestamp,
        /// How long the call may take once it has started.
        timeout: Duration,
        request: Request,
    },
    /// Asks for [`FromPlugin::RemainingTime`].
    CheckTimeout(CallId),
    /// The caller no longer waits.
    Cancel(CallId),
    SetPolicy(Box<Policy>),
    /// Asks for [`FromPlugin::Modules`].
    ReportModules,
    Inspector(SessionId, ToInspector),
}

/// Identifies a debugger session of one isolate.
pub type SessionId = u32;

#[derive(Serialize, Deserialize)]
pub enum ToInspector {
    Attach,
    /// JSON of the Chrome DevTools protocol.
    Command(String),
    Detach,
}

#[derive(Serialize, Deserialize)]
pub enum FromInspector {
    /// JSON of the Chrome DevTools protocol.
    Message(SessionId, String),
    Paused,
    Resumed,
}

/// A call of one function in a plugin.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub target: CallTarget,
    pub input: Arc<Input>,
    pub argument: CallArgument,
    /// The maximum size of the reply, in bytes.
    pub reply_limit: usize,
}

impl Request {
    /// Creates a call of `callback` with `input` and no second argument.
    pub fn for_builtin(callback: BuiltinCallback, input: &Value, reply_limit: usize) -> Self {
        let input = Input { json: input.to_string(), long_fields: Vec::new() }.into();
        Self { target: callback.into(), input, argument: CallArgument::None, reply_limit }
    }
}

/// The second argument of a call. The function receives it as an unparsed string.
#[derive(Serialize, Deserialize)]
pub enum CallArgument {
    None,
    /// The call context, as JSON.
    Context(Arc<str>),
    /// The output that a hook callback may edit, as JSON.
    HookOutput(Arc<str>),
    /// The name of the method that [`BuiltinCallback::Invoke`] calls.
    Method(Arc<str>),
}

impl CallArgument {
    pub fn as_str(&self) -> &str {
        match self {
            Self::None => "",
            Self::Context(text) | Self::HookOutput(text) | Self::Method(text) => text,
        }
    }
}

/// JSON text, with its long top-level strings kept apart so that neither side escapes or scans them.
#[derive(Default, Serialize, Deserialize)]
pub struct Input {
    pub json: String,
    pub long_fields: Vec<(String, String)>,
}

#[derive(Serialize, Deserialize)]
pub enum FromPlugin {
    Reply(CallId, Result<Reply, WireError>),
    Progress(CallId, Update),
    /// The remainder of a pending call's timeout, which excludes time in which the call could not run.
    RemainingTime(CallId, Duration),
    Unregister(RegistrationId),
    Log(Level, String),
    Denied(Denial),
    /// An event for a view, as JSON with `sessionId`, `topic` and `data`.
    UiEvent(String),
    /// Bytes in use, on the heap and off it.
    Memory(usize),
    Modules(Arc<ModuleGraph>),
    Inspector(FromInspector),
    /// The isolate is terminating. Calls after `last_started` never ran.
    Crashed {
        error: WireError,
        last_started: CallId,
    },
    /// The last message. If `abandoned`, the thread could not be stopped, and its memory is leaked.
    Exited {
        abandoned: bool,
    },
}

#[derive(Default, Serialize, Deserialize)]
pub struct Reply {
    pub text: Option<String>,
    pub json: Option<String>,
    /// The original `json`, if redaction has changed it. Only hooks that carry credentials read this.
    #[serde(skip)]
    pub unredacted_json: Option<String>,
}

/// A running tool's change to its result.
#[derive(Serialize, Deserialize)]
pub enum Update {
    Append(String),
    Replace(String),
    Json(String),
}

impl Update {
    /// The maximum size in bytes. A larger update still changes the result, but is not reported as progress.
    pub const MAX_BYTES: usize = 64 << 10;
}

/// The serializable error of a failed call or a terminated isolate.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WireError {
    pub kind: ErrorKind,
    pub message: String,
    pub location: Option<String>,
}

impl WireError {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), location: None }
    }

    pub fn result_too_large(limit: usize) -> Self {
        Self::new(ErrorKind::LimitExceeded, format!("the result is larger than the limit of {limit} bytes"))
    }
}

impl From<WireError> for Error {
    fn from(error: WireError) -> Self {
        Error::new(error.kind, error.message).with_location(error.location)
    }
}
