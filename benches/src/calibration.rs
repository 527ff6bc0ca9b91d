//! Finding the model's parameters from workloads. Each is a measurement, less what earlier ones account for.

use crate::workloads::latency::PAUSE;
use crate::workloads::transfer::WINDOW;
use crate::{Case, Metric, Record, Workload, measured_ns, predict};
use amlink_am::{Offload, Rules, Transport};
use amlink_logp::{Parameters, Scenario};

/// It is no multiple of the page size, since copies of exactly such sizes are erratic on some processors.
const MEDIUM_BYTES: usize = 3000;
const STAGED_BYTES: usize = 256;
const COMBINED_BYTES: usize = 256 << 10;
/// The runs that measure `byte_gap` and then each of its factors. `stream` has a window of messages in use at once.
const COPIES: [(&str, Workload, usize); 4] = [
    ("byte_gap", Workload::Stream, (4 << 20) / WINDOW),
    ("factor_2k", Workload::Fanin, 2 << 10),
    ("factor_32k", Workload::Fanin, 32 << 10),
    ("factor_32m", Workload::Stream, (32 << 20) / WINDOW),
];
/// The ranks that share two cores where `switch` is measured.
const CROWD: usize = 4;

/// A run that is asked for.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Trial {
    pub case: Case,
    pub offload: Offload,
    pub transport: Transport,
    pub rules: Rules,
}

/// How one sample of a mode's parameters is taken. Its ranks should have two cores, so that co-processors share theirs.
#[derive(Clone, Copy, Debug)]
pub struct Calibration {
    /// The mode.
    pub offload: Offload,
    /// The transport.
    pub transport: Transport,
    /// About how long each run lasts.
    pub run_ms: u64,
    /// The latency with `off`, if that is known. What this mode takes beyond it is the hand-over.
    pub latency: Option<f64>,
    /// Whether more ranks than cores can be started.
    pub may_crowd: bool,
}

impl Calibration {
    /// The most runs that a sample takes.
    pub const RUNS: usize = 15;

    /// Takes a sample. `run` gives no record in a process that is not rank 0.
    pub fn sample<E>(self, mut run: impl FnMut(Trial) -> Result<Option<Record>, E>) -> Result<Parameters, E> {
        use Workload::*;
        let Self { offload, transport, run_ms, .. } = self;
        let trial =
            |case: Case, rules| Trial { case: case.lasting(run_ms, transport), offload, transport, rules };
        let mut measure = |case: Case, rules| {
            let record = run(trial(case, rules))?;
            let slowdown =
                record.as_ref().and_then(|record| record.figures.get(&Metric::ComputeSlowdown).copied());
            Ok((record.as_ref().map_or(0.0, measured_ns), slowdown.unwrap_or(1.0)))
        };
        let mut time = |case: Case| Ok(measure(case, Rules::Default)?.0);
        let (mut found, sized) = (Parameters::default(), |bench, bytes| Case { bytes, ..Case::new(bench) });
        let rest = |measured: f64, known: f64| (measured - known).max(0.0);

        (found.send, found.occupancy) = (time(Case::new(Burst))?, time(Case::new(Fanin))?);
        for (name, bench, bytes) in COPIES {
            let measured = time(sized(bench, bytes))?;
            // Messages whose own overheads seem to take all their time still have to be copied.
            let byte_ns = rest(measured, found.occupancy).max(measured / 2.0) / bytes as f64;
            let unit = Some(found.byte_gap).filter(|&gap| gap > 0.0).unwrap_or(1.0);
            *found.named(name).expect("it is a parameter") = byte_ns / unit;
        }
        let word_ns = 8.0 * found.byte_cost(8.0);
        (found.send, found.occupancy) = (rest(found.send, word_ns), rest(found.occupancy, word_ns));

        let flight = rest(time(Case::new(Pingpong))?, found.one_way(8));
        found.latency = self.latency.unwrap_or(flight).min(flight);
        found.handover = flight - found.latency;
        found.byte_latency =
            rest(time(sized(Pingpong, MEDIUM_BYTES))?, found.one_way(MEDIUM_BYTES)) / MEDIUM_BYTES as f64;
        if offload != Offload::Off {
            let (trip, slowdown) = measure(Case::new(Busy), Rules::Default)?;
            found.wake = rest(trip, 2.0 * found.one_way(8));
            // The rank that computes loses this share of the time from one call to the next.
            found.interrupt = rest(1.0, 1.0 / slowdown) * (trip + PAUSE.as_nanos() as f64);
        }

        let solved = [
            ("call", Case::new(Barrier), Rules::Mpich),
            ("combine", sized(Allreduce, COMBINED_BYTES), Rules::Mpich),
            ("round", Case::new(Barrier), Rules::Default),
            ("stage_start", sized(Allreduce, STAGED_BYTES), Rules::Default),
            ("stage", sized(Allreduce, COMBINED_BYTES), Rules::Default),
            ("switch", Case { ranks: CROWD, ..Case::new(Barrier) }, Rules::Default),
        ];
        for (name, case, rules) in solved {
            if (name.starts_with("stage") && transport.is_network()) || (name == "switch" && !self.may_crowd)
            {
                continue;
            }
            *found.named(name).expect("it is a parameter") =
                solve(name, found, measure(case, rules)?.0, |costs| {
                    let mut scenario = Scenario::new(offload, costs);
                    (scenario.cores, scenario.transport) = (2, transport);
                    predict(&case, rules, &scenario).expect("a collective's schedule is sound")
                });
        }
        Ok(found)
    }
}

/// The value of one parameter at which the simulator gives the `measured` time, or 0 if it gives more without it.
fn solve(name: &str, mut parameters: Parameters, measured: f64, simulate: impl Fn(Parameters) -> f64) -> f64 {
    let (mut low, mut high) = (0.0, measured);
    for _ in 0..32 {
        let middle = (low + high) / 2.0;
        *parameters.named(name).expect("it is a parameter") = middle;
        *if simulate(parameters) < measured { &mut low } else { &mut high } = middle;
    }
    low
}
