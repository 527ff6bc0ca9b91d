//! Collective flags: where each member of a group posts a few bytes for the others to read, once a round.
//!
//! A member has two slots and uses them in turn. It may post round `n + 1` only once it has read all it wants of round `n`
//! and seen everyone's post for `n`. So when it overwrites round `n` with `n + 2`, everyone has posted `n + 1` and is done
//! with `n`. The round number is stored last with release and loaded first with acquire, which orders the data and whatever
//! else the poster did before, on Arm too.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::*;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::sync::{Futex, Word};

/// The most data in one post. The first 48 bytes share a cache line with the round number.
pub const FLAG_DATA_BYTES: usize = 2048 - 16;

#[repr(C, align(128))]
struct Slot<W, const WORDS: usize> {
    round: W,
    signature: W,
    data: [W; WORDS],
}

/// One member's flags. Rounds count from 1.
#[repr(C)]
pub struct Flags<W = AtomicU64, const WORDS: usize = { FLAG_DATA_BYTES / 8 }>([Slot<W, WORDS>; 2]);

/// The flags in which a member of a large group posts what some of the others' posts come to.
pub type Subtotal = Flags<AtomicU64, 6>;

impl<W: Word, const WORDS: usize> Flags<W, WORDS> {
    #[inline]
    fn slot(&self, round: u64) -> &Slot<W, WORDS> {
        &self.0[round as usize % 2]
    }

    /// Forgets the rounds of an earlier group, all of whose members have let go.
    pub(crate) fn reset(&self) {
        self.0.iter().for_each(|slot| slot.round.store(0, Relaxed));
    }

    /// The first `len` bytes of a round's data, for plain accesses by the rules above.
    #[inline]
    pub fn data(&self, round: u64, len: usize) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(NonNull::from(&self.slot(round).data[..len.div_ceil(8)]).cast(), len)
    }

    /// Posts a round. Only the owner may.
    #[inline]
    pub fn post(&self, round: u64, signature: u64, data: &[u8]) {
        let slot = self.slot(round);
        for (word, bytes) in slot.data[..data.len().div_ceil(8)].iter().zip(data.chunks(8)) {
            let mut padded = [0; 8];
            padded[..bytes.len()].copy_from_slice(bytes);
            word.store(u64::from_ne_bytes(padded), Relaxed);
        }
        slot.signature.store(signature, Relaxed);
        slot.round.store(round, Release);
    }

    /// The signature that the owner posted in this round, if it has.
    #[inline]
    pub fn signature(&self, round: u64) -> Option<u64> {
        let slot = self.slot(round);
        (slot.round.load(Acquire) == round).then(|| slot.signature.load(Relaxed))
    }

    /// Copies the start of a post whose signature the caller has seen.
    #[inline]
    pub fn read(&self, round: u64, data: &mut [u8]) {
        for (word, bytes) in self.slot(round).data[..data.len().div_ceil(8)].iter().zip(data.chunks_mut(8)) {
            bytes.copy_from_slice(&word.load(Relaxed).to_ne_bytes()[..bytes.len()]);
        }
    }
}

/// The number of a node's threads that may be asleep until some flags change. It spares each round a look at every bell.
///
/// A sleeper counts itself in, prepares its bell with a fence, and reads the posts. Each member that finds a round complete
/// has posted, fences, and reads the count. The member whose post the sleeper missed does that or sleeps too, and of those
/// that would sleep the last to fence sees every post. So somebody wakes them.
#[derive(Default)]
#[repr(C)]
pub struct Sleepers<F = AtomicU32>(F);

impl<F: Futex> Sleepers<F> {
    /// Counts the calling thread in or out.
    pub fn count(&self, is_in: bool) {
        self.0.add(if is_in { 1 } else { u32::MAX });
    }

    /// Whether there are any, with no fence.
    #[inline]
    pub fn are_seen(&self) -> bool {
        self.0.get() != 0
    }

    /// For a member that has found a round complete: whether it must wake the others.
    #[inline]
    pub fn must_be_woken(&self) -> bool {
        F::fence();
        self.0.get() != 0
    }
}

#[cfg(test)]
mod tests {
    use loom::sync::Arc;
    use loom::sync::atomic::AtomicU64;

    use super::*;
    use crate::bell::{Bell, Sleeper};
    use crate::model::{self, ModelFutex};

    struct Members {
        flags: [Flags<AtomicU64, 1>; 2],
        bells: [Bell<ModelFutex>; 2],
        sleepers: Sleepers<ModelFutex>,
    }

    /// Three rounds, so that a slot is written a second time.
    fn take_part(all: &Members, me: usize, sleeps: bool) {
        let (theirs, value) =
            (&all.flags[1 - me], |member: usize, round: u64| [10 * member as u8 + round as u8]);
        for round in 1..=if sleeps { 2 } else { 3 } {
            all.flags[me].post(round, 7 * round, &value(me, round));
            while theirs.signature(round).is_none() {
                if !sleeps {
                    loom::thread::yield_now();
                    continue;
                }
                all.sleepers.count(true);
                let key = all.bells[me].prepare(Sleeper::Program, false);
                if theirs.signature(round).is_none() {
                    all.bells[me].sleep(key, None);
                }
                all.sleepers.count(false);
            }
            if sleeps && all.sleepers.must_be_woken() {
                ModelFutex::fence();
                all.bells[1 - me].wake(Sleeper::Program, |_| ());
            }
            let mut data = [0];
            theirs.read(round, &mut data);
            assert_eq!((theirs.signature(round), data), (Some(7 * round), value(1 - me, round)));
        }
    }

    fn check(sleeps: bool) {
        model::check(3, move || {
            let slot = |_| Slot {
                round: AtomicU64::new(0),
                signature: AtomicU64::new(0),
                data: [AtomicU64::new(0)],
            };
            let flags = [(); 2].map(|()| Flags([(); 2].map(slot)));
            let all = Arc::new(Members { flags, bells: Default::default(), sleepers: Sleepers::default() });
            let theirs = all.clone();
            let other = loom::thread::spawn(move || take_part(&theirs, 1, sleeps));
            take_part(&all, 0, sleeps);
            other.join().unwrap();
        });
    }

    #[test]
    fn under_loom_every_post_is_read_whole_before_its_slot_is_used_again() {
        check(false);
    }

    #[test]
    fn under_loom_a_member_that_sleeps_in_a_round_is_woken() {
        check(true);
    }
}
