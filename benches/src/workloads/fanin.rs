//! Many-to-one throughput.

use super::{Outcome, compute, work};
use crate::{Case, Metric};
use amlink_am::{Rank, Result, State};
use std::time::{Duration, Instant};

#[derive(Default)]
struct Tally {
    sum: u64,
    messages: u64,
}

impl Tally {
    #[inline(always)]
    fn add(&mut self, x: u64) {
        self.sum = self.sum.wrapping_add(x);
        self.messages += 1;
    }
}

pub fn run(rank: &Rank, case: &Case) -> Result<Outcome> {
    let (tally, cost) = (rank.state(Tally::default())?, case.handler_ns);
    if case.bytes == 8 && cost == 0 {
        let add = rank.handler(tally, |tally, x: u64, _| tally.add(x))?;
        return drive(rank, case, tally, move |i| rank.send(add, 0, i));
    }
    let add = rank.slice_handler(tally, move |tally, (), bytes: &[u8], _| {
        tally.add(bytes.first_chunk().map_or(0, |word| u64::from_ne_bytes(*word)));
        work(cost);
    })?;
    let mut message = vec![0u8; case.bytes];
    drive(rank, case, tally, move |i| {
        message[..8].copy_from_slice(&i.to_ne_bytes());
        rank.send_slice(add, 0, (), &message[..])
    })
}

#[inline(never)]
fn drive(
    rank: &Rank,
    case: &Case,
    tally: State<Tally>,
    mut send: impl FnMut(u64) -> Result<()>,
) -> Result<Outcome> {
    let (count, senders) = (case.count, case.ranks as u64 - 1);
    rank.barrier()?;
    // A co-processor can handle messages before the receiver's own thread is back from a barrier, so its clock starts before the last one.
    let before = Instant::now();
    rank.barrier()?;
    let start = if rank.id() == 0 { before } else { Instant::now() };
    let rate = |messages: u64| messages as f64 / start.elapsed().as_secs_f64();
    if rank.id() >= case.ranks {
        return Ok(Outcome::NONE);
    }
    if rank.id() > 0 {
        for i in 0..count {
            send(i)?;
        }
        return Ok(Outcome::new(true, [(Metric::SlowestSenderMsgsPerS, rate(count))]));
    }
    let done = |tally: &mut Tally| tally.messages >= count * senders;
    while case.slice_us > 0 && !rank.with(tally, done)? {
        compute(Duration::from_micros(case.slice_us));
        rank.poll()?;
    }
    rank.wait_until(tally, done)?;
    let rate = rate(count * senders);
    let expected = (u128::from(count) * u128::from(count - 1) / 2 * u128::from(senders)) as u64;
    Ok(Outcome::new(rank.with(tally, |tally| tally.sum)? == expected, [(Metric::MsgsPerS, rate)]))
}
