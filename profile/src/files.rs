//! A profile's files. Each rank has a summary in JSON, which is replaced whole, and a trace of one event to a line.

#![allow(missing_docs, reason = "docs/profiling.md describes the fields")]

use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::path::{Path, PathBuf};

pub const FORMAT: u32 = 1;

pub fn summary_path(folder: &Path, rank: usize) -> PathBuf {
    folder.join(format!("rank-{rank}.json"))
}

pub fn trace_path(folder: &Path, rank: usize) -> PathBuf {
    folder.join(format!("rank-{rank}.trace"))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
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
}

/// Each pair is of operations and bytes; or of waits and their nanoseconds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SourceLine {
    pub place: String,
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

/// Times count from the rank's start. The first wait is the barrier that all ranks leave together.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    /// `line` is a place in the summary's list.
    Wait { start: u64, end: u64, line: usize, what: Cow<'static, str>, meets: bool },
    /// All that went to one rank since the last wait, and wants replies or does not.
    Sent { at: u64, to: usize, count: u64, bytes: u64, reply_bytes: Option<u64> },
}
