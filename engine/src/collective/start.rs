//! Starting a collective by messages, and collectives on loans whose types are known only at run time.

use amlink_collective::Algorithm::{Linear, TwoPhase};
use amlink_collective::{Call, Schedule, choose};

use super::operation::{Combiner, is_deferred};
use super::plan::Plan;
use super::protocol::{CollectiveEngine, Key, Start};
use super::run::Operands;
use super::signature::Signature;
use super::team::{Membership, Team, Teams};
use crate::buffer::{Lease, Loan, Scope};
use crate::completion::Completion;
use crate::profiler::CallSite;
use crate::progress::step::{Engine, guarded};
use crate::progress::wait::Wait;
use crate::progress::worker::Worker;
use crate::protocol::ProtocolContext;
use crate::{Offload, Result};

/// A collective with its buffers, every byte of which it may touch.
pub struct Arguments<'a, 'env> {
    pub plan: Plan<'a>,
    pub element_bytes: usize,
    pub input: Loan<'env>,
    pub output: Loan<'env>,
    pub combiner: Option<&'a Combiner>,
}

impl Arguments<'_, '_> {
    /// Only a faulty C program has the two buffers overlap.
    #[inline]
    fn separate(&mut self) {
        if self.input.overlaps(&self.output) {
            self.input = Loan::owning(self.input.bytes(0, self.input.len()).to_vec());
        }
    }
}

/// Names a collective that is under way, until its output is collected.
#[derive(Clone, Copy, Debug)]
pub struct Started {
    key: Key,
    signature: Signature,
}

impl Started {
    pub fn completion(self, engine: &mut Engine) -> Result<Option<&mut Completion>> {
        Ok(engine.open::<CollectiveEngine>()?.0.completion(self.key))
    }

    /// The output, once the collective is finished here.
    pub fn collect(self, engine: &mut Engine) -> Result<Option<Lease>> {
        Ok(engine.open::<CollectiveEngine>()?.0.collect(self.key))
    }

    /// Waits for the output.
    #[track_caller]
    pub fn wait(self, worker: &Worker) -> Result<Lease> {
        worker.may_wait("waiting for a collective")?;
        worker.wait_on_engine(
            Wait { subject: self.signature.subject(), ..Wait::new("a collective") },
            |engine| self.collect(engine),
        )
    }

    /// Lets the collective end by itself. It takes no lock, so a borrow of state may do it.
    pub fn abandon(self, teams: &Teams) {
        teams.abandoned.borrow_mut().push(self.key);
    }
}

impl Team<'_> {
    /// Runs a blocking collective.
    #[inline(always)]
    #[track_caller]
    pub fn run_on_loans(&self, mut arguments: Arguments<'_, '_>) -> Result<()> {
        arguments.separate();
        let Arguments { plan, element_bytes, input, mut output, combiner } = arguments;
        self.run(
            plan,
            element_bytes,
            input.bytes(0, input.len()),
            output.bytes_mut(0, output.len()),
            Combiner::reducer(combiner),
        )
    }

    /// The elements in this member's output.
    pub fn output_len(&self, plan: Plan<'_>, element_bytes: usize) -> Result<usize> {
        self.with_call(plan, element_bytes, 0, |call| Ok(call.buffer_lens(self.id())[1]))
    }

    /// Starts a collective, which ends the job if it needs its buffers after their scope has ended. If it has a `schedule` of
    /// its own, its plan gives only its name.
    #[track_caller]
    pub fn start<'env>(
        &self,
        mut arguments: Arguments<'_, 'env>,
        schedule: Option<&Schedule>,
        scope: &Scope<'env>,
    ) -> Result<Started> {
        arguments.separate();
        let Arguments { plan, element_bytes, input, output, combiner } = arguments;
        let (code, at, membership) =
            (Combiner::reducer(combiner).code, std::panic::Location::caller(), self.membership());
        self.with_call(plan, element_bytes, code, |call| {
            if schedule.is_none() {
                self.check_lens(call, [input.len(), output.len()])?;
            }
            let start = self.prepare(membership, membership.next_key(), call, schedule, code, None);
            let operands = |cx: &mut ProtocolContext<'_>| {
                Operands::leased(cx.lease(scope, input), cx.lease(scope, output), combiner.cloned())
            };
            self.launch(&start, operands, false, at)?;
            Ok(Started { key: start.key, signature: start.signature })
        })
    }

    /// Chooses the algorithm.
    #[inline(always)]
    pub(super) fn prepare<'a>(
        &self,
        membership: &'a Membership,
        key: Key,
        call: &'a Call<'a>,
        schedule: Option<&'a Schedule>,
        code: u8,
        signature: Option<Signature>,
    ) -> Start<'a> {
        let algorithm = match schedule {
            Some(_) => Linear,
            None if membership.row_ranks.is_some() && call.collective.algorithms().contains(&TwoPhase) => {
                TwoPhase
            }
            // Jobs may have different settings.
            None if membership.failure_links.is_some() => choose(call, &Default::default()).algorithm,
            None => choose(call, &self.worker.shared.job.settings.policy).algorithm,
        };
        let signature = signature.unwrap_or_else(|| Signature::new(call, Some(algorithm), code));
        Start {
            key,
            call,
            algorithm,
            signature,
            members: membership.members(),
            me: membership.me(),
            deferred: is_deferred(code),
            schedule,
        }
    }

    /// Starts a collective and takes its first steps. If that finishes one that `blocks`, it is removed and the result is true.
    #[inline(always)]
    pub(super) fn launch(
        &self,
        start: &Start<'_>,
        operands: impl FnOnce(&mut ProtocolContext<'_>) -> Operands,
        blocks: bool,
        at: CallSite,
    ) -> Result<bool> {
        let (shared, mut engine) = (&self.worker.shared, self.worker.engine());
        let (collectives, mut cx) = engine.open::<CollectiveEngine>()?;
        while let Some(key) = self.teams.abandoned.borrow_mut().pop() {
            collectives.detach(key);
        }
        let profiler = shared.profiler.as_deref().map(|profiler| (profiler, at));
        let first_steps = || collectives.start(start, operands, blocks, profiler, &mut cx);
        let is_finished = guarded(&shared.job, " in a reduction", first_steps) == Some(true);
        shared.note_deferred(&engine);
        // With offload `on`, the wait that may follow runs no step, so the co-processor must be told of the backlog.
        let has_backlog = engine.has_backlog() && (is_finished || !blocks || shared.offload == Offload::On);
        drop(engine);
        shared.start_progress(true, has_backlog);
        shared.job.check().map(|()| is_finished)
    }
}
