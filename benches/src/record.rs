//! One run of a workload, with all that is needed to repeat it.

use crate::workloads::{self, Outcome};
use crate::{Case, Workload};
use amlink_am::{Rank, Result, Serde};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Instant;

/// The version of [`Record`]'s JSON. Keys may be added within a version, and are never removed or changed.
pub const FORMAT: u32 = 1;

/// A figure that workloads report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "`Metric::label` names them")]
pub enum Metric {
    MsgsPerS,
    SlowestSenderMsgsPerS,
    BytesPerS,
    OpsPerS,
    MeanNs,
    P50Ns,
    P99Ns,
    SendNs,
    ComputeSlowdown,
}

impl Metric {
    /// What a table calls it.
    pub fn label(self) -> &'static str {
        match self {
            Self::MsgsPerS => "messages",
            Self::SlowestSenderMsgsPerS => "slowest sender",
            Self::BytesPerS => "bandwidth",
            Self::OpsPerS => "accesses",
            Self::MeanNs => "mean",
            Self::P50Ns => "median",
            Self::P99Ns => "99th percentile",
            Self::SendNs => "each send",
            Self::ComputeSlowdown => "compute slowdown",
        }
    }

    /// What an axis of it measures.
    pub fn quantity(self) -> &'static str {
        match self {
            Self::MsgsPerS | Self::SlowestSenderMsgsPerS => "messages a second",
            Self::BytesPerS => "bytes a second",
            Self::OpsPerS => "accesses a second",
            Self::MeanNs | Self::P50Ns | Self::P99Ns | Self::SendNs => "time",
            Self::ComputeSlowdown => "ratio of times",
        }
    }

    /// Whether more is better.
    pub fn is_rate(self) -> bool {
        self < Self::MeanNs
    }

    /// The unit that suits `value`, and its size.
    pub fn unit(self, value: f64) -> (&'static str, f64) {
        let units: &[&str] = match self {
            Self::BytesPerS => &["B/s", "kB/s", "MB/s", "GB/s"],
            Self::ComputeSlowdown => &["×"],
            _ if self.is_rate() => &["/s", "k/s", "M/s"],
            _ => &["ns", "µs", "ms", "s"],
        };
        let power = ((value.log10() / 3.0) as usize).min(units.len() - 1);
        (units[power], 1000f64.powi(power as i32))
    }
}

/// Where one rank's threads ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Threads {
    /// The rank.
    pub rank: usize,
    /// Its host's name.
    pub host: String,
    /// Its cores.
    pub cores: Vec<usize>,
    /// Whether it was confined to them.
    pub pinned: bool,
    /// Its co-processor's core, if it had a pinned one.
    pub coprocessor_core: Option<usize>,
    /// Whether either thread competed for a core.
    pub shared: bool,
}

/// One line of `--json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// [`FORMAT`].
    pub format: u32,
    /// The workload and its parameters.
    #[serde(flatten)]
    pub case: Case,
    /// The offload mode.
    pub offload: String,
    /// The transport.
    pub transport: String,
    /// What rank 0's TCP ran on, if the job used TCP.
    pub tcp_backend: Option<String>,
    /// Whether the workload's check of its own result passed.
    pub verified: bool,
    /// Counted from 1. The warm-up is not recorded.
    pub repetition: usize,
    /// The whole run at rank 0, with its set-up and checks.
    pub elapsed_s: f64,
    /// The CPU time of all ranks' processes over that.
    pub cpu_s: f64,
    /// The hosts that ranks ran on.
    pub hosts: Vec<String>,
    /// Where each rank's threads ran.
    pub threads: Vec<Threads>,
    /// Whether any thread competed for a core.
    pub shared_cores: bool,
    /// The CPU's model at rank 0.
    pub cpu_model: String,
    /// The version of amlink.
    pub version: String,
    /// Every setting, by its environment variable.
    pub settings: BTreeMap<String, String>,
    /// The figures.
    #[serde(flatten)]
    pub figures: BTreeMap<Metric, f64>,
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

fn host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

fn cpu_model() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let name = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    name.map_or(std::env::consts::ARCH, |(_, name)| name.trim()).to_owned()
}

/// What each rank contributes.
#[derive(Serialize, Deserialize)]
struct Share {
    outcome: Outcome,
    threads: Threads,
    cpu_s: f64,
}

impl Record {
    fn new(case: Case, offload: String, transport: String, elapsed_s: f64, mut shares: Vec<Share>) -> Self {
        shares.sort_by_key(|share| share.threads.rank);
        shares.truncate(case.ranks);
        let mut figures = BTreeMap::new();
        for &(metric, value) in shares.iter().flat_map(|share| &share.outcome.figures) {
            figures.entry(metric).and_modify(|least: &mut f64| *least = least.min(value)).or_insert(value);
        }
        let hosts: std::collections::BTreeSet<_> =
            shares.iter().map(|share| share.threads.host.clone()).collect();
        Self {
            format: FORMAT,
            case,
            offload,
            transport,
            tcp_backend: None,
            verified: shares.iter().all(|share| share.outcome.verified),
            repetition: 0,
            elapsed_s,
            cpu_s: shares.iter().map(|share| share.cpu_s).sum(),
            hosts: hosts.into_iter().collect(),
            shared_cores: shares.iter().any(|share| share.threads.shared),
            threads: shares.into_iter().map(|share| share.threads).collect(),
            cpu_model: cpu_model(),
            version: env!("CARGO_PKG_VERSION").into(),
            settings: BTreeMap::new(),
            figures,
        }
    }
}

/// Collective. Runs a case on the job's first `case.ranks` ranks, and gives rank 0 the record.
pub fn measure(rank: &Rank, case: Case) -> Result<Option<Record>> {
    let shares = rank.state(Vec::new())?;
    let add = rank.handler(shares, |shares, Serde(share): Serde<Share>, _| shares.push(share))?;
    let (start, cpu_before) = (Instant::now(), cpu_seconds());
    let outcome = workloads::run(rank, &case)?;
    let (elapsed_s, cpu_s, place) =
        (start.elapsed().as_secs_f64(), cpu_seconds() - cpu_before, rank.placement());
    let threads = Threads {
        rank: rank.id(),
        host: host(),
        cores: place.cores.clone(),
        pinned: place.pinned,
        coprocessor_core: place.coprocessor_core,
        shared: place.shares_cores || place.coprocessor_shares_core,
    };
    rank.send(add, 0, Serde(Share { outcome, threads, cpu_s }))?;
    let shares = rank.quiesce_with(shares, std::mem::take)?;
    let (offload, transport) = (rank.offload().to_string(), rank.transport().to_string());
    let tcp_backend = rank.tcp_backend().map(|backend| backend.to_string());
    Ok((rank.id() == 0)
        .then(|| Record { tcp_backend, ..Record::new(case, offload, transport, elapsed_s, shares) }))
}

/// Runs [`Workload::Floor`], on two threads of this process.
pub fn measure_floor(case: Case) -> Record {
    assert_eq!(case.bench, Workload::Floor);
    let (start, cpu_before) = (Instant::now(), cpu_seconds());
    let (outcome, cores) = workloads::floor::run(case.count);
    let cpu_s = (cpu_seconds() - cpu_before) / 2.0;
    let share = |rank: usize| {
        let (own, pinned) = (cores[rank].into_iter().collect(), cores[rank].is_some());
        let shared = cores[0] == cores[1];
        let threads = Threads { rank, host: host(), cores: own, pinned, coprocessor_core: None, shared };
        Share { outcome: outcome.clone(), threads, cpu_s }
    };
    Record::new(case, "off".into(), "shm".into(), start.elapsed().as_secs_f64(), vec![share(0), share(1)])
}
