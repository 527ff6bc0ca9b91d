//! Teams: sets of ranks that do collectives together.

mod blocking;
mod handlers;
pub mod reduction;
pub mod started;
#[cfg(test)]
mod tests;
mod values;

use amlink_collective::Collective;
use amlink_engine::collective;
use amlink_engine::collective::plan::Plan;

use crate::{Rank, Result};

/// A set of ranks that do collectives together. Members are numbered from 0, and a root is given by that number.
///
/// Every member must call the same collectives in the same order, with the same root and lengths, and blocking where
/// the others block. Otherwise the job ends with an error that says who called what. Clones are the same team.
///
/// ```
/// use amlink_am::Sum;
///
/// amlink_am::run(|rank| {
///     let same_parity = rank.world().split(rank.id() % 2, 0)?;
///     assert_eq!(same_parity.allreduce_one(1, Sum)?, same_parity.ranks());
///     rank.barrier()
/// })?;
/// # Ok::<(), amlink_am::Error>(())
/// ```
///
/// # Errors
///
/// Besides those of [`Rank`], every collective gives [`ErrorKind::OutOfRange`](crate::ErrorKind) for a root that does not exist or a
/// buffer of the wrong length, and then has not started.
#[derive(Clone)]
#[doc(alias("communicator"))]
pub struct Team<'r>(pub(crate) collective::Team<'r>);

impl Rank {
    /// The team of all ranks.
    #[inline]
    pub fn world(&self) -> Team<'_> {
        Team(self.runtime.world())
    }
}

impl<'r> Team<'r> {
    /// This rank's number in the team.
    #[inline]
    pub fn id(&self) -> usize {
        self.0.id()
    }

    /// The number of members.
    #[inline]
    pub fn ranks(&self) -> usize {
        self.0.members().len()
    }

    /// Each member's rank in the job. The list is made on the first call, which [`Team::member`] avoids.
    #[inline]
    pub fn members(&self) -> &[usize] {
        self.0.listed_members()
    }

    /// The rank in the job of the member with this number, if there is one.
    #[inline]
    pub fn member(&self, id: usize) -> Option<usize> {
        self.0.members().get(id)
    }

    /// Collective. Makes a team of the members that give the same `colour`, ordered by `key` and then as they are here.
    #[track_caller]
    pub fn split(&self, colour: usize, key: usize) -> Result<Team<'r>> {
        let mut all = vec![[0; 4]; self.ranks()];
        self.allgather(&[[colour, key, self.id(), self.0.fresh_number()? as usize]], &mut all)?;
        all.retain(|[theirs, ..]| *theirs == colour);
        all.sort_unstable();
        let members = all.iter().map(|&[_, _, member, _]| self.0.members().at(member)).collect();
        Ok(Team(self.0.create(all[0][3] as u64, members, None)))
    }

    /// Collective. A team of the same members, whose collectives need no order with this one's.
    #[track_caller]
    pub fn duplicate(&self) -> Result<Team<'r>> {
        let mut number = [self.0.fresh_number()?];
        self.broadcast(0, &mut number)?;
        Ok(Team(self.0.create(number[0], self.0.members().clone(), None)))
    }

    /// A `scatterv` or `gatherv`, in which only the root's `counts` matter.
    fn rooted<'a>(&self, collective: Collective, root: usize, counts: &'a [usize], own: usize) -> Plan<'a> {
        if self.id() == root { Plan::uneven(collective, counts, None) } else { Plan::new(collective, own) }
            .at(root)
    }
}

#[inline(always)]
fn element_bytes<T>() -> usize {
    const { assert!(size_of::<T>() > 0, "a collective cannot move zero-sized elements") };
    size_of::<T>()
}

impl std::fmt::Debug for Team<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Team").field("id", &self.id()).field("members", &self.members()).finish()
    }
}
