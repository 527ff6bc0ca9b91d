//! A ring of records with one writer and one reader. It touches no clock and makes no system call.
//!
//! A record is a header word followed by its payload, padded to whole words. The header holds a non-zero tag
//! and the payload's length. There is no shared tail: the reader polls the place of the next header.
//!
//! # Why it is right
//!
//! - **A record is whole when seen.** The writer stores the header last, with release, and the reader loads
//!   it with acquire (`stlr` and `ldar` on Arm, plain moves on x86).
//! - **Old payload never passes for a header.** The reader zeroes what it has consumed before it returns it
//!   as `credit`, and the writer keeps one word short of its credit. So the word at the writer's cursor is
//!   always zero.
//! - **Nothing is overwritten while it is read.** The reader stores `credit` with release after its last
//!   access to those bytes, and the writer loads it with acquire before its first.
//! - **The writer cannot starve.** The reader holds back less than a quarter of the ring, a record takes at
//!   most a quarter, and skipping to the start for it wastes less than another.
//!
//! Positions count bytes since the start and wrap at 2⁶⁴; only their differences are used.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::*;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::sync::{Futex, Word};

pub mod shared;
#[cfg(test)]
mod tests;

/// The width of a record's tag.
pub const TAG_BITS: u32 = 48;
const TAG_SHIFT: u32 = 64 - TAG_BITS;
const WORD: usize = 8;
/// The writer asks for lines this far ahead, so that their trips from the reader's cache overlap.
const WRITE_AHEAD: usize = 1024;
/// The header that sends the reader to the start of the ring. No record has it, since its tag is zero.
const WRAP: u64 = 1;
/// Set in the header of a long record. In a ring, its payload only names the pool slot that holds the real one.
pub const LONG: u64 = 1 << (TAG_SHIFT - 1);
const LEN_MASK: u64 = LONG - 1;

#[inline(always)]
pub fn header(tag: u64, len: usize) -> u64 {
    debug_assert!(tag != 0 && tag >> TAG_BITS == 0 && len as u64 <= LEN_MASK);
    tag << TAG_SHIFT | len as u64
}

#[inline(always)]
pub fn tag_of(header: u64) -> u64 {
    header >> TAG_SHIFT
}

#[inline(always)]
pub fn len_of(header: u64) -> usize {
    (header & LEN_MASK) as usize
}

#[inline(always)]
pub fn footprint(len: usize) -> usize {
    WORD + len.next_multiple_of(WORD)
}

/// The longest payload that any ring carries.
pub const MAX_PAYLOAD: usize = (16 << 10) - WORD;

/// The longest payload for which a ring of `capacity` bytes is sure to find room.
#[inline]
pub fn max_payload(capacity: usize) -> usize {
    MAX_PAYLOAD.min(capacity / 4 - WORD)
}

/// The bytes of a ring. Every offset given to an unsafe method must lie within `capacity`, a word's offset
/// must be aligned, and the ring's protocol must give the caller the bytes that it writes, reads or clears.
pub trait Memory {
    type Word: Word;
    /// A power of two.
    fn capacity(&self) -> usize;
    fn credit(&self) -> &Self::Word;
    unsafe fn word(&self, at: usize) -> &Self::Word;
    unsafe fn write(&self, at: usize, len: usize, fill: impl FnOnce(&mut [u8]));
    unsafe fn read<R>(&self, at: usize, len: usize, visit: impl FnOnce(&[u8]) -> R) -> R;
    unsafe fn clear(&self, at: usize, len: usize);
}

/// A ring in mapped memory.
#[derive(Clone, Copy)]
pub struct Mapped {
    bytes: NonNull<u8>,
    capacity: usize,
    credit: NonNull<AtomicU64>,
}

// SAFETY: the memory is tied to no thread, and the protocol orders every access to it.
unsafe impl Send for Mapped {}

impl Mapped {
    /// # Safety
    /// Both places must be zeroed at first, aligned to a word and outlive this value. At most one `Reader` may use them, with
    /// either one `Writer` or any number of callers of [`shared::push`].
    pub unsafe fn new(bytes: NonNull<u8>, capacity: usize, credit: &AtomicU64) -> Self {
        Self { bytes, capacity, credit: credit.into() }
    }

    /// No memory at all, for a `Writer` that stays closed. Asking it for room panics.
    pub fn none() -> Self {
        Self { bytes: NonNull::dangling(), capacity: 0, credit: NonNull::dangling() }
    }
}

impl Memory for Mapped {
    type Word = AtomicU64;

    #[inline(always)]
    fn capacity(&self) -> usize {
        self.capacity
    }

    #[inline(always)]
    fn credit(&self) -> &AtomicU64 {
        // SAFETY: `new` was promised that it outlives us.
        unsafe { self.credit.as_ref() }
    }

    #[inline(always)]
    unsafe fn word(&self, at: usize) -> &AtomicU64 {
        // SAFETY: the caller keeps `at` aligned and inside the ring.
        unsafe { self.bytes.add(at).cast().as_ref() }
    }

    #[inline(always)]
    unsafe fn write(&self, at: usize, len: usize, fill: impl FnOnce(&mut [u8])) {
        for line in 0..=len.min(WRITE_AHEAD / 2) / 64 {
            crate::cache::prefetch_for_writing(
                self.bytes.as_ptr().wrapping_add(at + WRITE_AHEAD + 64 * line),
            );
        }
        // SAFETY: the caller owns these bytes, and they are initialised.
        fill(unsafe { std::slice::from_raw_parts_mut(self.bytes.add(at).as_ptr(), len) });
    }

    #[inline(always)]
    unsafe fn read<R>(&self, at: usize, len: usize, visit: impl FnOnce(&[u8]) -> R) -> R {
        // SAFETY: the writer leaves these bytes alone until the caller returns them as credit.
        visit(unsafe { std::slice::from_raw_parts(self.bytes.add(at).as_ptr(), len) })
    }

    #[inline(always)]
    unsafe fn clear(&self, at: usize, len: usize) {
        // SAFETY: the caller owns these bytes.
        unsafe { self.bytes.add(at).write_bytes(0, len) }
    }
}

/// The writing end.
pub struct Writer<M = Mapped> {
    at: Cell<usize>,
    /// Records may end at or before this offset, which is at least a word short of the ring's end.
    limit: Cell<usize>,
    memory: M,
    /// The position of offset 0.
    lap: Cell<u64>,
}

impl<M: Memory> Writer<M> {
    /// Starts at the position that the credit first holds, touching no memory. It knows of no room yet, so
    /// the first record passes through [`Self::make_room`].
    pub fn new(memory: M, start: u64) -> Self {
        Self { at: Cell::new(0), limit: Cell::new(0), memory, lap: Cell::new(start) }
    }

    /// Writes a record if the room already known allows. `fill` gets the payload and must not use this writer.
    #[inline(always)]
    pub fn push(&self, header: u64, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        debug_assert_eq!(len, len_of(header));
        let at = self.at.get();
        let end = at + footprint(len);
        if end > self.limit.get() {
            return false;
        }
        self.at.set(end);
        // SAFETY: `at..end` is below `limit`, so it is inside the ring and covered by credit.
        unsafe {
            let word = self.memory.word(at);
            self.memory.write(at + WORD, len, fill);
            word.store(header, Release);
        }
        true
    }

    /// Looks for new credit. If this returns true, the next `push` of at most `len` bytes succeeds.
    pub fn make_room(&self, len: usize) -> bool {
        let capacity = self.memory.capacity();
        assert!(capacity > 0 && len <= max_payload(capacity), "a record of {len} bytes cannot fit its ring");
        let credit = self.memory.credit().load(Acquire);
        // The offset, in this lap, of the first byte that is not ours. It can lie in the next lap.
        let mut free_to = credit.wrapping_add(capacity as u64).wrapping_sub(self.lap.get()) as usize;
        if self.at.get() + footprint(len) + WORD > capacity && free_to > capacity {
            // SAFETY: the word at the cursor is always ours, and inside the ring.
            unsafe { self.memory.word(self.at.get()) }.store(WRAP, Release);
            self.lap.set(self.lap.get().wrapping_add(capacity as u64));
            self.at.set(0);
            free_to -= capacity;
        }
        // A quarter at a time, so that a busy sender comes by here often enough to drain its own rings.
        self.limit.set((free_to.min(capacity) - WORD).min(self.at.get() + capacity / 4));
        self.at.get() + footprint(len) <= self.limit.get()
    }

    /// Forgets the room that is known, so that `push` fails until the next `make_room`.
    pub fn close(&self) {
        self.limit.set(0);
    }

    pub fn position(&self) -> u64 {
        self.lap.get().wrapping_add(self.at.get() as u64)
    }
}

/// A flag by which a writer that has found no room asks to be woken when there is some.
///
/// The writer sets it, fences, and looks for room again. The reader makes room, fences, and looks at the flag. So one sees
/// the other, on Arm as on x86.
#[derive(Default)]
#[repr(C)]
pub struct RoomRequest<F = AtomicU32>(F);

impl<F: Futex> RoomRequest<F> {
    /// For the writer: what `look` finds. If that is nothing, the reader will wake the writer once it has made room.
    #[inline]
    pub fn find<T>(&self, mut look: impl FnMut() -> Option<T>) -> Option<T> {
        let found = look();
        if found.is_some() || self.0.get() != 0 {
            return found;
        }
        self.0.set_bits(1);
        F::fence();
        look()
    }

    /// For the reader, after it has made room: whether it must wake the writer.
    #[inline]
    pub fn take(&self) -> bool {
        F::fence();
        let is_set = self.0.get() != 0;
        if is_set {
            self.0.clear_bits(1);
            F::fence();
        }
        is_set
    }
}

/// What a reader does with a record that it is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Taken {
    /// It leaves the record where it is, and stops.
    No,
    /// It has consumed the record, and goes on.
    Yes,
    /// It has consumed the record, and stops.
    Last,
}

/// The reading end.
pub struct Reader<M = Mapped> {
    at: usize,
    memory: M,
    lap: u64,
    /// Bytes from here to `at` are consumed but not yet zeroed.
    cleared: usize,
    returned: u64,
}

impl Reader {
    /// Where the next header lies.
    pub fn cursor(&self) -> *const u8 {
        self.memory.bytes.as_ptr().wrapping_add(self.at)
    }
}

impl<M: Memory> Reader<M> {
    pub fn new(memory: M, start: u64) -> Self {
        Self { at: 0, memory, lap: start, cleared: 0, returned: start }
    }

    /// The next record's header, if it has arrived.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u64> {
        loop {
            // SAFETY: `at` is aligned, and never passes the ring's last word.
            match unsafe { self.memory.word(self.at) }.load(Acquire) {
                0 => return None,
                WRAP => self.wrap(),
                header => return Some(header),
            }
        }
    }

    #[cold]
    fn wrap(&mut self) {
        // SAFETY: these are consumed records and the mark. The writer skipped the rest, which is still zero.
        unsafe { self.memory.clear(self.cleared, self.at + WORD - self.cleared) };
        self.lap = self.lap.wrapping_add(self.memory.capacity() as u64);
        (self.at, self.cleared) = (0, 0);
    }

    /// Consumes the records at the cursor that have this `header`, until `visit` returns false or a quarter of
    /// the ring has gone by. Returns how many. The cursor stays in a register meanwhile.
    #[inline(always)]
    #[allow(clippy::redundant_closure, reason = "a call through `&mut visit` is not inlined")]
    pub fn consume(&mut self, header: u64, mut visit: impl FnMut(&[u8]) -> bool) -> usize {
        let (len, capacity) = (len_of(header), self.memory.capacity());
        let step = footprint(len);
        let (mut at, mut count) = (self.at, 0);
        let stop = (at + capacity / 4).min(capacity.saturating_sub(step));
        // SAFETY: `at` is aligned and below `stop`, so the record and the word after it are inside the ring.
        while at < stop && unsafe { self.memory.word(at) }.load(Acquire) == header {
            // SAFETY: as above; and the header shows that the writer has finished with the payload.
            let more = unsafe {
                self.memory.read(
                    at + WORD,
                    len,
                    #[inline(always)]
                    |payload| visit(payload),
                )
            };
            at += step;
            count += 1;
            if !more {
                break;
            }
        }
        self.at = at;
        count
    }

    /// Consumes the short records at the cursor whatever their headers, for as long as `visit` says. It gets each one's header and
    /// payload. It stops at a wrap, or once a quarter of the ring has gone by.
    #[inline(always)]
    pub fn consume_each(&mut self, mut visit: impl FnMut(u64, &[u8]) -> Taken) {
        let (mut at, capacity) = (self.at, self.memory.capacity());
        let stop = at + capacity / 4;
        while at < stop {
            // SAFETY: `at` is aligned, and never passes the ring's last word.
            let header = unsafe { self.memory.word(at) }.load(Acquire);
            let (len, next) = (len_of(header), at + footprint(len_of(header)));
            if header <= WRAP || header & LONG != 0 || next >= capacity {
                break;
            }
            // SAFETY: the record is inside the ring, and its header shows that the writer has finished with the payload.
            let taken = unsafe {
                self.memory.read(
                    at + WORD,
                    len,
                    #[inline(always)]
                    |payload| visit(header, payload),
                )
            };
            at = if taken == Taken::No { at } else { next };
            if taken != Taken::Yes {
                break;
            }
        }
        self.at = at;
    }

    /// Consumes the records at the cursor, up to a wrap or until they pass `limit` bytes, and shows them as they lie.
    pub fn skim(&mut self, limit: usize, visit: impl FnOnce(&[u8])) {
        let (start, capacity) = (self.at, self.memory.capacity());
        let stop = start + limit;
        let mut at = start;
        // SAFETY: `at` is aligned, and never passes the ring's last word.
        let word = |at| unsafe { self.memory.word(at) }.load(Acquire);
        let mut header = word(at);
        while header > WRAP && at < stop {
            // Within a run of like records, finding the next does not wait for this one's load.
            let (like, step) = (header, footprint(len_of(header)));
            while header == like && at < stop {
                at += step;
                assert!(at < capacity, "a record crosses the ring's end");
                header = word(at);
            }
        }
        // SAFETY: each header showed that the writer has finished with its record.
        unsafe { self.memory.read(start, at - start, visit) };
        self.at = at;
    }

    /// Returns what was consumed to the writer, once that is a quarter of the ring. True if it did.
    #[inline]
    pub fn return_credit(&mut self) -> bool {
        if (self.position().wrapping_sub(self.returned) as usize) < self.memory.capacity() / 4 {
            return false;
        }
        // SAFETY: these bytes are consumed, and not yet returned.
        unsafe { self.memory.clear(self.cleared, self.at - self.cleared) };
        self.cleared = self.at;
        self.returned = self.position();
        self.memory.credit().store(self.returned, Release);
        true
    }

    #[inline]
    pub fn position(&self) -> u64 {
        self.lap.wrapping_add(self.at as u64)
    }
}
