//! Where replies wait for their callers, by ticket.

use super::record::{DROPPED, Tag};

/// A slot keeps a buffer up to this size for its next reply.
const MAX_KEPT_BYTES: usize = 256;

#[derive(Default)]
struct Slot {
    arrived: bool,
    dropped: bool,
    bytes: Vec<u8>,
}

#[derive(Default)]
pub struct Replies(Vec<Slot>);

impl Replies {
    #[inline]
    pub fn accept(&mut self, tag: Tag, payload: &[u8]) {
        let ticket = tag.token() as usize;
        if self.0.len() <= ticket {
            self.0.resize_with(ticket + 1, Slot::default);
        }
        let slot = &mut self.0[ticket];
        (slot.arrived, slot.dropped) = (true, tag.target() == DROPPED);
        slot.bytes.extend_from_slice(payload);
    }

    #[inline]
    pub fn has(&self, ticket: u32) -> bool {
        self.0.get(ticket as usize).is_some_and(|slot| slot.arrived)
    }

    /// Empties a slot whose reply has arrived. `read` gets `None` if the handler dropped the reply.
    #[inline]
    pub fn take<T>(&mut self, ticket: u32, read: impl FnOnce(Option<&[u8]>) -> T) -> Option<T> {
        let slot = self.0.get_mut(ticket as usize).filter(|slot| slot.arrived)?;
        let value = read((!slot.dropped).then_some(&slot.bytes));
        slot.arrived = false;
        slot.bytes.clear();
        slot.bytes.shrink_to(MAX_KEPT_BYTES);
        Some(value)
    }
}
