//! Persistent collectives through shared memory: a start posts the member's data, and whoever finds all posts there reads them.
//!
//! Each has flags and staging buffers of its own, because ranks may start different ones in different orders. No step is needed between
//! the start and the end, so one goes on during computation with any kind of offload.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use amlink_collective::Collective;

use super::barrier::Purpose;
use super::blocking::Blocking;
use super::group::Group;
use super::operation::{Combiner, is_deferred};
use super::plan::Plan;
use super::protocol::CollectiveEngine;
use super::shared::{self, OneRound};
use super::signature::Signature;
use super::start::separate;
use super::team::Team;
use crate::buffer::{Lease, Loan, Scope};
use crate::progress::step::{Engine, guarded};
use crate::{Error, ErrorKind, Result};

/// A collective of one round that can be started many times, once at a time, on any buffers of the same lengths.
pub struct SplitPhase {
    group: Group,
    collective: Collective,
    in_place: bool,
    blocks: Box<[Range<usize>]>,
    staged_bytes: usize,
    /// The bytes of its input and of its output.
    lens: [usize; 2],
    combiner: Option<Combiner>,
    /// The output of the round that is under way.
    output: RefCell<Option<Lease>>,
    /// The members whose posts have been seen in that round.
    arrived: Cell<usize>,
}

impl Team<'_> {
    /// Collective. As [`Team::persist`], for a call that would take one round through shared memory if it blocked. It then waits for the
    /// other members. For any other call, or if the node has no flags left, it gives nothing at every member.
    #[track_caller]
    pub fn split_phase(
        &self,
        plan: Plan<'_>,
        element_bytes: usize,
        lens: [usize; 2],
        combiner: Option<&Combiner>,
    ) -> Result<Option<SplitPhase>> {
        let (reducer, membership, at) =
            (Combiner::reducer(combiner), self.membership(), std::panic::Location::caller());
        self.worker.may_wait("a collective")?;
        self.with_call(plan, element_bytes, reducer.code, |call| {
            self.check_lens(call, lens)?;
            let suits = membership.is_on_node
                && (2..=super::barrier::RADIX).contains(&call.ranks)
                && !is_deferred(reducer.code);
            if !(suits && self.may_share_memory(call) && shared::takes_one_round(call)) {
                return Ok(None);
            }
            let (signature, staged_bytes) =
                (Some(Signature::new(call, None, reducer.code)), shared::staged_bytes(call));
            let blocking = Blocking { team: self, signature, reducer, at };
            let Some(group) = Group::new(&blocking, membership)? else { return Ok(None) };
            let has_room = group.make_room(&blocking, staged_bytes)?;
            // This compares the members' calls. After it, all have taken their holds on the staging buffers.
            blocking.round(&group.barrier, Purpose::Collective, &[])?;
            Ok(has_room.then(|| SplitPhase {
                group,
                collective: call.collective,
                in_place: call.in_place,
                blocks: (0..call.ranks).map(|rank| shared::block(call, rank)).collect(),
                staged_bytes,
                lens,
                combiner: combiner.cloned(),
                output: RefCell::default(),
                arrived: Cell::default(),
            }))
        })
    }
}

impl SplitPhase {
    #[inline(always)]
    fn round(&self) -> OneRound<impl Fn(usize) -> Range<usize>> {
        let (collective, ranks, me) = (self.collective, self.blocks.len(), self.group.barrier.me);
        OneRound { collective, ranks, me, block: |rank: usize| self.blocks[rank].clone() }
    }

    /// Starts it on an input and an output. `team` may be any team of the same rank.
    #[inline]
    pub fn start<'env>(
        &self,
        team: &Team<'_>,
        [mut input, output]: [Loan<'env>; 2],
        scope: &Scope<'env>,
    ) -> Result<()> {
        let (worker, barrier, round) = (team.worker, &self.group.barrier, self.round());
        worker.may_wait("a collective")?;
        assert!([input.len(), output.len()] == self.lens, "a persistent collective keeps its lengths");
        let mut kept = self.output.borrow_mut();
        if kept.is_some() {
            return Err(Error::new(
                ErrorKind::Other,
                "a persistent collective was started again before its request had ended",
            ));
        }
        separate(&mut input, &output);
        let mut engine = worker.engine();
        let (_, mut cx) = engine.open::<CollectiveEngine>()?;
        let lease = kept.insert(cx.lease(scope, output));
        let (input, output) = (
            (!self.in_place).then(|| input.bytes(0, self.lens[0])),
            cx.state.scopes.open(lease)?.bytes_mut(0, self.lens[1]),
        );
        // SAFETY: no round is under way, so this member has seen every post of the last one, and nobody still reads this buffer from the
        // round before. Nobody reads it anew until the post below. The flags' release and acquire order both, on Arm too.
        let staged =
            unsafe { self.group.staged(barrier.me, barrier.round() + 1, self.staged_bytes).as_mut() };
        round.stage(team.teams, staged, input, output);
        barrier.post_without_waiting(worker);
        round.keep_own(input, output);
        self.arrived.set(0);
        engine.awaited_rounds += 1;
        Ok(())
    }

    /// Whether every member has started the last round.
    #[inline]
    pub fn is_ready(&self) -> bool {
        self.arrived.set(self.group.barrier.first_missing(self.arrived.get()));
        self.arrived.get() == self.blocks.len()
    }

    /// Ends the round that is under way, if it is ready, and gives its output.
    #[inline]
    pub fn collect(&self, engine: &mut Engine) -> Option<Lease> {
        let mut output = self.is_ready().then(|| self.output.take())??;
        engine.awaited_rounds -= 1;
        let (_, cx) = engine.open::<CollectiveEngine>().ok()?;
        // SAFETY: its owner has posted, and writes it again only after this member's next post. The operation runs as a handler, so it
        // cannot make that post.
        let staged = |member| unsafe {
            self.group.staged(member, self.group.barrier.round(), self.staged_bytes).as_ref()
        };
        guarded(&cx.outbox.job, " in a reduction", || {
            let bytes = cx.state.scopes.open(&mut output)?.bytes_mut(0, self.lens[1]);
            self.round().read(staged, Combiner::reducer(self.combiner.as_ref()), bytes);
            Ok(())
        })?;
        Some(output)
    }
}
