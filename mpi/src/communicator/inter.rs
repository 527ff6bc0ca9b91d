//! Inter-communicators: two groups that talk to each other.

use std::panic::Location;

use amlink_am::Rank;
use amlink_am::internal::worker;
use amlink_collective::RankSet;
use amlink_engine::buffer::Loan;
use amlink_engine::remote::name_of;

use super::Communicator;
use crate::data::Data;
use crate::dynamic::introduction::MAX_CONNECTED;
use crate::dynamic::introduction::introduce;
use crate::error::classify;
use crate::point::route::{Peer, Route, SendMode};
use crate::point::transfer;
use crate::{Error, ErrorClass, Group, Result};

/// The most that leaders tell each other at once, for each process.
const BYTES_PER_PROCESS: usize = 64;

/// # Inter-communicators
impl<'r> Communicator<'r> {
    /// The group whose first process is earlier comes first in the team.
    pub(super) fn between(rank: &'r Rank, number: u64, ours: RankSet, theirs: RankSet) -> Self {
        // All processes agree on the order of names.
        let name = |peer| name_of(worker(rank), peer).ok().flatten();
        let order = if name(ours.at(0)) < name(theirs.at(0)) { [&ours, &theirs] } else { [&theirs, &ours] };
        let both = order.into_iter().flat_map(RankSet::iter).collect();
        let [local, remote] = [ours, theirs].map(|members| Group { members, me: rank.id() });
        let me = local.rank().expect("a process is on its own side");
        Self { me, plain_peers: 0, local, remote: Some(remote), ..Self::of_members(rank, number, both) }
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
        self.require_root("making an inter-communicator", ErrorClass::Rank, leader)?;
        let (peer, at) = (Peer::Rank(remote_leader), Location::caller());
        let routes = |bridge: Option<&Self>| {
            let bridge = bridge.ok_or_else(|| {
                ErrorClass::Comm.because("a leader needs a communicator that reaches the other")
            })?;
            Ok::<_, Error>([
                Route::to(bridge, peer, tag, SendMode::Standard)?.in_library_context(),
                Route::from(bridge, peer, tag)?.in_library_context(),
            ])
        };
        let routes = routes(bridge);
        let mut talk = |message: &[u8]| {
            let ([to, from], mut heard) =
                (routes.clone()?, vec![0; BYTES_PER_PROCESS * self.rank.ranks().max(MAX_CONNECTED)]);
            let data = [Data::dense(Loan::of(message)), Data::dense(Loan::of_mut(&mut heard))];
            let status = worker(self.rank)
                .scope(|scope| transfer::exchange(self.rank, [&to, &from], data, scope, at))?;
            heard.truncate(status.bytes);
            Ok(heard)
        };
        let other = introduce(&self.team, leader, false, &mut talk);
        if self.me == leader {
            routes?;
        }
        Ok(self.with_remote_group(other.map_err(classify(ErrorClass::Comm))?))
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
        let (mut highs, mut members) = (vec![0; self.team.ranks()], Vec::from_iter(self.members().iter()));
        self.team.allgather(&[u8::from(high)], &mut highs)?;
        if highs.first() > highs.last() {
            members.rotate_left(if self.team.id() == self.me { self.size() } else { remote.size() });
        }
        Ok(Self::of_members(self.rank, self.agree_on_number()?, members.into_iter().collect()))
    }
}
