//! The machine's limits: a cache line's one-way trip, and the rate of a bare ring of 16-byte records.

use super::Outcome;
use crate::Metric;
use crossbeam_utils::CachePadded;
use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering::*};
use std::time::Instant;

const SLOTS: u64 = 4096;
/// Records through the ring for each round trip of the line.
const RECORDS_PER_TRIP: u64 = 32;

/// Spins, and yields now and then in case both threads have one core.
#[inline(always)]
fn until(mut holds: impl FnMut() -> bool) {
    let mut turns = 0u32;
    while !holds() {
        turns += 1;
        if turns.is_multiple_of(1024) {
            std::thread::yield_now();
        }
    }
}

/// Returns the figures, and the core that each thread was pinned to.
pub fn run(trips: u64) -> (Outcome, [Option<usize>; 2]) {
    let (ball, credit) = (CachePadded::new(AtomicU64::new(0)), CachePadded::new(AtomicU64::new(0)));
    let ring: Vec<[AtomicU64; 2]> = (0..SLOTS).map(|_| Default::default()).collect();
    let (records, start) = (trips * RECORDS_PER_TRIP, Barrier::new(2));
    let cores = core_affinity::get_core_ids().unwrap_or_default();
    let play = |me: u64| {
        let core =
            cores.iter().cycle().nth(me as usize).filter(|&&core| core_affinity::set_for_current(core));
        start.wait();
        let clock = Instant::now();
        for turn in (0..trips).map(|trip| 2 * trip + me) {
            until(|| ball.load(Acquire) == turn);
            ball.store(turn + 1, Release);
        }
        let trip_ns = clock.elapsed().as_nanos() as f64 / (2 * trips) as f64;
        let (clock, mut sum) = (Instant::now(), 0u64);
        for first in (0..records).step_by(SLOTS as usize / 4) {
            let batch = (first..records.min(first + SLOTS / 4)).zip(&ring[(first % SLOTS) as usize..]);
            if me == 0 {
                until(|| first + SLOTS / 4 <= credit.load(Acquire) + SLOTS);
                batch
                    .for_each(|(i, [stamp, value])| (value.store(i, Relaxed), stamp.store(i + 1, Release)).1);
                continue;
            }
            for (i, [stamp, value]) in batch {
                until(|| stamp.load(Acquire) == i + 1);
                sum = sum.wrapping_add(value.load(Relaxed));
            }
            credit.store(first + SLOTS / 4, Release);
        }
        (core.map(|core| core.id), trip_ns, records as f64 / clock.elapsed().as_secs_f64(), sum)
    };
    let [(first, trip_ns, ..), (second, _, rate, sum)] = std::thread::scope(|scope| {
        [0, 1].map(|me| scope.spawn(move || play(me))).map(|thread| thread.join().expect("it does not panic"))
    });
    let verified = sum == (u128::from(records) * u128::from(records - 1) / 2) as u64;
    (Outcome::new(verified, [(Metric::MeanNs, trip_ns), (Metric::MsgsPerS, rate)]), [first, second])
}
