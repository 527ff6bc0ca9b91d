//! Large transfers into lent buffers.

use super::{Outcome, compute, timed};
use crate::{Case, Metric, Spread};
use amlink_am::{Landing, Rank, Result, State};
use std::time::{Duration, Instant};

pub const WINDOW: usize = 64;

/// Rank 0's data, and rank 1's buffer for it.
struct Ends {
    data: Vec<u8>,
    buffer: State<Vec<u8>>,
    landing: Landing<u8>,
}

/// Every 8 bytes differ, so that a misplaced piece shows.
fn pattern(bytes: usize) -> Vec<u8> {
    let words = (0..bytes.div_ceil(8) as u64).map(|word| word.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let mut data: Vec<u8> = amlink_am::bytemuck::pod_collect_to_vec(&words.collect::<Vec<_>>());
    data.truncate(bytes);
    data
}

impl Ends {
    fn new(rank: &Rank, bytes: usize) -> Result<Self> {
        let buffer = rank.state(vec![1u8; if rank.id() == 1 { bytes } else { 0 }])?;
        let mine = rank.lend(buffer)?;
        let ask = rank.handler((), move |(), (), _| mine)?;
        let (data, landing) =
            (pattern(if rank.id() < 2 { bytes } else { 0 }), rank.call(ask, 1, ())?.wait()?);
        rank.barrier()?;
        Ok(Self { data, buffer, landing })
    }

    fn finish(self, rank: &Rank, figures: &[(Metric, f64)]) -> Result<Outcome> {
        rank.barrier()?;
        let verified = rank.id() != 1 || rank.take(self.buffer)? == self.data;
        Ok(Outcome::new(verified, if rank.id() == 0 { figures } else { &[] }))
    }
}

pub fn stream(rank: &Rank, case: &Case) -> Result<Outcome> {
    let ends = Ends::new(rank, WINDOW * case.bytes)?;
    let seconds = timed(if rank.id() == 0 { case.count } else { 0 }, |_| {
        for (slot, message) in ends.data.chunks(case.bytes).enumerate() {
            rank.put_into(ends.landing + slot * case.bytes, message)?;
        }
        rank.complete()
    })?;
    ends.finish(rank, &[(Metric::BytesPerS, (WINDOW * case.bytes) as f64 * case.count as f64 / seconds)])
}

pub fn overlap(rank: &Rank, case: &Case) -> Result<Outcome> {
    let (ends, mut waited) = (Ends::new(rank, case.bytes)?, Vec::new());
    for _ in 0..case.count {
        rank.barrier()?;
        compute(Duration::from_micros(if rank.id() == 1 { 5000 } else { 100 }));
        if rank.id() == 0 {
            let start = Instant::now();
            rank.put_into(ends.landing, &ends.data)?;
            rank.complete()?;
            waited.push(start.elapsed().as_nanos() as f64);
        }
    }
    let (mean, median) =
        (waited.iter().sum::<f64>() / case.count as f64, Spread::of(waited).map_or(0.0, |all| all.median));
    ends.finish(rank, &[(Metric::MeanNs, mean), (Metric::P50Ns, median)])
}
