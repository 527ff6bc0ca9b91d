//! The comparison of the user's program: pairs of timed runs for each number of ranks, and then a profiled pair.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use amlink_am::Offload;
use amlink_benches::{Ratio, Spread};
use amlink_logp::Machine;
use amlink_profile::timings::Totals;
use indicatif::ProgressBar;

use super::Args;
use super::explanation::Explanation;
use super::findings::Findings;
use super::program::{Program, Run};
use crate::failure::{Failure, Result, plain, print};
use crate::forecast::{Forecast, scenarios};
use crate::profile::ranks as show_ranks;
use crate::run::Dialect;
use crate::runner::{Runner, print_json};

pub const MODES: [Offload; 2] = [Offload::Off, Offload::Auto];
/// The pairs of runs: the fewest that a time limit may leave, the fewest that may give a clear answer, and the most.
const FEWEST_PAIRS: usize = 3;
const USUAL_PAIRS: usize = 6;
const MOST_PAIRS: usize = 30;
/// A region that is a smaller share of the run is reported, but is not worth more runs.
const SMALL_SHARE: f64 = 0.05;

/// A region, or the whole program, in one run.
#[derive(Default)]
pub struct Sample {
    pub seconds: f64,
    pub ranks: BTreeMap<usize, Totals>,
}

/// A region, or the whole program, in every run on one number of ranks.
pub struct Part {
    /// Absent for the whole program.
    pub region: Option<String>,
    /// With `off` and with `auto`.
    pub pairs: Vec<[Sample; 2]>,
}

/// All that was timed on one number of ranks.
pub struct Series {
    /// Absent if neither the user nor the program has said.
    pub ranks: Option<usize>,
    /// The regions in the order of the program, and last the whole program.
    pub parts: Vec<Part>,
}

/// Each region of a run, and last the whole. A region's time is that of its slowest rank.
fn samples(run: &Run) -> Vec<(Option<String>, Sample)> {
    let (mut regions, mut whole) = (Vec::<(Option<String>, Sample)>::new(), Sample::default());
    for timings in &run.timings {
        *whole.ranks.entry(timings.rank).or_default() += timings.job;
        for (name, totals) in &timings.regions {
            let known = regions.iter().position(|(known, _)| known.as_ref() == Some(name));
            let index = known.unwrap_or_else(|| {
                regions.push((Some(name.clone()), Sample::default()));
                regions.len() - 1
            });
            let sample = &mut regions[index].1;
            let own = sample.ranks.entry(timings.rank).or_default();
            *own += *totals;
            sample.seconds = sample.seconds.max(own.elapsed_ns.max(1) as f64 / 1e9);
        }
    }
    regions.push((None, Sample { seconds: run.elapsed.as_secs_f64(), ..whole }));
    regions
}

impl Part {
    pub fn ratio(&self) -> Ratio {
        Ratio::of(self.pairs.iter().map(|[off, auto]| auto.seconds / off.seconds)).expect("a part has a pair")
    }

    /// The time in one of [`MODES`].
    pub fn seconds(&self, mode: usize) -> Spread {
        Spread::of(self.pairs.iter().map(|pair| pair[mode].seconds)).expect("a part has a pair")
    }

    /// The median time with `auto` of its slowest rank. For the whole program, that leaves out the start of its processes.
    pub fn ranks_ns(&self) -> Option<f64> {
        let slowest = |[_, auto]: &[Sample; 2]| auto.ranks.values().map(|totals| totals.elapsed_ns).max();
        Spread::of(self.pairs.iter().filter_map(slowest).map(|time| time as f64)).map(|spread| spread.median)
    }

    /// The messages that each rank handled in a second, in one of [`MODES`].
    pub fn rates(&self, mode: usize) -> Vec<Spread> {
        let samples = || self.pairs.iter().map(|pair| &pair[mode].ranks);
        let ranks = samples().filter_map(|ranks| Some(ranks.last_key_value()?.0 + 1)).max().unwrap_or(0);
        let rate = |totals: &Totals| totals.handled as f64 * 1e9 / totals.elapsed_ns.max(1) as f64;
        let of_rank = |rank| Spread::of(samples().map(|ranks| ranks.get(&rank).map_or(0.0, rate)));
        (0..ranks).filter_map(of_rank).collect()
    }
}

impl Series {
    pub fn whole(&self) -> &Part {
        self.parts.last().expect("a series has a pair")
    }

    /// A region that only one run of the pair entered has no ratio, and is left out.
    fn add(&mut self, [off, auto]: &[Run; 2]) {
        let mut auto: BTreeMap<_, _> = samples(auto).into_iter().collect();
        for (region, off) in samples(off) {
            let Some(auto) = auto.remove(&region) else { continue };
            match self.parts.iter_mut().find(|part| part.region == region) {
                Some(part) => part.pairs.push([off, auto]),
                None => self.parts.push(Part { region, pairs: vec![[off, auto]] }),
            }
        }
        self.parts.sort_by_key(|part| part.region.is_none());
    }

    fn is_clear(&self) -> bool {
        let small = SMALL_SHARE * self.whole().seconds(0).median;
        self.parts.iter().all(|part| part.ratio().is_decisive() || part.seconds(0).median < small)
    }
}

struct Study<'a> {
    args: &'a Args,
    program: Program<'a>,
    bar: ProgressBar,
    warnings: Vec<String>,
}

impl Study<'_> {
    fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.bar.suspend(|| eprintln!("amlink: warning: {warning}"));
            self.warnings.push(warning);
        }
    }

    fn run(&mut self, ranks: Option<usize>, mode: Offload, is_profiled: bool, purpose: &str) -> Result<Run> {
        let run = self.program.run(ranks, mode, is_profiled, purpose)?;
        self.bar.inc(1);
        if let Some(other) = run.timings.iter().find(|timings| timings.offload != mode.to_string()) {
            self.warn(format!(
                "The program ran with offload {} when it was asked for {mode}, so the modes were not compared. Either it \
                 sets the mode itself, or its launcher does not pass AMLINK_OFFLOAD on.",
                plain(&other.offload)
            ));
        }
        if let Some(asked) = ranks.filter(|&asked| run.timings.iter().all(|timings| timings.ranks != asked))
            && let Some(timings) = run.timings.first()
        {
            self.warn(format!(
                "-n is {asked}, but the program ran as a job of {}.",
                show_ranks(timings.ranks)
            ));
        }
        Ok(run)
    }

    fn series(&mut self, ranks: Option<usize>) -> Result<Series> {
        let (start, limit) = (Instant::now(), Duration::from_secs(self.args.max_seconds));
        let on_ranks = ranks.map(|ranks| format!("{}: ", show_ranks(ranks))).unwrap_or_default();
        self.bar.set_message(format!("{on_ranks}warming up"));
        let warm_up = self.run(ranks, Offload::Auto, false, "the warm-up")?;
        let ranks_seen = warm_up.timings.iter().map(|timings| timings.ranks).max();
        let mut series = Series { ranks: ranks.or(ranks_seen), parts: Vec::new() };
        for pair in 1.. {
            // The order alternates, so that a machine that drifts favours neither mode.
            let (purpose, first) = (format!("run {pair}"), pair % 2);
            let mut runs = [
                self.run(ranks, MODES[first], false, &purpose)?,
                self.run(ranks, MODES[1 - first], false, &purpose)?,
            ];
            runs.rotate_left(first);
            series.add(&runs);
            self.bar.set_message(format!("{on_ranks}auto over off is {}", series.whole().ratio()));
            let is_done = match self.args.repeat {
                Some(repeat) => pair == usize::from(repeat),
                None if start.elapsed() >= limit => pair >= FEWEST_PAIRS,
                None => pair == MOST_PAIRS || (pair >= USUAL_PAIRS && series.is_clear()),
            };
            if is_done {
                break;
            } else if self.args.repeat.is_none() && pair >= USUAL_PAIRS {
                self.bar.inc_length(2);
            }
        }
        Ok(series)
    }

    /// Profiles a run in each mode. The prediction is made from the one with `auto`.
    fn explain(
        &mut self,
        ranks: Option<usize>,
        machine: Option<&Machine>,
    ) -> Result<(Option<Explanation>, Option<Forecast>)> {
        self.bar.set_message("profiling");
        let [off, auto] = MODES.map(|mode| self.run(ranks, mode, true, "the profiled run"));
        let Some(((_, off), (profile, auto))) = off?.profile.zip(auto?.profile) else {
            self.warn(
                "The program left no profile. Either it does not use amlink, or its ranks cannot write to this host's files."
                    .into(),
            );
            return Ok((None, None));
        };
        let forecast = |machine| {
            let as_run = profile.scenario(machine)?;
            Forecast::new(&profile, &as_run, &scenarios(&profile, machine, as_run, &MODES)?, false)
        };
        // The measurements are worth having without it.
        let forecast = machine.and_then(|machine| {
            forecast(machine)
                .map_err(|failure| self.warn(format!("There is no prediction, because {failure}.")))
                .ok()
        });
        Ok((Some(Explanation::of([&off, &auto])), forecast))
    }
}

pub fn compare(args: &Args, runner: &Runner) -> Result {
    if runner.launched_ranks().is_some() {
        return Err(Failure::usage(
            "compare starts the program itself, so run it once and give it the launcher with --launcher",
        ));
    }
    if let Some(flag) = ["profile", "timings"].into_iter().find(|flag| args.flags.has(flag)) {
        return Err(Failure::usage(format!(
            "compare sets --{flag} for its own runs; give it to `amlink run` instead"
        )));
    }
    let name = Path::new(&args.program[0]).file_name().unwrap_or_default().to_string_lossy();
    if args.launcher.is_none() && Dialect::of(&name, None).is_some() {
        return Err(Failure::usage(format!(
            "compare starts the ranks itself, so leave out {name}, as in `amlink compare -n 2 -- ./my-program`, or give it to --launcher"
        )));
    }
    crate::bench::refuse_workload(&args.program[0])?;
    let usual_ranks = args.flags.resolve()?.ranks;
    let counts: Vec<Option<usize>> = match args.ranks.is_empty() {
        true => vec![args.launcher.is_none().then_some(usual_ranks)],
        false => args.ranks.iter().copied().map(Some).collect(),
    };
    let machine = args.machine.as_deref().map(Machine::read).transpose()?;
    let (program, busy) = (Program::new(args)?, runner.warn_if_busy());
    let pairs = args.repeat.map_or(USUAL_PAIRS, usize::from);
    let bar = runner.bar(counts.len() * (1 + 2 * pairs) + 2);
    let mut study = Study { args, program, bar, warnings: Vec::new() };
    let measured = counts.iter().map(|&ranks| study.series(ranks)).collect::<Result<Vec<_>>>();
    let measured =
        measured.and_then(|series| Ok((series, study.explain(counts[counts.len() - 1], machine.as_ref())?)));
    study.bar.finish_and_clear();
    let ((series, (explanation, forecast)), Study { program, mut warnings, .. }) = (measured?, study);
    warnings.extend(busy.or_else(|| runner.warn_if_busy()));
    let findings = Findings { command_line: program.command_line(), series, explanation, forecast, warnings };
    let show = || if args.json { findings.lines().iter().try_for_each(print_json) } else { print(&findings) };
    args.deliver(findings.page(), || findings.csv(), show)?;
    eprintln!("The program's output is in {}", program.log_path.display());
    Ok(())
}
