//! A window's memory, and what an access does to it. A handler and a direct access run the same code.

use super::access::Action;
use crate::Op;
use crate::operation::predefined::combiner;
use amlink_am::internal::{Commons, Loan, Side};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The offset and length of some bytes.
pub type Run = [usize; 2];

pub enum Memory {
    /// The program's own, by the offset at which each part starts. Only the holder of the engine touches it.
    Private(BTreeMap<usize, Loan<'static>>),
    /// A range of what the island shares. Origins check the bounds.
    Shared(Arc<Commons>),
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

impl Action {
    /// Turns old elements into new ones.
    #[inline]
    fn change(self, elements: &mut [u8], operands: &[u8]) {
        match self {
            Self::Get | Self::Update(Op::Keep, _) => {}
            Self::Put | Self::Update(Op::Replace, _) => elements.copy_from_slice(operands),
            Self::Update(op, basic) => {
                combiner(op, basic).expect("the origin checked it").apply(elements, operands, Side::Right)
            }
            Self::Swap(_) => {
                let (new, expected) = operands.split_at(elements.len());
                if elements == expected {
                    elements.copy_from_slice(new);
                }
            }
        }
    }

    /// Whether it is an update that the hardware can make to every element of a run.
    #[inline(always)]
    pub(super) fn is_atomic(self, commons: &Commons, [at, len]: Run) -> bool {
        self.element_bytes().is_some_and(|size| commons.is_atomic(at, size) && len & (size - 1) == 0)
    }

    /// Makes such an update, and fills `old`.
    fn update_atomically(self, commons: &Commons, at: usize, operands: &[u8], old: &mut [u8]) {
        let size = self.element_bytes().expect("it is an update");
        for (index, old) in old.chunks_exact_mut(size).enumerate() {
            let at = at + index * size;
            let operand =
                if self.takes_operand_for_each() { &operands[index * size..][..size] } else { operands };
            let was = match self {
                Self::Update(Op::Sum, basic) if basic.is_integer() => commons.add(at, size, word(operand)),
                _ => commons.update(at, size, |was| {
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
    pub(crate) fn on_shared(self, commons: &Commons, runs: &[Run], operands: &[u8], old: &mut [u8]) {
        let size = self.element_bytes().unwrap_or(1);
        let is_whole = runs.iter().all(|[_, len]| len % size == 0);
        let read = |(at, range): (usize, std::ops::Range<usize>), to: &mut [u8]| {
            commons.read(at, &mut Loan::of_mut(&mut to[range]))
        };
        let write = |(at, range): (usize, std::ops::Range<usize>), from: &[u8]| {
            commons.write(at, &Loan::of(&from[range]))
        };
        match self {
            Self::Put => packed(runs).for_each(|run| write(run, operands)),
            Self::Get => packed(runs).for_each(|run| read(run, old)),
            _ if is_whole && runs.len() > 1 => {
                for (at, range) in packed(runs) {
                    let operands = operands.get(range.clone()).unwrap_or_default();
                    self.on_shared(commons, &[[at, range.len()]], operands, &mut old[range]);
                }
            }
            _ if is_whole && self.is_atomic(commons, runs[0]) => {
                self.update_atomically(commons, runs[0][0], operands, old)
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
        action: Action,
        fetches: bool,
        runs: &[Run],
        operands: &[u8],
        old: &mut [u8],
    ) -> Result<(), Run> {
        let parts = match self {
            Self::Shared(commons) => {
                action.on_shared(commons, runs, operands, old);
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
        if action != Action::Put {
            each(&mut |part, at, range| part.copy_out(at, &mut old[range]));
        }
        let mut copy;
        let new = match action {
            Action::Get | Action::Update(Op::Keep, _) => return Ok(()),
            Action::Put => operands,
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
