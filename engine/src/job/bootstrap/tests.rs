//! One real host of four processes, in a job whose other hosts are stood in for by a mock launcher and a mock network.
//!
//! `AMLINK_TEST_SCALE=full` makes it a job of 131,072 ranks, and the test prints what it measures.

use std::process::Command;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use amlink_collective::HostList;
use amlink_launch::{KeepWaiting, Launcher, Outcome};

use super::exchange::{RADIX, encode};
use super::processes::Layout;
use super::*;
use crate::collective::barrier::{CallSignature, Purpose};
use crate::job::settings::Setting;
use crate::record::{Payload, Tag, kind};
use crate::remote::Remotes;
use crate::runtime::Runtime;

const REAL_RANKS: usize = 4;

/// Passes the real ranks' requests on to their launcher, and answers for the absent ranks as they would.
struct MockLauncher<'a> {
    real: &'a mut dyn ProcessManager,
    ranks: usize,
    requests: usize,
    /// The fences so far.
    fences: u32,
}

impl MockLauncher<'_> {
    /// What an absent rank would hold for the ranks from `first`, after so many levels of the reduction.
    fn absent_layout(&self, first: usize, level: u32) -> Layout {
        let (mut nodes, end) = (HostList::default(), self.ranks.min(first + RADIX.pow(level)));
        for leader in (first..end).filter(|rank| rank % REAL_RANKS == 0) {
            nodes.append(HostList::of_one(&Vec::from_iter(leader..leader + REAL_RANKS)));
        }
        Layout { nodes, offers: Vec::new() }
    }
}

impl ProcessManager for MockLauncher<'_> {
    fn rank(&self) -> usize {
        self.real.rank()
    }

    fn size(&self) -> usize {
        self.ranks
    }

    fn local_ranks(&mut self) -> Option<Vec<usize>> {
        self.requests += 1;
        Some((0..REAL_RANKS).collect())
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<(), amlink_launch::Error> {
        self.requests += 1;
        self.real.put(key, value)
    }

    fn fence(&mut self, keep_waiting: KeepWaiting<'_>) -> Result<(), amlink_launch::Error> {
        (self.requests, self.fences) = (self.requests + 1, self.fences + 1);
        self.real.fence(keep_waiting)
    }

    fn get(&mut self, rank: usize, key: &str) -> Result<Vec<u8>, amlink_launch::Error> {
        self.requests += 1;
        if rank < REAL_RANKS {
            return self.real.get(rank, key);
        }
        // The first exchange has two fences, and then each level of the reduction has one.
        let level = self.fences - 3;
        Ok(encode(Ok(self.absent_layout(rank - rank % RADIX.pow(level), level))))
    }
}

fn status_bytes(field: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10
}

fn be_a_rank(client: Client, ranks: usize) {
    let (start, records) = (Instant::now(), Arc::<AtomicU64>::default());
    let settings = Settings::resolve(&[(Setting::named("AMLINK_RANKS"), ranks.to_string())]);
    let listen = |_: &Settings, _| Ok((sim::absent_hosts(records.clone()), None));
    let look_up = Box::new(|_, _: &str| unreachable!("the mock network needs no address"));
    let (rank, joining, requests) = client.with(|real| {
        let mut launcher = MockLauncher { real, ranks, requests: 0, fences: 0 };
        let joining = processes::join(Exchange::new(&mut launcher, 1), settings, listen, look_up);
        (launcher.rank(), joining.unwrap(), launcher.requests)
    });
    let job = joining.into_process(rank, Some(client.clone())).unwrap();
    let runtime = Runtime::join(&job, Remotes::default(), true).unwrap();
    let memory = || status_bytes("VmHWM") + status_bytes("VmPTE");
    let (took, at_start, worker) = (start.elapsed(), memory(), &runtime.worker);
    assert_eq!(
        (job.nodes.firsts().len(), job.nodes.place(ranks - 1)),
        (ranks / REAL_RANKS, (ranks / REAL_RANKS - 1, 3))
    );

    // The real ranks ignore a disconnection from a process that they do not know.
    let (tag, payload) = (Tag::new(kind::DISCONNECT, 0, 0), Payload::words(&[0, 0]));
    (0..ranks).for_each(|to| worker.post(job.key, to, tag, payload).unwrap());
    while records.load(Relaxed) < (ranks - REAL_RANKS) as u64 {
        worker.poll("the test").unwrap();
    }
    let [at_start, at_end] = [at_start, memory()].map(|bytes| bytes as f64 / f64::from(1 << 20));
    println!(
        "rank {rank} of {ranks}: started in {took:.2?}, {at_start:.1} MiB and {requests} requests; {at_end:.1} MiB after sending to all"
    );
    assert!(requests < 100 && at_start < 16.0 && at_end < 128.0);
    assert_eq!(records.load(Relaxed), (ranks - REAL_RANKS) as u64);

    // The absent ranks cannot take part in the quiescence that ends a job.
    runtime.barrier(CallSignature::new(Purpose::Barrier)).unwrap();
    job.shm.leave(rank);
    client.finish();
    std::process::exit(0);
}

#[test]
fn one_real_host_of_a_huge_job_starts_with_few_requests_and_sends_to_every_rank_in_little_memory() {
    let ranks =
        if std::env::var("AMLINK_TEST_SCALE").is_ok_and(|scale| scale == "full") { 1 << 17 } else { 1 << 14 };
    if let Some(client) = Client::begin().unwrap() {
        return be_a_rank(client, ranks);
    }
    let itself = || {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
        command
    };
    let (outcome, [output, errors]) =
        Launcher::new(REAL_RANKS, itself).within(Duration::from_secs(240)).capture().unwrap();
    let figures = Vec::from_iter(
        output
            .lines()
            .filter_map(|line| line.find("rank ").map(|at| &line[at..]))
            .filter(|line| line.contains("started")),
    );
    println!("{}", figures.join("\n"));
    assert!(
        matches!(outcome, Outcome::Succeeded) && figures.len() == REAL_RANKS,
        "{outcome:?}\n{output}{errors}"
    );
}
