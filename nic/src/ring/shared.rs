//! A ring with many writers. It has the same records and the same [`Reader`](super::Reader) as a ring with one.
//!
//! A writer reserves its bytes by moving a shared `tail` with a compare-and-swap, fills them, and stores the header last.
//!
//! # Why it is right
//!
//! - **No two writers have the same bytes.** All changes of `tail` are in one order, whatever their memory ordering.
//! - **The bytes are free, and zero.** Each writer loads `credit` with acquire itself, and reserves only what that covers, less a
//!   word. So the arguments for one writer hold for each, on Arm as on x86.
//! - **One writer's records stay in order**, because its reservations do. The reader stops at a record that has been reserved and
//!   not yet written, and that record's writer then rings the bell.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{Memory, WORD, WRAP, footprint, len_of};
use crate::sync::Word;

/// Writes a record if there is room, and returns the position of its end. The record may take about a quarter of the ring.
#[inline(always)]
pub fn push<M: Memory>(memory: &M, tail: &M::Word, header: u64, fill: impl FnOnce(&mut [u8])) -> Option<u64> {
    let (capacity, len, mut start) = (memory.capacity(), len_of(header), tail.load(Relaxed));
    loop {
        let at = start as usize & (capacity - 1);
        let wraps = at + footprint(len) + WORD > capacity;
        let end = start.wrapping_add((footprint(len) + if wraps { capacity - at } else { 0 }) as u64);
        // The credit may be newer than `start`. The difference is then negative, and the swap fails.
        if end.wrapping_sub(memory.credit().load(Acquire)) as i64 > (capacity - WORD) as i64 {
            return None;
        }
        if let Err(moved) = tail.replace_if(start, end) {
            start = moved;
            continue;
        }
        let record = if wraps { 0 } else { at };
        // SAFETY: this writer has reserved these bytes, they are inside the ring, and credit covers them.
        unsafe {
            memory.write(record + WORD, len, fill);
            memory.word(record).store(header, Release);
            if wraps {
                memory.word(at).store(WRAP, Release);
            }
        }
        return Some(end);
    }
}
