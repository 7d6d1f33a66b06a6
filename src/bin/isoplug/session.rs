//! An engine that is configured from the command line, and shut down on every exit path of the command.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use isoplug::store::{Following, Installed};
use isoplug::tools::{ApprovalMode, ApprovalRequest};
use isoplug::{Builder, Engine, Grants, Isolation, Limits, Load, Trust, Worker};

use crate::errors::{Interrupted, UsageError};
use crate::flags::{self, LoadArgs};
use crate::paths::discover_plugins;
use crate::protocol::handles::Handles;
use crate::secrets::Secrets;
use crate::{output, signals};

pub struct Session {
    pub engine: Engine,
    pub handles: Handles,
    /// The grants that the `--allow` flags add for every plugin.
    grants: Grants,
    following: OnceCell<Following>,
    secrets: Secrets,
    /// The ids that `--options` names.
    configured_ids: Vec<String>,
    /// The ids that `--require` names.
    required_ids: Vec<String>,
}

impl Session {
    /// Builds an engine from `load_args`, runs `command` until it ends or a signal aborts it, and shuts the
    /// engine down.
    pub async fn run(
        load_args: LoadArgs,
        worker: Worker,
        command: impl AsyncFnOnce(&Self) -> anyhow::Result<bool>,
    ) -> anyhow::Result<bool> {
        Self::run_with(load_args, worker, |builder| builder, command).await
    }

    /// As [`Session::run`], where `configure_builder` applies settings that have no flag.
    pub async fn run_with(
        load_args: LoadArgs,
        worker: Worker,
        configure_builder: impl FnOnce(Builder) -> Builder,
        command: impl AsyncFnOnce(&Self) -> anyhow::Result<bool>,
    ) -> anyhow::Result<bool> {
        let session =
            Self::new(load_args, worker, configure_builder).map_err(|error| UsageError(error.to_string()))?;
        signals::register_engine(&session.engine)?;
        let outcome = tokio::select! {
            biased;
            () = signals::wait_for_abort() => Err(Interrupted.into()),
            outcome = command(&session) => outcome,
        };
        session.engine.shutdown().await;
        signals::unregister_engine();
        outcome
    }

    /// After this call, the first signal only cancels the returned token, and a second aborts the command.
    #[cfg(any(feature = "mcp", feature = "views"))]
    pub fn enable_graceful_stop(&self) -> isoplug::CancellationToken {
        signals::enable_graceful_stop()
    }

    /// The ids that `--require` names, and that no plugin has.
    pub fn list_missing_required_ids(&self) -> impl Iterator<Item = &String> {
        self.required_ids.iter().filter(|id| self.engine.plugin(id).is_err())
    }

    /// Call this once all plugins are loaded.
    pub fn warn_about_missing_required_ids(&self) {
        for id in self.list_missing_required_ids() {
            output::log_warning(&format!(
                "--require names \"{id}\", but no plugin has that id, so every tool call is denied"
            ));
        }
    }

    fn new(
        load_args: LoadArgs,
        worker: Worker,
        configure_builder: impl FnOnce(Builder) -> Builder,
    ) -> isoplug::Result<Self> {
        let mut grants = load_args.allow_exec.into_iter().fold(Grants::none(), flags::add_exec_grant);
        grants.network = load_args.allow_net;
        grants.env = load_args.allow_env;
        grants.read = load_args.allow_read;
        grants.write = load_args.allow_write;
        grants.bytecode = load_args.trust_bytecode;
        grants.intercept = load_args.allow_intercept;
        let mut limits = Limits::default();
        limits = load_args.timeout.map_or(limits, |timeout| limits.with_timeout(timeout));
        limits = load_args.memory.map_or(limits, |memory| limits.with_memory_mib(memory as usize));
        limits = load_args.disk.map_or(limits, |disk| limits.with_disk_mib(disk));

        let secrets = Secrets::new(load_args.secret).with_mock_secrets(load_args.mock_secrets);
        let mut builder = (load_args.host.into_builder().workspace(load_args.workspace).limits(limits))
            .isolation(match load_args.isolation {
                flags::Isolation::Thread => Isolation::Thread,
                flags::Isolation::Process => Isolation::Process(worker.clone()),
            })
            .fallback_worker(worker)
            .secrets(secrets.clone())
            // Plugins load once, at the start.
            .spare_isolate(false)
            .approval_mode(load_args.approval_mode.unwrap_or_default())
            .approval_prompt(move |request| {
                std::future::ready(is_approved(load_args.approval_mode, &request))
            });
        if let Some(home) = load_args.home {
            builder = builder.home(home);
        }
        if let Some(max_isolates) = load_args.max_isolates {
            builder = builder.max_isolates(max_isolates as usize);
        }
        let configured_ids = load_args.options.iter().map(|(id, _)| id.clone()).collect();
        let builder = load_args
            .options
            .into_iter()
            .fold(builder, |builder, (id, options)| builder.options(id, options));
        let engine = configure_builder(builder).build()?;
        for id in &load_args.require {
            engine.require_plugin(id);
        }
        Ok(Self {
            handles: Handles::new(engine.clone(), limits.call),
            engine,
            grants,
            following: OnceCell::new(),
            secrets,
            configured_ids,
            required_ids: load_args.require,
        })
    }

    /// Loads `paths` or, if there are none, the home's plugins, and reports those that fail.
    /// The installed plugins among them are then kept in sync with the store.
    pub async fn load_or_follow_store(&self, paths: &[PathBuf]) -> isoplug::Result<()> {
        if paths.is_empty() {
            self.secrets.forbid_shadowing();
            let unmanaged_directory = Some(self.engine.home().join("plugins"))
                .filter(|directory| !discover_plugins(directory).is_empty());
            self.secrets.expect_more_plugins(unmanaged_directory.is_some());
            self.follow_store(|_| true).await?;
            self.load(unmanaged_directory.as_slice()).await?;
        } else {
            self.load(paths).await?;
            let managed = self.engine.plugins().into_iter().filter(|plugin| plugin.managed);
            let managed_ids: Vec<_> = managed.map(|plugin| plugin.id).collect();
            if !managed_ids.is_empty() {
                self.follow_store(move |id| managed_ids.iter().any(|managed_id| managed_id == id)).await?;
            }
        }
        self.engine
            .plugins()
            .iter()
            .filter_map(|plugin| plugin.error.as_ref())
            .for_each(output::log_engine_error);
        self.warn_about_missing_required_ids();
        Ok(())
    }

    async fn follow_store(
        &self,
        is_selected: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> isoplug::Result<()> {
        let grants = self.grants.clone();
        let select_load = move |id: &str, load: Load| is_selected(id).then(|| load.grant(grants.clone()));
        let following = self.engine.store().follow(select_load).await?;
        let _ = self.following.set(following);
        Ok(())
    }

    /// Loads the plugins at `paths`, in order. A plugin that fails is listed with its error.
    pub async fn load(&self, paths: &[PathBuf]) -> isoplug::Result<()> {
        self.load_paths(paths).await?;
        self.warn_about_unused_flags();
        Ok(())
    }

    /// As [`Session::load`], for a command that loads more plugins before it checks its flags.
    pub async fn load_paths(&self, paths: &[PathBuf]) -> isoplug::Result<()> {
        let trust = Trust::DeclaredAnd(self.grants.clone());
        let mut batch = Vec::new();
        let mut installed_plugins = Vec::new();
        for path in paths {
            installed_plugins.push(find_installed_plugin(&self.engine, path).await?);
        }
        if installed_plugins.iter().any(Option::is_some) {
            self.secrets.forbid_shadowing();
        }
        for (index, path) in paths.iter().enumerate() {
            if let Some(plugin) = &installed_plugins[index] {
                batch.push(self.engine.store().load(&plugin.review.id).grant(self.grants.clone()));
            } else if discover_plugins(path).is_empty() {
                batch.push(Load::new(path, trust.clone()));
            } else {
                self.secrets.expect_more_plugins(true);
                self.engine.load_all(batch.drain(..)).await;
                self.secrets.expect_more_plugins(index + 1 < paths.len());
                self.engine.load_folder(path, trust.clone()).await?;
            }
        }
        self.secrets.expect_more_plugins(false);
        self.engine.load_all(batch).await;
        Ok(())
    }

    /// Warns about each `--secret` and `--options` flag that applies to no loaded plugin.
    pub fn warn_about_unused_flags(&self) {
        self.secrets.warn_about_unused_flags(&self.engine);
        for id in self.configured_ids.iter().filter(|id| self.engine.plugin(id).is_err()) {
            output::log_warning(&format!("--options names \"{id}\", but no plugin has that id"));
        }
    }
}

/// The CLI has no approval prompt, so `request` is approved unless `mode` requires approval for its risk.
fn is_approved(mode: Option<ApprovalMode>, request: &ApprovalRequest) -> bool {
    if !mode.is_some_and(|mode| mode.asks_about(request.risk)) {
        return true;
    }
    let risk = request.risk.map_or("not stated".into(), |risk| format!("{risk:?}").to_lowercase());
    output::log_warning(&format!(
        "--approval-mode denies this call, whose risk is {risk}: {}",
        request.summary
    ));
    false
}

/// Finds the installed plugin whose id is `name`. The id takes precedence over a file of that name, so that
/// a file in the current directory cannot impersonate an approved plugin.
pub async fn find_installed_plugin(engine: &Engine, name: &Path) -> isoplug::Result<Option<Installed>> {
    let is_bare = |id: &&str| !id.starts_with('.') && !id.contains(std::path::is_separator);
    let Some(id) = name.to_str().filter(is_bare) else { return Ok(None) };
    match engine.store().plugin(id).await {
        Err(error) if error.kind() == isoplug::ErrorKind::NotFound => Ok(None),
        result => {
            if name.exists() {
                output::log_warning(&format!(
                    "\"{id}\" is taken as an installed id; for what is in this directory, write ./{id}"
                ));
            }
            result.map(Some)
        }
    }
}
