//! What the profiler records of handlers. Every batch of records is counted, and short batches are timed by sampling.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use amlink_nic::{Outbound, ReceiveQueue, host_clock_ns};
use amlink_profile::files::{HANDLERS_LANE, HandlerTimes, STEP_LANE};
use hdrhistogram::Histogram;

use super::{Profiler, Records};
use crate::record::{Tag, kind};

/// Further handlers are counted together.
const MAX_HANDLERS: usize = 256;
const RECENT: usize = 64;
/// Timing a quicker handler apart from its neighbours in a queue would slow it by a tenth. So after this many runs it may share a
/// batch with them, which counts for the batch's first handler.
const QUICK_NS: f64 = 200.0;
const RUNS_APART: u64 = 4096;
/// After a short batch that was timed, about this much of the same work goes untimed, unless it is more batches than this.
const UNTIMED_NS: u64 = 4000;
const MOST_UNTIMED: u64 = 61;
/// The estimate of a record's time follows about this many of the last that were timed.
const REMEMBERED_RECORDS: f64 = 256.0;

/// The handler that runs a record, if one does, and what to call the record unless that handler has an entry.
pub type RecordName = (Option<u32>, &'static str);

struct Entry {
    name: String,
    /// The number of runs on the rank's thread, and on the co-processor.
    runs: [u64; 2],
    total_ns: u64,
    time: Histogram<u64>,
    delay: Histogram<u64>,
}

pub struct HandlerTable {
    entries: Vec<Entry>,
    /// A handler that has an entry of its own is known by its number, and other records by their name.
    places: BTreeMap<Result<u32, &'static str>, usize>,
    pub(super) received: Vec<[u64; 2]>,
}

impl HandlerTable {
    pub(super) fn new(ranks: usize) -> Self {
        Self { entries: Vec::new(), places: BTreeMap::new(), received: vec![[0; 2]; ranks] }
    }

    fn place(&mut self, key: Result<u32, &'static str>, name: &str) -> usize {
        let histogram = || Histogram::new(2).expect("2 digits are allowed");
        *self.places.entry(key).or_insert_with(|| {
            let (time, delay) = (histogram(), histogram());
            self.entries.push(Entry { name: name.into(), runs: [0; 2], total_ns: 0, time, delay });
            self.entries.len() - 1
        })
    }

    pub fn name(&mut self, handler: u32, name: &str) {
        if self.entries.len() < MAX_HANDLERS {
            self.place(Ok(handler), name);
        }
    }

    fn place_of(&mut self, (handler, name): RecordName) -> usize {
        self.place(handler.filter(|&id| self.places.contains_key(&Ok(id))).ok_or(name), name)
    }

    pub(super) fn times(&self) -> Vec<HandlerTimes> {
        let quantiles = |histogram: &Histogram<u64>| {
            [0.5, 0.99, 1.0].map(|quantile| histogram.value_at_quantile(quantile))
        };
        let times = |entry: &Entry| HandlerTimes {
            name: entry.name.clone(),
            runs_by_rank: entry.runs[0],
            runs_by_coprocessor: entry.runs[1],
            total_ns: entry.total_ns,
            time_ns: quantiles(&entry.time),
            delay_ns: (!entry.delay.is_empty()).then(|| quantiles(&entry.delay)),
        };
        self.entries.iter().filter(|entry| entry.runs != [0; 2]).map(times).collect()
    }
}

/// What is known of a sort of record that has come lately.
#[derive(Default)]
struct Sort {
    /// Its kind and its handler. No record has 0.
    key: u64,
    entry: usize,
    /// The batches that are still to go untimed.
    untimed: u64,
    runs: u64,
    /// The time and the number of its timed records, with the older ones counting less.
    timed: [f64; 2],
    each_ns: f64,
}

/// How things stood before a batch.
pub struct Batch {
    key: u64,
    from: usize,
    lane: u8,
    start: Option<u64>,
    taken: [u64; 2],
    delay_ns: Option<u64>,
    /// Records for other handlers may run in the same batch.
    pub may_mix: bool,
}

#[inline(always)]
fn key_of(tag: Tag) -> u64 {
    let has_handler = (kind::SEND..=kind::HANDLER_CALL).contains(&tag.kind());
    u64::from(tag.kind()) + 17 * if has_handler { u64::from(tag.target()) } else { 0 }
}

impl Batch {
    /// Whether the next record of a queue belongs to it too.
    #[inline(always)]
    pub fn takes(&self, tag: Tag, queue: &ReceiveQueue) -> bool {
        self.from == queue.sender()
            && (self.key == key_of(tag) || (self.may_mix && self.key % 17 == u64::from(tag.kind())))
    }
}

/// The part of the profiler that is under the engine's lock.
pub struct StepProfiler {
    pub profiler: Arc<Profiler>,
    sorts: [Sort; RECENT],
    /// The sender and lane of the last timestamp, and its time. It is for the next record there.
    stamp: Option<(usize, u8, u64)>,
}

impl StepProfiler {
    pub fn new(profiler: Arc<Profiler>) -> Box<Self> {
        Box::new(Self { profiler, sorts: std::array::from_fn(|_| Sort::default()), stamp: None })
    }

    pub fn note_stamp(&mut self, queue: &ReceiveQueue, sent: u64) {
        self.stamp = Some((queue.sender(), queue.lane() as u8, sent));
    }

    /// For the start of a step. What has gone into the handlers' lane since the last step is the program's.
    #[inline]
    pub fn begin_step(&self, lane: &Outbound) {
        if lane.has_traffic() {
            let timeline = &mut self.profiler.records().timeline;
            lane.take_traffic(|to, bytes| timeline.add_sent(to, HANDLERS_LANE, bytes));
        }
    }

    #[inline]
    pub fn begin_batch(
        &mut self,
        tag: Tag,
        queue: &ReceiveQueue,
        name: impl FnOnce() -> RecordName,
    ) -> Batch {
        let key = key_of(tag);
        let sort = &mut self.sorts[key as usize % RECENT];
        if sort.key != key {
            *sort = Sort { key, entry: self.profiler.records().handlers.place_of(name()), ..Sort::default() };
        }
        let is_here = |&mut (from, lane, _): &mut _| (from, lane) == (queue.sender(), queue.lane() as u8);
        let sent = self.stamp.take_if(is_here).map(|(.., sent)| sent);
        let start = (sort.untimed == 0 || sent.is_some() || queue.is_long()).then(host_clock_ns);
        Batch {
            key,
            from: queue.sender(),
            lane: queue.lane() as u8,
            start,
            taken: queue.taken(),
            delay_ns: start.zip(sent).map(|(start, sent)| start.saturating_sub(sent)),
            may_mix: sort.runs >= RUNS_APART && sort.each_ns < QUICK_NS,
        }
    }

    #[inline]
    pub fn end_batch(&mut self, batch: Batch, queue: &ReceiveQueue, lane: &Outbound, by_coprocessor: bool) {
        let (end, sort) =
            (batch.start.map(|_| host_clock_ns()), &mut self.sorts[batch.key as usize % RECENT]);
        let [count, bytes] = [0, 1].map(|which| queue.taken()[which] - batch.taken[which]);
        let Records { timeline, handlers, .. } = &mut *self.profiler.records();
        let entry = &mut handlers.entries[sort.entry];
        let time = match batch.start.zip(end).map(|(start, end)| timeline.between(start, end)) {
            Some(time) if count > 0 => {
                let kept = REMEMBERED_RECORDS / (REMEMBERED_RECORDS + count as f64);
                sort.timed = [sort.timed[0] * kept + time as f64, sort.timed[1] * kept + count as f64];
                sort.each_ns = sort.timed[0] / sort.timed[1];
                entry.time.record_n(time / count, count).expect("it grows as needed");
                batch.delay_ns.inspect(|&delay| entry.delay.record(delay).expect("it grows as needed"));
                time
            }
            _ => (sort.each_ns * count as f64) as u64,
        };
        sort.untimed = match end {
            _ if sort.runs < MOST_UNTIMED => 0,
            Some(_) => (UNTIMED_NS / time.max(1)).min(MOST_UNTIMED),
            None if time > UNTIMED_NS => 0,
            None => sort.untimed - 1,
        };
        sort.runs += count;
        entry.runs[usize::from(by_coprocessor)] += count;
        entry.total_ns += time;
        timeline.coprocessor_ns += if by_coprocessor { time } else { 0 };
        let (from, in_lane) = (batch.from, batch.lane);
        let Some(received) = handlers.received.get_mut(from) else { return };
        *received = [received[0] + count, received[1] + bytes];
        timeline.add_handled(
            from,
            in_lane,
            [count, bytes, time],
            self.profiler.delays_program(by_coprocessor),
        );
        lane.take_traffic(|to, bytes| timeline.add_caused(from, in_lane, to, bytes));
    }

    /// For work of the step's own that began at `start`, such as sending from the overflow or advancing a transfer.
    #[cold]
    pub fn end_own_work(&self, start: u64, lane: &Outbound, by_coprocessor: bool) {
        let (end, rank, mut sent) = (host_clock_ns(), self.profiler.rank, 0);
        let timeline = &mut self.profiler.records().timeline;
        lane.take_traffic(|to, bytes| {
            timeline.add_caused(rank, STEP_LANE, to, bytes);
            sent += bytes;
        });
        let counts = [0, sent.max(1), timeline.between(start, end)];
        timeline.coprocessor_ns += if by_coprocessor { counts[2] } else { 0 };
        timeline.add_handled(rank, STEP_LANE, counts, self.profiler.delays_program(by_coprocessor));
    }
}

impl Profiler {
    /// Whether a step that runs now is a poll's. What a co-processor takes from the program shows in the thread's run delay.
    #[inline]
    fn delays_program(&self, by_coprocessor: bool) -> bool {
        !by_coprocessor && !self.events.is_waiting.load(Relaxed)
    }
}
