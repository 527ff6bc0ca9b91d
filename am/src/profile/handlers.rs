//! What the profiler records of handlers.

use super::Profiler;
use super::format::HandlerTimes;
use crate::locks::lock;
use crate::progress::record::{Kind, Tag};
use amlink_nic::{Inlet, Lane};
use hdrhistogram::Histogram;
use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

/// Further handlers are counted together.
const MAX_HANDLERS: usize = 256;
const OTHERS: (u8, u32) = (0, 0);

/// The time that a stamp carries. It is the same clock in every process of a host.
pub fn clock() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}

struct Page {
    name: String,
    /// By the rank's thread, and by the co-processor.
    runs: [u64; 2],
    total: Duration,
    time: Histogram<u64>,
    delay: Histogram<u64>,
}

pub struct Book {
    /// By the kind of record, and the number of a program's handler.
    pages: BTreeMap<(u8, u32), Page>,
    pub received: Vec<[u64; 2]>,
    stamps: Vec<[Option<u64>; Lane::ALL.len()]>,
}

/// Some like records that ran together.
pub struct Batch {
    pub tag: Tag,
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
    pub fn of(profiler: &Profiler, inlet: &Inlet) -> Self {
        let stamp = lock(&profiler.handlers).stamp(inlet).take();
        Self {
            delay_ns: stamp.map(|sent| clock().saturating_sub(sent)),
            taken: inlet.taken(),
            start: Instant::now(),
        }
    }
}

impl Book {
    pub fn new(ranks: usize) -> Self {
        Self {
            pages: BTreeMap::new(),
            received: vec![[0; 2]; ranks],
            stamps: vec![Default::default(); ranks],
        }
    }

    /// When the next record of an inlet was sent, if its sender said.
    pub fn stamp(&mut self, inlet: &Inlet) -> &mut Option<u64> {
        &mut self.stamps[inlet.sender()][inlet.lane() as usize]
    }

    fn page(&mut self, key: (u8, u32), name: &str) -> &mut Page {
        let histogram = || Histogram::new(2).expect("2 digits are allowed");
        let page = || Page {
            name: name.into(),
            runs: [0; 2],
            total: Duration::ZERO,
            time: histogram(),
            delay: histogram(),
        };
        self.pages.entry(key).or_insert_with(page)
    }

    pub fn name(&mut self, handler: u32, name: &str) {
        if self.pages.len() < MAX_HANDLERS {
            self.page((Kind::Send as u8, handler), name);
        }
    }

    pub fn note(
        &mut self,
        Batch { tag, sender, taken: [count, bytes], time, delay_ns, by_coprocessor }: Batch,
    ) {
        let (own, kind) = ((Kind::Send as u8, tag.target()), (tag.kind() as u8, 0));
        let page = match tag.kind() {
            _ if count == 0 => return,
            Kind::Stamp => return,
            Kind::Send | Kind::Call if self.pages.contains_key(&own) => self.page(own, ""),
            Kind::Send | Kind::Call => self.page(OTHERS, "(other handlers)"),
            Kind::Reply => self.page(kind, "(replies)"),
            Kind::Piece => self.page(kind, "(pieces of long messages, and their handlers)"),
            Kind::Service => self.page(kind, "(remote memory)"),
            Kind::Collective => self.page(kind, "(collectives)"),
            Kind::Layer => self.page(kind, "(MPI)"),
        };
        page.runs[usize::from(by_coprocessor)] += count;
        page.total += time;
        page.time.record_n(time.as_nanos() as u64 / count, count).expect("it grows as needed");
        delay_ns.iter().for_each(|&delay| page.delay.record(delay).expect("it grows as needed"));
        self.received[sender] = [self.received[sender][0] + count, self.received[sender][1] + bytes];
    }

    pub fn times(&self) -> Vec<HandlerTimes> {
        let quantiles = |histogram: &Histogram<u64>| {
            [0.5, 0.99, 1.0].map(|quantile| histogram.value_at_quantile(quantile))
        };
        let times = |page: &Page| HandlerTimes {
            name: page.name.clone(),
            runs_by_rank: page.runs[0],
            runs_by_coprocessor: page.runs[1],
            total_ns: page.total.as_nanos() as u64,
            time_ns: quantiles(&page.time),
            delay_ns: (!page.delay.is_empty()).then(|| quantiles(&page.delay)),
        };
        self.pages.values().filter(|page| page.runs != [0; 2]).map(times).collect()
    }
}
