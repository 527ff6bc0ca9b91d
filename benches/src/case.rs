//! Workloads and their parameters.

use crate::Metric;
use amlink_am::{Offload, Transport};
use serde::{Deserialize, Serialize};

/// The modes that are compared, in the order that they are shown.
pub const MODES: [Offload; 3] = [Offload::Off, Offload::Auto, Offload::On];

/// The longest message that a workload sends. `stream` holds 64 of them at each end.
const MAX_BYTES: usize = 1 << 30;
const MAX_STREAM_BYTES: usize = 32 << 20;
/// About what a short message takes over TCP.
const TCP_HOP_NS: u64 = 10_000;
/// A probe does one part in this many of a case's work, and no count is cut below the fewest.
const PROBE_PARTS: u64 = 100;
const FEWEST: u64 = 10;
/// A case that would take longer than this is shortened.
const LONGEST_S: f64 = 1.0;

/// What is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "`Workload::describe` says what each does")]
pub enum Workload {
    Fanin,
    Burst,
    Pingpong,
    Stream,
    Busy,
    Overlap,
    Update,
    Gather,
    Barrier,
    Allreduce,
    Bcast,
    Alltoall,
    Em3d,
    Sort,
    Floor,
    Wordcount,
    Transpose,
    Triangles,
    Bfs,
    Randperm,
    Cg,
    Ptrans,
    Neighbour,
    Fock,
    Steal,
}

impl Workload {
    /// Every workload.
    pub const ALL: &[Self] = {
        use Workload::*;
        &[
            Wordcount, Transpose, Triangles, Bfs, Randperm, Cg, Ptrans, Neighbour, Fock, Steal, Fanin, Burst,
            Pingpong, Stream, Busy, Overlap, Update, Gather, Barrier, Allreduce, Bcast, Alltoall, Em3d, Sort,
            Floor,
        ]
    };

    /// Whether it is a whole program, which uses all of its job's ranks.
    pub fn is_application(self) -> bool {
        use Workload::*;
        self.has_tasks() || matches!(self, Wordcount | Transpose | Triangles | Bfs | Randperm | Cg | Ptrans)
    }

    /// Whether it is an application whose tasks take a case's slice on average.
    pub fn has_tasks(self) -> bool {
        matches!(self, Self::Neighbour | Self::Fock | Self::Steal)
    }

    /// Its name and its work.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Fanin => ("fanin", "Every other rank sends to rank 0, whose handler sums"),
            Self::Burst => {
                ("burst", "The sender's time for each send, in bursts of 64 between 50 µs of computing")
            }
            Self::Pingpong => ("pingpong", "Half the round trip of a call"),
            Self::Stream => ("stream", "Windows of 64 transfers into the receiver's buffers"),
            Self::Busy => ("busy", "Round trips to a rank that polls once in a slice of computing"),
            Self::Overlap => ("overlap", "Time to complete a transfer at a rank that computes for 5 ms"),
            Self::Update => ("update", "Every rank adds 1 to random words of a spread table"),
            Self::Gather => {
                ("gather", "Every rank gets random words of a spread table, with a sync each 1,024")
            }
            Self::Barrier => ("barrier", "One barrier"),
            Self::Allreduce => ("allreduce", "One sum of doubles"),
            Self::Bcast => ("bcast", "One broadcast, with the root in rotation"),
            Self::Alltoall => ("alltoall", "One exchange of a block with every rank"),
            Self::Em3d => ("em3d", "One step of EM3D with uneven work, whose gets go through handlers"),
            Self::Sort => ("sort", "One sample sort of 32,768 keys a rank, whose stores go through handlers"),
            Self::Floor => ("floor", "The machine's limits, without amlink"),
            Self::Wordcount => ("wordcount", "A word count that only sends"),
            Self::Transpose => ("transpose", "The transpose of a sparse matrix, through handlers"),
            Self::Triangles => ("triangles", "Triangle counting, by request and reply"),
            Self::Bfs => ("bfs", "Breadth-first search, by handlers that forward"),
            Self::Randperm => ("randperm", "A random permutation, by compare-and-swap"),
            Self::Cg => ("cg", "Conjugate gradients on a grid, with halos"),
            Self::Ptrans => {
                ("ptrans", "The transpose of a dense matrix, by large non-blocking MPI exchanges")
            }
            Self::Neighbour => ("neighbour", "Each rank computes a task, and then calls its neighbour"),
            Self::Fock => {
                ("fock", "Tasks from a shared counter, which get and accumulate blocks of global arrays")
            }
            Self::Steal => ("steal", "Adaptive quadrature, by work stealing from queues in global memory"),
        }
    }

    /// Its name.
    pub fn name(self) -> &'static str {
        self.describe().0
    }

    /// The figures that it reports, the main one first.
    pub fn metrics(self) -> &'static [Metric] {
        use Metric::*;
        match self {
            Self::Fanin => &[MsgsPerS, SlowestSenderMsgsPerS],
            Self::Burst => &[SendNs],
            Self::Pingpong => &[MeanNs, P50Ns, P99Ns],
            Self::Stream => &[BytesPerS],
            Self::Busy => &[MeanNs, P50Ns, P99Ns, ComputeSlowdown],
            Self::Overlap => &[MeanNs, P50Ns],
            Self::Update | Self::Gather => &[OpsPerS],
            Self::Floor => &[MeanNs, MsgsPerS],
            _ => &[MeanNs],
        }
    }
}

/// A workload with all its parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Case {
    /// What is measured.
    pub bench: Workload,
    /// The ranks that take part.
    pub ranks: usize,
    /// The size of a message.
    pub bytes: usize,
    /// Messages or accesses for each rank; or bursts, round trips, windows, calls or steps.
    pub count: u64,
    /// How long the target computes between polls. With 0 it waits in the library. For an application, the mean length of
    /// a task.
    pub slice_us: u64,
    /// How long each handler works.
    pub handler_ns: u64,
}

impl Case {
    /// The length of a run whose count is not stated.
    pub const DEFAULT_MS: u64 = 300;

    /// A workload on two ranks with its usual parameters.
    pub fn new(bench: Workload) -> Self {
        let bytes = match bench {
            Workload::Stream | Workload::Overlap => 1 << 20,
            _ => 8,
        };
        let slice_us = if bench == Workload::Busy || bench.has_tasks() { 1000 } else { 0 };
        Self { bench, ranks: 2, bytes, count: 0, slice_us, handler_ns: 0 }
            .lasting(Self::DEFAULT_MS, Transport::Shm)
    }

    /// Sets the count so that a run lasts very roughly this long. It depends on the parameters alone.
    pub fn lasting(self, milliseconds: u64, transport: Transport) -> Self {
        let (ranks, copy_ns) = (self.ranks as u64, self.bytes.min(MAX_BYTES) as u64 / 8);
        let slice_ns = self.slice_us.saturating_mul(1000);
        let each_ns = match self.bench {
            Workload::Fanin => {
                // A receiver that computes takes about a quarter of a ring for each poll.
                let share_ns = slice_ns.saturating_mul(8 + self.bytes as u64) >> 14;
                (3 + copy_ns).saturating_add(self.handler_ns).max(share_ns).saturating_mul(ranks.max(2) - 1)
            }
            Workload::Burst => 50_000 + 64 * copy_ns,
            Workload::Pingpong => (1000 + 8 * copy_ns).saturating_add(self.handler_ns),
            Workload::Stream => 64 * (20 + copy_ns),
            Workload::Busy => slice_ns.saturating_add(100_000).saturating_add(self.handler_ns),
            Workload::Overlap => 5_000_000 + copy_ns,
            Workload::Update | Workload::Gather => 5 * ranks,
            Workload::Barrier | Workload::Allreduce | Workload::Bcast => (60 * ranks + copy_ns) * ranks,
            Workload::Alltoall => (60 + copy_ns) * ranks * ranks,
            Workload::Em3d => 5_000_000 * ranks,
            Workload::Sort => 500_000 * ranks,
            Workload::Floor => 300,
            Workload::Randperm => 300_000 * ranks,
            Workload::Wordcount => 1_000_000 * ranks,
            Workload::Triangles | Workload::Cg | Workload::Ptrans => 3_000_000 * ranks,
            Workload::Transpose | Workload::Bfs => 10_000_000 * ranks,
            Workload::Neighbour | Workload::Fock => slice_ns.saturating_add(1000).saturating_mul(ranks) / 2,
            Workload::Steal => slice_ns.saturating_add(5000).saturating_mul(8 * ranks),
        };
        let each_ns = match self.bench {
            _ if !transport.is_network() => each_ns,
            Workload::Fanin | Workload::Stream | Workload::Em3d => each_ns.saturating_mul(3),
            Workload::Update | Workload::Gather => 5 * each_ns,
            Workload::Randperm => 20 * each_ns,
            Workload::Burst | Workload::Busy | Workload::Overlap | Workload::Floor => each_ns,
            _ => each_ns.saturating_add(TCP_HOP_NS * ranks),
        };
        let count = (milliseconds * 1_000_000 / each_ns).max(3);
        let unit = 10u64.pow(count.ilog10());
        Self { count: count / unit * unit, ..self }
    }

    /// A small part of the work, if it has many steps. Where other programs keep the cores busy, a step that should take a
    /// microsecond can take a scheduler's slice.
    pub fn probe(self) -> Option<Self> {
        Some(Self { count: self.count / PROBE_PARTS, ..self }).filter(|probe| probe.count >= FEWEST)
    }

    /// With no more work than a second allows, given the time that its probe took.
    pub fn shortened(self, probe_s: f64) -> Self {
        let affordable = ((self.count / PROBE_PARTS) as f64 * LONGEST_S / probe_s) as u64;
        Self { count: affordable.max(FEWEST).min(self.count), ..self }
    }

    /// How many ranks send to the one that receives, in words.
    pub fn senders(self) -> String {
        format!("{} sender{}", self.ranks - 1, if self.ranks == 2 { "" } else { "s" })
    }

    /// Refuses parameters that the workload cannot use.
    pub fn check(&self) -> Result<(), String> {
        use Workload::*;
        let (name, bench) = (self.bench.name(), self.bench);
        let sizes = match bench {
            Fanin => 8..=MAX_BYTES,
            Burst => 8..=MAX_STREAM_BYTES,
            Stream => 1..=MAX_STREAM_BYTES,
            Floor | Update | Gather | Barrier | Em3d | Sort => 8..=8,
            _ if bench.is_application() => 8..=8,
            Alltoall => 0..=MAX_BYTES / self.ranks.max(1),
            _ => 0..=MAX_BYTES,
        };
        let problem = if self.ranks < 2 {
            "needs at least 2 ranks, and -n counts the receiver too".into()
        } else if bench == Floor && self.ranks != 2 {
            "always uses two threads, so it takes no -n".into()
        } else if !sizes.contains(&self.bytes) {
            format!("takes --bytes from {} to {}, not {}", sizes.start(), sizes.end(), self.bytes)
        } else if bench == Allreduce && !self.bytes.is_multiple_of(8) {
            format!("sums doubles, so --bytes must be a multiple of 8, not {}", self.bytes)
        } else if !(1..=1 << 40).contains(&self.count) {
            format!("takes a --count from 1 to 2^40, not {}", self.count)
        } else if self.slice_us > 0 && !matches!(bench, Fanin | Busy) && !bench.has_tasks() {
            "takes no --slice-us; fanin, busy, neighbour, fock and steal do".into()
        } else if self.handler_ns > 0 && !matches!(bench, Fanin | Pingpong | Busy) {
            "takes no --handler-ns; fanin, pingpong and busy do".into()
        } else {
            return Ok(());
        };
        Err(format!("{name} {problem}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_case_that_would_run_long_is_shortened() {
        let case = Case { count: 40_000, ..Case::new(Workload::Barrier) };
        assert_eq!(case.probe(), Some(Case { count: 400, ..case }));
        assert_eq!(
            [0.0, 0.005, 0.5, 400.0].map(|took| case.shortened(took).count),
            [40_000, 40_000, 800, 10]
        );
        assert_eq!(Case { count: 900, ..case }.probe(), None);
    }
}
