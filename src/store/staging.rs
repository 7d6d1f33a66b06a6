//! Fetches a source into a pending stage, and installs an approved stage.

use std::path::{MAIN_SEPARATOR, Path};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use tokio_util::sync::CancellationToken;

use super::registry::{Record, Registry, Version};
use super::source::{FetchJob, FetchedPackage};
use super::{Disk, Enabled, Fetch, Installed, Reach, Review, Stage, Store, disk, version_source};
use crate::analysis::{Registrations, Scan};
use crate::formats::FORMATS;
use crate::isolate::AnalysisTask;
use crate::packages::{self, Declaration, Package, PackageLimits, Severity};
use crate::policy::Lease;
use crate::supervisor;
use crate::types::capability::Capability;
use crate::util::error::{Result, bail, error};
use crate::util::executor::{run_blocking, run_on_engine};
use crate::util::json::from_json;

/// Limits the disk space that a model can fill with stages.
const MAX_STAGE_COUNT: usize = 32;

/// Keeps the pending stages from filling the registry, which holds each review.
const MAX_REVIEW_BYTES: usize = 1 << 20;

/// Where a plugin is enabled when it is approved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    /// In the same workspaces as the installed version or, for a new plugin, everywhere. This is the
    /// default.
    #[default]
    AsBefore,
    /// Everywhere, or in this workspace, in addition to the individual workspaces of the installed
    /// version.
    Enabled(Reach),
    /// In no workspace.
    Disabled,
}

impl Store {
    /// Fetches, validates and hashes the plugin that `fetch` names, without running its code. Dropping
    /// the future cancels the fetch.
    ///
    /// It fails with `InvalidPlugin` if the plugin is invalid, and with `LimitExceeded` if it exceeds the
    /// limits of `fetch` or if 32 stages are pending.
    pub async fn stage(&self, fetch: impl Into<Fetch>) -> Result<Stage> {
        let store = self.clone();
        let fetch = fetch.into();
        let cancellation = CancellationToken::new();
        let _cancel_on_drop = cancellation.clone().drop_guard();
        run_on_engine(async move {
            let scratch = Arc::new(store.run_on_disk(|disk| disk.create_scratch_directory()).await?);
            let staged = store.create_stage(&scratch, fetch, cancellation).await;
            drop(scratch);
            store.collect_garbage().await?;
            store.reconcile_scope().await?;
            staged
        })
        .await
    }

    async fn create_stage(
        &self,
        scratch: &Lease,
        fetch: Fetch,
        cancellation: CancellationToken,
    ) -> Result<Stage> {
        let job = FetchJob {
            fetch,
            scratch_directory: scratch.directory.clone(),
            workspace: self.scope.workspace().to_owned(),
            config: self.scope.config().clone(),
            cancellation,
        };
        let FetchedPackage { directory, file, source, npm_registry, dependencies } =
            run_blocking(move || job.run()).await.map_err(|error| {
                let message = strip_directory(error.message(), &scratch.directory);
                error.with_message(message)
            })?;
        let mut review = self.build_review(&directory, file.as_deref()).await.map_err(|error| {
            let message = format!("{source}: {}", strip_directory(error.message(), &directory));
            error.with_message(message)
        })?;
        review.contributions.extend(dependencies);
        let staged_at = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
        let version =
            Version { source, npm_registry, first_source: None, origin: None, file, staged_at, review };
        self.run_on_disk(move |disk| {
            check_review_size(&version.review)?;
            disk::flush_directory(&directory)?;
            let was_intact = disk.is_intact(&version);
            disk.update_registry(|registry| {
                registry.add_stage(version.clone());
                if registry.stages.len() > MAX_STAGE_COUNT {
                    bail!(
                        LimitExceeded,
                        "{MAX_STAGE_COUNT} stages are pending already; approve or reject some"
                    );
                }
                disk.add_package(&directory, &version, was_intact)?;
                Ok(Stage::new(&version, registry, &disk))
            })
        })
        .await
    }

    async fn build_review(&self, directory: &Path, file: Option<&str>) -> Result<Review> {
        let path = file.map_or(directory.to_owned(), |file| directory.join(file));
        let mut errors = Vec::new();
        let mut warnings = Vec::new();
        for finding in self.scope.validate(&path).await.findings {
            let messages = if finding.severity == Severity::Error { &mut errors } else { &mut warnings };
            messages.push(strip_directory(&finding.message, directory));
        }
        if !errors.is_empty() {
            bail!(InvalidPlugin, "{}", errors.join("\n"));
        }
        let directory = directory.to_owned();
        let reading =
            move || Ok((FORMATS.read_package(&path)?, packages::digest(&directory, &PackageLimits::NONE)?));
        let (package, digest) = run_blocking(reading).await?;
        let declaration = self.read_declaration(&package).await?;
        let registrations = self.find_registrations(&package, &declaration).await?;
        Review::new(&package, &declaration, registrations, digest, warnings)
    }

    /// Finds the registrations in the plugin's source code that its capabilities allow, if no manifest
    /// must list them.
    async fn find_registrations(
        &self,
        package: &Package,
        declaration: &Declaration,
    ) -> Result<Registrations> {
        let is_unlisted = declaration.allowlist.is_none() && package.interface.tools.is_empty();
        let Some(scan) = Scan::from_package(package).filter(|_| is_unlisted && package.has_source()) else {
            return Ok(Registrations::default());
        };
        let config = self.scope.config();
        let task = AnalysisTask::Registrations(scan.into());
        let mut registrations: Registrations =
            supervisor::run_analysis(config, &package.path, &task, config.limits.activation).await?;
        let capabilities = declaration.capabilities();
        registrations.tools.retain(|_, _| capabilities.contains(&Capability::Tool));
        registrations.intercepts &= capabilities.contains(&Capability::Hook);
        Ok(registrations)
    }

    /// Returns the manifest's declaration or, if that has no id, the one in the entry's source code.
    async fn read_declaration(&self, package: &Package) -> Result<Declaration> {
        let Some(entry) = package.entry.as_ref().filter(|_| package.id().is_none()) else {
            return package.merge_declaration(Declaration::default());
        };
        let config = self.scope.config();
        let task = AnalysisTask::Declaration(entry.clone());
        let fields = supervisor::run_analysis(config, &package.path, &task, config.limits.activation).await?;
        let declared: Declaration =
            from_json(&fields).map_err(|message| error!(InvalidPlugin, "{}: {message}", entry.display()))?;
        declared.check_id()?;
        if package.manifest.is_none() {
            declared.check_platform()?;
        }
        package.merge_declaration(declared)
    }

    /// Returns the stages that await approval, oldest first.
    pub async fn pending(&self) -> Result<Vec<Stage>> {
        self.run_on_disk(|disk| {
            let registry = disk.read_registry()?;
            Ok(registry.stages.iter().map(|version| Stage::new(version, &registry, &disk)).collect())
        })
        .await
    }

    /// Returns the pending stage whose id, digest or plugin id is `name`.
    ///
    /// It fails with `NotFound` if no stage matches, and with `Conflict` if several do.
    pub async fn review(&self, name: &str) -> Result<Stage> {
        let mut stages = self.pending().await?;
        stages.retain(|Stage { id, review, .. }| {
            [id, &review.digest, &review.id].iter().any(|candidate| *candidate == name)
        });
        if stages.len() > 1 {
            let ids: Vec<_> = stages.iter().map(|stage| stage.id.as_str()).collect();
            bail!(Conflict, "\"{name}\" has several pending stages; name one of {}", ids.join(", "));
        }
        stages.pop().ok_or_else(|| create_missing_stage_error(name))
    }

    /// Deletes the stage with the id `stage`. It fails with `NotFound` if no pending stage has that id.
    pub async fn reject(&self, stage: &str) -> Result<()> {
        let stage = stage.to_owned();
        self.update_registry(move |registry| take_stage(registry, &stage).map(drop)).await
    }

    /// Installs the stage with the id `stage`, grants what its review shows, and enables it as `start`
    /// specifies. Call this only on a person's decision.
    ///
    /// An update that is enabled for this workspace is started here, at least briefly. If that fails, the
    /// update is rolled back, the stage is pending again, and the error is `InvalidPlugin`. The error is
    /// `NotFound` if no pending stage has the id.
    pub async fn approve(&self, stage: &str, start: Start) -> Result<Installed> {
        let store = self.clone();
        let stage = stage.to_owned();
        run_on_engine(async move {
            let (id, digest) = store.check_stage(stage.clone()).await?;
            let workspace = store.scope.workspace().to_owned();
            let disk = store.disk().clone();
            store
                .update_registry(move |registry| install_stage(&disk, registry, &stage, start, &workspace))
                .await?;
            store.verify_update(&id).await?;
            store.collect_garbage().await?;
            let installed = store.plugin(&id).await?;
            match installed.failed_update.as_ref().filter(|_| installed.review.digest != digest) {
                Some(error) => Err(error!(
                    InvalidPlugin,
                    "the update failed, so the earlier version is restored: {error}"
                )
                .with_plugin_id(&id)),
                None => Ok(installed),
            }
        })
        .await
    }

    /// Checks that a stage's files are those that were reviewed, and that they run on this host.
    async fn check_stage(&self, stage: String) -> Result<(String, String)> {
        self.run_on_disk(move |disk| {
            let (_, version, lease) =
                disk.lease_version(|registry| Ok(&registry.stages[find_stage_index(registry, &stage)?]))?;
            let package = Arc::new(version_source::to_unconfigured_version(&version, &lease))
                .read_package(FORMATS, None)?;
            package.manifest.iter().try_for_each(|manifest| manifest.declaration.check_platform())?;
            Ok((version.review.id, version.review.digest))
        })
        .await
    }
}

fn check_review_size(review: &Review) -> Result<()> {
    let byte_count = serde_json::to_vec(review).map_or(usize::MAX, |json| json.len());
    if byte_count > MAX_REVIEW_BYTES {
        let remedy = "shorten the plugin's descriptions, or declare fewer contributions";
        bail!(
            LimitExceeded,
            "the review has {byte_count} bytes, past the limit of {MAX_REVIEW_BYTES}; {remedy}"
        );
    }
    Ok(())
}

pub(super) fn find_stage_index(registry: &Registry, stage: &str) -> Result<usize> {
    let index = registry.stages.iter().position(|version| Stage::compute_id(version, registry) == stage);
    index.ok_or_else(|| create_missing_stage_error(stage))
}

fn take_stage(registry: &mut Registry, stage: &str) -> Result<Version> {
    find_stage_index(registry, stage).map(|index| registry.stages.remove(index))
}

fn create_missing_stage_error(name: &str) -> crate::util::error::Error {
    error!(
        NotFound,
        "no pending stage is named \"{name}\"; a stage's id changes when the installed version does, so \
         review the pending stages again"
    )
}

fn install_stage(
    disk: &Disk,
    registry: &mut Registry,
    stage: &str,
    start: Start,
    workspace: &Path,
) -> Result<()> {
    let approved = take_stage(registry, stage)?;
    let id = approved.review.id.clone();
    if !registry.configs.contains_key(&id) {
        disk.allocate_data_generation(&id, registry)?;
        disk.separate_config_file(&approved)?;
    }
    if let Some(old) = registry.find_record(&id).filter(|old| old.fallback.is_none())
        && old.approved.review.digest != approved.review.digest
    {
        disk.save_snapshot(&old.approved, registry)?;
    }
    let approved = registry.assign_origin(approved);
    let index = registry.find_index(&id).ok();
    let old = index.map(|index| registry.plugins.remove(index));
    let mut record = Record { approved, fallback: None, failed_update: None, enabled: Enabled::default() };
    match (start, &old) {
        (Start::AsBefore, Some(old)) => record.enabled = old.enabled.clone(),
        (Start::AsBefore, None) => record.enabled.add_reach(Reach::Everywhere, workspace),
        (Start::Enabled(reach), _) => {
            record.enabled.workspaces.extend(old.iter().flat_map(|old| old.enabled.workspaces.clone()));
            record.enabled.add_reach(reach, workspace);
        }
        (Start::Disabled, _) => {}
    }
    // An update that has never started is not a valid rollback target.
    let fallback = old.map(|old| old.fallback.unwrap_or(old.approved));
    record.fallback = fallback.filter(|old| old.review.digest != record.approved.review.digest);
    registry.plugins.insert(index.unwrap_or(registry.plugins.len()), record);
    registry.configs.entry(id).or_default();
    Ok(())
}

/// Returns `message` without the path of `directory`, which is deleted before the message is read.
fn strip_directory(message: &str, directory: &Path) -> String {
    let directory = directory.display().to_string();
    message.replace(&format!("{directory}{MAIN_SEPARATOR}"), "").replace(&directory, "the plugin")
}
