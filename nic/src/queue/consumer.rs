//! The reading end of a ring, with what it owes the writer.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::cache::prefetch_for_reading;
use crate::node::ring_memory::RingMemory;
use crate::ring::{LONG, Reader};
use crate::{Lane, NodeSegment};

/// The only reader of a ring. Once it is dropped, the sender may use the ring for another peer.
pub struct RingConsumer {
    pub(crate) reader: Reader,
    sender: usize,
    lane: Lane,
    memory: RingMemory,
    shm: Arc<NodeSegment>,
}

/// Shows the payload that lies in the slot of `sender`'s pool which `place` names, and then gives the slot back.
pub(super) fn take_pooled(
    shm: &NodeSegment,
    sender: usize,
    lane: Lane,
    place: &[u8],
    visit: impl FnOnce(&[u8]),
) {
    let ([slot, len], state) =
        (bytemuck::pod_read_unaligned::<[u32; 2]>(place).map(|n| n as usize), shm.state(sender));
    // SAFETY: the sender filled the slot before it wrote the record, and leaves it alone until we clear its flag below.
    visit(unsafe { shm.pool_slot(sender, lane, slot, len).as_ref() });
    state.slots[lane as usize][slot].store(false, Release);
    if state.slot_requests[lane as usize].take() {
        shm.wake_sender(sender, lane);
    }
}

impl RingConsumer {
    /// # Safety
    /// The sender must just have opened its ring with this `number`, and no other may be made for that opening.
    pub(crate) unsafe fn new(shm: &Arc<NodeSegment>, sender: usize, lane: Lane, number: usize) -> Self {
        let memory = shm.ring(sender, lane, number);
        // SAFETY: we keep the memory alive, and the caller makes us the only reader.
        Self { reader: Reader::new(unsafe { memory.ring() }, 0), sender, lane, memory, shm: shm.clone() }
    }

    /// Consumes the record that has this header, from the ring or from the sender's pool.
    #[inline]
    pub(crate) fn take(&mut self, header: u64, mut visit: impl FnMut(&[u8])) {
        let Self { reader, shm, sender, lane, .. } = self;
        reader.consume(header, |payload| {
            if header & LONG == 0 {
                visit(payload)
            } else {
                take_pooled(shm, *sender, *lane, payload, &mut visit)
            }
            false
        });
    }

    pub(crate) fn prefetch(&self) {
        prefetch_for_reading(self.reader.cursor());
        prefetch_for_reading(std::ptr::from_ref(&self.memory.control().consumed).cast());
    }

    /// True if the sender was waiting for room.
    #[inline]
    pub(crate) fn return_credit(&mut self) -> bool {
        self.memory.control().consumed.store(self.reader.position(), Relaxed);
        let was_starved = self.reader.return_credit() && self.memory.control().starved.take();
        if was_starved {
            self.shm.wake_sender(self.sender, self.lane);
        }
        was_starved
    }
}

impl Drop for RingConsumer {
    fn drop(&mut self) {
        self.memory.control().has_reader.store(false, Release);
    }
}
