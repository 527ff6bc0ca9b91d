//! The three ways in which a blocking collective can go: through shared memory, by messages, or by both across nodes.

use std::sync::Arc;

use amlink_collective::{Call, Collective, Hosts};

use super::barrier::{Barrier, CallSignature, Purpose};
use super::group::Group;
use super::operation::Reducer;
use super::plan::Plan;
use super::prepared::{CallKey, Prepared};
use super::protocol::{CollectiveEngine, Key};
use super::run::Operands;
use super::shared;
use super::signature::Signature;
use super::team::{Membership, Team};
use crate::profiler::CallSite;
use crate::progress::wait::Wait;
use crate::progress::worker::Worker;
use crate::protocol::ProtocolContext;
use crate::{ErrorKind, Result};

/// What all the parts of one call have in common.
pub struct Blocking<'a> {
    pub team: &'a Team<'a>,
    /// The signature of the user's call, if that may use shared memory. Every part then carries it, so a mismatch is reported in the
    /// user's terms.
    pub signature: Option<Signature>,
    pub reducer: Reducer<'a>,
    pub at: CallSite,
}

/// Takes a blocking call's operands back from the engine, however the call ends.
struct TakeBack<'w>(&'w Worker, Key);

impl Drop for TakeBack<'_> {
    fn drop(&mut self) {
        let _ = self.0.engine().open::<CollectiveEngine>().map(|(collectives, cx)| {
            if collectives.has_transfers(self.1) {
                // This also takes the operands from the network.
                cx.outbox.job.fail(ErrorKind::Failed, "left a collective that had not ended");
            }
            collectives.remove(self.1)
        });
    }
}

impl Blocking<'_> {
    /// Runs one barrier on a team's flags, with this call's signature.
    #[inline(always)]
    pub fn round(&self, barrier: &Barrier, purpose: Purpose, data: &[u8]) -> Result<()> {
        let signature = self.signature.unwrap_or_default();
        barrier.arrive_and_wait(
            self.team.worker,
            CallSignature { purpose, subject: signature.0, detail: format_args!("{signature}"), at: self.at },
            data,
        )
    }

    /// For a team whose members all share this node.
    #[inline]
    pub fn on_node(
        &self,
        membership: &Membership,
        call: &Call<'_>,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<()> {
        let group = match membership.group.get() {
            _ if call.ranks == 1 => None,
            _ if std::ptr::eq(membership, &self.team.teams.world) => Some(&self.team.teams.job_group),
            Some(group) => group.as_ref(),
            None => {
                Group::new(self, membership).map(|group| membership.group.get_or_init(|| group))?.as_ref()
            }
        };
        match group {
            Some(group) if group.make_room(self, shared::staged_bytes(call))? => {
                self.team.worker.note_line(self.at, usize::MAX, output.len(), false);
                shared::run(self, group, call, input, output)
            }
            _ => self.by_messages(membership, membership.next_key(), call, input, output),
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
        let (membership, job) = (self.team.membership(), &self.team.worker.shared.job);
        let (key, (node, leaders)) =
            (membership.next_key(), &**membership.parts.get_or_init(|| membership.split_by_node(hosts, job)));
        let part = |membership: &Membership, collective, root, in_place| Call {
            root,
            in_place,
            operation: call.operation,
            ..Call::new(collective, membership.members().len(), call.counts, call.element_bytes)
        };
        let ((root_host, root_place), is_bcast) =
            (hosts.place(call.root), call.collective == Collective::Bcast);
        let has_root = hosts.place(membership.me()).0 == root_host;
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

    /// For a part of a call, or for a team that has no shared memory left.
    #[inline(never)]
    pub fn by_messages(
        &self,
        membership: &Membership,
        key: Key,
        call: &Call<'_>,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<()> {
        let job = &self.team.worker.shared.job;
        let prepared = Prepared::new(job, membership, (call, self.reducer.code), None, self.signature);
        // SAFETY: `finish` is called at once, within the borrows.
        unsafe { self.launch(key, &prepared, input, output) }?.map_or(Ok(()), |run| self.finish(run))
    }

    /// Runs a call by messages, if it is among the recent ones.
    #[inline(never)]
    pub fn again(
        &self,
        call: &CallKey,
        plan: &Plan<'_>,
        input: &[u8],
        output: &mut [u8],
    ) -> Option<Result<()>> {
        let launched = self.team.teams.recent.find(
            call,
            plan,
            // SAFETY: as in `by_messages`.
            #[inline(always)]
            |prepared| unsafe { self.launch(self.team.membership().next_key(), prepared, input, output) },
        )?;
        Some(launched.and_then(|run| run.map_or(Ok(()), |run| self.finish(run))))
    }

    /// Starts a run, and returns it unless that has finished it.
    ///
    /// # Safety
    /// The engine holds the buffers and the operation, so the result must be finished or dropped before their borrows end.
    #[inline(always)]
    unsafe fn launch(
        &self,
        key: Key,
        prepared: &Arc<Prepared>,
        input: &[u8],
        output: &mut [u8],
    ) -> Result<Option<(TakeBack<'_>, Signature)>> {
        let take_back = TakeBack(self.team.worker, key);
        // SAFETY: the engine holds them under `key` until the run is removed, which `take_back` does at the latest.
        let operands =
            |_: &mut ProtocolContext<'_>| unsafe { Operands::borrowed(input, output, self.reducer) };
        if self.team.launch(key, prepared, operands, true, self.at)? {
            std::mem::forget(take_back);
            return Ok(None);
        }
        Ok(Some((take_back, prepared.signature)))
    }

    #[inline(never)]
    fn finish(&self, (take_back, signature): (TakeBack<'_>, Signature)) -> Result<()> {
        let wait = Wait { subject: signature.subject(), at: self.at, ..Wait::new("a collective") };
        self.team.worker.wait_on_engine(wait, |engine| {
            Ok(engine.open::<CollectiveEngine>()?.0.remove_if_finished(take_back.1).then_some(()))
        })?;
        std::mem::forget(take_back);
        Ok(())
    }
}
