//! Putting a new rank's threads on their cores.

use std::collections::HashMap;
use std::sync::OnceLock;

use amlink_offload::{Binding, CoprocessorCores, Cpu, Request, affinity, cpu_quota, describe, place};
use amlink_profile::show_cores;

use super::notation::parse_cores;
use super::settings::Settings;
use crate::{Error, ErrorKind, Offload, Result};

/// Where a rank's threads run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    /// The rank's cores. Threads that it starts inherit them, so this is the size for its thread pool.
    pub cores: Vec<usize>,
    /// Whether the rank is confined to `cores`. A test job is not, and a container may forbid it.
    pub pinned: bool,
    /// Whether other ranks, or their co-processors, compete for those cores.
    pub shares_cores: bool,
    /// The co-processor's core, if there is a co-processor and it is pinned. It may be one of `cores`.
    pub coprocessor_core: Option<usize>,
    /// Whether there is a co-processor, and it competes for its core.
    pub coprocessor_shares_core: bool,
    /// This rank's number among those on its host.
    pub host_rank: usize,
    /// The number of ranks on its host.
    pub host_ranks: usize,
}

/// The ranks that share a machine, in order, and their affinity masks.
pub struct Neighbours {
    pub(crate) ranks: Vec<usize>,
    /// The different masks, and for each rank the index of its own.
    pub(crate) masks: Vec<Vec<Cpu>>,
    pub(crate) mask_of: Vec<usize>,
    /// How many cores' worth of time they can use together, if that is limited.
    quota: Option<usize>,
    /// Their bindings, which ranks that are threads of one process work out once.
    pub(crate) bindings: OnceLock<Result<Vec<Binding>>>,
}

impl Neighbours {
    /// Ranks that are threads of this process.
    pub fn of_threads(ranks: usize) -> Self {
        Self {
            ranks: (0..ranks).collect(),
            masks: vec![describe(&affinity())],
            mask_of: vec![0; ranks],
            quota: cpu_quota(usize::MAX),
            bindings: OnceLock::new(),
        }
    }

    /// Makes the list from each rank's number and its cores, as `show_cores` writes them.
    pub(crate) fn of_lists<'a>(lists: impl Iterator<Item = (usize, &'a str)>, quota: Option<usize>) -> Self {
        let (mut known, mut masks) = (HashMap::new(), Vec::new());
        let mut read = |list| {
            masks.push(if let Some(CoprocessorCores::Listed(cores)) = parse_cores(list) {
                describe(&cores)
            } else {
                Vec::new()
            });
            masks.len() - 1
        };
        let (ranks, mask_of) =
            lists.map(|(rank, list)| (rank, *known.entry(list).or_insert_with(|| read(list)))).unzip();
        Self { ranks, masks, mask_of, quota, bindings: OnceLock::new() }
    }
}

/// The size of OpenMP's outermost teams, if that is set. A value that says nothing clear counts as every core.
fn openmp_threads() -> Option<usize> {
    let list = std::env::var("OMP_NUM_THREADS").ok().filter(|list| !list.trim().is_empty())?;
    Some(list.split(',').next()?.trim().parse().ok().filter(|&threads| threads > 0).unwrap_or(usize::MAX))
}

/// Binds the ranks of one machine.
pub fn bindings(
    settings: &Settings,
    Neighbours { masks, mask_of, quota, .. }: &Neighbours,
) -> Result<Vec<Binding>> {
    let coprocessors = (settings.offload != Offload::Off).then(|| settings.offload_cores.clone());
    let mut usable = Vec::from_iter(masks.iter().flatten().map(|cpu| cpu.id));
    usable.sort_unstable();
    usable.dedup();
    if let Some(CoprocessorCores::Listed(listed)) = &coprocessors
        && let Some(core) = listed.iter().find(|core| !usable.contains(core))
    {
        let usable = show_cores(&usable);
        let message = format!(
            "AMLINK_OFFLOAD_CORES (--offload-cores) names core {core}, but the job has only {usable}"
        );
        return Err(Error::new(ErrorKind::Setting, message));
    }
    Ok(place(&Request {
        masks: masks.clone(),
        ranks: mask_of.clone(),
        quota: quota.filter(|&quota| quota < usable.len()).unwrap_or(usize::MAX),
        cores_per_rank: settings.cores_per_rank,
        threads_per_rank: openmp_threads(),
        coprocessors,
    }))
}
