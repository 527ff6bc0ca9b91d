//! `amlink report`.

mod perfetto;
mod pictures;

use std::collections::BTreeMap;
use std::path::PathBuf;

use amlink_benches::{Metric, Spread};
use amlink_logp::Profile;
use amlink_profile::files::{HandlerTimes, SourceLine, Summary};

use crate::failure::{Result, plain, print, save};
use crate::page::{Page, Section};
use crate::table::Table;

#[derive(clap::Args)]
pub struct Args {
    /// The folder of `--profile`. The page, the trace and the schedule are written into it
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The source lines to print. The page has them all
    #[arg(long, value_name = "N", default_value_t = 15)]
    lines: usize,
}

fn summaries(profile: &Profile) -> impl Iterator<Item = &Summary> {
    profile.ranks.iter().flatten().map(|(summary, _)| summary)
}

pub fn time(nanoseconds: u64) -> String {
    Spread::show_one(nanoseconds as f64, Metric::MeanNs)
}

fn bytes(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

fn add(sum: &mut [u64; 2], more: [u64; 2]) {
    *sum = [0, 1].map(|which| sum[which].saturating_add(more[which]));
}

/// Summed over the ranks. The lines that waited longest come first, and then those that made the most remote operations.
pub fn merged_lines(profile: &Profile) -> Vec<(&str, SourceLine)> {
    let mut merged = BTreeMap::<&str, SourceLine>::new();
    for line in summaries(profile).flat_map(|summary| &summary.lines) {
        let sum = merged.entry(&line.place).or_default();
        [(&mut sum.local, line.local), (&mut sum.remote, line.remote), (&mut sum.waits, line.waits)]
            .into_iter()
            .for_each(|(sum, more)| add(sum, more));
    }
    let mut merged = Vec::from_iter(merged);
    merged.sort_by_key(|(_, line)| std::cmp::Reverse((line.waits[1], line.remote, line.local)));
    merged
}

fn lines(profile: &Profile, most: usize) -> Table {
    let all = summaries(profile).map(|summary| summary.elapsed_ns as f64).sum::<f64>().max(1.0);
    let mut table = Table::new(["waited", "share", "waits", "remote", "bytes", "local", "bytes", "line"]);
    for (place, SourceLine { local, remote, waits, .. }) in merged_lines(profile).into_iter().take(most) {
        let share = format!("{:.1}%", 100.0 * waits[1] as f64 / all);
        let [remote, local] = [remote, local].map(|[count, size]| [count.to_string(), bytes(size)]);
        table.push(
            [time(waits[1]), share, waits[0].to_string()]
                .into_iter()
                .chain(remote)
                .chain(local)
                .chain([plain(place)]),
        );
    }
    table
}

pub fn sum(all: &[&HandlerTimes], of: fn(&HandlerTimes) -> u64) -> u64 {
    all.iter().map(|one| of(one)).fold(0, u64::saturating_add)
}

/// The greatest median and the greatest 99th percentile of any rank.
pub fn worst(all: &[&HandlerTimes], of: fn(&HandlerTimes) -> Option<[u64; 3]>) -> Option<[u64; 2]> {
    let greatest = |quantile: usize| all.iter().filter_map(|one| Some(of(one)?[quantile])).max();
    Some([greatest(0)?, greatest(1)?])
}

/// Each handler with its times at each rank. The one that took longest comes first.
pub fn merged_handlers(profile: &Profile) -> Vec<(&str, Vec<&HandlerTimes>)> {
    let mut merged = BTreeMap::<&str, Vec<&HandlerTimes>>::new();
    summaries(profile)
        .flat_map(|summary| &summary.handlers)
        .for_each(|one| merged.entry(&one.name).or_default().push(one));
    let mut merged = Vec::from_iter(merged);
    merged.sort_by_key(|(_, all)| std::cmp::Reverse(sum(all, |one| one.total_ns)));
    merged
}

fn handlers(profile: &Profile) -> Table {
    let mut table = Table::new([
        "time",
        "by ranks",
        "by co-processors",
        "each, p50",
        "p99",
        "queued, p50",
        "p99",
        "handler",
    ]);
    for (name, all) in merged_handlers(profile) {
        let worst = |of| worst(&all, of).map(|times| times.map(time)).unwrap_or_default();
        let runs = [sum(&all, |one| one.runs_by_rank), sum(&all, |one| one.runs_by_coprocessor)]
            .map(|runs| runs.to_string());
        let times = [worst(|one| Some(one.time_ns)), worst(|one| one.delay_ns)].concat();
        table.push(
            [time(sum(&all, |one| one.total_ns))].into_iter().chain(runs).chain(times).chain([plain(name)]),
        );
    }
    table
}

pub fn main(args: Args) -> Result {
    const LINES: &str = "Summed over the ranks. The share is of all their time.";
    const HANDLERS: &str = "Runs by each kind of thread. Percentiles are those of the worst rank.";
    let profile = Profile::read(&args.folder)?;
    let (longest, mode) = summaries(&profile)
        .map(|summary| (summary.elapsed_ns, plain(&summary.offload)))
        .max()
        .unwrap_or_default();
    let findings = [
        vec![format!("{} ranks ran for {} with offload {mode}.", profile.ranks.len(), time(longest))],
        profile.gaps(),
    ]
    .concat();
    let sections = vec![
        Section { table: Some(lines(&profile, usize::MAX)), ..Section::new("Source lines", LINES) },
        Section { table: Some(handlers(&profile)), ..Section::new("Handlers", HANDLERS) },
        pictures::matrix(&profile),
        pictures::timeline(&profile),
    ];
    let page = Page { title: "A profile".into(), findings: findings.clone(), sections, ..Page::default() };
    let files = [
        ("report.html", page.render()?),
        ("trace.json", perfetto::trace(&profile)),
        ("schedule.goal", profile.to_goal()),
    ];
    files.iter().try_for_each(|(name, text)| save(&args.folder.join(name), text))?;
    let (findings, lines, handlers) = (findings.join("\n"), lines(&profile, args.lines), handlers(&profile));
    print(format_args!("{findings}\n\n{LINES}\n{lines}\n{HANDLERS}\n{handlers}"))?;
    print(format_args!(
        "Wrote report.html, trace.json (for Perfetto) and schedule.goal in {}",
        args.folder.display()
    ))
}
