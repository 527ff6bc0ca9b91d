//! Where replies wait for their callers, by ticket.
//!
//! A reply of one word goes into a log, which the rank's thread moves to a table of its own whenever it holds the
//! engine. So collecting many of them takes the lock once.

use super::record::{DROPPED, Tag, WORD, split_words};

/// A slot keeps a buffer up to this size for its next reply.
const MAX_KEPT_BYTES: usize = 256;

#[derive(Default)]
struct Slot {
    arrived: bool,
    dropped: bool,
    bytes: Vec<u8>,
}

/// The engine's side.
#[derive(Default)]
pub struct Replies {
    slots: Vec<Slot>,
    /// Tickets and their words.
    log: Vec<[u64; 2]>,
}

impl Replies {
    #[inline(always)]
    pub fn accept_word(&mut self, payload: &[u8]) {
        self.log.push(split_words(payload).0);
    }

    #[inline]
    pub fn accept(&mut self, tag: Tag, payload: &[u8]) {
        let ticket = tag.token() as usize;
        if tag.target() == WORD {
            return self.accept_word(payload);
        }
        if let Ok(word) = payload.try_into() {
            return self.log.push([ticket as u64, u64::from_ne_bytes(word)]);
        }
        if self.slots.len() <= ticket {
            self.slots.resize_with(ticket + 1, Slot::default);
        }
        let slot = &mut self.slots[ticket];
        (slot.arrived, slot.dropped) = (true, tag.target() == DROPPED);
        slot.bytes.extend_from_slice(payload);
    }
}

/// The side of the rank's thread, with an entry for every ticket ever issued.
#[derive(Default)]
pub struct Words(pub Vec<Option<u64>>);

impl Words {
    #[inline(always)]
    pub fn take_word(&mut self, ticket: u32) -> Option<[u8; 8]> {
        self.0[ticket as usize].take().map(u64::to_ne_bytes)
    }

    #[inline]
    pub fn has(&mut self, replies: &mut Replies, ticket: u32) -> bool {
        replies.log.drain(..).for_each(|[ticket, word]| self.0[ticket as usize] = Some(word));
        self.0[ticket as usize].is_some()
            || replies.slots.get(ticket as usize).is_some_and(|slot| slot.arrived)
    }

    /// Frees a ticket whose reply has arrived. `read` gets `None` if the handler dropped the reply.
    #[inline]
    pub fn take<T>(
        &mut self,
        replies: &mut Replies,
        ticket: u32,
        read: impl FnOnce(Option<&[u8]>) -> T,
    ) -> Option<T> {
        if !self.has(replies, ticket) {
            return None;
        }
        if let Some(word) = self.take_word(ticket) {
            return Some(read(Some(&word)));
        }
        let slot = &mut replies.slots[ticket as usize];
        let value = read((!slot.dropped).then_some(&slot.bytes));
        slot.arrived = false;
        slot.bytes.clear();
        slot.bytes.shrink_to(MAX_KEPT_BYTES);
        Some(value)
    }
}
