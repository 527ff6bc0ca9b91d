//! `amlink bench`.

use crate::failure::{Result, print};
use crate::report;
use crate::runner::Runner;
use crate::settings::{self, Flags};
use crate::table::Table;
use amlink_am::Offload;
use amlink_am::internal::{parse_size, show_size};
use amlink_benches::{Case, Workload};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

#[derive(clap::Args)]
#[command(after_help = "Numbers and --offload take comma-separated lists, and every combination is run.")]
pub struct Args {
    #[arg(value_parser = workloads())]
    workload: Workload,
    /// Ranks [default: 2, or all that a launcher started]
    #[arg(short = 'n', long, value_name = "N", value_delimiter = ',', value_parser = settings::ranks)]
    ranks: Vec<usize>,
    /// The size of a message, such as 8 or 1MiB
    #[arg(long, value_name = "B", value_delimiter = ',', value_parser = size)]
    bytes: Vec<usize>,
    /// Messages or accesses for each rank; or bursts, round trips, windows, calls or steps [default: about 0.3 s of them]
    #[arg(long, value_name = "C", value_delimiter = ',', value_parser = number)]
    count: Vec<u64>,
    /// Microseconds that the target computes between polls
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
    #[command(flatten)]
    flags: Flags,
}

fn workloads() -> impl TypedValueParser<Value = Workload> {
    let named = |workload: &Workload| PossibleValue::new(workload.name()).help(workload.describe().1);
    let find =
        |name: String| *Workload::ALL.iter().find(|workload| workload.name() == name).expect("it is listed");
    PossibleValuesParser::new(Workload::ALL.iter().map(named)).map(find)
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

pub fn main(args: Args) -> Result {
    let (runner, bench) = (Runner::new(args.flags.clone())?, args.workload);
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
        _ => args.offload,
    };
    let summary = runner.sweep(&cases, &modes, args.repeat.into(), args.json)?;
    if args.json || !runner.speaks() {
        return Ok(());
    }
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
    print(report::placement(&summary).to_string().trim_end())
}
