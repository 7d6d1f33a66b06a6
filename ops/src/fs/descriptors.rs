//! A plugin's table of open files. Its descriptor numbers are unrelated to the host's.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::disk_usage::FileId;
use super::request::Descriptor;
use crate::descriptor_quota::DescriptorPermit;
use crate::grants::OpenFile;
use crate::{OpError, OpResult};

/// The numbers below this are the standard streams'.
const FIRST_DESCRIPTOR: Descriptor = 3;

/// An open file, with what the disk quota needs to know of it.
pub struct OpenDescriptor {
    pub open: OpenFile,
    pub file_id: FileId,
    pub is_append: bool,
    /// Whether its growth counts against the quota. A rename can change that.
    is_counted: AtomicBool,
}

impl OpenDescriptor {
    pub fn new(open: OpenFile, file_id: FileId, is_append: bool, is_counted: bool) -> Self {
        Self { open, file_id, is_append, is_counted: is_counted.into() }
    }

    pub fn is_counted(&self) -> bool {
        self.is_counted.load(Relaxed)
    }

    pub fn set_counted(&self, is_counted: bool) {
        self.is_counted.store(is_counted, Relaxed);
    }
}

type Entry = (Arc<OpenDescriptor>, Option<DescriptorPermit>);

#[derive(Default)]
pub struct Descriptors(Mutex<BTreeMap<Descriptor, Entry>>);

impl Descriptors {
    pub fn add(&self, file: OpenDescriptor, permit: Option<DescriptorPermit>) -> Descriptor {
        let mut open = self.0.lock();
        let used_count =
            open.keys().zip(FIRST_DESCRIPTOR..).take_while(|(used, lowest)| *used == lowest).count();
        let number = FIRST_DESCRIPTOR + used_count as Descriptor;
        open.insert(number, (file.into(), permit));
        number
    }

    pub fn get(&self, number: Descriptor) -> OpResult<Arc<OpenDescriptor>> {
        self.0.lock().get(&number).map(|(file, _)| file.clone()).ok_or_else(|| OpError::from_code("EBADF"))
    }

    pub fn list(&self) -> Vec<Arc<OpenDescriptor>> {
        self.0.lock().values().map(|(file, _)| file.clone()).collect()
    }

    pub fn contains_file(&self, file_id: FileId) -> bool {
        self.0.lock().values().any(|(file, _)| file.file_id == file_id)
    }

    pub fn close(&self, number: Descriptor) -> OpResult<()> {
        let closed = self.0.lock().remove(&number);
        closed.map(drop).ok_or_else(|| OpError::from_code("EBADF"))
    }
}
