//! Watches plugins' files for changes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::mpsc;
use walkdir::WalkDir;

use crate::output;
use crate::paths::{discover_plugins, is_ignored_name};

/// Merges the events of one save, as an editor writes in several steps, and often several files.
const DEBOUNCE_DELAY: Duration = Duration::from_millis(60);

/// A single-file plugin may be in a directory with many unrelated subdirectories.
const MAX_DIRECTORY_COUNT: usize = 2048;

pub struct PluginWatcher {
    watcher: RecommendedWatcher,
    events: mpsc::UnboundedReceiver<notify::Result<Event>>,
    plugin_paths: Vec<PathBuf>,
    /// The directory of each of `plugin_paths`.
    roots: Vec<PathBuf>,
    /// The engine writes logs and data there.
    home: PathBuf,
}

impl PluginWatcher {
    /// Watches the plugins at the canonical `paths`, and ignores changes in `home`.
    pub fn new(paths: &[PathBuf], home: &Path) -> anyhow::Result<Self> {
        let (sender, events) = mpsc::unbounded_channel();
        // Exclude access events, or each reload would trigger another.
        let config = Config::default().with_event_kinds(EventKindMask::CORE);
        let watcher = RecommendedWatcher::new(move |event| drop(sender.send(event)), config);
        let get_directory =
            |path: &PathBuf| path.parent().filter(|_| path.is_file()).unwrap_or(path).to_owned();
        let roots: Vec<_> = paths.iter().map(get_directory).collect();
        let watcher = watcher.context("cannot watch for changes")?;
        let mut watch = Self {
            watcher,
            events,
            plugin_paths: paths.to_vec(),
            roots: roots.clone(),
            home: home.to_owned(),
        };
        for root in &roots {
            watch.watch_tree(root).with_context(|| format!("cannot watch {}", root.display()))?;
            // Only a watch on the parent reports that a build has recreated `root`. The parent may be
            // unreadable.
            if let Some(parent) = root.parent() {
                let _ = watch.watcher.watch(parent, RecursiveMode::NonRecursive);
            }
        }
        Ok(watch)
    }

    /// Waits for a change, and returns the paths that changed until `DEBOUNCE_DELAY` after it.
    pub async fn wait_for_changes(&mut self) -> Vec<PathBuf> {
        let mut changed_paths = Vec::new();
        while changed_paths.is_empty() {
            let event = self.events.recv().await.expect("the watcher holds the sender");
            self.collect_changed_paths(event, &mut changed_paths);
        }
        tokio::time::sleep(DEBOUNCE_DELAY).await;
        while let Ok(event) = self.events.try_recv() {
            self.collect_changed_paths(event, &mut changed_paths);
        }
        changed_paths.sort();
        changed_paths.dedup();
        for directory in changed_paths.iter().filter(|path| path.is_dir()) {
            if let Err(error) = self.watch_tree(directory) {
                output::log_warning(&format!("cannot watch {}: {error}", directory.display()));
            }
        }
        changed_paths
    }

    fn collect_changed_paths(&self, event: notify::Result<Event>, changed_paths: &mut Vec<PathBuf>) {
        match event.ok().filter(|event| !event.need_rescan()) {
            Some(event) => changed_paths.extend(event.paths.into_iter().filter(|path| self.is_watched(path))),
            // Events were lost, so treat every plugin as changed.
            None => changed_paths.extend(
                self.plugin_paths
                    .iter()
                    .flat_map(|path| discover_plugins(path).into_iter().chain([path.clone()])),
            ),
        }
    }

    fn is_watched(&self, path: &Path) -> bool {
        let is_below = |root: &PathBuf| {
            let is_home = path.starts_with(&self.home) && !root.starts_with(&self.home);
            !is_home
                && path
                    .strip_prefix(root)
                    .is_ok_and(|relative_path| !relative_path.iter().any(is_ignored_name))
        };
        self.plugin_paths.iter().any(|plugin_path| plugin_path == path) || self.roots.iter().any(is_below)
    }

    /// Watches each directory below `root` separately, as a recursive watch would include `node_modules`.
    fn watch_tree(&mut self, root: &Path) -> notify::Result<()> {
        let walk = WalkDir::new(root).into_iter();
        let directories =
            walk.filter_entry(|entry| entry.file_type().is_dir() && self.is_watched(entry.path()));
        let directories: Vec<_> = directories.flatten().take(MAX_DIRECTORY_COUNT).collect();
        if directories.len() == MAX_DIRECTORY_COUNT {
            output::log_warning(&format!(
                "only {MAX_DIRECTORY_COUNT} of the directories in {} are watched",
                root.display()
            ));
        }
        for directory in directories {
            match self.watcher.watch(directory.path(), RecursiveMode::NonRecursive) {
                Err(error)
                    if directory.depth() == 0 || matches!(error.kind, notify::ErrorKind::MaxFilesWatch) =>
                {
                    return Err(error);
                }
                // A subdirectory that is deleted or unreadable contains nothing to load.
                _ => {}
            }
        }
        Ok(())
    }
}
