//! The reading end of one of a fabric's rings, with its duties to the writer.

use crate::bell::Sleeper;
use crate::fabric::Fabric;
use crate::layout::Lane;
use crate::ring::{LONG, Reader};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::*, fence};

pub struct Tap {
    pub reader: Reader,
    sender: usize,
    lane: Lane,
    receiver: usize,
    /// In the ring's link.
    consumed: NonNull<AtomicU64>,
    fabric: Arc<Fabric>,
}

// SAFETY: its pointer leads to an atomic in the fabric, which it keeps alive.
unsafe impl Send for Tap {}

impl Tap {
    /// # Safety
    /// No other may ever be made for this ring.
    pub unsafe fn new(fabric: &Arc<Fabric>, sender: usize, lane: Lane, receiver: usize) -> Self {
        // SAFETY: we keep the fabric alive, and the caller makes us the only reader.
        let reader = Reader::new(unsafe { fabric.ring(receiver, fabric.inlet(sender, lane)) }, 0);
        let consumed = NonNull::from(&*fabric.link(receiver, fabric.inlet(sender, lane)).consumed);
        Self { reader, sender, lane, receiver, consumed, fabric: fabric.clone() }
    }

    /// Consumes the record that has this header, from the ring or from the sender's pool.
    #[inline]
    pub fn take(&mut self, header: u64, mut visit: impl FnMut(&[u8])) {
        let Self { reader, fabric, sender, lane, .. } = self;
        let pooled = header & LONG != 0;
        reader.consume(header, |mut payload| {
            let mut busy = None;
            if pooled {
                let [slot, len] = bytemuck::pod_read_unaligned::<[u32; 2]>(payload).map(|n| n as usize);
                busy = Some(&fabric.station(*sender).slots[*lane as usize][slot]);
                // SAFETY: the sender filled the slot before it wrote the record, and leaves it alone until we
                // clear its flag below.
                payload = unsafe { fabric.pool_slot(fabric.inlet(*sender, *lane), slot, len).as_ref() };
            }
            visit(payload);
            if let Some(busy) = busy {
                busy.store(false, Release);
            }
            false
        });
        if pooled {
            self.relieve_sender();
        }
    }

    #[inline]
    pub fn return_credit(&mut self) {
        // SAFETY: we keep the fabric mapped.
        unsafe { self.consumed.as_ref() }.store(self.reader.position(), Relaxed);
        if self.reader.return_credit() {
            self.relieve_sender();
        }
    }

    /// A starved sender sets the flag, fences, and looks for room again. We made room,
    /// fence, and look at the flag. So one of us sees the other.
    fn relieve_sender(&self) {
        fence(SeqCst);
        let starved = &self.fabric.link(self.receiver, self.fabric.inlet(self.sender, self.lane)).starved;
        if starved.load(Relaxed) {
            starved.store(false, SeqCst);
            fence(SeqCst);
            let bell = self.fabric.bell(self.sender);
            match self.lane {
                Lane::Handlers => bell.ring(),
                Lane::Program | Lane::Threads => bell.wake(Sleeper::Program),
            }
        }
    }
}
