//! The event loop: alternates between the engine's messages and the plugin's timers and I/O.

use std::borrow::Cow;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use deno_core::JsRuntime;
use isoplug_ops::Budget;

use super::execution_monitor::ExecutionMonitor;
use super::inbox::{Batch, QueuedMessage};
use super::inspector::{Inspector, InspectorReceiver};
use super::state::{EntryPoints, MIN_ENTRY_TIMEOUT};
use super::{IsolateState, memory, v8_util};
use crate::protocol::host::Host;
use crate::protocol::messages::{
    BootstrapOptions, CallId, CallTarget, FromPlugin, Request, ToPlugin, WireError,
};
use crate::util::adaptive_spin::AdaptiveSpin;
use crate::util::error::ErrorKind;
use crate::util::time::Timestamp;

/// After this long, the rest of a batch waits for the next iteration, so that started calls can proceed.
const MAX_BATCH_DURATION: Duration = Duration::from_millis(100);

/// A thread that only yields can stay on its caller's core while another core is idle. The scheduler
/// migrates it when it wakes, so it sleeps at least this often, even in a burst of calls.
const MAX_AWAKE_DURATION: Duration = Duration::from_millis(2);

pub struct EventLoop<'a> {
    runtime: &'a mut JsRuntime,
    context: v8::Global<v8::Context>,
    state: Rc<IsolateState>,
    monitor: &'a ExecutionMonitor,
    batch: Batch,
    spin: AdaptiveSpin,
    /// Since when polling has kept the thread from sleeping.
    awake_since: Option<Timestamp>,
    /// The calls whose remaining time the host has asked for.
    timeout_checks: Vec<CallId>,
    heap_check: memory::HeapCheck,
    /// Code is cached once `setup` has run, so that the functions it used are included.
    is_activated: bool,
    inspector: Option<Rc<Inspector>>,
}

impl<'a> EventLoop<'a> {
    pub fn new(
        runtime: &'a mut JsRuntime,
        entry_points: EntryPoints,
        options: BootstrapOptions,
        host: Arc<dyn Host>,
        monitor: &'a ExecutionMonitor,
        budget: Arc<Budget>,
    ) -> Self {
        let state = Rc::new(IsolateState::new(entry_points, options, host, monitor, budget));
        runtime.op_state().borrow_mut().put(state.sandbox.clone());
        runtime.v8_isolate().set_slot(state.clone());
        memory::install_callbacks(runtime.v8_isolate());
        Self {
            context: runtime.main_context(),
            runtime,
            state,
            monitor,
            batch: Batch::default(),
            spin: AdaptiveSpin::for_calls(),
            awake_since: None,
            timeout_checks: Vec::new(),
            heap_check: memory::HeapCheck::new(),
            is_activated: false,
            inspector: None,
        }
    }

    pub fn enable_inspector(&mut self, receiver: InspectorReceiver) {
        self.state.modules.embed_source_maps();
        v8::scope_with_context!(scope, self.runtime.v8_isolate(), &self.context);
        self.inspector = Some(Inspector::new(scope, receiver, self.state.host.clone()));
    }

    /// Runs until the isolate is terminated.
    pub async fn run(&mut self) {
        poll_fn(|cx| self.run_iteration(cx)).await;
    }

    fn run_iteration(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.batch.messages.is_empty() {
            self.monitor.inbox.take(&mut self.batch);
        }
        if let Some(inspector) = &self.inspector {
            v8::scope_with_context!(scope, self.runtime.v8_isolate(), &self.context);
            self.monitor.enter(Timestamp::now(), self.state.background_timeout(), || {
                inspector.process_messages();
                scope.perform_microtask_checkpoint();
            });
            exclude_debugger_pauses(inspector, self.monitor, &mut self.batch, &self.state);
        }
        let started_at = Timestamp::now();
        let has_batch = !self.batch.messages.is_empty();
        if has_batch {
            self.handle_batch(started_at);
        }
        self.run_timers_and_io(cx);
        if let Some(inspector) = &self.inspector {
            exclude_debugger_pauses(inspector, self.monitor, &mut self.batch, &self.state);
        }
        let now = Timestamp::now();
        self.state.open_calls.borrow_mut().finish_iteration(started_at, now);
        self.answer_timeout_checks(now);
        self.heap_check.run_if_due(self.runtime.v8_isolate(), now);
        if self.monitor.is_terminating() {
            return Poll::Ready(());
        }
        if self.is_activated && self.state.modules.has_more_to_cache() {
            v8::scope_with_context!(scope, self.runtime.v8_isolate(), &self.context);
            self.state.modules.cache_code(scope);
        }
        if !self.batch.messages.is_empty() {
            self.monitor.inbox.wake();
        } else if has_batch && self.state.open_calls.borrow().is_empty() {
            self.spin_for_message(now);
        }
        self.monitor.inbox.wake_on_message(cx.waker());
        Poll::Pending
    }

    fn handle_batch(&mut self, started_at: Timestamp) {
        let Self { state, monitor, batch, .. } = self;
        v8::scope_with_context!(scope, self.runtime.v8_isolate(), &self.context);
        let mut now = started_at;
        while let Some(message) = batch.messages.pop_front().filter(|_| !monitor.is_terminating()) {
            match message {
                QueuedMessage::SmallCall { id, deadline, timeout, target, reply_limit, values } => {
                    let values = values.map(|span| &batch.text[span]);
                    let call = Call { id, deadline, timeout, target, reply_limit, values, long_fields: &[] };
                    call.start(scope, state, monitor, now);
                }
                QueuedMessage::Owned(ToPlugin::Call { id, deadline, timeout, request }) => {
                    let Request { target, input, argument, reply_limit } = request;
                    let (values, long_fields) = ([&*input.json, argument.as_str()], &input.long_fields);
                    let call = Call { id, deadline, timeout, target, reply_limit, values, long_fields };
                    call.start(scope, state, monitor, now);
                }
                QueuedMessage::Owned(ToPlugin::CheckTimeout(id)) => self.timeout_checks.push(id),
                QueuedMessage::Owned(ToPlugin::Cancel(id)) => {
                    monitor.enter(now, state.background_timeout(), || {
                        let id = v8::Number::new(scope, id as f64).into();
                        call_and_run_microtasks(scope, &state.entry_points.cancel, &[id]);
                    })
                }
                QueuedMessage::Owned(ToPlugin::SetPolicy(policy)) => state.sandbox.set_policy(*policy),
                QueuedMessage::Owned(ToPlugin::ReportModules) => {
                    self.is_activated = true;
                    memory::measure_and_report(scope);
                    state.host.receive(FromPlugin::Modules(state.modules.graph()));
                }
                // These are sent through the `InspectorSender`.
                QueuedMessage::Owned(ToPlugin::Inspector(..)) => {}
            }
            if let Some(inspector) = &self.inspector {
                exclude_debugger_pauses(inspector, monitor, batch, state);
            }
            if !batch.messages.is_empty() {
                now = Timestamp::now();
                if now.since(started_at) > MAX_BATCH_DURATION {
                    break;
                }
            }
        }
    }

    /// A call that is not open gets no answer: it has been answered, or its caller's deadline has passed.
    fn answer_timeout_checks(&mut self, now: Timestamp) {
        for id in self.timeout_checks.drain(..) {
            let deadline = self.state.open_calls.borrow().find_deadline(id);
            if let Some(deadline) = deadline {
                self.state.host.receive(FromPlugin::RemainingTime(id, deadline.since(now)));
            }
        }
    }

    fn run_timers_and_io(&mut self, cx: &mut Context<'_>) {
        // A timer or I/O callback may belong to any open call, so the latest of their deadlines applies.
        let now = Timestamp::now();
        let call_timeout = self.state.open_calls.borrow().latest_deadline().since(now);
        self.state.callbacks_started_at.set(now);
        self.state.open_calls.borrow_mut().record_sample(None, now);
        self.monitor.enter(now, call_timeout.max(self.state.background_timeout()), || {
            if let Poll::Ready(Err(error)) = self.runtime.poll_event_loop(cx, Default::default()) {
                self.monitor.terminate(Some(WireError::new(ErrorKind::Crashed, error.to_string())));
            }
        });
    }

    /// Spins briefly for the next message, as one call often follows another within microseconds.
    fn spin_for_message(&mut self, now: Timestamp) {
        let awake_since = self.awake_since.take().unwrap_or(now);
        if now.since(awake_since) > MAX_AWAKE_DURATION && !self.monitor.inbox.has_messages() {
            return;
        }
        let Some(until) = self.spin.start_spin(now) else { return };
        while !self.monitor.inbox.has_messages() {
            if Timestamp::now() >= until {
                return self.spin.record_miss();
            }
            // Yielding, not spinning, leaves the core to any thread that has work.
            std::thread::yield_now();
        }
        self.spin.record_hit();
        self.awake_since = Some(awake_since);
    }
}

/// Extends the deadlines of open and queued calls by the time for which a debugger paused the thread.
fn exclude_debugger_pauses(
    inspector: &Inspector,
    monitor: &ExecutionMonitor,
    batch: &mut Batch,
    state: &IsolateState,
) {
    let pause = inspector.take_paused_time();
    if pause.is_zero() {
        return;
    }
    state.open_calls.borrow_mut().postpone(pause);
    batch.postpone(pause);
    monitor.inbox.postpone(pause);
}

/// A call whose JSON is borrowed from a batch or from a message.
struct Call<'a> {
    id: CallId,
    deadline: Timestamp,
    timeout: Duration,
    target: CallTarget,
    reply_limit: usize,
    values: [&'a str; 2],
    long_fields: &'a [(String, String)],
}

impl Call<'_> {
    /// Runs the call until it first yields, unless its caller's deadline has passed.
    fn start(
        self,
        scope: &mut v8::PinScope,
        state: &IsolateState,
        monitor: &ExecutionMonitor,
        now: Timestamp,
    ) {
        if self.deadline <= now {
            return;
        }
        let id = self.id;
        state.open_calls.borrow_mut().insert(id, now, self.timeout);
        monitor.mark_call_started(id);
        monitor.enter(now, self.timeout.max(MIN_ENTRY_TIMEOUT), || dispatch_call(scope, state, self));
        state.open_calls.borrow_mut().mark_yielded(id);
    }
}

fn dispatch_call(scope: &mut v8::PinScope, state: &IsolateState, call: Call<'_>) {
    v8::scope!(scope, scope);
    let fixed_arguments = [
        v8::Number::new(scope, call.id as f64).into(),
        match call.target {
            CallTarget::Builtin(callback) => v8_util::create_string(scope, callback.name()),
            CallTarget::Registered(callback) => v8::Integer::new_from_unsigned(scope, callback.0).into(),
        },
        v8::Number::new(scope, call.reply_limit as f64).into(),
        v8_util::create_string(scope, call.values[0]),
        create_string_if_changed(scope, &mut state.last_extra.borrow_mut(), call.values[1]),
    ];
    let mut arguments = Cow::Borrowed(&fixed_arguments[..]);
    for (key, value) in call.long_fields {
        arguments.to_mut().extend([v8_util::create_string(scope, key), v8_util::create_string(scope, value)]);
    }
    call_and_run_microtasks(scope, &state.entry_points.dispatch, &arguments);
}

/// Converts `text`, or returns `undefined` if it equals `last`, which JavaScript has cached.
fn create_string_if_changed<'s>(
    scope: &v8::PinScope<'s, '_>,
    last: &mut Option<String>,
    text: &str,
) -> v8_util::Value<'s> {
    const MAX_CACHED_BYTES: usize = 512;
    if last.as_deref() == Some(text) {
        return v8::undefined(scope).into();
    }
    *last = (text.len() <= MAX_CACHED_BYTES).then(|| text.to_owned());
    v8_util::create_string(scope, text)
}

/// Calls an entry point, then runs the microtasks that it queued.
fn call_and_run_microtasks(
    scope: &mut v8::PinScope,
    function: &v8::Global<v8::Function>,
    arguments: &[v8::Local<v8::Value>],
) {
    v8::tc_scope!(scope, scope);
    if v8_util::call_function(scope, function, arguments).is_some() {
        scope.perform_microtask_checkpoint();
    } else {
        // Entry points catch what plugin code throws, so the engine's own JavaScript is damaged.
        let message = "the plugin broke the built-in objects that the engine's JavaScript needs";
        super::execution_monitor::with_current(|monitor| {
            monitor.terminate(Some(WireError::new(ErrorKind::Crashed, message)))
        });
    }
}
