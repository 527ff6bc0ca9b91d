//! Where replies wait for a rank's other threads.
//!
//! Those threads must not wait for the engine, so this table has a lock of its own. No waker is woken or dropped under that lock,
//! because either can drop a task, and with it a call.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use slab::Slab;
use smallvec::SmallVec;

use super::Completion;
use super::replies::too_many_calls;
use crate::Result;
use crate::locks::lock;
use crate::record::{MAX_CALLS, Tag};

/// A reply's outcome and payload.
pub type Reply = (u32, SmallVec<[u8; 32]>);

#[derive(Default)]
struct Slot {
    completion: Completion,
    reply: Reply,
}

#[derive(Default)]
pub struct ThreadReplies {
    slots: Mutex<Slab<Slot>>,
    /// The calls whose replies have not come. It is written under the lock.
    awaited: AtomicUsize,
}

impl ThreadReplies {
    #[inline]
    pub fn is_awaited(&self) -> bool {
        self.awaited.load(Relaxed) > 0
    }

    /// Takes a ticket.
    pub fn begin(&self) -> Result<u32> {
        let mut slots = lock(&self.slots);
        if slots.len() == MAX_CALLS {
            return Err(too_many_calls());
        }
        self.awaited.store(self.awaited.load(Relaxed) + 1, Relaxed);
        Ok(slots.insert(Slot::default()) as u32)
    }

    /// Gives back a ticket whose call was not sent.
    pub fn cancel(&self, ticket: u32) {
        let mut slots = lock(&self.slots);
        slots.remove(ticket as usize);
        self.awaited.store(self.awaited.load(Relaxed) - 1, Relaxed);
    }

    pub fn accept(&self, tag: Tag, payload: &[u8]) {
        let (ticket, reply) = (tag.token() as usize, (tag.outcome(), SmallVec::from_slice(payload)));
        let mut slots = lock(&self.slots);
        let slot = &mut slots[ticket];
        slot.reply = reply;
        let waker = slot.completion.waker.take();
        if slot.completion.complete() {
            slots.remove(ticket);
        }
        self.awaited.store(self.awaited.load(Relaxed) - 1, Relaxed);
        drop(slots);
        waker.into_iter().for_each(Waker::wake);
    }

    /// Frees the ticket and returns its reply, if that has come. Otherwise the reply will wake `waker`.
    pub fn poll(&self, ticket: u32, waker: &Waker) -> Option<Reply> {
        let mut slots = lock(&self.slots);
        let completion = &mut slots[ticket as usize].completion;
        let earlier = completion.waker.take();
        let reply = completion.poll(waker).is_ready().then(|| slots.remove(ticket as usize).reply);
        drop(slots);
        drop(earlier);
        reply
    }

    /// Lets a call end by itself.
    pub fn detach(&self, ticket: u32) {
        let mut slots = lock(&self.slots);
        let completion = &mut slots[ticket as usize].completion;
        let waker = completion.waker.take();
        if completion.detach() {
            slots.remove(ticket as usize);
        }
        drop(slots);
        drop(waker);
    }

    /// For a job that has ended. A call that is polled later looks at the job after it has taken the lock, and so sees that.
    #[cold]
    pub fn wake_all(&self) {
        let wakers =
            Vec::from_iter(lock(&self.slots).iter_mut().filter_map(|(_, slot)| slot.completion.waker.take()));
        wakers.into_iter().for_each(Waker::wake);
    }
}
