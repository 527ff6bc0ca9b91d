//! Quiescence: finding the moment when every message sent has run, and all that it caused.
//!
//! This is Mattern's four-counter method, with the rings' byte positions as the counters, so that sends pay
//! nothing for it. In each round a rank that has nothing left to do posts what it has sent and consumed. If the
//! total sent in one round equals the total consumed in the round before, nothing was in flight between the two,
//! and nothing has been sent since.

use bytemuck::{Pod, Zeroable};

use super::barrier::{Barrier, BarrierState, CallSignature};
use crate::Result;
use crate::job::context::JobContext;
use crate::profiler::Awaits;
use crate::progress::step::Engine;
use crate::progress::wait::{Wait, Waiter};
use crate::progress::worker::Worker;

/// One rank's post, or the sum of all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct TerminationCounters {
    pub sent: u64,
    pub consumed: u64,
    /// Ranks that still had something to send or run. In the first round of [`quiesce`], it counts those with a proposal.
    pub busy: u64,
}

impl TerminationCounters {
    #[inline]
    pub fn plus(self, other: Self) -> Self {
        let (sent, consumed) =
            (self.sent.wrapping_add(other.sent), self.consumed.wrapping_add(other.consumed));
        Self { sent, consumed, busy: self.busy.wrapping_add(other.busy) }
    }

    /// Whether this round shows that the job has been quiet since `earlier`.
    pub fn confirms(self, earlier: Self) -> bool {
        self.busy == 0 && self.sent == earlier.consumed
    }
}

/// Collective. Returns the engine as it was when the job was quiet.
///
/// If every rank has a `proposal`, all run theirs first, so it can be a collective. Finding that out costs no further round.
pub fn quiesce<'w>(
    worker: &'w Worker,
    barrier: &Barrier,
    signature: CallSignature<'_>,
    mut proposal: Option<&mut dyn FnMut() -> Result<()>>,
) -> Result<amlink_nic::Guard<'w, Engine>> {
    worker.may_wait(signature.purpose.name())?;
    loop {
        let mine = worker.wait(
            Wait {
                at: signature.at,
                awaits: Awaits::Anything,
                needs_programs: true,
                ..Wait::new(signature.purpose.name())
            },
            |waiter| {
                let mine = waiter.engine().and_then(|engine| counters(worker, engine));
                // Another thread's send ends without waking anyone.
                waiter.look_again_soon();
                waiter.forget_engine();
                Ok(mine)
            },
        )?;
        let vote = TerminationCounters { busy: proposal.is_some().into(), ..mine };
        let first = barrier.count(worker, signature, bytemuck::bytes_of(&vote), None)?;
        if let Some(proposal) = proposal.take_if(|_| first.busy == worker.ranks as u64) {
            proposal()?;
            continue;
        }
        if first.sent != first.consumed {
            continue;
        }
        // Every rank comes straight to this round and needs nothing from the others, so handlers can stay
        // stopped throughout it.
        let mut engine = worker.engine();
        let mine = counters(worker, &mut engine).unwrap_or(TerminationCounters { busy: 1, ..mine });
        if barrier.count(worker, signature, bytemuck::bytes_of(&mine), Some(&mut engine))?.confirms(first) {
            return Ok(engine);
        }
    }
}

/// This rank's counters, unless it has something left to send or run.
fn counters(worker: &Worker, engine: &mut Engine) -> Option<TerminationCounters> {
    let [by_handlers, consumed] = engine.positions_if_idle()?;
    let by_threads = worker.shared.threads.position_if_idle()?;
    Some(TerminationCounters {
        sent: worker.lane.position().wrapping_add(by_handlers).wrapping_add(by_threads),
        consumed,
        busy: 0,
    })
}

/// The idle form of quiescence, for programs whose ranks get their work from handlers.
///
/// It is the same method on a channel of its own. A rank posts only while it has no work, and may leave to do some before the
/// round is complete. Only a message can give it that work, so the counters show it.
pub struct Idleness {
    barrier: Barrier,
    /// The round that this rank has posted in, and not yet seen complete.
    open: Option<BarrierState>,
    previous: Option<TerminationCounters>,
}

impl Idleness {
    pub(crate) fn new(job: &JobContext) -> Self {
        Self { barrier: Barrier::of_job(job, 1), open: None, previous: None }
    }

    /// Waits until `has_work` holds, or until all ranks are idle here and every message has run. Returns true in the second case.
    #[track_caller]
    pub fn wait(
        &mut self,
        worker: &Worker,
        mut has_work: impl FnMut(&mut Engine) -> Result<bool>,
    ) -> Result<bool> {
        let wait =
            Wait { on_flags: true, awaits: Awaits::Anything, ..Wait::new("work, or the end of all work") };
        let is_done = worker.wait(wait, |waiter| {
            if self.open.is_none() {
                waiter.look_again_soon();
                waiter.forget_engine();
            }
            let mut work = false;
            if let Some(engine) = waiter.engine() {
                work = has_work(engine)?;
                if let Some(counters) =
                    (!work && self.open.is_none()).then(|| counters(worker, engine)).flatten()
                {
                    self.open = Some(self.barrier.post(worker, 0, bytemuck::bytes_of(&counters), true));
                }
            }
            // The round comes before the work, which a rank that is already done may have sent.
            Ok(self.close_round(worker, waiter).filter(|&is_done| is_done).or(work.then_some(false)))
        })?;
        if is_done && worker.shared.job.spans_nodes() {
            // Nodes learn it at different times, and new work must not reach one that has yet to.
            let mut state = self.barrier.post(worker, 0, &[], false);
            worker
                .wait(wait, |waiter| Ok(self.barrier.read_posts(worker, &mut state, waiter).then_some(())))?;
        }
        Ok(is_done)
    }

    /// If the open round is complete: whether it shows that all work has ended.
    fn close_round(&mut self, worker: &Worker, waiter: &mut Waiter<'_>) -> Option<bool> {
        let state = self.open.as_mut()?;
        let total = self.barrier.read_posts(worker, state, waiter).then_some(state.summary.counters)?;
        let is_done = self.previous.is_some_and(|previous| total.confirms(previous));
        (self.open, self.previous) = (None, (!is_done).then_some(total));
        Some(is_done)
    }
}
