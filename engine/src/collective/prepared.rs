//! A collective by messages that is ready to start, and a rank's recent ones.
//!
//! Programs repeat a few calls. Checking a call and building its schedule cost more than running a short one, so both are kept.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::sync::Arc;

use amlink_collective::Algorithm::{Linear, TwoPhase};
use amlink_collective::{Call, Schedule, Step, choose};
use rustc_hash::FxBuildHasher;

use super::operation::is_deferred;
use super::plan::Plan;
use super::signature::Signature;
use super::team::Membership;
use crate::job::context::JobContext;

/// A call has one place among these, by its hash.
const PLACES: usize = 64;

/// All that follows from a call's arguments, apart from its buffers and its function.
#[derive(Default)]
pub struct Prepared {
    pub signature: Signature,
    /// Its peers are numbered as in the job.
    pub schedule: Schedule,
    pub element_bytes: usize,
    /// Only an application thread may run the operation. The schedule then applies it in local steps alone.
    pub is_deferred: bool,
}

impl Prepared {
    /// Chooses the algorithm, unless a `schedule` stands in for it. `code` is that of the operation.
    #[inline(never)]
    pub(super) fn new(
        job: &JobContext,
        membership: &Membership,
        (call, code): (&Call<'_>, u8),
        schedule: Option<&Schedule>,
        signature: Option<Signature>,
    ) -> Arc<Self> {
        let algorithm = match schedule {
            Some(_) => Linear,
            None if membership.row_ranks.is_some() && call.collective.algorithms().contains(&TwoPhase) => {
                TwoPhase
            }
            // Jobs may have different settings.
            None if membership.failure_links.is_some() => choose(call, &Default::default()).algorithm,
            None => choose(call, &job.settings.policy).algorithm,
        };
        let mut schedule = schedule.cloned().unwrap_or_else(|| {
            let mut built = Schedule::default();
            built.build(call, algorithm, membership.me());
            built
        });
        is_deferred(code).then(|| schedule.combine_after_waits());
        for step in &mut schedule.steps {
            if let Step::Send { peer, .. } | Step::Receive { peer, .. } = step {
                *peer = membership.members().at(*peer);
            }
        }
        let signature = signature.unwrap_or_else(|| Signature::new(call, Some(algorithm), code));
        Arc::new(Self {
            signature,
            schedule,
            element_bytes: call.element_bytes,
            is_deferred: is_deferred(code),
        })
    }
}

/// What tells one call from another, apart from uneven counts.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct CallKey {
    team: u64,
    /// The collective, the operation and some flags, a byte each.
    kind: u32,
    root: usize,
    each: usize,
    element_bytes: usize,
    input_bytes: usize,
    output_bytes: usize,
}

impl CallKey {
    #[inline(always)]
    pub fn new(
        membership: &Membership,
        plan: &Plan<'_>,
        (code, element_bytes): (u8, usize),
        [input_bytes, output_bytes]: [usize; 2],
        blocks: bool,
    ) -> Self {
        let kind = u32::from_le_bytes([plan.collective as u8, code, plan.in_place.into(), blocks.into()]);
        let (team, root, each) = (membership.serial, plan.root, plan.each);
        Self { team, kind, root, each, element_bytes, input_bytes, output_bytes }
    }

    #[inline(always)]
    fn place(&self) -> usize {
        let word = self.team ^ u64::from(self.kind) << 32 ^ (self.root as u64) << 16;
        FxBuildHasher.hash_one((word, self.each)) as usize % PLACES
    }
}

struct Kept {
    key: CallKey,
    counts: [Option<Box<[usize]>>; 2],
    prepared: Arc<Prepared>,
}

/// The calls that were in order, and went by messages.
pub struct Recent(RefCell<[Option<Box<Kept>>; PLACES]>);

impl Default for Recent {
    fn default() -> Self {
        Self(RefCell::new([const { None }; PLACES]))
    }
}

impl Recent {
    /// Calls `start` if there has been such a call. It must not wait.
    #[inline(always)]
    pub fn find<T>(
        &self,
        key: &CallKey,
        plan: &Plan<'_>,
        start: impl FnOnce(&Arc<Prepared>) -> T,
    ) -> Option<T> {
        let places = self.0.borrow();
        let kept = places[key.place()].as_deref().filter(|kept| kept.key == *key)?;
        let is_same = |which: usize| kept.counts[which].as_deref() == plan.counts[which];
        (is_same(0) && is_same(1)).then(|| start(&kept.prepared))
    }

    pub fn keep(&self, key: CallKey, plan: &Plan<'_>, prepared: Arc<Prepared>) {
        let counts = plan.counts.map(|counts| counts.map(Box::from));
        self.0.borrow_mut()[key.place()] = Some(Box::new(Kept { key, counts, prepared }));
    }
}
