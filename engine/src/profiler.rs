//! The profiler. It counts operations, and times only a sample of those that come in quick succession.
//!
//! A job without one pays nothing on the fast paths. A job with one turns them away to their slow paths, which call this. The
//! rank's own thread takes no fence here, since a fence after a send would wait for the ring's cache line. Outside the [`Records`],
//! only that thread changes anything, and the counts are atomics so that the writer can read them.

mod burst;
pub mod handlers;
mod lines;
mod tally;
mod timeline;
pub mod writer;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use amlink_nic::{BiasedLock, Guard, RunDelay, host_clock_ns};
pub use amlink_profile::files::CodeAddress;
use amlink_profile::files::Run;
pub use burst::Burst;
use handlers::HandlerTable;
pub use lines::{CallSite, FOREIGN_SITE, LOCATE, Lines, place};
pub use timeline::{Awaits, Boundary, Timeline};
use timeline::{Costs, Counted};

/// A segment of the timeline ends at the first reading of the clock that is this long after its start.
const SEGMENT_NS: u64 = 20_000;
/// Events that are this far apart are not in quick succession.
const PAUSE_NS: u64 = 2000;
/// After a pause, this many operations are timed. Then the steps between those that are timed double, up to the longest.
const TIMED_OPERATIONS: u64 = 8;
const LONGEST_STEP: u64 = 512;
/// A wait that idles for this long is timed, even if it was not picked.
pub const LONG_WAIT_NS: u64 = 4000;

/// Adds to a count that only one thread changes, and returns the sum.
#[inline(always)]
fn add(count: &AtomicU64, more: u64) -> u64 {
    let sum = count.load(Relaxed) + more;
    count.store(sum, Relaxed);
    sum
}

/// A number that no other live thread has.
#[inline]
fn thread_number() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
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
    pub began: u64,
    /// Its start has been marked, and so its end must be.
    pub is_timed: bool,
    pub is_long: bool,
}

/// The program's events.
#[derive(Default)]
struct Events {
    operations: AtomicU64,
    /// Those of them that cost the profiler nothing.
    in_bursts: AtomicU64,
    /// The count of operations at which one is next timed, and that at the last pause.
    due: AtomicU64,
    paused: AtomicU64,
    /// The time, the count and the source line of the last operation that was timed.
    timed: [AtomicU64; 3],
    polls: AtomicU64,
    /// When the last poll or wait was, and the count of operations then.
    called: [AtomicU64; 2],
    marked: AtomicU64,
    waited_ns: AtomicU64,
    is_waiting: AtomicBool,
}

pub struct Profiler {
    rank: usize,
    ranks: usize,
    origin: u64,
    owner: usize,
    pub lines: Lines,
    events: Events,
    run_delay: RunDelay,
    records: BiasedLock<Records>,
}

impl Profiler {
    /// For the calling thread, which `runs_step` unless only a co-processor does.
    pub fn new(rank: usize, ranks: usize, runs_step: bool) -> Self {
        Self::with_costs(
            rank,
            ranks,
            runs_step,
            Self::with_costs(0, 1, runs_step, Costs::default()).measure_costs(),
        )
    }

    fn with_costs(rank: usize, ranks: usize, runs_step: bool, costs: Costs) -> Self {
        let (origin, run_delay, (events, run)) = (host_clock_ns(), RunDelay::open(), Default::default());
        let timeline = Timeline::new(rank, ranks, origin, run_delay.total_ns(), costs);
        let records = Records { timeline, handlers: HandlerTable::new(ranks), run, finished: false };
        let (lines, records) = (Lines::new(rank, ranks), BiasedLock::new(records, runs_step));
        Self { rank, ranks, origin, owner: thread_number(), lines, events, run_delay, records }
    }

    /// Times this profiler's own work, which leaves it fit for nothing else.
    fn measure_costs(&self) -> Costs {
        const TURNS: u32 = 256;
        let (at, time) = (std::panic::Location::caller(), |work: &dyn Fn()| {
            let once = || {
                let start = host_clock_ns();
                (0..TURNS).for_each(|_| std::hint::black_box(work)());
                host_clock_ns() - start
            };
            once().min(once()).min(once()) as f64 / f64::from(TURNS)
        });
        let untimed = Waiting { is_timed: false, ..self.begin_wait(at, "") };
        Costs {
            clock_ns: time(&|| _ = host_clock_ns()),
            // The call of the closure stands for that of the slow path.
            count_ns: time(&|| _ = (self.lines.count_sent(at, 0, 8), self.count_operation())),
            record_ns: time(&|| self.end_wait(untimed, Awaits::Answers, Some(0), false)),
            mark_ns: time(&|| self.mark(host_clock_ns(), Boundary::WaitBegins, |_| ())),
        }
    }

    /// No guard may be held while another is taken.
    #[inline]
    pub fn records(&self) -> Guard<'_, Records> {
        // SAFETY: two live threads never have one number. A later thread gets it only after the C library has ordered it after
        // the end of the earlier one.
        let biased = (thread_number() == self.owner).then(|| unsafe { self.records.try_lock_as_owner() });
        biased.flatten().unwrap_or_else(|| self.records.lock())
    }

    /// Counts an operation, and returns whether it is to be timed.
    #[inline(always)]
    pub fn count_operation(&self) -> bool {
        add(&self.events.operations, 1) >= self.events.due.load(Relaxed)
    }

    /// Whether operations have been coming in quick succession for a while.
    #[inline(always)]
    fn is_dense(&self) -> bool {
        self.events.operations.load(Relaxed) - self.events.paused.load(Relaxed) > 2 * TIMED_OPERATIONS
    }

    /// For such an operation: whether the caller must mark it.
    pub fn time_operation(&self, at: Option<CallSite>, now: u64) -> bool {
        let Events { operations, due, paused, timed: [time, count, line], .. } = &self.events;
        let operations = operations.load(Relaxed);
        if now - time.load(Relaxed) >= PAUSE_NS * (operations - count.load(Relaxed)) {
            paused.store(operations, Relaxed);
        }
        let step =
            (operations - paused.load(Relaxed)).saturating_sub(TIMED_OPERATIONS).clamp(1, LONGEST_STEP);
        due.store(operations + step, Relaxed);
        at.inspect(|at| line.store(self.lines.line(at) as u64 + 1, Relaxed));
        // The first few are marked so that even a short program has some that carry a timestamp.
        self.is_due(now) || operations <= TIMED_OPERATIONS
    }

    /// Follows [`Self::time_operation`], and any mark.
    pub fn end_timed_operation(&self, now: u64) {
        self.events.timed[0].store(now, Relaxed);
        self.events.timed[1].store(self.events.operations.load(Relaxed), Relaxed);
    }

    #[inline]
    fn is_due(&self, now: u64) -> bool {
        now.saturating_sub(self.events.marked.load(Relaxed)) >= SEGMENT_NS
    }

    /// For a poll or a wait: whether the caller must mark it.
    #[inline]
    fn begin_call(&self, now: u64) -> bool {
        let Events { operations, due, paused, called, .. } = &self.events;
        if now.saturating_sub(called[0].load(Relaxed))
            >= PAUSE_NS * (1 + operations.load(Relaxed) - called[1].load(Relaxed))
        {
            paused.store(operations.load(Relaxed), Relaxed);
            due.store(0, Relaxed);
        }
        self.is_due(now)
    }

    #[inline]
    fn end_call(&self, now: u64) {
        self.events.called[0].store(now, Relaxed);
        self.events.called[1].store(self.events.operations.load(Relaxed), Relaxed);
    }

    /// Counts a poll before its step. `mark` must mark it at the time that it is given.
    #[inline]
    pub fn count_poll(&self, mark: impl FnOnce(u64)) {
        let now = host_clock_ns();
        add(&self.events.polls, 1);
        self.begin_call(now).then(|| mark(now));
        self.end_call(now);
    }

    /// Ends a segment of the timeline at a reading of the clock. `add_sent` tells it what the program has sent since the last.
    pub fn mark(&self, now: u64, boundary: Boundary, add_sent: impl FnOnce(&mut Timeline)) {
        let Events { operations, in_bursts, polls, timed, called, marked, is_waiting, .. } = &self.events;
        // A wait's condition may send, and so may other threads that take turns as the rank's own.
        if matches!(boundary, Boundary::Operation | Boundary::Poll) && is_waiting.load(Relaxed) {
            return;
        }
        let timeline = &mut self.records().timeline;
        add_sent(timeline);
        let counted = Counted {
            operations: operations.load(Relaxed) - u64::from(boundary == Boundary::Operation),
            in_bursts: in_bursts.load(Relaxed),
            polls: polls.load(Relaxed),
            operation_ns: timed[0].load(Relaxed),
        };
        let outside = || (self.run_delay.total_ns(), self.lines.direct_accesses());
        let last_call = called.each_ref().map(|word| word.load(Relaxed));
        marked.store(timeline.mark(now, boundary, counted, last_call, outside, host_clock_ns), Relaxed);
    }

    /// If the wait is timed, the caller must [`Self::mark`] its start and its end.
    #[inline]
    pub fn begin_wait(&self, at: CallSite, what: &'static str) -> Waiting {
        self.events.is_waiting.store(true, Relaxed);
        let (began, sender) = (host_clock_ns(), (self.events.timed[2].load(Relaxed) as usize).checked_sub(1));
        let line = self.lines.line_of_wait(at, sender);
        Waiting {
            line,
            what,
            began,
            is_timed: self.begin_call(began) | self.lines.is_new(line),
            is_long: false,
        }
    }

    /// Counts the time so far of a timed wait, if that is long. The caller must then mark an end, and the wait goes on from `now`.
    pub fn cut_wait(&self, waiting: &mut Waiting, now: u64) -> bool {
        let timeline = &mut self.records().timeline;
        if !timeline.should_cut(waiting.began, now) {
            return false;
        }
        let time = timeline.time_wait(std::mem::replace(&mut waiting.began, now), now);
        self.lines.count_waiting(waiting.line, time);
        add(&self.events.waited_ns, time);
        timeline.add_waiting((waiting.line, waiting.what), time);
        true
    }

    /// Counts a wait. One that is not timed is taken to be as long as the short ones of its line have lately been.
    #[inline]
    pub fn end_wait(&self, waiting: Waiting, awaits: Awaits, peer: Option<usize>, has_waited: bool) {
        let (Waiting { line, what, began, is_timed, is_long }, timeline) =
            (waiting, &mut self.records().timeline);
        let measured = is_timed.then(|| timeline.time_wait(began, host_clock_ns()));
        let time = self.lines.count_wait(line, has_waited, measured, is_long);
        add(&self.events.waited_ns, time);
        self.events.is_waiting.store(false, Relaxed);
        self.end_call(began + time);
        timeline.add_wait((line, what), time, awaits, peer, has_waited, self.events.operations.load(Relaxed));
    }

    /// The time that the rank has waited so far.
    pub fn waited_ns(&self) -> u64 {
        self.events.waited_ns.load(Relaxed)
    }

    /// The last boundary must have been [`Boundary::Forced`].
    pub fn finish(&self) {
        self.records().finished = true;
    }
}
