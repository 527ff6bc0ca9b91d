//! One collective at one rank: its schedule, run a piece at a time by whichever thread holds the engine.

use super::credit::{Ledger, Part};
use super::exchange::Key;
use super::operands::{Held, Operands};
use super::reduction::Combine;
use super::signature::Signature;
use crate::progress::outbox::Outbox;
use crate::progress::record::Payload;
use crate::{Error, ErrorKind, Result};
use amlink_collective::{Buffers, Place, Schedule, Side, Step};
use std::ops::Range;

/// Pieces of one message for each step.
const PIECES: usize = 2;

struct Outgoing {
    peer: usize,
    from: Place,
    done: usize,
    /// `Envelope` while it waits for the answer.
    part: Part,
}

struct Incoming {
    peer: usize,
    into: Place,
    side: Option<Side>,
    done: usize,
    /// The start of an element that the last piece ended in.
    torn: Vec<u8>,
}

struct Early {
    peer: usize,
    part: Part,
    message_bytes: usize,
    data: Range<usize>,
}

#[derive(Default)]
pub struct Run {
    pub key: Key,
    /// The first signature seen, and the rank that it came from.
    pub claim: Option<(Signature, usize)>,
    pub schedule: Schedule,
    pub held: Held,
    pub scratch: Vec<u8>,
    pub element_bytes: usize,
    /// It is in the exchange's queue.
    pub queued: bool,
    /// Nobody will collect it.
    pub abandoned: bool,
    /// Only the program's own thread may run its operation, which the schedule has in local steps alone.
    pub attended: bool,
    /// It has come to such a step.
    pub parked: bool,
    next: usize,
    sends: Vec<Outgoing>,
    receives: Vec<Incoming>,
    early: Vec<Early>,
    early_data: Vec<u8>,
}

fn open<'a>(
    held: &'a mut Held,
    scratch: &'a mut [u8],
    element_bytes: usize,
) -> (Buffers<'a>, &'a Combine<'a>) {
    let (input, output, combine) = match held {
        Held::Nothing => unreachable!("it has steps only once started"),
        Held::Borrowed(operands) => operands.open(),
        Held::Owned(operands) => operands.open(),
    };
    (Buffers { input, output, scratch, element_bytes }, combine)
}

impl Run {
    pub fn is_started(&self) -> bool {
        !matches!(self.held, Held::Nothing)
    }

    pub fn is_finished(&self) -> bool {
        self.is_started() && self.next == self.schedule.steps.len()
    }

    /// Whether it could go on with no further record.
    pub fn can_advance(&self) -> bool {
        let between_rounds = self.sends.is_empty() && self.receives.is_empty();
        (between_rounds && !self.parked && self.is_started() && !self.is_finished())
            || self.sends.iter().any(|send| send.part != Part::Envelope)
    }

    /// Makes it ready for another collective, and returns the operands.
    pub fn clear(&mut self) -> Held {
        (self.claim, self.next, self.queued, self.abandoned) = (None, 0, false, false);
        (self.attended, self.parked) = (false, false);
        self.sends.clear();
        self.receives.clear();
        self.early.clear();
        self.early_data.clear();
        self.early_data.shrink_to(64 << 10);
        std::mem::take(&mut self.held)
    }

    /// Checks `rank`'s signature against those seen so far.
    pub fn agree(&mut self, signature: Signature, rank: usize) -> Result<()> {
        match *self.claim.get_or_insert((signature, rank)) {
            (first, _) if first == signature => Ok(()),
            (first, other) => {
                Err(disagreement(format!("rank {other} calls {first}, but rank {rank} calls {signature}")))
            }
        }
    }

    fn head(&self, message_bytes: usize) -> [u64; 4] {
        [
            self.key.team,
            self.key.sequence,
            self.claim.map_or(0, |(signature, _)| signature.0),
            message_bytes as u64,
        ]
    }

    /// Takes a record from `peer`.
    pub fn accept(
        &mut self,
        peer: usize,
        part: Part,
        message_bytes: usize,
        data: &[u8],
        ledger: &mut Ledger,
        outbox: &mut Outbox,
    ) -> Result<()> {
        if part == Part::Go {
            self.sends.iter_mut().filter(|send| send.peer == peer).for_each(|send| send.part = Part::Granted);
            return Ok(());
        }
        let Some(index) = self.receives.iter().position(|receive| receive.peer == peer) else {
            let start = self.early_data.len();
            self.early_data.extend_from_slice(data);
            self.early.push(Early { peer, part, message_bytes, data: start..self.early_data.len() });
            return Ok(());
        };
        let (head, expected) = (self.head(message_bytes), self.receives[index].into.len * self.element_bytes);
        if message_bytes != expected {
            let (me, call) = (outbox.member.rank, Signature(head[2]));
            return Err(disagreement(format!(
                "in {call}, rank {peer} sends {message_bytes} bytes where rank {me} expects {expected}"
            )));
        }
        if part == Part::Envelope {
            return outbox.send(peer, Part::Go.tag(), Payload::words(&head));
        }
        let (mut buffers, combine) = open(&mut self.held, &mut self.scratch, self.element_bytes);
        let receive = &mut self.receives[index];
        receive.land(buffers.write(receive.into), data, self.element_bytes, combine);
        if receive.done < expected {
            return Ok(());
        }
        self.receives.swap_remove(index);
        if part == Part::Eager { ledger.refund(peer, expected, outbox) } else { Ok(()) }
    }

    /// Takes what steps it can. True if it did anything. `by_program` says that this is the program's own thread.
    pub fn advance(&mut self, ledger: &mut Ledger, outbox: &mut Outbox, by_program: bool) -> Result<bool> {
        let mut moved = false;
        while let Some(&step) = self.schedule.steps.get(self.next) {
            match step {
                Step::Send { peer, from } => {
                    let bytes = from.len * self.element_bytes;
                    let part = if ledger.spend(peer, bytes) { Part::Eager } else { Part::Envelope };
                    if part == Part::Envelope {
                        outbox.send(peer, part.tag(), Payload::words(&self.head(bytes)))?;
                    }
                    outbox.forwarded_to = Some(peer);
                    self.sends.push(Outgoing { peer, from, done: 0, part });
                }
                Step::Receive { peer, into, side } => {
                    self.receives.push(Incoming { peer, into, side, done: 0, torn: Vec::new() });
                    self.replay(peer, ledger, outbox)?;
                }
                Step::Local { side: Some(_), .. } if self.attended && !by_program => {
                    self.parked = true;
                    return Ok(moved | self.push(outbox));
                }
                Step::Local { from, into, side } => {
                    let (mut buffers, combine) = open(&mut self.held, &mut self.scratch, self.element_bytes);
                    match (buffers.pair(from, into), side) {
                        ((from, into), None) => into.copy_from_slice(from),
                        ((from, into), Some(side)) => combine(into, from, side),
                    }
                }
                Step::Wait => {
                    moved |= self.push(outbox);
                    if !(self.sends.is_empty() && self.receives.is_empty()) {
                        return Ok(moved);
                    }
                }
            }
            (self.next, moved) = (self.next + 1, true);
        }
        match self.early.first() {
            None => Ok(moved),
            Some(Early { peer, .. }) => Err(disagreement(format!("rank {peer} sends more than is received"))),
        }
    }

    /// Gives a receive that has just started the records that came before it.
    fn replay(&mut self, peer: usize, ledger: &mut Ledger, outbox: &mut Outbox) -> Result<()> {
        let (mut early, mut data, mut outcome) =
            (std::mem::take(&mut self.early), std::mem::take(&mut self.early_data), Ok(()));
        early.retain(|record| {
            let wanted =
                outcome.is_ok() && record.peer == peer && self.receives.iter().any(|one| one.peer == peer);
            if wanted {
                outcome = self.accept(
                    peer,
                    record.part,
                    record.message_bytes,
                    &data[record.data.clone()],
                    ledger,
                    outbox,
                );
            }
            !wanted
        });
        data.truncate(early.last().map_or(0, |record| record.data.end));
        (self.early, self.early_data) = (early, data);
        outcome
    }

    fn push(&mut self, outbox: &mut Outbox) -> bool {
        let (mut head, mut moved) = (self.head(0), false);
        let (buffers, _) = open(&mut self.held, &mut self.scratch, self.element_bytes);
        self.sends.retain_mut(|send| {
            let data = buffers.read(send.from);
            head[3] = data.len() as u64;
            for _ in (0..PIECES).filter(|_| send.part != Part::Envelope) {
                let Some(sent) = outbox.push_piece(send.peer, send.part.tag(), &head, &data[send.done..])
                else {
                    break;
                };
                (send.done, moved) = (send.done + sent, true);
                if send.done == data.len() {
                    outbox.tally.sent(data.len());
                    return false;
                }
            }
            true
        });
        moved
    }
}

impl Incoming {
    fn land(&mut self, place: &mut [u8], mut data: &[u8], element_bytes: usize, combine: &Combine<'_>) {
        let mut at = self.done - self.torn.len();
        self.done += data.len();
        let Some(side) = self.side else { return place[at..self.done].copy_from_slice(data) };
        if !self.torn.is_empty() {
            let (rest, later) = data.split_at(data.len().min(element_bytes - self.torn.len()));
            self.torn.extend_from_slice(rest);
            if self.torn.len() < element_bytes {
                return;
            }
            combine(&mut place[at..at + element_bytes], &self.torn, side);
            self.torn.clear();
            (at, data) = (at + element_bytes, later);
        }
        let (whole, torn) = data.split_at(data.len() - data.len() % element_bytes);
        combine(&mut place[at..at + whole.len()], whole, side);
        self.torn.extend_from_slice(torn);
    }
}

#[cold]
pub fn disagreement(how: String) -> Error {
    Error::new(ErrorKind::Mismatch, format!("ranks disagree: {how}"))
}
