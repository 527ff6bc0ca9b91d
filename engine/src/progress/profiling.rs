//! Where the rank's own thread meets the profiler: its operations, polls, waits and regions.

use amlink_nic::host_clock_ns;
use amlink_profile::files::{HANDLERS_LANE, PROGRAM_LANE, THREADS_LANE};

use super::lane::Lane;
use super::shared::SharedState;
use super::step::InHandler;
use super::worker::Worker;
use crate::locks::try_lock;
use crate::profiler::{Boundary, CallSite, Profiler};
use crate::record::{Payload, Tag};

impl SharedState {
    /// Ends a segment of the timeline, with all that the program has sent in it. `lane` is the program's. If the engine is taken,
    /// its holder's next step finds what has gone into the handlers' lane.
    #[cold]
    pub(super) fn mark(&self, profiler: &Profiler, lane: &Lane, now: u64, boundary: Boundary) {
        let (engine, threads) = (self.try_engine_for(lane), try_lock(&self.threads.lane));
        let lanes = [
            (PROGRAM_LANE, Some(lane.outbound())),
            (HANDLERS_LANE, engine.as_ref().map(|engine| engine.outbox().outbound())),
            (THREADS_LANE, threads.as_ref().map(|lane| lane.outbound())),
        ];
        profiler.mark(now, boundary, |timeline| {
            for (number, lane) in lanes {
                lane.inspect(|lane| lane.take_traffic(|to, bytes| timeline.add_sent(to, number, bytes)));
            }
        });
    }

    /// Counts a poll by the rank's own thread, before its step.
    #[inline(always)]
    pub(super) fn note_poll(&self, lane: &Lane) {
        if let Some(profiler) = &self.profiler {
            self.count_poll(profiler, lane);
        }
    }

    #[inline(never)]
    fn count_poll(&self, profiler: &Profiler, lane: &Lane) {
        profiler.count_poll(|now| self.mark(profiler, lane, now, Boundary::Poll));
    }
}

impl Worker {
    /// Sends a message of the program's under the profiler, if there is room. Otherwise it has only been counted.
    #[inline(always)]
    pub(super) fn push_counted(
        &self,
        profiler: &Profiler,
        at: CallSite,
        to: usize,
        tag: Tag,
        payload: Payload<'_>,
    ) -> bool {
        let line = self.note(profiler, at, to, payload.len());
        let is_pushed = self.key.get() != 0 && self.lane.push(to, tag, payload);
        if is_pushed && self.burst.sample(profiler, line, to, payload.len()) {
            self.burst.begin(self.lane.counters.totals());
            self.key.set(self.shared.job.key);
        }
        is_pushed
    }

    /// Makes the program's sends take the slow path again, if the profiler has been letting them pass.
    #[inline(always)]
    pub(super) fn end_burst(&self) {
        #[cold]
        fn slowly(worker: &Worker) {
            worker
                .shared
                .profiler
                .iter()
                .for_each(|profiler| worker.burst.end(profiler, worker.lane.counters.totals()));
            worker.key.set(worker.shared.job.unborrowed_key());
        }
        self.burst.is_on().then(|| slowly(self));
    }

    #[inline(always)]
    fn note(&self, profiler: &Profiler, at: CallSite, to: usize, bytes: usize) -> usize {
        self.end_burst();
        let line = profiler.lines.count_sent(at, to, bytes);
        profiler.count_operation().then(|| self.time_operation(profiler, Some(at), Some(to), PROGRAM_LANE));
        line
    }

    /// Tells the profiler, if there is one, of an access that is about to be sent in the program's lane.
    #[inline(never)]
    pub(crate) fn note_access(&self, at: CallSite, to: usize, bytes: usize) {
        self.shared.profiler.as_deref().map(|profiler| self.note(profiler, at, to, bytes));
    }

    /// The same for a message that a protocol is about to send, or for a collective. Its line is counted by [`Self::note_line`].
    #[inline(always)]
    pub fn note_protocol(&self, to: Option<usize>) {
        if let Some(profiler) = self.shared.profiler.as_deref().filter(|profiler| profiler.count_operation())
        {
            self.time_operation(profiler, None, to, HANDLERS_LANE);
        }
    }

    /// Counts a message or an access that a protocol makes.
    #[inline(always)]
    pub fn note_line(&self, at: CallSite, to: usize, bytes: usize, is_direct: bool) {
        match &self.shared.profiler {
            Some(profiler) if is_direct => profiler.lines.count_direct(at, to, bytes),
            Some(profiler) => _ = profiler.lines.count_sent(at, to, bytes),
            None => {}
        }
    }

    #[cold]
    #[inline(never)]
    fn time_operation(&self, profiler: &Profiler, at: Option<CallSite>, to: Option<usize>, lane: u8) {
        let now = host_clock_ns();
        if profiler.time_operation(at, now) {
            self.shared.mark(profiler, &self.lane, now, Boundary::Operation);
            self.send_stamp(to, lane);
        }
        profiler.end_timed_operation(now);
    }

    /// Sends the time ahead of a record, if its receiver has the same clock.
    fn send_stamp(&self, to: Option<usize>, lane: u8) {
        let is_near = |to: &usize| self.shared.job.neighbours.ranks.binary_search(to).is_ok();
        let Some(to) = to.filter(|to| is_near(to) && !InHandler::now()) else { return };
        let engine = (lane == HANDLERS_LANE).then(|| self.engine());
        let out = engine.as_ref().map_or(self.lane.outbound(), |engine| engine.outbox().outbound());
        // A timestamp is no part of the program's traffic, and never waits for room or in the overflow.
        if !out.has_traffic() && !engine.as_ref().is_some_and(|engine| engine.outbox().is_behind(to)) {
            out.send(to, Tag::STAMP.0, &[], &host_clock_ns().to_ne_bytes());
            out.take_traffic(|_, _| ());
        }
    }

    /// Tells the profiler, if there is one, that a region begins or ends.
    pub fn note_region(&self, region: usize, name: &str) {
        let Some(profiler) = &self.shared.profiler else { return };
        self.end_burst();
        let (now, is_exact) = (host_clock_ns(), profiler.records().timeline.is_region_exact(region));
        is_exact.then(|| self.shared.mark(profiler, &self.lane, now, Boundary::Forced));
        profiler.records().timeline.toggle_region(region, name, [now, profiler.waited_ns()]);
    }

    /// Ends an interval of the trace, once the job has started or once it is quiet.
    pub(crate) fn end_interval(&self) {
        if let Some(profiler) = &self.shared.profiler {
            self.shared.mark(profiler, &self.lane, host_clock_ns(), Boundary::Forced);
        }
    }
}
