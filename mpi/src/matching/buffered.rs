//! The room that the program has attached for buffered sends. Only its size matters, since messages are copied elsewhere.

use std::collections::BTreeMap;

use crate::point::route::Route;

/// What a buffer is attached to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BufferOwner {
    /// The process.
    Process,
    /// The session with this number.
    Session(u32),
    /// The communicator with this context.
    Communicator(u64),
}

struct AttachedBuffer {
    owner: BufferOwner,
    capacity: usize,
    used: usize,
    /// What each send takes of it, by the send's number.
    charges: BTreeMap<u64, usize>,
}

#[derive(Default)]
pub struct AttachedBuffers {
    all: Vec<AttachedBuffer>,
    /// The number of the last send that took room.
    pub last_send: u64,
}

impl AttachedBuffers {
    fn find(&self, owner: BufferOwner) -> Option<usize> {
        self.all.iter().position(|buffer| buffer.owner == owner)
    }

    /// A send uses the buffer of its communicator, or else that of its session, or else that of the process.
    fn serving(&self, route: &Route) -> Option<usize> {
        [
            BufferOwner::Communicator(route.envelope.context),
            BufferOwner::Session(route.session),
            BufferOwner::Process,
        ]
        .into_iter()
        .find_map(|owner| self.find(owner))
    }

    /// False if the owner has a buffer already.
    pub fn attach(&mut self, owner: BufferOwner, capacity: usize) -> bool {
        let is_new = self.find(owner).is_none();
        self.all.extend(is_new.then(|| AttachedBuffer {
            owner,
            capacity,
            used: 0,
            charges: BTreeMap::new(),
        }));
        is_new
    }

    /// Returns its capacity. Sends that are under way go on.
    pub fn detach(&mut self, owner: BufferOwner) -> Option<usize> {
        self.find(owner).map(|place| self.all.swap_remove(place).capacity)
    }

    pub fn free_bytes(&self, route: &Route) -> usize {
        self.serving(route).map_or(0, |place| self.all[place].capacity - self.all[place].used)
    }

    /// Takes room that is free for a send, and returns that send's number.
    pub fn charge(&mut self, route: &Route, bytes: usize) -> u64 {
        let place = self.serving(route).expect("it has room");
        self.last_send += 1;
        self.all[place].used += bytes;
        self.all[place].charges.insert(self.last_send, bytes);
        self.last_send
    }

    #[inline(never)]
    pub fn release(&mut self, send: u64) {
        self.all.iter_mut().for_each(|buffer| buffer.used -= buffer.charges.remove(&send).unwrap_or(0));
    }

    /// Whether all sends up to the one with this number have left an owner's buffer.
    pub fn is_flushed(&self, owner: BufferOwner, last_send: u64) -> bool {
        self.find(owner).is_none_or(|place| self.all[place].charges.range(..=last_send).next().is_none())
    }
}
