//! What is simulated.

use std::path::Path;

use amlink_collective::{Collective, choose};
use amlink_logp::{Outcome, Prediction, Profile, Replay, Schedule};
use amlink_profile::files::summary_path;

use super::Args;
use super::setup::Setup;
use crate::failure::Result;

pub enum Subject {
    Schedule(Schedule),
    /// With its number of ranks.
    Replay(Replay, usize),
}

/// The result of one run.
pub struct Finish {
    pub ranks_ns: Vec<f64>,
    pub events: u64,
}

impl Finish {
    pub fn last_ns(&self) -> f64 {
        self.ranks_ns.iter().copied().fold(0.0, f64::max)
    }
}

impl From<Outcome> for Finish {
    fn from(Outcome { finish_ns, events, .. }: Outcome) -> Self {
        Self { ranks_ns: finish_ns, events }
    }
}

impl From<Prediction> for Finish {
    fn from(Prediction { finish_ns, events, .. }: Prediction) -> Self {
        Self { ranks_ns: finish_ns, events }
    }
}

/// The collective that a word names, unless a file or a profile has that name.
pub fn collective(word: &Path) -> Option<Collective> {
    word.to_str().and_then(Collective::named).filter(|_| !word.is_file() && !summary_path(word, 0).exists())
}

impl Subject {
    /// A collective goes through shared memory where the library's would, if the model `has_flags`.
    pub fn read(args: &Args, has_flags: bool) -> Result<Self> {
        let Some(collective) = collective(&args.subject) else {
            let schedule = match args.subject.is_dir() {
                true => Schedule::from_goal(&Profile::read(&args.subject)?.to_goal())?,
                false => Schedule::read_goal(&args.subject)?,
            };
            args.request.refuse_for(&args.subject.display().to_string(), schedule.ranks())?;
            return Ok(Self::Schedule(schedule));
        };
        let (mut offsets, settings) = (Vec::new(), args.flags.resolve()?);
        let call = args.request.call(collective, &mut offsets)?;
        let is_shared = has_flags
            && !settings.transport.is_network()
            && settings.policy.shares_memory(collective, call.ranks, call.bytes()).is_some();
        let algorithm = (!is_shared).then(|| choose(&call, &settings.policy).algorithm);
        Ok(Self::Schedule(Schedule::of_collectives(&[(call, algorithm)])?))
    }

    pub fn ranks(&self) -> usize {
        match self {
            Self::Schedule(schedule) => schedule.ranks(),
            Self::Replay(_, ranks) => *ranks,
        }
    }

    pub fn simulate(&self, setup: &Setup) -> Result<Finish> {
        Ok(match (self, setup) {
            (Self::Schedule(schedule), Setup::LogGops(model)) => model.simulate(schedule)?.into(),
            (Self::Schedule(schedule), Setup::Offload(scenario)) => scenario.simulate(schedule)?.into(),
            (Self::Replay(replay, _), Setup::Offload(scenario)) => replay.simulate(scenario)?.into(),
            (Self::Replay(..), Setup::LogGops(_)) => unreachable!("LogGOPS takes a profile as GOAL"),
        })
    }
}
