//! What `amlink compare` runs when it is given no program, and what it concludes.

use crate::{Case, Spread, Summary, Verdict, Workload};
use amlink_am::Transport;

/// Each run lasts about this long, which keeps the whole comparison under a minute.
const RUN_MS: u64 = 40;

/// Cases that are shown together.
#[derive(Clone, Debug)]
pub struct Sweep {
    /// A heading.
    pub title: String,
    /// What varies.
    pub axis: &'static str,
    /// Each point's name and case.
    pub points: Vec<(String, Case)>,
}

impl Sweep {
    fn new<T: Copy>(
        title: &str,
        axis: &'static str,
        values: &[T],
        point: impl Fn(T) -> (String, Case),
    ) -> Self {
        Self { title: title.into(), axis, points: values.iter().map(|&value| point(value)).collect() }
    }

    /// The workload of all its points, if they have the same.
    pub fn workload(&self) -> Option<Workload> {
        let first = self.points.first()?.1.bench;
        self.points.iter().all(|(_, case)| case.bench == first).then_some(first)
    }
}

fn applications(ranks: usize) -> Vec<Sweep> {
    use Workload::*;
    let whole = |bench: Workload| (bench.name().into(), Case { ranks, ..Case::new(bench) });
    let tasks = |title, bench, lengths: &[u64]| {
        let point = |slice_us| (format!("{slice_us} µs"), Case { ranks, slice_us, ..Case::new(bench) });
        Sweep::new(title, "mean length of a task", lengths, point)
    };
    vec![
        Sweep::new(
            "Applications",
            "application",
            &[Wordcount, Transpose, Triangles, Bfs, Randperm, Cg, Ptrans],
            whole,
        ),
        tasks("Tasks from a shared counter", Fock, &[10, 100, 1000]),
        tasks("Work stealing", Steal, &[10, 100, 1000]),
        tasks("Calling a neighbour between tasks", Neighbour, &[10, 100, 1000]),
    ]
}

fn microbenchmarks(sizes: &[usize], transport: Transport) -> Vec<Sweep> {
    use Workload::*;
    let sized = |bench| {
        move |bytes: usize| {
            let power = (bytes.trailing_zeros() / 10) as usize;
            (
                format!("{} {}", bytes >> (10 * power), ["B", "KiB", "MiB"][power]),
                Case { bytes, ..Case::new(bench) },
            )
        }
    };
    let sliced = |bench| move |slice_us| (format!("{slice_us} µs"), Case { slice_us, ..Case::new(bench) });
    let senders = |ranks| {
        let case = Case { ranks, ..Case::new(Fanin) };
        (case.senders(), case)
    };
    let costly = |handler_ns| (format!("{handler_ns} ns"), Case { handler_ns, ..Case::new(Fanin) });
    let mut sweeps = vec![
        Sweep::new("Many-to-one", "senders", sizes, senders),
        Sweep::new("Many-to-one by size", "message size", &[64, 1 << 10], sized(Fanin)),
        Sweep::new("Many-to-one by handler cost", "handler cost", &[100, 1000], costly),
        Sweep::new("Many-to-one to a busy rank", "compute slice", &[100, 1000], sliced(Fanin)),
        Sweep::new("Latency", "message size", &[8, 1 << 10, 64 << 10], sized(Pingpong)),
        Sweep::new("Bandwidth", "message size", &[4 << 10, 64 << 10, 1 << 20], sized(Stream)),
        Sweep::new("Round trip to a busy rank", "compute slice", &[10, 100, 1000, 3000], sliced(Busy)),
        Sweep::new("Transfer to a busy rank", "message size", &[64 << 10, 1 << 20], sized(Overlap)),
        Sweep::new("EM3D with uneven work", "ranks", &sizes[..sizes.len().min(2)], |ranks| {
            (format!("{ranks} ranks"), Case { ranks, ..Case::new(Em3d) })
        }),
    ];
    if transport.is_network() {
        sweeps.insert(4, Sweep::new("Sender's time for each send", "message size", &[8, 256], sized(Burst)));
    }
    sweeps
}

/// The applications on `application_ranks`, and then the micro-benchmarks, with many-to-one on jobs of these `sizes`.
pub fn sweeps(application_ranks: usize, sizes: &[usize], transport: Transport) -> Vec<Sweep> {
    let mut sweeps = [applications(application_ranks), microbenchmarks(sizes, transport)].concat();
    for (_, case) in sweeps.iter_mut().flat_map(|sweep| &mut sweep.points) {
        *case = case.lasting(RUN_MS, transport);
    }
    sweeps
}

/// A title without its capital, unless it starts with an acronym.
fn in_sentence(title: &str) -> String {
    let (first, rest) = title.split_at(1);
    if rest.starts_with(char::is_uppercase) { title.into() } else { first.to_lowercase() + rest }
}

/// A sentence on where `mode` beat `off`, and where it lost. Each sweep is named once, with its largest factor.
pub fn verdict(sweeps: &[Sweep], summary: &Summary, mode: &str) -> String {
    let list = |wanted: Verdict| {
        let largest = |sweep: &Sweep| {
            let ratios =
                sweep.points.iter().filter_map(|(name, case)| Some((summary.ratio(*case, mode)?, name)));
            let clear = ratios.filter(|(ratio, _)| ratio.verdict() == wanted);
            let factors = clear.map(|(ratio, name)| (ratio.ratio.max(ratio.ratio.recip()), name));
            let (factor, name) = factors.max_by(|a, b| a.0.total_cmp(&b.0))?;
            Some(format!("{} ({}× at {name})", in_sentence(&sweep.title), Spread::digits(factor)))
        };
        let found: Vec<String> = sweeps.iter().filter_map(largest).collect();
        if found.is_empty() { "nowhere by a clear margin".into() } else { format!("on {}", found.join(", ")) }
    };
    format!("Against off, {mode} won {}; it lost {}.", list(Verdict::Offload), list(Verdict::NoOffload))
}
