//! `amlink report`.

pub mod changes;
mod perfetto;
mod pictures;
mod symbols;
pub mod totals;

use std::path::PathBuf;

use amlink_benches::{Metric, Spread};
use changes::Changes;
use totals::Totals;

use crate::failure::{Result, plain, print, save};
use crate::page::{Page, Section};
use crate::runner::print_json;
use crate::table::Table;

#[derive(clap::Args)]
pub struct Args {
    /// The folder of `--profile`. The page, the trace and the schedule are written into it
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// A second profile. Then only what has changed from the first is shown, and no file is written
    #[arg(value_name = "OTHER")]
    other: Option<PathBuf>,
    /// The source lines to print. The page has them all
    #[arg(long, value_name = "N", default_value_t = 15)]
    lines: usize,
    /// Print one line of JSON, with every source line
    #[arg(long)]
    json: bool,
}

pub fn time(nanoseconds: u64) -> String {
    Spread::show_one(nanoseconds as f64, Metric::MeanNs)
}

fn bytes(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

pub fn ranks(count: usize) -> String {
    format!("{count} rank{}", if count == 1 { "" } else { "s" })
}

pub fn label(region: Option<&str>) -> String {
    region.map_or("(whole run)".into(), plain)
}

fn share(part: u64, all: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / all.max(1) as f64)
}

fn describe(totals: &Totals) -> String {
    let run = format!(
        "{} ran for {} with offload {}.",
        ranks(totals.ranks),
        time(totals.elapsed_ns),
        plain(&totals.offload)
    );
    match totals.overhead_ns {
        0 => run,
        overhead_ns => {
            format!("{run} The profiler took about {} of that.", share(overhead_ns, totals.all_ranks_ns))
        }
    }
}

fn lines(totals: &Totals, most: usize) -> Table {
    let mut table = Table::new(["waited", "share", "waits", "remote", "bytes", "local", "bytes", "line"]);
    for line in totals.lines.iter().take(most) {
        table.push([
            time(line.waited_ns),
            share(line.waited_ns, totals.all_ranks_ns),
            line.waits.to_string(),
            line.remote_operations.to_string(),
            bytes(line.remote_bytes),
            line.local_operations.to_string(),
            bytes(line.local_bytes),
            plain(&line.place),
        ]);
    }
    table
}

fn handlers(totals: &Totals) -> Table {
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
    for handler in &totals.handlers {
        let counts = [
            time(handler.total_ns),
            handler.runs_by_ranks.to_string(),
            handler.runs_by_coprocessors.to_string(),
        ];
        let queued = handler.queued_ns.map(|times| times.map(time)).unwrap_or_default();
        table.push(
            counts.into_iter().chain(handler.each_ns.map(time)).chain(queued).chain([plain(&handler.name)]),
        );
    }
    table
}

fn regions(totals: &Totals) -> Table {
    let mut table = Table::new(["time", "entries", "waiting", "region"]);
    for region in &totals.regions {
        let waiting = share(region.waited_ns / totals.ranks as u64, region.elapsed_ns);
        table.push([time(region.elapsed_ns), region.entries.to_string(), waiting, plain(&region.name)]);
    }
    table
}

/// Each table with its title and its text.
fn tables(totals: &Totals, most_lines: usize) -> impl Iterator<Item = (&'static str, &'static str, Table)> {
    const REGIONS: &str = "The time of the slowest rank, and the share of it that the average rank waited.";
    const LINES: &str = "Summed over the ranks. The share is of all their time.";
    const HANDLERS: &str = "Runs by each kind of thread. Percentiles are those of the worst rank.";
    let regions = (!totals.regions.is_empty()).then(|| ("Regions", REGIONS, regions(totals)));
    regions
        .into_iter()
        .chain([("Source lines", LINES, lines(totals, most_lines)), ("Handlers", HANDLERS, handlers(totals))])
}

pub fn main(args: Args) -> Result {
    let (profile, totals) = totals::read(&args.folder)?;
    if let Some(other) = &args.other {
        let mut changes = Changes::between([&totals, &totals::read(other)?.1]);
        changes.rows = args.lines;
        return if args.json { print_json(&changes) } else { print(changes) };
    }
    let findings = [vec![describe(&totals)], totals.warnings.clone()].concat();
    let sections = tables(&totals, usize::MAX)
        .map(|(title, text, table)| Section { table: Some(table), ..Section::new(title, text) });
    let sections = sections.chain([pictures::matrix(&profile), pictures::timeline(&profile)]).collect();
    let page = Page { title: "A profile".into(), findings: findings.clone(), sections, ..Page::default() };
    let files = [
        ("report.html", page.render()?),
        ("trace.json", perfetto::trace(&profile)),
        ("schedule.goal", profile.to_goal()),
    ];
    files.iter().try_for_each(|(name, text)| save(&args.folder.join(name), text))?;
    if args.json {
        return print_json(&totals);
    }
    print(format_args!("{}\n", findings.join("\n")))?;
    tables(&totals, args.lines).try_for_each(|(_, text, table)| print(format_args!("{text}\n{table}")))?;
    print(format_args!(
        "Wrote report.html, trace.json (for Perfetto) and schedule.goal in {}",
        args.folder.display()
    ))
}
