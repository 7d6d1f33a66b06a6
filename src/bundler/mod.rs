//! Builds a bundle from a plugin: collects its files, writes a draft, validates it, and copies it to the output.

pub mod build;

use std::path::PathBuf;
use std::sync::Arc;

use tempfile::TempDir;

use crate::engine::Engine;
use crate::engine::validation::validate_plugin;
use crate::formats::FORMATS;
use crate::isolate::AnalysisTask;
use crate::packages::bundle::Bundle;
use crate::packages::{Finding, Package};
use crate::supervisor;
use crate::supervisor::SupervisorConfig;
use crate::util::error::{Result, bail, error};
use crate::util::executor::{run_blocking, run_on_engine};
use crate::util::paths::resolve_real_path;
use build::{Build, Built};

impl Engine {
    /// Packs the plugin that `build` names and its dependencies into one file, which can be loaded like
    /// the plugin's directory. No plugin code runs.
    ///
    /// # Errors
    ///
    /// Fails with [`InvalidInput`](crate::ErrorKind::InvalidInput) if the options are invalid, with
    /// [`InvalidPlugin`](crate::ErrorKind::InvalidPlugin) if the bundle does not
    /// [validate](crate::Scope::validate), and with [`Io`](crate::ErrorKind::Io) if it cannot be written.
    pub async fn build_bundle(&self, build: Build) -> Result<Built> {
        run_on_engine(build_bundle(self.config().clone(), build)).await
    }
}

/// A bundle in a temporary directory, which has not been validated yet.
struct Draft {
    package: Package,
    file: PathBuf,
    bundle: Bundle,
    warnings: Vec<Finding>,
    _directory: TempDir,
}

async fn build_bundle(config: Arc<SupervisorConfig>, build: Build) -> Result<Built> {
    let draft = build_draft(&config, build.clone()).await?;
    // Validation checks that the bundle is self-contained. That needs source, so a bundle without
    // source is validated through a second draft that has it.
    let source_draft = if draft.bundle.has_source {
        None
    } else {
        Some(build_draft(&config, build.clone().source(true).compile(false)).await?)
    };
    let Draft { file, package, .. } = source_draft.as_ref().unwrap_or(&draft);
    let mut findings = validate_plugin(config, file.clone()).await?.findings;
    for finding in &mut findings {
        finding.message =
            finding.message.replace(&*file.to_string_lossy(), &package.root.0.to_string_lossy());
    }
    check_findings(&findings)?;
    run_blocking(move || {
        let path = build.copy_to_output(&draft.package, &draft.bundle.id, &draft.file)?;
        Ok(Built { path, bundle: draft.bundle.clone(), findings: [&draft.warnings[..], &findings].concat() })
    })
    .await
}

async fn build_draft(config: &SupervisorConfig, build: Build) -> Result<Draft> {
    let options = build.clone();
    let home = config.home.clone();
    let (package, collect_task, directory) = run_blocking(move || {
        let directory =
            tempfile::tempdir().map_err(|error| error!(Io, "cannot make a temporary directory: {error}"))?;
        let package = FORMATS.read_package(&options.plugin)?;
        options
            .create_collect_task(&package, &home, directory.path())
            .map(|collect_task| (package, collect_task, directory))
    })
    .await?;

    let analysis_task = AnalysisTask::Collect(collect_task.clone().into());
    let result = supervisor::run_analysis(config, &build.plugin, &analysis_task, config.limits.call).await;
    let warnings: Vec<Finding> =
        result.map_err(|error| error.context(format!("{} cannot be parsed", build.plugin.display())))?;
    check_findings(&warnings)?;

    run_blocking(move || {
        let file = resolve_real_path(directory.path()).join("draft.isoplug");
        let id = package.id().map_or_else(|| FORMATS.read_provisional_id(&build.plugin), String::from);
        let bundle = build.write_draft(&package, id, &collect_task, &file)?;
        Ok(Draft { package, file, bundle, warnings, _directory: directory })
    })
    .await
}

/// Fails with the messages of all errors among `findings`, if there are any.
fn check_findings(findings: &[Finding]) -> Result<()> {
    let errors: Vec<_> =
        findings.iter().filter(|finding| finding.is_error()).map(|finding| &*finding.message).collect();
    if !errors.is_empty() {
        bail!(InvalidPlugin, "{}", errors.join("\n"));
    }
    Ok(())
}
