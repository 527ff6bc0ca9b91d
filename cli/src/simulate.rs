//! `amlink simulate`.

mod setup;
mod subject;

use std::path::PathBuf;

use amlink_am::{Offload, Transport};
use amlink_benches::{MODES, Metric, Spread};
use amlink_logp::{LogGops, Machine, Parameters, Profile, Scenario};
use serde_json::{Map, Value, json};
use setup::{LETTERS, Setup};
use subject::{Finish, Subject};

use crate::explain::Request;
use crate::failure::{Result, check_writable, print, save, warn};
use crate::forecast::{Forecast, scenarios};
use crate::page::chart::{Chart, exact, legend};
use crate::page::{Page, Section};
use crate::runner::{Runner, print_json};
use crate::settings::Flags;
use crate::table::Table;

/// With more ranks, the table has only the last finish.
const RANKS_SHOWN: usize = 64;
/// The samples of a calibration that a profile needs and does not have.
const SAMPLES: usize = 3;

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
    /// The folder of a profile, a GOAL file, or the name of a collective such as allreduce
    #[arg(value_name = "DIR|FILE.goal|COLLECTIVE")]
    subject: PathBuf,
    /// The model [default: offload for a profile or with --machine, and otherwise loggops]
    #[arg(long)]
    model: Option<Model>,
    /// Take the parameters from a file of `amlink calibrate` [default for a profile: DIR/machine.toml, measured if need be]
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
    /// In the offload model, the time that a rank computes between polls [default: as the profile says, or never]
    #[arg(long, value_name = "NS")]
    poll: Option<f64>,
    /// In the offload model, the job's cores [default: one for each rank; for a profile, its own and then two]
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

impl Args {
    fn modes(&self) -> &[Offload] {
        if self.offload.is_empty() { &MODES } else { &self.offload }
    }

    /// Sets the parameters that flags give.
    fn adjust(&self, mut setups: Vec<Setup>) -> Result<Vec<Setup>> {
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

    /// For a GOAL file or a collective.
    fn setups(&self) -> Result<Vec<Setup>> {
        let (machine, transport) =
            (self.machine.as_deref().map(Machine::read).transpose()?, self.flags.resolve()?.transport);
        let (usual, mut plain) = (LogGops::default(), Parameters::default());
        (plain.latency, plain.send, plain.occupancy, plain.byte_gap) =
            (usual.latency, usual.overhead, usual.gap, usual.byte_gap);
        let parameters =
            |mode| machine.as_ref().map_or(Ok(plain), |machine| machine.parameters(transport, mode));
        let offload = |&mode: &Offload| {
            let mut scenario = Scenario::new(mode, parameters(mode)?);
            scenario.transport = transport;
            Ok(Setup::Offload(scenario))
        };
        self.adjust(match (self.model, &machine) {
            (Some(Model::Loggops) | None, None) => vec![Setup::LogGops(usual)],
            (Some(Model::Loggops), Some(_)) => {
                let Parameters { latency, handover, send: overhead, occupancy: gap, byte_gap, .. } =
                    parameters(self.modes()[0])?;
                vec![Setup::LogGops(LogGops {
                    latency: latency + handover,
                    overhead,
                    gap,
                    byte_gap,
                    ..usual
                })]
            }
            _ => self.modes().iter().map(offload).collect::<Result<_>>()?,
        })
    }

    /// The machine file, or else the one in the profile's folder, which is measured here if it lacks one of the `transports`.
    fn machine_for_profile(&self, transports: &[Transport]) -> Result<Machine> {
        let own = self.subject.join("machine.toml");
        let path = self.machine.as_ref().or(Some(&own).filter(|own| own.exists()));
        let has_all =
            |machine: &Machine| transports.iter().all(|&one| machine.parameters(one, Offload::Off).is_ok());
        if let Some(machine) =
            path.map(Machine::read).transpose()?.filter(|one| self.machine.is_some() || has_all(one))
        {
            return Ok(machine);
        }
        let keeping = if path.is_none() { "The result is kept in" } else { "A transport is missing from" };
        eprintln!(
            "With no --machine, this host is calibrated first, which can take a minute. {keeping} {}",
            own.display()
        );
        let machine = crate::calibrate::measure(&Runner::new(self.flags.clone())?, transports, SAMPLES)?;
        if path.is_none() {
            save(&own, &machine.to_toml()).unwrap_or_else(warn);
        }
        Ok(machine)
    }
}

/// Whole numbers are written as such.
fn number(time: f64) -> Value {
    if time.fract() == 0.0 && time < 9e15 { (time as u64).into() } else { time.into() }
}

fn finishes(finish_ns: &[f64]) -> Value {
    finish_ns.iter().copied().map(number).collect()
}

fn line(setups: &[Setup], outcomes: &[Finish], swept: Option<(&str, f64)>) -> Value {
    let finishes = |outcome: &Finish| finishes(&outcome.ranks_ns);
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

/// The line for a profile. Its `modes` are those of the first placement.
fn forecast_line(setups: &[Setup], forecast: &Forecast) -> Value {
    let regions = |regions_ns: &[(String, f64)]| {
        Map::from_iter(regions_ns.iter().map(|(name, time)| (name.clone(), number(*time))))
    };
    let times = |one: &amlink_logp::Prediction| json!({ "last_ns": number(one.last_ns()), "regions_ns": regions(&one.regions_ns) });
    let mut line = line(
        setups,
        &Vec::from_iter(forecast.placements[0].predictions.iter().cloned().map(Finish::from)),
        None,
    );
    for placed in &forecast.placements {
        for (mode, prediction) in forecast.modes().iter().zip(&placed.predictions) {
            line["cores"][&placed.name][mode.to_string()] = times(prediction);
        }
    }
    (line["measured"], line["replayed"]) = (times(&forecast.measured), times(&forecast.replayed));
    line
}

fn simulate_profile(args: &Args) -> Result {
    let profile = Profile::read(&args.subject)?;
    args.request.refuse_for("the profile", profile.ranks.len())?;
    profile.gaps().iter().for_each(warn);
    let asked = Some(args.flags.resolve()?.transport)
        .filter(|&asked| asked != Transport::Auto && asked != profile.transport());
    let machine =
        args.machine_for_profile(&Vec::from_iter([profile.transport()].into_iter().chain(asked)))?;
    let as_run = profile.scenario(&machine)?;
    let mut like = as_run;
    like.transport = asked.unwrap_or(like.transport);
    let setups = args.adjust(
        scenarios(&profile, &machine, like, args.modes())?.into_iter().map(Setup::Offload).collect(),
    )?;
    if args.sweep.is_some() {
        return show(
            args,
            setups,
            &Subject::Replay(profile.replay(&as_run.parameters)?, profile.ranks.len()),
        );
    }
    let scenarios = Vec::from_iter(setups.iter().filter_map(Setup::scenario));
    let forecast = Forecast::new(&profile, &as_run, &scenarios, args.cores.is_some())?;
    if args.json { print_json(&forecast_line(&setups, &forecast)) } else { print(forecast.tables(|_| None)) }
}

pub fn main(args: Args) -> Result {
    args.out.as_deref().map(check_writable).transpose()?;
    if args.subject.is_dir()
        && args.model != Some(Model::Loggops)
        && subject::collective(&args.subject).is_none()
    {
        return simulate_profile(&args);
    }
    if subject::collective(&args.subject).is_none() {
        crate::bench::refuse_workload(args.subject.as_os_str())?;
    }
    let setups = args.setups()?;
    let subject = Subject::read(&args, setups[0].scenario().is_some())?;
    show(&args, setups, &subject)
}

/// Runs a subject once, or once for each value of the sweep.
fn show(args: &Args, mut setups: Vec<Setup>, subject: &Subject) -> Result {
    let complete = |mut setup: Setup| {
        if let (Setup::Offload(scenario), Subject::Schedule(_), None) = (&mut setup, subject, &args.machine) {
            scenario.parameters.imply_flags();
        }
        setup
    };
    let (names, is_exact) =
        (setups.iter().map(Setup::name).collect::<Vec<_>>(), setups[0].scenario().is_none());
    let run = |setups: &[Setup]| {
        setups.iter().map(|setup| subject.simulate(&complete(*setup))).collect::<Result<Vec<_>>>()
    };
    let show =
        |time: f64| if is_exact { format!("{time:.0} ns") } else { Spread::show_one(time, Metric::MeanNs) };
    let heading = |first: &str| Table::new([first.to_owned()].iter().chain(&names));
    let row = |first: String, times: Vec<f64>| [first].into_iter().chain(times.into_iter().map(show));
    let Some((name, values)) = &args.sweep else {
        let (outcomes, mut table) = (run(&setups)?, heading("rank"));
        if args.json {
            return print_json(&line(&setups, &outcomes, None));
        }
        for rank in (0..subject.ranks()).take_while(|_| subject.ranks() <= RANKS_SHOWN) {
            table
                .push(row(rank.to_string(), outcomes.iter().map(|outcome| outcome.ranks_ns[rank]).collect()));
        }
        table.push(row("last".into(), outcomes.iter().map(Finish::last_ns).collect()));
        return print(format_args!("{table}\n{} ranks, {} events", subject.ranks(), outcomes[0].events));
    };
    let (mut table, mut series) = (heading(name), vec![Vec::<Spread>::new(); setups.len()]);
    for &value in values {
        setups.iter_mut().try_for_each(|setup| setup.set(name, value))?;
        let outcomes = run(&setups)?;
        args.json.then(|| print_json(&line(&setups, &outcomes, Some((name, value))))).transpose()?;
        table.push(row(value.to_string(), outcomes.iter().map(Finish::last_ns).collect()));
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
        format!("{} on {} ranks.", args.subject.display(), subject.ranks()),
    );
    let section =
        Section { legend: legend(&names), pictures: vec![chart.draw()?], table: Some(table), ..section };
    save(out, &Page { title: "A simulation".into(), sections: vec![section], ..Page::default() }.render()?)
}
