//! Delivers events to subscribers without blocking the sender.
//!
//! Each subscriber has its own backlog, which is bounded separately for each plugin and class of
//! event. A flood therefore evicts only events of its own source.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use parking_lot::{Mutex, RwLock};

use super::{Event, EventKind};
use crate::types::tools::Progress;
use crate::util::json::estimate_value_size;

/// The limit on the events of one [`Source`] in one backlog.
const MAX_SOURCE_EVENT_COUNT: usize = 1024;
/// The limit on the events in one backlog. Past it, the oldest event of any source is evicted.
const MAX_BACKLOG_EVENT_COUNT: usize = 1 << 16;
/// Bytes in one backlog, past which each source keeps only [`MIN_SOURCE_BYTES`] and its newest event.
const MAX_BACKLOG_BYTES: usize = 64 << 20;
const MIN_SOURCE_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct EventBus(Arc<Subscribers>);

#[derive(Default)]
struct Subscribers {
    backlogs: RwLock<Vec<Arc<Mutex<Backlog>>>>,
    /// The length of `backlogs`, which each tool call reads.
    count: AtomicUsize,
}

impl EventBus {
    pub fn subscribe(&self) -> Subscription {
        let backlog = Arc::<Mutex<Backlog>>::default();
        self.0.backlogs.write().push(backlog.clone());
        self.0.count.fetch_add(1, Relaxed);
        Subscription { backlog, subscribers: Arc::downgrade(&self.0) }
    }

    pub fn has_subscribers(&self) -> bool {
        self.0.count.load(Relaxed) > 0
    }

    pub fn send(&self, event: Event) {
        if !self.has_subscribers() {
            return;
        }
        let size = estimate_size(&event.kind);
        let event = Arc::new(event);
        self.update_backlogs(|backlog| backlog.push_event(QueuedEvent { event: event.clone(), size }));
    }

    fn update_backlogs(&self, update: impl Fn(&mut Backlog)) {
        let take_waker = |backlog: &Arc<Mutex<Backlog>>| {
            let mut backlog = backlog.lock();
            update(&mut backlog);
            backlog.waker.take()
        };
        let wakers: Vec<_> = self.0.backlogs.read().iter().filter_map(take_waker).collect();
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl Drop for EventBus {
    fn drop(&mut self) {
        self.update_backlogs(|backlog| backlog.is_closed = true);
    }
}

pub struct Subscription {
    backlog: Arc<Mutex<Backlog>>,
    subscribers: Weak<Subscribers>,
}

impl Subscription {
    /// Yields `None` once the bus is dropped and the backlog is empty.
    pub fn poll_event(&self, context: &mut Context<'_>) -> Poll<Option<Event>> {
        let mut backlog = self.backlog.lock();
        if let count @ 1.. = std::mem::take(&mut backlog.missed_count) {
            return Poll::Ready(Some(Event {
                scope: "".into(),
                plugin: None,
                kind: EventKind::Missed(count),
            }));
        }
        match backlog.pop_oldest() {
            None if !backlog.is_closed => {
                backlog.waker = Some(context.waker().clone());
                Poll::Pending
            }
            event => Poll::Ready(event.map(Arc::unwrap_or_clone)),
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some(subscribers) = self.subscribers.upgrade() {
            subscribers.backlogs.write().retain(|backlog| !Arc::ptr_eq(backlog, &self.backlog));
            subscribers.count.fetch_sub(1, Relaxed);
        }
    }
}

/// A scope, a plugin and a variant of [`EventKind`].
type Source = (Arc<str>, Option<Arc<str>>, std::mem::Discriminant<EventKind>);

fn get_source(event: &Event) -> Source {
    (event.scope.clone(), event.plugin.clone(), std::mem::discriminant(&event.kind))
}

struct QueuedEvent {
    event: Arc<Event>,
    size: usize,
}

#[derive(Default)]
struct SourceQueue {
    /// Keys of [`Backlog::events`], oldest first. It is never empty.
    sequence_numbers: VecDeque<u64>,
    bytes: usize,
}

#[derive(Default)]
struct Backlog {
    events: BTreeMap<u64, QueuedEvent>,
    last_sequence_number: u64,
    sources: HashMap<Source, SourceQueue>,
    bytes: usize,
    missed_count: u64,
    is_closed: bool,
    waker: Option<Waker>,
}

impl Backlog {
    fn push_event(&mut self, queued: QueuedEvent) {
        let source = get_source(&queued.event);
        self.last_sequence_number += 1;
        let queue = self.sources.entry(source.clone()).or_default();
        queue.sequence_numbers.push_back(self.last_sequence_number);
        queue.bytes += queued.size;
        self.bytes += queued.size;
        self.events.insert(self.last_sequence_number, queued);

        while self.is_over_limit(&source) {
            self.evict_event(&source);
        }
        if self.events.len() > MAX_BACKLOG_EVENT_COUNT {
            self.pop_oldest();
            self.missed_count += 1;
        }
    }

    fn is_over_limit(&self, source: &Source) -> bool {
        let SourceQueue { sequence_numbers, bytes } = &self.sources[source];
        sequence_numbers.len() > MAX_SOURCE_EVENT_COUNT
            || sequence_numbers.len() > 1 && *bytes > MIN_SOURCE_BYTES && self.bytes > MAX_BACKLOG_BYTES
    }

    /// Frees one event of `source`. A repeated denial is merged, and otherwise the oldest event is lost.
    fn evict_event(&mut self, source: &Source) {
        if !self.merge_newest_denial(source) {
            self.remove_event(source, VecDeque::pop_front);
            self.missed_count += 1;
        }
    }

    /// Adds the newest event of `source` to the count of an identical earlier denial, if there is one.
    fn merge_newest_denial(&mut self, source: &Source) -> bool {
        let as_denial = |number: &u64| match &self.events[number].event.kind {
            EventKind::Denied(denial) => Some((*number, denial)),
            _ => None,
        };
        let mut denials = self.sources[source].sequence_numbers.iter().rev().map_while(as_denial);
        let Some((_, newest)) = denials.next() else { return false };
        let request = (&newest.action, &newest.resource);
        let Some((number, _)) = denials.find(|(_, earlier)| (&earlier.action, &earlier.resource) == request)
        else {
            return false;
        };
        let repeat_count = newest.count;
        self.remove_event(source, VecDeque::pop_back);
        if let Some(queued) = self.events.get_mut(&number)
            && let EventKind::Denied(earlier) = &mut Arc::make_mut(&mut queued.event).kind
        {
            earlier.count = earlier.count.saturating_add(repeat_count);
        }
        true
    }

    fn pop_oldest(&mut self) -> Option<Arc<Event>> {
        let source = get_source(&self.events.first_key_value()?.1.event);
        self.remove_event(&source, VecDeque::pop_front)
    }

    fn remove_event(
        &mut self,
        source: &Source,
        pop: fn(&mut VecDeque<u64>) -> Option<u64>,
    ) -> Option<Arc<Event>> {
        let queue = self.sources.get_mut(source)?;
        let QueuedEvent { event, size } = self.events.remove(&pop(&mut queue.sequence_numbers)?)?;
        queue.bytes -= size;
        self.bytes -= size;
        if queue.sequence_numbers.is_empty() {
            self.sources.remove(source);
        }
        Some(event)
    }
}

/// Estimates the size in bytes of the fields of an event that a plugin controls.
fn estimate_size(kind: &EventKind) -> usize {
    match kind {
        EventKind::Progress { progress, .. } => match progress {
            Progress::Append(text) | Progress::Replace(text) => text.len(),
            Progress::Data(data) => estimate_value_size(data),
            Progress::Step { message, .. } => message.as_ref().map_or(0, String::len),
        },
        EventKind::Ui { session, topic, data } => session.len() + topic.len() + estimate_value_size(data),
        // `missing_grant` repeats the resource.
        EventKind::Denied(denial) => 2 * denial.resource.len() + denial.remedy.len(),
        EventKind::Crashed(error)
        | EventKind::Failure(error)
        | EventKind::StateChanged { error: Some(error), .. } => error.message().len(),
        EventKind::StateChanged { error: None, .. }
        | EventKind::RegistryChanged
        | EventKind::StoreChanged
        | EventKind::SettingsChanged(_)
        | EventKind::Missed(_) => 0,
    }
}

#[cfg(test)]
mod tests {
    use isoplug_ops::grants::{Denial, DenialCause, Grant};

    use super::*;

    fn send_events(bus: &EventBus, plugin_id: &str, kind: &EventKind, event_count: usize) {
        for _ in 0..event_count {
            bus.send(Event { scope: "default".into(), plugin: Some(plugin_id.into()), kind: kind.clone() });
        }
    }

    fn drain_events(subscription: &Subscription) -> Vec<Event> {
        let mut events = Vec::new();
        while let Poll::Ready(Some(event)) = subscription.poll_event(&mut Context::from_waker(Waker::noop()))
        {
            events.push(event);
        }
        events
    }

    #[test]
    fn overflow_evicts_only_events_of_the_same_source() {
        let bus = EventBus::default();
        let subscription = bus.subscribe();
        send_events(&bus, "first", &EventKind::RegistryChanged, 1);
        send_events(&bus, "second", &EventKind::StoreChanged, 1);
        send_events(&bus, "second", &EventKind::RegistryChanged, MAX_SOURCE_EVENT_COUNT + 6);
        let events = drain_events(&subscription);
        assert!(matches!(events[0].kind, EventKind::Missed(6)));
        assert_eq!(events[1].plugin.as_deref(), Some("first"));
        assert!(matches!(events[2].kind, EventKind::StoreChanged));
        assert_eq!(events.len(), 3 + MAX_SOURCE_EVENT_COUNT);
    }

    #[test]
    fn overflow_merges_repeated_denials() {
        let bus = EventBus::default();
        let subscription = bus.subscribe();
        let denial =
            Denial::new("guard", "approve a call of", "bash", DenialCause::Missing(Grant::Intercept));
        send_events(&bus, "guard", &EventKind::Denied(denial), MAX_SOURCE_EVENT_COUNT + 6);
        let events = drain_events(&subscription);
        assert_eq!(events.len(), MAX_SOURCE_EVENT_COUNT);
        assert!(matches!(&events.last().unwrap().kind, EventKind::Denied(denial) if denial.count == 7));
    }

    #[test]
    fn a_subscription_ends_after_its_backlog_once_the_bus_is_dropped() {
        let bus = EventBus::default();
        drop(bus.subscribe());
        assert!(!bus.has_subscribers());
        let subscription = bus.subscribe();
        send_events(&bus, "first", &EventKind::RegistryChanged, 1);
        drop(bus);
        assert_eq!(drain_events(&subscription).len(), 1);
        assert!(matches!(
            subscription.poll_event(&mut Context::from_waker(Waker::noop())),
            Poll::Ready(None)
        ));
    }
}
