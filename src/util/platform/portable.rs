//! Fallbacks that use only the standard library. `linux` documents each item.

use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use super::{Resource, ResourceUsage, SignalCallbacks, ThreadUsage};

#[derive(Clone, Copy)]
pub struct ThreadId;

impl ThreadId {
    pub fn freeze(self) {}
}

pub fn contain_signals(_stack_size: usize, _callbacks: SignalCallbacks) -> Option<ThreadId> {
    None
}

pub struct ThreadProbe;

impl ThreadProbe {
    pub fn for_current_thread() -> Option<Self> {
        None
    }

    pub fn read_usage(&self) -> Option<ThreadUsage> {
        None
    }
}

pub fn read_resource_usage(_resource: Resource) -> Option<ResourceUsage> {
    None
}

pub fn read_run_queue_time() -> Option<Duration> {
    None
}

pub fn is_process_descheduled(_process_id: u32) -> bool {
    false
}

pub fn cap_memory(_limit: usize) -> io::Result<()> {
    Ok(())
}

pub fn trim_allocator() {}

#[cfg(feature = "store")]
pub const FLUSH_FILE_SYSTEM: Option<fn(&std::path::Path) -> io::Result<()>> = None;

pub fn this_program() -> PathBuf {
    std::env::current_exe().unwrap_or_default()
}

pub fn detach_from_terminal(_command: &mut Command) {}

pub fn exit_now(code: i32) -> ! {
    std::process::exit(code)
}
