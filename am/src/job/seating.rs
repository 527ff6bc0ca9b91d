//! Putting a new rank's threads on their cores.

use super::notation::{parse_cores, show_cores};
use super::settings::Settings;
use crate::rank::meeting::{Agenda, Purpose};
use crate::{Error, ErrorKind, Offload, Rank, Result};
use amlink_offload::{
    Coprocessor, CoprocessorCores, Duty, Policy, Request, Seat, allowed_cores, by_topology, cpu_quota, pin,
    place,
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
    /// The co-processor's core, if there is a co-processor and it is pinned.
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
    masks: Vec<Vec<usize>>,
    /// How many cores' worth of time they can use together, if that is limited.
    quota: Option<usize>,
}

impl Neighbours {
    /// Ranks that are threads of this process.
    pub fn of_threads(ranks: usize) -> Self {
        Self {
            ranks: (0..ranks).collect(),
            masks: vec![allowed_cores(); ranks],
            quota: cpu_quota(usize::MAX),
        }
    }

    /// From ranks with their lists of cores, as `show_cores` writes them.
    pub(crate) fn of_lists<'a>(lists: impl Iterator<Item = (usize, &'a str)>, quota: Option<usize>) -> Self {
        let mut known = HashMap::new();
        let read = |list| match parse_cores(list) {
            Some(CoprocessorCores::Listed(cores)) => by_topology(cores),
            _ => Vec::new(),
        };
        let (ranks, masks) =
            lists.map(|(rank, list)| (rank, known.entry(list).or_insert_with(|| read(list)).clone())).unzip();
        Self { ranks, masks, quota }
    }
}

/// Seats the ranks of one machine.
pub fn seats(settings: &Settings, Neighbours { masks, quota, .. }: &Neighbours) -> Result<Vec<Seat>> {
    let coprocessors = (settings.offload != Offload::Off).then(|| settings.offload_cores.clone());
    let mut usable = masks.concat();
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
    let (masks, quota) = (masks.clone(), quota.filter(|&quota| quota < usable.len()).unwrap_or(usize::MAX));
    Ok(place(&Request { masks, quota, cores_per_rank: settings.cores_per_rank, coprocessors }))
}

impl Rank {
    /// Collective. Pins this thread if `pins` is set, and starts the co-processor.
    pub(super) fn take_seat(&mut self, pins: bool) -> Result<()> {
        let member = &self.hub.member;
        let Neighbours { ranks: near, masks, .. } = &*member.neighbours;
        let host_rank = near.binary_search(&self.id).expect("a rank is its own neighbour");
        let seat = seats(&member.settings, &member.neighbours)?.swap_remove(host_rank);
        let offload = self.hub.offload;
        let policy = match offload {
            Offload::Off => None,
            Offload::On => Some(Policy::Always),
            Offload::Auto if pins && seat.coprocessor_on_spare_core => Some(Policy::OnArrival),
            Offload::Auto => Some(Policy::OnDemand),
        };
        self.hub.self_driven.store(policy.is_none_or(|policy| policy == Policy::OnDemand), Relaxed);
        if let Some(policy) = policy {
            let crowding = (near.len() / masks[host_rank].len().max(1)).max(1) as u32;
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
        self.pinned = pins.then(|| pin(&seat.cores)).flatten();
        let pinned = self.pinned.is_some();
        // With `on`, whatever the rank waits for has to come through its co-processor.
        let in_the_way =
            offload == Offload::On && seat.coprocessor.is_none_or(|core| seat.cores.contains(&core));
        self.hub.alone.store(pinned && seat.rank_alone && !in_the_way, Relaxed);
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
