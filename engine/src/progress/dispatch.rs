//! Giving each record to what its kind names.

use std::sync::Arc;

use amlink_nic::{Lane, ReceiveQueue, Taken};

use crate::Result;
use crate::completion::replies::Replies;
use crate::completion::thread_replies::ThreadReplies;
use crate::outbox::Outbox;
use crate::outbox::assembly::Assembly;
use crate::profiler::handlers::{Batch, StepProfiler};
use crate::protocol::{ProtocolContext, ProtocolState, Protocols, RDMA_BIT};
use crate::record::{Caller, Tag, WORD, kind, split_words};

/// A ring's share of one step ends after this many of its bytes, or one long record.
const SHARE_BYTES: u64 = 16 << 10;

/// After a run shorter than this, a protocol takes its next records one by one, which costs less than a dynamic call for each run.
const SHORT_RUN: u64 = 4;

/// What records act on.
pub struct DispatchState {
    pub protocols: Protocols,
    pub state: ProtocolState,
    pub replies: Replies,
    pub thread_replies: Arc<ThreadReplies>,
    pub profiler: Option<Box<StepProfiler>>,
    pub by_coprocessor: bool,
}

impl DispatchState {
    /// Runs one ring's share. True if it ended on a long record.
    #[inline]
    pub fn drain(
        &mut self,
        queue: &mut ReceiveQueue,
        outbox: &mut Outbox,
        assembly: &mut Assembly,
    ) -> Result<bool> {
        let (start, lane) = (queue.position(), queue.lane());
        let (always, mut is_mixed, mut ends_long, mut batch) =
            (lane == Lane::Handlers, false, false, None::<Batch>);
        while (always || !outbox.is_congested()) && queue.position().wrapping_sub(start) < SHARE_BYTES {
            let Some(tag) = queue.peek().map(Tag) else { break };
            let (sender, long, sent, mut outcome) =
                (queue.sender(), queue.is_long(), outbox.counters.messages(), Ok(()));
            if self.profiler.is_some() && !batch.as_ref().is_some_and(|batch| batch.takes(tag, queue)) {
                self.next_batch(&mut batch, Some(tag), queue, outbox);
            }
            match tag.kind() {
                kind::STAMP => self.take_stamp(queue),
                kind::CONGESTION => {
                    queue.take(|news| bytemuck::cast_slice(news).iter().for_each(|&news| outbox.learn(news)))
                }
                kind::FRAGMENT => queue.take(|fragment| {
                    outcome = self.replies.land(fragment, &self.state.scopes).unwrap_or_else(|| {
                        assembly
                            .add((sender, lane), fragment, |tag, whole| self.run(tag, whole, sender, outbox))
                    });
                }),
                kind::REPLY if tag.target() == WORD => {
                    queue.take_run(
                        #[inline(always)]
                        |payload| {
                            self.replies.accept_word(payload);
                            true
                        },
                    );
                }
                _ if long => queue.take(|payload| outcome = self.run(tag, payload, sender, outbox)),
                kind::REPLY if tag.caller() != Caller::Program => {
                    queue.take(|payload| outcome = self.run(tag, payload, sender, outbox))
                }
                kind::REPLY => {
                    queue.take_each(
                        #[inline(always)]
                        |tag, payload| match Tag(tag) {
                            tag if tag.kind() != kind::REPLY
                                || tag.target() == WORD
                                || tag.caller() != Caller::Program =>
                            {
                                Taken::No
                            }
                            tag => (self.replies.accept(tag, payload), Taken::Yes).1,
                        },
                    );
                }
                kind => {
                    let (protocol, mut cx) = self.protocols.of_kind(kind, outbox, &mut self.state)?;
                    let taken = queue.taken()[0];
                    if std::mem::take(&mut is_mixed) && batch.as_ref().is_none_or(|batch| batch.may_mix) {
                        outcome = protocol.accept_each(kind, queue, &mut cx);
                    } else {
                        outcome = protocol.accept_run(tag, queue, &mut cx);
                        is_mixed = queue.taken()[0] - taken < SHORT_RUN;
                    }
                }
            }
            outcome?;
            if outbox.is_congested() && always && outbox.counters.messages() != sent {
                outbox.note_feeder(sender);
            }
            if long || outbox.status().has_failed() {
                ends_long = long;
                break;
            }
        }
        if batch.is_some() {
            self.next_batch(&mut batch, None, queue, outbox);
        }
        Ok(ends_long)
    }

    #[inline]
    fn run(&mut self, tag: Tag, payload: &[u8], sender: usize, outbox: &mut Outbox) -> Result<()> {
        let kind = match (tag.kind(), tag.caller()) {
            (kind::REPLY, Caller::Program) => {
                self.replies.accept(tag, payload);
                return Ok(());
            }
            (kind::REPLY, Caller::Thread) => {
                self.thread_replies.accept(tag, payload);
                return Ok(());
            }
            // The protocol that made the call has its continuation.
            (kind::REPLY, Caller::Handler) => kind::HANDLER_CALL,
            (kind, _) => kind,
        };
        let (protocol, mut cx) = self.protocols.of_kind(kind, outbox, &mut self.state)?;
        protocol.accept(tag, sender, payload, &mut cx)
    }

    /// Runs the record of each read or write by RDMA that has completed. True if there were any.
    #[inline(never)]
    pub fn end_rdma(&mut self, outbox: &mut Outbox) -> Result<bool> {
        let mut has_ended = false;
        while let Some((claim, access)) = self.state.claims.take_completed(&outbox.job) {
            if access.tag.kind() == kind::REPLY {
                self.replies.keep(access.tag.token(), Some(self.state.claims.end(claim, &outbox.job)));
            }
            self.run(access.tag, &[], access.peer, outbox)?;
            has_ended = true;
        }
        if !self.state.claims.is_busy() {
            self.state.scheduled &= !RDMA_BIT;
        }
        Ok(has_ended)
    }

    /// Forgets a process of another job whose connection has ended.
    #[cold]
    pub fn lose(&mut self, peer: usize, end: &Result<(), String>, outbox: &mut Outbox) {
        outbox.forget(peer);
        for (kind, protocol) in self.protocols.iter_mut() {
            protocol.lose(peer, end, &mut ProtocolContext::new(outbox, &mut self.state, kind));
        }
    }

    #[cold]
    fn take_stamp(&mut self, queue: &mut ReceiveQueue) {
        let mut sent = 0;
        queue.take(|payload| [sent] = split_words(payload).0);
        self.profiler.iter_mut().for_each(|profiler| profiler.note_stamp(queue, sent));
    }

    /// Ends the profiler's batch if one is open, and begins one for the record with this tag.
    #[inline(never)]
    fn next_batch(
        &mut self,
        batch: &mut Option<Batch>,
        tag: Option<Tag>,
        queue: &ReceiveQueue,
        outbox: &mut Outbox,
    ) {
        let Some(profiler) = &mut self.profiler else { return };
        if let Some(batch) = batch.take() {
            profiler.end_batch(batch, queue, outbox.outbound(), self.by_coprocessor);
        }
        let Some(tag) = tag.filter(|&tag| tag != Tag::STAMP) else { return };
        let name = || match (tag.kind(), self.protocols.of_kind(tag.kind(), outbox, &mut self.state)) {
            (_, Ok((protocol, _))) => protocol.record_name(tag),
            (kind::REPLY, _) => (None, "(replies)"),
            (kind::FRAGMENT, _) => (None, "(pieces of long messages, and their handlers)"),
            _ => (None, "(news of congestion)"),
        };
        *batch = Some(profiler.begin_batch(tag, queue, name));
    }
}
