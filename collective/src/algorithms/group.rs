//! The ranks that a pattern runs over, and the writing of one member's steps.

use crate::{Place, Schedule, Side, Space, Step};

/// Members are numbered from 0. Member `i` is rank `first + stride * ((i + turn) % size)`, unless it stands in.
pub struct Group<'s> {
    schedule: &'s mut Schedule,
    pub size: usize,
    pub me: usize,
    first: usize,
    stride: usize,
    turn: usize,
    /// A rank, and the one that takes its place.
    stand_in: (usize, usize),
}

impl<'s> Group<'s> {
    pub fn all(schedule: &'s mut Schedule, size: usize, me: usize) -> Self {
        Self { schedule, size, me, first: 0, stride: 1, turn: 0, stand_in: (0, 0) }
    }

    /// The same ranks, counted from `root`.
    pub fn from(&mut self, root: usize) -> Group<'_> {
        Group {
            schedule: self.schedule,
            me: (self.me + self.size - root) % self.size,
            turn: self.turn + root,
            ..*self
        }
    }

    /// This rank's row of the whole team.
    pub fn row(&mut self, width: usize) -> Group<'_> {
        let first = self.me / width * width;
        Group {
            schedule: self.schedule,
            size: width.min(self.size - first),
            me: self.me - first,
            first,
            ..*self
        }
    }

    /// The member that leads this rank's row: `root` in its own row, and otherwise the first.
    pub fn leader(&self, width: usize, root: usize) -> usize {
        if self.me / width == root / width { root % width } else { 0 }
    }

    /// The rows' leaders, if this rank is one.
    pub fn leaders(&mut self, width: usize, root: usize) -> Option<Group<'_>> {
        let (size, me, stand_in) = (self.size.div_ceil(width), self.me / width, (root / width * width, root));
        let leads = self.me % width == self.leader(width, root);
        leads.then_some(Group { schedule: self.schedule, size, me, stride: width, stand_in, ..*self })
    }

    fn rank(&self, member: usize) -> usize {
        let rank = self.first + self.stride * ((member + self.turn) % self.size);
        if rank == self.stand_in.0 { self.stand_in.1 } else { rank }
    }

    pub fn scratch(&mut self, len: usize) -> Place {
        self.schedule.scratch_len += len;
        Place { space: Space::Scratch, at: self.schedule.scratch_len - len, len }
    }

    pub fn send(&mut self, member: usize, from: Place) {
        self.schedule.steps.push(Step::Send { peer: self.rank(member), from });
    }

    pub fn receive(&mut self, member: usize, into: Place, side: Option<Side>) {
        self.schedule.steps.push(Step::Receive { peer: self.rank(member), into, side });
    }

    /// A send, and the wait for it.
    pub fn give(&mut self, member: usize, from: Place) {
        self.send(member, from);
        self.wait();
    }

    /// A receive, and the wait for it.
    pub fn take(&mut self, member: usize, into: Place, side: Option<Side>) {
        self.receive(member, into, side);
        self.wait();
    }

    pub fn copy(&mut self, from: Place, into: Place) {
        self.combine(from, into, None);
    }

    pub fn combine(&mut self, from: Place, into: Place, side: Option<Side>) {
        debug_assert_eq!(from.len, into.len);
        if from != into && from.len > 0 {
            self.schedule.steps.push(Step::Local { from, into, side });
        }
    }

    /// Copies `from` so that its element `start` comes first.
    pub fn rotate(&mut self, from: Place, into: Place, start: usize) {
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
