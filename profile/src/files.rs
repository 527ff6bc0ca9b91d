//! A profile's files. Each rank has a summary in JSON, which is replaced whole, and a trace of one interval to a line.

#![allow(missing_docs, reason = "docs/profiling.md describes the fields")]

use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::path::{Path, PathBuf};

pub const FORMAT: u32 = 2;

pub fn summary_path(folder: &Path, rank: usize) -> PathBuf {
    folder.join(format!("rank-{rank}.json"))
}

pub fn trace_path(folder: &Path, rank: usize) -> PathBuf {
    folder.join(format!("rank-{rank}.trace"))
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub format: u32,
    pub rank: usize,
    pub ranks: usize,
    pub offload: String,
    pub elapsed_ns: u64,
    pub finished: bool,
    pub is_cut: bool,
    pub lines: Vec<SourceLine>,
    pub handlers: Vec<HandlerTimes>,
    /// The records from each rank and their bytes; and the direct accesses to each and theirs.
    pub received: Vec<[u64; 2]>,
    pub direct: Vec<[u64; 2]>,
    /// What follows is not in format 1.
    #[serde(flatten, default)]
    pub run: Run,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    pub transport: String,
    /// The cores that the ranks on this host may use, and the number of those ranks.
    pub host_cores: usize,
    pub host_ranks: usize,
    pub coprocessor_has_core: bool,
    pub ring_bytes: usize,
    pub overhead_ns: u64,
    pub regions: Vec<RegionTimes>,
    /// The members of each team that has had a barrier. An empty list stands for the whole job.
    pub teams: Vec<Vec<usize>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RegionTimes {
    pub name: String,
    pub entries: u64,
    pub elapsed_ns: u64,
    pub waited_ns: u64,
}

/// Where a C program called the library: a file with machine code, and an address as that file's own tables give it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CodeAddress {
    pub file: String,
    pub address: u64,
    /// When the file was last modified, in seconds since 1970. A file that has been built again has other lines.
    pub modified: u64,
}

impl CodeAddress {
    /// The value of `modified` for a file as it is now, or 0 if it is not there.
    pub fn modified(file: &str) -> u64 {
        let time = std::fs::metadata(file).and_then(|file| file.modified()).ok();
        time.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok()).map_or(0, |time| time.as_secs())
    }
}

/// Each pair is of operations and bytes; or of waits and their nanoseconds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SourceLine {
    pub place: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<CodeAddress>,
    pub local: [u64; 2],
    pub remote: [u64; 2],
    pub waits: [u64; 2],
}

/// Each triple is the median, the 99th percentile and the greatest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HandlerTimes {
    pub name: String,
    pub runs_by_rank: u64,
    pub runs_by_coprocessor: u64,
    pub total_ns: u64,
    pub time_ns: [u64; 3],
    pub delay_ns: Option<[u64; 3]>,
}

impl HandlerTimes {
    pub fn runs(&self) -> u64 {
        self.runs_by_rank.saturating_add(self.runs_by_coprocessor)
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The three ordered streams from one rank to another; and a lane from a rank to itself that stands for its step's own work.
pub const PROGRAM_LANE: u8 = 0;
pub const HANDLERS_LANE: u8 = 1;
pub const THREADS_LANE: u8 = 2;
pub const STEP_LANE: u8 = 3;
pub const LANES: u8 = 4;

/// Gives a struct fields that are left out of the file while they are zero or empty, as most are in most intervals.
macro_rules! sparse {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct $name {
            $($(#[$field_doc])* #[serde(skip_serializing_if = "is_default")] pub $field: $type,)*
        }
    };
}

sparse! {
    /// A stretch of one rank's run. A long wait or a long computation is an interval by itself, and shorter ones are added up.
    Interval {
        start: u64,
        end: u64,
        /// The time in the program's own code and its sends, and how much of that came after the last send.
        computed: u64,
        after: u64,
        /// The time in waits, and how much of that was for something that no record brought.
        waited: u64,
        unexplained: u64,
        operations: u64,
        polls: u64,
        waits: u64,
        /// How often the program sent something and then waited for records.
        rounds: u64,
        /// The longest wait: what it was for, and its place in the summary's lines.
        what: Cow<'static, str>,
        line: usize,
        /// What the program sent: to whom, in which lane, and the bytes.
        sent: Vec<(usize, u8, u64)>,
        handled: Vec<Handled>,
        needs: Vec<Need>,
        /// Places in the summary's teams, each with its number of barriers.
        barriers: Vec<(usize, u64)>,
        /// The places of the summary's regions that were open.
        regions: Vec<usize>,
    }
}

sparse! {
    /// The records that came from one rank in one lane. In [`STEP_LANE`] there are none, and the bytes are those sent.
    Handled {
        from: usize,
        lane: u8,
        records: u64,
        batches: u64,
        bytes: u64,
        time: u64,
        /// The replies and forwarded messages: to whom, and the bytes.
        sent: Vec<(usize, u64)>,
    }
}

sparse! {
    /// Waits for records from one rank in one lane. They needed these bytes beyond what earlier waits did.
    Need {
        from: usize,
        lane: u8,
        rounds: u64,
        bytes: u64,
    }
}
