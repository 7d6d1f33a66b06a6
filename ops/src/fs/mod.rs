//! The ops behind `node:fs`. Both take any [`Request`]: `op_fs` runs it on the isolate's thread, and
//! `op_fs_async` on a blocking thread.

mod contents;
mod descriptors;
mod disk_quota;
mod disk_usage;
mod mutations;
mod path_encoding;
mod perform;
mod request;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;
#[cfg_attr(not(target_os = "linux"), path = "no_watches.rs")]
mod watches;

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use deno_core::{JsBuffer, OpState, op2};
use deno_error::PropertyValue;
use tokio::sync::Semaphore;

use crate::grants::{Denial, FileError};
use crate::{OpError, OpResult, Sandbox, run_async_op, run_op};
use descriptors::Descriptors;
use disk_quota::DiskQuota;
use path_encoding::decode_path;
use perform::FileJob;
use request::{Reply, Request};
use watches::Watches;

/// The number of one plugin's asynchronous operations that run concurrently, each on a thread.
const MAX_THREAD_COUNT: usize = 4;

/// The approximate size of a queued request without its paths and its data.
const REQUEST_OVERHEAD_BYTES: usize = 1024;

/// The per-plugin state of the file ops.
struct FsState {
    sandbox: Rc<Sandbox>,
    descriptors: Arc<Descriptors>,
    disk_quota: Arc<DiskQuota>,
    watches: Arc<Watches>,
    semaphore: Semaphore,
}

#[op2]
#[serde]
pub fn op_fs(
    state: &mut OpState,
    #[serde] request: Request,
    #[string] cwd: &str,
    #[buffer] data: Option<&[u8]>,
) -> Result<Reply, OpError> {
    run_op(|| {
        let state = FsState::get_or_create(state);
        let result =
            state.create_job(&request, cwd).and_then(|job| job.perform(&request, data.unwrap_or_default()));
        state.convert_result(&request, result)
    })
}

#[op2]
#[serde]
pub async fn op_fs_async(
    state: Rc<RefCell<OpState>>,
    #[serde] request: Request,
    #[string] cwd: String,
    #[buffer] data: Option<JsBuffer>,
) -> Result<Reply, OpError> {
    run_async_op(async move {
        let state = FsState::get_or_create(&mut state.borrow_mut());
        if matches!(request, Request::Changes(())) {
            return state.watches.wait_for_changes().await.map(Reply::Changes);
        }
        // JavaScript may change its buffer while the other thread reads.
        let data = data.as_deref().unwrap_or_default();
        let path_bytes: usize = request.describe().1.iter().map(|path| path.len()).sum();
        let _memory =
            state.sandbox.reserve_memory(data.len() + path_bytes + cwd.len() + REQUEST_OVERHEAD_BYTES)?;
        let data = data.to_vec();
        let _permit = state.semaphore.acquire().await;
        let job = state.create_job(&request, &cwd);
        let token = state.sandbox.file_operation_token.clone();
        let work = move || {
            let result = job.and_then(|job| job.perform(&request, &data));
            drop(token);
            (result, request)
        };
        match tokio::task::spawn_blocking(work).await {
            Ok((result, request)) => state.convert_result(&request, result),
            Err(join_error) if join_error.is_cancelled() => Err(OpError::terminated()),
            Err(join_error) => std::panic::resume_unwind(join_error.into_panic()),
        }
    })
    .await
}

impl FsState {
    fn get_or_create(state: &mut OpState) -> Rc<Self> {
        if !state.has::<Rc<Self>>() {
            let sandbox = Sandbox::from_op_state(state);
            let semaphore = Semaphore::new(MAX_THREAD_COUNT);
            state.put(Rc::new(Self {
                disk_quota: DiskQuota::new(sandbox.quotas().disk).into(),
                sandbox,
                descriptors: Arc::default(),
                watches: Arc::default(),
                semaphore,
            }));
        }
        state.borrow::<Rc<Self>>().clone()
    }

    fn create_job(&self, request: &Request, cwd: &str) -> Result<FileJob, FileError> {
        Ok(FileJob {
            files: self.sandbox.files(),
            descriptors: self.descriptors.clone(),
            watches: self.watches.clone(),
            memory: self.sandbox.memory().clone(),
            disk_quota: self.disk_quota.clone(),
            permit: matches!(request, Request::Open(..))
                .then(|| self.sandbox.reserve_descriptor())
                .transpose()?,
            cwd: self.sandbox.policy().workspace.join(cwd),
            termination: self.sandbox.termination().clone(),
        })
    }

    fn convert_result(&self, request: &Request, result: Result<Reply, FileError>) -> OpResult<Reply> {
        let (error, concealed_denial) = match result {
            Ok(reply) => return Ok(reply),
            Err(FileError::Denied(denial)) if request.is_probe() => {
                (self.conceal_denial(&denial), Some(denial))
            }
            Err(FileError::Denied(denial)) => (self.sandbox.report_denial(*denial).into(), None),
            Err(FileError::Io(error)) => (error.into(), None),
            Err(FileError::Op(error)) => (error, None),
        };
        if matches!(request, Request::StatIfThere(..)) && matches!(error.code, "ENOENT" | "ENOTDIR") {
            return Ok(Reply::Nothing);
        }
        let (syscall, paths) = request.describe();
        let paths: Vec<_> = paths.into_iter().map(|path| decode_path(path).display().to_string()).collect();
        let mut error: OpError =
            error.with_syscall(syscall, &paths.iter().map(String::as_str).collect::<Vec<_>>());
        if let Some(denial) = concealed_denial {
            error.message = format!("{} ({denial})", error.message);
            error = error.with_property("denial", PropertyValue::String(denial.to_string().into()));
        }
        Err(error)
    }

    /// Converts the `denial` of a probe to `ENOENT`. Packages routinely probe their ancestor directories,
    /// so the denial is reported only for a path inside the workspace.
    fn conceal_denial(&self, denial: &Denial) -> OpError {
        if Path::new(&denial.resource).starts_with(&self.sandbox.policy().workspace) {
            self.sandbox.report_denial(denial.clone());
        }
        OpError::from_code("ENOENT")
    }
}
