//! Reads files and directories into memory that is charged to the plugin.

use std::io::Read;
use std::sync::Arc;

use cap_std::fs::File;

use super::path_encoding::encode_path;
use super::request::{Position, Reply};
use super::system;
use crate::grants::{CheckedPath, FileError, Files, get_file_type};
use crate::{Budget, OpError, OpResult};

/// Longer text is returned as bytes, as a failed conversion in JavaScript is only an exception.
const MAX_TEXT_BYTES: usize = 16 << 20;
const MAX_FILE_BYTES: u64 = i32::MAX as u64;
const INITIAL_CAPACITY_BYTES: usize = 16 << 10;
/// The size of a directory entry without its name.
const ENTRY_OVERHEAD_BYTES: usize = 64;

pub fn read_bytes(
    mut file: &File,
    length: usize,
    position: Position,
    memory: &Arc<Budget>,
) -> Result<Reply, FileError> {
    let _reservation = memory.charge(length)?;
    let mut bytes = vec![0; length];
    let byte_count = match position {
        Some(position) => system::read_at(file, &mut bytes, position)?,
        None => file.read(&mut bytes)?,
    };
    bytes.truncate(byte_count);
    Ok(Reply::Bytes(bytes.into()))
}

pub fn read_to_end(file: &File, as_text: bool, memory: &Arc<Budget>) -> OpResult<Reply> {
    let size = file.metadata()?.len();
    if size > MAX_FILE_BYTES {
        return Err(OpError::new(
            "ERR_FS_FILE_TOO_LARGE",
            format!("File size ({size}) is greater than 2 GiB"),
        ));
    }
    // The extra byte detects the end of the file. Devices and growing files need more iterations.
    let mut capacity = if size == 0 { INITIAL_CAPACITY_BYTES } else { size as usize + 1 };
    let (mut bytes, mut reservations) = (Vec::new(), Vec::new());
    loop {
        reservations.push(memory.charge(capacity)?);
        bytes.reserve_exact(capacity);
        let byte_count = file.take(capacity as u64).read_to_end(&mut bytes);
        if byte_count.map_err(|error| OpError::from(error).with_syscall("read", &[]))? < capacity {
            break;
        }
        capacity = bytes.len();
    }
    if !as_text || bytes.len() > MAX_TEXT_BYTES {
        return Ok(Reply::Bytes(bytes.into()));
    }
    let decode_lossily =
        |invalid: std::string::FromUtf8Error| String::from_utf8_lossy(invalid.as_bytes()).into_owned();
    Ok(Reply::Text(String::from_utf8(bytes).unwrap_or_else(decode_lossily)))
}

pub fn list_directory(
    files: &Files,
    directory: &CheckedPath,
    memory: &Arc<Budget>,
) -> Result<Reply, FileError> {
    let (mut entries, mut reservations) = (Vec::new(), Vec::new());
    for entry in directory.open_directory()?.entries()? {
        let entry = entry?;
        let name = entry.file_name();
        if files.is_listed(&directory.real_path().join(&name)) {
            reservations.push(memory.charge(name.len() + ENTRY_OVERHEAD_BYTES)?);
            entries.push((name, get_file_type(&entry).map_or(0, system::to_type_bits)));
        }
    }
    entries.sort_unstable();
    let (names, types) = entries.into_iter().map(|(name, bits)| (encode_path(&name), bits)).unzip();
    Ok(Reply::Entries(names, types))
}
