//! Cutting a rank's run into the intervals of its trace. It reads no clock of its own.
//!
//! A *segment* runs from one mark to the next. One that is at least as long as the *grain* becomes an interval by
//! itself, and shorter ones are added up. The grain doubles as the trace grows, so a trace covers a run of any length.

use std::borrow::Cow;

use amlink_profile::files::{HANDLERS_LANE, Interval, LANES, RegionTimes, STEP_LANE};

use super::tally::{Count, Stream, Tally, split, stream};

const FIRST_GRAIN_NS: u64 = 1 << 16;
/// Short segments are added up for about this many grains.
const GRAINS: u64 = 4;
const INTERVALS_PER_GRAIN: u64 = 10_000;
/// A region that is entered more often than this no longer ends an interval each time.
const EXACT_ENTRIES: u64 = 1000;

/// What ends a wait. A replay makes the wait depend on that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Awaits {
    /// What protocols and handlers send, such as a reply, or a message for a posted receive.
    Answers,
    /// Any record, or a write to memory.
    Anything,
    /// Room in a queue, which the simulator's flow control accounts for.
    Room,
    /// The posts of the team with this number in the profile.
    Barrier(u32),
}

/// What happens at the end of a segment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Boundary {
    /// An operation, which has been counted, is about to be sent.
    Operation,
    Poll,
    WaitBegins,
    WaitEnds,
    /// The interval must end here.
    Forced,
}

/// What the profiler's own work takes.
#[derive(Clone, Copy, Default)]
pub(super) struct Costs {
    pub clock_ns: f64,
    /// To count an operation; to record a wait or a batch; and to end a segment.
    pub count_ns: f64,
    pub record_ns: f64,
    pub mark_ns: f64,
}

/// The program's events since the start.
#[derive(Clone, Copy, Default)]
pub(super) struct Counted {
    pub operations: u64,
    pub in_bursts: u64,
    pub polls: u64,
    /// When the last operation that was timed was sent.
    pub operation_ns: u64,
}

#[derive(Clone, Copy, Default)]
struct Arrivals {
    /// The bytes that have been handled, and that no wait has yet been found to need.
    unclaimed: u64,
    is_listed: bool,
    /// The last round that needed any.
    round: u64,
}

pub struct Timeline {
    rank: usize,
    /// The host's clock at the rank's start, at the interval's, at the segment's, and at the end of the last timed wait.
    origin: u64,
    start: u64,
    marked: u64,
    wait_ended: u64,
    costs: Costs,
    /// The rank's thread shares its core with a thread that it yields to when it waits.
    pub yields_in_waits: bool,
    earlier: Tally,
    segment: Tally,
    /// In this segment: the time that handlers took from the program's, and the batches and waits that were recorded.
    handlers_ns: u64,
    recorded: u64,
    /// The time of the co-processor's batches since an interval last ended.
    pub(super) coprocessor_ns: u64,
    /// The counts at the last mark.
    counted: Counted,
    /// The thread's run delay and its direct accesses, at the end of the last interval.
    outside: (u64, u64),
    /// The number of rounds so far, and that of operations when the last began.
    round: u64,
    round_operations: u64,
    arrivals: Vec<Arrivals>,
    /// The streams that may have unclaimed bytes.
    listed: Vec<Stream>,
    /// Each region with, while it is open, the clock and the waiting at its start.
    regions: Vec<(RegionTimes, Option<[u64; 2]>)>,
    pub(super) teams: Vec<Vec<usize>>,
    pub(super) overhead_ns: f64,
    /// The intervals that the writer has not yet taken, and the number of all so far.
    pub(super) intervals: Vec<Interval>,
    count: u64,
}

impl Timeline {
    pub(super) fn new(rank: usize, ranks: usize, origin: u64, run_delay_ns: u64, costs: Costs) -> Self {
        let (earlier, segment, counted, listed, regions, teams, intervals) = Default::default();
        Self {
            rank,
            origin,
            start: origin,
            marked: origin,
            wait_ended: origin,
            costs,
            yields_in_waits: true,
            earlier,
            segment,
            handlers_ns: 0,
            recorded: 0,
            coprocessor_ns: 0,
            counted,
            outside: (run_delay_ns, 0),
            round: 1,
            round_operations: 0,
            arrivals: vec![Arrivals::default(); ranks * usize::from(LANES)],
            listed,
            regions,
            teams,
            overhead_ns: 0.0,
            intervals,
            count: 0,
        }
    }

    /// A time between two readings of the clock, without the readings.
    pub(super) fn between(&self, start: u64, end: u64) -> u64 {
        (end - start).saturating_sub(self.costs.clock_ns as u64)
    }

    /// The time of a wait whose start has been marked.
    pub(super) fn time_wait(&mut self, start: u64, end: u64) -> u64 {
        self.wait_ended = end;
        end.saturating_sub(start.max(self.marked) + self.costs.clock_ns as u64)
    }

    /// The number of the team with these members.
    pub fn team(&mut self, members: Vec<usize>) -> u32 {
        let known = self.teams.iter().position(|team| *team == members);
        known.unwrap_or_else(|| (self.teams.len(), self.teams.push(members)).0) as u32
    }

    #[inline]
    pub fn add_sent(&mut self, to: usize, lane: u8, bytes: u64) {
        self.segment.add(Count::Sent, stream(to, lane), 0, [bytes]);
    }

    /// Counts a batch of records. Its time `delays_program` if it was taken from the program's own.
    #[inline]
    pub(super) fn add_handled(&mut self, from: usize, lane: u8, counts: [u64; 3], delays_program: bool) {
        let stream = stream(from, lane);
        let Some(arrivals) = self.arrivals.get_mut(stream as usize) else { return };
        arrivals.unclaimed += counts[1];
        if !std::mem::replace(&mut arrivals.is_listed, true) {
            self.listed.push(stream);
        }
        self.segment.add(Count::Handled, stream, 0, [counts[1], counts[0], counts[2], 1]);
        if delays_program {
            (self.handlers_ns, self.recorded) = (self.handlers_ns + counts[2], self.recorded + 1);
        }
    }

    /// Counts what a batch has sent. [`Self::add_handled`] must count that batch under the same holding of the lock.
    #[inline]
    pub(super) fn add_caused(&mut self, from: usize, lane: u8, to: usize, bytes: u64) {
        self.segment.add(Count::Caused, stream(from, lane), to, [bytes]);
    }

    /// Makes the current round depend on all that has come in a stream. False if nothing has since the last such claim.
    #[inline]
    fn claim(&mut self, stream: Stream) -> bool {
        let Some(arrivals) = self.arrivals.get_mut(stream as usize).filter(|one| one.unclaimed > 0) else {
            return false;
        };
        let is_new = std::mem::replace(&mut arrivals.round, self.round) != self.round;
        self.segment.add(Count::Need, stream, 0, [std::mem::take(&mut arrivals.unclaimed), is_new.into()]);
        true
    }

    /// The same for every stream that is `wanted`, by its sender and lane.
    fn claim_all(&mut self, wanted: impl Fn(usize, u8) -> bool) -> bool {
        let (mut listed, mut has_claimed) = (std::mem::take(&mut self.listed), false);
        listed.retain(|&stream| {
            let is_wanted = wanted(split(stream).0, split(stream).1);
            has_claimed |= is_wanted && self.claim(stream);
            self.arrivals[stream as usize].is_listed = !is_wanted;
            !is_wanted
        });
        self.listed = listed;
        has_claimed
    }

    /// Whether a wait has gone on for so long since it `began` that it should end an interval and go on in the next.
    pub(super) fn should_cut(&self, began: u64, now: u64) -> bool {
        now.saturating_sub(began) >= self.grain()
    }

    fn grain(&self) -> u64 {
        FIRST_GRAIN_NS << (self.count / INTERVALS_PER_GRAIN).min(32)
    }

    /// Counts the part of a wait that comes before such a cut.
    pub(super) fn add_waiting(&mut self, (line, what): (usize, &'static str), time: u64) {
        let Tally { interval, longest_wait_ns, .. } = &mut self.segment;
        interval.waited += time;
        if time >= *longest_wait_ns {
            (*longest_wait_ns, interval.line, interval.what) = (time, line, Cow::Borrowed(what));
        }
    }

    #[inline]
    pub(super) fn add_wait(
        &mut self,
        wait: (usize, &'static str),
        time: u64,
        awaits: Awaits,
        peer: Option<usize>,
        has_waited: bool,
        operations: u64,
    ) {
        self.add_waiting(wait, time);
        let interval = &mut self.segment.interval;
        (interval.waits, self.recorded) = (interval.waits + 1, self.recorded + 1);
        match awaits {
            Awaits::Room => return interval.polls += 1,
            Awaits::Barrier(team) => return self.segment.add(Count::Barriers, team, 0, [1]),
            _ if std::mem::replace(&mut self.round_operations, operations) == operations => {}
            _ => (self.round, interval.rounds) = (self.round + 1, interval.rounds + 1),
        }
        let is_answered = awaits == Awaits::Answers
            && self.claim(stream(self.rank, STEP_LANE))
                | match peer {
                    Some(peer) => self.claim(stream(peer, HANDLERS_LANE)),
                    None => self.claim_all(|_, lane| lane == HANDLERS_LANE),
                };
        // A reply that the program has held back comes in its own lane.
        let is_explained = is_answered
            || (awaits == Awaits::Answers && !has_waited)
            || self.claim_all(|from, _| peer.is_none_or(|peer| peer == from));
        self.segment.interval.unexplained += if is_explained { 0 } else { time };
    }

    /// Ends a segment, and returns the start of the next. `last_call` has the time of the last poll or wait, and the count of
    /// operations then. `outside` gives the thread's run delay and its direct accesses so far; it and the `clock` are used only
    /// if an interval ends.
    pub(super) fn mark(
        &mut self,
        now: u64,
        boundary: Boundary,
        counted: Counted,
        [called, operations]: [u64; 2],
        outside: impl FnOnce() -> (u64, u64),
        clock: impl FnOnce() -> u64,
    ) -> u64 {
        let now = if boundary == Boundary::WaitEnds { self.wait_ended } else { now }.max(self.marked);
        let grain = self.grain();
        // A long gap after some short calls is a segment of its own. The sends are divided as the operations were.
        if boundary != Boundary::WaitEnds && called > self.marked && now.saturating_sub(called) >= grain {
            // The end of a wait that was not timed is a guess, and may lie after operations that followed it.
            let operations = operations.max(self.counted.operations).min(counted.operations);
            let all = counted.operations.saturating_sub(self.counted.operations);
            let later = self
                .segment
                .split_off_sent(counted.operations.saturating_sub(operations) as f64 / all.max(1) as f64);
            let polls = counted.polls.saturating_sub((boundary == Boundary::Poll).into());
            // The last poll's handlers ran after its time was read.
            let later_ns = self.handlers_ns.saturating_sub(called - self.marked);
            self.end_segment(
                called,
                Boundary::Poll,
                Counted { operations, polls, operation_ns: 0, ..counted },
            );
            self.earlier.absorb(&mut self.segment);
            (self.segment, self.marked, self.handlers_ns) = (later, called, later_ns);
        }
        self.end_segment(now, boundary, counted);
        // Ranks that leave barriers together then end their intervals at the same ones.
        let is_due = match boundary {
            Boundary::WaitEnds => now / (GRAINS * grain) != self.start / (GRAINS * grain),
            Boundary::Forced => true,
            _ => now - self.start >= 2 * GRAINS * grain,
        };
        let is_long = now - self.marked >= grain;
        if !is_long && !is_due {
            self.earlier.absorb(&mut self.segment);
            self.marked = now;
            return now;
        }
        let (outside, mut waited) = (outside(), 0);
        if is_long && self.marked > self.start {
            waited = self.end_interval(self.marked).waited;
        }
        self.earlier.absorb(&mut self.segment);
        let (run_delay, accesses) = (outside.0.saturating_sub(self.outside.0), outside.1 - self.outside.1);
        let (yields, counting) = (self.yields_in_waits, self.costs.count_ns * accesses as f64);
        let coprocessor_ns = std::mem::take(&mut self.coprocessor_ns);
        let interval = self.end_interval(now);
        let delayed = run_delay.saturating_sub(if yields { waited + interval.waited } else { 0 });
        interval.computed = interval.computed.saturating_sub(delayed + counting as u64);
        interval.after = interval.after.min(interval.computed);
        // A batch's time may include a turn of another rank's on the core.
        let had_core =
            (interval.end - interval.start + coprocessor_ns).saturating_sub(run_delay + interval.computed);
        let handlers_ns: u64 = interval.handled.iter().map(|handled| handled.time).sum();
        for handled in interval.handled.iter_mut().filter(|_| yields && handlers_ns > had_core) {
            handled.time = (handled.time as f64 * had_core as f64 / handlers_ns as f64) as u64;
        }
        // All this was the profiler's own work, and belongs to no segment.
        (self.outside, self.marked) = (outside, clock().max(now));
        self.overhead_ns += counting + (self.marked - now) as f64;
        self.start = self.marked;
        self.marked
    }

    /// Works out how much of the segment was the program's own time.
    fn end_segment(&mut self, now: u64, boundary: Boundary, counted: Counted) {
        let (segment, before) = (&mut self.segment.interval, std::mem::replace(&mut self.counted, counted));
        let (Costs { clock_ns, count_ns, record_ns, mark_ns }, polls) =
            (self.costs, counted.polls - before.polls);
        (segment.operations, segment.polls) =
            (counted.operations.saturating_sub(before.operations), segment.polls + polls);
        let own = mark_ns
            + count_ns * segment.operations.saturating_sub(counted.in_bursts - before.in_bursts) as f64
            + clock_ns * (polls + segment.waits) as f64
            + record_ns * std::mem::take(&mut self.recorded) as f64;
        self.overhead_ns += own;
        let taken = segment.waited + std::mem::take(&mut self.handlers_ns) + own as u64;
        if boundary != Boundary::WaitEnds {
            segment.computed = (now - self.marked).saturating_sub(taken);
        }
        if counted.operation_ns > 0 {
            segment.after = now.saturating_sub(counted.operation_ns).min(segment.computed);
        }
    }

    fn end_interval(&mut self, end: u64) -> &mut Interval {
        let open = self.regions.iter().enumerate().filter(|(_, (_, began))| began.is_some());
        let (start, regions) =
            (std::mem::replace(&mut self.start, end), open.map(|(index, _)| index).collect());
        self.count += 1;
        self.intervals.push(Interval {
            start: start - self.origin,
            end: end - self.origin,
            regions,
            ..self.earlier.take()
        });
        self.intervals.last_mut().expect("one was just pushed")
    }

    /// Whether an interval should end where this region next begins or ends.
    pub fn is_region_exact(&self, region: usize) -> bool {
        self.regions.get(region).is_none_or(|(times, _)| times.entries < EXACT_ENTRIES)
    }

    /// Begins a region, or ends it if it is open. Regions are numbered in the order in which they first begin.
    pub fn toggle_region(&mut self, region: usize, name: &str, now_and_waited: [u64; 2]) {
        if region == self.regions.len() {
            self.regions.push((RegionTimes { name: name.into(), ..RegionTimes::default() }, None));
        }
        let (times, began) = &mut self.regions[region];
        match began.take() {
            Some(began) => add_entry(times, began, now_and_waited),
            None => *began = Some(now_and_waited),
        }
    }

    /// The regions' times, as if those that are open ended now.
    pub(super) fn regions(&self, now_and_waited: [u64; 2]) -> Vec<RegionTimes> {
        let ended = |(mut times, began): (RegionTimes, Option<[u64; 2]>)| {
            began.inspect(|&began| add_entry(&mut times, began, now_and_waited));
            times
        };
        self.regions.iter().cloned().map(ended).collect()
    }
}

fn add_entry(times: &mut RegionTimes, began: [u64; 2], ended: [u64; 2]) {
    times.entries += 1;
    times.elapsed_ns += ended[0].saturating_sub(began[0]);
    times.waited_ns += ended[1].saturating_sub(began[1]);
}
