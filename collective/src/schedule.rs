//! One rank's steps, and the buffers that they act on.

use crate::{Algorithm, Call, algorithms};

/// One of a rank's three buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// The caller's input, which is only read.
    Input,
    /// The caller's output.
    Output,
    /// Working space, at most twice the call's length.
    Scratch,
}

/// A range of elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferRange {
    /// Its buffer.
    pub space: Space,
    /// Its first element.
    pub at: usize,
    /// Its length.
    pub len: usize,
}

impl BufferRange {
    pub(crate) fn part(self, from: usize, to: usize) -> Self {
        debug_assert!(from <= to && to <= self.len);
        Self { at: self.at + from, len: to - from, ..self }
    }
}

/// Which operand the incoming data is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// It stands for lower ranks.
    Left,
    /// It stands for higher ranks.
    Right,
}

/// Steps are taken in order. A send or a receive only starts, and the next [`Step::Wait`] ends it.
///
/// Between two waits there is at most one send to each peer and one receive from it, and nothing touches a place
/// that is being received into or writes one that is being sent. A send may wait for its receive to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields' names say it")]
pub enum Step {
    /// Starts to send.
    Send { peer: usize, from: BufferRange },
    /// Starts to receive, and to combine with what is there if a side is given.
    Receive { peer: usize, into: BufferRange, side: Option<Side> },
    /// Copies between places that do not overlap, or combines if a side is given.
    Local { from: BufferRange, into: BufferRange, side: Option<Side> },
    /// Waits for all that has been started.
    Wait,
}

/// One rank's part in one collective.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    /// The steps. Nothing is left under way after the last.
    pub steps: Vec<Step>,
    /// The elements of scratch that they need.
    pub scratch_len: usize,
}

impl Schedule {
    /// Replaces this schedule, keeping its memory. `algorithm` must be one that [`crate::choose`] could give.
    pub fn build(&mut self, call: &Call<'_>, algorithm: Algorithm, rank: usize) {
        self.steps.clear();
        self.scratch_len = 0;
        algorithms::build(self, call, algorithm, rank);
    }

    /// Makes each receive that combines land in further scratch, and be combined by a local step after its wait.
    pub fn combine_after_waits(&mut self) {
        let (base, mut at, mut later) = (self.scratch_len, self.scratch_len, Vec::new());
        for step in std::mem::take(&mut self.steps) {
            if let Step::Receive { peer, into, side: side @ Some(_) } = step {
                let from = BufferRange { space: Space::Scratch, at, len: into.len };
                self.steps.push(Step::Receive { peer, into: from, side: None });
                later.push(Step::Local { from, into, side });
                at += into.len;
                self.scratch_len = self.scratch_len.max(at);
            } else {
                self.steps.push(step);
            }
            if step == Step::Wait {
                self.steps.append(&mut later);
                at = base;
            }
        }
    }
}
