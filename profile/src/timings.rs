//! The files of `--timings`. Each rank of each job writes one, in JSON, when it finishes.

use serde::{Deserialize, Serialize};
use std::ops::{AddAssign, Sub};
use std::path::Path;
use std::{fs, io};

/// The version of the files. Keys may be added within a version.
pub const FORMAT: u32 = 1;

/// What one rank did in a region, or in the whole job.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    /// The time spent there.
    pub elapsed_ns: u64,
    /// The messages, calls, MPI messages and accesses through handlers that it handled meanwhile.
    pub handled: u64,
    /// The part of the time that it waited in the library. Only a profiled run measures this.
    pub waited_ns: u64,
}

impl AddAssign for Totals {
    fn add_assign(&mut self, more: Self) {
        self.elapsed_ns = self.elapsed_ns.saturating_add(more.elapsed_ns);
        self.handled = self.handled.saturating_add(more.handled);
        self.waited_ns = self.waited_ns.saturating_add(more.waited_ns);
    }
}

impl Sub for Totals {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            elapsed_ns: self.elapsed_ns - earlier.elapsed_ns,
            handled: self.handled - earlier.handled,
            waited_ns: self.waited_ns - earlier.waited_ns,
        }
    }
}

/// One rank's file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timings {
    /// [`FORMAT`].
    pub format: u32,
    /// The rank that wrote it.
    pub rank: usize,
    /// The size of its job.
    pub ranks: usize,
    /// The mode that it ran in.
    pub offload: String,
    /// From joining the job to finishing it.
    pub job: Totals,
    /// Each region with its name, in the order in which they were first begun.
    pub regions: Vec<(String, Totals)>,
}

impl Timings {
    /// Reads a folder that holds nothing but such files, and sorts them by rank.
    pub fn read_all(folder: &Path) -> io::Result<Vec<Self>> {
        let read = |entry: io::Result<fs::DirEntry>| Ok(serde_json::from_slice(&fs::read(entry?.path())?)?);
        let mut all: Vec<Self> = fs::read_dir(folder)?.map(read).collect::<io::Result<_>>()?;
        if let Some(Self { format, .. }) = all.iter().find(|timings| timings.format > FORMAT) {
            return Err(io::Error::other(format!(
                "they have format {format}, and this amlink reads up to {FORMAT}"
            )));
        }
        let is_stray = |timings: &&Self| timings.rank >= timings.ranks || timings.ranks > crate::MAX_RANKS;
        if let Some(Self { rank, ranks, .. }) = all.iter().find(is_stray) {
            return Err(io::Error::other(format!("a file is of rank {rank} of {ranks}, which no job has")));
        }
        all.sort_by_key(|timings| timings.rank);
        Ok(all)
    }
}
