//! Starts a job's processes on this host and sees it to its end. One thread serves all of them.

mod event_loop;
mod job;
mod lines;
mod output;
mod process;
mod server;
mod signals;
mod sink;

use crate::Error;
use std::process::Command;
use std::time::Duration;

pub use signals::die_of;
pub use sink::Sink;

/// How to start one rank.
#[derive(Debug)]
pub struct RankCommand {
    /// The launcher sets its standard streams. Rank 0 inherits the input.
    pub command: Command,
    /// The place of its program among those of the job.
    pub program: usize,
    /// The cores that it is bound to. With none, it inherits the launcher's.
    pub cores: Vec<usize>,
}

/// What stands before each line of a rank's output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Labels {
    /// Nothing.
    #[default]
    None,
    /// `[3] `, as under MPICH.
    Rank,
    /// `[1,3]<stdout>: `, as under Open MPI. The first job is 1, and spawned ones follow.
    JobRankAndStream,
}

/// A job to start.
#[derive(Debug, Default)]
pub struct Launcher {
    /// In rank order.
    pub ranks: Vec<RankCommand>,
    /// If set, the job is killed after this long.
    pub time_limit: Option<Duration>,
    /// If set, this process's signals are passed on to the ranks, which have this long to end after INT, TERM or HUP. Only one
    /// launcher of a process can do that at a time.
    pub kill_after: Option<Duration>,
    /// How lines are labelled.
    pub labels: Labels,
    /// How many processes the job can usefully have, if that is more than it starts with.
    pub universe_size: usize,
}

/// How a job ended.
#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Every rank exited with status 0.
    Succeeded,
    /// A rank failed. The launcher has reported that on its standard error.
    Failed {
        /// The exit status to pass on. A signal counts as 128 plus its number.
        status: u8,
        /// Names the first rank to fail, and the cause.
        message: String,
    },
    /// Whoever read the output has gone, so the job was killed.
    OutputClosed,
    /// The time limit passed, so the job was killed.
    TimedOut,
    /// The launcher got this signal, and ranks died of it or were killed after it.
    Interrupted(i32),
}

impl Launcher {
    /// A job of one program.
    pub fn new(ranks: usize, command: impl Fn() -> Command) -> Self {
        let rank = |_| RankCommand { command: command(), program: 0, cores: Vec::new() };
        Self { ranks: (0..ranks).map(rank).collect(), ..Self::default() }
    }

    /// Sets the time limit.
    #[must_use]
    pub fn within(self, limit: Duration) -> Self {
        Self { time_limit: Some(limit), ..self }
    }

    /// Runs the job and those that it spawns, merging their output by whole lines. If a rank fails before it has finalized, its
    /// job ends, with the parents and children that have not disconnected. No process is left when this returns.
    pub fn run(self, stdout: Sink<'_>, stderr: Sink<'_>) -> Result<Outcome, Error> {
        event_loop::run(self, [stdout, stderr])
    }

    /// Runs it, and also returns its standard output and standard error.
    pub fn capture(self) -> Result<(Outcome, [String; 2]), Error> {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let outcome = self.run(Sink::Memory(&mut stdout), Sink::Memory(&mut stderr))?;
        Ok((outcome, [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into())))
    }
}
