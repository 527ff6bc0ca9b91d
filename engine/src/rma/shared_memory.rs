//! Memory that some ranks of one node share, and that the last of them frees.
//!
//! Another rank may write it at any time. Safe code touches it only by atomics of one size, its unit, as it does a region.

use std::sync::atomic::Ordering::*;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use amlink_nic::{Allocation, Extent, NodeSegment, Region, Span, move_short};
use bytemuck::{Pod, Zeroable};

use super::allocation::no_room;
use crate::buffer::Loan;
use crate::error::system_error;
use crate::job::context::JobContext;
use crate::{Error, ErrorKind, Result};

/// Each pair of words has two cache lines to itself.
const SPACING: usize = 16;
const PART_WORDS: usize = 3 * SPACING;

/// The words that go with one rank's part.
#[repr(transparent)]
pub struct PartWords([AtomicU64; PART_WORDS]);

impl PartWords {
    #[inline(always)]
    fn pair(&self, index: usize) -> &[AtomicU64; 2] {
        self.0[index * SPACING..].first_chunk().expect("there is such a pair")
    }

    /// For the programming model's own lock.
    #[inline]
    pub fn epoch_lock(&self) -> &[AtomicU64; 2] {
        self.pair(0)
    }

    #[inline(always)]
    pub(super) fn update_lock(&self) -> &[AtomicU64; 2] {
        self.pair(1)
    }

    #[inline(always)]
    pub(super) fn update_flags(&self) -> &[AtomicU64; 2] {
        self.pair(2)
    }
}

/// The size of every access to some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unit(usize);

impl Unit {
    /// The unit for elements of type `T`.
    pub fn of<T>() -> Self {
        Self(amlink_nic::unit_bytes(size_of::<T>()))
    }

    /// No fixed size: copies are plain ones.
    ///
    /// # Safety
    /// No accesses to the memory may race, unless they are updates of elements of one size.
    pub unsafe fn any() -> Self {
        Self(0)
    }

    pub(super) fn is_any(self) -> bool {
        self.0 == 0
    }

    /// What offsets and lengths must be multiples of.
    #[inline(always)]
    pub fn bytes(self) -> usize {
        self.0.max(1)
    }
}

/// What a rank needs to share some window memory. It is plain data, for a message.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct MemoryKey {
    extents: [Extent; 2],
    words: usize,
    bytes: usize,
    unit: usize,
    /// A MAC of all the other fields. A key that is replayed gives the same memory with the same unit, or an error once that has been freed.
    mac: [u8; 32],
}

/// Some bytes, and some words for each of their parts. An access out of bounds, or not in whole units, panics.
pub struct SharedWindowMemory {
    key: MemoryKey,
    words: Region,
    data: Region,
    unit: Unit,
}

macro_rules! with_atomic {
    ($self:ident, $at:expr, $size:expr, $atomic:ident => $body:expr) => {{
        assert!($self.is_atomic($at, $size), "an update is of one aligned unit");
        let place = $self.span($at, $size).as_ptr().cast::<u8>().as_ptr();
        match $size {
            1 => with_atomic!(@ AtomicU8, place, $atomic => $body),
            2 => with_atomic!(@ AtomicU16, place, $atomic => $body),
            4 => with_atomic!(@ AtomicU32, place, $atomic => $body),
            _ => with_atomic!(@ AtomicU64, place, $atomic => $body),
        }
    }};
    (@ $type:ty, $place:ident, $atomic:ident => $body:expr) => {{
        // SAFETY: it is mapped and aligned. The key's MAC shows that only window memory of this unit lies there, and this is of
        // the unit's size, unless the maker of the unit has promised to agree on one.
        let $atomic = unsafe { <$type>::from_ptr($place.cast()) };
        u64::from($body)
    }};
}

impl MemoryKey {
    fn expected_mac(self, shm: &NodeSegment) -> [u8; 32] {
        shm.mac(bytemuck::bytes_of(&Self { mac: [0; 32], ..self }))
    }

    /// Maps the memory, if it is on this node and some rank still has it.
    pub fn open(self, job: &JobContext, unit: Unit) -> Result<SharedWindowMemory> {
        let shm = &job.shm;
        if self.mac != self.expected_mac(shm) {
            return Err(Error::new(ErrorKind::Mismatch, "another rank is not making the same window"));
        } else if self.unit != unit.0 {
            return Err(Error::new(
                ErrorKind::Mismatch,
                "ranks disagree about the elements of shared memory",
            ));
        }
        let map = |extent, len, element_bytes| {
            let mapped = shm.hold(extent).and_then(|memory| Region::map(memory, 0..1, len, element_bytes));
            mapped.map_err(|error| system_error("map shared memory", &error))
        };
        let data = map(self.extents[0], self.bytes / unit.bytes(), unit.bytes())?;
        Ok(SharedWindowMemory { key: self, words: map(self.extents[1], self.words, 8)?, data, unit })
    }
}

impl SharedWindowMemory {
    /// Allocates zeroed memory. Other ranks of this node can open its key for as long as any rank has it.
    pub fn new(job: &JobContext, parts: usize, bytes: usize, unit: Unit) -> Result<Self> {
        let (shm, words) = (&job.shm, parts * PART_WORDS);
        let allocate = |bytes| -> Result<Allocation> {
            let memory =
                shm.reserve(1, bytes).map_err(|shortage| no_room(format_args!("{bytes} bytes"), shortage))?;
            memory.commit(0, 1).map_err(|error| system_error("allocate shared memory", &error))?;
            Ok(memory)
        };
        let memory = [allocate(bytes)?, allocate(8 * words)?];
        let key = MemoryKey {
            extents: memory.each_ref().map(Allocation::extent),
            words,
            bytes,
            unit: unit.0,
            mac: [0; 32],
        };
        MemoryKey { mac: key.expected_mac(shm), ..key }.open(job, unit)
    }

    /// What other ranks need to share it.
    pub fn key(&self) -> MemoryKey {
        self.key
    }

    /// The words of each part.
    #[inline(always)]
    pub fn parts(&self) -> &[PartWords] {
        let words =
            self.words.span(0, 0, self.key.words, 8).and_then(Span::as_words).expect("they were mapped so");
        let (parts, _) = words.as_chunks::<PART_WORDS>();
        // SAFETY: `PartWords` is transparent.
        unsafe { &*(std::ptr::from_ref(parts) as *const [PartWords]) }
    }

    #[inline(always)]
    fn span(&self, at: usize, len: usize) -> Span<'_> {
        let (unit, shift) = (self.unit.bytes(), self.unit.bytes().trailing_zeros());
        let span =
            self.data.span(0, at >> shift, len >> shift, unit).filter(|_| (at | len) & (unit - 1) == 0);
        span.expect("an access is to whole units of the memory")
    }

    /// Where a byte is, for C.
    pub fn address(&self, at: usize) -> *mut u8 {
        self.span(at, 0).as_ptr().cast().as_ptr()
    }

    /// A loan of some bytes, if the memory has no unit.
    #[inline(always)]
    pub fn lend(&self, at: usize, len: usize) -> Option<Loan<'_>> {
        // SAFETY: they are mapped, and the maker of the unit has promised that nothing races with an access to them.
        (self.unit.0 == 0)
            .then(|| unsafe { Loan::raw(self.span(at, len).as_ptr().cast().as_ptr(), len, true) })
    }

    /// Fills a loan from the bytes at `at`.
    #[inline(always)]
    pub fn read(&self, at: usize, to: &mut Loan<'_>) {
        match (self.span(at, to.len()), self.unit) {
            // SAFETY: the maker of the unit has promised that nothing races with this. C may name the same bytes twice.
            (span, Unit(0)) => unsafe { move_short(span.as_ptr().cast().as_ptr(), to.start_mut(), to.len()) },
            (span, _) => span.read(0, to.bytes_mut(0, to.len())),
        }
    }

    /// Overwrites the bytes at `at` with a loan's.
    #[inline(always)]
    pub fn write(&self, at: usize, from: &Loan<'_>) {
        match (self.span(at, from.len()), self.unit) {
            // SAFETY: as in `read`.
            (span, Unit(0)) => unsafe { move_short(from.start(), span.as_ptr().cast().as_ptr(), from.len()) },
            (span, _) => span.write(0, from.bytes(0, from.len())),
        }
    }

    /// Whether the hardware can update `size` bytes there at once.
    #[inline(always)]
    pub fn is_atomic(&self, at: usize, size: usize) -> bool {
        size <= 8
            && size.is_power_of_two()
            && at & (size - 1) == 0
            && (self.unit.0 == 0 || self.unit.0 == size)
    }

    /// Atomically changes an element, given in the low bytes of a word, unless `change` gives `None`. Returns what it was.
    #[inline(always)]
    #[allow(clippy::useless_conversion, reason = "it is one for only one of the sizes")]
    pub fn update(&self, at: usize, size: usize, mut change: impl FnMut(u64) -> Option<u64>) -> u64 {
        with_atomic!(self, at, size, atomic => {
            atomic.fetch_update(SeqCst, SeqCst, |old| change(old.into()).map(|new| new as _)).unwrap_or_else(|old| old)
        })
    }

    /// Atomically adds to an element, with wrapping, and returns its old value.
    #[inline(always)]
    pub fn add(&self, at: usize, size: usize, operand: u64) -> u64 {
        with_atomic!(self, at, size, atomic => atomic.fetch_add(operand as _, SeqCst))
    }

    /// Asks for a line that is about to be updated.
    #[inline(always)]
    pub fn prefetch(&self, at: usize) {
        self.span(at, 0).prefetch();
    }
}
