//! What a wait tells the profiler.

use std::time::Duration;

use amlink_nic::host_clock_ns;
use amlink_offload::Stepper;

use super::{Wait, Waiter};
use crate::profiler::{Boundary, LONG_WAIT_NS, Profiler, Waiting};
use crate::progress::lane::Lane;
use crate::progress::shared::SharedState;

/// A wait that never idles reads the clock after this many steps that did work.
pub const STEPS_PER_LOOK: u64 = 8;

pub struct Profiled {
    waiting: Waiting,
    /// The work count when the clock was last read.
    seen_work: u64,
}

impl Profiled {
    #[inline(never)]
    pub fn begin(shared: &SharedState, lane: &Lane, profiler: &Profiler, wait: &Wait) -> Self {
        let waiting = profiler.begin_wait(wait.at, wait.what);
        waiting.is_timed.then(|| shared.mark(profiler, lane, waiting.began, Boundary::WaitBegins));
        Self { waiting, seen_work: shared.work_done() }
    }
}

impl Waiter<'_> {
    /// A wait that has turned out to be long, or that `will_yield` its core, is timed from now on, if it was not; and if handlers run in it, it is cut
    /// into intervals so that the trace shows when.
    #[inline(never)]
    pub(super) fn profile_progress(&mut self, will_yield: bool) {
        let (shared, lane) = (self.shared, self.lane);
        let (Some(profiler), Some(Profiled { waiting, seen_work })) = (&shared.profiler, &mut self.profiled)
        else {
            return;
        };
        if !waiting.is_long
            && self.hold.steps < STEPS_PER_LOOK
            && self.idler.idle_for() < Duration::from_nanos(LONG_WAIT_NS)
            && !will_yield
        {
            return;
        }
        waiting.is_long = true;
        if !std::mem::replace(&mut waiting.is_timed, true) {
            shared.mark(profiler, lane, waiting.began, Boundary::WaitBegins);
        } else if std::mem::replace(seen_work, shared.work_done()) != *seen_work {
            let now = host_clock_ns();
            profiler.cut_wait(waiting, now).then(|| shared.mark(profiler, lane, now, Boundary::WaitEnds));
        }
    }

    #[inline(never)]
    pub(super) fn end_profile(&mut self) {
        let (Some(profiler), Some(Profiled { waiting, .. })) = (&self.shared.profiler, self.profiled.take())
        else {
            return;
        };
        profiler.end_wait(waiting, self.wait.awaits, self.wait.peer, self.present);
        waiting.is_timed.then(|| self.shared.mark(profiler, self.lane, waiting.began, Boundary::WaitEnds));
    }
}
