//! How a rank shows that it is polling, so that its co-processor can stand aside.
//!
//! The word is odd while the rank's thread waits or polls in the library, so it grows by two for each call. It is
//! only a hint about who should run the step, which has its own lock, so every access is relaxed.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// A rank that polls at least this often, on average, looks after its own queues.
const POLLING_PERIOD: Duration = Duration::from_micros(40);
/// Fewer polls than this say nothing about a rate.
const FEWEST_POLLS: u32 = 4;

/// A view of one rank's presence word. Only that rank's own thread writes it.
#[derive(Clone, Copy)]
pub struct Presence<'f>(pub &'f AtomicU32);

impl Presence<'_> {
    /// Marks the start of a wait or a poll, or its end.
    #[inline]
    pub fn toggle_waiting(self) {
        self.0.store(self.get().wrapping_add(1), Relaxed);
    }

    /// Counts as a poll, for a call that is busy with messages but runs no step.
    #[inline]
    pub fn polled(self) {
        self.0.store(self.get().wrapping_add(2), Relaxed);
    }

    /// Whether the rank's thread is waiting in the library.
    #[inline]
    pub fn is_waiting(self) -> bool {
        self.get() & 1 != 0
    }

    /// A value that changes whenever the rank polls.
    #[inline]
    pub fn get(self) -> u32 {
        self.0.load(Relaxed)
    }
}

/// The co-processor's judgement of its rank.
pub(crate) struct Watch<'f> {
    presence: Presence<'f>,
    seen: u32,
    at: Instant,
}

impl<'f> Watch<'f> {
    pub fn new(presence: Presence<'f>) -> Self {
        Self { presence, seen: presence.get(), at: Instant::now() }
    }

    /// Whether the rank is waiting, or has polled often since the last judgement that had polls to go by.
    pub fn is_polling(&mut self) -> bool {
        let polls = self.presence.get().wrapping_sub(self.seen) / 2;
        let often = polls >= FEWEST_POLLS && {
            let period = self.at.elapsed() / polls;
            *self = Self::new(self.presence);
            period <= POLLING_PERIOD
        };
        often || self.presence.is_waiting()
    }
}
