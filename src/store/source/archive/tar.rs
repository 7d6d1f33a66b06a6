//! Tar streams. Each is read to its end, where a decompressor verifies its checksum.

use std::io::{BufReader, Read};
use std::path::Path;

use tar::{Archive, Entry, EntryType};

use super::gzip::skip_zeros;
use super::{BudgetedReader, ReadBudget, create_corruption_error};
use crate::store::source::tree::{Tree, create_file_type_error, is_excluded};
use crate::util::error::Result;

/// The limit on the headers and the padding between the contents of two entries.
const MAX_HEADER_BYTES: u64 = 1 << 20;
const BLOCK_BYTES: u64 = 512;

/// Adds the entries of one archive whose paths pass `is_selected` to `tree`.
pub fn unpack_tar(stream: impl Read, tree: &mut Tree<'_>, is_selected: impl Fn(&Path) -> bool) -> Result<()> {
    unpack_entries(stream, tree, false, is_selected)
}

/// Also reads the archives that follow the first. `stream` must have a checksum, since a header that
/// was overwritten with zeros looks like the end of an archive.
pub fn unpack_concatenated_tars(stream: impl Read, tree: &mut Tree<'_>) -> Result<()> {
    unpack_entries(stream, tree, true, |_| true)
}

fn unpack_entries(
    stream: impl Read,
    tree: &mut Tree<'_>,
    allows_concatenation: bool,
    is_selected: impl Fn(&Path) -> bool,
) -> Result<()> {
    let budget = ReadBudget::default();
    budget.allow_bytes(MAX_HEADER_BYTES);
    let mut archive = Archive::new(BudgetedReader { reader: stream, budget: &budget });
    archive.set_ignore_zeros(allows_concatenation);
    let mut expected_bytes = 0;
    for entry in archive.entries().map_err(create_corruption_error)? {
        let entry = entry.map_err(create_corruption_error)?;
        // The last entry is followed by at least one block of zeros.
        expected_bytes = entry.raw_file_position().saturating_add(entry.size()).saturating_add(BLOCK_BYTES);
        let name = entry.path().map_err(create_corruption_error)?.into_owned();
        if is_selected(&name) {
            add_entry(entry, &name, tree, &budget)?;
            budget.allow_bytes(MAX_HEADER_BYTES);
        } else {
            budget.allow_bytes(entry.size().saturating_add(MAX_HEADER_BYTES));
        }
    }
    if skip_zeros(&mut BufReader::new(archive.into_inner())).map_err(create_corruption_error)? {
        return Err(create_corruption_error("data follows its end-of-archive marker"));
    }
    if budget.consumed_bytes.get() < expected_bytes {
        return Err(create_corruption_error("the archive is truncated, with no end-of-archive marker"));
    }
    Ok(())
}

fn add_entry(
    mut entry: Entry<'_, impl Read>,
    name: &Path,
    tree: &mut Tree<'_>,
    budget: &ReadBudget,
) -> Result<()> {
    match entry.header().entry_type() {
        // Before POSIX, only the slash marked a directory.
        EntryType::Regular if entry.size() == 0 && entry.path_bytes().ends_with(b"/") => {
            tree.add_directory(name)
        }
        EntryType::Regular => {
            let mut extensions =
                entry.pax_extensions().map_err(create_corruption_error)?.into_iter().flatten().flatten();
            // The library would return the sparse map as part of the contents.
            if extensions.any(|extension| extension.key_bytes().starts_with(b"GNU.sparse.")) {
                return Err(create_file_type_error(name));
            }
            budget.allow_bytes(u64::MAX);
            tree.add_file(name, entry.header().mode().is_ok_and(|mode| mode & 0o100 != 0), entry)
        }
        EntryType::Directory => tree.add_directory(name),
        EntryType::XGlobalHeader => tree.add_directory(Path::new("")),
        _ if is_excluded(name) => tree.add_directory(name),
        _ => Err(create_file_type_error(name)),
    }
}
