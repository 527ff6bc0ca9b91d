//! The profiler. It counts every operation, and reads the clock for only a sample of those that come in quick succession.
//!
//! A job without one pays nothing on the fast paths. A job with one turns them away to their slow paths, which call this.
//! Outside the [`Records`], only the rank's own thread changes anything. Those counts are atomics so that the writer can read them.

pub mod handlers;
mod lines;
mod timeline;
pub mod writer;

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use amlink_nic::{RunDelay, host_clock_ns};
pub use amlink_profile::files::CodeAddress;
use amlink_profile::files::Run;
use handlers::HandlerTable;
pub use lines::{CallSite, FOREIGN_SITE, LOCATE, Lines, place};
pub use timeline::{Awaits, Boundary, Timeline};
use timeline::{Costs, Counted};

use crate::locks::lock;

/// Events that take this long on average are all timed.
const SLOW_EVENT_NS: u64 = 2000;

/// Adds to a count that only one thread changes, and returns the sum.
#[inline(always)]
fn add(count: &AtomicU64, more: u64) -> u64 {
    let sum = count.load(Relaxed) + more;
    count.store(sum, Relaxed);
    sum
}

/// Counts events of one kind, and picks those that are timed: the first few after a pause, and then fewer and fewer. The longest
/// step is a prime, so that it does not keep meeting the same event of a loop.
#[derive(Default)]
pub struct Sampler<const LONGEST_STEP: u64> {
    count: AtomicU64,
    due: AtomicU64,
    /// The count at the last pause.
    paused: AtomicU64,
}

impl<const LONGEST_STEP: u64> Sampler<LONGEST_STEP> {
    /// Counts an event, and returns whether to time it.
    #[inline(always)]
    pub fn next(&self) -> bool {
        let count = add(&self.count, 1);
        let is_due = count >= self.due.load(Relaxed);
        if is_due {
            self.due.store(count + (1 + (count - self.paused.load(Relaxed)) / 8).min(LONGEST_STEP), Relaxed);
        }
        is_due
    }

    fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    fn restart(&self) {
        self.paused.store(self.count(), Relaxed);
        self.due.store(0, Relaxed);
    }
}

/// What any of a rank's threads may add to.
pub struct Records {
    pub timeline: Timeline,
    pub handlers: HandlerTable,
    /// How the job was run. The lists in it are kept by the timeline.
    pub run: Run,
    finished: bool,
}

/// A wait under way.
#[derive(Clone, Copy)]
pub struct Waiting {
    line: usize,
    what: &'static str,
    /// When it began, if it is timed.
    pub began: Option<u64>,
}

pub struct Profiler {
    rank: usize,
    ranks: usize,
    origin: u64,
    pub lines: Lines,
    pub operations: Sampler<509>,
    pub polls: Sampler<61>,
    waits: Sampler<61>,
    waited_ns: AtomicU64,
    is_waiting: AtomicBool,
    run_delay: RunDelay,
    pub records: Mutex<Records>,
}

impl Profiler {
    /// For the calling thread.
    pub fn new(rank: usize, ranks: usize) -> Self {
        Self::with_costs(rank, ranks, Self::with_costs(0, 1, Costs::default()).measure_costs())
    }

    fn with_costs(rank: usize, ranks: usize, costs: Costs) -> Self {
        let (operations, polls, waits, waited_ns, is_waiting, run) = Default::default();
        let (origin, run_delay) = (host_clock_ns(), RunDelay::open());
        let timeline = Timeline::new(rank, ranks, origin, run_delay.total_ns(), costs);
        let records = Records { timeline, handlers: HandlerTable::new(ranks), run, finished: false }.into();
        let lines = Lines::new(rank, ranks);
        Self {
            rank,
            ranks,
            origin,
            lines,
            operations,
            polls,
            waits,
            waited_ns,
            is_waiting,
            run_delay,
            records,
        }
    }

    /// Times this profiler's own work, which leaves it fit for nothing else.
    fn measure_costs(&self) -> Costs {
        const TURNS: u32 = 64;
        let (at, time) = (std::panic::Location::caller(), |work: &dyn Fn()| {
            let once = || {
                let start = host_clock_ns();
                (0..TURNS).for_each(|_| std::hint::black_box(work)());
                host_clock_ns() - start
            };
            once().min(once()).min(once()) as f64 / f64::from(TURNS)
        });
        let (empty, untimed) = (time(&|| ()), Waiting { line: self.lines.line(at), what: "", began: None });
        let time = |work: &dyn Fn()| (time(work) - empty).max(0.0);
        Costs {
            clock_ns: time(&|| _ = host_clock_ns()),
            count_ns: time(&|| self.lines.count_sent(at, 0, 8)),
            record_ns: time(&|| self.end_wait(untimed, Awaits::Answers, Some(0), false)),
            mark_ns: time(&|| self.mark(host_clock_ns(), Boundary::Operation, |_| ())),
        }
    }

    /// Ends a segment of the timeline at a reading of the clock. `add_sent` tells it what the program has sent since the last.
    pub fn mark(&self, now: u64, boundary: Boundary, add_sent: impl FnOnce(&mut Timeline)) {
        // A wait's condition may send, and so may other threads that take turns as the rank's own.
        if matches!(boundary, Boundary::Operation | Boundary::Poll) && self.is_waiting.load(Relaxed) {
            return;
        }
        let timeline = &mut lock(&self.records).timeline;
        add_sent(timeline);
        let counted = Counted { operations: self.operations.count(), polls: self.polls.count() };
        let outside = || (self.run_delay.total_ns(), self.lines.direct_accesses());
        if timeline.mark(now, boundary, counted, outside, host_clock_ns) >= SLOW_EVENT_NS {
            self.operations.restart();
            self.polls.restart();
            self.waits.restart();
        }
    }

    /// If the wait is timed, the caller must [`Self::mark`] its start and its end.
    #[inline]
    pub fn begin_wait(&self, at: CallSite, what: &'static str) -> Waiting {
        self.is_waiting.store(true, Relaxed);
        Waiting { line: self.lines.line(at), what, began: self.waits.next().then(host_clock_ns) }
    }

    /// Counts the time so far of a timed wait, if that is long. The caller must then mark an end, and the wait goes on from `now`.
    pub fn cut_wait(&self, waiting: &mut Waiting, now: u64) -> bool {
        let timeline = &mut lock(&self.records).timeline;
        let Some(began) = waiting.began.as_mut().filter(|began| timeline.should_cut(**began, now)) else {
            return false;
        };
        let time = timeline.time_wait(std::mem::replace(began, now), now);
        self.lines.count_waiting(waiting.line, time);
        add(&self.waited_ns, time);
        timeline.add_waiting((waiting.line, waiting.what), time);
        true
    }

    /// Counts a wait. One that is not timed is taken to be as long as the last short one of its line.
    #[inline]
    pub fn end_wait(
        &self,
        Waiting { line, what, began }: Waiting,
        awaits: Awaits,
        peer: Option<usize>,
        has_waited: bool,
    ) {
        let timeline = &mut lock(&self.records).timeline;
        let measured = began.map(|began| timeline.time_wait(began, host_clock_ns()));
        let time = self.lines.count_wait(line, has_waited, measured);
        add(&self.waited_ns, time);
        self.is_waiting.store(false, Relaxed);
        timeline.add_wait((line, what), time, awaits, peer, has_waited, self.operations.count());
    }

    /// The time that the rank has waited so far.
    pub fn waited_ns(&self) -> u64 {
        self.waited_ns.load(Relaxed)
    }

    /// The last boundary must have been [`Boundary::Forced`].
    pub fn finish(&self) {
        lock(&self.records).finished = true;
    }
}
