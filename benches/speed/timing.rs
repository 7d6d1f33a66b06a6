//! Times work as `peers/worker-host.mjs` does.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cpu_time::ProcessTime;

use crate::Metrics;

/// The pause between two activations.
pub const ACTIVATION_INTERVAL: Duration = Duration::from_millis(20);
/// The pause between two calls, long enough for the plugin's thread to sleep.
pub const IDLE_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Timings {
    pub metrics: Metrics,
}

impl Timings {
    /// Records the median, the 99th percentile and the mean CPU time of `work`, which does `operation_count`
    /// operations, in the unit that ends `key`. The CPU time includes `between`.
    pub async fn time_with<T>(
        &mut self,
        (key, run_count, operation_count): (&str, usize, u32),
        mut work: impl AsyncFnMut() -> Result<T>,
        mut between: impl AsyncFnMut(T) -> Result<()>,
    ) -> Result<()> {
        let (mut times, cpu) = (Vec::with_capacity(run_count), ProcessTime::now());
        for _ in 0..run_count {
            let start = Instant::now();
            let result = work().await.context(key.to_owned())?;
            times.push(start.elapsed());
            between(result).await?;
        }
        let cpu = cpu.elapsed() / run_count as u32;
        times.sort();
        let scale = if key.ends_with("_us") { 1e6 } else { 1e3 } / f64::from(operation_count);
        for (suffix, time) in
            [("", times[run_count / 2]), ("_p99", times[run_count * 99 / 100]), ("_cpu", cpu)]
        {
            self.metrics.insert(format!("{key}{suffix}"), time.as_secs_f64() * scale);
        }
        Ok(())
    }

    pub async fn time<T>(
        &mut self,
        key: &str,
        run_count: usize,
        work: impl AsyncFnMut() -> Result<T>,
    ) -> Result<()> {
        self.time_with((key, run_count, 1), work, async |_| Ok(())).await
    }
}

/// Returns a `between` callback that sleeps for `duration`.
pub fn pause<T>(duration: Duration) -> impl AsyncFnMut(T) -> Result<()> {
    async move |_| {
        tokio::time::sleep(duration).await;
        Ok(())
    }
}
