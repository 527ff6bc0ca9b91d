//! Windows: memory of any length and layout that a program exposes, and what an access does to it. The target and a direct
//! access run the same code.
//!
//! An initiator cuts an access into records that each list their runs, so the target keeps nothing between them. They travel in
//! the handlers' lane. A record's token is its action. Its payload is the window, the tag and first word of the answer or zeros,
//! the number of runs, the runs, and the operands.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::shared_memory::SharedWindowMemory;
use super::target::{Server, Service};
use crate::buffer::Loan;
use crate::outbox::Outbox;
use crate::progress::worker::Worker;
use crate::protocol::ProtocolContext;
use crate::record::{Payload, Tag, split_words};
use crate::{Error, ErrorKind, Result};

/// The offset and length of some bytes.
pub type Run = [usize; 2];

pub enum Memory {
    /// The program's own, by the offset at which each part starts. Only the holder of the engine touches it.
    Private(BTreeMap<usize, Loan<'static>>),
    /// What the node shares, from this offset. Origins check the bounds.
    Shared(Arc<SharedWindowMemory>, usize),
}

/// Each run, with its range in the packed data.
fn packed(runs: &[Run]) -> impl Iterator<Item = (usize, std::ops::Range<usize>)> {
    runs.iter().scan(0, |done, &[at, len]| Some((at, std::mem::replace(done, *done + len)..*done)))
}

fn word(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(word)
}

/// What the engine must know of an [`Action`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Put,
    Get,
    /// It changes elements of `size` bytes atomically. `operands` is the number for each element: 0, 1, or 2 if there is only
    /// one element. The hardware does it directly if it `is_sum`, which is of integers.
    Update {
        size: usize,
        operands: usize,
        is_sum: bool,
    },
}

/// What an access does. The programming model gives the meaning of updates.
pub trait Action: Copy {
    /// In 24 bits.
    fn code(self) -> u32;

    fn of_code(code: u32) -> Self;

    fn effect(self) -> Effect;

    /// Turns old elements into new ones.
    fn change(self, elements: &mut [u8], operands: &[u8]);

    /// The size of an update's elements.
    #[inline(always)]
    fn element_bytes(self) -> Option<usize> {
        if let Effect::Update { size, .. } = self.effect() { Some(size) } else { None }
    }

    /// Whether it is an update that the hardware can make to every element of a run.
    #[inline(always)]
    fn is_atomic(self, shared_memory: &SharedWindowMemory, [at, len]: Run) -> bool {
        self.element_bytes().is_some_and(|size| shared_memory.is_atomic(at, size) && len & (size - 1) == 0)
    }

    /// Makes such an update, and fills `old`.
    fn update_atomically(
        self,
        shared_memory: &SharedWindowMemory,
        at: usize,
        operands: &[u8],
        old: &mut [u8],
    ) {
        let Effect::Update { size, operands: each, is_sum } = self.effect() else {
            unreachable!("it is an update")
        };
        for (index, old) in old.chunks_exact_mut(size).enumerate() {
            let at = at + index * size;
            let operand = if each == 1 { &operands[index * size..][..size] } else { operands };
            let was = match is_sum {
                true => shared_memory.add(at, size, word(operand)),
                false => shared_memory.update(at, size, |was| {
                    let mut element = was.to_le_bytes();
                    self.change(&mut element[..size], operand);
                    Some(u64::from_le_bytes(element)).filter(|&new| new != was)
                }),
            };
            old.copy_from_slice(&was.to_le_bytes()[..size]);
        }
    }

    /// Carries it out on runs of shared memory. `old` is as long as they are, and gets what they held unless it is a put.
    ///
    /// Unless it is atomic for every run, the caller must hold the owner's engine.
    fn on_shared(self, shared_memory: &SharedWindowMemory, runs: &[Run], operands: &[u8], old: &mut [u8]) {
        let size = self.element_bytes().unwrap_or(1);
        let is_whole = runs.iter().all(|[_, len]| len % size == 0);
        let read = |(at, range): (usize, std::ops::Range<usize>), to: &mut [u8]| {
            shared_memory.read(at, &mut Loan::of_mut(&mut to[range]))
        };
        let write = |(at, range): (usize, std::ops::Range<usize>), from: &[u8]| {
            shared_memory.write(at, &Loan::of(&from[range]))
        };
        match self.effect() {
            Effect::Put => packed(runs).for_each(|run| write(run, operands)),
            Effect::Get => packed(runs).for_each(|run| read(run, old)),
            _ if is_whole && runs.len() > 1 => {
                for (at, range) in packed(runs) {
                    let operands = operands.get(range.clone()).unwrap_or_default();
                    self.on_shared(shared_memory, &[[at, range.len()]], operands, &mut old[range]);
                }
            }
            _ if is_whole && self.is_atomic(shared_memory, runs[0]) => {
                self.update_atomically(shared_memory, runs[0][0], operands, old)
            }
            _ => {
                packed(runs).for_each(|run| read(run, old));
                let mut new = old.to_vec();
                self.change(&mut new, operands);
                packed(runs).filter(|_| new != old).for_each(|run| write(run, &new));
            }
        }
    }
}

impl Memory {
    /// As [`Action::on_shared`], but `old` need only be right if the access `fetches`. If a run lies outside the memory,
    /// that is returned, and nothing has been touched.
    pub fn apply(
        &mut self,
        action: impl Action,
        fetches: bool,
        runs: &[Run],
        operands: &[u8],
        old: &mut [u8],
    ) -> Result<(), Run> {
        let parts = match self {
            Self::Shared(shared_memory, start) => {
                let shifted = |&[at, len]: &Run| [*start + at, len];
                match runs {
                    [run] => action.on_shared(shared_memory, &[shifted(run)], operands, old),
                    _ => action.on_shared(
                        shared_memory,
                        &Vec::from_iter(runs.iter().map(shifted)),
                        operands,
                        old,
                    ),
                }
                return Ok(());
            }
            Self::Private(parts) => parts,
        };
        let is_inside = |&[mut at, len]: &Run| {
            let end = at + len;
            // A run may go on in a part that touches the last.
            while let Some(reach) = parts.range(..=at).next_back().map(|(start, part)| start + part.len()) {
                if reach >= end || reach <= at {
                    return reach >= end;
                }
                at = reach;
            }
            false
        };
        if let Some(&stray) = runs.iter().find(|run| !is_inside(run)) {
            return Err(stray);
        }
        let mut each = |visit: &mut dyn FnMut(&mut Loan<'_>, usize, std::ops::Range<usize>)| {
            for (mut at, mut range) in packed(runs) {
                while !range.is_empty() {
                    let (start, part) = parts.range_mut(..=at).next_back().expect("it is inside");
                    let len = range.len().min(start + part.len() - at);
                    visit(part, at - start, range.start..range.start + len);
                    (at, range.start) = (at + len, range.start + len);
                }
            }
        };
        if action.effect() != Effect::Put {
            each(&mut |part, at, range| part.copy_out(at, &mut old[range]));
        }
        let mut copy;
        let new = match action.effect() {
            Effect::Get | Effect::Update { operands: 0, .. } => return Ok(()),
            Effect::Put => operands,
            _ => {
                copy = if fetches { old.to_vec() } else { Vec::new() };
                let new = if fetches { &mut copy[..] } else { old };
                action.change(new, operands);
                new
            }
        };
        each(&mut |part, at, range| part.copy_in(at, &new[range]));
        Ok(())
    }
}

type Apply = fn(&mut Memory, u32, bool, &[Run], &[u8], &mut Vec<u8>) -> Result<(), Run>;

/// The windows that a rank exposes, by number.
#[derive(Default)]
pub struct Windows {
    exposed: BTreeMap<u64, (Memory, Apply)>,
    /// For each initiator, a run that lay outside its window since that initiator's last flush.
    pub(super) faults: BTreeMap<usize, Run>,
    old: Vec<u8>,
}

impl Windows {
    /// Exposes memory to accesses that are `A`s.
    pub fn insert<A: Action>(&mut self, number: u64, memory: Memory) {
        let apply: Apply = |memory, code, fetches, runs, operands, old| {
            let action = A::of_code(code);
            old.resize(
                if action.effect() == Effect::Put { 0 } else { runs.iter().map(|[_, len]| len).sum() },
                0,
            );
            memory.apply(action, fetches, runs, operands, old)
        };
        self.exposed.insert(number, (memory, apply));
    }

    pub fn remove(&mut self, number: u64) -> Option<Memory> {
        self.exposed.remove(&number).map(|(memory, _)| memory)
    }

    pub fn get_mut(&mut self, number: u64) -> Option<&mut Memory> {
        self.exposed.get_mut(&number).map(|(memory, _)| memory)
    }

    pub(super) fn serve(
        &mut self,
        code: u32,
        payload: &[u8],
        sender: usize,
        outbox: &mut Outbox,
    ) -> Result<()> {
        let ([number, answer, first_word, count], rest) = split_words(payload);
        let (runs, operands) = rest.split_at(count as usize * size_of::<Run>());
        let freed =
            || Error::new(ErrorKind::Stale, format!("rank {sender} used a window after it was freed"));
        let (memory, apply) = self.exposed.get_mut(&number).ok_or_else(freed)?;
        if let Err(stray) =
            apply(memory, code, answer != 0, bytemuck::cast_slice(runs), operands, &mut self.old)
        {
            self.old.fill(0);
            self.faults.insert(sender, stray);
        }
        if answer == 0 {
            Ok(())
        } else {
            outbox.send(sender, Tag(answer), Payload::new(&[first_word], &self.old))
        }
    }
}

/// Sends one record of an access. If it has an `answer`, what it fetches comes back with that tag and behind that word.
pub fn send(
    cx: &mut ProtocolContext<'_>,
    (to, window): (usize, u64),
    action: impl Action,
    answer: Option<(Tag, u64)>,
    runs: &[Run],
    operands: &Loan<'_>,
) -> Result<()> {
    let (Tag(answer), first_word) = answer.unwrap_or((Tag(0), 0));
    let head = [&[window, answer, first_word, runs.len() as u64], bytemuck::cast_slice(runs)].concat();
    cx.send(to, Service::Window.tag(action.code()), &head, operands)
}

/// Flushes the accesses to windows that have been sent to some peers. If it `takes_faults`, it returns any peer that
/// has found a run outside its window, with that run.
#[track_caller]
pub fn flush(worker: &Worker, peers: &[usize], takes_faults: bool) -> Result<Option<(usize, Run)>> {
    let start = |&to: &usize| {
        let call = worker.begin_call(to)?;
        call.confirm(
            worker
                .with(|_: &mut Server, cx| {
                    cx.signal(to, Service::Flush.tag(call.ticket()), if takes_faults { &[1] } else { &[] })
                })
                .flatten(),
        )
    };
    let mut fault = None;
    for (call, &peer) in peers.iter().map(start).collect::<Result<Vec<_>>>()?.into_iter().zip(peers) {
        fault =
            fault.or(call.wait_with(|reply| {
                Ok(bytemuck::try_pod_read_unaligned(reply).ok().map(|run| (peer, run)))
            })?);
    }
    Ok(fault)
}
