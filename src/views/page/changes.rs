//! Notifies the page when its data may have changed, in this process or in another.

use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use notify::RecommendedWatcher;
use tokio::sync::watch;

use crate::engine::Scope;
use crate::store;
use crate::types::events::EventKind;
use crate::util::error::{Result, error};
use crate::util::executor::{self, run_blocking};
use crate::util::platform;
use crate::util::time::Timestamp;

/// The minimum time between two notifications. Changes within it are coalesced.
const THROTTLE_INTERVAL: Duration = Duration::from_millis(200);

pub struct ChangeWatcher {
    scope: Scope,
    log_receiver: watch::Receiver<()>,
    _watcher: RecommendedWatcher,
}

impl ChangeWatcher {
    pub async fn watch(scope: &Scope) -> Result<Self> {
        let (log_sender, log_receiver) = watch::channel(());
        let log_directory = scope.log_file("any").path().with_file_name("");
        let watcher = run_blocking(move || {
            let result = platform::create_private_directory(&log_directory);
            result.map_err(|error| error!(Io, "cannot create {}: {error}", log_directory.display()))?;
            store::watch_directory(&log_directory, move |_| log_sender.send_replace(()))
        });
        Ok(Self { scope: scope.clone(), log_receiver, _watcher: watcher.await? })
    }

    /// Returns a stream with an item for each batch of changes. `request_completed` is notified by the
    /// views' requests.
    pub fn subscribe(&self, request_completed: watch::Receiver<()>) -> impl Stream<Item = ()> + use<> {
        let to_stream = |receiver| {
            stream::unfold(receiver, async |mut receiver: watch::Receiver<()>| {
                receiver.changed().await.ok().map(|()| ((), receiver))
            })
        };
        let events = self.scope.plugin_table().subscribe_to_events().filter_map(|event| {
            let is_displayed = !matches!(event.kind, EventKind::Ui { .. } | EventKind::Progress { .. });
            std::future::ready(is_displayed.then_some(()))
        });
        let changes = stream::select(
            events,
            stream::select(to_stream(self.log_receiver.clone()), to_stream(request_completed)),
        );
        let batches = Box::pin(changes.ready_chunks(4096));
        stream::unfold((batches, Timestamp::PAST), async |(mut batches, next_time)| {
            executor::sleep_until(next_time).await;
            batches.next().await.map(|_| ((), (batches, Timestamp::after(THROTTLE_INTERVAL))))
        })
    }
}
