//! Persistent collectives: calls whose arguments are checked once, and whose schedule is kept for every start.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use amlink_collective::Schedule;

use super::operation::Combiner;
use super::plan::Plan;
use super::prepared::Prepared;
use super::protocol::{CollectiveEngine, Key};
use super::run::Operands;
use super::start::{Started, separate};
use super::team::{START_BITS, Team};
use crate::Result;
use crate::buffer::{Loan, Scope};
use crate::progress::shared::SharedState;
use crate::progress::step::guarded;
use crate::protocol::ProtocolContext;

/// A collective that can be started many times, on any buffers of the same lengths.
pub struct Persistent {
    prepared: Arc<Prepared>,
    combiner: Option<Combiner>,
    /// The bytes of its input and of its output.
    lens: [usize; 2],
    first: Key,
    /// One thread at a time starts it.
    starts: AtomicU64,
}

impl Team<'_> {
    /// Collective, but it sends nothing. The arguments are those of [`Team::start`], with lengths in place of the buffers.
    pub fn persist(
        &self,
        plan: Plan<'_>,
        element_bytes: usize,
        lens: [usize; 2],
        combiner: Option<&Combiner>,
        schedule: Option<&Schedule>,
    ) -> Result<Persistent> {
        let (code, membership) = (Combiner::reducer(combiner).code, self.membership());
        self.with_call(plan, element_bytes, code, |call| {
            schedule.is_none().then(|| self.check_lens(call, lens)).transpose()?;
            Ok(Persistent {
                prepared: Prepared::new(&self.worker.shared.job, membership, (call, code), schedule, None),
                combiner: combiner.cloned(),
                lens,
                first: membership.next_persistent_key(),
                starts: AtomicU64::new(0),
            })
        })
    }
}

impl Persistent {
    #[inline(always)]
    fn next<'a, 'env>(
        &'a self,
        [mut input, output]: [Loan<'env>; 2],
        scope: &'a Scope<'env>,
    ) -> (Started, impl FnOnce(&mut ProtocolContext<'_>) -> Operands + use<'a, 'env>) {
        assert!([input.len(), output.len()] == self.lens, "a persistent collective keeps its lengths");
        separate(&mut input, &output);
        let start = self.starts.load(Relaxed);
        self.starts.store((start + 1) % (1 << START_BITS), Relaxed);
        let key = Key { sequence: self.first.sequence | start, ..self.first };
        let operands = move |cx: &mut ProtocolContext<'_>| {
            Operands::leased(cx.lease(scope, input), cx.lease(scope, output), self.combiner.clone())
        };
        (Started { key, signature: self.prepared.signature }, operands)
    }

    /// Starts it on an input and an output. `team` may be any team of the same rank.
    #[inline]
    #[track_caller]
    pub fn start<'env>(
        &self,
        team: &Team<'_>,
        buffers: [Loan<'env>; 2],
        scope: &Scope<'env>,
    ) -> Result<Started> {
        team.worker.may_wait("a collective")?;
        let (started, operands) = self.next(buffers, scope);
        team.launch(started.key, &self.prepared, operands, false, std::panic::Location::caller())?;
        Ok(started)
    }

    /// The same from a thread of the library's. Its operation must be one that any thread may run.
    pub fn start_from_thread(&self, shared: &SharedState, buffers: [Loan<'static>; 2]) -> Result<Started> {
        assert!(!self.prepared.is_deferred, "only an application thread may run this operation");
        shared.job.check()?;
        let (scope, mut engine) = (Scope::forever(), shared.engine_for_thread());
        let ((started, operands), (collectives, mut cx)) =
            (self.next(buffers, &scope), engine.open::<CollectiveEngine>()?);
        guarded(&shared.job, " in a reduction", || {
            collectives.start(started.key, &self.prepared, operands, false, None, &mut cx)
        });
        let has_backlog = engine.has_backlog();
        drop(engine);
        shared.start_progress(true, has_backlog);
        shared.job.check().map(|()| started)
    }
}
