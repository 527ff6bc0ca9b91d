//! What a wait tells the profiler.

use amlink_nic::host_clock_ns;
use amlink_offload::Stepper;

use super::{Wait, Waiter};
use crate::profiler::{Boundary, Profiler, Waiting};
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
        waiting.began.inspect(|&now| shared.mark(profiler, lane, now, Boundary::WaitBegins));
        Self { waiting, seen_work: shared.work_done() }
    }
}

impl Waiter<'_> {
    /// For a wait that has turned out to be long. It is timed from now on, if it was not; and if handlers run in it, it is cut
    /// into intervals so that the trace shows when.
    #[inline(never)]
    pub(super) fn profile_progress(&mut self) {
        let (shared, lane) = (self.shared, self.lane);
        let (Some(profiler), Some(Profiled { waiting, seen_work })) = (&shared.profiler, &mut self.profiled)
        else {
            return;
        };
        if waiting.began.is_none() {
            let start = *waiting.began.insert(host_clock_ns() - self.idler.idle_for().as_nanos() as u64);
            shared.mark(profiler, lane, start, Boundary::WaitBegins);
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
        waiting.began.inspect(|&began| self.shared.mark(profiler, self.lane, began, Boundary::WaitEnds));
    }
}
