//! Cases that calibration does not use, and what the model says of each. Nothing here is fitted to a case.

use crate::workloads::latency::PAUSE;
use crate::workloads::transfer::WINDOW;
use crate::{Case, Metric, Record, Workload};
use amlink_am::{Rules, Transport};
use amlink_collective::{Call, Collective, Counts, Policy, choose};
use amlink_logp::{Result, Scenario, Schedule};

const RUN_MS: u64 = 100;
/// The collectives that are simulated in a row, since one can overlap the next.
const REPETITIONS: usize = 24;
/// The region in which an application does the steps that are timed.
pub const STEPS: &str = "steps";

/// The cases, each with the rules for its collectives.
pub fn checks(transport: Transport) -> Vec<(Case, Rules)> {
    use Workload::*;
    let case = |bench, ranks, bytes| Case { ranks, bytes, ..Case::new(bench) };
    let by_messages = [
        case(Barrier, 6, 8),
        case(Allreduce, 2, 1 << 10),
        case(Allreduce, 4, 64 << 10),
        case(Bcast, 2, 512 << 10),
        case(Alltoall, 3, 16 << 10),
    ];
    let others = [
        case(Pingpong, 2, 1 << 10),
        case(Pingpong, 2, 8 << 10),
        case(Stream, 2, 256 << 10),
        case(Fanin, 2, 256),
        Case { handler_ns: 500, ..case(Fanin, 3, 8) },
        Case { slice_us: 300, ..Case::new(Busy) },
        Case { slice_us: 3000, ..Case::new(Busy) },
        case(Overlap, 2, 512 << 10),
    ];
    let shared = [case(Barrier, 6, 8), case(Allreduce, 2, 8 << 10), case(Allreduce, 4, 64 << 10)];
    let applications = Workload::ALL.iter().map(|&bench| Case::new(bench)).filter(is_replayed);
    let usual =
        others.into_iter().chain(shared.into_iter().filter(|_| !transport.is_network())).chain(applications);
    let all = by_messages
        .into_iter()
        .map(|case| (case, Rules::Mpich))
        .chain(usual.map(|case| (case, Rules::Default)));
    all.map(|(case, rules)| (case.lasting(RUN_MS, transport), rules)).collect()
}

/// Whether it is a whole program, which is predicted from its profile.
pub fn is_replayed(case: &Case) -> bool {
    case.bench.is_application() || matches!(case.bench, Workload::Em3d | Workload::Sort)
}

/// The time for one of a run's messages, round trips or calls; or for all the steps of a program. It is the median where the
/// workload has one, because the model knows nothing of the rare stalls that a mean includes.
pub fn measured_ns(record: &Record) -> f64 {
    let metrics = record.case.bench.metrics();
    let metric = if metrics.contains(&Metric::P50Ns) { Metric::P50Ns } else { metrics[0] };
    match (metric, record.figures[&metric]) {
        (_, step) if is_replayed(&record.case) => step * record.case.count as f64,
        (Metric::BytesPerS, rate) => record.case.bytes as f64 * 1e9 / rate,
        (_, rate) if metric.is_rate() => 1e9 / rate,
        (_, time) => time,
    }
}

/// What the model says of the same, for a case that is not replayed.
pub fn predict(case: &Case, rules: Rules, scenario: &Scenario) -> Result<f64> {
    let (Case { ranks, bytes, .. }, Scenario { offload, parameters: costs, cores, .. }) = (*case, *scenario);
    // A co-processor that has a core of its own is awake.
    let is_awake = cores >= 2 * ranks && offload != amlink_am::Offload::Off;
    let delay = |until_poll_ns: f64| if is_awake { 0.0 } else { costs.delay_at_busy(offload, until_poll_ns) };
    let (collective, element_bytes) = match case.bench {
        Workload::Pingpong => return Ok(costs.one_way(bytes)),
        Workload::Stream => {
            return Ok(costs.occupancy + bytes as f64 * costs.byte_cost((WINDOW * bytes) as f64));
        }
        Workload::Fanin => return Ok(costs.many_to_one(ranks - 1, bytes, case.handler_ns as f64, cores)),
        Workload::Busy => {
            // Each call follows the poll that answered the last by a round trip and the pause.
            let (trip, slice) = (2.0 * costs.one_way(bytes), case.slice_us as f64 * 1e3);
            return Ok(trip + delay(slice - (PAUSE.as_nanos() as f64 + trip) % slice));
        }
        Workload::Overlap => return Ok(delay(4.9e6) + costs.one_way(bytes) + costs.one_way(0)),
        Workload::Barrier => (Collective::Barrier, 1),
        Workload::Allreduce => (Collective::Allreduce, 8),
        Workload::Bcast => (Collective::Bcast, 1),
        Workload::Alltoall => (Collective::Alltoall, 1),
        other => unreachable!("{other:?} has no closed form"),
    };
    let len = if collective == Collective::Barrier { 0 } else { bytes / element_bytes };
    // Between hosts, only the barrier has a form that needs no handlers.
    let has_flags = !scenario.transport.is_network() || collective == Collective::Barrier;
    let policy = Policy { shared_memory: rules == Rules::Default && has_flags, ..Policy::default() };
    let call = |turn: usize| {
        let (call, is_bcast) =
            (Call::new(collective, ranks, Counts::Each(len), element_bytes), collective == Collective::Bcast);
        let call = Call { root: if is_bcast { turn % ranks } else { 0 }, in_place: is_bcast, ..call };
        let is_shared = policy.shares_memory(collective, ranks, call.bytes()).is_some();
        (call, (!is_shared).then(|| choose(&call, &policy).algorithm))
    };
    let schedule = Schedule::of_collectives(&Vec::from_iter((0..REPETITIONS).map(call)))?;
    Ok(scenario.simulate(&schedule)?.last_ns() / REPETITIONS as f64)
}
