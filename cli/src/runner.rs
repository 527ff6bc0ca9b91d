//! Runs benchmark cases, each as a job of processes.

use std::path::{Path, PathBuf};
use std::process::Command;

use amlink_am::{Offload, Transport};
use amlink_benches::{Case, Record, Summary, Trial, Workload};
use amlink_engine::job::settings::SETTINGS;
use amlink_launch::Launcher;
use amlink_profile::show_cores;
use indicatif::{ProgressBar, ProgressStyle};

use crate::failure::{Failure, Result, print};
use crate::settings::Flags;

pub struct Runner {
    flags: Flags,
    /// This process's rank and the job's size, if a launcher started several. They are then the benchmarks' ranks.
    launched: Option<(usize, usize)>,
    /// Applications reach remote memory through handlers, as they would between hosts.
    pub applications_use_handlers: bool,
}

/// The body of a process that a `Runner` started.
pub fn be_rank(case: &str) -> Result {
    let case = serde_json::from_str(case).map_err(Failure::usage)?;
    in_job(&amlink_am::Job::new(), case)?.iter().try_for_each(print_json)
}

fn in_job(job: &amlink_am::Job, case: Case) -> Result<Option<Record>> {
    Ok(job.run(|rank| amlink_benches::measure(rank, case))?.swap_remove(0))
}

pub fn print_json(value: &impl serde::Serialize) -> Result {
    print(serde_json::to_string(value).map_err(Failure::new)?)
}

impl Runner {
    pub fn new(flags: Flags) -> Result<Self> {
        let launched = amlink_launch::launched()?.filter(|&(_, size)| size > 1);
        Ok(Self { flags, launched, applications_use_handlers: false })
    }

    /// Prints a warning if other programs are using the cores, and returns it. A launcher's ranks would take each other for
    /// such programs, so they do not look.
    pub fn warn_if_busy(&self) -> Option<String> {
        let busy =
            self.launched.is_none().then(amlink_benches::busy_cores).filter(|busy| !busy.is_empty())?;
        let (cores, plural) = (show_cores(&busy), if busy.len() == 1 { "" } else { "s" });
        let warning = format!(
            "Other programs are using this host's core{plural} {cores}, so the figures may be wrong."
        );
        crate::failure::warn(&warning);
        Some(warning)
    }

    /// The size of the launcher's job, if there is one.
    pub fn launched_ranks(&self) -> Option<usize> {
        self.launched.map(|(_, size)| size)
    }

    /// What the benchmarks will run on. Only a launcher's job can tell whether it spans hosts.
    pub fn transport(&self) -> Result<Transport> {
        match self.launched {
            Some(_) => Ok(self.flags.job().run(|rank| amlink_am::Result::<_>::Ok(rank.transport()))?[0]),
            None => Ok(self.flags.resolve()?.transport),
        }
    }

    /// Whether this process is the one that shows results.
    pub fn speaks(&self) -> bool {
        self.launched.is_none_or(|(rank, _)| rank == 0)
    }

    /// Lowers a case's count if a probe shows that it would take too long. A launcher's ranks keep the count that all know.
    pub fn fit(&self, trial: Trial) -> Result<Trial> {
        let Some(probe) = trial.case.probe().filter(|_| self.launched.is_none()) else {
            return Ok(trial);
        };
        let record = self.try_out(Trial { case: probe, ..trial }, None)?;
        Ok(record.map_or(trial, |record| Trial { case: trial.case.shortened(record.elapsed_s), ..trial }))
    }

    /// Runs each case once to warm up and then `repeat` times, with the modes in turn. With `json`, each record is
    /// printed as it comes.
    pub fn sweep(&self, cases: &[Case], modes: &[Offload], repeat: usize, json: bool) -> Result<Summary> {
        for case in cases {
            case.check().map_err(Failure::usage)?;
            self.flags.with(Some(case.ranks), modes.first().copied()).resolve()?;
            if let Some(size) = self.launched_ranks().filter(|&size| size < case.ranks) {
                return Err(Failure::usage(format!(
                    "-n is {}, but the launcher started only {size} ranks",
                    case.ranks
                )));
            }
            if case.bench.is_application() && self.launched_ranks().is_some_and(|size| size > case.ranks) {
                let name = case.bench.name();
                return Err(Failure::usage(format!(
                    "{name} runs on all of a launcher's ranks, so leave out -n"
                )));
            }
        }
        let modes_of = |case: &Case| if case.bench == Workload::Floor { &[Offload::Off] } else { modes };
        let runs = cases.iter().map(|case| 1 + modes_of(case).len() * repeat).sum::<usize>();
        let bar = self.bar(runs);
        let mut summary = Summary::default();
        for &case in cases {
            let timed = (1..=repeat).flat_map(|turn| modes_of(&case).iter().map(move |&mode| (turn, mode)));
            for (repetition, mode) in [(0, modes_of(&case)[0])].into_iter().chain(timed) {
                bar.set_message(format!("{}, {} ranks, offload {mode}", case.bench.name(), case.ranks));
                let record = self.run(&self.flags, case, mode)?.map(|record| Record { repetition, ..record });
                bar.inc(1);
                let Some(record) = record.filter(|record| repetition > 0 || !record.verified) else {
                    continue;
                };
                if json {
                    bar.suspend(|| print_json(&record))?;
                }
                if !record.verified {
                    return Err(wrong(case, mode));
                }
                summary.0.push(record);
            }
        }
        bar.finish_and_clear();
        Ok(summary)
    }

    /// Runs a case for the model, and writes its profile if a folder is given.
    pub fn try_out(
        &self,
        Trial { case, offload, transport, rules }: Trial,
        profile: Option<&Path>,
    ) -> Result<Option<Record>> {
        let mut flags = self.flags.clone().set("AMLINK_RULES", rules);
        if self.launched.is_none() {
            flags = flags.set("AMLINK_TRANSPORT", transport);
        }
        let flags = profile.iter().fold(flags, |flags, folder| flags.set("AMLINK_PROFILE", folder.display()));
        match self.run(&flags, case, offload)? {
            Some(record) if !record.verified => Err(wrong(case, offload)),
            record => Ok(record),
        }
    }

    /// Shows progress through so many runs.
    pub fn bar(&self, runs: usize) -> ProgressBar {
        let style =
            ProgressStyle::with_template("{bar:30} {pos}/{len} {eta:>4} {msg}").expect("a valid template");
        if self.speaks() { ProgressBar::new(runs as u64).with_style(style) } else { ProgressBar::hidden() }
    }

    fn run(&self, flags: &Flags, case: Case, mode: Offload) -> Result<Option<Record>> {
        let flags = flags.with(self.launched_ranks().or(Some(case.ranks)), Some(mode));
        let uses_handlers = matches!(case.bench, Workload::Em3d | Workload::Sort)
            || (self.applications_use_handlers && case.bench.is_application());
        let flags = if uses_handlers { flags.set("AMLINK_DIRECT", 0) } else { flags };
        let settings = flags.resolve()?;
        let record = match self.launched {
            _ if case.bench == Workload::Floor => self.speaks().then(|| amlink_benches::measure_floor(case)),
            Some(_) => in_job(&flags.job(), case)?,
            None => Some(start(case, &flags)?),
        };
        let settings =
            SETTINGS.iter().map(|setting| (setting.variable.into(), (setting.show)(&settings))).collect();
        Ok(record.map(|record| Record { settings, ..record }))
    }
}

fn wrong(case: Case, mode: Offload) -> Failure {
    Failure::new(format!("{} got a wrong result with offload {mode}", case.bench.name()))
}

pub fn own_program() -> Result<PathBuf> {
    std::env::current_exe().map_err(|error| Failure::new(format!("cannot find this program: {error}")))
}

fn start(case: Case, flags: &Flags) -> Result<Record> {
    let program = own_program()?;
    let text = serde_json::to_string(&case).map_err(Failure::new)?;
    let command = || {
        let mut command = Command::new(&program);
        command.args(["rank", &text]).envs(flags.variables());
        command
    };
    // The launcher's verdict says all that a failed rank prints.
    let launcher =
        Launcher { kill_after: Some(crate::run::DEFAULT_KILL_AFTER), ..Launcher::new(case.ranks, command) };
    let (outcome, [output, _]) = launcher.capture()?;
    Failure::of_job(outcome)?;
    serde_json::from_str(&output).map_err(|error| Failure::new(format!("rank 0 gave no record: {error}")))
}
