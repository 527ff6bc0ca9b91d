//! From a call's arguments to a collective under way.

use super::Team;
use super::exchange::{Key, Start};
use super::operands::{Borrowed, Held};
use super::reduction::{Reducer, is_attended, kind};
use super::signature::Signature;
use crate::layer::Place;
use crate::profile::Way;
use crate::progress::wait::Wait;
use crate::{Error, ErrorKind, Offload, Rank, Result};
use amlink_collective::Algorithm::{Linear, TwoPhase};
use amlink_collective::{Call, Collective, Counts, Schedule, choose};
use amlink_nic::Sleeper;
use bytemuck::Pod;
use std::sync::atomic::Ordering::Relaxed;

/// A collective's arguments, apart from its buffers and operation.
#[derive(Clone, Copy)]
pub struct Plan<'a> {
    collective: Collective,
    root: usize,
    /// The length, or that of each block.
    each: usize,
    /// Each block's length, if they are uneven; and, for `alltoallv`, each received one's.
    counts: [Option<&'a [usize]>; 2],
    in_place: bool,
}

impl<'a> Plan<'a> {
    /// With this length, or blocks of it.
    #[inline]
    pub fn new(collective: Collective, each: usize) -> Self {
        Self { collective, root: 0, each, counts: [None; 2], in_place: false }
    }

    /// With the input in the output.
    #[inline]
    pub fn in_place(collective: Collective, len: usize) -> Self {
        Self { in_place: true, ..Self::new(collective, len) }
    }

    /// With blocks of these lengths.
    pub fn uneven(collective: Collective, counts: &'a [usize], receives: Option<&'a [usize]>) -> Self {
        Self { counts: [Some(counts), receives], ..Self::new(collective, 0) }
    }

    /// With a root.
    #[inline]
    pub fn at(self, root: usize) -> Self {
        Self { root, ..self }
    }

    pub(super) fn is_in_place(self) -> bool {
        self.in_place
    }
}

#[inline(always)]
pub(super) fn element_bytes<T>() -> usize {
    const { assert!(size_of::<T>() > 0, "a collective cannot move zero-sized elements") };
    size_of::<T>()
}

#[cold]
fn refuse(collective: Collective, why: std::fmt::Arguments<'_>) -> Error {
    Error::new(ErrorKind::OutOfRange, format!("`{}` {why}", collective.name()))
}

/// Takes a blocking call's operands back from the engine, however the call ends.
struct Recall<'r>(&'r Rank, Key);

impl Drop for Recall<'_> {
    fn drop(&mut self) {
        self.0.hub.engine().targets.exchange.remove(self.1);
    }
}

impl Team<'_> {
    /// A `scatterv` or `gatherv`, in which only the root's `counts` matter.
    pub(super) fn rooted<'a>(
        &self,
        collective: Collective,
        root: usize,
        counts: &'a [usize],
        own: usize,
    ) -> Plan<'a> {
        if self.id() == root { Plan::uneven(collective, counts, None) } else { Plan::new(collective, own) }
            .at(root)
    }

    /// Checks a plan, and passes it on as a call.
    #[inline(always)]
    pub(super) fn with_call<R>(
        &self,
        plan: Plan<'_>,
        element_bytes: usize,
        code: u8,
        go: impl FnOnce(&Call<'_>) -> Result<R>,
    ) -> Result<R> {
        let (Plan { collective, root, in_place, .. }, ranks) = (plan, self.ranks());
        self.rank.may_wait("a collective")?;
        if root >= ranks {
            return Err(refuse(collective, format_args!("has no root {root}: the team has {ranks} ranks")));
        }
        let too_long = || refuse(collective, format_args!("is given lengths that no memory could hold"));
        let fits = |len: &usize| len.saturating_mul(element_bytes) <= isize::MAX as usize;
        let (call, roster) =
            (Call::new(collective, ranks, Counts::Each(plan.each), element_bytes), self.roster());
        let call = Call {
            root,
            in_place,
            operation: kind(code),
            row_ranks: roster.row_ranks.unwrap_or(call.row_ranks),
            hosts: roster.hosts.as_ref().filter(|_| roster.row_ranks.is_none()),
            ..call
        };
        if plan.counts[0].is_none() {
            return if fits(&plan.each.saturating_mul(ranks)) { go(&call) } else { Err(too_long()) };
        }
        let mut offsets = self.rank.teams.offsets.take();
        offsets.clear();
        for counts in plan.counts.into_iter().flatten() {
            if counts.len() != ranks {
                return Err(refuse(
                    collective,
                    format_args!("needs {ranks} counts, one for each rank, not {}", counts.len()),
                ));
            }
            offsets.push(0);
            for &count in counts {
                let end = offsets[offsets.len() - 1].checked_add(count).filter(fits);
                offsets.push(end.ok_or_else(too_long)?);
            }
        }
        if let [Some(sends), Some(receives)] = plan.counts.map(|counts| Some(counts?[self.id()]))
            && sends != receives
        {
            let why =
                format_args!("sends {sends} elements from this rank to itself, and receives {receives}");
            return Err(refuse(collective, why));
        }
        let (sends, receives) = offsets.split_at(ranks + 1);
        let receives = plan.counts[1].map(|_| Counts::Offsets(receives));
        let outcome = go(&Call { counts: Counts::Offsets(sends), receives, ..call });
        self.rank.teams.offsets.set(offsets);
        outcome
    }

    /// A buffer that a rank has no use for, such as the output of a gather away from its root, may have any length.
    #[inline]
    pub(super) fn check_lens(&self, call: &Call<'_>, given: [usize; 2]) -> Result<()> {
        use Collective::*;
        let unused = match call.collective {
            _ if self.id() == call.root => None,
            Scatter | Scatterv => Some(0),
            Gather | Gatherv => Some(1),
            _ => None,
        };
        let needed = call.buffer_lens(self.id());
        match (0..2).find(|&which| given[which] != needed[which] && Some(which) != unused) {
            None => Ok(()),
            Some(which) => {
                let (name, needed, given) = (["input", "output"][which], needed[which], given[which]);
                Err(refuse(
                    call.collective,
                    format_args!("needs an {name} of {needed} elements here, not {given}"),
                ))
            }
        }
    }

    /// Runs a blocking collective.
    #[inline(always)]
    #[track_caller]
    pub(super) fn block<T: Pod>(
        &self,
        plan: Plan<'_>,
        input: &[T],
        output: &mut [T],
        reducer: Reducer<'_>,
    ) -> Result<()> {
        self.block_bytes(
            plan,
            element_bytes::<T>(),
            bytemuck::cast_slice(input),
            bytemuck::cast_slice_mut(output),
            reducer,
        )
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn block_bytes(
        &self,
        plan: Plan<'_>,
        element_bytes: usize,
        input: &[u8],
        output: &mut [u8],
        reducer: Reducer<'_>,
    ) -> Result<()> {
        let wait = Wait::new("a collective");
        self.with_call(plan, element_bytes, reducer.code, |call| {
            let bytes = plan.each * element_bytes;
            let is_plain = call.collective == Collective::Allreduce && output.len() == bytes;
            if !(is_plain && input.len() == if plan.in_place { 0 } else { bytes }) {
                self.check_lens(call, [input.len() / element_bytes, output.len() / element_bytes])?;
            }
            if self.shares_memory(call) {
                self.rank
                    .hub
                    .profiler
                    .iter()
                    .for_each(|profiler| profiler.note_shared(wait.at, output.len()));
                return super::shared::run(self.rank, call, input, output, reducer, wait.at);
            }
            self.by_messages(call, input, output, reducer, wait)
        })
    }

    #[inline]
    fn shares_memory(&self, call: &Call<'_>) -> bool {
        let policy = &self.rank.hub.member.settings.policy;
        self.roster.is_none()
            && self.rank.hub.member.network.is_none()
            && call.element_bytes <= super::shared::MAX_ELEMENT_BYTES
            && policy.shares_memory(call.collective, call.ranks, call.bytes()).is_some()
    }

    fn by_messages(
        &self,
        call: &Call<'_>,
        input: &[u8],
        output: &mut [u8],
        reducer: Reducer<'_>,
        wait: Wait,
    ) -> Result<()> {
        let key = self.next_key();
        let recall = Recall(self.rank, key);
        // SAFETY: the engine holds it under `key`, from where either the wait below or `recall` drops it before this
        // function ends. Nothing can leak `recall`.
        let held = Held::Borrowed(unsafe { Borrowed::new(input, output, reducer.combine) });
        let (signature, finished) = self.launch(key, call, None, reducer.code, held, wait.at)?;
        if !finished {
            self.rank.await_collective(key, Wait { subject: Some(signature), ..wait })?;
        }
        std::mem::forget(recall);
        Ok(())
    }

    /// Starts a collective and takes its first steps. If that finishes a blocking one, it is removed.
    pub(super) fn launch(
        &self,
        key: Key,
        call: &Call<'_>,
        schedule: Option<&Schedule>,
        code: u8,
        held: Held,
        at: Place,
    ) -> Result<(Signature, bool)> {
        let (hub, blocking) = (&self.rank.hub, matches!(held, Held::Borrowed(_)));
        let in_rows = self.roster().row_ranks.is_some() && call.collective.algorithms().contains(&TwoPhase);
        let algorithm = match schedule {
            Some(_) => Linear,
            None if in_rows => TwoPhase,
            // Jobs may have different settings.
            None if self.roster().ties.is_some() => choose(call, &Default::default()).algorithm,
            None => choose(call, &hub.member.settings.policy).algorithm,
        };
        let attended = is_attended(code);
        if attended {
            hub.chores.store(true, Relaxed);
        }
        let signature = Signature::new(call, Some(algorithm), code);
        let start = Start {
            key,
            call,
            algorithm,
            signature,
            members: self.members(),
            me: self.id(),
            attended,
            schedule,
        };
        let mut engine = hub.engine();
        for dropped in self.rank.teams.abandoned.take() {
            engine.targets.exchange.abandon(dropped);
        }
        engine.targets.exchange.start(&start, held).map_err(|error| hub.member.fail_with(&error))?;
        if let Some(profiler) = &hub.profiler {
            engine
                .targets
                .exchange
                .sends(key)
                .for_each(|(to, bytes)| profiler.note(at, to, bytes, Way::Sent));
        }
        engine.advance();
        let exchange = &mut engine.targets.exchange;
        let finished = blocking && exchange.is_finished(key) && exchange.remove(key).is_some();
        let unsent = !(engine.targets.is_idle() && engine.outbox().is_empty());
        drop(engine);
        let queued = hub.member.network.is_some() && hub.offload == Offload::On;
        if !queued {
            hub.member.transmit();
        }
        if queued || (unsent && hub.offload == Offload::On) {
            hub.member.fabric.bell(self.rank.id).wake(Sleeper::Coprocessor);
        } else if unsent && (!blocking || finished) {
            hub.member.hand_over_backlog();
        }
        hub.member.check().map(|()| (signature, finished))
    }
}

impl Rank {
    /// Waits until a collective is finished, and takes back its operands.
    pub(super) fn await_collective(&self, key: Key, wait: Wait) -> Result<Held> {
        self.wait(wait, |waiter| {
            let exchange = waiter.engine().map(|engine| &mut engine.targets.exchange);
            Ok(exchange
                .filter(|exchange| exchange.is_finished(key))
                .and_then(|exchange| exchange.remove(key)))
        })
    }
}
