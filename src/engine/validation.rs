//! Checks a plugin without running it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::analysis::Scan;
use crate::formats::FORMATS;
use crate::isolate::AnalysisTask;
use crate::packages::{self, Finding, Package, Validation};
use crate::supervisor::{self, SupervisorConfig};
use crate::util::error::Result;
use crate::util::executor::{run_blocking, run_on_engine};

/// Runs [`validate_plugin`] on the engine's executor, and returns an error as a finding.
pub async fn validate_on_engine(config: Arc<SupervisorConfig>, path: &Path) -> Validation {
    run_on_engine(validate_plugin(config, path.to_owned())).await.unwrap_or_else(|error| Validation {
        id: path.display().to_string(),
        findings: vec![Finding::error(error)],
    })
}

/// Checks the manifest, the config schema and the sources of the plugin at `path`.
pub(crate) async fn validate_plugin(config: Arc<SupervisorConfig>, path: PathBuf) -> Result<Validation> {
    let host_version = config.host_version.clone();
    let (mut validation, package) =
        run_blocking(move || Ok(packages::validate_package(FORMATS, &path, &host_version))).await?;
    let Some(package) = package else { return Ok(validation) };
    for tool in &package.interface.tools {
        let name = &tool.spec.name;
        if config.reserved_tool_names.contains(name) {
            let message =
                format!("contributes.tools: the agent has a tool named \"{name}\" itself; rename it");
            validation.findings.push(Finding::error(message));
        }
    }
    validation.findings.extend(check_config_schema(&config, &package).await);
    if let Some((scan, entry)) =
        Scan::from_package(&package).zip(package.entry.as_ref()).filter(|_| package.has_source())
    {
        let task = AnalysisTask::Scan(scan.into());
        let scanned =
            supervisor::run_analysis(&config, package.origin_path(), &task, config.limits.activation).await;
        validation.findings.extend(scanned.unwrap_or_else(|error| {
            vec![Finding::error(format!(
                "{} or a file that it imports cannot be parsed: {error}",
                entry.display()
            ))]
        }));
    }
    if let Some(bundle) = &package.bundle {
        for finding in &mut validation.findings {
            finding.message = bundle.replace_unpacked_path(&finding.message);
        }
    }
    // Dropping a bundle's package deletes its unpacked files, which blocks.
    run_blocking(move || {
        drop(package);
        Ok(validation)
    })
    .await
}

async fn check_config_schema(config: &SupervisorConfig, package: &Package) -> Option<Finding> {
    let task = AnalysisTask::Schema(package.settings.as_ref()?.schema.clone()?);
    let checked =
        supervisor::run_analysis(config, package.origin_path(), &task, config.limits.activation).await;
    let message = checked.unwrap_or_else(|error| Some(error.to_string()))?;
    Some(Finding::error(format!("{}: configSchema: {message}", package.manifest.as_ref()?.file.display())))
}
