//! Queues concurrent requests by their target, so that a plugin that hangs delays only its own requests.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use isoplug::{Error, ErrorKind};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

/// Running and waiting requests in one queue, their parsed bytes, and the requests in all queues.
const MAX_QUEUE_LENGTH: usize = 8192;
const MAX_QUEUE_BYTES: usize = 256 << 20;
const MAX_TOTAL_LENGTH: usize = 65_536;
/// A full queue pauses the reading of requests, until it has finished none for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);

/// What a request waits for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Target {
    Plugin(String),
    /// The kind of request, and the name in it.
    Named(&'static str, String),
}

impl Target {
    /// Both limits are well below a plugin's own limit on pending calls, which several targets may share.
    fn max_running_count(&self) -> usize {
        match self {
            Self::Plugin(_) => 1024,
            Self::Named(..) => 256,
        }
    }
}

#[derive(Default)]
pub struct RequestQueues {
    queues: RefCell<HashMap<Target, Rc<Queue>>>,
    total_length: Cell<usize>,
}

struct Queue {
    running: Semaphore,
    length: Cell<usize>,
    bytes: Cell<usize>,
    last_progress: Cell<Instant>,
}

pub enum Reservation<'a> {
    Granted(Slot<'a>),
    /// The queue is full. Try again when a request finishes, or at this time.
    RetryAt(Instant),
    Rejected(Error),
}

/// One request's entry in its queue, until this is dropped.
pub struct Slot<'a> {
    queues: &'a RequestQueues,
    queue: Rc<Queue>,
    target: Target,
    bytes: usize,
}

impl RequestQueues {
    /// Adds a request that takes `bytes` of memory to the queue of `target`.
    pub fn reserve(&self, target: Target, bytes: usize) -> Reservation<'_> {
        let reject = |message| Reservation::Rejected(Error::new(ErrorKind::LimitExceeded, message));
        if self.total_length.get() >= MAX_TOTAL_LENGTH {
            return reject(format!(
                "{MAX_TOTAL_LENGTH} requests are unanswered; wait for some, or cancel them"
            ));
        }
        let create_queue = || {
            let running = Semaphore::new(target.max_running_count());
            Rc::new(Queue {
                running,
                length: 0.into(),
                bytes: 0.into(),
                last_progress: Instant::now().into(),
            })
        };
        let queue = self.queues.borrow_mut().entry(target.clone()).or_insert_with(create_queue).clone();
        let length = queue.length.get();
        if length >= MAX_QUEUE_LENGTH || length > 0 && queue.bytes.get() + bytes > MAX_QUEUE_BYTES {
            let stall_time = queue.last_progress.get() + STALL_TIMEOUT;
            if Instant::now() < stall_time {
                return Reservation::RetryAt(stall_time);
            }
            return reject(format!(
                "{length} requests for the same target are unanswered; wait for some, or cancel them"
            ));
        }
        queue.length.set(length + 1);
        queue.bytes.update(|total| total + bytes);
        self.total_length.update(|total| total + 1);
        Reservation::Granted(Slot { queues: self, queue, target, bytes })
    }
}

impl Slot<'_> {
    /// Waits until the request may run. Requests start in the order of their first poll.
    pub async fn acquire_permit(&self) -> SemaphorePermit<'_> {
        // A cooperative yield would let a later request overtake this one.
        let permit = tokio::task::coop::unconstrained(self.queue.running.acquire()).await;
        permit.expect("the semaphore is never closed")
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.queue.length.update(|length| length - 1);
        self.queue.bytes.update(|total| total - self.bytes);
        self.queue.last_progress.set(Instant::now());
        self.queues.total_length.update(|total| total - 1);
        if self.queue.length.get() == 0 {
            self.queues.queues.borrow_mut().remove(&self.target);
        }
    }
}
