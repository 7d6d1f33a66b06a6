//! Zip archives. The library verifies each file's checksum, and this module the list of files.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::PathBuf;

use zip::ZipArchive;

use super::{BudgetedReader, ReadBudget, create_corruption_error};
use crate::store::source::tree::{Tree, create_file_type_error, is_excluded};
use crate::util::error::Result;

/// The limit on the central directory: this many bytes for each entry that the package may have.
const MAX_MEAN_RECORD_BYTES: u64 = 512;
const MIN_DIRECTORY_BUDGET_BYTES: u64 = 1 << 20;

const CENTRAL_SIGNATURE: &[u8] = b"PK\x01\x02";
const CENTRAL_HEADER_BYTES: usize = 46;
const LOCAL_HEADER_BYTES: usize = 30;

pub fn unpack_zip(mut file: BufReader<File>, tree: &mut Tree<'_>) -> Result<()> {
    let budget = ReadBudget::default();
    let directory_bytes = (tree.limits().entries as u64).saturating_mul(MAX_MEAN_RECORD_BYTES);
    budget.allow_bytes(directory_bytes.max(MIN_DIRECTORY_BUDGET_BYTES));
    let mut archive = ZipArchive::new(BudgetedReader { reader: &mut file, budget: &budget })
        .map_err(create_corruption_error)?;
    budget.allow_bytes(u64::MAX);
    // In a truncated archive, the library finds the end record of any archive that is stored inside it.
    if archive.offset() != 0 {
        return Err(create_corruption_error("the archive is truncated, or other data precedes it"));
    }
    let mut header_offsets = Vec::new();
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(create_corruption_error)?;
        header_offsets.push(entry.header_start());
        // Some Windows tools write backslashes.
        let name = PathBuf::from(entry.name().map_err(create_corruption_error)?.replace('\\', "/"));
        if entry.is_dir() || entry.is_symlink() && is_excluded(&name) {
            tree.add_directory(&name)?;
        } else if entry.is_symlink() {
            return Err(create_file_type_error(&name));
        } else {
            tree.add_file(&name, entry.unix_mode().is_some_and(|mode| mode & 0o100 != 0), entry)?;
        }
    }
    let directory_offset = archive.central_directory_start();
    drop(archive);
    check_names(&mut file, directory_offset, &header_offsets).map_err(create_corruption_error)
}

/// Checks that the central directory has exactly one record for each of the local headers at
/// `header_offsets`, with the same name. No checksum covers the names or their count, and the library
/// keeps only the last of two entries with one name.
fn check_names(file: &mut BufReader<File>, directory_offset: u64, header_offsets: &[u64]) -> io::Result<()> {
    let mut header_offsets = header_offsets.iter();
    let mut record_offset = directory_offset;
    loop {
        if read_bytes(file, record_offset, CENTRAL_SIGNATURE.len())? != CENTRAL_SIGNATURE {
            return Ok(());
        }
        let record = read_bytes(file, record_offset, CENTRAL_HEADER_BYTES)?;
        let [name_length, extra_length, comment_length] = [28, 30, 32].map(|index| read_u16(&record, index));
        let name = read_bytes(file, record_offset + CENTRAL_HEADER_BYTES as u64, name_length)?;
        record_offset += (CENTRAL_HEADER_BYTES + name_length + extra_length + comment_length) as u64;
        let Some(&header_offset) = header_offsets.next() else {
            let name = String::from_utf8_lossy(&name);
            return Err(io::Error::other(format!("the entry {name:.256?} is a duplicate or is not counted")));
        };
        let header = read_bytes(file, header_offset, LOCAL_HEADER_BYTES)?;
        if read_bytes(file, header_offset + LOCAL_HEADER_BYTES as u64, read_u16(&header, 26))? != name {
            let name = String::from_utf8_lossy(&name);
            return Err(io::Error::other(format!("the entry {name:.256?} does not match its local header")));
        }
    }
}

fn read_bytes(file: &mut BufReader<File>, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    let file = file.get_mut();
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn read_u16(header: &[u8], index: usize) -> usize {
    u16::from_le_bytes([header[index], header[index + 1]]).into()
}
