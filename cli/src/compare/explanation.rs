//! Why the modes differ, from one profiled run in each.

use std::collections::BTreeMap;
use std::fmt;

use amlink_profile::files::HandlerTimes;

use super::findings::{label, ranks};
use super::program::Run;
use super::study::samples;
use crate::failure::plain;
use crate::page::Section;
use crate::profile::{merged_handlers, merged_lines, sum, time, worst};
use crate::table::Table;

/// The rows of each table. Those that changed most come first.
const ROWS: usize = 8;
/// The profiler cannot see a C program's lines, so it names these sources of the library's instead.
const LIBRARY_SOURCES: [&str; 3] = ["mpi-c/src/", "mpi/src/", "am/src/"];

pub struct Explanation {
    pub sentences: Vec<String>,
    /// Each with its title and what it shows.
    tables: Vec<(&'static str, String, Table)>,
}

/// Places with the nanoseconds that a rank waited there in each mode, by the size of the change.
fn changes(waits: [Vec<(String, u64)>; 2], ranks: usize) -> Vec<(String, [u64; 2])> {
    let mut merged = BTreeMap::<String, [u64; 2]>::new();
    for (mode, waits) in waits.into_iter().enumerate() {
        waits
            .into_iter()
            .for_each(|(place, waited)| merged.entry(place).or_default()[mode] += waited / ranks as u64);
    }
    let mut changes = Vec::from_iter(merged.into_iter().filter(|(_, waits)| *waits != [0; 2]));
    changes.sort_by_key(|(_, [off, auto])| std::cmp::Reverse(off.abs_diff(*auto)));
    changes.truncate(ROWS);
    changes
}

fn waits(kind: &str, changes: &[(String, [u64; 2])]) -> Table {
    let mut table = Table::new(["off", "auto", "change", kind]);
    for (place, [off, auto]) in changes {
        let change = format!("{} {}", time(off.abs_diff(*auto)), if auto < off { "less" } else { "more" });
        table.push([time(*off), time(*auto), change, place.clone()]);
    }
    table
}

fn percent(part: u64, all: u64) -> String {
    format!("{:.0}%", 100.0 * part as f64 / all.max(1) as f64)
}

impl Explanation {
    /// `None` if a run left no profile.
    pub fn of(runs: &[Run; 2]) -> Option<Self> {
        let profiles = [runs[0].profile.as_ref()?, runs[1].profile.as_ref()?];
        let (count, mut sentences, mut tables) = (profiles[1].ranks.len(), Vec::new(), Vec::new());
        let source = format!("in one profiled run on {} in each mode", ranks(count));

        let by_region = runs.each_ref().map(|run| {
            let waited = |(region, sample): (Option<String>, super::study::Sample)| {
                (label(region.as_deref()), sample.ranks.values().map(|totals| totals.waited_ns).sum())
            };
            samples(run).into_iter().map(waited).collect()
        });
        let by_line = profiles.map(|profile| {
            let own = merged_lines(profile)
                .into_iter()
                .filter(|(place, _)| !LIBRARY_SOURCES.iter().any(|source| place.starts_with(source)));
            own.map(|(place, line)| (plain(place), line.waits[1])).collect()
        });
        let (by_region, by_line) = (changes(by_region, count), changes(by_line, count));
        let (title, kind, changes) = match by_line.is_empty() {
            true => ("Waiting, by region", "region", by_region),
            false => ("Waiting, by source line", "line", by_line),
        };
        if let Some((place, [off, auto])) =
            changes.iter().find(|(place, _)| changes.len() == 1 || *place != label(None))
        {
            let (off, auto) = (time(*off), time(*auto));
            sentences
                .push(format!("Waiting changed most at {place}: from {off} with off to {auto} with auto."));
            tables.push((
                title,
                format!("The time that the average rank waited, {source}."),
                waits(kind, &changes),
            ));
        }

        let [off, auto] = profiles.map(merged_handlers);
        let by_coprocessors = |all: &[&HandlerTimes]| sum(all, |one| one.runs_by_coprocessor);
        let mut table = Table::new(["runs", "by co-processors", "queued with off", "with auto", "handler"]);
        for (name, all) in auto.iter().take(ROWS) {
            let queued = |all: &[&HandlerTimes]| match worst(all, |one| one.delay_ns) {
                Some([median, tail]) => format!("{}, {}", time(median), time(tail)),
                None => "not timed".into(),
            };
            let before = off.iter().find(|(other, _)| other == name).map_or(&[][..], |(_, all)| all);
            let runs = sum(all, HandlerTimes::runs);
            table.push([
                runs.to_string(),
                percent(by_coprocessors(all), runs),
                queued(before),
                queued(all),
                plain(name),
            ]);
        }
        let everything: Vec<&HandlerTimes> = auto.iter().flat_map(|(_, all)| all).copied().collect();
        if everything.is_empty() {
            sentences.push("No handler ran, so a co-processor had nothing to do.".into());
        } else {
            let share = percent(by_coprocessors(&everything), sum(&everything, HandlerTimes::runs));
            sentences.push(format!("With auto, the co-processors ran {share} of the handlers."));
            let text = "Who ran the handlers with auto, and how long messages queued: the median and the 99th percentile.";
            tables.push(("Handlers", text.into(), table));
        }
        Some(Self { sentences, tables })
    }

    pub fn sections(&self) -> impl Iterator<Item = Section> {
        self.tables
            .iter()
            .map(|(title, text, table)| Section { table: Some(table.clone()), ..Section::new(title, text) })
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tables.iter().try_for_each(|(_, text, table)| writeln!(f, "{text}\n{table}"))?;
        f.write_str(&self.sentences.join("\n"))
    }
}
