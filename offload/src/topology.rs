//! How a machine's cores are arranged.
//!
//! A *core* elsewhere in amlink is what the kernel calls a CPU: one hardware thread. With SMT, a *physical core* has several.

use std::fs;

/// A core's place in its machine. In sorted order, neighbours are near each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cpu {
    /// Its socket.
    pub package: usize,
    /// Its NUMA node.
    pub node: usize,
    /// Its last-level cache.
    pub cache: usize,
    /// The number of the first core on its physical core.
    pub physical: usize,
    /// Its own number.
    pub id: usize,
}

/// A part of a machine that a process can be bound to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are the fields of `Cpu`")]
pub enum Domain {
    Package,
    Node,
    Cache,
    PhysicalCore,
    Core,
}

/// These cores as the kernel describes them, sorted. What it does not say counts as equal, except for physical cores.
pub fn describe(cores: &[usize]) -> Vec<Cpu> {
    let describe = |&id: &usize| {
        let folder = format!("/sys/devices/system/cpu/cpu{id}");
        let first_number = |file| {
            fs::read_to_string(format!("{folder}/{file}")).ok()?.split([',', '-', '\n']).next()?.parse().ok()
        };
        let mut entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        Cpu {
            package: first_number("topology/physical_package_id").unwrap_or(0),
            node: entries
                .find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok())
                .unwrap_or(0),
            cache: first_number("cache/index3/shared_cpu_list").unwrap_or(0),
            physical: first_number("topology/thread_siblings_list").unwrap_or(id),
            id,
        }
    };
    let mut cpus: Vec<Cpu> = cores.iter().map(describe).collect();
    cpus.sort_unstable();
    cpus
}

/// Cuts sorted cores into their domains.
pub fn domains(cpus: &[Cpu], domain: Domain) -> Vec<&[Cpu]> {
    let key = |cpu: &Cpu| match domain {
        Domain::Package => [cpu.package, 0, 0],
        Domain::Node => [cpu.package, cpu.node, 0],
        Domain::Cache => [cpu.package, cpu.node, cpu.cache],
        Domain::PhysicalCore => [cpu.physical, 0, 0],
        Domain::Core => [cpu.id, 0, 0],
    };
    cpus.chunk_by(|a, b| key(a) == key(b)).collect()
}
