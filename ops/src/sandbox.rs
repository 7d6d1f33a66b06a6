//! The per-plugin state that every op uses: policy, quotas and host services.

use std::cell::{Ref, RefCell};
use std::net::IpAddr;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use deno_core::OpState;
use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use crate::descriptor_quota::{DescriptorPermit, DescriptorQuota};
use crate::grants::{Denial, Files, Policy};
use crate::http::Transport;
use crate::{Budget, OpResult, Reservation};

/// The host services that ops use.
pub trait Embedder: Send + Sync {
    /// Called for each `denial`, whether or not the plugin catches the error.
    fn report_denial(&self, denial: &Denial);

    /// Resolves the host `name` to addresses, or returns an error message.
    fn resolve_host(&self, name: &str) -> BoxFuture<'static, Result<Vec<IpAddr>, String>>;

    /// Returns the value of the granted secret `id`, or an error message.
    fn get_secret(&self, id: &str) -> BoxFuture<'static, Result<String, String>>;

    /// For each of `texts`, whether it contains a secret that was issued to the plugin.
    fn find_secrets(&self, texts: Vec<String>) -> BoxFuture<'static, Vec<bool>>;

    /// Returns the transport that replaces the network, if one is configured.
    fn create_mock_transport(&self) -> Option<Arc<dyn Transport>>;
}

/// The limits on a plugin's resources outside its isolate.
pub struct Quotas {
    /// The plugin's memory budget.
    pub memory: Arc<Budget>,
    /// The maximum size in bytes of its data and temp directories together.
    pub disk: u64,
    /// The maximum number of descriptors for its files, connections and child processes.
    pub open_resources: usize,
    /// The timeout of its clean-up at an unload.
    pub cleanup_timeout: Duration,
    /// The default timeout of a child process whose output is collected.
    pub call_timeout: Duration,
    /// Cancelled when the isolate is terminated. An abandoned thread runs no destructors, so a resource
    /// that must close with the plugin awaits this on another thread.
    pub termination: CancellationToken,
}

/// One plugin's access to resources outside its isolate.
pub struct Sandbox {
    policy: RefCell<Policy>,
    files: RefCell<Arc<Files>>,
    embedder: Arc<dyn Embedder>,
    quotas: Quotas,
    descriptor_quota: DescriptorQuota,
    /// Each file operation that has been handed to another thread holds a clone.
    pub(crate) file_operation_token: Arc<()>,
}

impl Sandbox {
    /// Creates a sandbox that enforces `policy` and `quotas`.
    pub fn new(policy: Policy, quotas: Quotas, embedder: Arc<dyn Embedder>) -> Self {
        Self {
            files: RefCell::new(Files::new(policy.clone()).into()),
            policy: RefCell::new(policy),
            descriptor_quota: DescriptorQuota::new(quotas.open_resources),
            file_operation_token: Arc::default(),
            quotas,
            embedder,
        }
    }

    /// The sandbox of the plugin that is calling an op.
    pub fn from_op_state(state: &OpState) -> Rc<Self> {
        state.borrow::<Rc<Self>>().clone()
    }

    pub(crate) fn quotas(&self) -> &Quotas {
        &self.quotas
    }

    /// See [`Quotas::termination`].
    pub fn termination(&self) -> &CancellationToken {
        &self.quotas.termination
    }

    pub(crate) fn embedder(&self) -> &Arc<dyn Embedder> {
        &self.embedder
    }

    /// For work on another thread, which cannot call [`Sandbox::reserve_memory`].
    pub fn memory(&self) -> &Arc<Budget> {
        &self.quotas.memory
    }

    /// Reserves `bytes` that Rust holds for the plugin. Call this before allocating.
    pub fn reserve_memory(&self, bytes: usize) -> OpResult<Reservation> {
        self.quotas.memory.charge(bytes)
    }

    /// Counts one more open descriptor, until the result is dropped.
    pub(crate) fn reserve_descriptor(&self) -> OpResult<DescriptorPermit> {
        self.descriptor_quota.reserve()
    }

    /// Blocks until no file operation is running, for at most [`Quotas::cleanup_timeout`].
    pub fn wait_for_file_operations(&self) {
        let started_at = Instant::now();
        while Arc::strong_count(&self.file_operation_token) > 1
            && !self.quotas.termination.is_cancelled()
            && started_at.elapsed() < self.quotas.cleanup_timeout
        {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// The plugin's current policy.
    pub fn policy(&self) -> Ref<'_, Policy> {
        self.policy.borrow()
    }

    /// Replaces the policy, as happens once an entry has declared its own permissions.
    pub fn set_policy(&self, policy: Policy) {
        self.files.replace(self.files().with_policy(policy.clone()).into());
        self.policy.replace(policy);
    }

    /// The file access checker for the current policy.
    pub fn files(&self) -> Arc<Files> {
        self.files.borrow().clone()
    }

    /// Grants read access to the `node_modules` directory that contains `package_path`, which comes from
    /// [`Files::find_installed_package`].
    pub fn grant_dependency(&self, package_path: &Path) {
        if let Some(extended_files) = self.files().with_dependency(package_path) {
            self.files.replace(extended_files.into());
        }
    }

    /// Reports `denial` to the host, and returns it.
    pub fn report_denial(&self, denial: Denial) -> Denial {
        self.embedder.report_denial(&denial);
        denial
    }
}
