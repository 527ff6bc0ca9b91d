//! `amlink validate`.

mod check;

use std::path::PathBuf;

use amlink_am::{Rules, Transport};
use amlink_benches::{Case, Metric, Spread, checks, is_replayed};
use amlink_engine::job::notation::show_size;
use amlink_logp::Machine;
use check::{Check, Checker, Source};

use crate::calibrate::Sampler;
use crate::failure::{Failure, Result, check_writable, print, save};
use crate::page::chart::{Chart, exact, legend};
use crate::page::{Page, Section};
use crate::runner::{Runner, print_json};
use crate::settings::Flags;
use crate::table::Table;

/// Modes differ if one takes this many times as long as the other.
const DIFFERENT: f64 = 1.15;

#[derive(clap::Args)]
pub struct Args {
    /// The page to write
    #[arg(long, value_name = "FILE.html", default_value = "amlink-validation.html")]
    out: PathBuf,
    /// Use this machine file [default: calibrate anew before each run]
    #[arg(long, value_name = "FILE.toml")]
    machine: Option<PathBuf>,
    /// Runs of each case
    #[arg(long, value_name = "R", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    repeat: u16,
    /// Check only the cases of these workloads, such as pingpong,bfs
    #[arg(long, value_name = "WORKLOADS", value_delimiter = ',')]
    only: Vec<String>,
    /// Print a line of JSON for each case, and one for all
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Flags,
}

/// The last line of `--json`.
#[derive(serde::Serialize)]
struct Totals {
    format: u32,
    median_error: f64,
    max_error: f64,
    cases: usize,
    winners: usize,
    right_winners: usize,
    applications_median_error: f64,
    median_drift: f64,
    max_drift: f64,
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    Spread::of(values).map_or(0.0, |spread| spread.median)
}

fn percent(fraction: f64) -> String {
    format!("{:.0}%", 100.0 * fraction)
}

fn name(case: &Case, rules: &str) -> String {
    let detail = match case {
        _ if is_replayed(case) => "replayed".into(),
        Case { slice_us: slice @ 1.., .. } => format!("a poll each {slice} µs"),
        Case { handler_ns: cost @ 1.., .. } => format!("a handler of {cost} ns"),
        _ if rules == Rules::Mpich.to_string() => format!("{} by messages", show_size(case.bytes)),
        _ => show_size(case.bytes),
    };
    format!("{}, {} ranks, {detail}", case.bench.name(), case.ranks)
}

/// Whether the model names the faster mode, if the two differ.
fn is_right([off, auto]: &[Check; 2]) -> Option<bool> {
    let differ = auto.over_off.max(1.0 / auto.over_off) > DIFFERENT;
    differ.then_some((auto.over_off > 1.0) == (off.predicted_ns < auto.predicted_ns))
}

impl Totals {
    fn of(pairs: &[[Check; 2]]) -> Self {
        let (all, winners) = (|| pairs.iter().flatten(), Vec::from_iter(pairs.iter().filter_map(is_right)));
        Self {
            format: 1,
            median_error: median(all().map(|one| one.error)),
            max_error: all().map(|one| one.error).fold(0.0, f64::max),
            cases: all().count(),
            winners: winners.len(),
            right_winners: winners.iter().filter(|&&is_right| is_right).count(),
            applications_median_error: median(
                all().filter(|one| is_replayed(&one.case)).map(|one| one.error),
            ),
            median_drift: median(all().map(|one| one.drift)),
            max_drift: all().map(|one| one.drift).fold(0.0, f64::max),
        }
    }

    fn findings(&self, has_applications: bool) -> Vec<String> {
        let Self { cases, winners, right_winners, .. } = self;
        let [error, most, applications, drift, most_drift] = [
            self.median_error,
            self.max_error,
            self.applications_median_error,
            self.median_drift,
            self.max_drift,
        ]
        .map(percent);
        let findings = [
            Some(format!("Over {cases} cases, the median error is {error} and the greatest {most}.")),
            has_applications.then(|| format!("Over the applications, the median error is {applications}.")),
            Some(format!(
                "The machine's drift, which is the error of an earlier measurement, has a median of {drift} and is at most {most_drift}."
            )),
            Some(format!(
                "The modes differ by more than 15% in {winners} pairs, and the model names the winner in {right_winners}."
            )),
        ];
        findings.into_iter().flatten().collect()
    }
}

fn table(pairs: &[[Check; 2]]) -> Table {
    let mut table =
        Table::new(["", "case", "offload", "predicted", "measured", "error", "drift", "profiled", "winner"]);
    for (number, pair) in (1..).zip(pairs) {
        for one in pair {
            let times =
                [one.predicted_ns, one.measured_ns].map(|time| Spread::show_one(time, Metric::MeanNs));
            let profiled = one.profiled.map(|ratio| format!("{ratio:.2}×")).unwrap_or_default();
            let winner =
                is_right(pair).map_or("", |is_right| if is_right { "right" } else { "WRONG" }).into();
            let names = [format!("{number}"), name(&one.case, &one.rules), one.offload.clone()];
            table.push(names.into_iter().chain(times).chain([
                percent(one.error),
                percent(one.drift),
                profiled,
                winner,
            ]));
        }
    }
    table
}

fn page(pairs: &[[Check; 2]], findings: Vec<String>) -> Result<String> {
    const TEXT: &str = "Calibration used none of these. Times are medians, and an error is that of the median ratio of a \
        prediction to the measurement after it. A program is replayed in both modes from one profile with offload auto.";
    let chart = |(mode, caption): (usize, &str)| {
        let line = |time: fn(&Check) -> f64| pairs.iter().map(|pair| exact(time(&pair[mode]))).collect();
        let (points, series) = (
            (1..=pairs.len()).map(|number| number.to_string()).collect(),
            vec![line(|one| one.measured_ns), line(|one| one.predicted_ns)],
        );
        Chart { caption, metric: Metric::MeanNs, axis: "case", points, series }.draw()
    };
    let section = Section {
        legend: legend(&["measured", "predicted"]),
        pictures: ["offload off", "offload auto"]
            .into_iter()
            .enumerate()
            .map(chart)
            .collect::<Result<_>>()?,
        table: Some(table(pairs)),
        ..Section::new("Every case", TEXT)
    };
    Page {
        title: "The model against measurements".into(),
        findings,
        sections: vec![section],
        ..Page::default()
    }
    .render()
}

pub fn main(args: Args) -> Result {
    let mut runner = Runner::new(args.flags)?;
    if runner.launched_ranks().is_some() {
        return Err(Failure::usage("`validate` starts its own ranks, so it cannot run under a launcher"));
    }
    check_writable(&args.out)?;
    runner.applications_use_handlers = true;
    let transport = Some(runner.transport()?).filter(|one| one.is_network()).unwrap_or(Transport::Shm);
    let (mut cases, mut pairs) = (checks(transport), Vec::new());
    if let Some(unknown) =
        args.only.iter().find(|&name| cases.iter().all(|(case, _)| case.bench.name() != name))
    {
        return Err(Failure::usage(format!("--only names `{unknown}`, and no case has that workload")));
    }
    cases.retain(|(case, _)| args.only.is_empty() || args.only.iter().any(|name| name == case.bench.name()));
    let source = match &args.machine {
        Some(path) => Source::File(Machine::read(path)?),
        None => Source::Interleaved(Sampler::new(&runner)?),
    };
    let (checker, busy) =
        (Checker { runner: &runner, source, transport, repeat: args.repeat.into() }, runner.warn_if_busy());
    let bar = runner.bar(cases.len());
    for (case, rules) in cases {
        bar.set_message(name(&case, &rules.to_string()));
        pairs.push(checker.check(case, rules)?);
        bar.inc(1);
    }
    bar.finish_and_clear();
    let totals = Totals::of(&pairs);
    let findings = totals.findings(pairs.iter().any(|[one, _]| is_replayed(&one.case)));
    save(&args.out, &page(&pairs, findings.iter().cloned().chain(busy).collect())?)?;
    if !args.json {
        return print(format_args!(
            "{}\n{}\nWrote {}",
            table(&pairs),
            findings.join("\n"),
            args.out.display()
        ));
    }
    pairs.iter().flatten().try_for_each(print_json)?;
    print_json(&totals)
}
