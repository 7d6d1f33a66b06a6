//! A soak test that fails if the engine leaks memory, threads, descriptors or processes. It reads `/proc`, so
//! it needs Linux.
//!
//! `cargo bench --bench soak -- [SCALE] [process]`, where a scale of 0.1 does a tenth of the work.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fmt, fs};

use futures_util::future::join_all;
use isoplug::{CallContext, Engine, ErrorKind, Isolation, Limits, Load, Result, Scope, Trust, Worker};
use serde_json::json;

/// The growth in resident size that is allowed for the allocator's pools. At full scale, a leak of 16 KiB per
/// cycle exceeds it.
const MEMORY_SLACK_KIB: u64 = 12 << 10;

const SETUP: &str = "
    const tool = (name, execute) =>
      ctx.tools.register({ name, description: name, parameters: { type: 'object' }, execute });
    globalThis.state = Array.from({ length: 2000 }, (_, n) => ({ n }));
    setInterval(() => {}, 3.6e6);
    tool('echo', ({ n }, _, result) => result.attachResult(n));
    tool('later', ({ n }, _, result) => (result.attachResult(n), new Promise((done) => setImmediate(done))));
    tool('throw', ({ n }, _, result) => { result.attachResult(n); throw new Error(n) });
    tool('crash', () => new Promise(() => Promise.reject(new Error('crash'))));
    tool('spin', () => { for (;;); });
    if (ctx.pluginId.startsWith('mixed')) {
      const sign = (input, output) => { output.headers[ctx.pluginId] = input.n };
      ctx.hooks.on('chat.headers', sign, { failureMode: 'closed' });
    }";

struct Soak {
    engine: Engine,
    directory: tempfile::TempDir,
    scale: f64,
}

fn main() -> ExitCode {
    let worker = Worker::this_program();
    let (mut scale, mut isolation) = (1.0, Isolation::Thread);
    for argument in std::env::args().skip(1).filter(|argument| argument != "--bench") {
        match (argument.as_str(), argument.parse()) {
            ("process", _) => isolation = Isolation::Process(worker.clone()),
            (_, Ok(number)) if number > 0.0 => scale = number,
            _ => {
                eprintln!("usage: soak [SCALE] [process]");
                return ExitCode::from(2);
            }
        }
    }
    let mut limits = Limits::default().with_timeout(Duration::from_secs(120));
    (limits.crashes, limits.backoff) = (usize::MAX, Duration::ZERO);
    limits.cleanup = Limits::default().cleanup;
    let directory = tempfile::tempdir().expect("a temporary directory");
    let builder = Engine::builder().home(directory.path().join("home")).limits(limits).isolation(isolation);
    let soak = Soak { engine: builder.build().expect("an engine"), directory, scale };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    match runtime.block_on(soak.run()) {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => eprintln!("resource usage grew"),
        Err(error) => eprintln!("{error}"),
    }
    ExitCode::FAILURE
}

impl Soak {
    async fn run(&self) -> Result<bool> {
        let is_flat = self.check_respawns().await? & self.check_load_cycles().await?;
        self.run_mixed_calls().await?;
        self.measure_beside_busy_loop().await?;
        self.load_many_plugins().await?;
        Ok(is_flat)
    }

    fn scale_count(&self, full_count: usize) -> usize {
        (full_count as f64 * self.scale).ceil() as usize
    }

    fn create_load(&self, id: &str) -> Load {
        let path = self.directory.path().join(format!("{id}.mjs"));
        fs::write(&path, format!("export default {{ id: '{id}', setup(ctx) {{ {SETUP} }} }}"))
            .expect("a file");
        Load::new(path, Trust::Declared)
    }

    async fn load_plugins(&self, ids: &[String]) -> Result<()> {
        self.engine
            .load_all(ids.iter().map(|id| self.create_load(id)))
            .await
            .into_iter()
            .try_for_each(|item| item.map(drop))
    }

    async fn unload_plugins(&self) -> Result<()> {
        for plugin in self.engine.plugins() {
            self.engine.unload(&plugin.id).await?;
        }
        Ok(())
    }

    async fn check_respawns(&self) -> Result<bool> {
        self.load_plugins(&["crasher".into()]).await?;
        let is_flat = self.check_for_leaks("respawns", async || {
            let crash = self.engine.call_tool("crasher-crash", json!({})).await;
            assert_eq!(crash.err().map(|error| error.kind()), Some(ErrorKind::Crashed));
            call_echo(&self.engine, "crasher").await
        });
        let is_flat = is_flat.await?;
        self.engine.unload("crasher").await.map(|()| is_flat)
    }

    async fn check_load_cycles(&self) -> Result<bool> {
        let cycle = async || {
            self.load_plugins(&["guest".into()]).await?;
            call_echo(&self.engine, "guest").await?;
            self.engine.unload("guest").await
        };
        self.check_for_leaks("load and unload cycles", cycle).await
    }

    /// Compares the resource usage after a warm-up with the usage after 1,000 more runs of `cycle`. Returns
    /// `true` if it has not grown.
    async fn check_for_leaks(&self, label: &str, cycle: impl AsyncFn() -> Result<()>) -> Result<bool> {
        let measure_after = async |cycles| -> Result<ResourceUsage> {
            for _ in 0..cycles {
                cycle().await?;
            }
            Ok(ResourceUsage::sample_when_idle().await)
        };
        let cycles = self.scale_count(1000);
        let (before, after) = (measure_after(cycles / 10 + 10).await?, measure_after(cycles).await?);
        let is_flat = after.kibibytes <= before.kibibytes + MEMORY_SLACK_KIB
            && after.threads <= before.threads
            && after.descriptors <= before.descriptors
            && after.children <= before.children;
        println!(
            "{cycles} {label}: {}\n  before  {before}\n  after   {after}",
            if is_flat { "flat" } else { "NOT FLAT" }
        );
        Ok(is_flat)
    }

    async fn load_many_plugins(&self) -> Result<()> {
        let ids: Vec<_> = (0..self.scale_count(1000)).map(|number| format!("p{number}")).collect();
        let (before, start) = (ResourceUsage::sample_when_idle().await, Instant::now());
        self.load_plugins(&ids).await?;
        join_all(ids.iter().map(|id| call_echo(&self.engine, id)))
            .await
            .into_iter()
            .collect::<Result<()>>()?;
        println!("{} plugins at once: all loaded and answered in {:.1?}", ids.len(), start.elapsed());
        println!("  before  {before}\n  running {}", ResourceUsage::sample_when_idle().await);
        self.engine.shutdown().await;
        println!("  after   {}", ResourceUsage::sample_when_idle().await);
        // V8 pools freed pages for other isolates, and releases them within two of its 8 s intervals.
        tokio::time::sleep(Duration::from_secs(20)).await;
        println!("  later   {}", ResourceUsage::sample_when_idle().await);
        Ok(())
    }

    async fn run_mixed_calls(&self) -> Result<()> {
        const CALLER_COUNT: usize = 32;
        let ids = [0, 1, 2, 3].map(|number| format!("mixed{number}"));
        self.load_plugins(&ids).await?;
        let (calls_per_caller, start) = (self.scale_count(1_000_000).div_ceil(CALLER_COUNT), Instant::now());
        let callers = (0..CALLER_COUNT).map(async |caller| {
            let mut random = fastrand::Rng::with_seed(caller as u64);
            let mut crash_count = 0;
            for number in caller * calls_per_caller..(caller + 1) * calls_per_caller {
                let id = &ids[random.usize(..ids.len())];
                match self.run_mixed_call(id, number.to_string(), random.u32(..2000)).await {
                    Err(error) if error.kind() == ErrorKind::Crashed => crash_count += 1,
                    outcome => outcome?,
                }
            }
            Ok(crash_count)
        });
        let crash_count = join_all(callers).await.into_iter().sum::<Result<usize>>()?;
        let restart_count: u64 = self.engine.plugins().iter().map(|plugin| plugin.restarts).sum();
        println!(
            "{} mixed calls in {:.1?}: one reply each, none run twice",
            calls_per_caller * CALLER_COUNT,
            start.elapsed()
        );
        println!("  {restart_count} kills failed {crash_count} of them");
        self.unload_plugins().await
    }

    /// Makes the call that `selector` (0..2000) chooses, and checks that the reply matches `n`. A call that
    /// gets no reply fails at its deadline.
    async fn run_mixed_call(&self, id: &str, n: String, selector: u32) -> Result<()> {
        let tool = match selector {
            0 => "crash",
            1..200 => {
                let output = self.engine.run_hook_json("chat.headers", json!({"n": n}), json!({})).await?;
                assert_eq!(output["headers"][id], n);
                return Ok(());
            }
            200..400 => "throw",
            400..800 => "later",
            _ => "echo",
        };
        // Each run of a tool reports progress once.
        let run_count = Arc::new(AtomicU32::new(0));
        let progress_count = run_count.clone();
        let scope = self
            .engine
            .with(CallContext::new().on_progress(move |_| _ = progress_count.fetch_add(1, Relaxed)));
        let outcome = scope.call_tool(&format!("{id}-{tool}"), json!({"n": n})).await;
        assert!(run_count.load(Relaxed) <= 1, "call {n} ran twice");
        let text = match outcome {
            Err(error) if error.kind() == ErrorKind::Threw => error.message().to_owned(),
            outcome => outcome?.text,
        };
        assert_eq!((text, run_count.load(Relaxed)), (n, 1));
        Ok(())
    }

    async fn measure_beside_busy_loop(&self) -> Result<()> {
        self.load_plugins(&["healthy".into(), "spinning".into()]).await?;
        let measure = async |label| -> Result<()> {
            let mut times = Vec::new();
            for _ in 0..self.scale_count(100_000) {
                let start = Instant::now();
                call_echo(&self.engine, "healthy").await?;
                times.push(start.elapsed());
            }
            times.sort();
            println!(
                "  {label} p50 {:.1?}, p99 {:.1?}",
                times[times.len() / 2],
                times[times.len() * 99 / 100]
            );
            Ok(())
        };
        println!("a healthy plugin's calls:");
        measure("alone:                      ").await?;
        tokio::select! {
            biased;
            result = self.engine.call_tool("spinning-spin", json!({})) => panic!("the spin ended early: {result:?}"),
            measured = measure("beside a spinning neighbour:") => measured?,
        }
        self.unload_plugins().await
    }
}

async fn call_echo(scope: &Scope, id: &str) -> Result<()> {
    assert_eq!(scope.call_tool(&format!("{id}-echo"), json!({"n": "1"})).await?.text, "1");
    Ok(())
}

/// The resource usage of this process.
struct ResourceUsage {
    kibibytes: u64,
    threads: usize,
    descriptors: usize,
    children: usize,
}

impl ResourceUsage {
    /// Samples for 500 ms, and takes the minimum thread count to exclude threads that are starting or
    /// exiting.
    async fn sample_when_idle() -> Self {
        let mut usage = Self::sample();
        for _ in 0..10 {
            tokio::time::sleep(Duration::from_millis(50)).await;
            let now = Self::sample();
            usage = Self { threads: usage.threads.min(now.threads), ..now };
        }
        usage
    }

    fn sample() -> Self {
        let list = |directory| {
            fs::read_dir(directory).expect("Linux's /proc").filter_map(|entry| Some(entry.ok()?.path()))
        };
        let status = |directory: PathBuf| fs::read_to_string(directory.join("status")).unwrap_or_default();
        let own_status = status("/proc/self".into());
        let resident =
            own_status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next());
        let parent = format!("\nPPid:\t{}\n", std::process::id());
        Self {
            kibibytes: resident.and_then(|size| size.parse().ok()).expect("VmRSS"),
            // Tokio's blocking pool grows and shrinks by itself, so its threads are excluded.
            threads: list("/proc/self/task")
                .map(status)
                .filter(|item| !item.contains("isoplug-engine-"))
                .count(),
            descriptors: list("/proc/self/fd").count(),
            children: list("/proc").map(status).filter(|item| item.contains(&parent)).count(),
        }
    }
}

impl fmt::Display for ResourceUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kibibytes, threads, descriptors, children } = self;
        let mebibytes = *kibibytes as f64 / 1024.0;
        write!(
            f,
            "{mebibytes:.1} MiB, {threads} threads, {descriptors} descriptors, {children} child processes"
        )
    }
}
