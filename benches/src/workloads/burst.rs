//! What sending costs a rank that then goes back to computing.

use super::{Outcome, compute};
use crate::{Case, Metric};
use amlink_am::{Offload, Rank, Result};
use std::time::{Duration, Instant};

const BURST: u64 = 64;
const PAUSE: Duration = Duration::from_micros(50);

pub fn run(rank: &Rank, case: &Case) -> Result<Outcome> {
    let (arrived, sends) = (rank.state(0)?, case.count * BURST);
    let add = rank.slice_handler(arrived, |arrived, (), bytes: &[u8], _| *arrived += bytes.len() as u64)?;
    let (message, mut spent) = (vec![0u8; case.bytes], Duration::ZERO);
    for _ in (0..case.count).take_while(|_| rank.id() == 0) {
        let start = Instant::now();
        (0..BURST).try_for_each(|_| rank.send_slice(add, 1, (), &message[..]))?;
        if rank.offload() == Offload::Off {
            // Nobody else would take the burst to a socket.
            rank.poll()?;
        }
        spent += start.elapsed();
        compute(PAUSE);
    }
    let expected = if rank.id() == 1 { sends * case.bytes as u64 } else { 0 };
    let figure = (rank.id() == 0).then_some((Metric::SendNs, spent.as_nanos() as f64 / sends as f64));
    Ok(Outcome::new(rank.quiesce_with(arrived, |arrived| *arrived == expected)?, Vec::from_iter(figure)))
}
