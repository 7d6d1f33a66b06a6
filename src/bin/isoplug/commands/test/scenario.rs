//! A scenario file.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::mock_network::Exchange;
use crate::protocol::json::parse_json;

const MAX_FILE_BYTES: u64 = 32 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    #[serde(rename = "version")]
    _version: u32,
    #[serde(default)]
    pub description: String,
    /// Paths that are relative to the scenario's directory.
    #[serde(default = "create_default_plugins")]
    pub plugins: Vec<PathBuf>,
    #[serde(default)]
    pub flags: Vec<String>,
    /// By `ID` or `PLUGIN_ID:ID`.
    #[serde(default)]
    pub secrets: BTreeMap<String, String>,
    #[serde(default)]
    pub http: Vec<Exchange>,
    #[serde(default)]
    pub steps: Vec<Step>,
    /// Texts that must be in the log, in this order.
    #[serde(default)]
    pub log: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub request: Value,
    pub reply: Value,
}

fn create_default_plugins() -> Vec<PathBuf> {
    vec![".".into()]
}

impl Scenario {
    pub fn read(file: &Path) -> anyhow::Result<Self> {
        ensure!(
            fs::metadata(file)?.len() <= MAX_FILE_BYTES,
            "the scenario file is larger than the limit of {MAX_FILE_BYTES} bytes; split it"
        );
        let bytes = fs::read(file).context("the scenario file cannot be read")?;
        ensure!(
            str::from_utf8(&bytes).is_ok(),
            "the scenario file is not UTF-8 text; save it with the UTF-8 encoding"
        );
        let json = parse_json(&bytes).context("the scenario file is not valid JSON")?;
        ensure!(json["version"] == 1, "version: only 1 is supported; write \"version\": 1");
        let scenario: Self = isoplug::parse_json_value(&json).map_err(|error| anyhow!("{error}"))?;
        ensure!(!scenario.plugins.is_empty(), "plugins: name at least one, or leave the field out");
        ensure!(
            !scenario.steps.is_empty() || !scenario.log.is_empty(),
            "the scenario checks nothing; add steps or log"
        );
        Ok(scenario)
    }
}
