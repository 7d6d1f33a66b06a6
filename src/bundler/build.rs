//! The options of a build, and its steps that read and write files.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::analysis::collect::{CollectOptions, CollectTask, CollectedFiles, Contents, to_entry_name};
use crate::loader::get_compiler_version;
use crate::packages::bundle::format::{self, Archive, Bytecode, Header, Member};
use crate::packages::bundle::{Bundle, EXTENSION};
use crate::packages::{self, Finding, Package, digest};
use crate::types::mcp::McpTransport;
use crate::util::error::{Error, Result, bail, describe_io_error, error};
use crate::util::paths::resolve_real_path;

/// The plugin and the options for [`Engine::build_bundle`](crate::Engine::build_bundle).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use]
pub struct Build {
    pub(crate) plugin: PathBuf,
    out: Option<PathBuf>,
    from: Option<PathBuf>,
    source: bool,
    compile: bool,
    minify: bool,
}

/// A bundle that was built.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Built {
    /// The path of the bundle file.
    pub path: PathBuf,
    /// The metadata of the bundle.
    #[serde(flatten)]
    pub bundle: Bundle,
    /// The warnings of the build and of validation.
    pub findings: Vec<Finding>,
}

impl Build {
    /// Returns the default options for the plugin whose directory or single file is at `plugin`.
    pub fn new(plugin: impl AsRef<Path>) -> Self {
        Self {
            plugin: resolve_real_path(plugin.as_ref()),
            out: None,
            from: None,
            source: true,
            compile: true,
            minify: false,
        }
    }

    /// Sets the output `file`, or an existing directory to write it in. The default is `<id>.isoplug` in
    /// the plugin's directory.
    pub fn out(self, file: impl AsRef<Path>) -> Self {
        Self { out: Some(resolve_real_path(file.as_ref())), ..self }
    }

    /// Uses `file`, the output of another bundler, instead of the entry and its imports.
    pub fn from(self, file: impl AsRef<Path>) -> Self {
        Self { from: Some(resolve_real_path(file.as_ref())), ..self }
    }

    /// Sets whether to include the source text of the modules. Without it, the bundle runs only on this version,
    /// and only under [`Grants::bytecode`](crate::Grants::bytecode). The default is `true`.
    pub fn source(self, source: bool) -> Self {
        Self { source, ..self }
    }

    /// Sets whether to include V8's bytecode. The default is `true`.
    pub fn compile(self, compile: bool) -> Self {
        Self { compile, ..self }
    }

    /// Sets whether to shorten identifiers and remove whitespace and comments. The default is `false`.
    #[cfg(feature = "minify")]
    pub fn minify(self, minify: bool) -> Self {
        Self { minify, ..self }
    }

    /// Checks the options, and returns the task that collects the files and writes its result to `temporary_directory`.
    pub(crate) fn create_collect_task(
        &self,
        package: &Package,
        home: &Path,
        temporary_directory: &Path,
    ) -> Result<CollectTask> {
        let plugin = self.plugin.display();
        if !self.source && !self.compile {
            bail!(InvalidInput, "without source and without bytecode, a bundle would hold no code; keep one");
        } else if package.bundle.is_some() {
            bail!(InvalidInput, "{plugin} is a bundle already; name the plugin's source");
        } else if self.from.is_some() && package.entry.is_none() {
            bail!(InvalidInput, "{plugin} has no JavaScript entry for --from to replace");
        } else if let Some(from) = self.from.as_ref().filter(|from| !from.is_file()) {
            bail!(NotFound, "{} is not a file; give --from what the other bundler wrote", from.display());
        } else if let Some(out) = self.out.as_ref().filter(|out| is_invalid_output(out)) {
            bail!(
                InvalidInput,
                "{} is not a valid output path for a bundle; give a name that ends in .{EXTENSION}",
                out.display()
            );
        }
        let root = &package.root;
        let mut program_files = Vec::new();
        for server in &package.mcp_servers {
            if let McpTransport::Stdio { command, args, cwd, .. } = &server.transport {
                let directory = cwd.as_ref().unwrap_or(&root.0);
                let paths = args
                    .iter()
                    .chain([command])
                    .filter_map(|argument| root.canonicalize_within(&directory.join(argument)).ok());
                program_files.extend(paths.filter(|path| path.is_file()));
            }
        }
        let program = package.program.iter().map(|program| program.path.clone());
        let manifest = package.manifest.iter().map(|manifest| manifest.file.clone());
        let skills = package.skills.iter().filter_map(|skill| skill.directory.clone());
        program_files.extend(program);
        let pages = package.interface.views.iter().map(|view| root.0.join(&view.entry));
        // The operator's `config.json` is beside a plugin that runs from the home's `plugins` directory.
        let settings = package.settings.as_ref().map(|_| root.0.join("config.json"));
        Ok(CollectTask {
            options: CollectOptions {
                from: self.from.clone(),
                source: self.source,
                compile: self.compile,
                minify: self.minify,
            },
            root: root.0.clone(),
            owns_directory: package.path == root.0,
            entry: package.entry.clone(),
            named: program_files.into_iter().chain(manifest).chain(skills).collect(),
            views: pages.filter_map(|page| Some(page.parent()?.to_owned())).collect(),
            excluded_paths: [home.to_owned()].into_iter().chain(settings).chain(self.from.clone()).collect(),
            result: temporary_directory.join("gathered"),
        })
    }

    /// Writes the bundle to `draft_file`, after `task` has run.
    pub(crate) fn write_draft(
        &self,
        package: &Package,
        id: String,
        task: &CollectTask,
        draft_file: &Path,
    ) -> Result<Bundle> {
        let gathered =
            fs::read(&task.result).and_then(|bytes| postcard::from_bytes(&bytes).map_err(io::Error::other));
        let CollectedFiles { files, compiled, entry } =
            gathered.map_err(describe_io_error("read", &task.result))?;
        let add_plugin_path = |error: Error| error.context(self.plugin.display());
        let mut members = Vec::new();
        let mut contents = Vec::new();
        for (name, file) in files {
            let start = contents.len();
            let executable = match file {
                Contents::File(path) => {
                    append_file(&path, &mut contents).map_err(describe_io_error("read", &path))?
                }
                Contents::Text(text) => {
                    contents.extend_from_slice(text.as_bytes());
                    false
                }
            };
            format::check_size(contents.len() as u64).map_err(add_plugin_path)?;
            members.push(Member { name, size: contents.len() - start, executable });
        }
        let has_bytecode = !compiled.is_empty();
        let start = contents.len();
        if has_bytecode {
            postcard::to_extend(&compiled, &mut contents).map_err(|error| error!(Io, "{error}"))?;
        }
        let main =
            package.entry.as_ref().filter(|_| self.plugin.is_file() && packages::is_script(&self.plugin));
        let header = Header {
            id,
            manifest: package
                .manifest
                .as_ref()
                .map(|manifest| packages::read_json(&manifest.file))
                .transpose()?,
            main: main.and_then(|main| to_entry_name(main, &task.root).ok()),
            entry,
            source: self.source || !has_bytecode,
            files: members,
            compiled: has_bytecode
                .then(|| Bytecode { compiler_version: get_compiler_version(), size: contents.len() - start }),
        };
        let archive = Archive::parse(format::encode_bundle(&header, &contents)).map_err(add_plugin_path)?;
        fs::write(draft_file, archive.bytes()).map_err(describe_io_error("write", draft_file))?;
        Ok(Bundle::from_archive(&archive))
    }

    /// Copies `draft_file` to the output path atomically, and returns that path.
    pub(crate) fn copy_to_output(&self, package: &Package, id: &str, draft_file: &Path) -> Result<PathBuf> {
        let destination = self.out.as_ref().unwrap_or(&package.root.0);
        let out = if destination.is_dir() {
            destination.join(format!("{id}.{EXTENSION}"))
        } else {
            destination.clone()
        };
        let directory = out.parent().unwrap_or(&out);
        let copy_draft = || {
            fs::create_dir_all(directory)?;
            let temporary_file = tempfile::NamedTempFile::new_in(directory)?;
            fs::copy(draft_file, temporary_file.path())?;
            temporary_file.persist(&out).map_err(io::Error::from)
        };
        copy_draft().map_err(describe_io_error("write", &out))?;
        Ok(out)
    }
}

/// Whether a bundle at `out` would replace another kind of file, or be mistaken for a script.
fn is_invalid_output(out: &Path) -> bool {
    let has_contents = out
        .metadata()
        .is_ok_and(|metadata| !metadata.is_dir() && (!metadata.is_file() || metadata.len() > 0));
    packages::is_script(out) || has_contents && !crate::packages::bundle::is_bundle(out)
}

/// Appends the file at `path` to `contents`, and returns whether it is executable.
fn append_file(path: &Path, contents: &mut Vec<u8>) -> io::Result<bool> {
    let mode = digest::get_permission_bits(&walkdir::metadata(path)?);
    File::open(path)?.take(format::MAX_BUNDLE_BYTES + 1).read_to_end(contents)?;
    Ok(mode & 0o111 != 0)
}
