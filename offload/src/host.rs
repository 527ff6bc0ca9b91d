//! What the kernel lets this process use.

use std::fs;

/// The cores in the calling thread's affinity mask, [`by_topology`].
pub fn allowed_cores() -> Vec<usize> {
    by_topology(core_affinity::get_core_ids().unwrap_or_default().iter().map(|c| c.id).collect())
}

/// Puts cores that share a package, a last-level cache and a physical core next to each other, so neighbours in
/// the list are near in the machine.
pub fn by_topology(mut cores: Vec<usize>) -> Vec<usize> {
    cores.sort_by_cached_key(|core| {
        let read = |file| fs::read_to_string(format!("/sys/devices/system/cpu/cpu{core}/{file}")).ok();
        let number = |file| read(file)?.trim().parse::<i64>().ok();
        (["topology/physical_package_id", "cache/index3/id", "topology/core_id"].map(number), *core)
    });
    cores
}

/// How many cores' worth of time the process's cgroup allows, if that is less than the `cores` of its mask.
pub fn cpu_quota(cores: usize) -> Option<usize> {
    std::thread::available_parallelism().ok().map(usize::from).filter(|&usable| usable < cores)
}
