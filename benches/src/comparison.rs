//! What `amlink compare` runs, and what it concludes.

use crate::{Case, Spread, Summary, Workload};
use amlink_am::Transport;

/// Each run lasts about this long, which keeps the whole comparison under a minute.
const RUN_MS: u64 = 60;
/// A mode wins only by this factor in the medians, and with ranges that do not overlap.
const MARGIN: f64 = 1.2;

/// A workload at several values of one parameter.
#[derive(Clone, Debug)]
pub struct Sweep {
    /// A heading.
    pub title: &'static str,
    /// The parameter that varies.
    pub axis: &'static str,
    /// Each point's name and case.
    pub points: Vec<(String, Case)>,
}

/// The comparison for up to `ranks` ranks.
pub fn sweeps(ranks: usize, transport: Transport) -> Vec<Sweep> {
    use Workload::*;
    let sweep = |title, axis, values: &[usize], point: &dyn Fn(usize) -> (String, Case)| Sweep {
        title,
        axis,
        points: values
            .iter()
            .map(|&value| point(value))
            .map(|(name, case)| (name, case.lasting(RUN_MS, transport)))
            .collect(),
    };
    let sized = |bench| {
        move |bytes: usize| {
            let power = (bytes.trailing_zeros() / 10) as usize;
            (
                format!("{} {}", bytes >> (10 * power), ["B", "KiB", "MiB"][power]),
                Case { bytes, ..Case::new(bench) },
            )
        }
    };
    let sliced =
        |bench| move |us: usize| (format!("{us} µs"), Case { slice_us: us as u64, ..Case::new(bench) });
    let senders = |ranks: usize| {
        (
            format!("{} sender{}", ranks - 1, if ranks == 2 { "" } else { "s" }),
            Case { ranks, ..Case::new(Fanin) },
        )
    };
    let costly = |ns: usize| (format!("{ns} ns"), Case { handler_ns: ns as u64, ..Case::new(Fanin) });
    let sizes: Vec<usize> = (1..).map(|power| 1 << power).take_while(|&n| n < ranks).chain([ranks]).collect();
    let mut sweeps = vec![
        sweep("Many-to-one", "senders", &sizes, &senders),
        sweep("Many-to-one by size", "message size", &[64, 1 << 10], &sized(Fanin)),
        sweep("Many-to-one by handler cost", "handler cost", &[100, 1000], &costly),
        sweep("Many-to-one to a busy rank", "compute slice", &[100, 1000], &sliced(Fanin)),
        sweep("Latency", "message size", &[8, 1 << 10, 64 << 10], &sized(Pingpong)),
        sweep("Bandwidth", "message size", &[4 << 10, 64 << 10, 1 << 20], &sized(Stream)),
        sweep("Round trip to a busy rank", "compute slice", &[10, 100, 1000, 3000], &sliced(Busy)),
        sweep("Transfer to a busy rank", "message size", &[64 << 10, 1 << 20], &sized(Overlap)),
        sweep("EM3D with uneven work", "ranks", &sizes[..sizes.len().min(2)], &|ranks| {
            (format!("{ranks} ranks"), Case { ranks, ..Case::new(Em3d) })
        }),
    ];
    if transport == Transport::Tcp {
        sweeps.insert(4, sweep("Sender's time for each send", "message size", &[8, 256], &sized(Burst)));
    }
    sweeps
}

/// How many times better `mode` did than `off`, if the difference is clear.
fn gain(summary: &Summary, case: Case, mode: &str) -> Option<f64> {
    let metric = case.bench.metrics()[0];
    let (ours, off) = (summary.spread(case, mode, metric)?, summary.spread(case, "off", metric)?);
    let gain = if metric.is_rate() { ours.median / off.median } else { off.median / ours.median };
    let apart = ours.least > off.most || off.least > ours.most;
    (apart && gain.max(gain.recip()) >= MARGIN).then_some(gain)
}

/// A title without its capital, unless it starts with an acronym.
fn in_sentence(title: &str) -> String {
    if title.chars().nth(1).is_some_and(char::is_uppercase) { title.into() } else { title.to_lowercase() }
}

/// A sentence on where `mode` beat `off`, and where it lost.
pub fn verdict(sweeps: &[Sweep], summary: &Summary, mode: &str) -> String {
    let list = |winning: bool| {
        let best = |sweep: &Sweep| {
            let gains =
                sweep.points.iter().filter_map(|(name, case)| Some((gain(summary, *case, mode)?, name)));
            let factors = gains.map(|(gain, name)| (if winning { gain } else { gain.recip() }, name));
            let (factor, name) =
                factors.filter(|&(factor, _)| factor > 1.0).max_by(|a, b| a.0.total_cmp(&b.0))?;
            Some(format!("{} ({}× at {name})", in_sentence(sweep.title), Spread::digits(factor)))
        };
        let found: Vec<String> = sweeps.iter().filter_map(best).collect();
        if found.is_empty() { "nowhere by a clear margin".into() } else { format!("on {}", found.join(", ")) }
    };
    format!("Against off, {mode} won {}; it lost {}.", list(true), list(false))
}
