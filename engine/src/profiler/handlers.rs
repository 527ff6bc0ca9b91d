//! What the profiler records of handlers.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use amlink_nic::{Lane, ReceiveQueue};
use amlink_profile::files::HandlerTimes;
use hdrhistogram::Histogram;

use super::Profiler;
use crate::locks::lock;

/// Further handlers are counted together.
const MAX_HANDLERS: usize = 256;

/// The time that a stamp carries. It is the same clock in every process of a host.
pub fn clock() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}

struct Entry {
    name: String,
    /// The number of runs on the rank's thread, and on the co-processor.
    runs: [u64; 2],
    total: Duration,
    time: Histogram<u64>,
    delay: Histogram<u64>,
}

pub struct HandlerTable {
    /// A handler that has an entry of its own is known by its number, and other records by their name.
    entries: BTreeMap<Result<u32, &'static str>, Entry>,
    pub received: Vec<[u64; 2]>,
    stamps: Vec<[Option<u64>; Lane::ALL.len()]>,
}

/// Some like records that ran together.
pub struct Batch {
    /// The handler that ran them, if one did, and what to call them unless that has an entry.
    pub name: (Option<u32>, &'static str),
    pub sender: usize,
    pub taken: [u64; 2],
    pub time: Duration,
    pub delay_ns: Option<u64>,
    pub by_coprocessor: bool,
}

/// How things stood before a batch.
pub struct Before {
    pub start: Instant,
    pub taken: [u64; 2],
    pub delay_ns: Option<u64>,
}

impl Before {
    #[cold]
    pub fn of(profiler: &Profiler, queue: &ReceiveQueue) -> Self {
        let stamp = lock(&profiler.handlers).swap_stamp(queue, None);
        Self {
            delay_ns: stamp.map(|sent| clock().saturating_sub(sent)),
            taken: queue.taken(),
            start: Instant::now(),
        }
    }
}

impl HandlerTable {
    pub fn new(ranks: usize) -> Self {
        Self {
            entries: BTreeMap::new(),
            received: vec![[0; 2]; ranks],
            stamps: vec![Default::default(); ranks],
        }
    }

    /// Replaces the time at which the next record of a receive queue was sent, which is known only if its sender said.
    pub fn swap_stamp(&mut self, queue: &ReceiveQueue, sent: Option<u64>) -> Option<u64> {
        std::mem::replace(&mut self.stamps.get_mut(queue.sender())?[queue.lane() as usize], sent)
    }

    fn entry(&mut self, key: Result<u32, &'static str>, name: &str) -> &mut Entry {
        let histogram = || Histogram::new(2).expect("2 digits are allowed");
        let entry = || Entry {
            name: name.into(),
            runs: [0; 2],
            total: Duration::ZERO,
            time: histogram(),
            delay: histogram(),
        };
        self.entries.entry(key).or_insert_with(entry)
    }

    pub fn name(&mut self, handler: u32, name: &str) {
        if self.entries.len() < MAX_HANDLERS {
            self.entry(Ok(handler), name);
        }
    }

    pub fn note(
        &mut self,
        Batch { name: (handler, name), sender, taken: [count, bytes], time, delay_ns, by_coprocessor }: Batch,
    ) {
        if count == 0 {
            return;
        }
        let entry = self.entry(handler.filter(|&id| self.entries.contains_key(&Ok(id))).ok_or(name), name);
        entry.runs[usize::from(by_coprocessor)] += count;
        entry.total += time;
        entry.time.record_n(time.as_nanos() as u64 / count, count).expect("it grows as needed");
        delay_ns.iter().for_each(|&delay| entry.delay.record(delay).expect("it grows as needed"));
        if let Some(received) = self.received.get_mut(sender) {
            *received = [received[0] + count, received[1] + bytes];
        }
    }

    pub fn times(&self) -> Vec<HandlerTimes> {
        let quantiles = |histogram: &Histogram<u64>| {
            [0.5, 0.99, 1.0].map(|quantile| histogram.value_at_quantile(quantile))
        };
        let times = |entry: &Entry| HandlerTimes {
            name: entry.name.clone(),
            runs_by_rank: entry.runs[0],
            runs_by_coprocessor: entry.runs[1],
            total_ns: entry.total.as_nanos() as u64,
            time_ns: quantiles(&entry.time),
            delay_ns: (!entry.delay.is_empty()).then(|| quantiles(&entry.delay)),
        };
        self.entries.values().filter(|entry| entry.runs != [0; 2]).map(times).collect()
    }
}
