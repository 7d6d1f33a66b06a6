//! Measures isoplug: the workload of `peers/worker-host.mjs` through the public API with default settings,
//! and then the features that only isoplug has.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use isoplug::hooks::{ChatHeaders, ChatRequest, Headers};
use isoplug::{Builder, CallContext, Engine, Isolation, Limits, Load, Scope, Trust, Worker};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::Metrics;
use crate::timing::{ACTIVATION_INTERVAL, IDLE_INTERVAL, Timings, pause};

const ISOPLUG: &str = env!("CARGO_BIN_EXE_isoplug");

#[derive(Deserialize)]
#[expect(dead_code, reason = "the benchmark measures only deserialization")]
struct Row {
    id: u32,
    name: String,
    score: f64,
    ok: bool,
}

struct Bench {
    directory: PathBuf,
    timings: Timings,
}

#[tokio::main]
pub async fn measure_part(directory: &Path, url: &str, part: &str) -> Result<Metrics> {
    let mut bench = Bench { directory: directory.to_owned(), timings: Timings::default() };
    let engine = bench.builder().build()?;
    // The peers start timing after their runtime has initialized, so wait for V8 to initialize here too.
    sleep(10 * ACTIVATION_INTERVAL).await;
    match part {
        "hooks" => bench.measure_hooks(&engine).await?,
        "small" => {
            let no_spare = bench.builder().spare_isolate(false).build()?;
            bench.measure_activation("activate_typescript_ms", &engine, "typescript", false).await?;
            bench.measure_activation("activate_ms", &engine, "header", false).await?;
            bench.measure_activation("activate_no_spare_ms", &no_spare, "header", false).await?;
        }
        "large" => {
            bench.measure_activation("activate_zod_ms", &engine, "zod-tool", false).await?;
            bench.measure_activation("activate_bundle_ms", &engine, "bundle", false).await?;
        }
        "tools" => {
            bench.measure_tools(&engine).await?;
            bench.measure_io(&engine, url).await?;
        }
        _ => {
            let cold_engine = bench.builder().home(directory.join("isoplug-cold")).build()?;
            bench.measure_activation("activate_zod_cold_ms", &cold_engine, "zod-tool", true).await?;
            bench.measure_respawn(&bench.builder().build()?).await?;
            bench.measure_process_isolation().await?;
            bench.measure_cli().await?;
            bench.measure_1000_plugins(&engine).await?;
        }
    }
    Ok(bench.timings.metrics)
}

async fn run_headers_hook(scope: &Scope) -> Result<Headers> {
    let output = Headers { headers: [("accept".into(), "application/json".into())].into() };
    Ok(scope.run_hook::<ChatHeaders>(&ChatRequest::default(), output).await?)
}

fn read_resident_mib() -> Result<f64> {
    Ok(memory_stats::memory_stats().context("no memory metrics")?.physical_mem as f64 / f64::from(1 << 20))
}

impl Bench {
    fn builder(&self) -> Builder {
        Engine::builder().home(self.directory.join("isoplug")).workspace(&self.directory)
    }

    fn to_plugin_path(&self, name: &str) -> PathBuf {
        self.directory.join("plugins").join(name)
    }

    fn create_loads(&self, plugin_count: usize) -> Vec<Load> {
        (0..plugin_count)
            .map(|number| Load::new(self.to_plugin_path(&format!("header-{number}")), Trust::Declared))
            .collect()
    }

    async fn measure_parallel_load(&mut self, key: &str, scope: &Scope, plugin_count: usize) -> Result<()> {
        let loads = self.create_loads(plugin_count);
        let load =
            async || Ok(scope.load_all(loads.clone()).await.into_iter().collect::<Result<Vec<_>, _>>()?);
        self.timings.time(key, 1, load).await
    }

    async fn measure_hooks(&mut self, engine: &Engine) -> Result<()> {
        let before = read_resident_mib()?;
        self.measure_parallel_load("activate_100_ms", &engine.scope("100"), 100).await?;
        sleep(Duration::from_secs(1)).await;
        self.timings.metrics.insert("idle_plugin_mib".into(), (read_resident_mib()? - before) / 100.0);

        let task = |name| engine.scope(name).with(CallContext::new().task("t1"));
        let (none, one, ten) = (task("0"), task("1"), task("10"));
        one.load_all(self.create_loads(1)).await;
        ten.load_all(self.create_loads(10)).await;
        ensure!(run_headers_hook(&one).await?.headers["x-task"] == "t1");
        ensure!(ten.plugins().iter().filter(|plugin| plugin.error.is_none()).count() == 10);
        self.timings.time("hook_burst_us", 10_000, async || run_headers_hook(&one).await).await?;
        self.timings
            .time_with(
                ("hook_after_idle_us", 300, 1),
                async || run_headers_hook(&one).await,
                pause(IDLE_INTERVAL),
            )
            .await?;
        let (mut spawned, task) = (Timings::default(), one.clone());
        let in_task = tokio::spawn(async move {
            spawned
                .time("hook_burst_in_task_us", 10_000, async move || run_headers_hook(&task).await)
                .await?;
            anyhow::Ok(spawned.metrics)
        });
        self.timings.metrics.extend(in_task.await??);
        self.timings.time("hook_chain_10_us", 1000, async || run_headers_hook(&ten).await).await?;
        self.timings.time("hook_no_listener_us", 10_000, async || run_headers_hook(&none).await).await?;
        engine.shutdown().await;
        Ok(())
    }

    async fn measure_activation(
        &mut self,
        key: &str,
        engine: &Engine,
        name: &str,
        is_cold: bool,
    ) -> Result<()> {
        let (path, cache) = (self.to_plugin_path(name), engine.home().join("cache"));
        let load = async || Ok(engine.load(&path, Trust::Declared).await?.id);
        let unload_and_pause = async |id: String| {
            sleep(ACTIVATION_INTERVAL).await;
            engine.unload(&id).await?;
            if is_cold {
                std::fs::remove_dir_all(&cache)?;
            }
            sleep(ACTIVATION_INTERVAL).await;
            Ok(())
        };
        self.timings.time_with((key, 21, 1), load, unload_and_pause).await
    }

    async fn measure_tools(&mut self, engine: &Engine) -> Result<()> {
        engine.load(self.to_plugin_path("zod-tool"), Trust::Declared).await?;
        let echo =
            async |text: &str| Ok::<_, anyhow::Error>(engine.call_tool("echo", json!({"text": text})).await?);
        let mebibyte = "é-text, ".repeat((1 << 20) / 9);
        self.timings.time("tool_burst_us", 10_000, async || echo("hello").await).await?;
        self.timings.time("tool_1mib_us", 200, async || echo(&mebibyte).await).await?;
        ensure!(echo(&mebibyte).await?.text == mebibyte);
        let concurrent_calls = async || try_join_all((0..64).map(|_| echo("hello"))).await;
        self.timings.time_with(("tool_64_in_flight_us", 500, 64), concurrent_calls, async |_| Ok(())).await
    }

    async fn measure_io(&mut self, engine: &Engine, url: &str) -> Result<()> {
        let path = self.to_plugin_path("io").join("index.mjs");
        engine.load(self.to_plugin_path("io"), Trust::Declared).await?;
        let call = async |tool, input| Ok(engine.call_tool(tool, input).await?);
        let rows = async || call("rows", json!({"count": 10_000})).await?.data.context("no rows");
        self.timings.time("tool_10000_rows_ms", 51, async || Ok(rows().await?.parse::<Vec<Row>>()?)).await?;
        self.timings.time("tool_10000_rows_as_value_ms", 51, async || Ok(Value::from(rows().await?))).await?;
        let read = async || call("read", json!({"path": path, "times": 200})).await;
        self.timings.time_with(("read_file_us", 51, 200), read, async |_| Ok(())).await?;
        self.timings.time("fetch_us", 1000, async || call("fetch", json!({"url": url})).await).await?;
        engine.shutdown().await;
        Ok(())
    }

    /// Measures from a crash to the next reply, with the backoff set to zero.
    async fn measure_respawn(&mut self, engine: &Engine) -> Result<()> {
        let mut limits = Limits::default();
        (limits.backoff, limits.crashes) = (Duration::ZERO, usize::MAX);
        engine.load_with(Load::new(self.to_plugin_path("io"), Trust::Declared).limits(limits)).await?;
        let respawn = async || {
            ensure!(engine.call_tool("crash", json!({})).await.is_err());
            Ok(engine.call_tool("rows", json!({"count": 1})).await?)
        };
        self.timings.time_with(("respawn_zod_ms", 21, 1), respawn, pause(ACTIVATION_INTERVAL)).await?;
        engine.shutdown().await;
        Ok(())
    }

    async fn measure_process_isolation(&mut self) -> Result<()> {
        let engine = self.builder().isolation(Isolation::Process(Worker::at(ISOPLUG))).build()?;
        self.measure_activation("process_activate_ms", &engine, "header", false).await?;
        engine.load(self.to_plugin_path("header"), Trust::Declared).await?;
        self.timings.time("process_hook_burst_us", 5000, async || run_headers_hook(&engine).await).await?;
        engine.shutdown().await;
        self.remove_cpu_metrics("process_");
        Ok(())
    }

    async fn measure_cli(&mut self) -> Result<()> {
        let mut command = Command::new(ISOPLUG);
        command.args(["call", "--home", "isoplug", "plugins/zod-tool", "echo", r#"{"text": "hello"}"#]);
        command.current_dir(&self.directory);
        self.timings
            .time("cli_call_ms", 21, async || {
                ensure!(command.output()?.stdout == b"hello\n");
                Ok(())
            })
            .await?;
        self.remove_cpu_metrics("cli_");
        Ok(())
    }

    /// Removes the CPU metrics whose key starts with `prefix`. Their work runs in other processes, which this
    /// process's CPU time excludes.
    fn remove_cpu_metrics(&mut self, prefix: &str) {
        self.timings.metrics.retain(|key, _| !(key.starts_with(prefix) && key.ends_with("_cpu")));
    }

    async fn measure_1000_plugins(&mut self, engine: &Engine) -> Result<()> {
        self.measure_parallel_load("activate_1000_ms", engine, 1000).await?;
        engine.load(self.to_plugin_path("zod-tool"), Trust::Declared).await?;
        let echo = async || Ok(engine.call_tool("echo", json!({"text": "hello"})).await?);
        self.timings.time("tool_among_1000_us", 10_000, echo).await?;
        self.timings.time("hook_chain_1000_ms", 11, async || run_headers_hook(engine).await).await?;
        engine.shutdown().await;
        Ok(())
    }
}
