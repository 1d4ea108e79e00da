//! The memory that this process can still get. Everything that takes much of it asks here first.

use std::path::Path;

use crate::error::{Result, ensure};

/// Less than this is not worth the reading of several system files.
const SMALL_BYTES: u64 = 16 << 20;

/// The least of what the system, the process's control groups and its `ulimit`s can still give.
pub(crate) fn available_bytes() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
    // Zero stands for unknown.
    let system = Some(system.available_memory()).filter(|&bytes| bytes > 0);
    let limited = [system, room_in_control_groups(Path::new("/")), room_in_address_space()];
    limited.into_iter().flatten().min().unwrap_or(u64::MAX)
}

/// Fails unless `bytes` more are available. `what` needs them.
pub(crate) fn check(bytes: u64, what: impl std::fmt::Display) -> Result<()> {
    let available = if bytes < SMALL_BYTES { u64::MAX } else { available_bytes() };
    ensure!(
        bytes <= available,
        "{what} needs {} MB of memory, and {} MB are free",
        bytes >> 20,
        available >> 20
    );
    Ok(())
}

/// The lower of `ulimit -v` and `ulimit -d`. Under them, pages count whether or not they are used.
pub(crate) fn address_limit() -> Option<u64> {
    static LIMIT: std::sync::OnceLock<Option<u64>> = std::sync::OnceLock::new();
    *LIMIT.get_or_init(|| address_limits().map(|(limit, _)| limit).min())
}

/// Each limit that is set, with the line of the process's status that counts against it.
fn address_limits() -> impl Iterator<Item = (u64, &'static str)> {
    let limits = read("/proc/self/limits");
    [("Max address space", "VmSize:"), ("Max data size", "VmData:")]
        .into_iter()
        .filter_map(move |(name, used)| Some((figure(&limits, name)?, used)))
}

fn room_in_address_space() -> Option<u64> {
    let room = |(limit, used): (u64, _)| Some(limit.saturating_sub(status_bytes(used)?));
    address_limits().filter_map(room).min()
}

/// A size in Linux's account of this process, such as `VmHWM:`.
pub(crate) fn status_bytes(name: &str) -> Option<u64> {
    Some(figure(&read("/proc/self/status"), name)? << 10)
}

/// The least room in the process's own group and those above it, in a file system under `root`.
fn room_in_control_groups(root: &Path) -> Option<u64> {
    let groups = read(root.join("proc/self/cgroup"));
    let rooms = groups.lines().filter_map(|line| {
        let [_, controllers, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (mount, limits, usage, cache): (_, &[_], _, _) = match controllers {
            "" => ("", &["memory.max", "memory.high"], "memory.current", ""),
            "memory" => ("memory", &["memory.limit_in_bytes"], "memory.usage_in_bytes", "total_"),
            _ => return None,
        };
        let room = |group: &Path| {
            let folder = root.join("sys/fs/cgroup").join(mount).join(group);
            let number = |name: &str| figure(&read(folder.join(name)), "");
            let limit = limits.iter().filter_map(|name| number(name)).min()?;
            // The kernel drops cached files before it kills anything.
            let statistics = read(folder.join("memory.stat"));
            let cached = ["active_file ", "inactive_file "]
                .map(|name| figure(&statistics, &format!("{cache}{name}")).unwrap_or(0));
            let used = number(usage).unwrap_or(0).saturating_sub(cached[0] + cached[1]);
            Some(limit.saturating_sub(used))
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(room).min()
    });
    rooms.min()
}

/// Whether the files in `folder` are kept in memory, as those of `/tmp` often are.
pub(crate) fn is_in_memory(folder: &Path) -> bool {
    let (mounts, folder) = (read("/proc/self/mounts"), folder.canonicalize().unwrap_or_default());
    let mounts = mounts.lines().filter_map(|line| {
        let mut words = line.split(' ').skip(1);
        Some((words.next()?, words.next()?)).filter(|(place, _)| folder.starts_with(place))
    });
    mounts.max_by_key(|(place, _)| place.len()).is_some_and(|(_, kind)| kind == "tmpfs")
}

/// Empty where there is no such file, as on any system but Linux.
fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

/// The number after `name` at the start of a line. There is none for "max" or "unlimited".
fn figure(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn room(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name.replace('@', "sys/fs/cgroup"));
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        room_in_control_groups(root.path())
    }

    #[test]
    fn the_tightest_group_above_the_process_counts_without_its_cached_files() {
        let slurm = [
            ("proc/self/cgroup", "0::/slurm/job/step\n"),
            ("@/slurm/job/step/memory.max", "max\n"),
            ("@/slurm/job/memory.max", "1000\n"),
            ("@/slurm/job/memory.current", "900\n"),
            ("@/slurm/job/memory.stat", "anon 300\ninactive_file 400\nactive_file 200\n"),
            ("@/slurm/memory.max", "5000\n"),
        ];
        assert_eq!(room(&slurm), Some(700));
        assert_eq!(room(&slurm[..2]), None);
        let first_version = [
            ("proc/self/cgroup", "5:cpu:/\n4:memory:/job\n0::/\n"),
            ("@/memory/job/memory.limit_in_bytes", "512\n"),
            ("@/memory/job/memory.usage_in_bytes", "112\n"),
            ("@/memory/job/memory.stat", "inactive_file 1\ntotal_inactive_file 100\n"),
        ];
        assert_eq!(room(&first_version), Some(500));
    }
}
