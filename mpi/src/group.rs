//! Groups: ordered sets of the job's processes.

use amlink_collective::RankSet;

use crate::point::route::no_such;
use crate::{ErrorClass, Result};

/// An ordered set of processes. Nothing that is done with one needs the other ranks.
///
/// ```
/// amlink_mpi::run(|world| {
///     let workers = world.group().exclude([0])?;
///     assert_eq!(workers.rank(), world.rank().checked_sub(1));
///     world.barrier()
/// })?;
/// # Ok::<(), amlink_mpi::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// Each one's rank in the job, and this process's.
    pub(crate) members: RankSet,
    pub(crate) me: usize,
}

/// How alike two groups or communicators are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relation {
    /// Groups with the same members in the same order; or one communicator.
    Identical,
    /// Two communicators whose groups are identical.
    Congruent,
    /// The same members in another order.
    Similar,
    /// Other members.
    Unequal,
}

impl Group {
    fn with(&self, members: impl IntoIterator<Item = usize>) -> Self {
        Self { members: members.into_iter().collect(), me: self.me }
    }

    /// Its members that are in `other`, or that are not.
    fn sift<'a>(&'a self, other: &Self, inside: bool) -> impl Iterator<Item = usize> + use<'a> {
        let place = other.members.places();
        self.members.iter().filter(move |&member| place(member).is_some() == inside)
    }

    fn member(&self, rank: usize) -> Result<usize> {
        self.members.get(rank).ok_or_else(|| no_such(ErrorClass::Rank, rank, self.size()))
    }

    /// The number of members.
    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// This process's rank in it, if it is a member.
    pub fn rank(&self) -> Option<usize> {
        self.members.place(self.me)
    }

    /// For each of its `ranks`, that process's rank in `other`.
    ///
    /// # Errors
    /// [`ErrorClass::Rank`] for a rank that it does not have.
    pub fn translate_ranks(&self, ranks: &[usize], other: &Self) -> Result<Vec<Option<usize>>> {
        let place = other.members.places();
        ranks.iter().map(|&rank| self.member(rank).map(&place)).collect()
    }

    /// How alike they are.
    pub fn compare(&self, other: &Self) -> Relation {
        match self.size() == other.size() && self.sift(other, false).next().is_none() {
            true if self.members == other.members => Relation::Identical,
            true => Relation::Similar,
            false => Relation::Unequal,
        }
    }

    /// Its members, and then those of `other` that it lacks.
    pub fn union(&self, other: &Self) -> Self {
        self.with(self.members.iter().chain(other.sift(self, false)))
    }

    /// Its members that are also in `other`.
    pub fn intersection(&self, other: &Self) -> Self {
        self.with(self.sift(other, true))
    }

    /// Its members that are not in `other`.
    pub fn difference(&self, other: &Self) -> Self {
        self.with(self.sift(other, false))
    }

    /// The members with these ranks, in this order. For a range, pass `(first..=last).step_by(stride)`.
    ///
    /// # Errors
    /// [`ErrorClass::Rank`] for a rank that it does not have, or one that is named twice.
    pub fn include(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Self> {
        let mut seen = vec![false; self.size()];
        let member = |rank| match self.member(rank)? {
            _ if std::mem::replace(&mut seen[rank], true) => {
                Err(ErrorClass::Rank.because(format_args!("rank {rank} is named twice")))
            }
            member => Ok(member),
        };
        Ok(Self { members: ranks.into_iter().map(member).collect::<Result<_>>()?, me: self.me })
    }

    /// The members with other ranks than these.
    ///
    /// # Errors
    /// As [`Group::include`].
    pub fn exclude(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Self> {
        Ok(self.difference(&self.include(ranks)?))
    }
}
