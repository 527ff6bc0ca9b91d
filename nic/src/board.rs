//! Boards: where every endpoint posts a few bytes for all others to read, once a round.
//!
//! An endpoint has two slots on each channel and uses them in turn. It may post round `n + 1` only once it has
//! read all it wants of round `n` and seen everyone's post for `n`. So when it overwrites round `n` with
//! `n + 2`, everyone has posted `n + 1` and is done with `n`. The round number is stored last with release and
//! loaded first with acquire, which orders the data and whatever else the poster did before, on Arm too.

use std::sync::atomic::{AtomicU64, Ordering::*};

/// The number of independent sequences of rounds.
pub const CHANNELS: usize = 2;
/// The most data in one post. The first 48 bytes share a cache line with the round number.
pub const BOARD_BYTES: usize = 2048 - 16;

#[repr(C, align(128))]
struct Slot {
    round: AtomicU64,
    signature: AtomicU64,
    data: [AtomicU64; BOARD_BYTES / 8],
}

#[repr(C)]
pub struct Slots([[Slot; 2]; CHANNELS]);

/// One round of one channel.
#[derive(Clone, Copy)]
pub struct Board<'f> {
    pub(crate) slots: &'f [Slots],
    pub(crate) channel: usize,
    pub(crate) round: u64,
}

impl Board<'_> {
    #[inline]
    fn slot(&self, endpoint: usize) -> &Slot {
        &self.slots[endpoint].0[self.channel][self.round as usize % 2]
    }

    #[inline]
    pub(crate) fn data(&self, endpoint: usize) -> std::ptr::NonNull<u8> {
        std::ptr::NonNull::from(&self.slot(endpoint).data).cast()
    }

    /// Posts for `endpoint`, which must be the caller's own.
    #[inline]
    pub fn post(&self, endpoint: usize, signature: u64, data: &[u8]) {
        let slot = self.slot(endpoint);
        for (word, bytes) in slot.data[..data.len().div_ceil(8)].iter().zip(data.chunks(8)) {
            let mut padded = [0; 8];
            padded[..bytes.len()].copy_from_slice(bytes);
            word.store(u64::from_ne_bytes(padded), Relaxed);
        }
        slot.signature.store(signature, Relaxed);
        slot.round.store(self.round, Release);
    }

    /// The signature that `endpoint` posted in this round, if it has.
    #[inline]
    pub fn signature(&self, endpoint: usize) -> Option<u64> {
        let slot = self.slot(endpoint);
        (slot.round.load(Acquire) == self.round).then(|| slot.signature.load(Relaxed))
    }

    /// Copies the start of a post whose signature the caller has seen.
    #[inline]
    pub fn read(&self, endpoint: usize, data: &mut [u8]) {
        for (word, bytes) in self.slot(endpoint).data[..data.len().div_ceil(8)].iter().zip(data.chunks_mut(8))
        {
            bytes.copy_from_slice(&word.load(Relaxed).to_ne_bytes()[..bytes.len()]);
        }
    }
}
