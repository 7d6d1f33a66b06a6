//! Compiled code that outlives its isolate. An error here only causes a recompile.

mod files;
mod pack;

use std::cell::RefCell;
use std::path::Path;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use files::{CodeCache, Key};
use pack::Pack;

/// The code cache as one isolate uses it.
pub struct Cache {
    files: CodeCache,
    /// `None` once the plugin has started.
    pack: RefCell<Option<Pack>>,
}

impl Cache {
    pub fn open(files: CodeCache, package: &Path) -> Self {
        Self { pack: RefCell::new(Some(Pack::read(&files, package))), files }
    }

    /// Returns the cached result for `text`, or else calls `compute` and caches its result.
    pub fn memoize<T: Serialize + DeserializeOwned, E>(
        cache: Option<&Self>,
        purpose: &str,
        name: &str,
        text: &str,
        compute: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let Some(cache) = cache else { return compute() };
        let key = Key::new(purpose, name, text);
        if let Some(cached) = cache.get(&key).and_then(|bytes| postcard::from_bytes(&bytes).ok()) {
            return Ok(cached);
        }
        let value = compute()?;
        if let Ok(bytes) = postcard::to_vec(&value) {
            cache.put(&key, &bytes);
        }
        Ok(value)
    }

    pub fn get(&self, key: &Key) -> Option<Bytes> {
        let Some(pack) = &mut *self.pack.borrow_mut() else { return self.files.get(key) };
        if let Some(payload) = pack.get(key) {
            return Some(payload);
        }
        let payload = self.files.get(key)?;
        pack.put(key, &payload);
        Some(payload)
    }

    pub fn put(&self, key: &Key, payload: &[u8]) {
        self.files.put(key, payload);
        if let Some(pack) = &mut *self.pack.borrow_mut() {
            pack.put(key, payload);
        }
    }

    pub fn is_packing(&self) -> bool {
        self.pack.borrow().is_some()
    }

    /// Writes the entries used so far as the pack for the plugin's next start.
    pub fn finish_packing(&self) {
        if let Some(pack) = self.pack.take() {
            pack.write(&self.files);
        }
    }
}
