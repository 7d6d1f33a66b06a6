//! Bundles: their contents, how they load, and what the reader rejects.

mod bytecode;
mod cli;
mod contents;
mod reader;
mod unnamed;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use isoplug::package::bundle::{Build, Built};
use isoplug::{Engine, Grants, Limits, Trust};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::TestEnv;

fn build_engine(env: &TestEnv) -> Engine {
    env.builder().limits(Limits::default().with_timeout(Duration::from_secs(120))).build().unwrap()
}

/// Writes the plugin `p`, whose file `entry` starts with `head` and whose tool `run` has this `body`.
fn write_plugin(env: &TestEnv, entry: &str, head: &str, body: &str) -> PathBuf {
    env.write_file("p/opendesk.plugin.json", json!({"id": "p", "entry": entry}).to_string());
    let source = format!(
        "{head}
         export default {{ id: 'p', setup(ctx) {{
           ctx.tools.register({{ name: 'run', description: 'run', parameters: {{ type: 'object' }},
             async execute(args) {{ {body} }} }});
         }} }};"
    );
    env.write_file(&format!("p/{entry}"), source);
    env.path("p")
}

/// Builds to `out/p.isoplug`.
async fn build_bundle(env: &TestEnv, build: Build) -> Built {
    build_engine(env).build_bundle(build.out(env.path("out/p.isoplug"))).await.unwrap()
}

fn create_bytecode_trust() -> Trust {
    let mut grants = Grants::none();
    grants.bytecode = true;
    Trust::DeclaredAnd(grants)
}

/// Loads the plugin at `path` in a new engine, and returns the text of its tool `run`.
async fn run_plugin(env: &TestEnv, path: &Path, trust: Trust) -> isoplug::Result<String> {
    let engine = build_engine(env);
    engine.load(path, trust).await?;
    let output = engine.call_tool("run", json!({})).await;
    engine.shutdown().await;
    Ok(output?.text)
}

/// A bundle, parsed as `docs/bundle.md` specifies.
#[derive(Clone)]
struct BundleParts {
    version: u32,
    header: Value,
    contents: Vec<u8>,
}

impl BundleParts {
    fn read(path: &Path) -> Self {
        let bytes = fs::read(path).unwrap();
        let read_u32 = |offset: usize| u32::from_le_bytes(bytes[offset..offset + 4].try_into().unwrap());
        let (header, contents) = bytes[16..bytes.len() - 32].split_at(read_u32(12) as usize);
        Self {
            version: read_u32(8),
            header: serde_json::from_slice(header).unwrap(),
            contents: contents.into(),
        }
    }

    /// Writes the bundle to `path` with a valid checksum, which anyone can compute.
    fn write_file(&self, path: &Path) {
        let header = self.header.to_string();
        let numbers = [self.version, header.len() as u32].map(u32::to_le_bytes).concat();
        let body = [b"\x89isoplug", &numbers[..], header.as_bytes(), &self.contents].concat();
        fs::write(path, [&body[..], &Sha256::digest(&body)].concat()).unwrap();
    }

    /// Returns the offset of the bytecode in `contents`.
    fn find_bytecode_offset(&self) -> usize {
        self.contents.len() - self.header["compiled"]["size"].as_u64().unwrap_or(0) as usize
    }
}

fn find_text(bytes: &[u8], text: &str) -> Option<usize> {
    bytes.windows(text.len()).position(|window| window == text.as_bytes())
}

#[track_caller]
fn assert_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "no {part:?} in: {text:.2000}");
}
