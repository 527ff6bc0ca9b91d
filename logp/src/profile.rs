//! Reading a profile.

mod format1;
pub mod replay;

use std::collections::BTreeSet;
use std::path::Path;

use amlink_profile::files::{FORMAT, Interval, LANES, Summary, summary_path, trace_path};
use amlink_profile::sources::{LIBRARY, is_library_source};
use serde::de::DeserializeOwned;

use crate::{Error, Result, Versioned};

/// What a job left in the folder of `--profile`. This predicts the job's time if each co-processor had a core of its own.
///
/// ```
/// use amlink_logp::{Machine, Offload, Profile, Transport};
///
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/2")).unwrap();
/// let (profile, machine) = (Profile::read("profile")?, Machine::read("machine.toml")?);
/// let replay = profile.replay(&machine.parameters(Transport::Auto, Offload::Auto)?)?;
/// let mut scenario = profile.scenario(&machine)?;
/// scenario.cores *= 2;
/// println!("{} ns", replay.simulate(&scenario)?.last_ns());
/// # Ok::<(), amlink_logp::Error>(())
/// ```
#[derive(Debug)]
pub struct Profile {
    /// For each rank, unless its files are missing. Times count from the end of the barrier that starts the job.
    #[doc(hidden)]
    pub ranks: Vec<Option<(Summary, Vec<Interval>)>>,
}

fn bad(error: serde_json::Error) -> Error {
    Error(format!("it is not a file of a profile, or is damaged: {error}"))
}

fn read_summary(folder: &Path, rank: usize) -> Result<Option<Summary>> {
    let parse = |text: &str| {
        serde_json::from_str::<Versioned>(text).map_err(bad)?.up_to(FORMAT)?;
        let mut summary: Summary = serde_json::from_str(text).map_err(bad)?;
        if summary.format == 1 {
            let own = summary.lines.iter_mut().filter(|line| is_library_source(&line.place));
            own.for_each(|line| line.place = LIBRARY.into());
            summary.run.teams = vec![Vec::new()];
        }
        Ok(summary)
    };
    let path = summary_path(folder, rank);
    path.exists().then(|| crate::read(&path, parse)).transpose()
}

fn read_traces<T: DeserializeOwned>(folder: &Path, summaries: &[Option<Summary>]) -> Result<Vec<Vec<T>>> {
    let parse = |text: &str| {
        // A job that is killed may end its trace in the middle of a line.
        let whole = |line: &serde_json::Result<T>| !line.as_ref().is_err_and(serde_json::Error::is_eof);
        serde_json::Deserializer::from_str(text)
            .into_iter()
            .take_while(whole)
            .collect::<Result<_, _>>()
            .map_err(bad)
    };
    let read = |(rank, summary): (usize, &Option<Summary>)| match summary {
        Some(_) => crate::read(&trace_path(folder, rank), parse),
        None => Ok(Vec::new()),
    };
    summaries.iter().enumerate().map(read).collect()
}

/// Ranks start at different times, and their hosts have different clocks, but they leave the first barrier together.
fn align(trace: &mut Vec<Interval>) {
    let Some(first) = trace.iter().position(|interval| !interval.barriers.is_empty()) else { return };
    let origin = trace[first].end;
    trace.drain(..first);
    trace[0] = Interval { computed: 0, ..std::mem::take(&mut trace[0]) };
    for interval in trace {
        [interval.start, interval.end] =
            [interval.start, interval.end].map(|time| time.saturating_sub(origin));
    }
}

/// Whether a trace names only ranks, lanes and teams that exist.
fn is_consistent(summary: &Summary, trace: &[Interval]) -> bool {
    let exists = |rank: usize, lane: u8| rank < summary.ranks && lane < LANES;
    let is_team = |members: &Vec<usize>| members.iter().all(|&member| exists(member, 0));
    summary.run.teams.iter().all(is_team)
        && trace.iter().all(|interval| {
            interval.sent.iter().all(|&(to, lane, _)| exists(to, lane))
                && interval.needs.iter().all(|need| exists(need.from, need.lane))
                && interval.barriers.iter().all(|&(team, _)| team < summary.run.teams.len())
                && interval
                    .handled
                    .iter()
                    .all(|one| exists(one.from, one.lane) && one.sent.iter().all(|sent| exists(sent.0, 0)))
        })
}

impl Profile {
    /// Reads the profile in a folder. That of a job that was killed is read as far as it goes.
    ///
    /// # Errors
    /// If there is none, it is of a later format, or a file is damaged.
    pub fn read(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let named = |what: &str| Error(format!("{} {what}", folder.display()));
        let entries =
            folder.read_dir().map_err(|error| named(&format!("cannot be read as a profile: {error}")))?;
        let number = |name: String| name.strip_prefix("rank-")?.strip_suffix(".json")?.parse::<usize>().ok();
        let listed = BTreeSet::from_iter(
            entries.filter_map(|entry| number(entry.ok()?.file_name().into_string().ok()?)),
        );
        let first = listed.first().map(|&rank| read_summary(folder, rank)).transpose()?.flatten();
        let Summary { ranks, format, .. } = first.ok_or_else(|| named("holds no profile"))?;
        let count = ranks.clamp(1, amlink_profile::MAX_RANKS);
        let read = |rank| if listed.contains(&rank) { read_summary(folder, rank) } else { Ok(None) };
        let summaries = (0..count).map(read).collect::<Result<Vec<_>>>()?;
        let is_stray = |(rank, one): (usize, &Option<Summary>)| {
            one.as_ref().is_some_and(|one| (one.rank, one.ranks, one.format) != (rank, count, format))
        };
        let mixed = || named("holds the files of different jobs");
        if summaries.iter().enumerate().any(is_stray) || summaries.iter().all(Option::is_none) {
            return Err(mixed());
        }
        let traces = match format {
            1 => format1::upgrade(&summaries, read_traces(folder, &summaries)?).ok_or_else(mixed)?,
            _ => read_traces(folder, &summaries)?,
        };
        let mut ranks =
            Vec::from_iter(summaries.into_iter().zip(traces).map(|(summary, trace)| Some((summary?, trace))));
        for (summary, trace) in ranks.iter_mut().flatten() {
            is_consistent(summary, trace).then(|| align(trace)).ok_or_else(mixed)?;
        }
        Ok(Self { ranks })
    }

    /// The summaries of the ranks whose files are there. There is at least one.
    #[doc(hidden)]
    pub fn summaries(&self) -> impl Iterator<Item = &Summary> {
        self.ranks.iter().flatten().map(|(summary, _)| summary)
    }

    /// What is lacking from it, in sentences.
    pub fn gaps(&self) -> Vec<String> {
        type Files = (Summary, Vec<Interval>);
        let list = |holds: fn(Option<&Files>) -> bool, sentence: &str| {
            let ranks = (0..self.ranks.len()).filter(|&rank| holds(self.ranks[rank].as_ref()));
            let ranks = amlink_profile::show_cores(&ranks.collect::<Vec<_>>());
            (!ranks.is_empty()).then(|| format!("{sentence}, for rank {ranks}."))
        };
        let gaps = [
            list(|files| files.is_none(), "The files are missing"),
            list(
                |files| files.is_some_and(|(summary, _)| !summary.finished),
                "The job did not finish, so the profile is partial",
            ),
            list(
                |files| files.is_some_and(|(summary, _)| summary.is_cut),
                "The trace was cut at its limit, though the counts are whole",
            ),
            list(
                |files| files.is_some_and(|(summary, trace)| summary.finished && trace.is_empty()),
                "The trace has been lost, so the timeline and any prediction are wrong",
            ),
        ];
        gaps.into_iter().flatten().collect()
    }
}
