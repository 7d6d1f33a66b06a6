//! Unpacks zip and tar archives. An archive is either unpacked completely and unaltered, or rejected.

mod gzip;
mod tar;
mod zip;

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use super::tree::Tree;
use crate::util::error::{Error, Result, describe_io_error, error};
pub use tar::unpack_tar;

enum ArchiveKind {
    Zip,
    Tar,
    TarGz,
}

fn detect_kind(file: &Path) -> Option<ArchiveKind> {
    let name = file.file_name()?.to_string_lossy().to_lowercase();
    let kinds = [
        (".zip", ArchiveKind::Zip),
        (".tar", ArchiveKind::Tar),
        (".tgz", ArchiveKind::TarGz),
        (".tar.gz", ArchiveKind::TarGz),
    ];
    kinds.into_iter().find_map(|(suffix, kind)| name.ends_with(suffix).then_some(kind))
}

pub fn is_archive(path: &Path) -> bool {
    path.is_file() && detect_kind(path).is_some()
}

pub fn unpack_archive(archive: &Path, tree: &mut Tree<'_>) -> Result<()> {
    let file = BufReader::new(File::open(archive).map_err(describe_io_error("read", archive))?);
    let result = match detect_kind(archive) {
        Some(ArchiveKind::Zip) => zip::unpack_zip(file, tree),
        Some(ArchiveKind::TarGz) => tar::unpack_concatenated_tars(gzip::GzipReader::new(file), tree),
        _ => unpack_tar(file, tree, |_| true),
    };
    result.map_err(|error| error.context(archive.file_name().unwrap_or_default().display()))?;
    tree.unwrap_sole_directory()
}

fn create_corruption_error(error: impl std::fmt::Display) -> Error {
    error!(InvalidPlugin, "the archive cannot be read: {error}; download or pack the archive again")
}

/// Counts the bytes that are read, and bounds the metadata that an archive library keeps in memory.
#[derive(Default)]
struct ReadBudget {
    consumed_bytes: Cell<u64>,
    /// The value of `consumed_bytes` past which reads fail.
    limit: Cell<u64>,
}

impl ReadBudget {
    /// Replaces the remaining budget with `byte_count`.
    fn allow_bytes(&self, byte_count: u64) {
        self.limit.set(self.consumed_bytes.get().saturating_add(byte_count));
    }
}

struct BudgetedReader<'a, R> {
    reader: R,
    budget: &'a ReadBudget,
}

impl<R: Read> Read for BudgetedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let byte_count = self.reader.read(buffer)?;
        let ReadBudget { consumed_bytes, limit } = self.budget;
        consumed_bytes.update(|total| total + byte_count as u64);
        if consumed_bytes.get() > limit.get() {
            return Err(io::Error::other("its headers are too large"));
        }
        Ok(byte_count)
    }
}

impl<R: Seek> Seek for BudgetedReader<'_, R> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.reader.seek(position)
    }

    fn stream_position(&mut self) -> io::Result<u64> {
        self.reader.stream_position()
    }
}
