//! The ranks that a pattern runs over, and the writing of one member's steps.

use crate::RankSet;
use crate::{BufferRange, Hosts, Schedule, Side, Space, Step};

/// How a team is cut into rows.
#[derive(Clone, Copy)]
pub enum Rows<'h> {
    /// So many consecutive ranks each.
    Of(usize),
    Hosts(&'h Hosts),
}

impl Rows<'_> {
    /// A rank's row, and its place there.
    pub fn place(self, rank: usize) -> (usize, usize) {
        match self {
            Self::Of(width) => (rank / width, rank % width),
            Self::Hosts(hosts) => hosts.place(rank),
        }
    }
}

/// Members are numbered from 0. With `j = (i + turn) % size`, member `i` is the rank at place `j` of `ranks`, unless
/// another stands in.
pub struct Group<'s> {
    schedule: &'s mut Schedule,
    pub size: usize,
    pub me: usize,
    ranks: RankSet,
    turn: usize,
    /// A rank, and the one that takes its place.
    stand_in: (usize, usize),
}

impl<'s> Group<'s> {
    pub fn all(schedule: &'s mut Schedule, size: usize, me: usize) -> Self {
        Self { schedule, size, me, ranks: RankSet::all(size), turn: 0, stand_in: (0, 0) }
    }

    /// The same ranks, counted from `root`.
    pub fn from(&mut self, root: usize) -> Group<'_> {
        Group {
            schedule: self.schedule,
            me: (self.me + self.size - root) % self.size,
            turn: self.turn + root,
            ranks: self.ranks.clone(),
            ..*self
        }
    }

    /// This rank's row of the whole team.
    pub fn row<'g>(&'g mut self, rows: Rows<'g>) -> Group<'g> {
        let (row, me) = rows.place(self.me);
        let ranks = match rows {
            Rows::Of(width) => RankSet::strided(row * width, 1, width.min(self.size - row * width)),
            Rows::Hosts(hosts) => hosts.members(row),
        };
        Group { schedule: self.schedule, size: ranks.len(), me, ranks, ..*self }
    }

    /// The member that leads this rank's row: `root` in its own row, and otherwise the first.
    pub fn leader(&self, rows: Rows<'_>, root: usize) -> usize {
        if rows.place(self.me).0 == rows.place(root).0 { rows.place(root).1 } else { 0 }
    }

    /// The rows' leaders, if this rank is one.
    pub fn leaders<'g>(&'g mut self, rows: Rows<'g>, root: usize) -> Option<Group<'g>> {
        let ((me, place), root_row) = (rows.place(self.me), rows.place(root).0);
        let ranks = match rows {
            Rows::Of(width) => RankSet::strided(0, width, self.size.div_ceil(width)),
            Rows::Hosts(hosts) => hosts.firsts().clone(),
        };
        let (leads, stand_in) = (place == self.leader(rows, root), (ranks.at(root_row), root));
        leads.then_some(Group { schedule: self.schedule, size: ranks.len(), me, ranks, stand_in, ..*self })
    }

    fn rank(&self, member: usize) -> usize {
        let index = (member + self.turn) % self.size;
        let rank = self.ranks.at(index);
        if rank == self.stand_in.0 { self.stand_in.1 } else { rank }
    }

    pub fn scratch(&mut self, len: usize) -> BufferRange {
        self.schedule.scratch_len += len;
        BufferRange { space: Space::Scratch, at: self.schedule.scratch_len - len, len }
    }

    pub fn send(&mut self, member: usize, from: BufferRange) {
        self.schedule.steps.push(Step::Send { peer: self.rank(member), from });
    }

    pub fn receive(&mut self, member: usize, into: BufferRange, side: Option<Side>) {
        self.schedule.steps.push(Step::Receive { peer: self.rank(member), into, side });
    }

    /// A send, and the wait for it.
    pub fn give(&mut self, member: usize, from: BufferRange) {
        self.send(member, from);
        self.wait();
    }

    /// A receive, and the wait for it.
    pub fn take(&mut self, member: usize, into: BufferRange, side: Option<Side>) {
        self.receive(member, into, side);
        self.wait();
    }

    pub fn copy(&mut self, from: BufferRange, into: BufferRange) {
        self.combine(from, into, None);
    }

    pub fn combine(&mut self, from: BufferRange, into: BufferRange, side: Option<Side>) {
        debug_assert_eq!(from.len, into.len);
        if from != into && from.len > 0 {
            self.schedule.steps.push(Step::Local { from, into, side });
        }
    }

    /// Copies `from` so that its element `start` comes first.
    pub fn rotate(&mut self, from: BufferRange, into: BufferRange, start: usize) {
        let len = from.len;
        self.copy(from.part(start, len), into.part(0, len - start));
        self.copy(from.part(0, start), into.part(len - start, len));
    }

    /// Waits, if anything has been started.
    pub fn wait(&mut self) {
        let last = self.schedule.steps.iter().rfind(|step| !matches!(step, Step::Local { .. }));
        if last.is_some_and(|&step| step != Step::Wait) {
            self.schedule.steps.push(Step::Wait);
        }
    }
}
