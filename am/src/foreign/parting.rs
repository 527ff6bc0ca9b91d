//! Taking leave of other jobs.

use super::Foreigner;
use crate::progress::engine::Engine;
use crate::progress::wait::Wait;
use crate::{Rank, Result, Team};

/// A parting from all teams at once. No team with a foreigner has this number.
const FINISHING: u64 = 0;

impl Foreigner {
    fn has_left(&self, team: u64) -> bool {
        self.end.is_some() || self.partings.iter().any(|&left| left == team || left == FINISHING)
    }
}

/// Collective. Unties a team's members, and waits until those of other jobs have too. So a process that fails right
/// afterwards takes none of them with it.
#[track_caller]
pub fn disconnect(team: &Team<'_>) -> Result<()> {
    let (rank, number) = (team.rank(), team.untie());
    rank.may_wait("disconnecting")?;
    let mut awaited: Vec<usize> = team.members().iter().copied().filter(|&peer| peer >= rank.ranks).collect();
    for &peer in &awaited {
        let engine = &mut *rank.hub.engine();
        let foreigners = engine.port().outbox.foreigners();
        foreigners.links.post(foreigners.get(peer).link, number);
    }
    rank.wait(Wait::new("another job to disconnect"), |waiter| {
        if let Some(engine) = waiter.engine() {
            awaited.retain(|&peer| {
                let one = &mut engine.port().outbox.foreigners().all[peer - rank.ranks];
                let has_left = one.has_left(number);
                one.partings.retain(|&left| left != number);
                !has_left
            });
        }
        Ok(awaited.is_empty().then_some(()))
    })
}

impl Rank {
    /// Waits until other jobs have asked for the messages that this rank still holds for them, or are finishing too. Within
    /// a job, quiescence sees to that.
    pub(crate) fn take_leave(&self, at: crate::layer::Place) -> Result<()> {
        match &mut self.hub.engine().port().outbox.foreigners {
            Some(foreigners) => {
                foreigners.all.iter().for_each(|one| foreigners.links.post(one.link, FINISHING))
            }
            None => return Ok(()),
        }
        let is_clear = |engine: &mut Engine| {
            let all = &engine.outbox().foreigners.as_ref()?.all;
            let is_wanted = |peer: usize| {
                peer.checked_sub(self.ranks).is_some_and(|place| !all[place].has_left(FINISHING))
            };
            (!engine.targets.layer.as_ref()?.holds_for(&is_wanted)).then_some(())
        };
        self.wait(Wait { at, ..Wait::new("receives in another job") }, |waiter| {
            Ok(waiter.engine().and_then(is_clear))
        })
    }
}
