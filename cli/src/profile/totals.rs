//! A profile's counts, added up over its ranks. This is also the line that `--json` prints.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use amlink_logp::Profile;
use serde::Serialize;

use super::symbols;
use crate::failure::Result;

#[derive(Clone, Default, Serialize)]
pub struct Line {
    pub place: String,
    pub waits: u64,
    pub waited_ns: u64,
    pub remote_operations: u64,
    pub remote_bytes: u64,
    pub local_operations: u64,
    pub local_bytes: u64,
}

/// Each pair is the greatest median and the greatest 99th percentile of any rank.
#[derive(Clone, Default, Serialize)]
pub struct Handler {
    pub name: String,
    pub runs_by_ranks: u64,
    pub runs_by_coprocessors: u64,
    pub total_ns: u64,
    pub each_ns: [u64; 2],
    pub queued_ns: Option<[u64; 2]>,
}

impl Handler {
    pub fn runs(&self) -> u64 {
        self.runs_by_ranks.saturating_add(self.runs_by_coprocessors)
    }
}

/// The time of its slowest rank, and the waiting of all.
#[derive(Clone, Default, Serialize)]
pub struct Region {
    pub name: String,
    pub entries: u64,
    pub elapsed_ns: u64,
    pub waited_ns: u64,
}

#[derive(Default, Serialize)]
pub struct Totals {
    format: u32,
    pub ranks: usize,
    pub offload: String,
    /// The time of the slowest rank, and that of all ranks together with the profiler's own part of it.
    pub elapsed_ns: u64,
    pub all_ranks_ns: u64,
    pub overhead_ns: u64,
    pub warnings: Vec<String>,
    /// Those that waited longest come first, and then those that made the most remote operations.
    pub lines: Vec<Line>,
    /// Those that took longest come first.
    pub handlers: Vec<Handler>,
    pub regions: Vec<Region>,
}

pub fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

fn worst([median, tail]: [u64; 2], [other_median, other_tail, _]: [u64; 3]) -> [u64; 2] {
    [median.max(other_median), tail.max(other_tail)]
}

/// Reads a profile, with the source lines of a C program.
pub fn read(folder: &Path) -> Result<(Profile, Totals)> {
    let mut profile = Profile::read(folder)?;
    let warnings = [profile.gaps(), symbols::resolve(&mut profile)].concat();
    let mut totals = Totals { format: 1, ranks: profile.ranks.len(), warnings, ..Totals::default() };
    let (mut lines, mut handlers) = (BTreeMap::<&str, Line>::new(), BTreeMap::<&str, Handler>::new());
    let mut regions = BTreeMap::<&str, usize>::new();
    for summary in profile.summaries() {
        (totals.elapsed_ns, totals.offload) =
            (totals.elapsed_ns.max(summary.elapsed_ns), summary.offload.clone());
        add(&mut totals.all_ranks_ns, summary.elapsed_ns);
        add(&mut totals.overhead_ns, summary.run.overhead_ns);
        for line in &summary.lines {
            let Line {
                waits, waited_ns, remote_operations, remote_bytes, local_operations, local_bytes, ..
            } = lines
                .entry(&line.place)
                .or_insert_with(|| Line { place: line.place.clone(), ..Line::default() });
            let sums = [waits, waited_ns, remote_operations, remote_bytes, local_operations, local_bytes];
            sums.into_iter()
                .zip([line.waits, line.remote, line.local].concat())
                .for_each(|(sum, more)| add(sum, more));
        }
        for times in &summary.handlers {
            let sum = handlers
                .entry(&times.name)
                .or_insert_with(|| Handler { name: times.name.clone(), ..Handler::default() });
            add(&mut sum.runs_by_ranks, times.runs_by_rank);
            add(&mut sum.runs_by_coprocessors, times.runs_by_coprocessor);
            add(&mut sum.total_ns, times.total_ns);
            sum.each_ns = worst(sum.each_ns, times.time_ns);
            sum.queued_ns =
                times.delay_ns.map(|delay| worst(sum.queued_ns.unwrap_or_default(), delay)).or(sum.queued_ns);
        }
        for times in &summary.run.regions {
            let place = *regions.entry(&times.name).or_insert(totals.regions.len());
            totals.regions.extend(
                (place == totals.regions.len())
                    .then(|| Region { name: times.name.clone(), ..Region::default() }),
            );
            let sum = &mut totals.regions[place];
            (sum.entries, sum.elapsed_ns) =
                (sum.entries.max(times.entries), sum.elapsed_ns.max(times.elapsed_ns));
            add(&mut sum.waited_ns, times.waited_ns);
        }
    }
    (totals.lines, totals.handlers) = (lines.into_values().collect(), handlers.into_values().collect());
    totals.lines.sort_by_key(|line| Reverse((line.waited_ns, line.remote_operations, line.local_operations)));
    totals.handlers.sort_by_key(|handler| Reverse(handler.total_ns));
    Ok((profile, totals))
}
