//! How a thread with nothing to do spends its time: it spins, then yields, then sleeps.

use crate::yields;
use std::time::{Duration, Instant};

/// The limit on a sleeper's first sleep. Senders ring without a fence, so it must then look once more.
pub const SECOND_LOOK: Duration = Duration::from_millis(1);

/// Spins between readings of the clock. A power of two.
const SPINS_PER_READING: u32 = 32;
/// A yield on a crowded core can take longer than the whole allowance, and is still cheaper than a sleep.
const FEWEST_YIELDS: u32 = 8;

/// What to do after a turn that found no work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advice {
    /// Look again at once.
    Spin,
    /// Offer the core to another thread, and look again.
    Yield,
    /// Sleep until woken.
    Sleep,
}

/// Tracks one stretch of idleness.
#[derive(Clone, Debug)]
pub struct Idler {
    spin_until: Duration,
    yield_until: Duration,
    /// The clock is read on turns that have none of these bits set.
    unread: u32,
    turns: u32,
    yields: u32,
    since: Option<Instant>,
    idle_for: Duration,
}

impl Idler {
    /// For a thread that waits. Waking an idle core can take half a millisecond, so one that has its core to itself
    /// stays awake until that is small beside the wait. On a shared core, what it waits for needs that core.
    #[inline]
    pub fn waiting(alone: bool) -> Self {
        if alone { Self::new(30, 200_000) } else { Self::new(0, 300) }
    }

    /// For a thread on the core of one that computes. A yield would give the core away for a whole slice,
    /// whereas a sleeper preempts when woken; so it spins for `spin_us` and goes straight to sleep.
    #[inline]
    pub fn beside_computation(spin_us: u64) -> Self {
        Self::new(spin_us, 0)
    }

    #[inline]
    fn new(spin_us: u64, yield_us: u64) -> Self {
        let (spin_until, yield_until) = (Duration::from_micros(spin_us), Duration::from_micros(yield_us));
        let unread = SPINS_PER_READING - 1;
        Self { spin_until, yield_until, unread, turns: 0, yields: 0, since: None, idle_for: Duration::ZERO }
    }

    /// A turn that may make a system call is `costly`, and then every turn reads the clock.
    #[inline]
    pub fn with_system_calls(self, costly: bool) -> Self {
        Self { unread: if costly { 0 } else { self.unread }, ..self }
    }

    /// Starts afresh, after a turn that found work.
    #[inline]
    pub fn reset(&mut self) {
        (self.turns, self.yields, self.since, self.idle_for) = (0, 0, None, Duration::ZERO);
    }

    /// How long this stretch had lasted when the clock was last read.
    #[inline]
    pub fn idle_for(&self) -> Duration {
        self.idle_for
    }

    /// Counts a turn that found no work.
    #[inline]
    pub fn advise(&mut self) -> Advice {
        self.turns = self.turns.wrapping_add(1);
        if self.idle_for < self.spin_until && self.turns & self.unread != 0 {
            return Advice::Spin;
        }
        self.advise_by_clock()
    }

    /// Follows [`Advice::Yield`]. Unless ranks are `crowded` on this core, it learns whether yields pay.
    pub fn offer_core(&self, crowded: bool) {
        match self.since {
            Some(since) if !crowded => yields::offer_core(since + self.idle_for),
            _ => std::thread::yield_now(),
        }
    }

    fn advise_by_clock(&mut self) -> Advice {
        let now = Instant::now();
        self.idle_for = now - *self.since.get_or_insert(now);
        if self.idle_for < self.spin_until {
            Advice::Spin
        } else if (self.idle_for < self.yield_until
            || (self.yields < FEWEST_YIELDS && !self.yield_until.is_zero()))
            && yields::pay(now)
        {
            self.yields += 1;
            Advice::Yield
        } else {
            Advice::Sleep
        }
    }
}
