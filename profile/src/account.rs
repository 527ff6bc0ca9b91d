//! How long a blocked rank idles before it wakes the co-processor of a rank that computes. It reads no clock, so the
//! simulator follows the same policy as the runtime.
//!
//! A wake-up takes time from the computation on that core, and takes a while to bring an answer. It is a loss if the peer
//! was about to call the library, or if this rank would only have gone on to wait for something else. Ranks that work in
//! step lose most: one wake-up puts them out of step, and then every later request needs one too.
//!
//! So a rank keeps an account. An *episode* runs from one blocked request to the next, and its cost is all the time that
//! the rank idled in it. An episode without a wake-up earns what one with a wake-up would have cost, less its own cost. The
//! rank may idle for as long as it has credit. With no credit it wakes its peers at once, and now and then it is lent some, to
//! find out whether waiting has become the cheaper way.

use std::time::{Duration, Instant};

/// What a wake-up is charged for the two switches and the cold caches on the peer's core.
const PEER_COST: Duration = Duration::from_micros(20);
/// The first guess at the idle time that follows a wake-up.
const FIRST_LATENCY: Duration = Duration::from_micros(15);
/// Beside this much idle time a wake-up costs little, even if it turns out to be useless. It also limits the credit.
const LONG_IDLE: Duration = Duration::from_micros(500);
/// Trial `n` comes after 4ⁿ wake-ups and lends the price of 2ⁿ, so trials that fail cost less and less.
const LAST_TRIAL: u32 = 4;
/// The trials start again from the first after this long with no wake-up, or when waiting has earned all the credit it can.
const TRIAL_MEMORY: Duration = Duration::from_millis(20);

/// How often a co-processor looks at a rank that has a core to itself, while records do not wake it.
pub const TICK: Duration = Duration::from_millis(4);
/// How often a request for progress is passed on along a chain of handlers that forward.
pub const HOPS: u8 = 3;

/// The longest series of requests that a co-processor lingers for. It then takes about five times as long as the wake-up.
pub fn max_follow_ups(has_network: bool) -> u8 {
    if has_network { 10 } else { 48 }
}

/// How long a rank asks for no progress after a series that has outlasted the peer's co-processor, unless the peer answers by
/// itself. A series with no end, such as a loop that reads a remote flag, would otherwise take half of the peer's core.
pub fn pause_after(series: Duration) -> Duration {
    (12 * series).min(Duration::from_millis(4))
}

#[derive(Clone, Copy, Debug, Default)]
struct Episode {
    idle: Duration,
    /// The idle time before its first wake-up, if it had one.
    woke_after: Option<Duration>,
}

/// One rank's account.
#[derive(Clone, Debug)]
pub struct WakeAccount {
    /// The moving average of an episode's idle time after its first wake-up.
    latency: Duration,
    credit: Duration,
    episode: Option<Episode>,
    /// The next trial, and the wake-ups since the last.
    trial: u32,
    wakes: u32,
    last_wake: Option<Instant>,
}

impl Default for WakeAccount {
    fn default() -> Self {
        let credit = 2 * (FIRST_LATENCY + PEER_COST);
        Self { latency: FIRST_LATENCY, credit, episode: None, trial: 0, wakes: 0, last_wake: None }
    }
}

impl WakeAccount {
    /// Ends the last episode and begins the next. Returns how long the rank should idle before it wakes anyone.
    pub fn begin(&mut self) -> Duration {
        match self.episode.replace(Episode::default()) {
            None => {}
            Some(Episode { idle, .. }) if idle >= LONG_IDLE => self.credit = Duration::ZERO,
            Some(Episode { idle, woke_after: None }) => {
                self.credit = (self.credit + self.price()).saturating_sub(idle).min(LONG_IDLE);
                if self.credit == LONG_IDLE {
                    self.trial = 0;
                }
                // An estimate that is too high would never be corrected, since it prevents wake-ups.
                self.latency -= self.latency.saturating_sub(FIRST_LATENCY) / 256;
            }
            Some(Episode { idle, woke_after: Some(before) }) => {
                self.latency = (3 * self.latency + (idle - before)) / 4;
                (self.credit, self.wakes) = (Duration::ZERO, self.wakes + 1);
                if self.wakes >= 4u32.pow(self.trial) {
                    self.credit = (self.price() * 2u32.pow(self.trial)).min(LONG_IDLE);
                    (self.trial, self.wakes) = (LAST_TRIAL.min(self.trial + 1), 0);
                }
            }
        }
        self.credit
    }

    /// What an episode with a wake-up is taken to cost. The margin makes waiting win when the two are close.
    fn price(&self) -> Duration {
        self.latency * 5 / 4 + PEER_COST
    }

    /// Whether the latest episode has had a wake-up.
    pub fn has_woken(&self) -> bool {
        self.episode.is_some_and(|episode| episode.woke_after.is_some())
    }

    /// Counts idle time in any kind of wait.
    pub fn idled(&mut self, time: Duration) {
        self.episode.iter_mut().for_each(|episode| episode.idle += time);
    }

    /// Counts a wake-up.
    pub fn woke(&mut self, now: Instant) {
        if self.last_wake.replace(now).is_some_and(|last| now > last + TRIAL_MEMORY) {
            self.trial = 0;
        }
        self.episode.iter_mut().for_each(|episode| _ = episode.woke_after.get_or_insert(episode.idle));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays episodes whose peer would come after these microseconds. A wake-up ends the idling after `latency_us`, or never
    /// sooner than the peer if it is `None`. Returns the wake-ups, and the mean idle time in microseconds.
    fn play(
        account: &mut WakeAccount,
        peer_us: impl Iterator<Item = u64>,
        latency_us: Option<u64>,
    ) -> (u64, u64) {
        let (mut wakes, mut total, mut episodes, now) = (0, Duration::ZERO, 0, Instant::now());
        for peer in peer_us.map(Duration::from_micros) {
            let before = account.begin().min(peer);
            account.idled(before);
            let after = latency_us.map_or(peer, Duration::from_micros).min(peer - before);
            if before < peer {
                account.woke(now);
                account.idled(after);
                wakes += 1;
            }
            (total, episodes) = (total + before + after, episodes + 1);
        }
        (wakes, total.as_micros() as u64 / episodes)
    }

    fn always(us: u64) -> impl Iterator<Item = u64> {
        std::iter::repeat_n(us, 2000)
    }

    #[test]
    fn a_peer_that_comes_soon_is_never_woken_even_if_it_is_sometimes_late() {
        let uneven = (0..2000).map(|i| if i % 10 == 9 { 150 } else { 10 });
        assert_eq!(play(&mut WakeAccount::default(), uneven, Some(15)), (0, 24));
    }

    #[test]
    fn a_peer_that_computes_for_long_is_woken_almost_at_once() {
        assert_eq!(play(&mut WakeAccount::default(), always(900), Some(15)), (2000, 17));
    }

    #[test]
    fn wake_ups_that_do_not_shorten_the_wait_become_rare() {
        let (wakes, idle_us) = play(&mut WakeAccount::default(), always(200), None);
        assert!(wakes < 300 && idle_us == 200, "{wakes} wake-ups");
    }

    #[test]
    fn a_long_wait_is_not_prolonged_even_if_a_barrier_follows_it() {
        let mut account = WakeAccount::default();
        account.begin();
        account.woke(Instant::now());
        account.idled(Duration::from_millis(5));
        assert_eq!(account.begin(), Duration::ZERO);
    }

    #[test]
    fn the_account_follows_a_program_from_one_phase_to_the_next() {
        let mut account = WakeAccount::default();
        play(&mut account, always(900), Some(15));
        assert!(play(&mut account, always(20), Some(15)).0 <= 256);
        assert!(play(&mut account, always(900), Some(15)).1 <= 17);
    }
}
