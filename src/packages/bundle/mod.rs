//! Reads a bundle: an archive of a self-contained package, which is unpacked and then read like any other.

pub mod format;
mod unpack;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::{FormatRegistry, Package};
use crate::loader::{Bundled, get_compiler_version};
use crate::packages;
use crate::util::error::{Result, bail, error};
use crate::util::paths::resolve_real_path;
use format::{Archive, Header};
use unpack::UnpackedBundle;

pub(crate) const EXTENSION: &str = "isoplug";

/// The metadata of a bundle.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Bundle {
    /// The plugin's id from its manifest or, without one, an id derived from its package or file name.
    pub id: String,
    /// The plugin's manifest, if it has one. The bundle fails to load if its manifest file differs from this.
    pub manifest: Option<Value>,
    /// The relative paths of the bundle's files, in sorted order.
    pub files: Vec<String>,
    /// Whether the bundle contains the source text of its modules.
    pub has_source: bool,
    /// The versions of V8 and isoplug that produced the bytecode, if the bundle has any.
    pub compiled_by: Option<String>,
    /// The size of the bundle in bytes.
    pub size: u64,
    /// The bundle's SHA-256 checksum, as 64 hexadecimal digits.
    pub digest: String,
}

impl Bundle {
    /// Reads and verifies the bundle at `path`. Nothing is unpacked or run. This function blocks.
    ///
    /// # Errors
    ///
    /// Fails if `path` is not a readable file, or if the bundle is corrupt, exceeds a size limit, or has an
    /// unsupported format version.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Archive::open(path.as_ref()).map(|archive| Self::from_archive(&archive))
    }

    pub(crate) fn from_archive(archive: &Archive) -> Self {
        let Header { id, manifest, files, source, compiled, .. } = &archive.header;
        Self {
            id: id.clone(),
            manifest: manifest.clone(),
            files: files.iter().map(|file| file.name.clone()).collect(),
            has_source: *source,
            compiled_by: compiled.as_ref().map(|compiled| compiled.compiler_version.clone()),
            size: archive.size(),
            digest: archive.digest(),
        }
    }
}

/// The bundle that a package was unpacked from.
#[derive(Debug)]
pub(crate) struct BundleInfo {
    pub file: PathBuf,
    pub has_source: bool,
    compiled_by: Option<String>,
    /// Taken from the verified file and never from the disk, and not decoded until it is trusted.
    bytecode: Vec<u8>,
    unpacked: UnpackedBundle,
}

/// Whether the file at `path` has the extension or the magic bytes of a bundle.
pub(crate) fn is_bundle(path: &Path) -> bool {
    !packages::is_script(path) && path.is_file() && (has_extension(path) || format::has_magic(path))
}

pub(crate) fn has_extension(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(EXTENSION))
}

/// The id in the header of `file`, even if the rest is damaged.
pub(super) fn read_declared_id(file: &Path) -> Option<String> {
    is_bundle(file).then(|| Header::read_unverified(file))?.map(|header| header.id)
}

/// Unpacks `file` in an engine's `home` or, without one, in a directory that lasts as long as the package.
pub(super) fn read_bundle(formats: FormatRegistry, file: &Path, home: Option<&Path>) -> Result<Package> {
    let archive = Archive::open(file)?;
    let unpacked = UnpackedBundle::new(&archive, home)
        .map_err(|error| error!(Io, "cannot unpack {}: {error}", file.display()))?;
    let header = &archive.header;
    let directory = unpacked.directory.clone();
    let bundle_info = BundleInfo {
        file: resolve_real_path(file),
        has_source: header.source,
        compiled_by: header.compiled.as_ref().map(|compiled| compiled.compiler_version.clone()),
        bytecode: archive.bytecode().to_owned(),
        unpacked,
    };
    let main = header.main.as_ref().map_or(directory.clone(), |main| directory.join(main));
    let mut package = formats.read_unbundled(&main).map_err(|error| {
        let message = bundle_info.replace_unpacked_path(error.message());
        error.with_message(message)
    })?;
    let manifest =
        package.manifest.as_ref().map(|manifest| crate::packages::read_json(&manifest.file)).transpose()?;
    if !package.root.0.starts_with(&directory)
        || manifest != header.manifest
        || package.id().is_some_and(|id| id != header.id)
    {
        bail!(
            InvalidPlugin,
            "{}: the bundle's header does not match the manifest in it; build it again",
            file.display()
        );
    }
    package.entry =
        package.entry.map(|entry| header.entry.as_ref().map_or(entry, |name| directory.join(name)));
    package.path = directory;
    package.bundle = Some(bundle_info);
    Ok(package)
}

impl BundleInfo {
    /// Returns the precompiled modules for the loader, which are none unless `trusts_bytecode` is set.
    pub fn load_bytecode(&self, trusts_bytecode: bool) -> Result<Arc<Bundled>> {
        let file = self.file.display();
        if !self.has_source && !trusts_bytecode {
            bail!(
                PermissionDenied,
                "{file} holds bytecode and no source, and bytecode runs outside every limit; pass \
                 --trust-bytecode if you would run a program from its author, or ask for a bundle with source"
            );
        }
        self.check_compiler()?;
        let mut bundled = Bundled::default();
        match self.compiled_by.as_ref().filter(|_| trusts_bytecode) {
            Some(version) if *version == get_compiler_version() => {
                let modules: Vec<(String, _)> = postcard::from_bytes(&self.bytecode).map_err(|_| {
                    error!(InvalidPlugin, "{file}: the bundle's bytecode is damaged; build it again")
                })?;
                let to_absolute = |(name, compiled)| (self.unpacked.directory.join::<String>(name), compiled);
                bundled.compiled = modules.into_iter().map(to_absolute).collect();
            }
            Some(version) => crate::util::log::queue::log_debug(format!(
                "{file} was compiled by {version}, so its source is compiled again"
            )),
            None => {}
        }
        Ok(bundled.into())
    }

    /// Fails if the bundle has no source and its bytecode is from another compiler version.
    pub fn check_compiler(&self) -> Result<()> {
        match self
            .compiled_by
            .as_ref()
            .filter(|version| !self.has_source && **version != get_compiler_version())
        {
            Some(version) => bail!(
                Incompatible,
                "{} holds no source, and its bytecode is for {version}, but this is {}; build it again with \
                 this version, or without --no-source",
                self.file.display(),
                get_compiler_version()
            ),
            None => Ok(()),
        }
    }

    /// Replaces the directory of the unpacked files in `message` with the path of the bundle.
    pub fn replace_unpacked_path(&self, message: &str) -> String {
        message.replace(&*self.unpacked.directory.to_string_lossy(), &self.file.to_string_lossy())
    }
}
