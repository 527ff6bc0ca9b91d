//! Which cores each rank and co-processor gets. A pure function of the request and the machine.
//!
//! The ranks divide all the cores among themselves, and the kernel moves a rank within its share. So a job that fills the machine
//! has one core for each rank, a smaller one leaves no core out, and several jobs load all cores evenly.

#[cfg(test)]
mod tests;

use crate::{Cpu, Domain, domains};
use std::collections::{HashMap, HashSet};

/// Where co-processors may go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum CoprocessorCores {
    /// On spare cores if there are any, and otherwise beside their ranks.
    #[default]
    Chosen,
    /// On these, in turn.
    Listed(Vec<usize>),
    /// Wherever the kernel likes.
    Unpinned,
}

/// What a job asks of one host.
#[derive(Clone, Debug)]
pub struct Request {
    /// The ranks' different affinity masks, each sorted.
    pub masks: Vec<Vec<Cpu>>,
    /// For each rank, the index of its mask. Ranks with one mask share it out.
    pub ranks: Vec<usize>,
    /// How many cores' worth of time the job may use.
    pub quota: usize,
    /// How many cores to confine each rank to. With `None` it has its whole share.
    pub cores_per_rank: Option<usize>,
    /// How many threads each rank is known to compute with.
    pub threads_per_rank: Option<usize>,
    /// `None` if there are no co-processors.
    pub coprocessors: Option<CoprocessorCores>,
}

/// What a pinned thread does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It runs the program.
    Rank,
    /// It runs handlers.
    Coprocessor,
}

/// Where one rank's threads run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Binding {
    /// The rank's cores.
    pub cores: Vec<usize>,
    /// Its co-processor's core, if it has a pinned one. It may be one of the rank's that the rank is not expected to use.
    pub coprocessor: Option<usize>,
    /// No other rank, nor another's co-processor, competes for the cores that the rank needs, or for its CPU time.
    pub rank_alone: bool,
    /// Nothing competes with the co-processor.
    pub coprocessor_alone: bool,
    /// The co-processor takes no time from any rank, though it may share its core with other co-processors.
    pub coprocessor_on_spare_core: bool,
    /// The rank's share of the machine, in order of preference.
    share: Vec<usize>,
    /// How many of those, from the first, the rank is expected to keep busy.
    busy: usize,
    /// Whether its threads can move within the share without getting in the way of the job's other ranks.
    is_movable: bool,
}

impl Binding {
    /// Moves whatever is pinned to only a part of the share out of other jobs' way. `choose` picks one of some cores.
    pub fn avoid_other_jobs(&mut self, mut choose: impl FnMut(Role, &[usize]) -> usize) {
        if !self.is_movable {
            return;
        }
        let (mut free, has_spare) =
            (self.share.clone(), self.coprocessor.is_some_and(|core| self.spare().contains(&core)));
        if self.cores.len() == free.len() {
            free.rotate_left(self.busy);
        } else {
            for core in &mut self.cores {
                *core = choose(Role::Rank, &free);
                free.retain(|other| other != core);
            }
            self.cores.sort_unstable();
        }
        if has_spare {
            self.coprocessor = Some(choose(Role::Coprocessor, &free));
        }
    }

    fn needed(&self) -> &[usize] {
        &self.share[..self.busy]
    }

    fn spare(&self) -> &[usize] {
        &self.share[self.busy..]
    }
}

/// Binds every rank.
pub fn place(request: &Request) -> Vec<Binding> {
    let mut bindings = vec![Binding::default(); request.ranks.len()];
    for (index, mask) in request.masks.iter().enumerate() {
        let group: Vec<usize> = (0..bindings.len()).filter(|&rank| request.ranks[rank] == index).collect();
        for (&rank, binding) in group.iter().zip(share_out(request, mask, group.len())) {
            bindings[rank] = binding;
        }
    }
    if let Some(CoprocessorCores::Listed(cores)) = &request.coprocessors {
        bindings
            .iter_mut()
            .zip(cores.iter().cycle())
            .for_each(|(binding, &core)| binding.coprocessor = Some(core));
    }
    let mut users = HashMap::<usize, usize>::new();
    for binding in &bindings {
        let own = binding.coprocessor.iter().filter(|core| !binding.needed().contains(core));
        binding.needed().iter().chain(own).for_each(|&core| *users.entry(core).or_default() += 1);
    }
    let (ranks, taken): (_, HashSet<usize>) =
        (bindings.len(), bindings.iter().flat_map(Binding::needed).copied().collect());
    for binding in &mut bindings {
        let (alone, spare) =
            (|core: &usize| users[core] == 1, binding.coprocessor.filter(|core| !taken.contains(core)));
        binding.rank_alone = binding.needed().iter().all(alone) && ranks <= request.quota;
        binding.coprocessor_alone = spare.is_some_and(|core| alone(&core)) && 2 * ranks <= request.quota;
        binding.coprocessor_on_spare_core = spare.is_some() && ranks < request.quota;
    }
    bindings
}

/// Cuts a mask into one share for each rank, of at least `width` cores. Shares are whole physical cores if there are enough. If
/// there are too few cores of any kind, the shares overlap.
fn divide(mask: &[Cpu], ranks: usize, width: usize) -> Vec<Vec<Cpu>> {
    let evenly = |domain| {
        let parts = domains(mask, domain);
        let share = |rank| parts[rank * parts.len() / ranks..(rank + 1) * parts.len() / ranks].concat();
        Some(Vec::from_iter((0..ranks).map(share)))
            .filter(|shares| shares.iter().all(|share| share.len() >= width))
    };
    let in_turn =
        |rank| mask.iter().copied().cycle().skip(rank * width % mask.len().max(1)).take(width).collect();
    evenly(Domain::PhysicalCore)
        .or_else(|| evenly(Domain::Core))
        .unwrap_or_else(|| (0..ranks).map(in_turn).collect())
}

/// The numbers of some cores, with one of each physical core before a second of any.
fn by_preference(share: &[Cpu]) -> Vec<usize> {
    let mut cores = Vec::from_iter(
        domains(share, Domain::PhysicalCore).into_iter().flat_map(|core| core.iter().enumerate()),
    );
    cores.sort_by_key(|&(sibling, _)| sibling);
    cores.into_iter().map(|(_, cpu)| cpu.id).collect()
}

/// Shares one mask among `ranks`.
fn share_out(request: &Request, mask: &[Cpu], ranks: usize) -> Vec<Binding> {
    let listed =
        |cpu: &Cpu| matches!(&request.coprocessors, Some(CoprocessorCores::Listed(l)) if l.contains(&cpu.id));
    let unlisted: Vec<Cpu> = mask.iter().copied().filter(|cpu| !listed(cpu)).collect();
    let mask = if unlisted.is_empty() { mask } else { &unlisted };
    let chooses = request.coprocessors == Some(CoprocessorCores::Chosen);
    // A launcher binds a rank to two cores for the sake of its co-processor, and to more for the sake of its threads.
    let is_bound = ranks == 1 && request.ranks.len() > 1;
    let is_pair = is_bound && chooses && mask.len() == 2 && request.threads_per_rank.is_none();
    let width = request.cores_per_rank.or(is_pair.then_some(1));
    let busy = width.or(request.threads_per_rank).unwrap_or(if is_bound { mask.len() } else { 1 });
    let binding = |share: Vec<Cpu>| {
        let share = by_preference(&share);
        let mut cores = share[..width.unwrap_or(usize::MAX).min(share.len())].to_vec();
        cores.sort_unstable();
        Binding { cores, busy: busy.min(share.len()), share, ..Binding::default() }
    };
    let mut bindings: Vec<Binding> =
        divide(mask, ranks, width.unwrap_or(1).min(mask.len())).into_iter().map(binding).collect();
    let spare: Vec<usize> = bindings.iter().flat_map(Binding::spare).copied().collect();
    let all_have_spare = bindings.iter().all(|binding| !binding.spare().is_empty());
    for (index, binding) in bindings.iter_mut().enumerate() {
        binding.is_movable = !binding.spare().is_empty() && (all_have_spare || !chooses);
        binding.coprocessor = match spare.len() {
            _ if !chooses => None,
            _ if all_have_spare => Some(binding.spare()[0]),
            0 => binding.share.last().copied(),
            spares => Some(spare[index * spares / ranks]),
        };
    }
    bindings
}
