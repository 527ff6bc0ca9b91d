//! Working with the caches: the only code in this crate that depends on the architecture.

use std::cell::Cell;
use std::time::Instant;

/// Shorter copies are not worth timing.
const TIMED_BYTES: usize = 16 << 10;
/// One timed copy in this many goes the way that was slower, in case that has changed.
const PROBE_PERIOD: u32 = 32;

/// Asks for the line at `address` in a state that can be written. The address need not be valid.
#[inline(always)]
pub fn prefetch_for_writing(address: *const u8) {
    // SAFETY: a prefetch changes no memory and never faults. x86-64 processors without it treat it as a no-op.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
}

/// The same for a line that is only to be read.
#[inline(always)]
pub fn prefetch_for_reading(address: *const u8) {
    // SAFETY: as above.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetcht0 [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
}

/// `to.copy_from_slice(from)` for a length that is often a few words, when a call of `memcpy` would be most of the cost. A long
/// copy is spared the worst case of `memcpy`.
#[inline(always)]
pub fn copy_short(to: &mut [u8], from: &[u8]) {
    assert!(to.len() == from.len(), "both sides of a copy have one length");
    // SAFETY: both are that long.
    unsafe { move_short(from.as_ptr(), to.as_mut_ptr(), from.len()) }
}

/// [`copy_short`] between places that may overlap. A copy of up to 16 bytes reads them all before it writes, so its places may also be
/// two mappings of the same memory.
///
/// # Safety
/// As `std::ptr::copy`.
#[inline(always)]
pub unsafe fn move_short(from: *const u8, to: *mut u8, len: usize) {
    /// Copies from one to two `T`s' worth, as a first and a last.
    #[inline(always)]
    unsafe fn ends<T>(from: *const u8, to: *mut u8, len: usize) {
        let last = len - size_of::<T>();
        // SAFETY: both lie within `len`, and are read before either is written.
        unsafe {
            let (front, back) =
                (from.cast::<T>().read_unaligned(), from.add(last).cast::<T>().read_unaligned());
            to.cast::<T>().write_unaligned(front);
            to.add(last).cast::<T>().write_unaligned(back);
        }
    }
    /// Copies the words at some offsets. Their source has often just been written, in words. A wider load would then wait for
    /// every earlier store, such as that of the last send, so the loads are volatile to keep them apart.
    #[inline(always)]
    unsafe fn words<const N: usize>(offsets: [usize; N], from: *const u8, to: *mut u8) {
        #[repr(C, packed)]
        #[derive(Clone, Copy)]
        struct Word(u64);
        let mut words = [Word(0); N];
        // SAFETY: all lie within the copy, and are read before any is written.
        unsafe {
            for word in 0..N {
                words[word] = from.add(offsets[word]).cast::<Word>().read_volatile();
            }
            for word in 0..N {
                to.add(offsets[word]).cast::<Word>().write(words[word]);
            }
        }
    }
    // SAFETY: the caller's promise.
    unsafe {
        match len {
            8..=16 => ends::<u64>(from, to, len),
            17..=32 => words([0, 8, len - 16, len - 8], from, to),
            33..=48 => words([0, 8, 16, 24, len - 16, len - 8], from, to),
            4..=7 => ends::<u32>(from, to, len),
            2..=3 => ends::<u16>(from, to, len),
            1 => to.write(from.read()),
            0 => {}
            _ if len > PIECE_BYTES && (1..32).contains(&(to.addr().wrapping_sub(from.addr()) % 4096)) => {
                move_in_pieces(from, to, len)
            }
            _ => std::ptr::copy(from, to, len),
        }
    }
}

/// glibc copies this much with vector instructions, and more with the string instruction.
const PIECE_BYTES: usize = 2048;

/// On AMD's processors the string instruction is fifteen times slower when its target lies 1 to 31 bytes further into a page than its
/// source. That is the usual case for a copy from shared memory, which starts a page, into a long buffer from `malloc`.
///
/// # Safety
/// As `std::ptr::copy`.
#[inline(never)]
unsafe fn move_in_pieces(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each piece lies within the copy.
    let piece = |at: usize| unsafe { std::ptr::copy(from.add(at), to.add(at), PIECE_BYTES.min(len - at)) };
    let starts = (0..len).step_by(PIECE_BYTES);
    // If the target starts inside the source, no piece may be written before those behind it have been read.
    if to.addr().wrapping_sub(from.addr()) < len {
        starts.rev().for_each(piece)
    } else {
        starts.for_each(piece)
    }
}

/// A way to copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Copier {
    /// Through the caches.
    Cached,
    /// Straight to memory, where the architecture can.
    Streaming,
}

impl Copier {
    /// As `to.copy_from_slice(from)`.
    #[inline]
    pub fn copy(self, to: &mut [u8], from: &[u8]) {
        #[cfg(target_arch = "x86_64")]
        if self == Self::Streaming {
            return stream(to, from);
        }
        copy_short(to, from);
    }
}

#[cfg(target_arch = "x86_64")]
fn stream(to: &mut [u8], from: &[u8]) {
    use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};
    let (front, middle, back) = bytemuck::pod_align_to_mut::<u8, __m128i>(to);
    let (from_front, rest) = from.split_at(front.len());
    let (from_middle, from_back) = rest.split_at(size_of_val(middle));
    front.copy_from_slice(from_front);
    back.copy_from_slice(from_back);
    // SAFETY: each place is aligned and ours. The fence orders these stores as ordinary ones are, before anything
    // else can touch the memory or a release can publish it.
    unsafe {
        for (to, from) in middle.iter_mut().zip(from_middle.chunks_exact(16)) {
            _mm_stream_si128(to, bytemuck::pod_read_unaligned(from));
        }
        _mm_sfence();
    }
}

/// Finds the faster way to fill memory that another core last read. Between cores that share a cache it is the
/// cached one. Between those that do not, taking each line back costs several times more than streaming. A virtual
/// machine's cores change from one case to the other without notice, so it keeps measuring.
#[derive(Default)]
pub struct Chooser {
    /// Nanoseconds for each KiB, by `Copier`.
    costs: [Cell<u64>; 2],
    copies: Cell<u32>,
}

impl Chooser {
    /// Has `fill` write `to`, with the copier to use.
    pub fn fill(&self, to: &mut [u8], fill: impl FnOnce(&mut [u8], Copier)) {
        if to.len() < TIMED_BYTES {
            return fill(to, Copier::Cached);
        }
        let probe = self.copies.replace(self.copies.get().wrapping_add(1)).is_multiple_of(PROBE_PERIOD);
        let streams = (self.costs[1].get() < self.costs[0].get()) != probe;
        let start = Instant::now();
        fill(to, if streams { Copier::Streaming } else { Copier::Cached });
        let (cost, known) =
            (start.elapsed().as_nanos() as u64 / (to.len() as u64 >> 10), &self.costs[usize::from(streams)]);
        // An interrupt can only make a copy look slower, so a cost falls at once and rises by steps.
        known.set(cost.min(known.get() + known.get() / 4 + 16));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_copy_is_exact_at_every_length_and_overlap() {
        for (len, from, to) in (0..50).flat_map(|len| [(len, 0, 50), (len, 3, 4), (len, 9, 2)]) {
            let [mut ours, mut expected] = [std::array::from_fn::<u8, 100, _>(|at| at as u8); 2];
            expected.copy_within(from..from + len, to);
            let start = ours.as_mut_ptr();
            // SAFETY: both ranges are inside the array.
            unsafe { move_short(start.add(from), start.add(to), len) };
            assert_eq!(ours, expected);
        }
    }

    #[test]
    fn a_long_copy_to_just_further_into_a_page_is_exact_at_every_overlap() {
        for (from, to, len) in [(0, 16, 9000), (4090, 2, 9000), (3, 12_300, 4097)] {
            let [mut ours, mut expected] = [std::array::from_fn::<u8, 20_000, _>(|at| (at % 251) as u8); 2];
            expected.copy_within(from..from + len, to);
            let start = ours.as_mut_ptr();
            // SAFETY: both ranges are inside the array.
            unsafe { move_short(start.add(from), start.add(to), len) };
            assert_eq!(ours, expected);
        }
    }

    #[test]
    fn a_streaming_copy_is_exact_at_every_alignment_and_length() {
        let from: Vec<u8> = (1..=100).collect();
        for (start, len) in (0..17).flat_map(|start| (0..70).map(move |len| (start, len))) {
            let (mut streamed, mut cached) = ([0; 100], [0; 100]);
            Copier::Streaming.copy(&mut streamed[start..][..len], &from[3..][..len]);
            Copier::Cached.copy(&mut cached[start..][..len], &from[3..][..len]);
            assert_eq!(streamed, cached);
        }
    }
}
