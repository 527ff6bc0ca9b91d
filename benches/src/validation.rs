//! Cases that calibration does not use, and what the model says of each. Nothing here is fitted to a case.

use crate::workloads::latency::PAUSE;
use crate::{Case, Metric, Record, Workload};
use amlink_am::{Offload, Transport};
use amlink_collective::{Call, Collective, Counts, Policy, choose};
use amlink_logp::{Parameters, Result, Scenario, Schedule};
use serde::Serialize;

const RUN_MS: u64 = 100;
/// The collectives that are simulated in a row, since one can overlap the next.
const REPETITIONS: usize = 24;

/// A case in one mode.
#[derive(Clone, Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Prediction {
    #[serde(flatten)]
    pub case: Case,
    pub offload: String,
    pub predicted_ns: f64,
    pub measured_ns: f64,
    /// The difference, as a fraction of what was measured.
    pub error: f64,
}

/// The cases.
pub fn checks(transport: Transport) -> Vec<Case> {
    use Workload::*;
    let case = |bench, ranks, bytes| Case { ranks, bytes, ..Case::new(bench) };
    let cases = [
        case(Pingpong, 2, 1 << 10),
        case(Pingpong, 2, 8 << 10),
        case(Stream, 2, 256 << 10),
        case(Fanin, 2, 256),
        Case { handler_ns: 500, ..case(Fanin, 3, 8) },
        Case { slice_us: 300, ..Case::new(Busy) },
        Case { slice_us: 3000, ..Case::new(Busy) },
        case(Overlap, 2, 512 << 10),
        case(Barrier, 6, 8),
        case(Allreduce, 2, 1 << 10),
        case(Allreduce, 4, 64 << 10),
        case(Bcast, 2, 512 << 10),
        case(Alltoall, 3, 16 << 10),
        case(Em3d, 2, 8),
        case(Sort, 2, 8),
    ];
    cases.map(|case| case.lasting(RUN_MS, transport)).into()
}

/// Whether it is an application, which is predicted from its profile.
pub fn is_replayed(case: &Case) -> bool {
    matches!(case.bench, Workload::Em3d | Workload::Sort)
}

/// The time for one of a run's messages, round trips or calls; or for all of an application. It is the median where the
/// workload has one, because the model knows nothing of the rare stalls that a mean includes.
pub fn measured_ns(record: &Record) -> f64 {
    let metrics = record.case.bench.metrics();
    let metric = if metrics.contains(&Metric::P50Ns) { Metric::P50Ns } else { metrics[0] };
    match (metric, record.figures[&metric]) {
        _ if is_replayed(&record.case) => record.elapsed_s * 1e9,
        (Metric::BytesPerS, rate) => record.case.bytes as f64 * 1e9 / rate,
        (_, rate) if metric.is_rate() => 1e9 / rate,
        (_, time) => time,
    }
}

/// What the model says of the same, for a host with so many `cores`. An application needs the schedule of its profile.
pub fn predict(
    case: &Case,
    offload: Offload,
    costs: Parameters,
    cores: usize,
    replay: Option<&Schedule>,
) -> Result<f64> {
    let Case { ranks, bytes, .. } = *case;
    let mut scenario = Scenario::new(offload, costs);
    scenario.cores = cores;
    let (collective, element_bytes) = match case.bench {
        Workload::Pingpong => return Ok(costs.one_way(bytes)),
        Workload::Stream => return Ok(costs.many_to_one(1, bytes, 0.0, cores)),
        Workload::Fanin => return Ok(costs.many_to_one(ranks - 1, bytes, case.handler_ns as f64, cores)),
        Workload::Busy => {
            // Each call follows the poll that answered the last by a round trip and the pause.
            let (trip, slice) = (2.0 * costs.one_way(bytes), case.slice_us as f64 * 1e3);
            return Ok(trip + costs.delay_at_busy(offload, slice - (PAUSE.as_nanos() as f64 + trip) % slice));
        }
        Workload::Overlap => {
            return Ok(costs.delay_at_busy(offload, 4.9e6) + costs.one_way(bytes) + costs.one_way(0));
        }
        Workload::Barrier => (Collective::Barrier, 1),
        Workload::Allreduce => (Collective::Allreduce, 8),
        Workload::Bcast => (Collective::Bcast, 1),
        Workload::Alltoall => (Collective::Alltoall, 1),
        _ => return Ok(scenario.simulate(replay.expect("an application has been profiled"))?.last_ns()),
    };
    let len = if collective == Collective::Barrier { 0 } else { bytes / element_bytes };
    let call = |turn: usize| {
        let (call, is_bcast) =
            (Call::new(collective, ranks, Counts::Each(len), element_bytes), collective == Collective::Bcast);
        let call = Call { root: if is_bcast { turn % ranks } else { 0 }, in_place: is_bcast, ..call };
        (call, choose(&call, &Policy::default()).algorithm)
    };
    let schedule = Schedule::of_collectives(&Vec::from_iter((0..REPETITIONS).map(call)))?;
    Ok(scenario.simulate(&schedule)?.last_ns() / REPETITIONS as f64)
}
