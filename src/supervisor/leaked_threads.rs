//! Bounds the threads that this process leaks because V8 could not stop their code.
//!
//! Each leaked thread keeps its memory until the process ends. The limits widen from one plugin in one
//! scope to the whole process, so that neither a plugin nor a scope alone affects the others.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::SupervisorConfig;
use crate::types::isolation::Isolation;
use crate::util::error::{Result, error};

/// For one plugin in one scope, and for all analyses together.
const MAX_COUNT_PER_OWNER: usize = 8;
const MAX_COUNT_PER_SCOPE: usize = 16;
/// For one plugin in all scopes.
const MAX_COUNT_PER_PLUGIN: usize = 32;
const MAX_COUNT_PER_PROCESS: usize = 64;

/// The owner of each leaked thread.
static LEAKED_THREADS: Mutex<Vec<ThreadOwner>> = Mutex::new(Vec::new());

/// The owner that a leaked thread is counted against.
#[derive(Clone, PartialEq)]
pub enum ThreadOwner {
    Plugin {
        scope: Arc<str>,
        path: PathBuf,
    },
    /// Static analysis. Its input has a new path at each staging, so the path cannot identify it.
    Analysis,
}

impl ThreadOwner {
    fn scope_and_path(&self) -> (Option<&Arc<str>>, Option<&PathBuf>) {
        match self {
            Self::Plugin { scope, path } => (Some(scope), Some(path)),
            Self::Analysis => (None, None),
        }
    }
}

pub fn record_leak(owner: &ThreadOwner) {
    LEAKED_THREADS.lock().push(owner.clone());
}

/// Returns `requested`, or the fallback worker if `owner` may be given no more threads.
pub fn select_isolation(
    owner: &ThreadOwner,
    requested: &Isolation,
    config: &SupervisorConfig,
) -> Result<Isolation> {
    let reached_limit = find_reached_limit(&LEAKED_THREADS.lock(), owner);
    let Some((count, subject)) = reached_limit.filter(|_| matches!(requested, Isolation::Thread)) else {
        return Ok(requested.clone());
    };
    config.fallback_worker.clone().map(Isolation::Process).ok_or_else(|| {
        error!(
            Quarantined,
            "this process has lost {count} threads to {subject}, whose code could not be stopped; \
             use process isolation or set a fallback worker"
        )
    })
}

/// Returns the first limit that applies to `owner` and is reached, with a description of its subject.
fn find_reached_limit(leaked: &[ThreadOwner], owner: &ThreadOwner) -> Option<(usize, &'static str)> {
    let (scope, path) = owner.scope_and_path();
    let count =
        |predicate: &dyn Fn(&ThreadOwner) -> bool| leaked.iter().filter(|other| predicate(other)).count();
    let subject = if scope.is_some() { "this plugin in this scope" } else { "the analysis of plugins" };
    [
        (count(&|other| other == owner), MAX_COUNT_PER_OWNER, subject),
        (count(&|other| other.scope_and_path().0 == scope), MAX_COUNT_PER_SCOPE, "the plugins of this scope"),
        (count(&|other| other.scope_and_path().1 == path), MAX_COUNT_PER_PLUGIN, "this plugin"),
        (leaked.len(), MAX_COUNT_PER_PROCESS, "plugins"),
    ]
    .into_iter()
    .find(|(count, max_count, _)| count >= max_count)
    .map(|(count, _, subject)| (count, subject))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Leaks threads for owners from `create_owner` until one is refused, and returns how many.
    fn count_until_refused(create_owner: impl Fn(usize) -> (usize, usize)) -> usize {
        let mut leaked = Vec::new();
        loop {
            let (scope, path) = create_owner(leaked.len());
            let owner =
                ThreadOwner::Plugin { scope: scope.to_string().into(), path: path.to_string().into() };
            if find_reached_limit(&leaked, &owner).is_some() {
                return leaked.len();
            }
            leaked.push(owner);
        }
    }

    #[test]
    fn each_limit_applies_to_its_own_group() {
        assert_eq!(count_until_refused(|_| (0, 0)), 8);
        assert_eq!(count_until_refused(|index| (0, index)), 16);
        assert_eq!(count_until_refused(|index| (index, 0)), 32);
        assert_eq!(count_until_refused(|index| (index, index)), 64);
    }
}
