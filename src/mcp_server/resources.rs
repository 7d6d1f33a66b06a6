//! Skills' files, as MCP resources named `skill://<skill>/<path>`.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use deno_core::url::Url;
use rmcp::model::{ReadResourceResult, Resource, ResourceContents};
use tokio::sync::Semaphore;

use super::prompts::format_instructions;
use crate::engine::Scope;
use crate::types::skills::Skill;
use crate::util::error::{Result, bail, error};
use crate::util::executor::run_blocking;

const MAIN_FILE: &str = "SKILL.md";
const MARKDOWN_MIME_TYPE: &str = "text/markdown";

/// How many files and directories of one skill are scanned.
const MAX_ENTRY_COUNT: usize = 1000;
const MAX_FILE_BYTES: u64 = 4 << 20;

/// Keeps a client from occupying the blocking threads that the engine shares.
static FILE_ACCESS_PERMITS: Semaphore = Semaphore::const_new(4);

pub async fn list_resources(scope: &Scope) -> Result<Vec<Resource>> {
    let list_skill_resources = |skill: &Skill| {
        let create_resource =
            |uri, path: &Path| Resource::new(uri, format!("{}/{}", skill.name, to_slash_path(path)));
        let main = create_resource(to_uri(skill, MAIN_FILE.as_ref()), MAIN_FILE.as_ref());
        let others = list_files(skill).into_iter().map(|(uri, path)| create_resource(uri, &path));
        [main.with_description(&skill.description).with_mime_type(MARKDOWN_MIME_TYPE)]
            .into_iter()
            .chain(others)
            .collect()
    };
    let _permit = FILE_ACCESS_PERMITS.acquire().await;
    let skills = list_invocable_skills(scope);
    run_blocking(move || Ok(skills.iter().flat_map::<Vec<_>, _>(list_skill_resources).collect())).await
}

/// Reading any of a skill's files loads the skill, so that the hooks for loading a skill can deny the read.
pub async fn read_resource(scope: &Scope, requested_uri: &str) -> Result<ReadResourceResult> {
    let not_found_error = error!(NotFound, "there is no resource {requested_uri}");
    let Ok(url) = Url::parse(requested_uri) else { return Err(not_found_error) };
    if !list_invocable_skills(scope).iter().any(|skill| url.host_str() == Some(&skill.name)) {
        return Err(not_found_error);
    }
    let skill = scope.load_skill(url.host_str().unwrap_or_default()).await?;
    let _permit = FILE_ACCESS_PERMITS.acquire().await;
    let contents = run_blocking(move || {
        if url.as_str() == to_uri(&skill, MAIN_FILE.as_ref()) {
            // A skill that is registered by code has no `SKILL.md`, so generate it. JSON is valid YAML.
            let frontmatter = serde_json::json!(skill.frontmatter);
            let text = format!("---\n{frontmatter:#}\n---\n{}", format_instructions(&skill));
            return Ok(ResourceContents::text(text, url).with_mime_type(MARKDOWN_MIME_TYPE));
        }
        // `url` only selects one of the listed files, and is never converted to a path.
        let (directory, path) =
            skill.directory.as_ref().zip(list_files(&skill).remove(url.as_str())).ok_or(not_found_error)?;
        read_contents(&directory.join(path), url.as_str())
    });
    Ok(ReadResourceResult::new(vec![contents.await?]))
}

fn list_invocable_skills(scope: &Scope) -> Vec<Skill> {
    scope.skills().into_iter().filter(|skill| skill.user_invocable || skill.model_invocable).collect()
}

fn read_contents(file: &Path, uri: &str) -> Result<ResourceContents> {
    let mut bytes = Vec::new();
    let read_result = File::open(file).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    if read_result.map_err(|error| error!(Io, "cannot read {uri}: {error}"))? as u64 > MAX_FILE_BYTES {
        bail!(LimitExceeded, "{uri} is larger than the limit of {MAX_FILE_BYTES} bytes");
    }
    Ok(match String::from_utf8(bytes) {
        Ok(text) => ResourceContents::text(text.trim_start_matches('\u{feff}'), uri),
        Err(error) => ResourceContents::blob(BASE64_STANDARD.encode(error.as_bytes()), uri),
    })
}

/// Maps the URI of each file of `skill`, except `MAIN_FILE`, to its relative path. Symbolic links are
/// skipped.
fn list_files(skill: &Skill) -> BTreeMap<String, PathBuf> {
    let mut files = BTreeMap::new();
    let Some(root) = &skill.directory else { return files };
    let mut directories = VecDeque::from([PathBuf::new()]);
    let mut remaining_count = MAX_ENTRY_COUNT;
    while let Some(directory) = directories.pop_front() {
        for entry in fs::read_dir(root.join(&directory)).into_iter().flatten().flatten().take(remaining_count)
        {
            remaining_count -= 1;
            let path = directory.join(entry.file_name());
            match entry.file_type() {
                _ if is_private(&entry.file_name().to_string_lossy()) || path == Path::new(MAIN_FILE) => {}
                Ok(kind) if kind.is_dir() => directories.push_back(path),
                Ok(kind) if kind.is_file() => drop(files.insert(to_uri(skill, &path), path)),
                _ => {}
            }
        }
    }
    files
}

/// A skill's directory may be the plugin's own, whose manifest can hold credentials.
fn is_private(name: &str) -> bool {
    name.starts_with('.') || name.ends_with(".plugin.json") || matches!(name, "node_modules" | "package.json")
}

fn to_uri(skill: &Skill, path: &Path) -> String {
    let mut url = Url::parse(&format!("skill://{}", skill.name)).expect("a skill's name is a valid host");
    url.path_segments_mut()
        .expect("the URL has a host")
        .extend(path.iter().map(|part| part.to_string_lossy()));
    url.into()
}

fn to_slash_path(path: &Path) -> String {
    path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}
