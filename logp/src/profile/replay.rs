//! Replaying a profile in the simulator.
//!
//! [`steps`] spreads what each interval counted over that interval, and [`graph`] joins the ranks' steps into a schedule.

mod graph;
mod steps;

use amlink_profile::files::Summary;

use super::Profile;
use crate::schedule::Schedule;
use crate::{Machine, Offload, Parameters, Result, Scenario, Transport};

/// A profile as a schedule, with the sizes of its replies, its forwarded messages, its handlers' times and its polls.
#[derive(Debug)]
pub struct Replay {
    schedule: Schedule,
    /// The members of each team, and the team of each round of collective flags.
    teams: Vec<Vec<usize>>,
    rounds: Vec<usize>,
    regions: Vec<String>,
    spans: Vec<Span>,
    /// The model's o and c, as far as the measured times include them.
    included_ns: [f64; 2],
}

/// One stay of a rank in a region, between the ends of two operations.
#[derive(Debug)]
struct Span {
    rank: usize,
    region: usize,
    after: Option<u32>,
    until: Option<u32>,
}

/// The times that a [`Replay`] predicts, or that its profile measured.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// When each rank finishes, from the barrier that starts the job.
    pub finish_ns: Vec<f64>,
    /// Each region's name, with the time that its slowest rank spends in it.
    pub regions_ns: Vec<(String, f64)>,
    /// The simulator's operations and arrivals.
    pub events: u64,
}

impl Prediction {
    /// When the last rank finishes.
    pub fn last_ns(&self) -> f64 {
        self.finish_ns.iter().copied().fold(0.0, f64::max)
    }
}

impl Replay {
    /// Runs it.
    ///
    /// # Errors
    /// For a negative parameter.
    pub fn simulate(&self, scenario: &Scenario) -> Result<Prediction> {
        let mut scenario = *scenario;
        let (costs, [send, occupancy]) = (&mut scenario.parameters, self.included_ns);
        // A negative one is left as it is, to be refused.
        costs.send -= send.min(costs.send.abs());
        costs.occupancy -= occupancy.min(costs.occupancy.abs());
        let (outcome, ends_ns) = scenario.run(&self.schedule)?;
        let end = |operation: Option<u32>| operation.map_or(0.0, |operation| ends_ns[operation as usize]);
        let mut regions_ns = Vec::from_iter(self.regions.iter().map(|name| (name.clone(), 0f64)));
        for spans in self.spans.chunk_by(|a, b| (a.region, a.rank) == (b.region, b.rank)) {
            let slowest = &mut regions_ns[spans[0].region].1;
            *slowest = slowest.max(spans.iter().map(|span| end(span.until) - end(span.after)).sum());
        }
        Ok(Prediction { finish_ns: outcome.finish_ns, regions_ns, events: outcome.events })
    }
}

impl Profile {
    fn first(&self) -> &Summary {
        self.summaries().next().expect("a profile has a rank")
    }

    /// The mode that the job ran in.
    pub fn offload(&self) -> Offload {
        self.first().offload.parse().unwrap_or_default()
    }

    /// The transport that the job ran on. A profile of format 1 is taken to be of shared memory.
    pub fn transport(&self) -> Transport {
        self.first().run.transport.parse().unwrap_or(Transport::Shm)
    }

    /// The job as it was run, on a `machine`: its mode, its transport, its rings and its cores.
    ///
    /// # Errors
    /// If the machine has no parameters for that mode and transport.
    pub fn scenario(&self, machine: &Machine) -> Result<Scenario> {
        let mut scenario =
            Scenario::new(self.offload(), machine.parameters(self.transport(), self.offload())?);
        let (run, ranks) = (&self.first().run, self.ranks.len());
        let shared = (ranks.saturating_mul(run.host_cores) / run.host_ranks.max(1)).min(ranks);
        scenario.cores = if run.coprocessor_has_core { 2 * ranks } else { shared };
        scenario.transport = self.transport();
        scenario.ring_bytes = if run.ring_bytes > 0 { run.ring_bytes } else { scenario.ring_bytes };
        Ok(scenario)
    }

    /// What the job's own run took, with the profiler's cost in it.
    pub fn measured(&self) -> Prediction {
        let end = |rank: &Option<(Summary, Vec<_>)>| {
            Some(rank.as_ref()?.1.last().map(|last: &amlink_profile::files::Interval| last.end)? as f64)
        };
        let mut regions_ns = Vec::from_iter(self.region_names().into_iter().map(|name| (name, 0f64)));
        for times in self.summaries().flat_map(|summary| &summary.run.regions) {
            let slowest = regions_ns.iter_mut().filter(|(name, _)| *name == times.name);
            slowest.for_each(|(_, slowest)| *slowest = slowest.max(times.elapsed_ns as f64));
        }
        Prediction {
            finish_ns: self.ranks.iter().map(|rank| end(rank).unwrap_or(0.0)).collect(),
            regions_ns,
            events: 0,
        }
    }

    fn region_names(&self) -> Vec<String> {
        let mut seen = std::collections::HashSet::new();
        let names = self.summaries().flat_map(|summary| &summary.run.regions).map(|region| &region.name);
        names.filter(|&name| seen.insert(name)).cloned().collect()
    }

    /// Makes a schedule that does what the job did, as far as the traces go.
    ///
    /// The times that were measured include the library's work. So that the simulator does not charge for it again, this
    /// takes the parameters of the machine, transport and mode that the job was `measured_with`.
    ///
    /// # Errors
    /// If the schedule would have more than [`crate::MAX_OPERATIONS`].
    pub fn replay(&self, measured_with: &Parameters) -> Result<Replay> {
        graph::build(self, measured_with)
    }

    /// The job's run in GOAL. Unlike a [`Replay`], that has no polls, and its sends and handlers keep all their measured time. If
    /// the run is too long for a schedule, the text says so and does not parse.
    pub fn to_goal(&self) -> String {
        let mut text = String::new();
        match self.replay(&Parameters::default()) {
            Ok(Replay { schedule, teams, rounds, .. }) => {
                let members = |round: u32| &teams[rounds[round as usize]][..];
                schedule.write_goal(members, &mut text).expect("a string takes any text");
            }
            Err(error) => text = format!("// {error}\n"),
        }
        text
    }
}
