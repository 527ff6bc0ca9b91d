//! What is simulated: every rank's operations, and which must wait for which.

mod collectives;

use crate::{Error, Result};

/// The most ranks in a schedule.
pub const MAX_RANKS: usize = 1 << 22;
/// The most operations in one. They take about 50 bytes each, and may have four dependencies each.
pub const MAX_OPERATIONS: usize = 1 << 26;
/// A receive's source or tag that matches any.
pub const ANY: u32 = u32::MAX;

/// In the order in which those that become ready together are numbered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Send,
    Receive,
    Calc,
    /// A round of collective flags, which GOAL does not have. Its tag is the round's number, and its peer the number of members.
    Barrier,
}

/// What the library does, at a cost that the model gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    /// It starts a collective.
    Starts,
    /// It passes over the operation's bytes in a staging buffer.
    Stages,
    /// It combines the operation's bytes.
    Combines,
}

/// What a profile says of an operation, and GOAL cannot.
#[derive(Clone, Copy, Debug)]
pub struct Detail {
    /// Of a send: its records, and what their handlers take beyond the model's own costs.
    pub records: f32,
    pub handlers_ns: f32,
    /// Of a send or a barrier: how many it stands for, each of which waited for the one before.
    pub repeats: f32,
    /// Of a calc: the time between its polls, or 0 if it has none.
    pub poll_ns: f32,
}

impl Detail {
    pub const PLAIN: Self = Self { records: 1.0, handlers_ns: 0.0, repeats: 1.0, poll_ns: 0.0 };
}

#[derive(Clone, Copy, Debug)]
pub struct Operation {
    /// Its bytes, or its time.
    pub size: u64,
    pub rank: u32,
    pub peer: u32,
    pub tag: u32,
    pub kind: Kind,
    pub cpu: u8,
    pub nic: u8,
    /// Set for a calc that is the library's work, and for a receive that combines its data.
    pub library: Option<Library>,
}

impl Operation {
    #[inline]
    pub fn new(kind: Kind, rank: u32, size: u64) -> Self {
        Self { size, rank, peer: 0, tag: 0, kind, cpu: 0, nic: 0, library: None }
    }
}

/// An operation that waits for another: for its end, or only for its start.
#[derive(Clone, Copy, Default)]
pub struct Dependant(u32);

impl Dependant {
    #[inline]
    pub fn new(operation: u32, on_start: bool) -> Self {
        Self(operation << 1 | u32::from(on_start))
    }

    #[inline]
    pub fn operation(self) -> u32 {
        self.0 >> 1
    }

    #[inline]
    pub fn is_on_start(self) -> bool {
        self.0 & 1 == 1
    }
}

/// Operations on ranks, with their dependencies.
#[derive(Default)]
pub struct Schedule {
    pub(crate) ranks: usize,
    pub(crate) operations: Vec<Operation>,
    /// One for each operation if the schedule replays a profile, and otherwise none.
    pub(crate) details: Vec<Detail>,
    /// The number of rounds of collective flags.
    pub(crate) barriers: u32,
    /// Where each operation's dependants end in the list of all.
    ends: Vec<u32>,
    dependants: Vec<Dependant>,
    /// Each operation's line, and where its label ends in the text of all; if it came from text.
    pub(crate) lines: Vec<[u32; 2]>,
    pub(crate) labels: String,
}

pub(crate) fn too_large() -> Error {
    Error(format!("a schedule can have {MAX_OPERATIONS} operations, and four times as many dependencies"))
}

impl Schedule {
    pub(crate) fn new(ranks: u64) -> Result<Self> {
        match (1..=MAX_RANKS as u64).contains(&ranks) {
            true => Ok(Self { ranks: ranks as usize, ..Self::default() }),
            false => Err(Error(format!("there can be 1 to {MAX_RANKS} ranks, not {ranks}"))),
        }
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.ranks
    }

    /// Ends a block of operations, given each of its dependencies with the operation that is waited for.
    pub(crate) fn close(&mut self, edges: &mut Vec<(u32, Dependant)>) -> Result<()> {
        if self.operations.len() > MAX_OPERATIONS || self.dependants.len() + edges.len() > 4 * MAX_OPERATIONS
        {
            return Err(too_large());
        }
        let (first, mut end) = (self.ends.len(), self.dependants.len() as u32);
        self.ends.resize(self.operations.len(), 0);
        edges.iter().for_each(|&(required, _)| self.ends[required as usize] += 1);
        for count in &mut self.ends[first..] {
            (*count, end) = (end, end + *count);
        }
        self.dependants.resize(end as usize, Dependant::default());
        for (required, dependant) in edges.drain(..) {
            self.dependants[self.ends[required as usize] as usize] = dependant;
            self.ends[required as usize] += 1;
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn dependants(&self, operation: u32) -> &[Dependant] {
        let start = operation.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.dependants[start as usize..self.ends[operation as usize] as usize]
    }

    /// For each operation, how many it waits for.
    pub(crate) fn requirements(&self) -> Vec<u32> {
        let mut counts = vec![0; self.operations.len()];
        self.dependants.iter().for_each(|dependant| counts[dependant.operation() as usize] += 1);
        counts
    }

    /// As `rank 1, label a, line 7`.
    pub(crate) fn place(&self, operation: u32) -> String {
        let (index, rank) = (operation as usize, self.operations[operation as usize].rank);
        let Some(&[line, end]) = self.lines.get(index) else { return format!("rank {rank}") };
        match &self.labels
            [index.checked_sub(1).map_or(0, |before| self.lines[before][1] as usize)..end as usize]
        {
            "" => format!("rank {rank}, line {line}"),
            label => format!("rank {rank}, label {label}, line {line}"),
        }
    }
}

impl std::fmt::Debug for Schedule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Schedule")
            .field("ranks", &self.ranks)
            .field("operations", &self.operations.len())
            .finish()
    }
}
