//! What the model predicts from a profile: each mode on shared cores and with spare ones, beside the replay's own error.

use std::fmt;

use amlink_am::Offload;
use amlink_benches::Ratio;
use amlink_logp::{Machine, Prediction, Profile, Scenario};

use crate::failure::{Result, plain};
use crate::page::Section;
use crate::profile::{label, ranks, time};
use crate::table::Table;

/// A replay that is off by more than this share of the run comes with a warning.
const LARGE_ERROR: f64 = 0.25;

/// The predictions for one number of cores.
pub struct Placed {
    pub name: String,
    /// One for each mode.
    pub predictions: Vec<Prediction>,
}

pub struct Forecast {
    modes: Vec<Offload>,
    pub placements: Vec<Placed>,
    /// The profiled run as it was measured, and as it is replayed with nothing changed.
    pub measured: Prediction,
    pub replayed: Prediction,
    origin: String,
}

/// The time of a region, or of the whole run.
pub fn time_of(prediction: &Prediction, region: Option<&str>) -> Option<f64> {
    let named = |region| prediction.regions_ns.iter().find(|(name, _)| name == region).map(|&(_, time)| time);
    region.map_or(Some(prediction.last_ns()), named)
}

/// How a time differs from a `measured` one.
fn error(time_ns: f64, measured_ns: f64) -> String {
    format!("{:+}%", (100.0 * (time_ns / measured_ns.max(1.0) - 1.0)).round() as i64)
}

/// A job like the profile's, in each of some modes, on the cores that it had unless its co-processors had their own.
pub fn scenarios(
    profile: &Profile,
    machine: &Machine,
    like: Scenario,
    modes: &[Offload],
) -> Result<Vec<Scenario>> {
    let scenario = |&offload: &Offload| {
        let mut scenario = like;
        (scenario.offload, scenario.parameters) = (offload, machine.parameters(like.transport, offload)?);
        scenario.cores = like.cores.min(profile.ranks.len());
        Ok(scenario)
    };
    modes.iter().map(scenario).collect()
}

impl Forecast {
    /// `as_run` is the profile's own scenario. Unless the others' `cores_are_given`, each is also run with a spare core for each rank.
    pub fn new(
        profile: &Profile,
        as_run: &Scenario,
        scenarios: &[Scenario],
        cores_are_given: bool,
    ) -> Result<Self> {
        let (replay, count) = (profile.replay(&as_run.parameters)?, profile.ranks.len());
        let cores = Some(scenarios[0].cores).filter(|&cores| cores > 0).unwrap_or(count);
        let name = match cores {
            _ if cores == count => "shared".into(),
            _ if cores == 2 * count => "spare".into(),
            1 => "1 core".into(),
            _ => format!("{cores} cores"),
        };
        let placed = |(name, cores): (String, usize)| {
            let simulate =
                |&(mut scenario): &Scenario| (scenario.cores = cores, replay.simulate(&scenario)).1;
            Ok(Placed {
                name,
                predictions: scenarios.iter().map(simulate).collect::<amlink_logp::Result<_>>()?,
            })
        };
        let others = [("shared".into(), count), ("spare".into(), 2 * count)];
        let others = others.into_iter().filter(|&(_, other)| !cores_are_given && other > cores);
        let placements = [(name, cores)].into_iter().chain(others).map(placed).collect::<Result<_>>()?;
        let origin = format!("{} with offload {} over {}", ranks(count), as_run.offload, as_run.transport);
        let modes = scenarios.iter().map(|scenario| scenario.offload).collect();
        Ok(Self {
            modes,
            placements,
            measured: profile.measured(),
            replayed: replay.simulate(as_run)?,
            origin,
        })
    }

    pub fn modes(&self) -> &[Offload] {
        &self.modes
    }

    fn regions(&self) -> impl Iterator<Item = Option<&str>> {
        self.measured.regions_ns.iter().map(|(name, _)| Some(&**name)).chain([None])
    }

    fn predictions(&self) -> (String, Table) {
        let place = |mode| self.modes.iter().position(|&other| other == mode);
        let pair = place(Offload::Off).zip(place(Offload::Auto));
        let heading =
            ["region".into(), "cores".into()].into_iter().chain(self.modes.iter().map(Offload::to_string));
        let mut table = Table::new(heading.chain(pair.map(|_| "auto over off".into())));
        for (region, placed) in
            self.regions().flat_map(|region| self.placements.iter().map(move |placed| (region, placed)))
        {
            let times = Vec::from_iter(placed.predictions.iter().filter_map(|one| time_of(one, region)));
            let ratio = pair.map(|(off, auto)| Ratio::digits(times[auto].max(1.0) / times[off].max(1.0)));
            let times = times.into_iter().map(|one| time(one as u64));
            table.push([label(region), placed.name.clone()].into_iter().chain(times).chain(ratio));
        }
        let text = "These times are predicted, not measured. With shared cores a co-processor runs on its rank's core, and with \
                    spare ones it has its own.";
        (text.into(), table)
    }

    /// `timed` gives a region's time without the profiler, where that is known.
    fn errors(&self, timed: impl Fn(Option<&str>) -> Option<f64>) -> (String, Table) {
        let has_timed = timed(None).is_some();
        let heading = ["region", "replayed", "profiled run", "error", "timed runs", "error"];
        let mut table = Table::new(&heading[..if has_timed { 6 } else { 4 }]);
        for region in self.regions() {
            let replayed = time_of(&self.replayed, region).unwrap_or(0.0);
            let beside = |measured: f64| [time(measured as u64), error(replayed, measured)];
            let measured = time_of(&self.measured, region).into_iter().chain(timed(region)).flat_map(beside);
            table.push([label(region), time(replayed as u64)].into_iter().chain(measured));
        }
        let mut text = format!(
            "The profile is of {}. Replayed as it was run, it shows how far to trust the model.",
            plain(&self.origin)
        );
        if (self.replayed.last_ns() / self.measured.last_ns() - 1.0).abs() > LARGE_ERROR {
            text += " Here the error is large, so do not rely on the prediction.";
        }
        (text, table)
    }

    pub fn tables(&self, timed: impl Fn(Option<&str>) -> Option<f64>) -> Tables {
        Tables([self.predictions(), self.errors(timed)])
    }
}

/// A forecast's two tables, each with its text.
pub struct Tables([(String, Table); 2]);

impl Tables {
    pub fn sections(&self) -> impl Iterator<Item = Section> {
        let section = |(title, (text, table)): (&str, &(String, Table))| Section {
            table: Some(table.clone()),
            ..Section::new(title, text)
        };
        ["A prediction", "The replay's error"].into_iter().zip(&self.0).map(section)
    }
}

impl fmt::Display for Tables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [(first, predictions), (second, errors)] = &self.0;
        write!(f, "{first}\n{predictions}\n{second}\n{}", errors.to_string().trim_end())
    }
}
