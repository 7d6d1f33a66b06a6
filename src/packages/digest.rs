//! Lists and hashes a package's files, in one way for every format.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use walkdir::{DirEntry, Metadata, WalkDir};

use crate::util::error::{Result, bail, describe_io_error, error};

/// Size limits for a package. The defaults are large enough for `node_modules`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PackageLimits {
    /// The maximum number of files and directories. The default is 100,000.
    pub entries: usize,
    /// The maximum size of one file, in bytes. The default is 256 MiB.
    pub file: u64,
    /// The maximum total size of all files, in bytes. The default is 1 GiB.
    pub total: u64,
    /// Whether `node_modules/.bin`, which holds only links, is skipped. The default is `true`.
    pub skips_npm_links: bool,
}

impl Default for PackageLimits {
    fn default() -> Self {
        Self { entries: 100_000, file: 256 << 20, total: 1 << 30, skips_npm_links: true }
    }
}

impl PackageLimits {
    /// The fixed limits of an Echo package.
    pub const ECHO: Self = Self { entries: 4096, file: 32 << 20, total: 128 << 20, skips_npm_links: false };

    /// No limits, for a package whose size was checked when it was copied.
    pub(crate) const NONE: Self =
        Self { entries: usize::MAX, file: u64::MAX, total: u64::MAX, skips_npm_links: false };
}

/// One regular file of a package.
#[derive(Debug)]
pub struct PackageFile {
    /// The path relative to the package's directory, with `/` as the separator.
    pub name: String,
    pub path: PathBuf,
    /// The permission bits.
    pub mode: u32,
    pub size: u64,
}

/// Returns the SHA-256 of the names, permission bits and contents of all files in the directory at `package`,
/// or of that one file, as 64 hexadecimal digits. This function blocks.
///
/// # Errors
///
/// Before it reads any file, it fails with [`LimitExceeded`](crate::ErrorKind::LimitExceeded) if the package
/// exceeds `limits`, and with [`InvalidPlugin`](crate::ErrorKind::InvalidPlugin) if the package contains a
/// symbolic link or a special file. It fails with [`Io`](crate::ErrorKind::Io) if a file cannot be read.
pub fn digest(package: &Path, limits: &PackageLimits) -> Result<String> {
    let mut hash = Sha256::new();
    for file in list_files(package, limits)? {
        hash.update(format!("{}\0{:04o}\0", file.name, file.mode));
        hash_file(&mut hash, &file).map_err(describe_io_error("read", &file.path))?;
        hash.update([0]);
    }
    Ok(hex::encode(hash.finalize()))
}

fn hash_file(hash: &mut Sha256, file: &PackageFile) -> io::Result<()> {
    // Reading one byte past `file.size` detects a file that has grown, and bounds the read.
    let mut reader =
        BufReader::with_capacity(64 << 10, File::open(&file.path)?.take(file.size.saturating_add(1)));
    while let length @ 1.. = reader.fill_buf()?.len() {
        hash.update(reader.buffer());
        reader.consume(length);
    }
    match reader.get_ref().limit() {
        1 => Ok(()),
        _ => Err(io::Error::other("the file changed while it was read")),
    }
}

/// Lists the files that [`digest`] covers, in its order.
pub fn list_files(package: &Path, limits: &PackageLimits) -> Result<Vec<PackageFile>> {
    let package_path = package.display();
    let is_directory = package.is_dir();
    let base = package.parent().filter(|_| !is_directory).unwrap_or(package);
    let is_skipped = |entry: &DirEntry| limits.skips_npm_links && entry.path().ends_with("node_modules/.bin");
    let to_error = |error: walkdir::Error| error!(Io, "cannot list the files of {package_path}: {error}");
    let entries = WalkDir::new(package).min_depth(is_directory.into()).into_iter();

    let mut files = Vec::new();
    let mut total_bytes = 0;
    for (entry_count, entry) in (1..).zip(entries.filter_entry(|entry| !is_skipped(entry))) {
        let entry = entry.map_err(to_error)?;
        let path = entry.path();
        let metadata = entry.metadata().map_err(to_error)?;
        let file = path.display();
        let size = metadata.len();
        if entry_count > limits.entries {
            bail!(
                LimitExceeded,
                "{package_path} holds more than the limit of {} files and directories",
                limits.entries
            );
        } else if metadata.is_dir() {
            continue;
        } else if !metadata.is_file() {
            let kind = if metadata.is_symlink() { "a symbolic link" } else { "not a regular file" };
            bail!(InvalidPlugin, "{file} is {kind}; a package may hold only files and directories");
        } else if size > limits.file {
            bail!(LimitExceeded, "{file} has {size} bytes, past the limit of {} for one file", limits.file);
        }
        total_bytes = size.saturating_add(total_bytes);
        if total_bytes > limits.total {
            bail!(LimitExceeded, "{package_path} holds more than the limit of {} bytes", limits.total);
        }
        let components = path.strip_prefix(base).unwrap_or(path).iter().map(|component| component.to_str());
        let Some(components) = components.collect::<Option<Vec<_>>>() else {
            bail!(InvalidPlugin, "the name of {file} is not Unicode; rename it");
        };
        files.push(PackageFile {
            name: components.join("/"),
            path: path.into(),
            mode: get_permission_bits(&metadata),
            size,
        });
    }
    files.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(files)
}

#[cfg(unix)]
pub(crate) fn get_permission_bits(metadata: &Metadata) -> u32 {
    walkdir::os::unix::MetadataExt::mode(metadata) & 0o777
}

#[cfg(not(unix))]
pub(crate) fn get_permission_bits(metadata: &Metadata) -> u32 {
    if metadata.permissions().readonly() { 0o444 } else { 0o666 }
}
