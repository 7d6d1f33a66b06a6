//! Parses a plugin's modules in a temporary isolate, without running them.
//!
//! The parser recurses, so a deeply nested file needs the same containment here as when it loads.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::CallNotStarted;
use super::SupervisorConfig;
use super::calls::Calls;
use super::leaked_threads::{self, ThreadOwner};
use crate::isolate::AnalysisTask;
use crate::protocol::host::{Host, ResponseCallback, Runner};
use crate::protocol::host_requests::{HostRequest, HostResponse};
use crate::protocol::messages::{BootstrapOptions, BuiltinCallback, CallId, FromPlugin, Request};
use crate::runner;
use crate::util::error::{Error, Result, error};
use crate::util::time::Timestamp;

/// Runs `task` for the plugin at `path`, and returns its result. Call this on the engine thread.
pub async fn run_analysis<T: DeserializeOwned>(
    config: &SupervisorConfig,
    path: &Path,
    task: &AnalysisTask,
    timeout: Duration,
) -> Result<T> {
    let task_json =
        serde_json::to_string(task).map_err(|error| error!(InvalidPlugin, "{}: {error}", path.display()))?;
    let isolation = leaked_threads::select_isolation(&ThreadOwner::Analysis, &config.isolation, config)?;
    let options = BootstrapOptions {
        limits: config.limits,
        policy: Default::default(),
        code_cache: None,
        pinned: Arc::default(),
        bundled: None,
        dev_options: Default::default(),
    };
    let calls = Calls::new(&config.limits);
    let host = Arc::new(AnalysisHost { calls: calls.clone(), has_exited: watch::Sender::new(false) });
    let runner = runner::start_runner(&isolation, &config.threads, options, host.clone()).await?;
    let runner = StopOnDrop(calls.runner.get_or_init(|| runner).as_ref());
    let request = Request::for_builtin(BuiltinCallback::Analyze, &task_json.into(), config.limits.result);
    let result = calls.start_internal(request, Timestamp::after(timeout)).await;
    drop(runner);
    if !matches!(result, Ok(Ok(_))) {
        // A leaked thread is recorded before the next analysis can start.
        let _ = host.has_exited.subscribe().wait_for(|&has_exited| has_exited).await;
    }
    let reply = result.map_err(|CallNotStarted| error!(Crashed, "the analysis ended without a result"))??;
    serde_json::from_str(&reply.json.unwrap_or_default())
        .map_err(|error| error!(Crashed, "the analysis result cannot be parsed: {error}"))
}

/// Terminates the isolate even if the caller stops waiting. The isolate keeps its own runner alive.
struct StopOnDrop<'a>(&'a dyn Runner);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop();
    }
}

struct AnalysisHost {
    calls: Arc<Calls>,
    has_exited: watch::Sender<bool>,
}

impl Host for AnalysisHost {
    fn receive(&self, message: FromPlugin) {
        match message {
            FromPlugin::Reply(id, reply) => self.calls.handle_reply(id, reply.map_err(Error::from)),
            FromPlugin::RemainingTime(id, remaining) => self.calls.set_remaining_time(id, remaining),
            FromPlugin::Crashed { error, .. } => self.calls.close_with_error(&error.into(), CallId::MAX),
            FromPlugin::Exited { abandoned } => {
                if abandoned {
                    leaked_threads::record_leak(&ThreadOwner::Analysis);
                }
                self.has_exited.send_replace(true);
            }
            _ => {}
        }
    }

    fn ask(self: Arc<Self>, _: HostRequest, respond: ResponseCallback) {
        respond(HostResponse::Failed("an analysis isolate cannot send host requests".into()));
    }
}
