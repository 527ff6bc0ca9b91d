//! Starting a collective by messages, and collectives on loans whose types are known only at run time.

use std::sync::Arc;
use std::task::{Poll, Waker};

use amlink_collective::{Call, Schedule};

use super::operation::Combiner;
use super::plan::Plan;
use super::prepared::{CallKey, Prepared};
use super::protocol::{CollectiveEngine, Key};
use super::run::Operands;
use super::signature::Signature;
use super::team::{Team, Teams};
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

/// Copies an input that overlaps its output, as only that of a faulty C program does.
#[inline]
pub(super) fn separate(input: &mut Loan<'_>, output: &Loan<'_>) {
    if input.overlaps(output) {
        *input = Loan::owning(input.bytes(0, input.len()).to_vec());
    }
}

/// Names a collective that is under way, until its output is collected.
#[derive(Clone, Copy, Debug)]
pub struct Started {
    pub(super) key: Key,
    pub(super) signature: Signature,
}

impl Started {
    pub fn completion(self, engine: &mut Engine) -> Result<Option<&mut Completion>> {
        Ok(engine.open::<CollectiveEngine>()?.0.completion(self.key))
    }

    /// As [`Completion::poll`].
    pub fn poll(self, engine: &mut Engine, waker: &Waker) -> Result<Poll<()>> {
        Ok(self.completion(engine)?.map_or(Poll::Ready(()), |completion| completion.poll(waker)))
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
    pub fn run_on_loans(&self, arguments: &mut Arguments<'_, '_>) -> Result<()> {
        separate(&mut arguments.input, &arguments.output);
        let Arguments { plan, element_bytes, input, output, combiner } = arguments;
        let (input, output) = (input.bytes(0, input.len()), output.bytes_mut(0, output.len()));
        self.run(*plan, *element_bytes, input, output, Combiner::reducer(*combiner))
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
        separate(&mut arguments.input, &arguments.output);
        let Arguments { plan, element_bytes, input, output, combiner } = arguments;
        let (code, at, membership) =
            (Combiner::reducer(combiner).code, std::panic::Location::caller(), self.membership());
        let (recent, lens) = (&self.teams.recent, [input.len(), output.len()]);
        let call_key = CallKey::new(membership, &plan, (code, element_bytes), lens, false);
        self.worker.may_wait("a collective")?;
        let prepare = |call: &Call<'_>| {
            schedule.is_none().then(|| self.check_lens(call, lens)).transpose()?;
            let prepared = Prepared::new(&self.worker.shared.job, membership, (call, code), schedule, None);
            schedule.is_none().then(|| recent.keep(call_key, &plan, prepared.clone()));
            Ok(prepared)
        };
        let kept = recent.find(&call_key, &plan, Arc::clone).filter(|_| schedule.is_none());
        let prepared = kept.map_or_else(|| self.with_call(plan, element_bytes, code, prepare), Ok)?;
        let operands = |cx: &mut ProtocolContext<'_>| {
            Operands::leased(cx.lease(scope, input), cx.lease(scope, output), combiner.cloned())
        };
        let key = membership.next_started_key();
        self.launch(key, &prepared, operands, false, at)?;
        Ok(Started { key, signature: prepared.signature })
    }

    /// Starts a collective and takes its first steps. If that finishes one that `blocks`, it is removed and the result is true.
    #[inline(always)]
    pub(super) fn launch(
        &self,
        key: Key,
        prepared: &Arc<Prepared>,
        operands: impl FnOnce(&mut ProtocolContext<'_>) -> Operands,
        blocks: bool,
        at: CallSite,
    ) -> Result<bool> {
        self.worker.note_protocol(None);
        let (shared, mut engine) = (&self.worker.shared, self.worker.engine());
        let (collectives, mut cx) = engine.open::<CollectiveEngine>()?;
        while let Some(key) = self.teams.abandoned.borrow_mut().pop() {
            collectives.detach(key);
        }
        let profiler = shared.profiler.as_deref().map(|profiler| (profiler, at));
        let is_finished = guarded(
            &shared.job,
            " in a reduction",
            #[inline(always)]
            || collectives.start(key, prepared, operands, blocks, profiler, &mut cx),
        ) == Some(true);
        shared.note_deferred(&engine);
        // With offload `on`, the wait that may follow runs no step, so the co-processor must be told of the backlog.
        let has_backlog = engine.has_backlog() && (is_finished || !blocks || shared.offload == Offload::On);
        drop(engine);
        shared.start_progress(true, has_backlog);
        shared.job.check().map(|()| is_finished)
    }
}
