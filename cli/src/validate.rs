//! `amlink validate`.

use std::path::PathBuf;

use amlink_am::{Offload, Transport};
use amlink_benches::{Case, Metric, Prediction, Spread, Trial, checks, is_replayed, measured_ns, predict};
use amlink_engine::job::notation::show_size;
use amlink_logp::{Machine, Profile, Schedule};
use amlink_offload::allowed_cores;

use crate::failure::{Failure, Result, check_writable, print, save};
use crate::page::chart::{Chart, exact, legend};
use crate::page::{Page, Section};
use crate::runner::{Runner, print_json};
use crate::settings::Flags;
use crate::table::Table;

const MODES: [Offload; 2] = [Offload::Off, Offload::Auto];
/// Modes differ if one takes this many times as long as the other.
const DIFFERENT: f64 = 1.25;

#[derive(clap::Args)]
pub struct Args {
    /// The page to write
    #[arg(long, value_name = "FILE.html", default_value = "amlink-validation.html")]
    out: PathBuf,
    /// Use this machine file, and do not calibrate
    #[arg(long, value_name = "FILE.toml")]
    machine: Option<PathBuf>,
    /// Runs of each case, and samples of each parameter
    #[arg(long, value_name = "R", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    repeat: u16,
    /// Print a line of JSON for each case, and one for all
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Flags,
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    Spread::of(values).map_or(0.0, |spread| spread.median)
}

fn name(case: &Case) -> String {
    let detail = match case {
        _ if is_replayed(case) => "replayed".into(),
        Case { slice_us: slice @ 1.., .. } => format!("a poll each {slice} µs"),
        Case { handler_ns: cost @ 1.., .. } => format!("a handler of {cost} ns"),
        _ => show_size(case.bytes),
    };
    format!("{}, {} ranks, {detail}", case.bench.name(), case.ranks)
}

/// Predicts a case in both modes, and only then measures it.
fn check(
    runner: &Runner,
    machine: &Machine,
    transport: Transport,
    case: Case,
    repeat: usize,
) -> Result<[Prediction; 2]> {
    let case = runner.fit(Trial { case, offload: Offload::Off, transport })?.case;
    let trial = |offload| Trial { case, offload, transport };
    let replay = || {
        let folder = tempfile::tempdir()
            .map_err(|error| Failure::new(format!("cannot make a folder for a profile: {error}")))?;
        runner.try_out(trial(Offload::Off), Some(folder.path()))?;
        Ok::<_, Failure>(Schedule::from_goal(&Profile::read(folder.path())?.to_goal())?)
    };
    // A profile is a measurement too, so it is repeated as they are.
    let replays =
        (0..if is_replayed(&case) { repeat } else { 1 }).map(|_| is_replayed(&case).then(replay).transpose());
    let (mut predicted, mut measured) = ([vec![], vec![]], [vec![], vec![]]);
    for replay in replays {
        let replay = replay?;
        for (times, mode) in predicted.iter_mut().zip(MODES) {
            times.push(predict(
                &case,
                mode,
                machine.parameters(transport, mode)?,
                allowed_cores().len(),
                replay.as_ref(),
            )?);
        }
    }
    for _ in 0..repeat {
        for (times, mode) in measured.iter_mut().zip(MODES) {
            times.extend(runner.try_out(trial(mode), None)?.as_ref().map(measured_ns));
        }
    }
    let (predicted, measured) = (predicted.map(median), measured.map(median));
    Ok([0, 1].map(|mode| Prediction {
        case,
        offload: MODES[mode].to_string(),
        predicted_ns: predicted[mode],
        measured_ns: measured[mode],
        error: (predicted[mode] - measured[mode]).abs() / measured[mode],
    }))
}

/// Whether the model names the faster mode, if the two differ.
fn is_right([off, auto]: &[Prediction; 2]) -> Option<bool> {
    let differ = off.measured_ns.max(auto.measured_ns) > DIFFERENT * off.measured_ns.min(auto.measured_ns);
    differ.then_some((off.measured_ns < auto.measured_ns) == (off.predicted_ns < auto.predicted_ns))
}

fn table(pairs: &[[Prediction; 2]]) -> Table {
    let mut table = Table::new(["", "case", "offload", "predicted", "measured", "error", "winner"]);
    for (number, pair) in (1..).zip(pairs) {
        for one in pair {
            let [predicted, measured] =
                [one.predicted_ns, one.measured_ns].map(|time| Spread::show_one(time, Metric::MeanNs));
            let winner =
                is_right(pair).map_or("", |is_right| if is_right { "right" } else { "WRONG" }).into();
            let error = format!("{:.0}%", 100.0 * one.error);
            table.push([
                format!("{number}"),
                name(&one.case),
                one.offload.clone(),
                predicted,
                measured,
                error,
                winner,
            ]);
        }
    }
    table
}

fn page(pairs: &[[Prediction; 2]], findings: Vec<String>) -> Result<String> {
    let chart = |(mode, caption): (usize, &str)| {
        let line = |time: fn(&Prediction) -> f64| pairs.iter().map(|pair| exact(time(&pair[mode]))).collect();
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
        ..Section::new("Every case", "Calibration used none of these. Each measurement is a median.")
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
    let (runner, repeat) = (Runner::new(args.flags)?, usize::from(args.repeat));
    if runner.launched_ranks().is_some() {
        return Err(Failure::usage("`validate` starts its own ranks, so it cannot run under a launcher"));
    }
    check_writable(&args.out)?;
    let transport = if runner.transport()? == Transport::Tcp { Transport::Tcp } else { Transport::Shm };
    let machine = match &args.machine {
        Some(path) => Machine::read(path)?,
        None => crate::calibrate::measure(&runner, &[transport], repeat)?,
    };
    let (cases, mut pairs) = (checks(transport), Vec::new());
    let bar = runner.bar(cases.len());
    for case in cases {
        bar.set_message(name(&case));
        pairs.push(check(&runner, &machine, transport, case, repeat)?);
        bar.inc(1);
    }
    bar.finish_and_clear();
    let errors = || pairs.iter().flatten().map(|one| one.error);
    let (median_error, max_error, cases) = (median(errors()), errors().fold(0.0, f64::max), errors().count());
    let winners: Vec<bool> = pairs.iter().filter_map(is_right).collect();
    let (right, contests) = (winners.iter().filter(|&&is_right| is_right).count(), winners.len());
    let findings = vec![
        format!(
            "Over {cases} cases, the median error is {:.0}% and the greatest {:.0}%.",
            100.0 * median_error,
            100.0 * max_error
        ),
        format!(
            "The modes differ by more than 25% in {contests} pairs, and the model names the winner in {right}."
        ),
    ];
    save(&args.out, &page(&pairs, findings.clone())?)?;
    if !args.json {
        return print(format_args!(
            "{}\n{}\nWrote {}",
            table(&pairs),
            findings.join("\n"),
            args.out.display()
        ));
    }
    pairs.iter().flatten().try_for_each(print_json)?;
    print_json(&serde_json::json!({
        "format": 1, "median_error": median_error, "max_error": max_error, "cases": cases, "winners": contests, "right_winners": right,
    }))
}
