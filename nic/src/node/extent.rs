//! Allocating ranges of the file that holds a node's regions.
//!
//! Each extent has a slot in shared memory, with a generation and a count of its holders. Every mapping is a holder, and the
//! range is used again only once the last has gone. That changes the generation, so a stale extent can no longer be held.
//!
//! The last holder's decrement acquires the others' releases, and it empties the range before it takes the allocator's lock.
//! The next owner gets the range under that lock. So every old access comes before every new one, on Arm as on x86.

mod free_list;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::*;

use bytemuck::{Pod, Zeroable};
use free_list::FreeList;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::retry_on_intr;

use crate::node::layout::AllocatorState;
use crate::os::{limits, liveness};
use crate::{NodeSegment, file};

/// The low bits of a slot count its holders.
const GENERATION: u64 = 1 << 20;

/// Names a range of the file. It is plain data, for other endpoints to [`NodeSegment::hold`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Extent {
    pub(crate) offset: u64,
    pub(crate) bytes: u64,

    slot: u64,
    /// The slot's value without its holders.
    generation: u64,
}

/// Keeps an extent from being freed.
pub struct Allocation {
    pub(crate) shm: Arc<NodeSegment>,
    extent: Extent,
}

/// Why an extent cannot be had.
#[derive(Debug)]
#[allow(missing_docs, reason = "the fields' names say it")]
pub enum Shortage {
    /// The node would hold more than its memory.
    Memory { left_bytes: u64 },
    /// The file would be longer than `ulimit -f` allows.
    FileSize { needed_bytes: u64, limit_bytes: u64 },
    /// Every slot is taken.
    Slots { limit: usize },
    /// The kernel refuses, or a process has died in the allocator.
    System(io::Error),
}

/// What is under the allocator's lock.
struct Allocator<'f> {
    ranges: FreeList<'f>,
    /// A stack of the slots that were freed, its height, and the number of slots ever used.
    free_slots: (&'f mut [u32], &'f mut usize),
    used_slots: &'f mut usize,
    live_bytes: &'f mut u64,
    file_bytes: &'f mut u64,
}

impl Allocator<'_> {
    fn take_slot(&mut self) -> Option<usize> {
        let (stack, height) = &mut self.free_slots;
        if **height > 0 {
            **height -= 1;
            return Some(stack[**height] as usize);
        }
        let slot = Some(*self.used_slots).filter(|&used| used < stack.len())?;
        *self.used_slots += 1;
        Some(slot)
    }

    fn grow_file(&mut self, shm: &NodeSegment) -> Result<(), Shortage> {
        let (needed_bytes, limit_bytes) = (*self.ranges.end, limits::max_file_bytes());
        if needed_bytes > *self.file_bytes {
            if needed_bytes > limit_bytes {
                return Err(Shortage::FileSize { needed_bytes, limit_bytes });
            }
            limits::resize(shm.regions_file(), needed_bytes).map_err(Shortage::System)?;
            *self.file_bytes = needed_bytes;
        }
        Ok(())
    }

    fn free(&mut self, extent: Extent) {
        let (stack, height) = &mut self.free_slots;
        stack[**height] = extent.slot as u32;
        **height += 1;
        self.ranges.give_back(extent.offset, extent.bytes);
        *self.live_bytes -= extent.bytes;
    }
}

impl NodeSegment {
    fn slots(&self) -> &[AtomicU64] {
        self.array(self.offsets.extent_slots, self.geometry().extents())
    }

    /// The lock of a process that dies in here is never released, so nobody sees what it left half done.
    fn with_allocator<T>(&self, visit: impl FnOnce(&mut Allocator<'_>) -> T) -> io::Result<T> {
        let (lock, extents) = (&self.header().allocator_lock, self.geometry().extents());
        while let Err(holder) = lock.compare_exchange(0, std::process::id(), Acquire, Relaxed) {
            if liveness::has_ended(holder) && lock.load(Relaxed) == holder {
                return Err(io::Error::other("another rank has ended while it allocated shared memory"));
            }
            std::thread::yield_now();
        }
        // SAFETY: the layout gives these three ranges these types, for which any bits are valid. Only the holder of the
        // lock touches them, and the references end before it is released.
        let (state, holes, stack): (&mut [AllocatorState], _, _) = unsafe {
            (
                self.raw_array(self.offsets.allocator, 1).as_mut(),
                self.raw_array(self.offsets.holes, extents).as_mut(),
                self.raw_array(self.offsets.free_slots, extents).as_mut(),
            )
        };
        let AllocatorState { holes: count, end, free_slots, used_slots, live_bytes, file_bytes } =
            &mut state[0];
        let (ranges, free_slots) = (FreeList { holes, count, end }, (stack, free_slots));
        let value = visit(&mut Allocator { ranges, free_slots, used_slots, live_bytes, file_bytes });
        lock.store(0, Release);
        Ok(value)
    }

    /// Sets aside `parts` ranges of at least `part_bytes`, each starting on a page.
    pub fn reserve(self: &Arc<Self>, parts: usize, part_bytes: usize) -> Result<Allocation, Shortage> {
        let stride = part_bytes.max(1).checked_next_multiple_of(rustix::param::page_size());
        let bytes = (stride.unwrap_or(usize::MAX) as u64).saturating_mul(parts as u64);
        let reserve = |allocator: &mut Allocator<'_>| {
            let left_bytes = self.node.memory_bytes.saturating_sub(*allocator.live_bytes);
            if bytes > left_bytes {
                return Err(Shortage::Memory { left_bytes });
            }
            let slot = allocator.take_slot().ok_or(Shortage::Slots { limit: self.slots().len() })?;
            *allocator.live_bytes += bytes;
            let (offset, generation) = (allocator.ranges.take(bytes), self.slots()[slot].load(Relaxed));
            let extent = Extent { offset, bytes, slot: slot as u64, generation };
            allocator.grow_file(self).inspect_err(|_| allocator.free(extent))?;
            self.slots()[slot].store(generation + 1, Relaxed);
            Ok(Allocation { shm: self.clone(), extent })
        };
        self.with_allocator(reserve).map_err(Shortage::System)?
    }

    /// Becomes a further holder of an extent, unless it has been freed.
    pub fn hold(self: &Arc<Self>, extent: Extent) -> io::Result<Allocation> {
        let join =
            |slot: u64| (1..GENERATION - 1).contains(&slot.wrapping_sub(extent.generation)).then(|| slot + 1);
        match self.slots()[extent.slot as usize].fetch_update(Acquire, Relaxed, join) {
            Ok(_) => Ok(Allocation { shm: self.clone(), extent }),
            Err(_) => Err(io::Error::other("the memory has been freed")),
        }
    }
}

impl Allocation {
    /// The extent that this allocation holds.
    pub fn extent(&self) -> Extent {
        self.extent
    }

    /// Ends this holder without freeing the extent, which then lasts until the end of the job.
    pub(crate) fn keep(self) -> Extent {
        self.shm.slots()[self.extent.slot as usize].fetch_add(1, Relaxed);
        self.extent
    }

    /// Backs the `index`th of `count` equal parts with zeroed memory near the caller. This must happen before anyone touches
    /// that part.
    pub fn commit(&self, index: usize, count: usize) -> io::Result<()> {
        let part_bytes = self.extent.bytes / count as u64;
        let start = self.extent.offset + index as u64 * part_bytes;
        file::allocate(self.shm.regions_file(), start..start + part_bytes)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let Self { shm, extent } = &*self;
        let slot = &shm.slots()[extent.slot as usize];
        if slot.fetch_sub(1, AcqRel) != extent.generation + 1 {
            return;
        }
        slot.store(extent.generation.wrapping_add(GENERATION), Relaxed);
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        // A range that the kernel will not empty stays taken until the job ends, because a new one must hold zeros.
        if retry_on_intr(|| fallocate(shm.regions_file(), flags, extent.offset, extent.bytes)).is_ok() {
            // This fails only if a rank has died, and the job with it.
            let _ = shm.with_allocator(|allocator| allocator.free(*extent));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Geometry, Node, Region};

    fn shm() -> Arc<NodeSegment> {
        NodeSegment::create(
            Geometry { endpoints: 1, ring_bytes: 256 },
            Node::new(vec![0], 1, [0, 1], 1 << 20),
        )
        .unwrap()
    }

    #[test]
    fn a_range_is_used_again_and_empty_only_after_its_last_mapping_has_gone() {
        let shm = shm();
        // The generation wraps on the way.
        shm.slots()[0].store(GENERATION.wrapping_neg(), Relaxed);
        let first = shm.reserve(1, 8).unwrap();
        let old = first.extent();
        let region = Region::map(shm.hold(old).unwrap(), 0..1, 1, 8).unwrap();
        region.span(0, 0, 1, 8).unwrap().write(0, &[7; 8]);
        drop(first);
        assert_ne!(shm.reserve(1, 8).unwrap().extent().offset, old.offset);
        drop(region);
        let second = shm.reserve(1, 8).unwrap();
        assert_eq!((second.extent().offset, second.extent().slot), (old.offset, old.slot));
        assert!(shm.hold(old).is_err());
        let region = Region::map(second, 0..1, 1, 8).unwrap();
        assert_eq!(region.span(0, 0, 1, 8).unwrap().as_u64().unwrap().load(Relaxed), 0);
    }

    #[test]
    fn the_last_slot_and_the_last_byte_can_be_had_again_and_again() {
        let shm = shm();
        shm.with_allocator(|allocator| *allocator.used_slots = shm.slots().len() - 1).unwrap();
        for _ in 0..3 {
            let small = shm.reserve(1, 1).unwrap();
            assert!(matches!(shm.reserve(1, 1), Err(Shortage::Slots { limit: 65536 })));
            drop(small);
            let _all = shm.reserve(1, 1 << 20).unwrap();
            assert!(matches!(shm.reserve(1, 1), Err(Shortage::Memory { left_bytes: 0 })));
        }
    }

    #[test]
    fn nobody_waits_for_the_lock_of_a_process_that_has_died() {
        let (shm, mut child) = (shm(), std::process::Command::new("true").spawn().unwrap());
        shm.header().allocator_lock.store(child.id(), Relaxed);
        assert!(matches!(shm.reserve(1, 1), Err(Shortage::System(_))));
        child.wait().unwrap();
    }
}
