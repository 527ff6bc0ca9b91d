//! Runs a test's job in every offload mode, as threads and as processes, under a watchdog.
//!
//! For processes, the test binary launches itself with the test's name and the number of the job within that test.
//! `AMLINK_TRANSPORT` applies as it does to any job. `AMLINK_TEST_HOSTS` names a program that runs each process on its host.
//! `AMLINK_TEST_FORM`, `threads` or `processes`, picks the form for tests that have both. With `simulated`, ranks are threads on
//! two or three simulated hosts. `AMLINK_TEST_SEED` then fixes every job's network, and a test that fails prints it.

#![allow(dead_code, reason = "each test binary uses its own part")]

use amlink_am::{Job, Offload, Rank, Result};
use amlink_launch::{Launcher, Outcome};
use amlink_nic::net::sim::Plan;
use std::cell::Cell;
use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;
use std::time::Duration;

const JOB_NUMBER: &str = "AMLINK_TEST_JOB";
const FORM: &str = "AMLINK_TEST_FORM";
const HOSTS: &str = "AMLINK_TEST_HOSTS";
pub const WATCHDOG: Duration = Duration::from_secs(120);

thread_local!(static JOBS: Cell<usize> = const { Cell::new(0) });

pub struct Suite {
    ranks: usize,
    tweak: Box<dyn Fn(Job) -> Job>,
    modes: Vec<Offload>,
    routes: Vec<bool>,
    /// For each form: whether ranks are processes.
    forms: Vec<bool>,
    variables: Vec<(&'static str, OsString)>,
}

pub fn suite(ranks: usize) -> Suite {
    let modes = vec![Offload::Off, Offload::Auto, Offload::On];
    Suite {
        ranks,
        tweak: Box::new(|job| job),
        modes,
        routes: vec![true],
        forms: vec![false, true],
        variables: Vec::new(),
    }
}

impl Suite {
    pub fn with(self, tweak: impl Fn(Job) -> Job + 'static) -> Self {
        Self { tweak: Box::new(tweak), ..self }
    }

    /// For its processes.
    pub fn variable(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    pub fn tiny_rings(self) -> Self {
        self.with(|job| job.ring_bytes(256))
    }

    pub fn modes(self, modes: &[Offload]) -> Self {
        Self { modes: modes.to_vec(), ..self }
    }

    pub fn offloaded(self) -> Self {
        self.modes(&[Offload::Auto, Offload::On])
    }

    /// Remote memory goes both directly and through handlers.
    pub fn both_routes(self) -> Self {
        Self { routes: vec![true, false], ..self }
    }

    pub fn processes(self) -> Self {
        Self { forms: vec![true], ..self }
    }

    pub fn threads(self) -> Self {
        Self { forms: vec![false], ..self }
    }

    pub fn passes(&self, body: impl Fn(&Rank) -> Result<()> + Sync) {
        self.each(body, |variant, failure| assert!(failure.is_none(), "{variant}: {}", failure.unwrap()));
    }

    /// Every form of the job must fail, with a message that holds all these pieces.
    pub fn fails(&self, pieces: &[&str], body: impl Fn(&Rank) -> Result<()> + Sync) {
        self.each(body, |variant, failure| {
            let message = failure.unwrap_or_else(|| panic!("{variant}: the job did not fail"));
            assert!(pieces.iter().all(|piece| message.contains(piece)), "{variant}: {message}");
        });
    }

    fn each(&self, body: impl Fn(&Rank) -> Result<()> + Sync, judge: impl Fn(String, Option<String>)) {
        let wanted = std::env::var(JOB_NUMBER).ok();
        let form = std::env::var(FORM).ok().filter(|_| {
            self.forms.len() > 1 || is_simulated() || is_on_strict_provider() || is_on_shm_provider()
        });
        for &processes in &self.forms {
            for (&mode, &direct) in
                self.modes.iter().flat_map(|mode| self.routes.iter().map(move |route| (mode, route)))
            {
                let number = JOBS.replace(JOBS.get() + 1).to_string();
                let job = |job: Job| (self.tweak)(job.offload(mode).direct(direct).timeout(WATCHDOG));
                let failure = match &wanted {
                    Some(wanted) if *wanted == number => {
                        std::process::exit(job(Job::new()).run(&body).is_err().into())
                    }
                    Some(_) => continue,
                    None if form.as_ref().is_some_and(|form| (form == "processes") != processes) => continue,
                    None if processes => self.launch(&number),
                    None => job(self.threads_job()).run(&body).err().map(|error| error.to_string()),
                };
                judge(format!("offload {mode}, direct {direct}, processes {processes}"), failure);
            }
        }
    }

    fn threads_job(&self) -> Job {
        if !is_simulated() {
            return Job::threads(self.ranks);
        }
        let (base, mut hasher) = (
            std::env::var("AMLINK_TEST_SEED").map_or(0, |seed| seed.parse::<u64>().unwrap()),
            DefaultHasher::new(),
        );
        (base, std::thread::current().name(), JOBS.get()).hash(&mut hasher);
        let plan =
            Plan { seed: hasher.finish(), hosts: 2 + (hasher.finish() % 2) as usize, cuts_links: false };
        eprintln!("{FORM}=simulated AMLINK_TEST_SEED={base} gives this job {plan:?}");
        // With so few connections, some are suspended and opened again.
        amlink_am::internal::simulated(
            Job::threads(self.ranks).connections(1 + (plan.seed >> 8) as usize % 4),
            plan,
        )
    }

    fn launch(&self, number: &str) -> Option<String> {
        let command = || {
            let mut command = itself();
            command.env(JOB_NUMBER, number).envs(self.variables.iter().cloned());
            command
        };
        let (outcome, [_, errors]) =
            Launcher::new(self.ranks, command).within(2 * WATCHDOG).capture().unwrap();
        eprint!("{errors}");
        match outcome {
            Outcome::Succeeded => None,
            Outcome::Failed { status, message } => Some(format!("{message} [status {status}]")),
            other => panic!("{other:?}"),
        }
    }
}

/// Runs the test that this thread belongs to.
pub fn itself() -> Command {
    let (mut command, thread) =
        (Command::new(std::env::var(HOSTS).unwrap_or("env".into())), std::thread::current());
    let test = thread.name().expect("the harness names a test's thread");
    command.arg(std::env::current_exe().unwrap()).args(["--exact", test, "--nocapture"]);
    command
}

pub fn is_simulated() -> bool {
    std::env::var(FORM).is_ok_and(|form| form == "simulated")
}

/// That provider of libfabric's joins only ranks that are threads.
pub fn is_on_strict_provider() -> bool {
    std::env::var("AMLINK_TEST_OFI").is_ok_and(|mode| mode == "strict")
}

/// That one joins only ranks that are processes.
fn is_on_shm_provider() -> bool {
    over_network() && std::env::var("FI_PROVIDER").is_ok_and(|provider| provider == "shm")
}

/// Whether the suite's jobs use a network.
pub fn over_network() -> bool {
    is_simulated()
        || std::env::var(HOSTS).is_ok()
        || std::env::var("AMLINK_TRANSPORT").is_ok_and(|transport| transport == "tcp" || transport == "ofi")
}

/// The next rank round the job.
pub fn next(rank: &Rank) -> usize {
    (rank.id() + 1) % rank.ranks()
}

/// The rank before.
pub fn previous(rank: &Rank) -> usize {
    (rank.id() + rank.ranks() - 1) % rank.ranks()
}

/// Asserts that a call was refused with this kind of error, and that its message holds `piece`.
#[track_caller]
pub fn refused<T>(result: Result<T>, kind: amlink_am::ErrorKind, piece: &str) {
    let error = result.err().expect("the call was not refused");
    assert!(error.kind() == kind && error.to_string().contains(piece), "{:?}: {error}", error.kind());
}

/// A size in this process's `/proc/self/status`, such as `VmHWM`, in bytes.
pub fn memory(field: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
}
