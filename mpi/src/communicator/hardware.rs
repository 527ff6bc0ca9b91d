//! Splitting a communicator by the parts of a machine that its processes are bound to.

use amlink_engine::collective::derived_number;
use amlink_offload::{Domain, affinity, describe, domains};

use crate::{Communicator, Result};

/// The kinds of resource by their names in hwloc, from the largest.
pub const RESOURCES: [&str; 6] = ["Machine", "Package", "NUMANode", "L3Cache", "Core", "PU"];

/// For each kind of resource, a number for the one that the calling thread is confined to, if there is such a one.
pub fn resources_in_use() -> [Option<usize>; RESOURCES.len()] {
    let (cpus, system) = (describe(&affinity()), rustix::system::uname());
    let on_host = |number: usize| {
        derived_number(&[system.nodename().to_bytes(), &number.to_le_bytes()].concat()) as usize
    };
    let within = |domain, number: fn(&amlink_offload::Cpu) -> usize| {
        (domains(&cpus, domain).len() == 1).then(|| on_host(number(&cpus[0])))
    };
    [
        Some(on_host(0)),
        within(Domain::Package, |cpu| cpu.package),
        within(Domain::Node, |cpu| cpu.node),
        within(Domain::Cache, |cpu| cpu.cache),
        within(Domain::PhysicalCore, |cpu| cpu.physical),
        within(Domain::Core, |cpu| cpu.id),
    ]
}

/// Collective. The place in [`RESOURCES`] of the largest kind that does not have all of a communicator's processes in one resource.
#[track_caller]
pub fn largest_dividing_resource(communicator: &Communicator<'_>) -> Result<Option<usize>> {
    // A number is the same everywhere if the highest complement is the complement of the highest.
    let mut highest = resources_in_use().map(|number| [number.unwrap_or(0), !number.unwrap_or(0)]);
    communicator.team.allreduce(highest.as_flattened_mut(), amlink_am::Max)?;
    Ok(highest.iter().position(|[number, complement]| *number != !complement))
}
