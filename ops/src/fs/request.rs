//! The requests of `js/node/internal/fs`, and their replies.

use deno_core::ToJsBuffer;
use serde::{Deserialize, Serialize};

use crate::grants::OpenFlags;

pub type Descriptor = i32;
pub type Mode = u32;
pub type WatchId = i32;
/// An offset in a file, or `None` for the descriptor's current position.
pub type Position = Option<u64>;

/// One file operation. Paths are unresolved, and the bytes to write are a separate argument of the op.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    Open(String, OpenFlags, Mode),
    Close(Descriptor),
    Read(Descriptor, usize, Position),
    Write(Descriptor, Position),
    Truncate(Descriptor, u64),
    Sync(Descriptor),
    /// The flag requests UTF-8 text instead of bytes.
    ReadFile(Target, bool),
    /// The flag requests an `fsync`.
    WriteFile(String, OpenFlags, Mode, bool),
    /// The flag makes the copy fail if the destination exists.
    CopyFile(String, String, bool),
    Stat(Target),
    /// Returns [`Reply::Nothing`] for a missing file, as creating a JavaScript error is slow.
    StatIfThere(Target),
    Statfs(String),
    Access(String, Mode),
    Realpath(String),
    Readlink(String),
    Readdir(String),
    Mkdir(String, Mode),
    Rmdir(String),
    Unlink(String),
    /// Fails unless the whole tree may be removed, so that a denied `rm` removes nothing.
    CheckTree(String),
    Rename(String, String),
    Link(String, String),
    Symlink(String, String),
    Chmod(Target, Mode),
    /// A user or group id of `None` is not changed.
    Chown(Target, Option<u32>, Option<u32>),
    /// The access time and the modification time, in seconds since the Unix epoch.
    Utimes(Target, f64, f64),
    Watch(String),
    Unwatch(WatchId),
    /// Waits for the next watch events. Only the asynchronous op supports it.
    Changes(()),
}

/// The three ways in which Node names a file, as in `stat`, `lstat` and `fstat`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    Path(String),
    Link(String),
    Fd(Descriptor),
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Reply {
    Nothing,
    Number(f64),
    Numbers(Vec<f64>),
    Text(String),
    Bytes(ToJsBuffer),
    /// Names, and the type bits of each one's mode.
    Entries(Vec<String>, Vec<u32>),
    Changes(Vec<Change>),
}

/// An event of a watch.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub id: WatchId,
    /// False if an entry was created, removed or renamed.
    pub in_place: bool,
    /// The name of the entry in a watched directory, or `None` for the watched path itself.
    pub name: Option<String>,
}

impl From<()> for Reply {
    fn from((): ()) -> Self {
        Self::Nothing
    }
}

impl Request {
    /// Whether the request reads only metadata.
    pub fn is_probe(&self) -> bool {
        matches!(
            self,
            Self::Stat(_) | Self::StatIfThere(_) | Self::Access(..) | Self::Realpath(_) | Self::Readlink(_)
        )
    }

    /// The system call and the paths that Node's error would name.
    pub fn describe(&self) -> (&'static str, Vec<&str>) {
        match self {
            Self::Open(path, ..) | Self::WriteFile(path, ..) => ("open", vec![path]),
            Self::Close(_) => ("close", vec![]),
            Self::Read(..) => ("read", vec![]),
            Self::Write(..) => ("write", vec![]),
            Self::Truncate(..) => ("ftruncate", vec![]),
            Self::Sync(_) => ("fsync", vec![]),
            Self::ReadFile(target, _) => target.describe(["open", "open", "fstat"]),
            Self::CopyFile(from, to, _) => ("copyfile", vec![from, to]),
            Self::Stat(target) | Self::StatIfThere(target) => target.describe(["stat", "lstat", "fstat"]),
            Self::Statfs(path) => ("statfs", vec![path]),
            Self::Access(path, _) => ("access", vec![path]),
            Self::Realpath(path) => ("realpath", vec![path]),
            Self::Readlink(path) => ("readlink", vec![path]),
            Self::Readdir(path) => ("scandir", vec![path]),
            Self::Mkdir(path, _) => ("mkdir", vec![path]),
            Self::Rmdir(path) => ("rmdir", vec![path]),
            Self::Unlink(path) => ("unlink", vec![path]),
            Self::CheckTree(path) => ("rm", vec![path]),
            Self::Rename(from, to) => ("rename", vec![from, to]),
            Self::Link(from, to) => ("link", vec![from, to]),
            Self::Symlink(target, path) => ("symlink", vec![target, path]),
            Self::Chmod(target, _) => target.describe(["chmod", "lchmod", "fchmod"]),
            Self::Chown(target, ..) => target.describe(["chown", "lchown", "fchown"]),
            Self::Utimes(target, ..) => target.describe(["utime", "lutime", "futime"]),
            Self::Watch(path) => ("watch", vec![path]),
            Self::Unwatch(_) | Self::Changes(()) => ("watch", vec![]),
        }
    }
}

impl Target {
    fn describe(
        &self,
        [path_syscall, link_syscall, descriptor_syscall]: [&'static str; 3],
    ) -> (&'static str, Vec<&str>) {
        match self {
            Self::Path(path) => (path_syscall, vec![path]),
            Self::Link(path) => (link_syscall, vec![path]),
            Self::Fd(_) => (descriptor_syscall, vec![]),
        }
    }
}
