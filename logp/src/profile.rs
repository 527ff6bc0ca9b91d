//! Reading a profile.

mod replay;

use std::path::Path;

use amlink_profile::files::{Event, FORMAT, Summary, summary_path, trace_path};

use crate::{Error, Result, Versioned};

/// What a job left in the folder of `--profile`.
#[derive(Debug)]
pub struct Profile {
    /// For each rank, unless its files are missing.
    #[doc(hidden)]
    pub ranks: Vec<Option<(Summary, Vec<Event>)>>,
}

fn bad(error: serde_json::Error) -> Error {
    Error(error.to_string())
}

fn read_summary(folder: &Path, rank: usize) -> Result<Option<Summary>> {
    let parse = |text: &str| {
        serde_json::from_str::<Versioned>(text).map_err(bad)?.require(FORMAT)?;
        serde_json::from_str(text).map_err(bad)
    };
    let path = summary_path(folder, rank);
    path.exists().then(|| crate::read(&path, parse)).transpose()
}

fn read_rank(folder: &Path, rank: usize) -> Result<Option<(Summary, Vec<Event>)>> {
    let Some(summary) = read_summary(folder, rank)? else { return Ok(None) };
    let mut events: Vec<Event> = crate::read(&trace_path(folder, rank), |text| {
        // A job that is killed may end its trace in the middle of an event.
        let whole = |event: &serde_json::Result<Event>| !event.as_ref().is_err_and(serde_json::Error::is_eof);
        serde_json::Deserializer::from_str(text)
            .into_iter()
            .take_while(whole)
            .collect::<Result<_, _>>()
            .map_err(bad)
    })?;
    // Ranks start at different times, and their hosts have different clocks, but they leave the first barrier together.
    if let Some(&Event::Wait { end: origin, .. }) = events.first() {
        for event in &mut events {
            match event {
                Event::Wait { start, end, .. } => {
                    [*start, *end] = [*start, *end].map(|time| time.saturating_sub(origin))
                }
                Event::Sent { at, .. } => *at = at.saturating_sub(origin),
            }
        }
    }
    Ok(Some((summary, events)))
}

impl Profile {
    /// Reads the profile in a folder. That of a job that was killed is read as far as it goes.
    ///
    /// # Errors
    /// If there is none, it is of a later format, or a file is damaged.
    pub fn read(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let mut found =
            (0..amlink_profile::MAX_RANKS).filter_map(|rank| read_summary(folder, rank).transpose());
        let first = found.next().ok_or_else(|| Error(format!("{} holds no profile", folder.display())))??;
        let count = first.ranks.clamp(1, amlink_profile::MAX_RANKS);
        let ranks = (0..count).map(|rank| read_rank(folder, rank)).collect::<Result<Vec<_>>>()?;
        for (summary, events) in ranks.iter().flatten() {
            let is_stray = |event: &Event| matches!(*event, Event::Sent { to, .. } if to >= count);
            if summary.ranks != count || summary.rank >= count || events.iter().any(is_stray) {
                return Err(Error(format!("{} holds the files of different jobs", folder.display())));
            }
        }
        Ok(Self { ranks })
    }

    /// What is lacking from it, in sentences.
    pub fn gaps(&self) -> Vec<String> {
        let list = |holds: fn(Option<&Summary>) -> bool, sentence: &str| {
            let ranks = (0..self.ranks.len())
                .filter(|&rank| holds(self.ranks[rank].as_ref().map(|(summary, _)| summary)));
            let ranks = amlink_profile::show_cores(&ranks.collect::<Vec<_>>());
            (!ranks.is_empty()).then(|| format!("{sentence}, for rank {ranks}."))
        };
        let gaps = [
            list(|summary| summary.is_none(), "The files are missing"),
            list(
                |summary| summary.is_some_and(|one| !one.finished),
                "The job did not finish, so the profile is partial",
            ),
            list(
                |summary| summary.is_some_and(|one| one.is_cut),
                "The trace was cut at its limit, though the counts are whole",
            ),
        ];
        gaps.into_iter().flatten().collect()
    }
}
