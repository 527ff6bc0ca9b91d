//! Regions: named parts of a program, which `amlink compare` times apart from the rest.

use std::collections::HashMap;
use std::time::Instant;

use amlink_engine::error::warn;
use amlink_nic::SMALL_STACK_BYTES;
use amlink_profile::timings::{FORMAT, Timings, Totals};

use super::Rank;
use crate::Result;

/// Regions with further names are added up as one.
const MAX_NAMES: usize = 256;
const OTHERS: &str = "(other regions)";

/// A part of the program that is being timed. Dropping it ends the part. See [`Rank::region`].
#[derive(Debug)]
#[must_use = "the region ends when this is dropped, so bind it to a name such as `_region`"]
pub struct Region<'r> {
    rank: &'r Rank,
    index: usize,
}

struct Entry {
    name: String,
    /// How many times it is open. Only the outermost is timed.
    depth: usize,
    began: Totals,
    totals: Totals,
}

/// A rank's regions, in the order in which they were first begun.
pub struct Regions {
    origin: Instant,
    entries: Vec<Entry>,
    by_name: HashMap<String, usize>,
}

impl Regions {
    pub fn new() -> Self {
        Self { origin: Instant::now(), entries: Vec::new(), by_name: HashMap::new() }
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied().or((self.entries.len() > MAX_NAMES).then_some(MAX_NAMES))
    }

    fn add(&mut self, name: &str) -> usize {
        let (index, zero) = (self.entries.len(), Totals::default());
        let name = if index < MAX_NAMES { name } else { OTHERS };
        self.by_name.insert(name.into(), index);
        self.entries.push(Entry { name: name.into(), depth: 0, began: zero, totals: zero });
        index
    }
}

impl Rank {
    /// Begins a part of the program that `amlink compare` times by itself, so that set-up stays out of the figures. It lasts
    /// until the result is dropped.
    ///
    /// It is not collective and does not wait, so put a barrier before it if the ranks arrive at different times. Regions
    /// may nest or overlap, and the times of those with the same name add up. A job has up to 256 names, and any further
    /// ones are reported together.
    ///
    /// ```
    /// amlink_am::run(|rank| {
    ///     let total = rank.state(0u64)?;
    ///     let add = rank.handler(total, |total, x: u64, _| *total += x)?;
    ///     let _region = rank.region("many to one")?;
    ///     (0..1000).try_for_each(|x| rank.send(add, 0, x))?;
    ///     rank.quiesce()
    /// })?;
    /// # Ok::<(), amlink_am::Error>(())
    /// ```
    #[doc(alias = "timer", alias = "phase")]
    pub fn region(&self, name: &str) -> Result<Region<'_>> {
        self.job().check()?;
        let regions = &mut *self.regions.borrow_mut();
        let index = regions.find(name).unwrap_or_else(|| regions.add(name));
        let entry = &mut regions.entries[index];
        if entry.depth == 0 {
            self.worker().note_region(index, &entry.name);
            entry.began = self.totals_since(regions.origin);
        }
        entry.depth += 1;
        Ok(Region { rank: self, index })
    }

    fn totals_since(&self, origin: Instant) -> Totals {
        Totals {
            elapsed_ns: origin.elapsed().as_nanos() as u64,
            handled: self.worker().shared.handled(),
            waited_ns: self.worker().shared.profiler.as_ref().map_or(0, |profiler| profiler.waited_ns()),
        }
    }

    /// Returns false if it is not open.
    fn end_region(&self, index: usize) -> bool {
        let regions = &mut *self.regions.borrow_mut();
        let entry = &mut regions.entries[index];
        let Some(depth) = entry.depth.checked_sub(1) else { return false };
        entry.depth = depth;
        if depth == 0 {
            entry.totals += self.totals_since(regions.origin) - entry.began;
            self.worker().note_region(index, &entry.name);
        }
        true
    }

    pub(crate) fn end_region_named(&self, name: &str) -> bool {
        let index = self.regions.borrow().find(name);
        index.is_some_and(|index| self.end_region(index))
    }

    /// At the end of the job, which also ends the regions that are still open. A failure to write does not fail the job.
    pub(super) fn write_timings(&self) {
        let (job, regions) = (&self.job(), self.regions.borrow());
        let Some(folder) = &job.settings.timings else { return };
        let whole = self.totals_since(regions.origin);
        let closed = |entry: &Entry| {
            let mut totals = entry.totals;
            if entry.depth > 0 {
                totals += whole - entry.began;
            }
            (entry.name.clone(), totals)
        };
        let timings = Timings {
            format: FORMAT,
            rank: self.worker().id,
            ranks: self.worker().ranks,
            offload: self.offload().to_string(),
            job: whole,
            regions: regions.entries.iter().map(closed).collect(),
        };
        // On a thread of ours, a write past `ulimit -f` gives an error and no signal.
        let (own, name) = (folder.clone(), format!("job-{:x}-rank-{}.json", job.job_id, job.rank));
        let write = move || {
            std::fs::create_dir_all(&own)
                .and_then(|()| amlink_nic::file::write(own.join(name), serde_json::to_vec(&timings)?))
        };
        let thread = amlink_nic::spawn("amlink-timings".into(), SMALL_STACK_BYTES, write);
        if let Err(error) = thread.and_then(|thread| thread.join().expect("writing does not panic")) {
            warn(format_args!(
                "warning: rank {} cannot write its timings in {}: {error}",
                self.worker().id,
                folder.display()
            ));
        }
    }
}

impl Drop for Region<'_> {
    fn drop(&mut self) {
        self.rank.end_region(self.index);
    }
}
