//! The memory of one ring, with the way back from its reader to its writer.

use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use super::layout::RingControl;
use crate::os::mapping::Mapping;
use crate::ring::Mapped;

/// A ring in a node's segment; or, if it leads to a network, in memory of the sender's own.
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

    /// `count` private rings. Each costs memory only once used.
    pub fn private(count: usize, capacity: usize) -> io::Result<impl Iterator<Item = Self>> {
        let (stride, rings_at) = (size_of::<RingControl>(), count * size_of::<RingControl>());
        let mapping =
            (count > 0).then(|| Mapping::private(rings_at + count * capacity)).transpose()?.map(Arc::new);
        Ok((0..count).filter_map(move |at| {
            Some(Self::at(mapping.as_ref()?, at * stride, rings_at + at * capacity, capacity))
        }))
    }

    #[inline]
    pub fn control(&self) -> &RingControl {
        // SAFETY: the place is mapped, aligned and used for nothing else, and a control block is atomics that start as zeros.
        unsafe { self.control.as_ref() }
    }

    /// # Safety
    /// The result must not be used once `self` has gone, and must serve the ring's only writer or its only reader.
    pub unsafe fn ring(&self) -> Mapped {
        // SAFETY: a mapping starts as zeros, and rings are aligned in it. The caller promises the rest.
        unsafe { Mapped::new(self.bytes, self.capacity, &self.control().credit) }
    }
}
