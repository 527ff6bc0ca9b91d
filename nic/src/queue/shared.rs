//! The shared queue of one receiver and lane, which carries the records of all the node's senders that have no ring to it.
//!
//! Each entry is a ring's record whose tag names the sender. Its payload is the sender's own record, as that lies in an
//! [`Inbox`]. An entry may instead open or close a ring, so a pair's records stay in order as the pair moves to a ring. A sender
//! closes a ring only once all in it has been consumed, so they also stay in order on the way back.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use super::inbox::Inbox;
use crate::ring::{self, Reader};
use crate::{Lane, NodeSegment};

/// What an entry says, beside its sender.
#[derive(Clone, Copy)]
pub enum Entry {
    Record,
    /// The sender's further records are in its ring with this number.
    Open(usize),
    Close,
}

impl Entry {
    /// The header of an entry whose payload has `len` bytes.
    #[inline(always)]
    pub fn header(self, sender: usize, len: usize) -> u64 {
        let code = match self {
            Self::Record => 1,
            Self::Close => 2,
            Self::Open(ring) => 3 + ring as u64,
        };
        ring::header(code << 32 | sender as u64, len)
    }

    #[inline(always)]
    fn of(header: u64) -> (Self, usize) {
        let entry = match ring::tag_of(header) >> 32 {
            1 => Self::Record,
            2 => Self::Close,
            code => Self::Open(code as usize - 3),
        };
        (entry, ring::tag_of(header) as u32 as usize)
    }
}

/// The only reader of a shared queue.
pub struct SharedConsumer {
    reader: Reader,
    receiver: usize,
    lane: Lane,
    pub(super) shm: Arc<NodeSegment>,
}

impl SharedConsumer {
    /// # Safety
    /// No other may ever be made for this receiver and lane.
    pub unsafe fn new(shm: &Arc<NodeSegment>, receiver: usize, lane: Lane) -> Self {
        // SAFETY: we keep the node segment alive, and the caller makes us the only reader.
        let reader = Reader::new(unsafe { shm.shared_queue(receiver, lane) }, 0);
        Self { reader, receiver, lane, shm: shm.clone() }
    }

    /// It equals the queue's tail when all has been taken.
    #[inline]
    pub fn position(&self) -> u64 {
        self.reader.position()
    }

    /// Moves the like records at the front, which are from one sender, into an empty inbox. Returns that sender.
    #[inline(never)]
    pub fn refill(&mut self, inbox: &mut Inbox) -> Option<usize> {
        let header = self.reader.peek()?;
        let (Entry::Record, sender) = Entry::of(header) else { return None };
        inbox.refill(|words| {
            self.reader.consume(header, |record| {
                match *bytemuck::cast_slice(record) {
                    [header, word] => words.extend([header, word]),
                    ref record => words.extend_from_slice(record),
                }
                true
            });
        });
        Some(sender)
    }

    /// Takes the entry at the front, with its sender, if that opens or closes a ring.
    pub fn take_change(&mut self) -> Option<(Entry, usize)> {
        let header = self.reader.peek().filter(|&header| !matches!(Entry::of(header).0, Entry::Record))?;
        self.reader.consume(header, |_| false);
        Some(Entry::of(header))
    }

    /// A sender sets its bit and fences before it asks for room, and we fence after taking the request and before reading the
    /// bits. So we see the bit, or the sender sees the room.
    pub fn return_credit(&mut self) {
        let Self { reader, receiver, lane, shm } = self;
        let control = &shm.state(*receiver).shared_controls[*lane as usize];
        control.consumed.store(reader.position(), Relaxed);
        if reader.return_credit() && control.starved.take() {
            let words = shm.waiters(*receiver, *lane).iter().zip(shm.node.members().chunks(64));
            for (word, members) in words.filter(|(word, _)| word.load(Relaxed) != 0) {
                let mut bits = word.swap(0, Relaxed);
                // A sender that saw its bit still set has prepared its bell before this fence.
                fence(SeqCst);
                while bits != 0 {
                    shm.wake_sender(members[bits.trailing_zeros() as usize], *lane);
                    bits &= bits - 1;
                }
            }
        }
    }
}
