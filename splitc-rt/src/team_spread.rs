//! Arrays over a team, and arrays whose parts have any lengths.

use std::rc::Rc;

use amlink_am::{GlobalPtr, Pod, Result, Team, TeamSegment};

use crate::SplitC;
use crate::layout::{Deal, Layout};

#[derive(Clone, Debug)]
enum Owners {
    Dealt(Deal),
    /// The first index of each member's part, and then the length of the array.
    Ranges(Rc<[usize]>),
}

/// An array spread over a team, which may be the world. Its parts can have any lengths, and none is padded.
///
/// It is used as a [`Spread`](crate::Spread) is, by reference. What is collective for that is collective over the team for this, and
/// only members can use its pointers. Clones name the same array; free it with [`SplitC::free`].
#[derive(Clone, Debug)]
pub struct TeamSpread<'r, T> {
    pub(crate) segment: TeamSegment<'r, T>,
    owners: Owners,
}

impl<'r, T> TeamSpread<'r, T> {
    /// The team whose members own its elements.
    #[inline]
    pub fn team(&self) -> &Team<'r> {
        self.segment.team()
    }

    /// The number of elements in all.
    #[inline]
    pub fn len(&self) -> usize {
        match &self.owners {
            Owners::Dealt(deal) => deal.len,
            Owners::Ranges(starts) => starts[starts.len() - 1],
        }
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub(crate) fn locate(&self, index: usize) -> (usize, usize) {
        match &self.owners {
            Owners::Dealt(deal) => deal.locate(index),
            Owners::Ranges(starts) => {
                let member = starts.partition_point(|&start| start <= index) - 1;
                (member, index - starts[member])
            }
        }
    }

    pub(crate) fn run(&self, index: usize) -> usize {
        match &self.owners {
            Owners::Dealt(deal) => deal.run(index),
            Owners::Ranges(starts) => starts[self.locate(index).0 + 1] - index,
        }
    }

    /// Points at an element. If there is none at `index`, any access through the pointer gives an error.
    #[inline]
    pub fn at(&self, index: usize) -> GlobalPtr<T> {
        let (member, place) = if index < self.len() { self.locate(index) } else { (0, index) };
        self.segment.at(member, place)
    }

    /// The indices that this rank owns, in the order in which its part holds them.
    pub fn mine(&self) -> impl ExactSizeIterator<Item = usize> + Clone + use<T> {
        let (owners, me) = (self.owners.clone(), self.team().id());
        (0..self.part_len(me)).map(move |place| match &owners {
            Owners::Dealt(deal) => deal.index(me, place),
            Owners::Ranges(starts) => starts[me] + place,
        })
    }

    /// Points at the first element that a member owns. The rest follow it.
    #[inline]
    pub fn part(&self, member: usize) -> GlobalPtr<T> {
        self.segment.at(member, 0)
    }

    /// The number of elements that a member owns.
    pub fn part_len(&self, member: usize) -> usize {
        self.segment.part_len(member)
    }
}

/// # Arrays over a team
impl<'r> SplitC<'r> {
    /// Collective over `team`. [`SplitC::spread`] over its members.
    ///
    /// # Errors
    /// As [`SplitC::spread`].
    #[track_caller]
    pub fn spread_over<T: Pod>(
        &self,
        team: &Team<'r>,
        len: usize,
        layout: Layout,
    ) -> Result<TeamSpread<'r, T>> {
        let deal = Deal::new(len, layout, team.ranks())?;
        let shape = format!("{len} elements in blocks of {}", deal.block.get());
        Ok(TeamSpread {
            segment: self.rank.team_segment(team, deal.count(team.id()), &shape)?,
            owners: Owners::Dealt(deal),
        })
    }

    /// Collective over `team`. Allocates an array in which this member owns `own_len` zeroed elements. The indices run through
    /// member 0's part, then member 1's, and so on.
    ///
    /// # Errors
    /// As [`SplitC::spread`].
    #[track_caller]
    #[doc(alias("ragged", "uneven", "irregular"))]
    pub fn spread_parts<T: Pod>(&self, team: &Team<'r>, own_len: usize) -> Result<TeamSpread<'r, T>> {
        let segment = self.rank.team_segment(team, own_len, "uneven parts")?;
        let ends = (0..team.ranks()).scan(0, |end, member| {
            *end += segment.part_len(member);
            Some(*end)
        });
        Ok(TeamSpread { owners: Owners::Ranges([0].into_iter().chain(ends).collect()), segment })
    }
}
