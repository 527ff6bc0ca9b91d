//! What changed between two profiles.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::totals::{Handler, Line, Region, Totals};
use super::{describe, time};
use crate::failure::plain;
use crate::table::Table;

/// A line, a handler or a region in each profile. Where one lacks it, its counts are zero.
#[derive(Serialize)]
pub struct Change<T> {
    pub name: String,
    pub before: T,
    pub after: T,
}

#[derive(Serialize)]
pub struct Changes {
    format: u32,
    elapsed_ns: [u64; 2],
    /// In each list, those whose time changed most come first.
    pub regions: Vec<Change<Region>>,
    pub lines: Vec<Change<Line>>,
    pub handlers: Vec<Change<Handler>>,
    warnings: Vec<String>,
    #[serde(skip)]
    runs: [String; 2],
    /// How many lines are shown.
    #[serde(skip)]
    pub rows: usize,
}

fn pair<T: Clone + Default>(lists: [&[T]; 2], name: fn(&T) -> &str, time: fn(&T) -> u64) -> Vec<Change<T>> {
    let mut merged = BTreeMap::<&str, [T; 2]>::new();
    for (side, list) in lists.into_iter().enumerate() {
        list.iter().for_each(|one| merged.entry(name(one)).or_default()[side] = one.clone());
    }
    let change = |(name, [before, after]): (&str, [T; 2])| Change { name: name.into(), before, after };
    let mut changes = Vec::from_iter(merged.into_iter().map(change));
    changes.sort_by_key(|change| std::cmp::Reverse(time(&change.before).abs_diff(time(&change.after))));
    changes
}

/// Two times, and their difference in words.
pub fn times(before: u64, after: u64) -> [String; 3] {
    let change = format!("{} {}", time(before.abs_diff(after)), if after < before { "less" } else { "more" });
    [time(before), time(after), if before == after { "none".into() } else { change }]
}

impl Changes {
    pub fn between(both @ [before, after]: [&Totals; 2]) -> Self {
        let warnings = ["A", "B"].into_iter().zip(both).flat_map(|(name, totals)| {
            totals.warnings.iter().map(move |warning| format!("{name}: {warning}"))
        });
        Self {
            format: 1,
            elapsed_ns: [before.elapsed_ns, after.elapsed_ns],
            regions: pair(
                [&before.regions, &after.regions],
                |region| &region.name,
                |region| region.elapsed_ns,
            ),
            lines: pair([&before.lines, &after.lines], |line| &line.place, |line| line.waited_ns),
            handlers: pair(
                [&before.handlers, &after.handlers],
                |handler| &handler.name,
                |handler| handler.total_ns,
            ),
            warnings: warnings.collect(),
            runs: both.map(describe),
            rows: usize::MAX,
        }
    }
}

impl fmt::Display for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([first, second], [before, after]) = (&self.runs, self.elapsed_ns);
        writeln!(f, "A: {first}\nB: {second}")?;
        self.warnings.iter().try_for_each(|warning| writeln!(f, "{warning}"))?;

        let mut regions = Table::new(["A", "B", "change", "region"]);
        for Change { name, before, after } in &self.regions {
            regions.push(times(before.elapsed_ns, after.elapsed_ns).into_iter().chain([plain(name)]));
        }
        regions.push(times(before, after).into_iter().chain([super::label(None)]));
        write!(f, "\nThe time of the slowest rank.\n{regions}")?;

        let mut lines = Table::new(["A", "B", "change", "waits in A", "in B", "remote in A", "in B", "line"]);
        for Change { name, before, after } in self.lines.iter().take(self.rows) {
            let counts = [before.waits, after.waits, before.remote_operations, after.remote_operations]
                .map(|count| count.to_string());
            lines.push(
                times(before.waited_ns, after.waited_ns).into_iter().chain(counts).chain([plain(name)]),
            );
        }
        write!(f, "\nWaiting at each line, summed over the ranks.\n{lines}")?;

        let mut handlers = Table::new(["A", "B", "change", "runs in A", "in B", "handler"]);
        for Change { name, before, after } in self.handlers.iter().take(self.rows) {
            let runs = [before, after].map(|handler| handler.runs().to_string());
            handlers
                .push(times(before.total_ns, after.total_ns).into_iter().chain(runs).chain([plain(name)]));
        }
        write!(f, "\nThe time in each handler, summed over the ranks.\n{}", handlers.to_string().trim_end())
    }
}
