//! Measures each started call against its timeout, counting only the time that the call could use.

use std::collections::VecDeque;
use std::time::Duration;

use crate::protocol::messages::CallId;
use crate::util::platform;
use crate::util::time::Timestamp;

/// An iteration of the event loop that serves several calls costs each at most this fraction of its
/// timeout. It is not free, so that a call which never settles also times out under constant load.
const SHARED_ITERATION_DIVISOR: u32 = 32;
/// A call that resumed from a timer is charged the timer's delay and the callback's running time, but
/// at least this fraction of its timeout, so that a call which only polls also times out.
const TIMER_ITERATION_DIVISOR: u32 = 1024;
/// Shorter iterations count in full, which keeps the accounting off the path of quick calls.
const MIN_ADJUSTED_ITERATION: Duration = Duration::from_millis(2);
const RUN_QUEUE_SAMPLE_INTERVAL: Duration = Duration::from_millis(100);

struct OpenCall {
    id: CallId,
    timeout: Duration,
    started_at: Timestamp,
    /// When it first yielded.
    yielded_at: Timestamp,
    deadline: Timestamp,
    /// For how long samples have found it running.
    sampled_time: Duration,
    /// The delays and running times of its timer callbacks in the current iteration, if any ran.
    timer_time: Option<Duration>,
}

impl OpenCall {
    /// The most that the current iteration of the event loop may cost the call if it is shared.
    fn max_iteration_charge(&self) -> Duration {
        let max_charge = self.timeout / SHARED_ITERATION_DIVISOR;
        let min_charge = self.timeout / TIMER_ITERATION_DIVISOR;
        self.timer_time.map_or(max_charge, |time| time.clamp(min_charge, max_charge))
    }
}

pub struct OpenCalls {
    /// Sorted by id.
    calls: VecDeque<OpenCall>,
    /// The latest deadline among the calls since there last was none.
    latest_deadline: Timestamp,
    /// How many calls have been open during the current iteration of the event loop.
    iteration_call_count: usize,
    /// The start of the interval that the next sample of the running call stands for.
    call_sampled_at: Timestamp,
    /// The call whose timer callback started last, and when.
    running_timer: Option<(CallId, Timestamp)>,
    /// Whether any call has a `timer_time`.
    has_timer_times: bool,
    run_queue_time: Duration,
    run_queue_sampled_at: Timestamp,
}

impl OpenCalls {
    pub fn new() -> Self {
        Self {
            calls: VecDeque::new(),
            latest_deadline: Timestamp::PAST,
            iteration_call_count: 0,
            call_sampled_at: Timestamp::PAST,
            running_timer: None,
            has_timer_times: false,
            run_queue_time: Duration::ZERO,
            run_queue_sampled_at: Timestamp::PAST,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub fn insert(&mut self, id: CallId, now: Timestamp, timeout: Duration) {
        let deadline = now + timeout;
        self.calls.push_back(OpenCall {
            id,
            timeout,
            started_at: now,
            yielded_at: now,
            deadline,
            sampled_time: Duration::ZERO,
            timer_time: None,
        });
        self.latest_deadline = self.latest_deadline.max(deadline);
        self.iteration_call_count += 1;
        self.call_sampled_at = now;
    }

    /// Records that the call that was inserted last has yielded, unless it has settled.
    pub fn mark_yielded(&mut self, id: CallId) {
        if let Some(call) = self.calls.back_mut().filter(|call| call.id == id) {
            call.yielded_at = Timestamp::now();
        }
    }

    pub fn remove(&mut self, id: CallId) {
        if let Some(index) = self.find_index(id) {
            self.calls.remove(index);
        }
        if self.calls.is_empty() {
            self.latest_deadline = Timestamp::PAST;
        }
    }

    pub fn latest_deadline(&self) -> Timestamp {
        self.latest_deadline
    }

    pub fn find_deadline(&self, id: CallId) -> Option<Timestamp> {
        self.find_index(id).map(|index| self.calls[index].deadline)
    }

    fn find_index(&self, id: CallId) -> Option<usize> {
        self.calls.binary_search_by_key(&id, |call| call.id).ok()
    }

    /// Whether the current iteration of the event loop may serve more than one call.
    pub fn is_shared(&self) -> bool {
        self.iteration_call_count > 1
    }

    /// Charges the time since the last sample to the call `id`, and returns until when it may keep running.
    pub fn record_sample(&mut self, id: Option<CallId>, now: Timestamp) -> Option<Timestamp> {
        let interval = now.since(std::mem::replace(&mut self.call_sampled_at, now));
        let index = self.find_index(id?)?;
        let call = &mut self.calls[index];
        call.sampled_time += interval;
        Some(now + call.timeout.checked_sub(call.sampled_time)?)
    }

    /// Records that a timer which the call `id` scheduled with `delay` fires. The time until the next
    /// timer fires, or the iteration ends, counts as that call's running time.
    pub fn start_timer_callback(&mut self, id: CallId, delay: Duration, now: Timestamp) {
        if self.is_shared() {
            self.finish_timer_callback(now);
            self.add_timer_time(id, delay);
            self.running_timer = Some((id, now));
        }
    }

    fn finish_timer_callback(&mut self, now: Timestamp) {
        if let Some((id, started_at)) = self.running_timer.take() {
            self.add_timer_time(id, now.since(started_at));
        }
    }

    fn add_timer_time(&mut self, id: CallId, time: Duration) {
        if let Some(index) = self.find_index(id) {
            *self.calls[index].timer_time.get_or_insert_default() += time;
            self.has_timer_times = true;
        }
    }

    pub fn postpone(&mut self, delay: Duration) {
        self.extend_deadlines(|_| delay);
    }

    /// Extends the deadlines by the time that other calls may have used in the iteration since
    /// `started_at`.
    pub fn finish_iteration(&mut self, started_at: Timestamp, now: Timestamp) {
        self.finish_timer_callback(now);
        let call_count = std::mem::replace(&mut self.iteration_call_count, self.calls.len());
        if call_count > 1 && now.since(started_at) >= MIN_ADJUSTED_ITERATION {
            self.extend_deadlines(|call| {
                let shared_time = now.since(started_at.max(call.yielded_at));
                shared_time.saturating_sub(call.max_iteration_charge())
            });
        }
        if std::mem::take(&mut self.has_timer_times) {
            for call in &mut self.calls {
                call.timer_time = None;
            }
        }
        if !self.calls.is_empty() && now >= self.run_queue_sampled_at + RUN_QUEUE_SAMPLE_INTERVAL {
            self.exclude_run_queue_time(now);
        }
    }

    /// Extends the deadlines by the time for which this thread has waited for a CPU since the last sample.
    fn exclude_run_queue_time(&mut self, now: Timestamp) {
        self.run_queue_sampled_at = now;
        let Some(total) = platform::read_run_queue_time() else { return };
        let delay = total.saturating_sub(std::mem::replace(&mut self.run_queue_time, total));
        self.extend_deadlines(|call| delay.min(now.since(call.started_at)));
    }

    fn extend_deadlines(&mut self, get_delay: impl Fn(&OpenCall) -> Duration) {
        for call in &mut self.calls {
            call.deadline = call.deadline + get_delay(call);
            self.latest_deadline = self.latest_deadline.max(call.deadline);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(1);

    /// Simulates `call_count` calls, of which each of the first `work.len()` resumes from an immediate in
    /// every iteration and runs for its `work`. Returns the time that each has left.
    fn simulate_iterations(call_count: CallId, work: &[Duration], iteration_count: usize) -> Vec<Duration> {
        let mut calls = OpenCalls::new();
        calls.run_queue_sampled_at = Timestamp::after(Duration::from_secs(3600));
        let mut now = Timestamp::now();
        for id in 1..=call_count {
            calls.insert(id, now, TIMEOUT);
        }
        for _ in 0..iteration_count {
            let started_at = now;
            for (id, &running_time) in (1..).zip(work) {
                calls.start_timer_callback(id, Duration::ZERO, now);
                now = now + running_time;
            }
            calls.finish_iteration(started_at, now);
        }
        (1..=call_count).map(|id| calls.find_deadline(id).unwrap().since(now)).collect()
    }

    #[test]
    fn concurrent_calls_are_charged_their_own_running_time() {
        let remaining = simulate_iterations(6, &[Duration::from_millis(8); 6], 50);
        assert_eq!(remaining, [Duration::from_millis(600); 6]);
    }

    #[test]
    fn a_waiting_call_times_out_beside_a_busy_call() {
        assert_eq!(simulate_iterations(2, &[Duration::from_millis(40)], 32)[1], Duration::ZERO);
    }

    #[test]
    fn a_polling_call_times_out_beside_a_busy_call() {
        let work = [Duration::ZERO, Duration::from_millis(40)];
        assert_eq!(simulate_iterations(2, &work, 1025)[0], Duration::ZERO);
    }
}
