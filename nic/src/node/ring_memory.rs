//! The memory of one ring, with the way back from its reader to its writer.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::layout::RingControl;
use crate::os::mapping::Mapping;
use crate::ring::Mapped;

/// A ring in a node's segment.
#[derive(Clone)]
pub struct RingMemory {
    bytes: NonNull<u8>,
    capacity: usize,
    control: NonNull<RingControl>,
    _mapping: Arc<Mapping>,
}

// SAFETY: its pointers lead into the mapping, which it keeps alive, and its safe face gives only atomics.
unsafe impl Send for RingMemory {}

impl RingMemory {
    pub(super) fn at(mapping: &Arc<Mapping>, control_at: usize, ring_at: usize, capacity: usize) -> Self {
        let (bytes, control) =
            (mapping.at(ring_at, capacity), mapping.at(control_at, size_of::<RingControl>()).cast());
        Self { bytes, capacity, control, _mapping: mapping.clone() }
    }

    #[inline]
    pub fn control(&self) -> &RingControl {
        // SAFETY: the place is mapped, aligned and used for nothing else, and a control block is atomics that start as zeros.
        unsafe { self.control.as_ref() }
    }

    /// # Safety
    /// The result must not be used once `self` has gone, and must serve the ring's only reader or its only writer.
    pub unsafe fn ring(&self) -> Mapped {
        // SAFETY: a mapping starts as zeros, and rings are aligned in it. The caller promises the rest.
        unsafe { Mapped::new(self.bytes, self.capacity, &self.control().credit) }
    }

    /// Makes a ring as it was at first.
    ///
    /// # Safety
    /// It must have neither a reader nor a writer.
    pub unsafe fn reset(&self) {
        // SAFETY: the bytes are mapped, and the caller promises that nobody else uses them.
        unsafe { self.bytes.write_bytes(0, self.capacity) };
        [&self.control().credit, &self.control().consumed].iter().for_each(|word| word.store(0, Relaxed));
    }
}
