//! The process information behind `node:process` and `node:os`. None of it is confidential.

#[cfg(unix)]
mod constants;
#[cfg(unix)]
mod unix;

use deno_core::{OpState, op2};
use serde_json::{Value, json};

use crate::{OpError, Sandbox, run_op};

deno_core::extension!(isoplug_process, ops = [op_process_info]);

/// This platform's name in a manifest, which is Node's `process.platform`.
pub fn platform() -> &'static str {
    match std::env::consts::OS {
        "windows" => "win32",
        "macos" => "darwin",
        _ if cfg!(target_env = "ohos") => "openharmony",
        other => other,
    }
}

/// Returns the information for `topic`. The topics share an op, as each op adds to every isolate's start-up
/// time.
#[op2]
#[serde]
pub fn op_process_info(state: &OpState, #[string] topic: &str) -> Result<serde_json::Value, OpError> {
    run_op(|| {
        Ok(match topic {
            "process" => describe_process(&Sandbox::from_op_state(state)),
            "cores" => std::thread::available_parallelism().map_or(1, usize::from).into(),
            #[cfg(unix)]
            "constants" => constants::list_constants(),
            #[cfg(unix)]
            "owner" => unix::get_owner(),
            #[cfg(unix)]
            "cpuTime" => unix::read_cpu_time(),
            _ => Value::Null,
        })
    })
}

fn describe_process(sandbox: &Sandbox) -> Value {
    let policy = sandbox.policy();
    json!({
        "env": policy.environment.variables(),
        "cwd": policy.workspace.to_string_lossy(),
        "package": policy.package.to_string_lossy(),
        "platform": platform(),
        "machine": std::env::consts::ARCH,
        "pid": std::process::id(),
        "memoryLimit": sandbox.quotas().memory.limit(),
        "callTime": sandbox.quotas().call_timeout.as_secs_f64() * 1000.0,
        "cleanupTimeout": sandbox.quotas().cleanup_timeout.as_secs_f64() * 1000.0,
        "versions": { "v8": deno_core::v8::VERSION_STRING, "isoplug": env!("CARGO_PKG_VERSION") },
    })
}
