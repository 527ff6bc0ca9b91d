//! Segments of teams, whose parts can have any lengths.

use std::marker::PhantomData;

use bytemuck::Pod;

#[cfg(doc)]
use crate::ErrorKind;
use crate::{GlobalPtr, Rank, Result, Team};

/// An array at each member of a team, which all members can reach. Each part has its own length.
///
/// Its pointers are used like any others. They can be sent, but give [`ErrorKind::Stale`] to a rank outside the team. Clones name the
/// same memory, which lasts until [`TeamSegment::free`] or the job's end.
#[derive(Clone, Debug)]
pub struct TeamSegment<'r, T> {
    rank: &'r Rank,
    team: Team<'r>,
    id: u32,
    lens: std::rc::Rc<[usize]>,
    _type: PhantomData<fn() -> T>,
}

impl Rank {
    /// Collective over `team`. Allocates `own_len` zeroed elements at this member. Members must agree on a `description`, as in
    /// [`Rank::named_segment`], and need not on their lengths.
    ///
    /// # Errors
    /// [`ErrorKind::Limit`], at every member, if some member's part does not fit its host's memory.
    #[track_caller]
    pub fn team_segment<'r, T: Pod>(
        &'r self,
        team: &Team<'r>,
        own_len: usize,
        description: &str,
    ) -> Result<TeamSegment<'r, T>> {
        let (id, lens) =
            self.rma().allocate_for_team::<T>(&team.0, own_len, &format!("the array of {description}"))?;
        Ok(TeamSegment { rank: self, team: team.clone(), id, lens: lens.into(), _type: PhantomData })
    }
}

impl<'r, T> TeamSegment<'r, T> {
    /// The team whose members have its parts.
    #[inline]
    pub fn team(&self) -> &Team<'r> {
        &self.team
    }

    /// Points at an element of a member's part. The member and the bounds are checked when the pointer is used.
    #[inline]
    pub fn at(&self, member: usize, index: usize) -> GlobalPtr<T> {
        GlobalPtr::new(self.id, self.team.member(member).unwrap_or(usize::MAX), index)
    }

    /// The number of elements at a member. It is 0 for one that the team does not have.
    #[inline]
    pub fn part_len(&self, member: usize) -> usize {
        self.lens.get(member).copied().unwrap_or(0)
    }

    /// Collective over the team. As [`Rank::free`].
    #[track_caller]
    pub fn free(&self) -> Result<()> {
        self.rank.rma().free(&self.team.0, self.id)
    }
}

impl<T: Pod> TeamSegment<'_, T> {
    /// Collective over the team. As [`Rank::with_part`].
    #[track_caller]
    pub fn with_part<R>(&self, visit: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        self.rank.rma().with_part(&self.team.0, self.id, |part| visit(bytemuck::cast_slice_mut(part)))
    }

    /// Collective over the team. As [`Rank::with_part_read_only`].
    #[track_caller]
    pub fn with_part_read_only<R>(&self, visit: impl FnOnce(&[T]) -> R) -> Result<R> {
        self.rank.rma().read_part(&self.team.0, self.id, |part| visit(bytemuck::cast_slice(part)))
    }
}
