//! Round trips, to a rank that waits and to one that computes.

use super::{Outcome, compute, timed, work};
use crate::{Case, Metric};
use amlink_am::{Handler, Items, Rank, Result, SliceHandler};
use hdrhistogram::Histogram;
use std::time::{Duration, Instant};

/// The time between round trips to a busy rank.
pub const PAUSE: Duration = Duration::from_micros(100);
/// How long the busy rank's undisturbed speed is measured, before and after.
const BASELINE: Duration = Duration::from_millis(5);

/// Calls to rank 1 that come back with what they carried.
struct Echo<'r> {
    rank: &'r Rank,
    word: Handler<u64, u64>,
    slice: SliceHandler<(), [u8], Items<u8>>,
    message: Vec<u8>,
    verified: bool,
}

impl<'r> Echo<'r> {
    fn new(rank: &'r Rank, case: &Case) -> Result<Self> {
        let cost = case.handler_ns;
        let word = rank.handler((), move |(), x: u64, _| {
            work(cost);
            x
        })?;
        let slice = rank.slice_handler((), move |(), (), bytes: &[u8], _| {
            work(cost);
            Items(bytes.to_vec())
        })?;
        Ok(Self { rank, word, slice, message: vec![0; case.bytes], verified: true })
    }

    #[inline(always)]
    fn trip(&mut self, i: u64) -> Result<()> {
        if self.message.len() == 8 {
            self.verified &= self.rank.call(self.word, 1, i)?.wait()? == i;
            return Ok(());
        }
        self.message.last_mut().into_iter().for_each(|last| *last = i as u8);
        let Items(reply) = self.rank.call_slice(self.slice, 1, (), &self.message[..])?.wait()?;
        self.verified &= reply.len() == self.message.len() && reply.last() == self.message.last();
        Ok(())
    }

    /// Times each of `count` round trips, with a `pause` before it. Returns their mean, median and 99th percentile.
    fn sample(&mut self, count: u64, pause: Duration) -> Result<[f64; 3]> {
        let (mut histogram, mut total) = (Histogram::<u64>::new(3).expect("3 digits are allowed"), 0);
        for i in 0..count {
            compute(pause);
            let start = Instant::now();
            self.trip(i)?;
            let nanoseconds = start.elapsed().as_nanos() as u64;
            histogram.record(nanoseconds).expect("it grows as needed");
            total += nanoseconds;
        }
        let [p50, p99] = [0.5, 0.99].map(|quantile| histogram.value_at_quantile(quantile) as f64);
        Ok([total as f64 / count as f64, p50, p99])
    }

    fn outcome(&self, [mean, p50, p99]: [f64; 3]) -> Outcome {
        Outcome::new(self.verified, [(Metric::MeanNs, mean), (Metric::P50Ns, p50), (Metric::P99Ns, p99)])
    }
}

pub fn pingpong(rank: &Rank, case: &Case) -> Result<Outcome> {
    let (mut echo, mut outcome) = (Echo::new(rank, case)?, Outcome::NONE);
    if rank.id() == 0 {
        let mean = timed(case.count, |i| echo.trip(i))? * 1e9 / case.count as f64;
        let [_, p50, p99] = echo.sample(case.count, Duration::ZERO)?;
        outcome = echo.outcome([mean, p50, p99].map(|whole| whole / 2.0));
    }
    rank.barrier()?;
    Ok(outcome)
}

pub fn busy(rank: &Rank, case: &Case) -> Result<Outcome> {
    let (mut echo, stopped) = (Echo::new(rank, case)?, rank.state(false)?);
    let stop = rank.handler(stopped, |stopped, (), _| *stopped = true)?;
    let before = compute(BASELINE);
    rank.barrier()?;
    let (start, mut turns, mut outcome) = (Instant::now(), 0, Outcome::NONE);
    if rank.id() == 0 {
        let figures = echo.sample(case.count, PAUSE)?;
        outcome = echo.outcome(figures);
        rank.send(stop, 1, ())?;
    }
    while rank.id() == 1 && !rank.with(stopped, |stopped| *stopped)? {
        turns += compute(Duration::from_micros(case.slice_us));
        rank.poll()?;
    }
    let speed = turns.max(1) as f64 / start.elapsed().as_secs_f64();
    let undisturbed = before.max(compute(BASELINE)) as f64 / BASELINE.as_secs_f64();
    outcome.figures.extend((rank.id() == 1).then_some((Metric::ComputeSlowdown, undisturbed / speed)));
    Ok(outcome)
}
