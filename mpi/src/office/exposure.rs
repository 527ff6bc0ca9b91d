//! The post office's part in one-sided communication.
//!
//! An origin cuts an access into records that each list their runs, so a target keeps nothing between them. Records to one
//! peer run in order, so the answer to one flush confirms all before it.

use super::wire::Part;
use super::{Office, Stage};
use crate::data::Held;
use crate::window::access::Action;
use crate::window::memory::{Memory, Run};
use amlink_am::internal::{Loan, Port, error, split_words};
use amlink_am::{ErrorKind, Result};
use std::collections::VecDeque;

/// Stands for the slot of an access that fetches nothing.
pub const NO_SLOT: u64 = u64::MAX;

/// A window at its owner. Ranks are those of the job.
pub struct Exposure {
    pub memory: Memory,
    /// How many hold its lock, and whether that is one alone.
    holders: usize,
    is_exclusive: bool,
    waiting: VecDeque<(usize, bool)>,
    /// The ranks whose grants, and whose posts, this one has yet to take.
    pub granted: Vec<usize>,
    pub posted: Vec<usize>,
    /// The origins that have ended their accesses, and have not yet been waited for.
    pub completed: usize,
}

/// An origin's record of one peer, for all windows.
#[derive(Default)]
pub struct Dealings {
    /// Since the last flush: whether it has sent an access, and the bytes that it has asked for.
    has_sent: bool,
    fetched: usize,
    /// The flushes asked for, and those answered.
    asked: u64,
    answered: u64,
    fault: Option<Run>,
}

impl Exposure {
    pub fn new(memory: Memory) -> Self {
        let (waiting, granted, posted) = Default::default();
        Self { memory, holders: 0, is_exclusive: false, waiting, granted, posted, completed: 0 }
    }

    /// Gives the lock to as many as can have it, in their order.
    fn grant(&mut self, window: u64, port: &mut Port<'_>) -> Result<()> {
        while let Some(&(rank, alone)) =
            self.waiting.front().filter(|(_, alone)| self.holders == 0 || !(*alone || self.is_exclusive))
        {
            self.waiting.pop_front();
            (self.holders, self.is_exclusive) = (self.holders + 1, alone);
            port.signal(rank, Part::Granted.label(0), &[window])?;
        }
        Ok(())
    }
}

impl Office {
    /// Opens a slot for what an access fetches, which must be at least a byte.
    pub fn expect(&mut self, held: Held) -> usize {
        let bytes = held.shape.bytes;
        let slot = self.open(held, Stage::Landing { done: 0 });
        (self.slots[slot].status.bytes, self.landing) = (bytes, self.landing + bytes);
        slot
    }

    /// Notes an access to `to` that fetches so many bytes. True if it should now be flushed, to bound the answers that wait.
    pub fn note_access(&mut self, to: usize, fetched: usize) -> bool {
        let dealings = &mut self.peers[to].dealings;
        (dealings.has_sent, dealings.fetched) = (true, dealings.fetched + fetched);
        dealings.fetched > self.credit
    }

    /// Asks `to` to confirm the accesses so far, if there are any; with `fetches_only`, if any fetches. Returns the number of
    /// the answer to wait for, unless that has come.
    pub fn flush(&mut self, to: usize, fetches_only: bool, port: &mut Port<'_>) -> Result<Option<u64>> {
        let dealings = &mut self.peers[to].dealings;
        if dealings.has_sent && (dealings.fetched > 0 || !fetches_only) {
            (dealings.has_sent, dealings.fetched, dealings.asked) = (false, 0, dealings.asked + 1);
            port.signal(to, Part::Flush.label(0), &[0])?;
        }
        Ok((dealings.answered < dealings.asked).then_some(dealings.asked))
    }

    pub fn is_flushed(&self, to: usize, number: u64) -> bool {
        self.peers[to].dealings.answered >= number
    }

    pub fn take_fault(&mut self, to: usize) -> Option<Run> {
        self.peers[to].dealings.fault.take()
    }

    pub(super) fn accept_for_window(
        &mut self,
        (part, tag): (Part, i32),
        sender: usize,
        first: u64,
        rest: &[u8],
        port: &mut Port<'_>,
    ) -> Result<()> {
        let dealings = &mut self.peers[sender].dealings;
        let freed = || error(ErrorKind::Stale, format!("rank {sender} used a window after it was freed"));
        let names_window = !matches!(part, Part::Flush | Part::Flushed | Part::Fault);
        match (part, names_window.then(|| self.windows.get_mut(&first).ok_or_else(freed)).transpose()?) {
            (Part::Flush, _) => port.signal(sender, Part::Flushed.label(0), &[0])?,
            (Part::Flushed, _) => dealings.answered += 1,
            (Part::Fault, _) => dealings.fault = Some([first as usize, split_words::<1>(rest).0[0] as usize]),
            (Part::Access, Some(window)) => {
                let ([slot, count], rest) = split_words(rest);
                let (runs, operands) = rest.split_at(count as usize * size_of::<Run>());
                let (runs, action): (&[Run], _) = (bytemuck::cast_slice(runs), Action::of_code(tag));
                let len = if action == Action::Put { 0 } else { runs.iter().map(|[_, len]| len).sum() };
                self.packed.resize(self.packed.len().max(len), 0);
                let old = &mut self.packed[..len];
                if let Err(stray) = window.memory.apply(action, slot != NO_SLOT, runs, operands, old) {
                    old.fill(0);
                    port.signal(sender, Part::Fault.label(0), &stray.map(|number| number as u64))?;
                }
                if slot != NO_SLOT {
                    port.send(sender, Part::Piece.label(0), &[slot], &Loan::of(old))?;
                }
            }
            (Part::Lock, Some(window)) => {
                window.waiting.push_back((sender, tag == 1));
                window.grant(first, port)?;
            }
            (Part::Unlock, Some(window)) => {
                window.holders -= 1;
                window.grant(first, port)?;
            }
            (Part::Granted, Some(window)) => window.granted.push(sender),
            (Part::Posted, Some(window)) => window.posted.push(sender),
            (Part::Completed, Some(window)) => window.completed += 1,
            _ => unreachable!("the caller takes the others"),
        }
        Ok(())
    }
}
