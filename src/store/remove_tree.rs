//! Deletes a directory tree whose depth and permissions a plugin chose.
//!
//! `std::fs::remove_dir_all` fails at a read-only directory, and uses a stack frame and a descriptor
//! for each level. Here each subdirectory is renamed to the root before it is emptied, so both are
//! constant. All access is relative to the root's handle, so no symbolic link leads out of the tree.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, Permissions};

/// A running plugin can add entries during a pass, and a rename can fail until space is freed.
const MAX_PASS_COUNT: usize = 3;

/// Deletes the file, symbolic link or directory at `path`, if it exists. It blocks.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let mut result = Ok(());
    for _ in 0..MAX_PASS_COUNT {
        result = ignore_not_found(remove_once(path));
        if result.is_ok() {
            break;
        }
    }
    result
}

fn remove_once(path: &Path) -> io::Result<()> {
    let metadata = match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotADirectory => return Ok(()),
        metadata => metadata?,
    };
    if !metadata.is_dir() {
        // A link to a directory is itself a directory on Windows.
        return fs::remove_file(path).or_else(|error| fs::remove_dir(path).map_err(|_| error));
    }
    let permissions = allow_owner(metadata.permissions());
    let _ = fs::set_permissions(path, permissions.clone());
    let root = Dir::open_ambient_dir(path, cap_std::ambient_authority())?;
    let mut remover = TreeRemover {
        root,
        permissions: Permissions::from_std(permissions),
        pending: Vec::new(),
        first_error: None,
    };
    remover.empty_root()?;
    let TreeRemover { root, first_error, .. } = remover;
    drop(root);
    fs::remove_dir(path).map_err(|error| first_error.unwrap_or(error))
}

struct TreeRemover {
    root: Dir,
    /// Permissions that let the owner list and change a directory.
    permissions: Permissions,
    /// The direct subdirectories of `root` that are still to be deleted.
    pending: Vec<PathBuf>,
    first_error: Option<io::Error>,
}

impl TreeRemover {
    /// Continues after an error, so that one entry does not keep the others.
    fn empty_root(&mut self) -> io::Result<()> {
        self.empty_directory(Path::new("."))?;
        while let Some(name) = self.pending.pop() {
            let result = self.empty_directory(&name).and_then(|()| self.root.remove_dir(&name));
            self.record_error(result);
        }
        Ok(())
    }

    fn empty_directory(&mut self, directory: &Path) -> io::Result<()> {
        for entry in self.root.read_dir(directory)? {
            let entry = entry?;
            let result = if entry.file_type().is_ok_and(|file_type| file_type.is_dir()) {
                self.enqueue_directory(directory, entry.file_name().as_ref())
            } else {
                entry.remove_file()
            };
            self.record_error(result);
        }
        Ok(())
    }

    fn enqueue_directory(&mut self, parent: &Path, name: &Path) -> io::Result<()> {
        let path = parent.join(name);
        let _ = self.root.set_permissions(&path, self.permissions.clone());
        if parent == Path::new(".") {
            self.pending.push(path);
        } else {
            let new_name = uuid::Uuid::new_v4().to_string();
            self.root.rename(&path, &self.root, &new_name)?;
            self.pending.push(new_name.into());
        }
        Ok(())
    }

    fn record_error(&mut self, result: io::Result<()>) {
        if self.first_error.is_none() {
            self.first_error = ignore_not_found(result).err();
        }
    }
}

#[cfg(unix)]
fn allow_owner(_: fs::Permissions) -> fs::Permissions {
    std::os::unix::fs::PermissionsExt::from_mode(0o700)
}

#[cfg(not(unix))]
#[allow(clippy::permissions_set_readonly_false, reason = "the lint is about Unix modes")]
fn allow_owner(mut permissions: fs::Permissions) -> fs::Permissions {
    permissions.set_readonly(false);
    permissions
}

fn ignore_not_found(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
