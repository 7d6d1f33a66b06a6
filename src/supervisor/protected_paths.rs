//! Makes the code of each loaded plugin read-only for every plugin of the engine, in all scopes.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use isoplug_ops::grants::Policy;
use parking_lot::Mutex;

use super::{Instance, Plugin};
use crate::protocol::messages::ToPlugin;
use crate::util::paths::resolve_real_path;

#[derive(Default)]
pub struct ProtectedPaths(Mutex<State>);

#[derive(Default)]
struct State {
    /// The paths from which each plugin loads or could load code, by [`Plugin::order`].
    paths_by_plugin: BTreeMap<u64, BTreeSet<PathBuf>>,
    counts: PathCounts,
    /// The policy that each instance was last sent.
    policies: Vec<(Weak<Instance>, Policy)>,
}

/// The reference count of each protected path. In byte order, a directory precedes its descendants.
type PathCounts = BTreeMap<OsString, usize>;

impl ProtectedPaths {
    /// Protects the code of `plugin`, in addition to that of its earlier versions. It blocks on file I/O.
    pub(super) fn protect_plugin(&self, plugin: &Plugin) {
        let code_paths = list_code_paths(&plugin.load.path, &plugin.workspace());
        let state = &mut *self.0.lock();
        if plugin.unload_requested.is_cancelled() {
            return;
        }
        let plugin_paths = state.paths_by_plugin.entry(plugin.order).or_default();
        let mut added = Vec::new();
        for path in code_paths.into_iter().filter(|path| plugin_paths.insert(path.clone())) {
            let count = state.counts.entry(path.clone().into()).or_default();
            if *count == 0 {
                added.push(path);
            }
            *count += 1;
        }
        state.update_policies(&added);
    }

    pub(super) fn unprotect_plugin(&self, plugin: &Plugin) {
        let state = &mut *self.0.lock();
        let mut removed = Vec::new();
        for path in state.paths_by_plugin.remove(&plugin.order).unwrap_or_default() {
            match state.counts.get_mut(path.as_os_str()) {
                Some(count @ 2..) => *count -= 1,
                Some(_) => {
                    state.counts.remove(path.as_os_str());
                    removed.push(path);
                }
                None => {}
            }
        }
        state.update_policies(&removed);
    }

    /// Sets [`Policy::protected_paths`] from the currently protected paths.
    pub(super) fn complete_policy(&self, policy: &mut Policy) {
        policy.protected_paths = list_overlapping_paths(&self.0.lock().counts, policy);
    }

    /// Sends `policy` to `instance`, now and whenever a protected path in its writable directories changes.
    pub(super) fn enforce_policy(&self, instance: &Arc<Instance>, mut policy: Policy) {
        let mut state = self.0.lock();
        policy.protected_paths = list_overlapping_paths(&state.counts, &policy);
        instance.calls.send_message(ToPlugin::SetPolicy(policy.clone().into()));
        state
            .policies
            .retain(|(other, _)| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(instance));
        state.policies.push((Arc::downgrade(instance), policy));
    }
}

impl State {
    /// Sends a new policy to each instance that has a writable directory which overlaps a `changed` path.
    fn update_policies(&mut self, changed: &[PathBuf]) {
        for (instance, policy) in &mut self.policies {
            let overlaps = |directory: &Path| {
                changed
                    .iter()
                    .any(|path| has_byte_prefix(path, directory) || has_byte_prefix(directory, path))
            };
            if list_writable_directories(policy).any(overlaps)
                && let Some(instance) = instance.upgrade()
            {
                policy.protected_paths = list_overlapping_paths(&self.counts, policy);
                instance.calls.send_message(ToPlugin::SetPolicy(policy.clone().into()));
            }
        }
    }
}

fn list_writable_directories(
    Policy { grants, own_directories: own, .. }: &Policy,
) -> impl Iterator<Item = &Path> {
    grants.write.iter().chain([&own.home, &own.temp]).chain(&own.data).map(PathBuf::as_path)
}

/// Compares bytes, not components. That is faster, and a false match only keeps an extra protected path.
fn has_byte_prefix(path: &Path, prefix: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(prefix.as_os_str().as_encoded_bytes())
}

/// Lists the protected paths that overlap a directory to which `policy` allows writing.
fn list_overlapping_paths(counts: &PathCounts, policy: &Policy) -> Vec<PathBuf> {
    let mut overlapping = BTreeSet::new();
    for directory in list_writable_directories(policy) {
        overlapping
            .extend(directory.ancestors().filter(|ancestor| counts.contains_key(ancestor.as_os_str())));
        let following = counts.range(directory.as_os_str().to_owned()..).map(|(path, _)| Path::new(path));
        overlapping.extend(following.take_while(|path| has_byte_prefix(path, directory)));
    }
    overlapping.into_iter().map(Path::to_owned).collect()
}

/// Lists the plugin at `path`, the symbolic links in `path`, and each `node_modules` that it would search,
/// even one that does not exist yet.
fn list_code_paths(path: &Path, workspace: &Path) -> Vec<PathBuf> {
    let package = resolve_real_path(path);
    let links = path.ancestors().filter(|ancestor| ancestor.is_symlink());
    let links = links.filter_map(|link| Some(resolve_real_path(link.parent()?).join(link.file_name()?)));
    // A single file imports from its parent directory, which is protected only below the workspace.
    let is_dedicated =
        |directory: &&Path| package.is_file() && directory.starts_with(workspace) && *directory != workspace;
    let directory = package.parent().filter(is_dedicated).unwrap_or(&package).to_owned();
    let searched = package.ancestors().map(|ancestor| ancestor.join("node_modules"));
    let linked =
        searched.clone().filter(|modules| modules.is_symlink()).map(|modules| resolve_real_path(&modules));
    searched.chain(linked).chain(links).chain([directory]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ancestors_and_descendants_of_writable_directories_overlap() {
        let counts = ["/a", "/a/b/c", "/a/x", "/z"].into_iter().map(|path| (path.into(), 1)).collect();
        let mut policy = Policy::default();
        policy.own_directories.home = "/home".into();
        policy.own_directories.temp = "/temp".into();
        policy.grants.write.push("/a/b".into());
        assert_eq!(list_overlapping_paths(&counts, &policy), [Path::new("/a"), Path::new("/a/b/c")]);
    }
}
