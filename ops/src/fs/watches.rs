//! A plugin's inotify watches. Events stay in the kernel's bounded queue until JavaScript requests them.
//!
//! The notify crate watches by path, so a symbolic link created after the check could redirect it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use cap_std::fs::File;
use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::path_encoding::encode_path;
use super::request::{Change, WatchId};
use crate::{OpError, OpResult, io_runtime};

/// The kernel limits the watches of all of a user's programs together.
const MAX_WATCH_COUNT: usize = 8192;

#[derive(Default)]
pub struct Watches {
    queue: Mutex<Option<Arc<AsyncFd<OwnedFd>>>>,
    ids: Mutex<HashSet<WatchId>>,
}

impl Watches {
    /// A file that is watched already keeps its id.
    pub fn add(&self, file: &File) -> OpResult<WatchId> {
        let mut ids = self.ids.lock();
        if ids.len() >= MAX_WATCH_COUNT {
            return Err(OpError::new(
                "ENOSPC",
                format!("a plugin may watch {MAX_WATCH_COUNT} files and directories"),
            ));
        }
        let entry_flags = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let self_flags = WatchFlags::DELETE_SELF | WatchFlags::MOVE_SELF;
        let flags = entry_flags | self_flags | WatchFlags::MODIFY | WatchFlags::ATTRIB;
        let descriptor_path = format!("/proc/self/fd/{}", file.as_raw_fd());
        let id = inotify::add_watch(self.get_or_open_queue()?, descriptor_path, flags)
            .map_err(std::io::Error::from)?;
        ids.insert(id);
        Ok(id)
    }

    pub fn remove(&self, id: WatchId) -> OpResult<()> {
        if self.ids.lock().remove(&id) {
            // This fails if the watch was removed together with its file.
            let _ = inotify::remove_watch(self.get_or_open_queue()?, id);
        }
        Ok(())
    }

    /// Waits for the next changes.
    pub async fn wait_for_changes(&self) -> OpResult<Vec<Change>> {
        Ok(self.get_or_open_queue()?.async_io(Interest::READABLE, read_changes).await?)
    }

    fn get_or_open_queue(&self) -> std::io::Result<Arc<AsyncFd<OwnedFd>>> {
        let mut queue = self.queue.lock();
        if let Some(open) = &*queue {
            return Ok(open.clone());
        }
        let _runtime_guard = io_runtime().enter();
        let descriptor = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        // SAFETY: an `OwnedFd` stays open and the same until the `AsyncFd` that owns it is dropped.
        let opened = unsafe { AsyncFd::register(descriptor) }?;
        Ok(queue.insert(opened.into()).clone())
    }
}

fn read_changes(queue: &OwnedFd) -> std::io::Result<Vec<Change>> {
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let (mut events, mut changes) = (inotify::Reader::new(queue, &mut buffer), Vec::new());
    loop {
        let event = events.next()?;
        if !event.events().contains(ReadFlags::IGNORED) {
            changes.push(Change {
                id: event.wd(),
                in_place: event.events().intersects(ReadFlags::MODIFY | ReadFlags::ATTRIB),
                name: event.file_name().map(|name| encode_path(OsStr::from_bytes(name.to_bytes()))),
            });
        }
        if events.is_buffer_empty() {
            return Ok(changes);
        }
    }
}
