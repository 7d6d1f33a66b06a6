//! Selects whether a plugin's isolate runs in the host's process or in a child process.

use std::path::{Path, PathBuf};

/// Where a plugin's isolate runs.
#[derive(Clone, Debug, Default)]
pub enum Isolation {
    /// The isolate runs on a thread of this process. This is the default, and the fastest.
    #[default]
    Thread,
    /// The isolate runs in a child process, which also contains memory corruption and releases all
    /// of its memory when it exits.
    Process(Worker),
}

/// The program that runs a plugin under [process isolation](Isolation::Process).
#[derive(Clone, Debug)]
pub struct Worker {
    program: PathBuf,
}

impl Worker {
    /// Uses `program`, which is the path or the name of the `isoplug` executable of this same release.
    pub fn at(program: impl Into<PathBuf>) -> Self {
        Self { program: program.into() }
    }

    pub(crate) fn program(&self) -> &Path {
        &self.program
    }
}
