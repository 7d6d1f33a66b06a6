//! Reads the limits that the kernel puts on this process, and how much of each is in use.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::util::platform::{Resource, ResourceUsage};

/// Returns `None` if `resource` has no limit, or if that cannot be read.
pub fn read_resource_usage(resource: Resource) -> Option<ResourceUsage> {
    match resource {
        Resource::AddressSpace => read_memory_usage(libc::RLIMIT_AS as _, "VmSize:"),
        Resource::DataSegment => read_memory_usage(libc::RLIMIT_DATA as _, "VmData:"),
        Resource::Mappings => Some(ResourceUsage {
            limit: read_number("/proc/sys/vm/max_map_count")?,
            used: fs::read("/proc/self/maps").ok()?.iter().filter(|&&byte| byte == b'\n').count() as u64,
        }),
        Resource::Threads => {
            let usages = read_cgroup_task_usages().into_iter().chain(read_user_task_usage());
            usages.min_by_key(|usage| usage.limit.saturating_sub(usage.used))
        }
        Resource::Descriptors => Some(ResourceUsage {
            limit: read_soft_limit(libc::RLIMIT_NOFILE as _)?,
            used: fs::read_dir("/proc/self/fd").ok()?.count() as u64,
        }),
    }
}

fn read_soft_limit(resource: libc::c_int) -> Option<u64> {
    let mut limits = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limits` is valid for the call.
    let status = unsafe { libc::getrlimit(resource as _, &mut limits) };
    (status == 0 && limits.rlim_cur != libc::RLIM_INFINITY).then_some(limits.rlim_cur)
}

fn read_number(path: impl AsRef<Path>) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// Reads a field of `/proc/self/status` that is given in kibibytes, as bytes.
pub(super) fn read_status_bytes(field: &str) -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(value.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

fn read_memory_usage(resource: libc::c_int, field: &str) -> Option<ResourceUsage> {
    Some(ResourceUsage { limit: read_soft_limit(resource)?, used: read_status_bytes(field)? })
}

/// `RLIMIT_NPROC` covers all threads of the user, and does not apply to root.
fn read_user_task_usage() -> Option<ResourceUsage> {
    // SAFETY: has no preconditions.
    let user_id = unsafe { libc::getuid() };
    let limit = read_soft_limit(libc::RLIMIT_NPROC as _).filter(|_| user_id != 0)?;
    // The system's total is an upper bound that takes one read, and is exact enough far from the limit.
    let load_average = fs::read_to_string("/proc/loadavg").ok()?;
    let total: u64 = load_average.split_once('/')?.1.split(' ').next()?.parse().ok()?;
    if total < limit / 2 {
        return Some(ResourceUsage { limit, used: total });
    }
    let entries = fs::read_dir("/proc").ok()?.flatten();
    let task_directories = entries.filter_map(|entry| {
        entry.file_name().to_str()?.parse::<u32>().ok()?;
        fs::metadata(entry.path().join("task")).ok().filter(|metadata| metadata.uid() == user_id)
    });
    // A directory has two links, and one for each subdirectory.
    Some(ResourceUsage { limit, used: task_directories.map(|tasks| tasks.nlink().saturating_sub(2)).sum() })
}

/// The `pids` controller of this process's cgroup and of its ancestors, in version 1 or 2.
fn read_cgroup_task_usages() -> Vec<ResourceUsage> {
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let groups = membership.lines().filter_map(|line| match line.split_once(':')?.1.split_once(":/")? {
        ("", group) => Some((Path::new("/sys/fs/cgroup"), Path::new(group))),
        ("pids", group) => Some((Path::new("/sys/fs/cgroup/pids"), Path::new(group))),
        _ => None,
    });
    let directories = groups.flat_map(|(root, group)| group.ancestors().map(move |group| root.join(group)));
    directories
        .filter_map(|directory| {
            let limit = read_number(directory.join("pids.max"))?;
            Some(ResourceUsage { limit, used: read_number(directory.join("pids.current"))? })
        })
        .collect()
}
