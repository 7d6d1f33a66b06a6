//! V8's inspector, for an isolate that can be debugged. Other isolates have none.
//!
//! deno_core's wrapper must be enabled before a warm isolate has its plugin, does not report pauses, and
//! cannot be terminated while paused.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::ffi::c_void;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use deno_core::futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use deno_core::futures::executor::block_on;
use deno_core::url::Url;
use futures_util::{FutureExt, StreamExt};
use v8::inspector::{StringBuffer, StringView, V8Inspector, V8InspectorSession};
use v8::{UniquePtr, inspector as api};

use super::execution_monitor::{self, ExecutionMonitor};
use super::v8_util;
use crate::protocol::host::Host;
use crate::protocol::messages::{FromInspector, FromPlugin, SessionId, Start, ToInspector};
use crate::util::time::Timestamp;

const CONTEXT_GROUP: i32 = 1;

/// Sends messages to an isolate's inspector. It bypasses the inbox, which is not read while the plugin is
/// paused.
pub struct InspectorSender(UnboundedSender<(SessionId, ToInspector)>);

/// The receiving end of an [`InspectorSender`].
pub struct InspectorReceiver {
    messages: UnboundedReceiver<(SessionId, ToInspector)>,
    start: Start,
}

pub fn create_channel(start: Start) -> (InspectorSender, InspectorReceiver) {
    let (sender, messages) = mpsc::unbounded();
    (InspectorSender(sender), InspectorReceiver { messages, start })
}

impl InspectorSender {
    /// Delivers `message` whether the isolate is idle, paused or running.
    pub fn send(&self, monitor: &ExecutionMonitor, session: SessionId, message: ToInspector) {
        if self.0.unbounded_send((session, message)).is_ok() {
            monitor.request_interrupt(handle_interrupt);
            monitor.inbox.wake();
        }
    }
}

/// Drop it before its isolate.
pub struct Inspector {
    /// Declared before `v8`, which must outlive the sessions.
    sessions: RefCell<HashMap<SessionId, Rc<V8InspectorSession>>>,
    v8: OnceCell<V8Inspector>,
    context: v8::Global<v8::Context>,
    isolate: v8::UnsafeRawIsolatePtr,
    host: Arc<dyn Host>,
    messages: RefCell<UnboundedReceiver<(SessionId, ToInspector)>>,
    is_dispatching: Cell<bool>,
    is_at_breakpoint: Cell<bool>,
    awaits_debugger: Cell<bool>,
    /// Set while the thread is paused. A breakpoint in an evaluated expression can pause it again.
    is_paused: Cell<bool>,
    paused_time: Cell<Duration>,
}

impl Inspector {
    pub fn new(
        scope: &mut v8::PinScope,
        InspectorReceiver { messages, start }: InspectorReceiver,
        host: Arc<dyn Host>,
    ) -> Rc<Self> {
        let context = scope.get_current_context();
        let inspector = Rc::new(Self {
            sessions: RefCell::default(),
            v8: OnceCell::new(),
            context: v8::Global::new(scope, context),
            // SAFETY: the pointer is used only in V8's callbacks, while the isolate lives.
            isolate: unsafe { scope.as_raw_isolate_ptr() },
            host,
            messages: messages.into(),
            is_dispatching: false.into(),
            is_at_breakpoint: false.into(),
            awaits_debugger: (start == Start::WhenAttached).into(),
            is_paused: false.into(),
            paused_time: Cell::default(),
        });
        // `js/web/console.js` checks for this symbol, and V8 loads that module in `context_created`.
        let marker = v8::Symbol::for_key(scope, v8_util::create_string(scope, "isoplug.inspected").cast());
        context.global(scope).set(scope, marker.into(), marker.into());
        scope.set_slot(Rc::downgrade(&inspector));
        let client = api::V8InspectorClient::new(Box::new(Client(Rc::downgrade(&inspector))));
        let name = b"plugin".as_slice();
        let aux_data = br#"{"isDefault":true}"#.as_slice();
        let v8 = inspector.v8.get_or_init(|| V8Inspector::create(scope, client));
        v8.context_created(context, CONTEXT_GROUP, name.into(), aux_data.into());
        inspector
    }

    /// Waits for a debugger if the plugin is configured to, and handles the queued messages.
    pub fn process_messages(&self) {
        self.pause_while(&self.awaits_debugger);
        let next = || self.messages.borrow_mut().next().now_or_never().flatten();
        while let Some((session, message)) = next() {
            self.handle_message(session, message);
        }
    }

    /// Returns the time for which the plugin was paused since the last call.
    pub fn take_paused_time(&self) -> Duration {
        self.paused_time.take()
    }

    /// Handles only debugger messages, with the deadline paused, until `condition` is false or the isolate
    /// terminates.
    fn pause_while(&self, condition: &Cell<bool>) {
        let process_messages = |monitor: &ExecutionMonitor| {
            let next =
                || block_on(monitor.termination.run_until_cancelled(self.messages.borrow_mut().next()));
            while condition.get()
                && let Some((session, message)) = next().flatten()
            {
                self.handle_message(session, message);
            }
        };
        if !condition.get() {
            return;
        } else if self.is_paused.replace(true) {
            execution_monitor::with_current(process_messages);
            return;
        }
        let paused_at = Timestamp::now();
        self.host.receive(FromPlugin::Inspector(FromInspector::Paused));
        execution_monitor::with_current(|monitor| monitor.with_deadline_paused(|| process_messages(monitor)));
        self.host.receive(FromPlugin::Inspector(FromInspector::Resumed));
        self.paused_time.update(|earlier| earlier + Timestamp::now().since(paused_at));
        self.is_paused.set(false);
    }

    fn handle_message(&self, id: SessionId, message: ToInspector) {
        match message {
            ToInspector::Attach => {
                let channel = api::Channel::new(Box::new(Channel { session: id, host: self.host.clone() }));
                let trust = api::V8InspectorClientTrustLevel::FullyTrusted;
                if let Some(v8) = self.v8.get() {
                    let session = v8.connect(CONTEXT_GROUP, channel, StringView::empty(), trust);
                    self.sessions.borrow_mut().insert(id, Rc::new(session));
                }
            }
            ToInspector::Command(json) => self.dispatch_command(id, &json),
            ToInspector::Detach => {
                // Dropping the session would not resume yet if one of its own commands is paused.
                self.dispatch_command(id, r#"{"id":0,"method":"Debugger.disable"}"#);
                let detached = self.sessions.borrow_mut().remove(&id);
                drop(detached);
            }
        }
    }

    fn dispatch_command(&self, id: SessionId, json: &str) {
        let Some(session) = self.sessions.borrow().get(&id).cloned() else { return };
        let was_dispatching = self.is_dispatching.replace(true);
        session.dispatch_protocol_message(json.encode_utf16().collect::<Vec<_>>().as_slice().into());
        self.is_dispatching.set(was_dispatching);
    }
}

/// A V8 interrupt callback, through which a debugger can pause code that does not yield.
unsafe extern "C" fn handle_interrupt(isolate: v8::UnsafeRawIsolatePtr, _: *mut c_void) {
    // SAFETY: V8 calls this on the isolate's thread while the isolate lives.
    let isolate = unsafe { v8::Isolate::from_raw_isolate_ptr(isolate) };
    let inspector = isolate.get_slot::<Weak<Inspector>>().and_then(Weak::upgrade);
    // A command must not overtake the one whose code is running.
    if let Some(inspector) = inspector.filter(|inspector| !inspector.is_dispatching.get()) {
        isoplug_ops::catch_panic(|| inspector.process_messages());
    }
}

struct Client(Weak<Inspector>);

impl api::V8InspectorClientImpl for Client {
    fn run_message_loop_on_pause(&self, _: i32) {
        if let Some(inspector) = self.0.upgrade() {
            inspector.is_at_breakpoint.set(true);
            isoplug_ops::catch_panic(|| inspector.pause_while(&inspector.is_at_breakpoint));
        }
    }

    fn quit_message_loop_on_pause(&self) {
        if let Some(inspector) = self.0.upgrade() {
            inspector.is_at_breakpoint.set(false);
        }
    }

    fn run_if_waiting_for_debugger(&self, _: i32) {
        if let Some(inspector) = self.0.upgrade() {
            inspector.awaits_debugger.set(false);
        }
    }

    fn ensure_default_context_in_group(&self, _: i32) -> Option<v8::Local<'_, v8::Context>> {
        let inspector = self.0.upgrade()?;
        // SAFETY: V8 calls this on the isolate's thread while the isolate lives.
        let mut isolate = unsafe { v8::Isolate::from_raw_isolate_ptr(inspector.isolate) };
        v8::callback_scope!(unsafe scope, &mut isolate);
        // SAFETY: a callback scope opens no handle scope, so the handle lives in that of V8's caller.
        Some(unsafe { v8::Local::new(scope, &inspector.context).extend_lifetime_unchecked() })
    }

    /// CommonJS modules are named by path, and debuggers set breakpoints by URL.
    fn resource_name_to_url(&self, name: &StringView) -> Option<UniquePtr<StringBuffer>> {
        let url = Url::from_file_path(name.to_string()).ok()?;
        Some(StringBuffer::create(url.as_str().as_bytes().into()))
    }
}

struct Channel {
    session: SessionId,
    host: Arc<dyn Host>,
}

impl api::ChannelImpl for Channel {
    fn send_response(&self, _: i32, message: UniquePtr<StringBuffer>) {
        self.send_notification(message);
    }

    fn send_notification(&self, message: UniquePtr<StringBuffer>) {
        let json = message.as_ref().map(|message| message.string().to_string()).unwrap_or_default();
        self.host.receive(FromPlugin::Inspector(FromInspector::Message(self.session, json)));
    }

    fn flush_protocol_notifications(&self) {}
}
