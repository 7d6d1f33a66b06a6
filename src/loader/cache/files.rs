//! The code cache on disk.
//!
//! An entry is one file, named by its key in hexadecimal: the payload, then a CRC-32 of the key
//! and the payload. Entries appear whole, by rename, so hosts can share the directory.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::util::log::queue::log_debug;

/// Part of every key, so that a new layout never reads an old file.
const FORMAT_VERSION: u32 = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CodeCache {
    pub directory: PathBuf,
    /// The size in bytes beyond which the oldest entries are removed.
    pub limit: u64,
}

/// A hash of all of an entry's inputs.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key([u8; 32]);

impl Key {
    pub fn new(purpose: &str, name: &str, text: &str) -> Self {
        // V8 itself accepts a cache from another patch release, and may then crash.
        let build = format!(
            "{FORMAT_VERSION}\0{}\0{}\0{}\0{purpose}\0{name}\0",
            env!("CARGO_PKG_VERSION"),
            v8::V8::get_version(),
            // Covers the flags and the CPU's features.
            v8::script_compiler::cached_data_version_tag(),
        );
        // BLAKE3 hashes chunks in parallel only if they are aligned, so the text is hashed on its own.
        let key = blake3::hash(build.as_bytes());
        Self(blake3::keyed_hash(key.as_bytes(), text.as_bytes()).into())
    }

    fn checksum(&self, payload: &[u8]) -> [u8; 4] {
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&self.0);
        checksum.update(payload);
        checksum.finalize().to_le_bytes()
    }
}

impl CodeCache {
    pub(super) fn get(&self, key: &Key) -> Option<Bytes> {
        let mut payload = fs::read(self.path(key)).ok()?;
        let checksum = payload.split_off(payload.len().checked_sub(4)?);
        (checksum == key.checksum(&payload)).then(|| payload.into())
    }

    pub(super) fn put(&self, key: &Key, payload: &[u8]) {
        if let Err(error) = self.write(key, payload) {
            log_debug(format!("cannot write to the code cache {}: {error}", self.directory.display()));
        }
    }

    fn path(&self, key: &Key) -> PathBuf {
        self.directory.join(hex::encode(key.0))
    }

    fn write(&self, key: &Key, payload: &[u8]) -> io::Result<()> {
        if payload.len() as u64 > self.limit / 2 {
            // It would evict all other entries.
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        fs::create_dir_all(&self.directory)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
        file.write_all(&[payload, &key.checksum(payload)].concat())?;
        file.persist(self.path(key))?;
        // Listing the directory is slow, so prune with probability `payload.len() / (limit / 32)`. The
        // key's first two bytes are the random number, so processes need no shared counter.
        let random = u64::from(u16::from_le_bytes([key.0[0], key.0[1]]));
        if (self.limit / 32).saturating_mul(random) >> 16 <= payload.len() as u64 {
            self.prune()?;
        }
        Ok(())
    }

    /// Removes the oldest entries, until the rest take at most three quarters of `limit`.
    fn prune(&self) -> io::Result<()> {
        let mut entries: Vec<_> = fs::read_dir(&self.directory)?
            .filter_map(|entry| {
                let entry = entry.ok()?;
                let metadata = entry.metadata().ok()?;
                Some((metadata.modified().ok()?, metadata.len(), entry.path()))
            })
            .collect();
        entries.sort();
        let mut total_bytes = 0;
        for (_, size, path) in entries.iter().rev() {
            total_bytes += size;
            if total_bytes > self.limit / 4 * 3 {
                // Another host may have removed it first.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}
