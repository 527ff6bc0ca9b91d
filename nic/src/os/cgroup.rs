//! The limits that control groups put on this process (cgroups(7)).
//!
//! Slurm and systemd set them on a group somewhere above the process's own, so every ancestor counts.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A limit on the CPU time of all the processes in one group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CpuQuota {
    /// Tells the group from the others on its machine, in any namespace.
    pub group: u64,
    /// How many cores' worth of time they may use.
    pub cores: f64,
}

/// The folders of the process's group and of its visible ancestors, in the hierarchies that can have `controller`.
/// `process` is its folder in /proc.
fn groups(process: &Path, controller: &str) -> Vec<PathBuf> {
    let read = |name| String::from_utf8_lossy(&fs::read(process.join(name)).unwrap_or_default()).into_owned();
    let (memberships, mounts) = (read("cgroup"), read("mountinfo"));
    let has_controller = |list: &str| list.split(',').any(|name| name == controller);
    // proc_pid_mountinfo(5): the fourth field is what is mounted, and the fifth where. The type and options follow a dash.
    let of_mount = |mount: &str| {
        let (place, kind) = mount.split_once(" - ")?;
        let (mut place, kind) = (place.split(' ').map(unescape), Vec::from_iter(kind.split(' ')));
        let own = memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let is_here = match kind[..] {
                ["cgroup2", ..] => controllers.is_empty(),
                ["cgroup", _, options] => has_controller(options) && has_controller(controllers),
                _ => false,
            };
            is_here.then_some(Path::new(path))
        })?;
        let (root, folder) = (place.nth(3)?, place.next()?);
        let ancestors = own.strip_prefix(root).ok()?.ancestors();
        Some(ancestors.map(|group| Path::new(&folder).join(group)).collect::<Vec<_>>())
    };
    mounts.lines().filter_map(of_mount).flatten().collect()
}

/// The kernel writes these four characters of a mount's path in octal. systemd's names for groups have backslashes.
fn unescape(path: &str) -> String {
    path.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\")
}

/// The numbers in some of a group's files. No limit is spelt `max` or `-1`, and gives none.
fn numbers(group: &Path, files: &[&str]) -> Vec<u64> {
    let texts: Vec<_> = files.iter().filter_map(|file| fs::read_to_string(group.join(file)).ok()).collect();
    texts.iter().flat_map(|text| text.split_whitespace()).filter_map(|word| word.parse().ok()).collect()
}

fn memory_limit(process: &Path) -> Option<u64> {
    let limits = |group: PathBuf| numbers(&group, &["memory.max", "memory.limit_in_bytes"]);
    groups(process, "memory").into_iter().flat_map(limits).min()
}

fn cpu_quotas_of(process: &Path) -> Vec<CpuQuota> {
    let quota =
        |group: PathBuf| match numbers(&group, &["cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"])[..] {
            [quota, period] => {
                Some(CpuQuota { group: group.metadata().ok()?.ino(), cores: quota as f64 / period as f64 })
            }
            _ => None,
        };
    let mut quotas: Vec<_> = groups(process, "cpu").into_iter().filter_map(quota).collect();
    // A hierarchy may be mounted twice.
    quotas.sort_by_key(|quota| quota.group);
    quotas.dedup();
    quotas
}

/// The host's physical memory, or the least limit of the process's groups if that is less.
pub fn host_memory_bytes() -> u64 {
    let info = rustix::system::sysinfo();
    memory_limit(Path::new("/proc/self")).unwrap_or(u64::MAX).min(info.totalram * u64::from(info.mem_unit))
}

/// The quotas of all the process's groups that have one.
pub fn cpu_quotas() -> Vec<CpuQuota> {
    cpu_quotas_of(Path::new("/proc/self"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The memory limit and the quotas of a process on a machine with these files. `@` stands for their folder.
    fn limits(files: &[(&str, &str)]) -> (Option<u64>, Vec<f64>) {
        let machine = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = machine.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text.replace('@', machine.path().to_str().unwrap())).unwrap();
        }
        let mut cores: Vec<_> = cpu_quotas_of(machine.path()).iter().map(|quota| quota.cores).collect();
        cores.sort_by(f64::total_cmp);
        (memory_limit(machine.path()), cores)
    }

    #[test]
    fn the_limits_of_a_slurm_job_are_found_above_its_task() {
        let found = limits(&[
            ("cgroup", "0::/slurm/job_7/step_0/task_1\n"),
            (
                "mountinfo",
                "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 22 0:26 / @/fs rw shared:4 - cgroup2 cgroup2 rw\n",
            ),
            ("fs/slurm/memory.max", "9000\n"),
            ("fs/slurm/job_7/memory.max", "4096\n"),
            ("fs/slurm/job_7/cpu.max", "250000 100000\n"),
            ("fs/slurm/job_7/step_0/cpu.max", "max 100000\n"),
            ("fs/slurm/job_7/step_0/task_1/cpu.max", "50000 50000\n"),
            ("fs/slurm/job_7/step_0/task_1/memory.max", "max\n"),
            ("fs/slurm/job_8/memory.max", "1\n"),
        ]);
        assert_eq!(found, (Some(4096), vec![1.0, 2.5]));
    }

    #[test]
    fn a_container_sees_version_1_groups_from_its_own_downwards() {
        let mounts = "31 22 0:27 /a\\134x2db @/memory rw - cgroup cgroup rw,memory\n\
                      32 22 0:28 /a\\134x2db @/cpu rw - cgroup cgroup rw,cpu,cpuacct\n\
                      33 22 0:29 / @/cpuset rw - cgroup cgroup rw,cpuset\n";
        let found = limits(&[
            ("cgroup", "5:cpuset:/\n4:memory:/a\\x2db/inner\n3:cpu,cpuacct:/a\\x2db/inner\n0::/\n"),
            ("mountinfo", mounts),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/inner/memory.limit_in_bytes", "8192\n"),
            ("cpu/cpu.cfs_quota_us", "300000\n"),
            ("cpu/cpu.cfs_period_us", "100000\n"),
            ("cpu/inner/cpu.cfs_quota_us", "-1\n"),
            ("cpu/inner/cpu.cfs_period_us", "100000\n"),
        ]);
        assert_eq!(found, (Some(8192), vec![3.0]));
        assert_eq!(limits(&[]), (None, vec![]));
    }
}
