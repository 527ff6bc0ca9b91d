//! `amlink bench`.

use std::ffi::OsStr;
use std::path::PathBuf;

use amlink_am::Offload;
use amlink_benches::{Case, Sweep, Workload};
use amlink_engine::job::notation::{parse_size, show_size};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

use crate::failure::{Failure, Result, check_writable, print, save};
use crate::report::Report;
use crate::runner::Runner;
use crate::settings::Flags;
use crate::table::Table;
use crate::{csv, report, settings};

#[derive(clap::Args)]
#[command(after_help = "Numbers and --offload take comma-separated lists, and every combination is run.")]
pub struct Args {
    #[arg(value_parser = workloads())]
    workload: Workload,
    /// Ranks, the receiver among them [default: 2, or all that a launcher started]
    #[arg(short = 'n', long, value_name = "N", value_delimiter = ',', value_parser = settings::ranks)]
    ranks: Vec<usize>,
    /// The size of a message, such as 8 or 1MiB
    #[arg(long, alias = "size", value_name = "B", value_delimiter = ',', value_parser = size)]
    bytes: Vec<usize>,
    /// Messages or accesses for each rank; or bursts, round trips, windows, calls or steps [default: about 0.3 s of them]
    #[arg(long, value_name = "C", value_delimiter = ',', value_parser = number)]
    count: Vec<u64>,
    /// Microseconds that the target computes between polls; for an application, the mean length of a task
    #[arg(long, value_name = "U", value_delimiter = ',', value_parser = number)]
    slice_us: Vec<u64>,
    /// Nanoseconds that each handler works
    #[arg(long, value_name = "H", value_delimiter = ',', value_parser = number)]
    handler_ns: Vec<u64>,
    /// Who runs handlers: auto, on or off [default: AMLINK_OFFLOAD, or auto]
    #[arg(long, value_name = "MODE", value_delimiter = ',')]
    offload: Vec<Offload>,
    /// Runs after the warm-up
    #[arg(long, value_name = "R", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    repeat: u16,
    /// Print one line of JSON for each run, and no table
    #[arg(long)]
    json: bool,
    /// Write a page with charts of the sweep, or only the charts if the name ends in .svg
    #[arg(long, value_name = "FILE.html")]
    out: Option<PathBuf>,
    /// Write every run's figures for a spreadsheet
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

fn workloads() -> impl TypedValueParser<Value = Workload> {
    let named = |workload: &Workload| PossibleValue::new(workload.name()).help(workload.describe().1);
    let find =
        |name: String| *Workload::ALL.iter().find(|workload| workload.name() == name).expect("it is listed");
    PossibleValuesParser::new(Workload::ALL.iter().map(named)).map(find)
}

/// For the commands that take a program or a profile, when they are given a workload's name instead.
pub fn refuse_workload(word: &OsStr) -> Result {
    let is_in = |folder: PathBuf| folder.join(word).exists();
    let mut folders =
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect::<Vec<_>>();
    folders.push(".".into());
    match Workload::ALL.iter().map(|workload| workload.name()).find(|&name| word == name) {
        Some(name) if !folders.into_iter().any(is_in) => Err(Failure::usage(format!(
            "there is no file {name}. To compare the modes on that workload, run `amlink bench {name} --offload off,auto --repeat 5`; \
             with `--profile DIR`, that command records a run for `amlink simulate DIR`"
        ))),
        _ => Ok(()),
    }
}

pub fn size(text: &str) -> std::result::Result<usize, &'static str> {
    parse_size(text).ok_or("it takes a size such as 8, 64KiB or 1MiB")
}

fn number(text: &str) -> std::result::Result<u64, &'static str> {
    let value = text.trim().replace('_', "").parse::<f64>().ok();
    let whole = value.filter(|value| value.fract() == 0.0 && (0.0..=1e15).contains(value));
    whole.map(|value| value as u64).ok_or("it takes a whole number such as 1000 or 1e6")
}

/// Every case with every value; or the cases as they are, if there are no values.
fn vary<T: Copy>(cases: Vec<Case>, values: &[T], with: impl Fn(Case, T) -> Case) -> Vec<Case> {
    let varied = cases.iter().flat_map(|&case| values.iter().map(move |&value| (case, value)));
    let varied: Vec<Case> = varied.map(|(case, value)| with(case, value)).collect();
    if varied.is_empty() { cases } else { varied }
}

/// A parameter's name on an axis, its value in a case, and how many values it was given.
type Parameter = (&'static str, fn(&Case) -> String, usize);

/// The first parameter that varies makes the axis, and each combination of the others gets a chart.
fn sweeps(args: &Args, cases: &[Case]) -> Vec<Sweep> {
    let slice = if args.workload.has_tasks() { "mean length of a task" } else { "compute slice" };
    let parameters: [Parameter; 5] = [
        ("ranks", |case| case.ranks.to_string(), args.ranks.len()),
        ("message size", |case| show_size(case.bytes), args.bytes.len()),
        (slice, |case| format!("{} µs", case.slice_us), args.slice_us.len()),
        ("handler cost", |case| format!("{} ns", case.handler_ns), args.handler_ns.len()),
        ("count", |case| case.count.to_string(), args.count.len()),
    ];
    let &(axis, value, _) = parameters.iter().find(|(.., values)| *values > 1).unwrap_or(&parameters[0]);
    let (given, mut sweeps) =
        (parameters.iter().filter(|&&(name, _, values)| values > 0 && name != axis), Vec::<Sweep>::new());
    let counts_senders = axis == "ranks" && args.workload == Workload::Fanin;
    for case in cases {
        let others: String =
            given.clone().map(|(name, value, _)| format!(", {name} {}", value(case))).collect();
        let (axis, name) = if counts_senders { ("senders", case.senders()) } else { (axis, value(case)) };
        let (title, point) = (format!("{}{others}", case.bench.name()), (name, *case));
        match sweeps.iter_mut().find(|sweep| sweep.title == title) {
            Some(sweep) => sweep.points.push(point),
            None => sweeps.push(Sweep { title, axis, points: vec![point] }),
        }
    }
    sweeps
}

pub fn main(args: Args) -> Result {
    let (runner, bench) = (Runner::new(args.flags.clone())?, args.workload);
    if runner.speaks() {
        args.out.iter().chain(&args.csv).try_for_each(|path| check_writable(path))?;
    }
    let ranks = runner.launched_ranks().filter(|_| bench != Workload::Floor).unwrap_or(2);
    let cases =
        vary(vec![Case { ranks, ..Case::new(bench) }], &args.ranks, |case, ranks| Case { ranks, ..case });
    let cases = vary(cases, &args.bytes, |case, bytes| Case { bytes, ..case });
    let cases = vary(cases, &args.slice_us, |case, slice_us| Case { slice_us, ..case });
    let cases = vary(cases, &args.handler_ns, |case, handler_ns| Case { handler_ns, ..case });
    let transport = runner.transport()?;
    let cases = cases.into_iter().map(|case| case.lasting(Case::DEFAULT_MS, transport)).collect();
    let cases = vary(cases, &args.count, |case, count| Case { count, ..case });
    let modes = match bench {
        Workload::Floor => vec![Offload::Off],
        _ if args.offload.is_empty() => vec![args.flags.resolve()?.offload],
        _ => args.offload.clone(),
    };
    let warning = runner.warn_if_busy();
    let summary = runner.sweep(&cases, &modes, args.repeat.into(), args.json)?;
    if !runner.speaks() {
        return Ok(());
    }
    let (sweeps, repeat) = (&sweeps(&args, &cases), args.repeat.into());
    let report = Report { sweeps, modes: &modes, floor: None, summary: &summary, repeat, warning };
    let page = args.out.iter().try_for_each(|path| {
        let is_picture = path.extension().is_some_and(|kind| kind.eq_ignore_ascii_case("svg"));
        save(path, &if is_picture { report.charts() } else { report.page(bench.name()) }?)
    });
    let csv = args.csv.iter().try_for_each(|path| save(path, &csv::of_runs(&summary)?));
    if args.json { Ok(()) } else { print_table(&args, &cases, &report) }.and(page).and(csv)
}

fn print_table(args: &Args, cases: &[Case], report: &Report<'_>) -> Result {
    let (bench, &Report { modes, summary, .. }) = (args.workload, report);
    let parameters = ["ranks", "size", "count", "slice µs", "handler ns", "offload"];
    let mut table =
        Table::new(parameters.into_iter().chain(bench.metrics().iter().map(|metric| metric.label())));
    for (&case, mode) in cases.iter().flat_map(|case| modes.iter().map(move |mode| (case, mode.to_string())))
    {
        let Case { ranks, bytes, count, slice_us, handler_ns, .. } = case;
        let figures = bench
            .metrics()
            .iter()
            .filter_map(|&metric| Some(summary.spread(case, &mode, metric)?.show(metric)));
        let numbers = [count, slice_us, handler_ns].map(|number| number.to_string());
        table.push(
            [ranks.to_string(), show_size(bytes)]
                .into_iter()
                .chain(numbers)
                .chain([mode.clone()])
                .chain(figures),
        );
    }
    print(format_args!(
        "{}: {}. {}\n",
        bench.name(),
        bench.describe().1,
        report::method(args.repeat.into())
    ))?;
    print(table)?;
    print(report::placement(summary).to_string().trim_end())?;
    report.winners().filter(|_| args.repeat > 1).try_for_each(|sentence| print(format_args!("\n{sentence}")))
}
