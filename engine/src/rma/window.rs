//! Windows: memory of any length and layout that a program exposes, and what an access does to it. The target and a direct
//! access run the same code.
//!
//! An initiator cuts an access into records that each list their runs, so the target keeps nothing between them. They travel in
//! the handlers' lane. A record's token is its action. Its payload is the window, the tag and first word of the answer or zeros,
//! the number of runs, the runs, and the operands.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::Arc;

use super::keys::{self, Object};
use super::shared_memory::{SharedWindowMemory, Unit};
use super::target::{Server, Service};
use super::update::{Origin, Updater};
use crate::buffer::{Access, Loan};
use crate::job::context::JobContext;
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
    /// A part of what the node shares, which begins at `start`. Origins check the bounds.
    Shared { memory: Arc<SharedWindowMemory>, part: usize, start: usize },
}

/// Each run, with its range in the packed data.
pub(super) fn packed(runs: &[Run]) -> impl Iterator<Item = (usize, std::ops::Range<usize>)> {
    runs.iter().scan(0, |done, &[at, len]| Some((at, std::mem::replace(done, *done + len)..*done)))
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
}

impl Memory {
    /// Carries out an access. `old` is as long as the runs, unless it is a put, and gets what they held if the access `fetches`. If a
    /// run lies outside the memory, that is returned, and nothing has been touched.
    pub fn apply(
        &mut self,
        (action, fetches): (impl Action, bool),
        runs: &[Run],
        operands: &[u8],
        old: &mut [u8],
        job: &JobContext,
    ) -> Result<(), Run> {
        let parts = match self {
            Self::Shared { memory, part, start } => {
                let shift = |&[at, len]: &Run| [*start + at, len];
                let shifted = if let [run] = runs {
                    &[shift(run)][..]
                } else {
                    &Vec::from_iter(runs.iter().map(shift))
                };
                let (check, operands, old) = (|| job.check(), &Loan::of(operands), &mut Loan::of_mut(old));
                // This fails only if the job has ended.
                let _ = Updater::new(memory, *part, Origin::Messages, &check).access(
                    action,
                    (*part, shifted),
                    operands,
                    fetches.then_some(old),
                );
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

type Apply = fn(&mut Memory, (u32, bool), &[Run], &[u8], &mut Vec<u8>, &JobContext) -> Result<(), Run>;

struct Exposed {
    memory: Memory,
    apply: Apply,
    /// The length of this rank's part and its unit, unless the part may change.
    fixed: Option<(usize, Unit)>,
}

/// The windows that a rank exposes, by number.
#[derive(Default)]
pub struct Windows {
    exposed: BTreeMap<u64, Exposed>,
    /// For each initiator, a run that lay outside its window since that initiator's last flush.
    pub(super) faults: BTreeMap<usize, Run>,
    old: Vec<u8>,
}

impl Windows {
    /// Exposes memory to accesses that are `A`s. RDMA may reach it only if it is `fixed`, with that length and unit.
    pub fn insert<A: Action>(&mut self, number: u64, memory: Memory, fixed: Option<(usize, Unit)>) {
        let apply: Apply = |memory, (code, fetches), runs, operands, old, job| {
            let action = A::of_code(code);
            old.resize(
                if action.effect() == Effect::Put { 0 } else { runs.iter().map(|[_, len]| len).sum() },
                0,
            );
            memory.apply((action, fetches), runs, operands, old, job)
        };
        self.exposed.insert(number, Exposed { memory, apply, fixed });
    }

    pub fn get_mut(&mut self, number: u64) -> Option<&mut Memory> {
        self.exposed.get_mut(&number).map(|exposed| &mut exposed.memory)
    }

    /// This rank's part, and the bytes in each of its units. A program's own memory is touched by plain copies, so the network may
    /// reach that only if the program has promised not to race.
    pub(super) fn memory_for_rdma(&mut self, number: u64) -> Option<(NonNull<[u8]>, usize)> {
        let Exposed { memory, fixed: Some((len, unit)), .. } = self.exposed.get_mut(&number)? else {
            return None;
        };
        let start = match memory {
            Memory::Shared { memory, start, .. } => memory.address(*start),
            Memory::Private(parts) => parts.get_mut(&0).filter(|_| unit.is_any())?.start_mut(),
        };
        Some((NonNull::slice_from_raw_parts(NonNull::new(start)?, *len), unit.bytes()))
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
        let Exposed { memory, apply, .. } = self.exposed.get_mut(&number).ok_or_else(freed)?;
        if let Err(stray) = apply(
            memory,
            (code, answer != 0),
            bytemuck::cast_slice(runs),
            operands,
            &mut self.old,
            &outbox.job,
        ) {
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

/// Ends a window, and returns its memory. `meet` is collective: it returns once every rank has completed its accesses and called it.
#[track_caller]
pub fn free<E: From<Error>>(
    worker: &Worker,
    number: u64,
    meet: impl FnOnce() -> Result<(), E>,
) -> Result<Option<Memory>, E> {
    keys::give_back(worker, Object::Window(number), Access::None)?;
    meet()?;
    Ok(worker.with(|server: &mut Server, cx| {
        server.keys.withdraw(Object::Window(number), Access::None, &cx.outbox.job)?;
        Ok::<_, Error>(server.windows.exposed.remove(&number).map(|exposed| exposed.memory))
    })??)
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
    let head = match *runs {
        [[at, len]] => &[window, answer, first_word, 1, at as u64, len as u64][..],
        _ => &[&[window, answer, first_word, runs.len() as u64], bytemuck::cast_slice(runs)].concat(),
    };
    cx.send(to, Service::Window.tag(action.code()), head, operands)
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
