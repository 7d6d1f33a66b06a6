//! Watches the store's directory for changes, without polling.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

use crate::util::error::{Result, error};
use crate::util::executor::run_blocking;

/// Watches the store's path, even after the directory there is replaced.
pub struct StoreWatch {
    state: Arc<WatchState>,
    watcher: RecommendedWatcher,
}

struct WatchState {
    root: PathBuf,
    changed: Notify,
    was_replaced: AtomicBool,
}

impl StoreWatch {
    /// It blocks.
    pub fn new(root: PathBuf) -> Result<Self> {
        let state = Arc::new(WatchState { root, changed: Notify::new(), was_replaced: false.into() });
        Ok(Self { watcher: state.clone().create_watcher()?, state })
    }

    /// Waits for a change. It fails if the watch cannot be renewed, so that later changes may be missed.
    pub async fn wait_for_change(&mut self) -> Result<()> {
        self.state.changed.notified().await;
        if self.state.was_replaced.swap(false, SeqCst) {
            let state = self.state.clone();
            self.watcher = run_blocking(move || state.create_watcher()).await?;
        }
        Ok(())
    }
}

impl WatchState {
    fn create_watcher(self: Arc<Self>) -> Result<RecommendedWatcher> {
        let root = self.root.clone();
        let mut watcher = watch_directory(root.parent().unwrap_or(&root), move |path| {
            if path.is_none_or(|path| path == self.root) {
                self.was_replaced.store(true, SeqCst);
            } else if path.and_then(Path::extension).is_none_or(|kind| kind != "json") {
                return;
            }
            self.changed.notify_one();
        })?;
        match watcher.watch(&root, RecursiveMode::NonRecursive) {
            // If `root` is missing, the watch on the home directory reports when it is created again.
            Err(error) if !matches!(error.kind, notify::ErrorKind::PathNotFound) => {
                Err(create_watch_error(&root, &error))
            }
            _ => Ok(watcher),
        }
    }
}

/// Calls `on_change` with each path directly in `directory` that changes, or with `None` if events were
/// lost.
pub fn watch_directory(
    directory: &Path,
    on_change: impl Fn(Option<&Path>) + Send + 'static,
) -> Result<RecommendedWatcher> {
    let handler = move |event: notify::Result<notify::Event>| match event {
        Ok(event) if !event.need_rescan() => event.paths.iter().for_each(|path| on_change(Some(path))),
        _ => on_change(None),
    };
    // Reads are excluded, or applying a change would trigger another notification.
    let config = notify::Config::default().with_event_kinds(EventKindMask::CORE);
    let watcher = RecommendedWatcher::new(handler, config)
        .and_then(|mut watcher| watcher.watch(directory, RecursiveMode::NonRecursive).map(|()| watcher));
    watcher.map_err(|error| create_watch_error(directory, &error))
}

fn create_watch_error(directory: &Path, error: &notify::Error) -> crate::util::error::Error {
    error!(Io, "cannot watch {}: {error}", directory.display())
}
