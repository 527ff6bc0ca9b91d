//! `amlink simulate`.

use std::path::PathBuf;

use amlink_am::Offload;
use amlink_benches::{MODES, Metric, Spread};
use amlink_collective::{Collective, choose};
use amlink_logp::{LogGops, Machine, Outcome, Parameters, Scenario, Schedule};
use serde_json::{Map, Value, json};

use crate::explain::Request;
use crate::failure::{Failure, Result, check_writable, print, save};
use crate::page::chart::{Chart, exact, legend};
use crate::page::{Page, Section};
use crate::runner::print_json;
use crate::settings::Flags;
use crate::table::Table;

/// With more ranks, the table has only the last finish.
const RANKS_SHOWN: usize = 64;
const LETTERS: [&str; 6] = ["L", "o", "g", "G", "O", "S"];

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Model {
    /// LogGOPS, as LogGOPSim has it
    Loggops,
    /// With co-processors, polls and shared cores
    Offload,
}

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// A GOAL file, or the name of a collective such as allreduce
    #[arg(value_name = "FILE.goal")]
    subject: PathBuf,
    /// The model [default: offload with --machine, and otherwise loggops]
    #[arg(long)]
    model: Option<Model>,
    /// Take the parameters from a file of `amlink calibrate`
    #[arg(long, value_name = "FILE.toml")]
    machine: Option<PathBuf>,
    /// Latency in ns [default: 2500]
    #[arg(short = 'L', value_name = "NS")]
    latency: Option<f64>,
    /// Overhead for each message [default: 1500]
    #[arg(short = 'o', value_name = "NS")]
    overhead: Option<f64>,
    /// Gap between messages; in the offload model, the occupancy [default: 1000]
    #[arg(short = 'g', value_name = "NS")]
    gap: Option<f64>,
    /// Gap for each byte [default: 6]
    #[arg(short = 'G', value_name = "NS")]
    byte_gap: Option<f64>,
    /// In LogGOPS, overhead for each byte [default: 0]
    #[arg(short = 'O', value_name = "NS")]
    byte_overhead: Option<f64>,
    /// In LogGOPS, the longest eager message [default: 65535]
    #[arg(short = 'S', value_name = "BYTES")]
    eager_bytes: Option<f64>,
    /// In the offload model, the time that a rank computes between polls [default: it never polls]
    #[arg(long, value_name = "NS")]
    poll: Option<f64>,
    /// In the offload model, the job's cores [default: one for each rank]
    #[arg(long, value_name = "N")]
    cores: Option<u32>,
    /// The modes to show; `finish_ns` is for the first [default: off,auto,on]
    #[arg(long, value_name = "MODES", value_delimiter = ',')]
    offload: Vec<Offload>,
    /// Run once for each value of a parameter: one of the letters, poll, cores, or a name in a machine file
    #[arg(long, value_name = "NAME=V,V,...", value_parser = sweep)]
    sweep: Option<(String, Vec<f64>)>,
    /// Write a page with a chart of the sweep
    #[arg(long, value_name = "FILE.html", requires = "sweep")]
    out: Option<PathBuf>,
    /// Print a line of JSON for each run
    #[arg(long)]
    json: bool,
    #[command(flatten, next_help_heading = "For a collective")]
    request: Request,
    #[command(flatten)]
    flags: Flags,
}

fn sweep(text: &str) -> std::result::Result<(String, Vec<f64>), String> {
    let (name, values) = text.split_once('=').ok_or("it must look like L=1000,2000,4000")?;
    let value = |text: &str| text.trim().parse().map_err(|_| format!("{text:?} is not a number"));
    Ok((name.trim().into(), values.split(',').map(value).collect::<std::result::Result<_, _>>()?))
}

/// One model with its parameters.
#[derive(Clone, Copy)]
enum Setup {
    LogGops(LogGops),
    Offload(Scenario),
}

impl Setup {
    fn set(&mut self, name: &str, value: f64) -> Result {
        let letter = LETTERS.iter().position(|&letter| letter == name);
        let field = match self {
            Self::LogGops(LogGops { latency, overhead, gap, byte_gap, byte_overhead, eager_bytes }) => letter
                .and_then(|at| {
                    [latency, overhead, gap, byte_gap, byte_overhead, eager_bytes].into_iter().nth(at)
                }),
            Self::Offload(scenario) if name == "poll" => Some(&mut scenario.poll_ns),
            Self::Offload(scenario) if name == "cores" && value >= 1.0 && value.fract() == 0.0 => {
                scenario.cores = value as usize;
                return Ok(());
            }
            Self::Offload(_) if name == "cores" => {
                return Err(Failure::usage(format!("there cannot be {value} cores")));
            }
            Self::Offload(scenario) => {
                let field =
                    letter.and_then(|at| ["latency", "send", "occupancy", "byte_gap"].get(at).copied());
                scenario.parameters.named(field.unwrap_or(name))
            }
        };
        *field
            .ok_or_else(|| Failure::usage(format!("this model has no parameter `{name}`: see --model")))? =
            value;
        Ok(())
    }

    fn name(&self) -> String {
        match self {
            Self::LogGops(_) => "finish".into(),
            Self::Offload(scenario) => scenario.offload.to_string(),
        }
    }

    fn simulate(&self, schedule: &Schedule) -> Result<Outcome> {
        Ok(match self {
            Self::LogGops(model) => model.simulate(schedule),
            Self::Offload(scenario) => scenario.simulate(schedule),
        }?)
    }
}

impl Args {
    fn setups(&self) -> Result<Vec<Setup>> {
        let (machine, transport) =
            (self.machine.as_deref().map(Machine::read).transpose()?, self.flags.resolve()?.transport);
        let (usual, mut plain) = (LogGops::default(), Parameters::default());
        (plain.latency, plain.send, plain.occupancy, plain.byte_gap) =
            (usual.latency, usual.overhead, usual.gap, usual.byte_gap);
        let parameters =
            |mode| machine.as_ref().map_or(Ok(plain), |machine| machine.parameters(transport, mode));
        let modes = if self.offload.is_empty() { &MODES[..] } else { &self.offload };
        let mut setups = match (self.model, &machine) {
            (Some(Model::Loggops) | None, None) => vec![Setup::LogGops(usual)],
            (Some(Model::Loggops), Some(_)) => {
                let Parameters { latency, handover, send: overhead, occupancy: gap, byte_gap, .. } =
                    parameters(modes[0])?;
                vec![Setup::LogGops(LogGops {
                    latency: latency + handover,
                    overhead,
                    gap,
                    byte_gap,
                    ..usual
                })]
            }
            _ => modes
                .iter()
                .map(|&mode| Ok(Setup::Offload(Scenario::new(mode, parameters(mode)?))))
                .collect::<Result<_>>()?,
        };
        let letters =
            [self.latency, self.overhead, self.gap, self.byte_gap, self.byte_overhead, self.eager_bytes];
        let given = LETTERS
            .into_iter()
            .zip(letters)
            .chain([("poll", self.poll), ("cores", self.cores.map(f64::from))]);
        for (name, value) in given.filter_map(|(name, value)| Some((name, value?))) {
            setups.iter_mut().try_for_each(|setup| setup.set(name, value))?;
        }
        Ok(setups)
    }

    fn schedule(&self) -> Result<Schedule> {
        let Some(collective) =
            self.subject.to_str().and_then(Collective::named).filter(|_| !self.subject.is_file())
        else {
            return Ok(Schedule::read_goal(&self.subject)?);
        };
        let mut offsets = Vec::new();
        let call = self.request.call(collective, &mut offsets)?;
        Ok(Schedule::of_collectives(&[(call, choose(&call, &self.flags.resolve()?.policy).algorithm)])?)
    }
}

/// Whole numbers are written as such.
fn number(time: f64) -> Value {
    if time.fract() == 0.0 && time < 9e15 { (time as u64).into() } else { time.into() }
}

fn line(setups: &[Setup], outcomes: &[Outcome], swept: Option<(&str, f64)>) -> Value {
    let finishes = |outcome: &Outcome| outcome.finish_ns.iter().copied().map(number).collect::<Value>();
    let mut line = json!({ "format": 1, "model": "loggops", "events": outcomes[0].events });
    line["finish_ns"] = finishes(&outcomes[0]);
    if matches!(setups[0], Setup::Offload(_)) {
        line["model"] = "offload".into();
        line["modes"] =
            setups.iter().map(Setup::name).zip(outcomes.iter().map(finishes)).collect::<Map<_, _>>().into();
    }
    swept.inspect(|&(name, value)| line["swept"] = json!({ name: number(value) }));
    line
}

fn show(time: f64) -> String {
    format!("{time:.0} ns")
}

pub fn main(args: Args) -> Result {
    let mut setups = args.setups()?;
    args.out.as_deref().map(check_writable).transpose()?;
    let (schedule, names) = (args.schedule()?, setups.iter().map(Setup::name).collect::<Vec<_>>());
    let run =
        |setups: &[Setup]| setups.iter().map(|setup| setup.simulate(&schedule)).collect::<Result<Vec<_>>>();
    let heading = |first: &str| Table::new([first.to_owned()].iter().chain(&names));
    let row = |first: String, times: Vec<f64>| [first].into_iter().chain(times.into_iter().map(show));
    let Some((name, values)) = &args.sweep else {
        let (outcomes, mut table) = (run(&setups)?, heading("rank"));
        if args.json {
            return print_json(&line(&setups, &outcomes, None));
        }
        for rank in (0..schedule.ranks()).take_while(|_| schedule.ranks() <= RANKS_SHOWN) {
            table.push(row(
                rank.to_string(),
                outcomes.iter().map(|outcome| outcome.finish_ns[rank]).collect(),
            ));
        }
        table.push(row("last".into(), outcomes.iter().map(Outcome::last_ns).collect()));
        return print(format_args!("{table}\n{} ranks, {} events", schedule.ranks(), outcomes[0].events));
    };
    let (mut table, mut series) = (heading(name), vec![Vec::<Spread>::new(); setups.len()]);
    for &value in values {
        setups.iter_mut().try_for_each(|setup| setup.set(name, value))?;
        let outcomes = run(&setups)?;
        args.json.then(|| print_json(&line(&setups, &outcomes, Some((name, value))))).transpose()?;
        table.push(row(value.to_string(), outcomes.iter().map(Outcome::last_ns).collect()));
        series.iter_mut().zip(&outcomes).for_each(|(line, outcome)| line.push(exact(outcome.last_ns())));
    }
    (!args.json).then(|| print(table.to_string().trim_end())).transpose()?;
    let Some(out) = &args.out else { return Ok(()) };
    let chart = Chart {
        caption: "last finish",
        metric: Metric::MeanNs,
        axis: name,
        points: values.iter().map(f64::to_string).collect(),
        series,
    };
    let section = Section::new(
        format!("As {name} varies"),
        format!("{} on {} ranks.", args.subject.display(), schedule.ranks()),
    );
    let section =
        Section { legend: legend(&names), pictures: vec![chart.draw()?], table: Some(table), ..section };
    save(out, &Page { title: "A simulation".into(), sections: vec![section], ..Page::default() }.render()?)
}
