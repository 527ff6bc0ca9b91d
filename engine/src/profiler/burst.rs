//! Estimating the source lines of a dense stream of sends.
//!
//! Counting a send takes longer than the send itself. So once a line has sent many in quick succession, only a few sends in a
//! row are counted, and then the fast path runs unwatched until something else takes the slow one. The lane knows how many
//! records and bytes went in such a *burst*, and they are shared among the lines of the sends before it.

use std::cell::Cell;

use super::{Profiler, add};

/// The sends of a line that are all counted.
const EXACT_SENDS: u64 = 20_000;
const SAMPLES: usize = 8;

#[derive(Default)]
pub struct Burst {
    /// The line of each send in the sample, whether it was local, and its bytes.
    samples: [Cell<(u16, bool, u32)>; SAMPLES],
    sampled: Cell<usize>,
    /// During a burst, the lane's counts of records and bytes at its start.
    start: Cell<Option<[u64; 2]>>,
}

impl Burst {
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.start.get().is_some()
    }

    /// For a send that has been counted at a `line`. Returns whether a burst may begin after it.
    #[inline(always)]
    pub fn sample(&self, profiler: &Profiler, line: usize, to: usize, bytes: usize) -> bool {
        if !profiler.is_dense() || profiler.lines.operations(line) < EXACT_SENDS {
            self.sampled.set(0);
            return false;
        }
        let sampled = self.sampled.replace((self.sampled.get() + 1) % SAMPLES);
        self.samples[sampled].set((line as u16, to == profiler.rank, bytes as u32));
        sampled == SAMPLES - 1
    }

    pub fn begin(&self, counts: [u64; 2]) {
        self.start.set(Some(counts));
    }

    pub fn end(&self, profiler: &Profiler, counts: [u64; 2]) {
        let Some(start) = self.start.take() else { return };
        let mut left = [0, 1].map(|which| counts[which].saturating_sub(start[which]));
        add(&profiler.events.operations, left[0]);
        add(&profiler.events.in_bursts, left[0]);
        let weights = |sample: &Cell<(u16, bool, u32)>| [1, u64::from(sample.get().2) + 1];
        let mut weight =
            self.samples.iter().map(weights).fold([0; 2], |sum, more| [sum[0] + more[0], sum[1] + more[1]]);
        for sample in &self.samples {
            let ((line, is_local, _), own) = (sample.get(), weights(sample));
            let share =
                [0, 1].map(|which| (left[which] as f64 * own[which] as f64 / weight[which] as f64) as u64);
            profiler.lines.add_sent(line.into(), is_local, share);
            (left, weight) = (
                [0, 1].map(|which| left[which] - share[which]),
                [0, 1].map(|which| weight[which] - own[which]),
            );
        }
    }
}
