//! Putting a new rank's threads on their cores.

use super::notation::{parse_cores, show_cores};
use super::settings::Settings;
use crate::rank::meeting::{Agenda, Purpose};
use crate::{Error, ErrorKind, Offload, Rank, Result};
use amlink_offload::{
    Claims, Coprocessor, CoprocessorCores, Cpu, Duty, Policy, Request, Seat, affinity, cpu_quota, describe,
    pin, place,
};
use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// How often a co-processor looks at its rank unasked, if each rank has a core. Crowded ones look less often.
pub const TICK: Duration = Duration::from_millis(4);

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
    masks: Vec<Vec<Cpu>>,
    mask_of: Vec<usize>,
    /// How many cores' worth of time they can use together, if that is limited.
    quota: Option<usize>,
}

impl Neighbours {
    /// Ranks that are threads of this process.
    pub fn of_threads(ranks: usize) -> Self {
        Self {
            ranks: (0..ranks).collect(),
            masks: vec![describe(&affinity())],
            mask_of: vec![0; ranks],
            quota: cpu_quota(usize::MAX),
        }
    }

    /// From ranks with their lists of cores, as `show_cores` writes them.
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
        Self { ranks, masks, mask_of, quota }
    }
}

/// The size of OpenMP's outermost teams, if that is set. A value that says nothing clear counts as every core.
fn openmp_threads() -> Option<usize> {
    let list = std::env::var("OMP_NUM_THREADS").ok().filter(|list| !list.trim().is_empty())?;
    Some(list.split(',').next()?.trim().parse().ok().filter(|&threads| threads > 0).unwrap_or(usize::MAX))
}

/// Seats the ranks of one machine.
pub fn seats(
    settings: &Settings,
    Neighbours { masks, mask_of, quota, .. }: &Neighbours,
) -> Result<Vec<Seat>> {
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

impl Rank {
    /// Collective. Pins this thread, and starts the co-processor.
    pub(super) fn take_seat(&mut self, is_test: bool) -> Result<()> {
        let member = &self.hub.member;
        let Neighbours { ranks: near, masks, mask_of, .. } = &*member.neighbours;
        let host_rank = near.binary_search(&self.id).expect("a rank is its own neighbour");
        let (mut seat, pins) =
            (seats(&member.settings, &member.neighbours)?.swap_remove(host_rank), member.settings.pins);
        let (mask, mut claims) = (&masks[mask_of[host_rank]], Claims::default());
        if pins {
            seat.avoid_other_jobs(|role, cores| claims.choose(role, cores));
        }
        let offload = self.hub.offload;
        let policy = match offload {
            Offload::Off => None,
            Offload::On => Some(Policy::Always),
            Offload::Auto if pins && seat.coprocessor_on_spare_core => Some(Policy::OnArrival),
            Offload::Auto => Some(Policy::OnDemand),
        };
        self.hub.self_driven.store(policy.is_none_or(|policy| policy == Policy::OnDemand), Relaxed);
        if let Some(policy) = policy {
            let crowding = (near.len() / mask.len().max(1)).max(1) as u32;
            let duty = Duty {
                endpoint: self.id,
                cores: seat.coprocessor.into_iter().filter(|_| pins).collect(),
                alone: pins && seat.coprocessor_alone,
                crowded: !seat.rank_alone,
                policy,
                tick: TICK * crowding,
            };
            let started =
                Coprocessor::start(member.fabric.clone(), member.network.clone(), duty, self.hub.clone());
            self.coprocessor =
                Some(started.map_err(|error| Error::system("start the co-processor", &error))?);
        }
        if pins && seat.coprocessor_on_spare_core {
            // This moves the thread off its co-processor's core, and the kernel has no cause to move it back.
            pin(&Vec::from_iter(seat.cores.iter().copied().filter(|&core| Some(core) != seat.coprocessor)));
        }
        self.pinned = pins.then(|| pin(&seat.cores)).flatten().map(|pinned| (pinned, claims));
        let pinned = self.pinned.is_some();
        // With `on`, whatever the rank waits for has to come through its co-processor.
        let in_the_way = offload == Offload::On && !seat.coprocessor_on_spare_core;
        // A test's process runs several jobs at once, so a core that this one leaves free may not be.
        self.hub.alone.store((pinned || !is_test) && seat.rank_alone && !in_the_way, Relaxed);
        self.hub.crowded.store(!seat.rank_alone, Relaxed);
        self.placement = Placement {
            pinned,
            shares_cores: !(pinned && seat.rank_alone),
            coprocessor_core: seat.coprocessor.filter(|_| pinned),
            coprocessor_shares_core: offload != Offload::Off && !(pinned && seat.coprocessor_alone),
            cores: seat.cores,
            host_rank,
            host_ranks: near.len(),
        };
        self.meet(Agenda::new(Purpose::Join), &[]).map(drop)
    }
}
