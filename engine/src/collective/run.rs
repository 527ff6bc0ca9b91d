//! One collective at one rank: its schedule, run a piece at a time by whichever thread holds the engine.

use amlink_collective::{BufferRange, Buffers, Schedule, Side, Step};
use amlink_nic::copy_short;

use super::operation::{Combine, Combiner, Reducer};
use super::protocol::Key;
use super::signature::Signature;
use crate::buffer::{Lease, Loan};
use crate::completion::Completion;
use crate::protocol::ProtocolContext;
use crate::record::{Payload, Tag, kind, split_words};
use crate::transfer::Transfers;
use crate::{Error, ErrorKind, Result, transfer};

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
    pub unsafe fn borrowed(input: &[u8], output: &mut [u8], reducer: Reducer<'_>) -> Self {
        // SAFETY: the caller's promise.
        let [input, output] =
            [Loan::of(input), Loan::of_mut(output)].map(|loan| unsafe { Lease::unscoped(loan) });
        Self { input, output, combine: erase_lifetime(reducer.combine), _combiner: None }
    }
}

fn erase_lifetime(combine: &Combine<'_>) -> *const Combine<'static> {
    // SAFETY: only the lifetime changes, in a pointer that nothing follows here.
    unsafe { std::mem::transmute::<*const Combine<'_>, *const Combine<'static>>(combine) }
}

/// One send or receive of a schedule.
pub struct Message {
    pub key: Key,
    pub range: BufferRange,
    /// For a receive that combines what it gets.
    side: Option<Side>,
    /// The start of an element that the last piece ended in.
    torn: Vec<u8>,
}

/// An eager message or an RTS, with the length of the rest of its record.
#[derive(Clone, Copy)]
pub struct Unexpected {
    pub peer: usize,
    pub is_eager: bool,
    pub len: usize,
}

#[derive(Default)]
pub struct Run {
    pub key: Key,
    /// The first signature seen, and the rank that it came from.
    pub claim: Option<(Signature, usize)>,
    pub schedule: Schedule,
    /// Absent while records have come for it, but this rank has not started it.
    pub operands: Option<Operands>,
    pub scratch: Vec<u8>,
    pub element_bytes: usize,
    pub completion: Completion,
    /// The number of this collective's rendezvous transfers that are under way.
    pub transfers: usize,
    pub is_queued: bool,
    /// Only an application thread may run the operation. The schedule then applies it in local steps alone.
    pub deferred: bool,
    /// The schedule has reached a step that only an application thread may run.
    pub is_parked: bool,
    next: usize,
    /// The receives that nothing has matched yet, with their peers.
    posted: Vec<(usize, Message)>,
    /// The unexpected queue. Each entry has the offset of the rest of its record in `unexpected_data`.
    unexpected: Vec<(Unexpected, usize)>,
    unexpected_data: Vec<u8>,
}

impl Run {
    pub fn is_at_end(&self) -> bool {
        self.operands.is_some() && self.next == self.schedule.steps.len()
    }

    fn is_between_rounds(&self) -> bool {
        self.transfers == 0 && self.posted.is_empty()
    }

    /// Whether it could go on with no further record.
    #[inline]
    pub fn can_advance(&self) -> bool {
        self.is_between_rounds() && !self.is_parked && self.operands.is_some() && !self.is_at_end()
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
        (self.claim, self.next, self.transfers, self.completion) = Default::default();
        [self.is_queued, self.deferred, self.is_parked] = [false; 3];
        self.posted.clear();
        self.unexpected.clear();
        self.unexpected_data.clear();
        self.unexpected_data.shrink_to(64 << 10);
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

    fn signature(&self) -> Signature {
        self.claim.unwrap_or_default().0
    }

    #[inline(always)]
    pub fn open(&mut self, cx: &ProtocolContext<'_>) -> Result<(Buffers<'_>, &Combine<'_>)> {
        let Operands { input, output, combine, .. } =
            self.operands.as_mut().expect("it has steps only once started");
        let (input, output) = (cx.state.scopes.open(input)?, cx.state.scopes.open(output)?);
        let (input, output) = (input.bytes(0, input.len()), output.bytes_mut(0, output.len()));
        // SAFETY: the operands own the function, or the maker of borrowed ones has promised that it outlives them.
        Ok((
            Buffers { input, output, scratch: &mut self.scratch, element_bytes: self.element_bytes },
            unsafe { &**combine },
        ))
    }

    /// Takes an eager message, or an RTS. `rest` is the message, or else its length and the sender's request.
    pub fn accept(
        &mut self,
        record: Unexpected,
        rest: &[u8],
        transfers: &mut Transfers<Message>,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<()> {
        let Some(index) = self.posted.iter().position(|&(peer, _)| peer == record.peer) else {
            self.unexpected.push((record, self.unexpected_data.len()));
            self.unexpected_data.extend_from_slice(rest);
            return Ok(());
        };
        let (peer, mut message) = self.posted.swap_remove(index);
        let [len, theirs] =
            if record.is_eager { [rest.len(), 0] } else { split_words(rest).0.map(|word| word as usize) };
        let (me, call, expected) =
            (cx.outbox.job.rank, self.signature(), message.range.len * self.element_bytes);
        if len != expected {
            return Err(disagreement(format!(
                "in {call}, rank {peer} sends {len} bytes where rank {me} expects {expected}"
            )));
        } else if record.is_eager {
            return self.land(&mut message, 0, rest, cx).and_then(|()| transfers.refund(peer, len, cx));
        }
        let id = transfers.insert(message);
        transfers.send_cts(id, (peer, theirs), len, cx)?;
        self.transfers += usize::from(len > 0);
        transfers.detach(id);
        Ok(())
    }

    /// Takes what steps it can. True if it did anything. `by_program` says that this is an application thread.
    pub fn advance(
        &mut self,
        transfers: &mut Transfers<Message>,
        by_program: bool,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<bool> {
        let first = self.next;
        while let Some(&step) = self.schedule.steps.get(self.next) {
            match step {
                Step::Send { peer, from } => self.send(peer, from, transfers, cx)?,
                Step::Receive { peer, into, side } => self.receive(
                    peer,
                    Message { key: self.key, range: into, side, torn: Vec::new() },
                    transfers,
                    cx,
                )?,
                Step::Local { side: Some(_), .. } if self.deferred && !by_program => {
                    self.is_parked = true;
                    return Ok(true);
                }
                Step::Local { from, into, side } => {
                    let (mut buffers, combine) = self.open(cx)?;
                    match (buffers.pair(from, into), side) {
                        ((from, into), None) => copy_short(into, from),
                        ((from, into), Some(side)) => combine(into, from, side),
                    }
                }
                Step::Wait if self.is_between_rounds() => {}
                Step::Wait => return Ok(self.next > first),
            }
            self.next += 1;
        }
        match self.unexpected.first() {
            None => Ok(true),
            Some((Unexpected { peer, .. }, _)) => {
                Err(disagreement(format!("rank {peer} sends more than is received")))
            }
        }
    }

    /// A message is eager only while the overflow is empty, so that collectives put at most one message there.
    fn send(
        &mut self,
        to: usize,
        range: BufferRange,
        transfers: &mut Transfers<Message>,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<()> {
        let (key, len, tag) =
            (self.key, range.len * self.element_bytes, |part| Tag::of_part(kind::COLLECTIVE, part, 0));
        let head = [key.team, key.sequence, self.signature().0];
        cx.outbox.forwarded_to = Some(to);
        if cx.outbox.is_empty() && len <= cx.outbox.max_record_bytes(to) && transfers.spend(to, len) {
            let (buffers, _) = self.open(cx)?;
            return cx.outbox.send(to, tag(EAGER), Payload::new(&head, buffers.read(range)));
        }
        let id = transfers.await_cts(to, Message { key, range, side: None, torn: Vec::new() });
        self.transfers += 1;
        transfers.detach(id);
        cx.send(to, tag(RTS), &head, &Loan::of(&[len, id]))
    }

    /// Posts a receive, and gives it the first unexpected record from its peer, if there is one.
    fn receive(
        &mut self,
        peer: usize,
        message: Message,
        transfers: &mut Transfers<Message>,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<()> {
        self.posted.push((peer, message));
        let Some(index) = self.unexpected.iter().position(|(record, _)| record.peer == peer) else {
            return Ok(());
        };
        let ((record, start), data) =
            (self.unexpected.remove(index), std::mem::take(&mut self.unexpected_data));
        let outcome = self.accept(record, &data[start..][..record.len], transfers, cx);
        self.unexpected_data = data;
        self.unexpected_data.truncate(self.unexpected.last().map_or(0, |(record, start)| start + record.len));
        outcome
    }

    /// Copies or combines the piece of a message that starts at byte `at`.
    #[inline]
    pub fn land(
        &mut self,
        message: &mut Message,
        at: usize,
        mut data: &[u8],
        cx: &ProtocolContext<'_>,
    ) -> Result<()> {
        let (size, Message { range, side, torn, .. }) = (self.element_bytes, message);
        let (mut buffers, combine) = self.open(cx)?;
        let is_last = at + data.len() == range.len * size;
        let mut range = &mut buffers.write(*range)[at - torn.len()..];
        let Some(side) = *side else {
            copy_short(&mut range[..data.len()], data);
            return Ok(());
        };
        if !torn.is_empty() {
            torn.extend_from_slice(
                data.split_off(..data.len().min(size - torn.len())).expect("it is no longer than the data"),
            );
            if torn.len() < size {
                return Ok(());
            }
            combine(range.split_off_mut(..size).expect("the element is in the message"), torn, side);
            torn.clear();
        }
        let (whole, rest) = data.split_at(data.len() - if is_last { 0 } else { data.len() % size });
        combine(&mut range[..whole.len()], whole, side);
        torn.extend_from_slice(rest);
        Ok(())
    }
}

#[cold]
fn mismatch((first, other): (Signature, usize), (second, rank): (Signature, usize)) -> Error {
    disagreement(format!("rank {other} calls {first}, but rank {rank} calls {second}"))
}

#[cold]
pub fn disagreement(how: String) -> Error {
    Error::new(ErrorKind::Mismatch, format!("ranks disagree: {how}"))
}
