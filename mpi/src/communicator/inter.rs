//! Inter-communicators: two groups that talk to each other.

use super::Communicator;
use crate::data::Data;
use crate::point::route::{Peer, Route, SendMode, no_such};
use crate::point::transfer;
use crate::{ErrorClass, Group, Result};
use amlink_am::Rank;
use amlink_am::internal::{self as layer, Loan, MAX_RANKS, teams};
use std::panic::Location;

/// # Inter-communicators
impl<'r> Communicator<'r> {
    /// The group whose first process is earlier in the job comes first in the team.
    pub(super) fn between(rank: &'r Rank, number: u64, ours: Vec<usize>, theirs: Vec<usize>) -> Self {
        let both = if ours[0] < theirs[0] { [&ours[..], &theirs] } else { [&theirs[..], &ours] }.concat();
        let [local, remote] = [ours, theirs].map(|members| Group { members: members.into(), me: rank.id() });
        let me = local.rank().expect("a process is on its own side");
        Self { me, local, remote: Some(remote), ..Self::of_members(rank, number, both) }
    }

    /// Collective, over both groups. Joins this communicator's processes with those of another, which are different ones.
    ///
    /// The process with rank `leader` speaks for this group, to the other's leader, which is rank `remote_leader` in
    /// `bridge`. Only a leader needs a `bridge`. `tag` keeps apart calls that the same leaders make at once.
    ///
    /// # Errors
    /// [`ErrorClass::Rank`] if a leader does not exist; [`ErrorClass::Comm`] if a leader has no bridge, or the groups overlap.
    #[track_caller]
    pub fn create_inter(
        &self,
        leader: usize,
        bridge: Option<&Self>,
        remote_leader: usize,
        tag: i32,
    ) -> Result<Self> {
        self.require_one_group("making an inter-communicator")?;
        if leader >= self.size() {
            return Err(no_such(ErrorClass::Rank, leader, self.size()));
        }
        // The number, how many members there are, and those members.
        let mut theirs = vec![0; 2 + MAX_RANKS];
        if self.me == leader {
            let bridge = bridge.ok_or_else(|| {
                ErrorClass::Comm.because("a leader needs a communicator that reaches the other")
            })?;
            let ours =
                [&[teams::fresh_number(self.rank)? as usize, self.size()], &*self.local.members].concat();
            let (peer, at) = (Peer::Rank(remote_leader), Location::caller());
            let routes = [
                &Route::to(bridge, peer, tag, SendMode::Standard)?.aside(),
                &Route::from(bridge, peer, tag)?.aside(),
            ];
            let data = [Data::dense(Loan::of(&ours)), Data::dense(Loan::of_mut(&mut theirs))];
            layer::scope(self.rank, |scope| transfer::exchange(self.rank, routes, data, scope, at))?;
            theirs[0] = theirs[0].min(ours[0]);
        }
        self.team.broadcast(leader, &mut theirs)?;
        let remote = Group { members: theirs[2..][..theirs[1]].into(), me: self.rank.id() };
        if self.local.intersection(&remote).size() > 0 {
            return Err(ErrorClass::Comm
                .because("the two groups of an inter-communicator must have no process in common"));
        }
        Ok(Self::between(self.rank, theirs[0] as u64, self.local.members.to_vec(), remote.members.to_vec()))
    }

    /// Collective. One communicator of both groups. That which says `high` comes second, if only one does.
    ///
    /// # Errors
    /// [`ErrorClass::Comm`] unless this is an inter-communicator.
    #[track_caller]
    pub fn merge(&self, high: bool) -> Result<Self> {
        let remote = self
            .remote
            .as_ref()
            .ok_or_else(|| ErrorClass::Comm.because("only an inter-communicator can be merged"))?;
        let (mut highs, mut members) = (vec![0; self.team.ranks()], self.team.members().to_vec());
        self.team.allgather(&[u8::from(high)], &mut highs)?;
        if highs.first() > highs.last() {
            members.rotate_left(if self.team.id() == self.me { self.size() } else { remote.size() });
        }
        Ok(Self::of_members(self.rank, self.agree_on_number()?, members))
    }
}
