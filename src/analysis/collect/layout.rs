//! Lays dependencies out as `node_modules` directories without links, wherever they were installed.

use std::collections::{HashMap, VecDeque};

use crate::analysis::Unit;
use crate::packages::bundle::format::{MAX_ENTRY_COUNT, MAX_NAME_BYTES};

/// The directories of the bundle, each ending in `/` or empty for the top, with the unit that each holds.
///
/// A package goes to the top, unless its importer would find another of its name first.
pub fn assign_directories(units: &[Unit]) -> Result<HashMap<String, usize>, String> {
    let mut assigned = HashMap::from([(String::new(), 0)]);
    let mut queue = VecDeque::from([(String::new(), 0)]);
    while let Some((importer, unit)) = queue.pop_front() {
        for (name, &dependency) in &units[unit].dependencies {
            let nest_in = |directory: &str| format!("{directory}node_modules/{name}/");
            let ancestors = importer.rmatch_indices('/').map(|(end, _)| &importer[..=end]).chain([""]);
            let directory = match ancestors.map(nest_in).find_map(|directory| assigned.get(&directory)) {
                Some(&existing) if existing == dependency => continue,
                Some(_) => nest_in(&importer),
                None => nest_in(""),
            };
            if directory.len() > MAX_NAME_BYTES || assigned.len() > MAX_ENTRY_COUNT {
                return Err(format!("the versions of {name} depend on one another in a cycle; dedupe them"));
            }
            assigned.insert(directory.clone(), dependency);
            queue.push_back((directory, dependency));
        }
    }
    Ok(assigned)
}
