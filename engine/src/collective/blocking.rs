//! The three ways in which a blocking collective can go: through shared memory, by messages, or by both across nodes.

use amlink_collective::{Call, Collective, Hosts};

use super::barrier::{Agenda, Barrier, Purpose};
use super::group::Group;
use super::operation::Reducer;
use super::protocol::{Exchange, Key};
use super::run::Operands;
use super::shared;
use super::signature::Signature;
use super::team::{Roster, Team};
use crate::Result;
use crate::profiler::Place;
use crate::progress::wait::Wait;
use crate::progress::worker::Worker;
use crate::protocol::ProtocolContext;

/// What all the parts of one call have in common.
pub struct Blocking<'a> {
    pub team: &'a Team<'a>,
    /// That of the user's call, if it may use shared memory. Every part then carries it, so a mismatch is reported in the
    /// user's terms.
    pub signature: Option<Signature>,
    pub reducer: Reducer<'a>,
    pub at: Place,
}

/// Takes a blocking call's operands back from the engine, however the call ends.
struct Recall<'w>(&'w Worker, Key);

impl Drop for Recall<'_> {
    fn drop(&mut self) {
        let _ = self.0.hub.engine().open::<Exchange>().map(|(exchange, _)| exchange.remove(self.1));
    }
}

impl Blocking<'_> {
    /// One round on a team's flags.
    #[inline(always)]
    pub fn meet(&self, barrier: &Barrier, purpose: Purpose, data: &[u8]) -> Result<()> {
        let signature = self.signature.unwrap_or_default();
        barrier.meet(
            self.team.worker,
            Agenda { purpose, subject: signature.0, detail: format_args!("{signature}"), at: self.at },
            data,
        )
    }

    /// For a team whose members all share this node.
    #[inline]
    pub fn on_node(&self, roster: &Roster, call: &Call<'_>, input: &[u8], output: &mut [u8]) -> Result<()> {
        let group = match roster.group.get() {
            _ if call.ranks == 1 => None,
            _ if std::ptr::eq(roster, &self.team.teams.world) => Some(&self.team.teams.job),
            Some(group) => group.as_ref(),
            None => Group::new(self, roster).map(|group| roster.group.get_or_init(|| group))?.as_ref(),
        };
        match group {
            Some(group) if group.make_room(self, output.len())? => {
                self.team
                    .worker
                    .hub
                    .profiler
                    .iter()
                    .for_each(|profiler| profiler.note_shared(self.at, output.len()));
                shared::run(self, group, call, input, output)
            }
            _ => self.by_messages(roster, roster.next_key(), call, input, output),
        }
    }

    /// A barrier, an allreduce or a broadcast. The nodes that have data do the call among themselves, the nodes' leaders do it
    /// by messages, and each leader passes the result on to its node.
    #[inline(never)]
    pub fn across_nodes(
        &self,
        hosts: &Hosts,
        call: &Call<'_>,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<()> {
        let (roster, island) = (self.team.roster(), self.team.worker.hub.member.fabric.island());
        let (key, (node, leaders)) =
            (roster.next_key(), &**roster.parts.get_or_init(|| roster.split_by_node(hosts, island)));
        let part = |roster: &Roster, collective, root, in_place| Call {
            root,
            in_place,
            operation: call.operation,
            ..Call::new(collective, roster.members().len(), call.counts, call.element_bytes)
        };
        let ((root_host, root_place), is_bcast) =
            (hosts.place(call.root), call.collective == Collective::Bcast);
        let has_root = hosts.place(roster.me()).0 == root_host;
        if has_root || !is_bcast {
            self.on_node(node, &part(node, call.collective, root_place, call.in_place), input, output)?;
        }
        if let Some(leaders) = leaders {
            self.by_messages(leaders, key, &part(leaders, call.collective, root_host, true), &[], output)?;
        }
        let last =
            if call.collective == Collective::Barrier { Collective::Barrier } else { Collective::Bcast };
        if has_root && is_bcast {
            Ok(())
        } else {
            self.on_node(node, &part(node, last, 0, true), &[], output)
        }
    }

    #[inline(never)]
    pub fn by_messages(
        &self,
        roster: &Roster,
        key: Key,
        call: &Call<'_>,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<()> {
        let recall = Recall(self.team.worker, key);
        // SAFETY: the engine holds them under `key`, from where either the wait below or `recall` drops them before this
        // function ends. Nothing can leak `recall`.
        let operands =
            |_: &mut ProtocolContext<'_>| unsafe { Operands::borrowed(input, output, self.reducer) };
        let start = self.team.prepare(roster, key, call, None, self.reducer.code, self.signature);
        if !self.team.launch(&start, operands, true, self.at)? {
            let wait = Wait { subject: start.signature.subject(), at: self.at, ..Wait::new("a collective") };
            self.team.worker.wait_on_engine(wait, |engine| Ok(engine.open::<Exchange>()?.0.collect(key)))?;
        }
        std::mem::forget(recall);
        Ok(())
    }
}
