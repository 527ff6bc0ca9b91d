//! Regions: memory that every endpoint can reach with loads and stores.
//!
//! Another process may write a region at any time, so it is only ever touched through atomics. They all have
//! one size, the region's unit, because atomics of mixed sizes on one location are undefined.
//!
//! The exception is an *untyped* region, whose maker promises that no accesses race but atomic ones of one size. Its elements are bytes,
//! and [`UNTYPED`] stands for their size.

mod parts;

use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::*;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use crate::os::mapping::Mapping;
use crate::{Allocation, move_short};

/// The `element_bytes` of an untyped region.
pub const UNTYPED: usize = 0;

/// A mapped extent: an array of `len` elements for each of its owners. Clones share the mapping.
///
/// All who map an extent must have it from [`crate::NodeSegment::reserve`], by a way that no program can forge, and must agree on the size
/// of an element.
#[derive(Clone)]
pub struct Region {
    base: NonNull<u8>,
    stride: usize,
    first: usize,
    parts: usize,
    len: usize,
    element_bytes: usize,
    /// The mapping ends first.
    backing: Arc<(Mapping, Allocation)>,
}

// SAFETY: every safe access is atomic, and the mapping lives as long as any clone.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

/// The size of every access to elements of this size: the largest of 8, 4, 2 and 1 bytes that divides it.
#[inline(always)]
pub fn unit_bytes(element_bytes: usize) -> usize {
    1 << element_bytes.trailing_zeros().min(3)
}

/// Evaluates `$body` with `$atomic` and `$int` naming the unit for elements of `$element_bytes`.
macro_rules! with_unit {
    ($element_bytes:expr, $atomic:ident, $int:ident, $body:expr) => {
        match $element_bytes.trailing_zeros() {
            0 => with_unit!(@ AtomicU8, u8, $atomic, $int, $body),
            1 => with_unit!(@ AtomicU16, u16, $atomic, $int, $body),
            2 => with_unit!(@ AtomicU32, u32, $atomic, $int, $body),
            _ => with_unit!(@ AtomicU64, u64, $atomic, $int, $body),
        }
    };
    (@ $a:ty, $i:ty, $atomic:ident, $int:ident, $body:expr) => {{
        type $atomic = $a;
        type $int = $i;
        $body
    }};
}

/// Runs `$word` if the `$len` bytes at `$place` are one aligned word, with `$atomic` as that word. So a program that
/// waits for a word of an untyped region sees all of it, and what it then writes there is not overwritten by a second store.
macro_rules! if_word {
    ($place:ident, $len:expr, |$atomic:ident| $word:expr, else $other:expr) => {
        if_word!(@ $place, $len, $atomic, $word, $other, 8 AtomicU64 u64, 4 AtomicU32 u32, 2 AtomicU16 u16, 1 AtomicU8 u8)
    };
    (@ $place:ident, $len:expr, $atomic:ident, $word:expr, $other:expr, $($bytes:literal $type:ident $int:ident),*) => {
        match $len {
            $($bytes if $place.cast::<$int>().is_aligned() => {
                let $atomic = std::sync::atomic::$type::from_ptr($place.cast());
                $word
            })*
            _ => $other,
        }
    };
}

impl Region {
    /// Maps an extent that was reserved for this shape. Every endpoint must give the same `element_bytes`.
    pub fn map(
        allocation: Allocation,
        owners: std::ops::Range<usize>,
        len: usize,
        element_bytes: usize,
    ) -> io::Result<Self> {
        assert!(element_bytes != UNTYPED, "a wrong shape");
        // SAFETY: it is not untyped.
        unsafe { Self::map_any(allocation, owners, len, element_bytes) }
    }

    /// [`Self::map`] for a region that may be untyped.
    ///
    /// # Safety
    /// If it is, no accesses to it may race, unless they are all to one aligned word of up to 8 bytes.
    pub unsafe fn map_any(
        allocation: Allocation,
        owners: std::ops::Range<usize>,
        len: usize,
        element_bytes: usize,
    ) -> io::Result<Self> {
        let (first, parts, extent) = (owners.start, owners.len(), allocation.extent());
        let stride = extent.bytes as usize / parts;
        assert!(len <= stride / element_bytes.max(1) && stride.is_multiple_of(8), "a wrong shape");
        let mapping = Mapping::new(allocation.shm.regions_file(), extent.offset, extent.bytes as usize)?;
        let (base, backing) = (mapping.base(), Arc::new((mapping, allocation)));
        Ok(Self { base, stride, first, parts, len, element_bytes, backing })
    }

    /// The number of its clones, itself included. What a clone did is visible only to a caller that shares a lock with whoever
    /// dropped it.
    pub fn clones(&self) -> usize {
        Arc::strong_count(&self.backing)
    }

    /// The last word of the first part's memory. It panics unless that lies past the elements.
    pub fn spare_word(&self) -> &AtomicU64 {
        assert!(self.len * self.element_bytes + 8 <= self.stride, "the region has no spare word");
        // SAFETY: it is mapped, the stride is whole words, and no span reaches it.
        unsafe { self.base.add(self.stride - 8).cast().as_ref() }
    }

    /// The places on the node of the endpoints that have a part.
    pub fn owners(&self) -> std::ops::Range<usize> {
        self.first..self.first + self.parts
    }

    /// The number of elements in each part.
    pub fn part_len(&self) -> usize {
        self.len
    }

    /// The size of one element.
    pub fn element_bytes(&self) -> usize {
        self.element_bytes
    }

    /// `count` elements from `index` in `owner`'s part, if they all exist and have the size given.
    #[inline(always)]
    pub fn span(&self, owner: usize, index: usize, count: usize, element_bytes: usize) -> Option<Span<'_>> {
        let part = owner.wrapping_sub(self.first);
        let inside =
            if count == 1 { index < self.len } else { index <= self.len && count <= self.len - index };
        (inside && part < self.parts && element_bytes == self.element_bytes).then(|| Span {
            // SAFETY: the checks keep it inside the mapping.
            start: unsafe { self.base.add(part * self.stride + index * element_bytes.max(1)) },
            bytes: count * element_bytes.max(1),
            element_bytes,
            _region: std::marker::PhantomData,
        })
    }
}

/// Some elements of a region, known to be in bounds.
#[derive(Clone, Copy)]
pub struct Span<'r> {
    start: NonNull<u8>,
    bytes: usize,
    element_bytes: usize,
    _region: std::marker::PhantomData<&'r Region>,
}

impl<'r> Span<'r> {
    /// The length in bytes.
    #[inline(always)]
    pub fn len_bytes(self) -> usize {
        self.bytes
    }

    /// The units that hold `len` bytes from `skip`, both of which must be whole units.
    ///
    /// # Safety
    /// `A` must be the atomic of the region's unit.
    #[inline(always)]
    unsafe fn units<A>(self, skip: usize, len: usize) -> &'r [A] {
        assert!(
            skip <= self.bytes && len <= self.bytes - skip && (skip | len).is_multiple_of(size_of::<A>())
        );
        // SAFETY: the range is inside the span. The unit divides the element, the stride and `skip`.
        unsafe { std::slice::from_raw_parts(self.start.add(skip).cast().as_ptr(), len / size_of::<A>()) }
    }

    #[inline(always)]
    fn bytes_at(self, skip: usize, len: usize) -> *mut u8 {
        assert!(skip <= self.bytes && len <= self.bytes - skip);
        self.start.as_ptr().wrapping_add(skip)
    }

    /// All its bytes as one element. It panics unless they are an aligned word of an untyped region.
    #[inline(always)]
    pub fn as_element(self) -> Self {
        assert!(self.element_bytes == UNTYPED && self.start.addr().get() & (self.bytes - 1) == 0);
        Self { element_bytes: self.bytes, ..self }
    }

    /// The `len` bytes that follow the first `skip`, as elements of one unit each, if they are whole units of this span.
    #[inline(always)]
    pub fn narrow(self, skip: usize, len: usize) -> Option<Self> {
        let unit = unit_bytes(self.element_bytes);
        (skip <= self.bytes && len <= self.bytes - skip && (skip | len).is_multiple_of(unit)).then(|| Self {
            // SAFETY: the checks keep it inside the span.
            start: unsafe { self.start.add(skip) },
            bytes: len,
            element_bytes: unit,
            ..self
        })
    }

    /// Fills `to` from the bytes that follow the first `skip`.
    #[inline(always)]
    pub fn read(self, skip: usize, to: &mut [u8]) {
        if self.element_bytes == UNTYPED {
            // SAFETY: the span is untyped, and the slice has that length.
            return unsafe { self.read_untyped(skip, to.as_mut_ptr(), to.len()) };
        }
        with_unit!(self.element_bytes, Atomic, Int, {
            // SAFETY: `Atomic` is the unit.
            let units = unsafe { self.units::<Atomic>(skip, to.len()) };
            for (unit, to) in units.iter().zip(to.chunks_exact_mut(size_of::<Int>())) {
                to.copy_from_slice(&unit.load(Relaxed).to_ne_bytes());
            }
        })
    }

    /// Writes `from` over the bytes that follow the first `skip`.
    #[inline(always)]
    pub fn write(self, skip: usize, from: &[u8]) {
        if self.element_bytes == UNTYPED {
            // SAFETY: as in `read`.
            return unsafe { self.write_untyped(skip, from.as_ptr(), from.len()) };
        }
        with_unit!(self.element_bytes, Atomic, Int, {
            // SAFETY: `Atomic` is the unit.
            let units = unsafe { self.units::<Atomic>(skip, from.len()) };
            for (unit, from) in units.iter().zip(from.chunks_exact(size_of::<Int>())) {
                unit.store(bytemuck::pod_read_unaligned::<Int>(from), Relaxed);
            }
        })
    }

    /// [`Self::read`] into a buffer that may overlap the span.
    ///
    /// # Safety
    /// The span must be untyped, and `to` must point at `len` bytes that may be written.
    #[inline(always)]
    pub unsafe fn read_untyped(self, skip: usize, to: *mut u8, len: usize) {
        let from = self.bytes_at(skip, len);
        // SAFETY: the bytes are inside the span. The region's maker has promised that only accesses to one aligned word race.
        unsafe {
            if_word!(from, len, |word| to.copy_from(word.load(Relaxed).to_ne_bytes().as_ptr(), len), else move_short(from, to, len))
        }
    }

    /// [`Self::write`] from a buffer that may overlap the span.
    ///
    /// # Safety
    /// The span must be untyped, and `from` must point at `len` bytes.
    #[inline(always)]
    pub unsafe fn write_untyped(self, skip: usize, from: *const u8, len: usize) {
        let to = self.bytes_at(skip, len);
        // SAFETY: as in `read_untyped`.
        unsafe {
            if_word!(to, len, |word| word.store(std::ptr::read_unaligned(from.cast()), Relaxed), else move_short(from, to, len))
        }
    }

    /// Asks for the first element's line, to write it. Unlike a read-modify-write, this can start before earlier ones
    /// have ended, so their cache misses overlap.
    #[inline(always)]
    pub fn prefetch(self) {
        crate::cache::prefetch_for_writing(self.start.as_ptr());
    }

    /// The elements as atomics, if they have 8 bytes.
    #[inline(always)]
    pub fn as_words(self) -> Option<&'r [AtomicU64]> {
        // SAFETY: that is the unit of such elements.
        (self.element_bytes == 8).then(|| unsafe { self.units::<AtomicU64>(0, self.bytes) })
    }

    /// The first of those.
    #[inline(always)]
    pub fn as_u64(self) -> Option<&'r AtomicU64> {
        self.as_words().map(|words| &words[0])
    }

    /// The first element as an atomic, if elements have 4 bytes.
    #[inline(always)]
    pub fn as_u32(self) -> Option<&'r AtomicU32> {
        // SAFETY: that is the unit of such elements.
        (self.element_bytes == 4).then(|| &unsafe { self.units::<AtomicU32>(0, 4) }[0])
    }

    /// The raw bytes, for a caller that can prove that nobody else touches them.
    pub fn as_ptr(self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.start, self.bytes)
    }
}
