//! Finding the model's parameters from workloads. Each is a measurement, less what earlier ones account for.

use crate::{Case, Record, Workload, measured_ns};
use amlink_am::{Offload, Transport};
use amlink_logp::{Machine, Parameters};

const RUN_MS: u64 = 40;
const MEDIUM_BYTES: usize = 32 << 10;
const COMBINED_BYTES: usize = 256 << 10;

/// A run that is asked for. Its collectives must go by messages.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Trial {
    pub case: Case,
    pub offload: Offload,
    pub transport: Transport,
}

/// Measures each mode `repeat` times on each transport. `crowd` is twice the cores, if that many ranks can be had. `run`
/// gives no record in a process that is not rank 0.
pub fn calibrate<E>(
    transports: &[Transport],
    repeat: usize,
    crowd: Option<usize>,
    mut run: impl FnMut(Trial) -> Result<Option<Record>, E>,
) -> Result<Machine, E> {
    let mut machine = Machine::default();
    for &transport in transports {
        let mut samples = [Offload::Off, Offload::Auto, Offload::On].map(|offload| (offload, Vec::new()));
        for _ in 0..repeat {
            let mut latency = None;
            for (offload, samples) in &mut samples {
                let time = |case: Case| {
                    let trial = Trial { case: case.lasting(RUN_MS, transport), offload: *offload, transport };
                    Ok(run(trial)?.map_or(0.0, |record| measured_ns(&record)))
                };
                samples.push(sample(*offload, &mut latency, crowd, time)?);
            }
        }
        samples.iter().for_each(|(offload, samples)| machine.set(transport, *offload, samples));
    }
    Ok(machine)
}

/// `latency` is that of the first mode, which has no hand-over.
fn sample<E>(
    offload: Offload,
    latency: &mut Option<f64>,
    crowd: Option<usize>,
    mut time: impl FnMut(Case) -> Result<f64, E>,
) -> Result<Parameters, E> {
    use Workload::*;
    let (mut found, sized) = (Parameters::default(), |bench, bytes| Case { bytes, ..Case::new(bench) });
    let rest = |measured: f64, known: f64| (measured - known).max(0.0);
    found.byte_gap = time(Case::new(Stream))? / Case::new(Stream).bytes as f64;
    found.send = rest(time(Case::new(Burst))?, 8.0 * found.byte_gap);
    found.occupancy = rest(time(Case::new(Fanin))?, 8.0 * found.byte_gap);
    let flight = rest(time(Case::new(Pingpong))?, found.one_way(8));
    found.latency = latency.get_or_insert(flight).min(flight);
    found.handover = flight - found.latency;
    found.byte_latency =
        rest(time(sized(Pingpong, MEDIUM_BYTES))?, found.one_way(MEDIUM_BYTES)) / MEDIUM_BYTES as f64;
    if offload != Offload::Off {
        found.wake = rest(time(Case::new(Busy))?, 2.0 * found.one_way(8));
    }
    found.call = rest(time(Case::new(Barrier))?, found.one_way(0));
    // Two ranks exchange halves twice, and each combines one half. Each copies both what it sends and what it receives.
    let half = COMBINED_BYTES / 2;
    let moving = found.call + 2.0 * (found.one_way(half) + half as f64 * found.byte_gap);
    found.combine = rest(time(sized(Allreduce, COMBINED_BYTES))?, moving) / half as f64;
    if let Some(ranks) = crowd {
        // In each round of a barrier, a core passes from one of its two ranks to the other.
        let rounds = f64::from(ranks.next_power_of_two().ilog2());
        found.switch =
            rest(time(Case { ranks, ..Case::new(Barrier) })?, found.collective(rounds, 0.0, 0.0)) / rounds;
    }
    Ok(found)
}
