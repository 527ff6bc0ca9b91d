//! The symmetric heap. It is a list of segments, and gets another whenever a block does not fit. It keeps nothing of its own in them.

use std::collections::BTreeMap;
use std::ptr::null_mut;

use amlink_am::internal::untyped;
use amlink_am::{ErrorKind, Result};
use amlink_engine::collective::barrier::{CallSignature, Purpose};
use amlink_engine::error::system_error;
use amlink_nic::{Region, UNTYPED};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use super::blocks::{FreeBlocks, Place};
use super::symmetric::Range;
use super::{Pe, this};
use crate::call::{Call, refusal};
use crate::lock;

/// Blocks are whole cache lines, so that no two share one.
const GRAIN: usize = 64;
/// A new segment is as long as all the others together, within these limits, unless its first block is longer.
const LEAST_GROWTH_BYTES: usize = 2 << 20;
const MOST_GROWTH_BYTES: usize = 64 << 20;

struct Segment {
    /// Where this PE's part is. That is a multiple of the alignment at every PE.
    start: *mut u8,
    len: usize,
    alignment: usize,
    /// The addresses that were set aside for a second mapping of the part, if the alignment needs one.
    reserved: Option<(*mut u8, usize)>,
}

impl Drop for Segment {
    fn drop(&mut self) {
        if let Some((start, len)) = self.reserved {
            // SAFETY: it is our own mapping, and holds no block.
            unsafe { munmap(start.cast(), len) }.expect("the range came from mmap");
        }
    }
}

impl Segment {
    fn new(region: &Region, place: usize, alignment: usize) -> std::io::Result<Self> {
        let (len, page) = (region.part_len(), rustix::param::page_size());
        if alignment <= page {
            let start =
                region.span(place, 0, len, UNTYPED).expect("every rank has a part").as_ptr().as_ptr().cast();
            return Ok(Self { start, len, alignment: page, reserved: None });
        }
        // SAFETY: the kernel picks the addresses, and the part then replaces some of them. The heap drops this before the region.
        unsafe {
            let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
            let first = mmap_anonymous(null_mut(), len + alignment, ProtFlags::empty(), flags)?.cast::<u8>();
            let start = first.map_addr(|address| address.next_multiple_of(alignment));
            let segment = Self { start, len, alignment, reserved: Some((first, len + alignment)) };
            region.map_again(place, 0..len, start).map(|()| segment)
        }
    }
}

#[derive(Default)]
pub struct Heap {
    segments: BTreeMap<u32, Segment>,
    free: FreeBlocks,
    /// The place and the length of each block, by its address.
    blocks: BTreeMap<usize, (Place, usize)>,
    /// The one segment with no block that is kept, so that a loop which allocates and frees costs no system calls.
    spare: Option<u32>,
}

/// These run once every PE is in the same call. So they wait for no other thread, and keep the lock.
impl Heap {
    /// False at every PE if any host has no room.
    fn grow(&mut self, pe: &Pe, len: usize, alignment: usize) -> Result<bool> {
        let so_far = self.segments.values().map(|segment| segment.len).sum::<usize>();
        let len =
            len.max(so_far.clamp(LEAST_GROWTH_BYTES, MOST_GROWTH_BYTES)).next_multiple_of(LEAST_GROWTH_BYTES);
        // SAFETY: see the top of `shmem.rs`.
        let (number, region) = match unsafe {
            pe.rma.allocate_untyped(untyped(&pe.rank.world()), len, true, "the symmetric heap")
        } {
            Err(error) if error.kind() == ErrorKind::Limit => {
                return pe.rma.worker.shared.job.check().map(|()| false);
            }
            allocated => allocated?,
        };
        let segment = Segment::new(&region, pe.rma.worker.shared.job.place, alignment)
            .map_err(|error| system_error("align the symmetric heap", &error))?;
        let range = Range { start: segment.start.addr(), len, segment: number, offset: 0, region };
        pe.symmetric.borrow_mut().add([range]);
        self.segments.insert(number, segment);
        self.free.give((number, 0), len);
        Ok(true)
    }

    fn allocate(&mut self, pe: &Pe, len: usize, alignment: usize) -> Result<*mut u8> {
        let Some(len) = (len.max(alignment) <= isize::MAX as usize / 2).then(|| len.next_multiple_of(GRAIN))
        else {
            return Ok(null_mut());
        };
        loop {
            let suits = |segment| self.segments[&segment].alignment >= alignment;
            if let Some(place @ (segment, offset)) = self.free.take(len, alignment, suits) {
                let address = self.segments[&segment].start.wrapping_add(offset);
                self.spare.take_if(|spare| *spare == segment);
                self.blocks.insert(address.addr(), (place, len));
                return Ok(address);
            } else if !self.grow(pe, len, alignment)? {
                return Ok(null_mut());
            }
        }
    }

    fn block(&self, address: *mut u8) -> Result<(Place, usize)> {
        let unknown =
            || refusal(format_args!("{address:p} is not a block of the symmetric heap, or has been freed"));
        self.blocks.get(&address.addr()).copied().ok_or_else(unknown)
    }

    fn free(&mut self, pe: &Pe, address: *mut u8) -> Result<()> {
        let (place @ (segment, _), len) = self.block(address)?;
        self.blocks.remove(&address.addr());
        let is_empty = self.free.give(place, len) == self.segments[&segment].len;
        let Some(old) = is_empty.then(|| self.spare.replace(segment)).flatten() else { return Ok(()) };
        self.free.remove((old, 0));
        self.segments.remove(&old);
        pe.symmetric.borrow_mut().remove(old);
        pe.rma.free(untyped(&pe.rank.world()), old)
    }
}

impl Pe {
    /// Collective. Completes this PE's accesses, and checks that all PEs give the same `block` and sizes. Then it lends the heap.
    fn with_heap<T>(
        &self,
        (purpose, block): (Purpose, *mut u8),
        sizes: [usize; 2],
        visit: impl FnOnce(&mut Heap) -> Result<T>,
    ) -> Result<T> {
        let place = (!block.is_null()).then(|| self.heap.borrow().block(block)).transpose()?;
        let len = if purpose == Purpose::Free { place.map_or(0, |(_, len)| len) } else { sizes[0] };
        self.quiet()?;
        let detail = format_args!("a symmetric block of {len} bytes");
        untyped(&self.rank.world()).agree(CallSignature::hashed(purpose, (place, sizes), detail))?;
        let _kept = lock::enter().kept();
        visit(&mut self.heap.borrow_mut())
    }

    fn allocate(&self, len: usize, alignment: usize) -> Result<*mut u8> {
        if len == 0 {
            return Ok(null_mut());
        }
        self.with_heap((Purpose::Allocate, null_mut()), [len, alignment], |heap| {
            heap.allocate(self, len, alignment)
        })
    }

    fn free(&self, block: *mut u8) -> Result<()> {
        if block.is_null() {
            Ok(())
        } else {
            self.with_heap((Purpose::Free, block), [0; 2], |heap| heap.free(self, block))
        }
    }
}

pub extern "C" fn malloc(len: usize, call: Call) -> *mut u8 {
    call.wait(|| this()?.allocate(len, GRAIN))
}

pub extern "C" fn align(alignment: usize, len: usize, call: Call) -> *mut u8 {
    call.wait(|| match alignment.is_power_of_two() {
        true => this()?.allocate(len, alignment.max(GRAIN)),
        false => Ok(null_mut()),
    })
}

pub extern "C" fn calloc(count: usize, size: usize, call: Call) -> *mut u8 {
    call.wait(|| {
        let (pe, len) = (this()?, count.saturating_mul(size));
        let block = pe.allocate(len, GRAIN)?;
        if !block.is_null() {
            // SAFETY: the block has so many bytes, and no other PE uses it before the barrier.
            unsafe { block.write_bytes(0, len) };
            pe.barrier_all()?;
        }
        Ok(block)
    })
}

pub extern "C" fn realloc(old: *mut u8, len: usize, call: Call) -> *mut u8 {
    call.wait(|| {
        let pe = this()?;
        if old.is_null() || len == 0 {
            return pe.free(old).and_then(|()| pe.allocate(len, GRAIN));
        }
        let new = pe.with_heap((Purpose::Allocate, old), [len, 0], |heap| {
            let (_, old_len) = heap.block(old)?;
            let new =
                if (old_len / 2..=old_len).contains(&len) { old } else { heap.allocate(pe, len, GRAIN)? };
            if !new.is_null() && new != old {
                // SAFETY: both are blocks of at least that length, and no other PE uses either before the barrier.
                unsafe { new.copy_from_nonoverlapping(old, len.min(old_len)) };
                heap.free(pe, old)?;
            }
            Ok(new)
        })?;
        pe.barrier_all().map(|()| new)
    })
}

pub extern "C" fn free(block: *mut u8, call: Call) {
    call.wait(|| this()?.free(block))
}
