//! Deletes unreferenced packages, and the data of plugins that were uninstalled with their data.
//!
//! Only renames and deletions of single files happen under the store's lock. What cannot be deleted
//! stays recorded and is retried after the next change, so a failure here fails no other operation.
//!
//! Each running plugin holds a shared lock on its data directories. Their entry in the registry is
//! removed only under the exclusive lock, so what a plugin writes while it stops is deleted too.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Disk;
use super::registry::Registry;
use super::remove_tree::remove_tree;
use crate::formats::FORMATS;
use crate::util::error::{Result, describe_io_error};
use crate::util::file_lock::{FileLock, LockMode};
use crate::util::log::file::LogFile;
use crate::util::log::queue::log_debug;
use crate::util::paths::to_installed_directory_name;

/// The process that holds the store's lock collects garbage itself afterwards, so a short wait suffices.
const COLLECTION_LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// The prefix of a directory in `packages` that any process may delete without a lock.
const TRASH_PREFIX: &str = "trash-";

impl Disk {
    /// Deletes what is neither referenced nor in use.
    pub fn collect_garbage(&self) {
        // A store that is being swapped for another must not be recreated empty.
        if self.root.is_dir() {
            log_failure(self.commit_update(COLLECTION_LOCK_TIMEOUT, |_| Ok(())));
            self.delete_garbage();
        }
    }

    /// The part of a collection that needs the store's lock.
    pub(super) fn mark_garbage(&self, registry: &Registry) {
        for id in &registry.discarded {
            log_failure(self.delete_settings_and_logs(id));
        }
        let referenced: HashSet<_> =
            registry.iter_versions().map(|version| self.get_package_directory(version)).collect();
        let directories: HashSet<_> =
            list_directory(&self.get_packages_directory()).map(|path| path.with_extension("")).collect();
        for directory in directories.difference(&referenced).filter(|path| !is_trash(path)) {
            let lock_path = directory.with_extension("lock");
            if let Ok(_lock) = FileLock::acquire(&lock_path, LockMode::Exclusive, Duration::ZERO)
                && self.move_to_trash(directory).is_ok()
            {
                let _ = fs::remove_file(lock_path);
            }
        }
    }

    /// The part of a collection that runs without the store's lock.
    pub(super) fn delete_garbage(&self) {
        let Ok(registry) = self.read_registry() else { return };
        for path in list_directory(&self.get_packages_directory()).filter(|path| is_trash(path)) {
            log_failure(delete_path(&path));
        }
        for (id, generation) in registry.list_discarded_data() {
            log_failure(self.delete_unused_data(id, generation, Duration::ZERO).map(drop));
        }
    }

    /// Deletes the discarded data of `id`, and of no other plugin.
    ///
    /// It waits up to `timeout` for running instances to stop. After that it deletes what exists, and
    /// the last instance deletes the rest when it stops.
    pub(super) fn delete_discarded_data(&self, id: &str, timeout: Duration) -> Result<()> {
        for (_, generation) in self.read_registry()?.list_discarded_data().filter(|(other, _)| *other == id) {
            if self.delete_unused_data(id, generation, timeout)? {
                continue;
            }
            // The shared lock keeps the entry in the registry, so no new install reuses `generation`.
            let lock_path = self.data_lock_path(id, generation);
            if let Ok(_lock) = FileLock::acquire(&lock_path, LockMode::Shared, Duration::ZERO)
                && self.read_registry()?.is_discarded(id, generation)
            {
                log_failure(self.delete_data_directories(id, generation));
            }
        }
        Ok(())
    }

    /// Returns false if the data is still locked after `timeout`.
    pub(super) fn delete_unused_data(&self, id: &str, generation: u32, timeout: Duration) -> Result<bool> {
        let lock_path = self.data_lock_path(id, generation);
        let _lock = match FileLock::acquire(&lock_path, LockMode::Exclusive, timeout) {
            Ok(lock) => Some(lock),
            Err(error) if error.kind() == ErrorKind::TimedOut => return Ok(false),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(describe_io_error("lock", &lock_path)(error)),
        };
        if self.read_registry()?.is_discarded(id, generation) {
            self.delete_data_directories(id, generation)?;
            self.commit_update(COLLECTION_LOCK_TIMEOUT, |registry| {
                if !registry.stale_data.remove(&(id.to_owned(), generation)) && registry.discarded.remove(id)
                {
                    self.delete_settings_and_logs(id)?;
                    registry.data_generations.remove(id);
                }
                Ok(())
            })?;
        }
        let _ = fs::remove_file(lock_path);
        Ok(true)
    }

    /// Gives a new install of `id` directories that no discarded data occupies. Call it inside [`Disk::update_registry`].
    pub(super) fn allocate_data_generation(&self, id: &str, registry: &mut Registry) -> Result<()> {
        if registry.discarded.remove(id) {
            self.delete_settings_and_logs(id)?;
            registry.stale_data.insert((id.to_owned(), registry.get_data_generation(id)));
        }
        let mut generation = 0;
        while registry.is_discarded(id, generation) {
            generation += 1;
        }
        registry.data_generations.remove(id);
        if generation > 0 {
            registry.data_generations.insert(id.to_owned(), generation);
        }
        Ok(())
    }

    /// Renames a directory in `packages`, if it exists. Call it inside [`Disk::update_registry`].
    pub(super) fn move_to_trash(&self, directory: &Path) -> Result<()> {
        match fs::rename(
            directory,
            self.get_packages_directory().join(format!("{TRASH_PREFIX}{}", uuid::Uuid::new_v4())),
        ) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(describe_io_error("delete", directory)(error))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn data_lock_path(&self, id: &str, generation: u32) -> PathBuf {
        self.root.join(to_installed_directory_name(id, generation) + ".lock")
    }

    /// The paths of an installed plugin's directory below `<home>/<kind>`, in every scope.
    pub(super) fn list_plugin_directories(&self, kind: &str, id: &str, generation: u32) -> Vec<PathBuf> {
        let name = to_installed_directory_name(id, generation);
        list_directory(&self.home.join(kind)).map(|scope| scope.join(&name)).collect()
    }

    pub(super) fn delete_data_directories(&self, id: &str, generation: u32) -> Result<()> {
        let directories = ["data", "tmp"].map(|kind| self.list_plugin_directories(kind, id, generation));
        let results: Vec<_> = directories.iter().flatten().map(|path| delete_path(path)).collect();
        results.into_iter().collect()
    }

    fn delete_settings_and_logs(&self, id: &str) -> Result<()> {
        for log in LogFile::list_in_all_scopes(&self.home, id) {
            log_failure(delete_path(&log.backup_path()).and(delete_path(log.path())));
        }
        let mut paths = vec![self.root.join(super::settings::get_file_name(id, true))];
        paths.extend(super::rollback::list_file_names(id).map(|name| self.root.join(name)));
        // A `config.json` inside an unmanaged plugin's directory belongs to that plugin.
        let config_file = self.find_config_file(id);
        if !config_file.parent().is_some_and(|directory| FORMATS.is_plugin_directory(directory)) {
            paths.push(config_file);
        }
        paths.iter().try_for_each(|path| delete_path(path))
    }
}

fn list_directory(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn is_trash(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(TRASH_PREFIX.as_bytes()))
}

fn delete_path(path: &Path) -> Result<()> {
    remove_tree(path).map_err(describe_io_error("delete", path))
}

fn log_failure(result: Result<()>) {
    if let Err(error) = result {
        log_debug(format!("garbage collection is postponed: {error}"));
    }
}
