//! Configures and creates an engine.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use isoplug_ops::http::{HttpRequest, HttpResponse};
use serde_json::Value;

use super::{AgentTool, Engine};
use crate::configuration::{SettingsManager, Storage};
use crate::dispatch::DispatchConfig;
use crate::formats::HOST_PROFILE;
use crate::loader::CodeCache;
use crate::protocol::messages::Start;
use crate::runner::Threads;
use crate::supervisor::debug::Target;
use crate::supervisor::{
    DebugConfig, DnsResolver, HttpMock, InstalledIdLookup, IsolateSlots, ProtectedPaths, SupervisorConfig,
};
use crate::types::events::bus::EventBus;
use crate::types::extensions::Extensions;
use crate::types::hooks::{Catalog, Hook};
use crate::types::isolation::{Isolation, Worker};
use crate::types::secrets::{Environment, Source};
use crate::types::tools::{ApprovalConfig, ApprovalMode, ApprovalRequest, Decision};
use crate::util::error::{Result, bail, error};
use crate::util::limits::Limits;
use crate::util::{executor, paths};

/// The services that the store, which is a higher layer, gives an engine.
pub struct Persistence {
    /// The storage of settings, unless [`Builder::settings`] sets another.
    pub settings: Box<dyn Storage>,
    pub is_installed_id: InstalledIdLookup,
}

/// Configures an [`Engine`]. Every setting has a default.
#[must_use]
pub struct Builder {
    home: Option<PathBuf>,
    workspace: PathBuf,
    host_version: String,
    limits: Limits,
    options: HashMap<String, Value>,
    isolation: Isolation,
    fallback_worker: Option<Worker>,
    contain_signals: bool,
    spare_isolate: bool,
    max_isolates: usize,
    code_cache_limit: u64,
    hooks: Catalog,
    tools: Vec<AgentTool>,
    approval: ApprovalConfig,
    resolver: DnsResolver,
    http_mock: Option<HttpMock>,
    debugging: Option<DebugConfig>,
    secrets: Box<dyn Source>,
    settings: Option<Box<dyn Storage>>,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            home: None,
            workspace: ".".into(),
            host_version: HOST_PROFILE.version.into(),
            limits: Limits::default(),
            options: HashMap::new(),
            isolation: Isolation::Thread,
            fallback_worker: None,
            contain_signals: true,
            spare_isolate: true,
            max_isolates: usize::MAX,
            code_cache_limit: 256 << 20,
            hooks: Catalog::default(),
            tools: Vec::new(),
            approval: ApprovalConfig::default(),
            resolver: Box::new(|name| Ok((name, 0).to_socket_addrs()?.map(|address| address.ip()).collect())),
            http_mock: None,
            debugging: None,
            secrets: Box::new(Environment::new()),
            settings: None,
        }
    }
}

impl Builder {
    /// Sets the directory for plugins' data and the code cache. The default is `isoplug` in the user's data
    /// directory.
    pub fn home(self, home: impl Into<PathBuf>) -> Self {
        Self { home: Some(home.into()), ..self }
    }

    /// Sets the directory that the agent works in, which must exist. The default is the current directory.
    pub fn workspace(self, workspace: impl Into<PathBuf>) -> Self {
        Self { workspace: workspace.into(), ..self }
    }

    /// Sets the semantic version that is compared with plugins' `minOpenDeskVersion` and
    /// `maxOpenDeskVersion`. The default is 0.4.1.
    pub fn host_version(self, version: impl Into<String>) -> Self {
        Self { host_version: version.into(), ..self }
    }

    /// Sets the limits of every plugin whose [`Load`](crate::Load) has none. The default is
    /// [`Limits::default`].
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Sets `ctx.options` to `options` for the plugin whose id is `plugin`.
    pub fn options(mut self, plugin: impl Into<String>, options: Value) -> Self {
        self.options.insert(plugin.into(), options);
        self
    }

    /// Sets whether plugins run on threads or in child processes. The default is [`Isolation::Thread`].
    pub fn isolation(self, isolation: Isolation) -> Self {
        Self { isolation, ..self }
    }

    /// Sets the `worker` for a plugin that may no longer run on a thread, because V8 could not terminate it
    /// and this process has leaked too many threads. By default there is none, and such a plugin does not run
    /// again.
    pub fn fallback_worker(self, worker: Worker) -> Self {
        Self { fallback_worker: Some(worker), ..self }
    }

    /// Sets whether to handle, on isolate threads only, the signals with which V8 aborts a process. The
    /// default is `true`. Without the handlers, a plugin on a thread can abort the host.
    pub fn contain_signals(self, contain_signals: bool) -> Self {
        Self { contain_signals, ..self }
    }

    /// Sets whether to keep a warm isolate, so that the next plugin starts sooner. The default is `true`.
    pub fn spare_isolate(self, spare_isolate: bool) -> Self {
        Self { spare_isolate, ..self }
    }

    /// Sets how many plugins, in all scopes together, may have an isolate. A further load fails with
    /// [`ErrorKind::LimitExceeded`](crate::ErrorKind::LimitExceeded). By default, only the process's limits
    /// on address space, mappings, threads and file descriptors apply. Those always apply.
    pub fn max_isolates(self, max_isolates: usize) -> Self {
        Self { max_isolates, ..self }
    }

    /// Sets the maximum size of the code cache in bytes. Zero disables the cache. The default is 256 MiB.
    pub fn code_cache_limit(self, code_cache_limit: u64) -> Self {
        Self { code_cache_limit, ..self }
    }

    /// Declares the agent's own hook `H`, so that plugins can listen to it.
    pub fn hook<H: Hook>(mut self) -> Self {
        self.hooks.add::<H>();
        self
    }

    /// Adds a tool of the agent's own, which is listed and called like those of plugins.
    pub fn tool(mut self, tool: AgentTool) -> Self {
        self.tools.push(tool);
        self
    }

    /// Sets the lowest risk at which a call needs approval. The default is [`ApprovalMode::Standard`].
    pub fn approval_mode(mut self, mode: ApprovalMode) -> Self {
        self.approval.mode = mode;
        self
    }

    /// Sets the `rules` that decide a call that needs approval, before the `permission.ask` hook and the
    /// prompt. By default, every decision is [`Decision::Ask`].
    pub fn approval_rules(
        mut self,
        rules: impl Fn(&ApprovalRequest) -> Decision + Send + Sync + 'static,
    ) -> Self {
        self.approval.rules = Some(Box::new(rules));
        self
    }

    /// Sets the `prompt` that asks the user for approval, and resolves to `true` to allow the call. It runs
    /// in the caller's task, with the deadline paused. By default there is none, and a call that needs it is
    /// denied.
    pub fn approval_prompt<F>(mut self, prompt: impl Fn(ApprovalRequest) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = bool> + Send + 'static,
    {
        self.approval.prompt = Some(Arc::new(move |request| Box::pin(prompt(request))));
        self
    }

    /// Sets the `source` of plugins' secrets. The default source has no secrets.
    pub fn secrets(self, source: impl Source) -> Self {
        Self { secrets: Box::new(source), ..self }
    }

    /// Sets the `storage` of plugins' settings. The default is the store or, without that feature, memory.
    pub fn settings(self, storage: impl Storage) -> Self {
        Self { settings: Some(Box::new(storage)), ..self }
    }

    /// Sets the DNS `resolver` for the host names that plugins connect to. It runs on a thread where it may
    /// block, and its addresses are checked against the grants. The default is the system's resolver.
    pub fn resolver(
        self,
        resolver: impl Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync + 'static,
    ) -> Self {
        Self { resolver: Box::new(resolver), ..self }
    }

    /// Sets a mock that replaces the network for plugins' HTTP requests, for tests. `respond` runs on a
    /// thread where it may block, and receives only the requests that the grants allow. An error simulates a
    /// refused connection.
    pub fn http_stand_in(
        self,
        respond: impl Fn(HttpRequest) -> Result<HttpResponse, String> + Send + Sync + 'static,
    ) -> Self {
        Self { http_mock: Some(Box::new(respond)), ..self }
    }

    /// Lets [debuggers](crate::debug) attach. `start` sets whether a plugin waits for one. `on_target`
    /// receives each isolate as it starts, and must not block. Debugging is disabled by default.
    pub fn debugging(self, start: Start, on_target: impl Fn(Target) + Send + Sync + 'static) -> Self {
        Self { debugging: Some((start, Box::new(on_target))), ..self }
    }

    /// Implements [`Builder::build`]. `attach_store` gets the home directory and the engine's extensions.
    pub(crate) fn build_with(self, attach_store: fn(&Path, &Extensions) -> Persistence) -> Result<Engine> {
        self.limits.check()?;
        let host_version = self.host_version.parse().map_err(|error| {
            error!(
                InvalidInput,
                "the host version \"{}\" is not a semantic version: {error}", self.host_version
            )
        })?;
        let default_home = || Some(directories::BaseDirs::new()?.data_local_dir().join("isoplug"));
        let Some(home) = self.home.or_else(default_home).as_deref().map(paths::resolve_real_path) else {
            bail!(InvalidInput, "this user has no home directory; name one for isoplug");
        };
        let mut tools = BTreeMap::new();
        for tool in self.tools {
            let tool = tool.compile_schema()?;
            if let Some(duplicate) = tools.insert(tool.spec.name.clone(), tool) {
                bail!(Conflict, "the agent has two tools named \"{}\"", duplicate.spec.name);
            }
        }
        let keeps_warm_isolate = self.spare_isolate && matches!(self.isolation, Isolation::Thread);
        let code_cache = CodeCache { directory: home.join("cache"), limit: self.code_cache_limit };
        let extensions = Extensions::default();
        let Persistence { settings: default_storage, is_installed_id } = attach_store(&home, &extensions);
        let settings = SettingsManager::new(self.settings.unwrap_or(default_storage), &home);
        let reserved_tool_names = tools.keys().cloned().collect();
        let approval_mode = self.approval.mode;
        let dispatch_config = DispatchConfig { tools, approval: self.approval };
        let config = SupervisorConfig {
            workspace: resolve_workspace(&self.workspace)?,
            home,
            host_version,
            limits: self.limits,
            options: self.options,
            isolation: self.isolation,
            fallback_worker: self.fallback_worker,
            threads: Threads::new(self.contain_signals, keeps_warm_isolate.then_some(self.limits.memory)),
            isolate_slots: IsolateSlots::new(self.max_isolates),
            code_cache: Some(code_cache).filter(|cache| cache.limit > 0),
            hooks: self.hooks,
            reserved_tool_names,
            approval_mode,
            resolver: self.resolver,
            http_mock: self.http_mock,
            debugging: self.debugging,
            secrets: self.secrets,
            settings,
            is_installed_id,
            extensions,
            protected_paths: ProtectedPaths::default(),
            events: EventBus::default(),
        };
        let engine = Engine::new(config, dispatch_config);
        let config = engine.config().clone();
        executor::get_handle().spawn(async move { config.threads.refill_warm_isolate() });
        Ok(engine)
    }
}

/// Returns the canonical form of `path`, which must be a directory.
pub fn resolve_workspace(path: &Path) -> Result<PathBuf> {
    let real_path = dunce::canonicalize(path).ok().filter(|real_path| real_path.is_dir());
    real_path.ok_or_else(|| error!(InvalidInput, "the workspace {} is not a directory", path.display()))
}
