//! Lets plugins that load in parallel reserve ids and names in their load order.

use std::sync::Arc;

use tokio::sync::watch;

/// The progress of a plugin's first activation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Importing,
    /// The plugin has reserved its id.
    Identified,
    /// The plugin is active or has failed.
    Finished,
}

/// One plugin's handle to the progress of its batch.
#[derive(Clone)]
pub struct LoadOrderBarrier {
    stages: Arc<watch::Sender<Vec<Stage>>>,
    index: usize,
}

impl LoadOrderBarrier {
    pub fn create_batch(plugin_count: usize) -> impl Iterator<Item = Self> {
        let stages = Arc::new(watch::Sender::new(vec![Stage::Importing; plugin_count]));
        (0..plugin_count).map(move |index| Self { stages: stages.clone(), index })
    }

    pub fn advance_to(&self, stage: Stage) {
        self.stages.send_if_modified(|stages| {
            let reached = &mut stages[self.index];
            let has_advanced = *reached < stage;
            *reached = stage.max(*reached);
            has_advanced
        });
    }

    /// Whether all earlier plugins have reached `stage`.
    pub fn have_earlier_reached(&self, stage: Stage) -> bool {
        self.is_unblocked(&self.stages.borrow(), stage)
    }

    /// Waits until all earlier plugins have reached `stage`.
    pub async fn wait_for_earlier(&self, stage: Stage) {
        // This holds the sender, so the channel cannot close.
        let _ = self.stages.subscribe().wait_for(|stages| self.is_unblocked(stages, stage)).await;
    }

    fn is_unblocked(&self, stages: &[Stage], stage: Stage) -> bool {
        // A restart is not part of the batch. Scan backwards, because later plugins are likelier to lag.
        stages[self.index] == Stage::Finished
            || stages[..self.index].iter().rev().all(|&earlier| earlier >= stage)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plugin_waits_only_for_earlier_ones_and_stages_never_regress() {
        let barriers: Vec<_> = LoadOrderBarrier::create_batch(3).collect();
        assert!(barriers[0].have_earlier_reached(Stage::Finished));
        assert!(!barriers[1].have_earlier_reached(Stage::Identified));
        barriers[0].advance_to(Stage::Finished);
        barriers[0].advance_to(Stage::Identified);
        assert!(barriers[1].have_earlier_reached(Stage::Finished));
        assert!(!barriers[2].have_earlier_reached(Stage::Identified));
        barriers[2].advance_to(Stage::Finished);
        assert!(barriers[2].have_earlier_reached(Stage::Finished));
    }
}
