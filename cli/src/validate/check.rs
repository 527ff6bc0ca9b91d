//! Predicting one case, and measuring it.

use amlink_am::{Offload, Rules, Transport};
use amlink_benches::{Case, STEPS, Trial, is_replayed, measured_ns, predict};
use amlink_logp::{Machine, Parameters, Profile, Scenario};
use amlink_offload::allowed_cores;
use serde::Serialize;

use super::median;
use crate::calibrate::Sampler;
use crate::failure::{Failure, Result};
use crate::runner::Runner;

pub const MODES: [Offload; 2] = [Offload::Off, Offload::Auto];
/// The place there of the mode that programs are profiled in, which is the default one.
const PROFILED: usize = 1;
/// A sample of the parameters is taken for each run, so its own runs are short.
const CALIBRATION_MS: u64 = 5;

/// A case in one mode. Each time is a median.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    #[serde(flatten)]
    pub case: Case,
    pub offload: String,
    pub rules: String,
    pub predicted_ns: f64,
    pub measured_ns: f64,
    /// The difference, as a fraction of what was measured.
    pub error: f64,
    /// The same for the measurements that were made before the predictions, in the place of those.
    pub drift: f64,
    /// The median ratio of a measurement in this mode to the one with `off` beside it.
    pub over_off: f64,
    /// For a program: its time under the profiler, over its time without.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profiled: Option<f64>,
}

/// Where parameters come from.
pub enum Source<'r> {
    File(Machine),
    /// The machine's speed drifts, so they are measured anew just before each run.
    Interleaved(Sampler<'r>),
}

pub struct Checker<'r> {
    pub runner: &'r Runner,
    pub source: Source<'r>,
    pub transport: Transport,
    pub repeat: usize,
}

impl Checker<'_> {
    fn parameters(&self, offload: Offload) -> Result<Parameters> {
        match &self.source {
            Source::File(machine) => Ok(machine.parameters(self.transport, offload)?),
            Source::Interleaved(sampler) => {
                sampler.sample((self.transport, offload), CALIBRATION_MS, None, |_| ())
            }
        }
    }

    fn measure(&self, trial: Trial, profile: Option<&std::path::Path>) -> Result<f64> {
        Ok(self.runner.try_out(trial, profile)?.as_ref().map_or(0.0, measured_ns))
    }

    fn scenario(&self, offload: Offload) -> Result<Scenario> {
        let mut scenario = Scenario::new(offload, self.parameters(offload)?);
        (scenario.cores, scenario.transport) = (allowed_cores().len(), self.transport);
        Ok(scenario)
    }

    /// For each mode: a measurement, the prediction, and another measurement. A program is replayed in both modes from one
    /// profile, whose run's time comes last.
    fn round(&self, trial: impl Fn(Offload) -> Trial) -> Result<([[f64; 3]; 2], f64)> {
        let (Trial { case, rules, .. }, mut times) = (trial(Offload::Off), [[0.0; 3]; 2]);
        if !is_replayed(&case) {
            for (times, mode) in times.iter_mut().zip(MODES) {
                let (before, scenario) = (self.measure(trial(mode), None)?, self.scenario(mode)?);
                *times = [before, predict(&case, rules, &scenario)?, self.measure(trial(mode), None)?];
            }
            return Ok((times, 0.0));
        }
        let folder = tempfile::tempdir()
            .map_err(|error| Failure::new(format!("cannot make a folder for a profile: {error}")))?;
        let before = [self.measure(trial(MODES[0]), None)?, self.measure(trial(MODES[1]), None)?];
        let scenarios = [self.scenario(MODES[0])?, self.scenario(MODES[1])?];
        let profiled = self.measure(trial(MODES[PROFILED]), Some(folder.path()))?;
        let after = [self.measure(trial(MODES[0]), None)?, self.measure(trial(MODES[1]), None)?];
        let replay = Profile::read(folder.path())?.replay(&scenarios[PROFILED].parameters)?;
        for (mode, times) in times.iter_mut().enumerate() {
            let regions = replay.simulate(&scenarios[mode])?.regions_ns;
            let steps = regions.into_iter().find(|(name, _)| name == STEPS).map_or(0.0, |(_, time)| time);
            *times = [before[mode], steps, after[mode]];
        }
        Ok((times, profiled / after[PROFILED]))
    }

    pub fn check(&self, case: Case, rules: Rules) -> Result<[Check; 2]> {
        let trial = |case, offload| Trial { case, offload, transport: self.transport, rules };
        let case = self.runner.fit(trial(case, Offload::Off))?.case;
        let rounds = (0..self.repeat)
            .map(|_| self.round(|offload| trial(case, offload)))
            .collect::<Result<Vec<_>>>()?;
        Ok([0, 1].map(|mode| {
            let of = |which: usize| rounds.iter().map(move |(times, _)| times[mode][which]);
            let error = |which: usize| {
                (median(of(which).zip(of(2)).map(|(time, measured)| time / measured)) - 1.0).abs()
            };
            Check {
                case,
                offload: MODES[mode].to_string(),
                rules: rules.to_string(),
                predicted_ns: median(of(1)),
                measured_ns: median(of(2)),
                error: error(1),
                drift: error(0),
                over_off: median(
                    rounds
                        .iter()
                        .flat_map(|(times, _)| [0, 2].map(|which| times[mode][which] / times[0][which])),
                ),
                profiled: (is_replayed(&case) && mode == PROFILED)
                    .then(|| median(rounds.iter().map(|round| round.1))),
            }
        }))
    }
}
