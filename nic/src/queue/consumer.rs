//! The reading end of a ring, with what it owes the writer.

use std::sync::Arc;
use std::sync::atomic::Ordering::*;

use crate::bell::Sleeper;
use crate::node::ring_memory::RingMemory;
use crate::ring::{LONG, Reader};
use crate::{Lane, NodeSegment};

/// The only reader of a ring.
pub struct RingConsumer {
    pub(crate) reader: Reader,
    sender: usize,
    lane: Lane,
    memory: RingMemory,
    shm: Arc<NodeSegment>,
}

impl RingConsumer {
    /// # Safety
    /// No other may ever be made for this ring, which must be one that `sender` writes on this lane.
    pub(crate) unsafe fn new(shm: &Arc<NodeSegment>, sender: usize, lane: Lane, memory: RingMemory) -> Self {
        // SAFETY: we keep the memory alive, and the caller makes us the only reader.
        Self { reader: Reader::new(unsafe { memory.ring() }, 0), sender, lane, memory, shm: shm.clone() }
    }

    /// Consumes the record that has this header, from the ring or from the sender's pool.
    #[inline]
    pub(crate) fn take(&mut self, header: u64, mut visit: impl FnMut(&[u8])) {
        let Self { reader, shm, sender, lane, .. } = self;
        let pooled = header & LONG != 0;
        reader.consume(header, |mut payload| {
            let mut busy = None;
            if pooled {
                let [slot, len] = bytemuck::pod_read_unaligned::<[u32; 2]>(payload).map(|n| n as usize);
                busy = Some(&shm.state(*sender).slots[*lane as usize][slot]);
                // SAFETY: the sender filled the slot before it wrote the record, and leaves it alone until we
                // clear its flag below.
                payload = unsafe { shm.pool_slot(shm.queue_index(*sender, *lane), slot, len).as_ref() };
            }
            visit(payload);
            if let Some(busy) = busy {
                busy.store(false, Release);
            }
            false
        });
        if pooled {
            self.wake_sender();
        }
    }

    #[inline]
    pub(crate) fn return_credit(&mut self) {
        self.memory.control().consumed.store(self.reader.position(), Relaxed);
        if self.reader.return_credit() {
            self.wake_sender();
        }
    }

    fn wake_sender(&self) {
        if self.memory.control().starved.take() {
            let bell = self.shm.bell(self.sender);
            match self.lane {
                Lane::Handlers => bell.ring(),
                Lane::Program | Lane::Threads => bell.wake(Sleeper::Program),
            }
        }
    }
}
