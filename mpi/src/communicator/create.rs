//! Making communicators from others.

use std::panic::Location;

use amlink_am::internal::{typed, untyped, worker};
use amlink_collective::RankSet;
use amlink_engine::buffer::Loan;

use super::Communicator;
use super::numbers::Purpose;
use crate::data::Data;
use crate::point::route::{Peer, Route, SendMode};
use crate::point::transfer;
use crate::{ErrorClass, Group, Result};

/// # Making communicators
///
/// On an inter-communicator, each makes another, from the processes on either side that it would keep together.
impl<'r> Communicator<'r> {
    /// A communicator of this process alone.
    pub fn alone(&self) -> Result<Self> {
        Ok(Self::of_members(
            self.rank,
            untyped(&self.team).fresh_number()?,
            RankSet::strided(self.rank.id(), 1, 1),
        ))
    }

    /// Collective. The same processes and topology, with a context of their own and the attributes that are inherited.
    #[track_caller]
    pub fn duplicate(&self) -> Result<Self> {
        let copy = self.with_team(self.members().clone(), None)?;
        Ok(Self { attributes: self.attributes.inherited(), ..copy })
    }

    /// Collective. The same on a new team, whose collectives go by rows if their length is given.
    #[track_caller]
    pub(crate) fn with_team(&self, members: RankSet, row_ranks: Option<usize>) -> Result<Self> {
        Ok(self.with_number(self.agree_on_number()?, members, row_ranks))
    }

    /// Collective, but it waits for no other rank. A duplicate that has no attributes.
    pub(crate) fn duplicate_at_once(&self) -> Result<Self> {
        worker(self.rank).may_wait("making a communicator")?;
        Ok(self.with_number(
            self.derive_context(Purpose::Duplicate, false) >> 1,
            self.members().clone(),
            None,
        ))
    }

    fn with_number(&self, number: u64, members: RankSet, row_ranks: Option<usize>) -> Self {
        let copy = Self::of_team(
            self.rank,
            typed(untyped(&self.rank.world()).create(number, members, row_ranks)),
            number,
        );
        Self {
            me: self.me,
            plain_peers: self.plain_peers,
            local: self.local.clone(),
            remote: self.remote.clone(),
            topology: self.topology.clone(),
            ..copy
        }
    }

    #[track_caller]
    pub(super) fn agree_on_number(&self) -> Result<u64> {
        let mut number = [untyped(&self.team).fresh_number()?];
        self.team.broadcast(0, &mut number)?;
        Ok(number[0])
    }

    /// Collective. A communicator of the processes that give the same `color`, in their present order; or none for `None`.
    #[track_caller]
    pub fn split_by_color(&self, color: impl Into<Option<usize>>) -> Result<Option<Self>> {
        self.split_by_color_with_key(color, 0)
    }

    /// Collective. [`Communicator::split_by_color`], ordered by `key` first.
    #[track_caller]
    pub fn split_by_color_with_key(&self, color: impl Into<Option<usize>>, key: i64) -> Result<Option<Self>> {
        let (color, mut all) = (color.into(), vec![[0; 5]; self.team.ranks()]);
        let wish = [i64::from(color.is_some()), color.unwrap_or(0) as i64];
        let number = untyped(&self.team).fresh_number()? as i64;
        self.team.allgather(&[[wish[0], wish[1], key, self.team.id() as i64, number]], &mut all)?;
        if color.is_none() {
            return Ok(None);
        }
        all.retain(|theirs| theirs[..2] == wish);
        all.sort_unstable();
        let (number, places) = (all[0][4] as u64, all.iter().map(|theirs| theirs[3] as usize));
        let job_rank = |place| self.members().at(place);
        let Some(remote) = &self.remote else {
            return Ok(Some(Self::of_members(self.rank, number, places.map(job_rank).collect())));
        };
        let is_first = self.team.id() == self.me;
        let boundary = if is_first { self.size() } else { remote.size() };
        let side = |first| {
            places.clone().filter(|&place| (place < boundary) == first).map(job_rank).collect::<RankSet>()
        };
        let (ours, theirs) = (side(is_first), side(!is_first));
        Ok((!theirs.is_empty()).then(|| Self::between(self.rank, number, ours, theirs)))
    }

    /// Collective. A communicator of the processes that share this one's memory, ordered by `key` first.
    #[track_caller]
    pub fn split_shared(&self, key: i64) -> Result<Option<Self>> {
        self.split_by_color_with_key(self.node(), key)
    }

    /// Collective. A communicator of `group`, if this process is in it. Processes may give groups that are disjoint.
    ///
    /// # Errors
    /// [`ErrorClass::Group`] if it has a process that this communicator lacks.
    #[track_caller]
    pub fn split_by_subgroup_collective(&self, group: &Group) -> Result<Option<Self>> {
        let ranks = self.ranks_of(group)?;
        let color = group.rank().map(|_| if self.remote.is_some() { 0 } else { ranks[0] });
        self.split_by_color_with_key(color, group.rank().unwrap_or(0) as i64)
    }

    /// The same, but only the group's members call it. `tag` keeps apart calls that several threads make at once.
    ///
    /// # Errors
    /// Also [`ErrorClass::Comm`] for an inter-communicator.
    #[track_caller]
    pub fn split_by_subgroup(&self, group: &Group, tag: i32) -> Result<Option<Self>> {
        self.require_one_group("making a communicator of a group alone")?;
        let (ranks, mut number) = (self.ranks_of(group)?, [untyped(&self.team).fresh_number()?]);
        match group.rank() {
            None => return Ok(None),
            Some(0) => {}
            Some(me) => self.receive_aside(ranks[(me - 1) / 2], tag, &mut number)?,
        }
        // The number goes down a binary tree.
        for &child in ranks.iter().skip(2 * group.rank().unwrap_or(0) + 1).take(2) {
            self.send_aside(child, tag, &number)?;
        }
        Ok(Some(Self::of_members(self.rank, number[0], group.members.clone())))
    }

    pub(crate) fn ranks_of(&self, group: &Group) -> Result<Vec<usize>> {
        let ranks = group.translate_ranks(&Vec::from_iter(0..group.size()), &self.local)?;
        let stranger =
            || ErrorClass::Group.because("the group has a process that is not in the communicator");
        ranks.into_iter().collect::<Option<_>>().ok_or_else(stranger)
    }

    /// Sends a message that no receive of the program's can take.
    #[track_caller]
    fn send_aside(&self, to: usize, tag: i32, words: &[u64]) -> Result<()> {
        let (route, at) = (
            Route::to(self, Peer::Rank(to), tag, SendMode::Standard)?.in_library_context(),
            Location::caller(),
        );
        worker(self.rank)
            .scope(|scope| transfer::send(self.rank, &route, Data::dense(Loan::of(words)), scope, at))
    }

    #[track_caller]
    fn receive_aside(&self, from: usize, tag: i32, words: &mut [u64]) -> Result<()> {
        let (route, at) =
            (Route::from(self, Peer::Rank(from), tag)?.in_library_context(), Location::caller());
        worker(self.rank)
            .scope(|scope| transfer::receive(self.rank, &route, Data::dense(Loan::of_mut(words)), scope, at))
            .map(drop)
    }
}
