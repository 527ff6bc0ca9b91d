//! Choosing an algorithm. A choice depends only on what all ranks of a correct program agree on.

use crate::{Algorithm, Call, Collective, Operation};

/// The most that all the blocks of one rank come to, in a call through shared memory.
pub const SHARED_BLOCKS_BYTES: usize = 1 << 20;
/// The most that a member stages for one round of a collective through shared memory.
pub const STAGING_BYTES: usize = 1 << 20;
/// While all ranks' data together is no more than this, each rank of a shared allreduce combines all of it, which saves a round.
pub const REDUNDANT_BYTES: usize = 32 << 10;
/// Below this, a root that can run ahead by messages beats one that waits for all in shared memory.
const SHARED_BCAST_BYTES: usize = 32 << 10;

/// The algorithm, if any, that each collective must use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Forced([Option<Algorithm>; Collective::ALL.len()]);

impl Forced {
    /// Reads `none`, or a list such as `bcast=scatter-ring,allreduce=two-phase`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut forced = Self::default();
        for item in text.split(',').filter(|_| !text.eq_ignore_ascii_case("none")) {
            let (collective, algorithm) = item.split_once('=')?;
            let (collective, algorithm) = (Collective::named(collective)?, Algorithm::named(algorithm)?);
            forced.0[collective as usize] =
                Some(collective.algorithms().contains(&algorithm).then_some(algorithm)?);
        }
        Some(forced)
    }
}

impl std::fmt::Display for Forced {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let item = |(collective, algorithm): (&Collective, Option<Algorithm>)| {
            Some(format!("{}={}", collective.name(), algorithm?.name()))
        };
        let items: Vec<String> = Collective::ALL.iter().zip(self.0).filter_map(item).collect();
        f.write_str(&if items.is_empty() { "none".into() } else { items.join(",") })
    }
}

/// How algorithms are chosen. The default is MPICH's table alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// Whether our own rules come first. They use shared memory: alone where that is faster, and as one of two phases across hosts.
    pub shared_memory: bool,
    /// What overrides the rules.
    pub forced: Forced,
}

impl Policy {
    /// Why a blocking call on all the ranks of one host should go through shared memory, if it should.
    #[inline]
    pub fn shares_memory(&self, collective: Collective, ranks: usize, bytes: usize) -> Option<&'static str> {
        match collective {
            _ if !self.shared_memory || self.forced.0[collective as usize].is_some() => None,
            Collective::Barrier | Collective::Allreduce => Some("always"),
            Collective::Bcast => (ranks > 2 && bytes >= SHARED_BCAST_BYTES).then_some("p > 2 and n ≥ 32,768"),
            Collective::Alltoall
            | Collective::Allgather
            | Collective::Allgatherv
            | Collective::ReduceScatter => match ranks {
                ..=2 => (bytes <= 8192).then_some("p ≤ 2 and n ≤ 8,192"),
                _ => (bytes <= SHARED_BLOCKS_BYTES).then_some("p > 2 and n ≤ 1,048,576"),
            },
            _ => None,
        }
    }
}

/// An algorithm, and the rule that chose it. In a rule, p is the ranks and n the bytes in all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Choice {
    pub algorithm: Algorithm,
    pub rule: &'static str,
}

/// Where measurements on 2 to 8 ranks depart from MPICH's table. A message costs so little here that more of them are better than
/// more rounds or more copies.
fn for_few_ranks(call: &Call<'_>) -> Option<(Algorithm, &'static str)> {
    use {Algorithm::*, Collective::*};
    let (p, n) = (call.ranks, call.bytes());
    match call.collective {
        _ if p > 8 => None,
        Scatter | Gather => Some((Linear, "p ≤ 8")),
        Alltoall => Some((Scattered, "p ≤ 8")),
        Reduce if p <= 2 => Some((Binomial, "p ≤ 2")),
        Reduce if n <= 8192 => Some((Binomial, "p ≤ 8 and n ≤ 8,192")),
        Allreduce if n <= 8192 => Some((RecursiveDoubling, "p ≤ 8 and n ≤ 8,192")),
        ReduceScatter if p <= 2 && call.operation != Operation::Ordered => Some((Pairwise, "p ≤ 2")),
        _ => None,
    }
}

/// The algorithm for a call that goes by messages.
pub fn choose(call: &Call<'_>, policy: &Policy) -> Choice {
    use {Algorithm::*, Collective::*};
    let (p, n, commutes) = (call.ranks, call.bytes(), call.operation != Operation::Ordered);
    let needs_commuting = |algorithm| call.collective == ReduceScatter && algorithm != RecursiveDoubling;
    if let Some(algorithm) =
        policy.forced.0[call.collective as usize].filter(|&one| commutes || !needs_commuting(one))
    {
        return Choice { algorithm, rule: "forced by a setting" };
    }
    if policy.shared_memory && call.usable_hosts().is_some() {
        match call.collective {
            Barrier | Bcast | Reduce | Allreduce => {
                return Choice { algorithm: TwoPhase, rule: "several hosts" };
            }
            Scatter | Gather | Allgather | Allgatherv if n < 524_288 => {
                return Choice {
                    algorithm: TwoPhase,
                    rule: "several hosts that form a grid, and n < 524,288",
                };
            }
            _ => {}
        }
    }
    if let Some((algorithm, rule)) = for_few_ranks(call).filter(|_| policy.shared_memory) {
        return Choice { algorithm, rule };
    }
    let short = [
        (n <= 2048, "n ≤ 2,048"),
        (call.operation != Operation::BuiltIn, "a user's operation"),
        (call.len() < 1 << p.ilog2(), "fewer elements than the largest power of two in p"),
    ];
    let short = short.into_iter().find_map(|(holds, rule)| holds.then_some(rule));
    let (algorithm, rule) = match (call.collective, short) {
        (Barrier, _) => (Dissemination, "always"),
        (Bcast, _) if p < 8 => (Binomial, "p < 8"),
        (Bcast, _) if n <= 12_288 => (Binomial, "n ≤ 12,288"),
        (Bcast, _) if p.is_power_of_two() && n <= 524_288 => {
            (ScatterRecursiveDoubling, "p a power of two and n ≤ 524,288")
        }
        (Bcast, _) => (ScatterRing, "p ≥ 8 and n > 12,288, with p no power of two or n > 524,288"),
        (Scatter | Gather, _) => (Binomial, "always"),
        (Scatterv | Gatherv, _) => (Linear, "always"),
        (Allgather | Allgatherv, _) => match p.is_power_of_two() {
            true if n < 524_288 => (RecursiveDoubling, "p a power of two and n < 524,288"),
            true => (Ring, "n ≥ 524,288"),
            false if n < 81_920 => (Bruck, "p no power of two and n < 81,920"),
            false => (Ring, "p no power of two and n ≥ 81,920"),
        },
        (Alltoall, _) if p >= 8 && n / p <= 256 => (Bruck, "p ≥ 8 and a block ≤ 256"),
        (Alltoall, _) if n / p <= 32_768 => (Scattered, "a block ≤ 32,768"),
        (Alltoall, _) => (Pairwise, "a block > 32,768"),
        (Alltoallv, _) => (Scattered, "always"),
        (Reduce, Some(rule)) => (Binomial, rule),
        (Allreduce, Some(rule)) => (RecursiveDoubling, rule),
        (Reduce | Allreduce, None) => {
            (Rabenseifner, "n > 2,048, with a built-in operation and enough elements")
        }
        (ReduceScatter, _) if !commutes => (RecursiveDoubling, "an operation that does not commute"),
        (ReduceScatter, _) if n < 524_288 => (RecursiveHalving, "n < 524,288"),
        (ReduceScatter, _) => (Pairwise, "n ≥ 524,288"),
        (Scan | Exscan, _) => (RecursiveDoubling, "always"),
    };
    Choice { algorithm, rule }
}
