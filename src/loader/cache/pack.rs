//! A copy of the entries that a plugin needs to start, kept as one more entry. Opening a file costs
//! more than reading a small one, and a package may have hundreds of modules.

use std::collections::HashMap;
use std::path::Path;

use bytes::Bytes;

use super::{CodeCache, Key};

/// With fewer entries, a pack saves nothing.
const MIN_ENTRY_COUNT: usize = 8;
/// A larger entry is worth opening a file for.
const MAX_ENTRY_BYTES: usize = 256 << 10;
/// While its plugin starts, a pack is not charged to the memory budget.
const MAX_PACK_BYTES: usize = 4 << 20;

pub struct Pack {
    key: Key,
    /// The entries that the previous start wrote.
    stored: HashMap<Key, Bytes>,
    used: HashMap<Key, Bytes>,
    used_bytes: usize,
    is_outdated: bool,
}

impl Pack {
    pub fn read(files: &CodeCache, package: &Path) -> Self {
        let key = Key::new("pack", &package.to_string_lossy(), "");
        let bytes = files.get(&key).unwrap_or_default();
        let entries: Vec<(Key, &[u8])> = postcard::from_bytes(&bytes).unwrap_or_default();
        let stored = entries.into_iter().map(|(key, payload)| (key, bytes.slice_ref(payload))).collect();
        Self { key, stored, used: HashMap::new(), used_bytes: 0, is_outdated: false }
    }

    pub fn get(&mut self, key: &Key) -> Option<Bytes> {
        if let Some(payload) = self.stored.remove(key) {
            self.try_insert(key, payload);
        }
        self.used.get(key).cloned()
    }

    pub fn put(&mut self, key: &Key, payload: &[u8]) {
        // It may replace code that V8 has rejected, which must be removed even if this does not fit.
        self.is_outdated |= self.used.remove(key).is_some();
        if payload.len() <= MAX_ENTRY_BYTES {
            self.is_outdated |= self.try_insert(key, Bytes::copy_from_slice(payload));
        }
    }

    /// Returns `false` if `payload` would exceed `MAX_PACK_BYTES`.
    fn try_insert(&mut self, key: &Key, payload: Bytes) -> bool {
        let fits = self.used_bytes + payload.len() <= MAX_PACK_BYTES;
        if fits {
            self.used_bytes += payload.len();
            self.used.insert(*key, payload);
        }
        fits
    }

    pub fn write(self, files: &CodeCache) {
        if self.is_outdated && self.used.len() + self.stored.len() >= MIN_ENTRY_COUNT {
            let bytes = postcard::to_vec(&self.used).expect("a map of bytes always serializes");
            files.put(&self.key, &bytes);
        }
    }
}
