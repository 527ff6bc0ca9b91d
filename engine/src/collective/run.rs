//! One collective at one rank: its schedule, run a piece at a time by whichever thread holds the engine.

use std::sync::Arc;

use amlink_collective::{BufferRange, Side, Step};
use amlink_nic::copy_short;

use super::buffers::Buffers;
use super::operation::{Combine, Combiner, Reducer};
use super::prepared::Prepared;
use super::protocol::Key;
use super::signature::Signature;
use crate::buffer::{Lease, Loan, ScopeName};
use crate::completion::Completion;
use crate::protocol::ProtocolContext;
use crate::record::{Payload, Tag, kind, split_words};
use crate::transfer::{RequestData, Transfers};
use crate::{Error, ErrorKind, Result, rdma, transfer};

/// The part of a record whose data is a whole message.
pub const EAGER: u8 = transfer::PARTS;
const RTS: u8 = EAGER + 1;

/// A collective's input, output and operation.
pub struct Operands {
    input: Lease,
    pub output: Lease,
    combine: *const Combine<'static>,
    /// What keeps `combine` alive, unless a blocking call does.
    _combiner: Option<Combiner>,
}

// SAFETY: the pointer stands for a reference to a `Sync` closure, which is `Send`, as the other fields are.
unsafe impl Send for Operands {}

impl Operands {
    pub fn leased(input: Lease, output: Lease, combiner: Option<Combiner>) -> Self {
        Self {
            input,
            output,
            combine: erase_lifetime(Combiner::reducer(combiner.as_ref()).combine),
            _combiner: combiner,
        }
    }

    /// # Safety
    /// The result must be dropped before any of the three borrows ends.
    #[inline(always)]
    pub unsafe fn borrowed(input: &[u8], output: &mut [u8], reducer: Reducer<'_>) -> Self {
        // SAFETY: the caller's promise.
        let (input, output) =
            unsafe { (Lease::unscoped(Loan::of(input)), Lease::unscoped(Loan::of_mut(output))) };
        Self { input, output, combine: erase_lifetime(reducer.combine), _combiner: None }
    }
}

#[inline(always)]
fn erase_lifetime(combine: &Combine<'_>) -> *const Combine<'static> {
    // SAFETY: only the lifetime changes, in a pointer that nothing follows here.
    unsafe { std::mem::transmute::<*const Combine<'_>, *const Combine<'static>>(combine) }
}

/// A send or a receive by rendezvous.
pub struct Message {
    pub key: Key,
    pub range: BufferRange,
    /// For a receive that combines what it gets.
    pub side: Option<Side>,
    /// The start of an element that the last piece ended in.
    pub torn: Vec<u8>,
    /// Its range again, if that may go by RDMA.
    lease: Option<Lease>,
}

impl RequestData for Message {
    fn contiguous(&mut self) -> Option<&mut Lease> {
        self.lease.as_mut()
    }
}

/// An eager message or an RTS, with the length of the rest of its record.
#[derive(Clone, Copy)]
pub struct Record {
    pub peer: usize,
    pub is_eager: bool,
    pub len: usize,
}

#[derive(Default)]
pub struct Run {
    pub key: Key,
    /// The first signature seen, and the rank that it came from.
    pub claim: Option<(Signature, usize)>,
    /// Until it has operands, this is that of an earlier run.
    pub prepared: Arc<Prepared>,
    /// Absent while records have come for it, but this rank has not started it.
    pub operands: Option<Operands>,
    pub scratch: Vec<u8>,
    pub completion: Completion,
    pub is_queued: bool,
    /// The schedule has reached a step that only an application thread may run.
    pub is_parked: bool,
    pub round: Round,
}

/// How far a run's schedule has got.
#[derive(Default)]
pub struct Round {
    next: usize,
    /// The number of rendezvous transfers that are under way.
    pub transfers: usize,
    /// The receives that nothing has matched yet: each one's peer, and its place in the schedule.
    posted: Vec<(usize, usize)>,
    /// The unexpected queue. Each entry has the offset of the rest of its record in `unexpected_data`.
    unexpected: Vec<(Record, usize)>,
    unexpected_data: Vec<u8>,
}

/// A run that has been started, with its leases open.
pub struct Open<'a> {
    key: &'a Key,
    prepared: &'a Prepared,
    pub buffers: Buffers<'a>,
    combine: &'a Combine<'a>,
    scope: ScopeName,
}

impl Round {
    #[inline(always)]
    fn is_over(&self) -> bool {
        self.transfers == 0 && self.posted.is_empty()
    }
}

impl Run {
    #[inline(always)]
    pub fn is_at_end(&self) -> bool {
        self.operands.is_some() && self.round.next == self.prepared.schedule.steps.len()
    }

    /// Whether it could go on with no further record.
    #[inline(always)]
    pub fn can_advance(&self) -> bool {
        self.operands.is_some() && self.round.is_over() && !self.is_parked && !self.is_at_end()
    }

    /// Marks the run as queued if it can advance. True if the caller must now queue it.
    pub fn becomes_ready(&mut self) -> bool {
        self.can_advance() && !std::mem::replace(&mut self.is_queued, true)
    }

    /// Completes it if it has just reached its end. True if the caller must now remove it.
    #[inline]
    pub fn completes(&mut self) -> bool {
        self.is_at_end() && !self.completion.is_complete() && self.completion.complete()
    }

    /// Makes it ready for another collective.
    #[inline(always)]
    pub fn clear(&mut self) {
        let round = &mut self.round;
        (self.claim, round.next, round.transfers, self.completion) = Default::default();
        (self.is_queued, self.is_parked) = (false, false);
        round.posted.clear();
        round.unexpected.clear();
        round.unexpected_data.clear();
        round.unexpected_data.shrink_to(64 << 10);
        self.operands = None;
    }

    /// Checks `rank`'s signature against those seen so far.
    #[inline(always)]
    pub fn agree(&mut self, signature: Signature, rank: usize) -> Result<()> {
        match *self.claim.get_or_insert((signature, rank)) {
            (first, _) if first == signature => Ok(()),
            first => Err(mismatch(first, (signature, rank))),
        }
    }

    #[inline(always)]
    pub fn open(&mut self, cx: &ProtocolContext<'_>) -> Result<(Open<'_>, &mut Round)> {
        let Operands { input, output, combine, .. } =
            self.operands.as_mut().expect("it has steps only once started");
        let scope = input.scope().max(output.scope());
        let (input, output) = (cx.state.scopes.open(input)?, cx.state.scopes.open(output)?);
        // SAFETY: the result borrows the run, and so the vector, exclusively.
        let scratch = unsafe { Loan::raw(self.scratch.as_mut_ptr(), self.scratch.len(), true) };
        let buffers =
            Buffers { input, output: output.reborrow(), scratch, element_bytes: self.prepared.element_bytes };
        // SAFETY: the operands own the function, or the maker of borrowed ones has promised that it outlives them.
        let combine = unsafe { &**combine };
        Ok((Open { key: &self.key, prepared: &self.prepared, buffers, combine, scope }, &mut self.round))
    }

    /// Takes an eager message, or an RTS. `rest` is the message, or else its length and the sender's request.
    #[inline(always)]
    pub fn accept(
        &mut self,
        record: Record,
        rest: &[u8],
        transfers: &mut Transfers<Message>,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<()> {
        let Some(index) = self.round.posted.iter().position(|&(peer, _)| peer == record.peer) else {
            self.round.unexpected.push((record, self.round.unexpected_data.len()));
            self.round.unexpected_data.extend_from_slice(rest);
            return Ok(());
        };
        let (mut open, round) = self.open(cx)?;
        let step = &open.prepared.schedule.steps[round.posted.swap_remove(index).1];
        open.receive(step, record.is_eager, rest, transfers, cx).map(|begun| round.transfers += begun)
    }

    /// Takes what steps it can. True if it did anything. `by_program` says that this is an application thread.
    #[inline(always)]
    pub fn advance(
        &mut self,
        transfers: &mut Transfers<Message>,
        by_program: bool,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<bool> {
        let (mut open, round) = self.open(cx)?;
        let (first, prepared) = (round.next, open.prepared);
        while let Some(step) = prepared.schedule.steps.get(round.next) {
            match step {
                Step::Send { peer, from } => round.transfers += open.send(*peer, from, transfers, cx)?,
                Step::Receive { peer, .. } => {
                    match round.unexpected.iter().position(|(record, _)| record.peer == *peer) {
                        None => round.posted.push((*peer, round.next)),
                        Some(index) => {
                            let is_last = index + 1 == round.unexpected.len();
                            let (record, start) = &round.unexpected[index];
                            let rest = &round.unexpected_data[*start..][..record.len];
                            round.transfers += open.receive(step, record.is_eager, rest, transfers, cx)?;
                            if is_last {
                                round.unexpected_data.truncate(*start);
                                round.unexpected.truncate(index);
                            } else {
                                round.unexpected.remove(index);
                            }
                        }
                    }
                }
                Step::Local { side: Some(_), .. } if prepared.is_deferred && !by_program => {
                    self.is_parked = true;
                    return Ok(true);
                }
                Step::Local { from, into, side } => match (open.buffers.pair(*from, *into), *side) {
                    ((from, into), None) => copy_short(into, from),
                    ((from, into), Some(side)) => (open.combine)(into, from, side),
                },
                Step::Wait if round.is_over() => {}
                Step::Wait => return Ok(round.next > first),
            }
            round.next += 1;
        }
        round.unexpected.first().map_or(Ok(true), |(record, _)| Err(surplus(record.peer)))
    }
}

impl Open<'_> {
    /// Returns the number of transfers that it has begun. A message is eager only while the overflow is empty, so that collectives put
    /// at most one message there.
    #[inline(always)]
    fn send(
        &self,
        to: usize,
        range: &BufferRange,
        transfers: &mut Transfers<Message>,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<usize> {
        let (data, tag) = (self.buffers.read(*range), |part| Tag::of_part(kind::COLLECTIVE, part, 0));
        let (head, len) = ([self.key.team, self.key.sequence, self.prepared.signature.0], data.len());
        cx.outbox.forwarded_to = Some(to);
        if cx.outbox.is_empty() && len <= cx.outbox.max_record_bytes(to) && transfers.spend(to, len) {
            return cx.outbox.send(to, tag(EAGER), Payload::new(&head, data)).map(|()| 0);
        }
        let lease = lease_for_rdma(Loan::of(data), self.scope, to, cx);
        let message = Message { key: *self.key, range: *range, side: None, torn: Vec::new(), lease };
        let id = transfers.await_cts(to, message);
        transfers.detach(id);
        cx.send(to, tag(RTS), &head, &Loan::of(&[len, id])).map(|()| 1)
    }

    /// Gives the receive of a step the record that matches it, and returns the number of transfers that it has begun.
    #[inline(always)]
    fn receive(
        &mut self,
        step: &Step,
        is_eager: bool,
        rest: &[u8],
        transfers: &mut Transfers<Message>,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<usize> {
        let &Step::Receive { peer, into: range, side } = step else { unreachable!("it was posted") };
        let [len, theirs] =
            if is_eager { [rest.len(), 0] } else { split_words(rest).0.map(|word| word as usize) };
        let expected = range.len * self.prepared.element_bytes;
        if len != expected {
            return Err(wrong_length(self.prepared.signature, (peer, len), (cx.outbox.job.rank, expected)));
        } else if is_eager {
            match side {
                None => copy_short(self.buffers.write(range), rest),
                Some(side) => (self.combine)(self.buffers.write(range), rest, side),
            }
            return transfers.refund(peer, len, cx).map(|()| 0);
        }
        let lease = lease_for_rdma(Loan::of_mut(self.buffers.write(range)), self.scope, peer, cx);
        let lease = lease.filter(|_| side.is_none());
        let id = transfers.insert(Message { key: *self.key, range, side, torn: Vec::new(), lease });
        transfers.send_cts(id, (peer, theirs), len, cx)?;
        transfers.detach(id);
        Ok(usize::from(len > 0))
    }

    /// Copies or combines the piece of a message that starts at byte `at`.
    pub fn land(&mut self, Message { range, side, torn, .. }: &mut Message, at: usize, mut data: &[u8]) {
        let (size, combine) = (self.prepared.element_bytes, self.combine);
        let mut range = &mut self.buffers.write(*range)[at - torn.len()..];
        let Some(side) = *side else { return copy_short(&mut range[..data.len()], data) };
        if !torn.is_empty() {
            torn.extend_from_slice(
                data.split_off(..data.len().min(size - torn.len())).expect("it is no longer than the data"),
            );
            if torn.len() < size {
                return;
            }
            combine(range.split_off_mut(..size).expect("the element is in the message"), torn, side);
            torn.clear();
        }
        let (whole, rest) = data.split_at(data.len() - data.len() % size);
        combine(&mut range[..whole.len()], whole, side);
        torn.extend_from_slice(rest);
    }
}

/// A lease on a message's range of a run's buffers, if that may go by RDMA.
#[inline]
fn lease_for_rdma(range: Loan<'_>, scope: ScopeName, peer: usize, cx: &ProtocolContext<'_>) -> Option<Lease> {
    // SAFETY: a run keeps its operands and its scratch while it has transfers, unless the job has failed. A schedule touches no range
    // that is in a transfer, except to read one that is being sent.
    rdma::is_usable(&cx.outbox.job, peer, range.len()).then(|| unsafe { Lease::within(scope, range) })
}

#[cold]
fn surplus(peer: usize) -> Error {
    disagreement(format!("rank {peer} sends more than is received"))
}

#[cold]
fn wrong_length(call: Signature, (peer, len): (usize, usize), (me, expected): (usize, usize)) -> Error {
    disagreement(format!("in {call}, rank {peer} sends {len} bytes where rank {me} expects {expected}"))
}

#[cold]
fn mismatch((first, other): (Signature, usize), (second, rank): (Signature, usize)) -> Error {
    disagreement(format!("rank {other} calls {first}, but rank {rank} calls {second}"))
}

#[cold]
pub fn disagreement(how: String) -> Error {
    Error::new(ErrorKind::Mismatch, format!("ranks disagree: {how}"))
}
