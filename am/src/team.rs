//! Teams: sets of ranks that do collectives together.

mod blocking;
mod credit;
pub mod erased;
pub mod exchange;
mod operands;
pub mod plan;
pub mod reduction;
mod run;
mod shared;
pub mod signature;
pub mod started;
#[cfg(test)]
mod tests;
mod values;

use crate::foreign::Tie;
use crate::locks::lock;
use crate::{Error, Rank, Result};
use amlink_collective::Hosts;
use amlink_nic::Island;
use exchange::Key;
use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// The world's number. Each other team's is drawn by one of its members.
const WORLD: u64 = 0;
/// A number is the rank that drew it, and this many bits of that rank's count.
const DRAW_BITS: u32 = 30;
/// No count can keep the teams of several jobs apart, so a rank that has met another job draws this many random bits, under
/// one that is set. So does a rank whose count has run out.
const RANDOM_BITS: u32 = 51;

struct Roster {
    number: u64,
    /// Each member's rank in the job.
    members: Vec<usize>,
    me: usize,
    /// The collectives started so far. Only the rank's thread touches it.
    sequence: AtomicU64,
    hosts: Option<Hosts>,
    /// The length of a row, if its collectives are to go in two phases.
    row_ranks: Option<usize>,
    /// To its members of other jobs, if it has any.
    ties: Option<Mutex<Vec<Tie>>>,
}

impl Roster {
    fn new(number: u64, members: Vec<usize>, rank: usize, island: &Island) -> Self {
        let me = members.iter().position(|&member| member == rank).expect("a rank is in its own team");
        let is_mixed = members.iter().any(|&member| member >= island.endpoints());
        let hosts =
            if is_mixed { None } else { Hosts::new(members.iter().map(|&member| island.number_of(member))) };
        Self {
            number,
            members,
            me,
            sequence: 0.into(),
            hosts,
            row_ranks: None,
            ties: is_mixed.then(Mutex::default),
        }
    }
}

/// What a rank keeps for all its teams.
pub struct Teams {
    world: Roster,
    drawn: Cell<u64>,
    has_met_foreigners: Cell<bool>,
    /// Room for the offsets of uneven blocks.
    offsets: Cell<Vec<usize>>,
    /// The keys of collectives that nobody will wait for.
    abandoned: RefCell<Vec<Key>>,
    chooser: amlink_nic::Chooser,
}

impl Teams {
    pub fn new(me: usize, island: &Island) -> Self {
        Self {
            world: Roster::new(WORLD, (0..island.endpoints()).collect(), me, island),
            drawn: Cell::new(0),
            has_met_foreigners: Cell::new(false),
            offsets: Cell::default(),
            abandoned: RefCell::default(),
            chooser: Default::default(),
        }
    }

    pub fn meet_foreigners(&self) {
        self.has_met_foreigners.set(true);
    }

    fn fresh_number(&self, rank: usize) -> Result<u64> {
        let drawn = self.drawn.get() + 1;
        if self.has_met_foreigners.get() || drawn >> DRAW_BITS != 0 {
            return random_number();
        }
        self.drawn.set(drawn);
        Ok((rank as u64) << DRAW_BITS | drawn)
    }
}

/// A number for a team of several jobs.
pub fn random_number() -> Result<u64> {
    let drawn = amlink_nic::Secret::random().map_err(|error| Error::system("draw a number", &error))?;
    Ok(1 << RANDOM_BITS | bytemuck::pod_read_unaligned::<u64>(&drawn.0[..8]) >> (64 - RANDOM_BITS))
}

/// A set of ranks that do collectives together. Members are numbered from 0, and a root is given by that number.
///
/// Every member must call the same collectives in the same order, with the same root and lengths, and blocking where
/// the others block. Otherwise the job ends with an error that says who called what. Clones are the same team.
///
/// # Errors
///
/// Besides those of [`Rank`], every collective gives [`ErrorKind::OutOfRange`](crate::ErrorKind) for a root that does not exist or a
/// buffer of the wrong length, and then has not started.
#[derive(Clone)]
pub struct Team<'r> {
    rank: &'r Rank,
    /// `None` for the world, which then costs nothing to name.
    roster: Option<Arc<Roster>>,
}

impl Rank {
    /// The team of all ranks.
    #[inline]
    pub fn world(&self) -> Team<'_> {
        Team { rank: self, roster: None }
    }
}

impl<'r> Team<'r> {
    #[inline]
    fn roster(&self) -> &Roster {
        self.roster.as_deref().unwrap_or(&self.rank.teams.world)
    }

    pub(crate) fn rank(&self) -> &'r Rank {
        self.rank
    }

    /// Lets its members of other jobs fail alone, and returns its number.
    pub(crate) fn untie(&self) -> u64 {
        self.roster().ties.iter().for_each(|ties| lock(ties).clear());
        self.roster().number
    }

    /// This rank's number in the team.
    #[inline]
    pub fn id(&self) -> usize {
        self.roster().me
    }

    /// The number of members.
    #[inline]
    pub fn ranks(&self) -> usize {
        self.members().len()
    }

    /// Each member's rank in the job.
    #[inline]
    pub fn members(&self) -> &[usize] {
        &self.roster().members
    }

    /// Collective. Makes a team of the members that give the same `colour`, ordered by `key` and then as they are here.
    #[track_caller]
    pub fn split(&self, colour: usize, key: usize) -> Result<Team<'r>> {
        let mut all = vec![[0; 4]; self.ranks()];
        self.allgather(&[[colour, key, self.id(), erased::fresh_number(self.rank)? as usize]], &mut all)?;
        all.retain(|[theirs, ..]| *theirs == colour);
        all.sort_unstable();
        let members = all.iter().map(|&[_, _, member, _]| self.members()[member]).collect();
        Ok(erased::team(self.rank, all[0][3] as u64, members, None))
    }

    /// Collective. A team of the same members, whose collectives need no order with this one's.
    #[track_caller]
    pub fn duplicate(&self) -> Result<Team<'r>> {
        self.split(0, 0)
    }

    /// Names the next collective, the same way at every member.
    fn next_key(&self) -> Key {
        let Roster { number, sequence, .. } = self.roster();
        let next = sequence.load(Relaxed);
        sequence.store(next.wrapping_add(1), Relaxed);
        Key { team: *number, sequence: next }
    }
}

impl std::fmt::Debug for Team<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Team").field("id", &self.id()).field("members", &self.members()).finish()
    }
}
