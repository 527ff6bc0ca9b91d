//! Teams and collectives as MPI needs them: made from lists, and on loans whose types are known only at run time.

use super::exchange::Key;
use super::operands::{Held, Operands};
use super::plan::Plan;
use super::reduction::{Combine, Reducer, Reduction, erase};
use super::{Roster, Team};
use crate::layer::loan::Loan;
use crate::layer::port::Port;
use crate::layer::scope::{Lease, Name, Scope};
use crate::locks::lock;
use crate::{Rank, Result};
use amlink_collective::{Between, Side};
use bytemuck::Pod;
use std::any::Any;
use std::sync::Arc;

/// A reduction on whole elements of bytes.
#[derive(Clone)]
pub struct Combiner {
    code: u8,
    combine: Arc<Combine<'static>>,
}

impl Combiner {
    /// One that the co-processor may run.
    pub fn of<T: Pod, O: Reduction<T> + 'static>(operation: O) -> Self {
        Self { code: O::CODE, combine: Arc::new(erase(operation)) }
    }

    /// One that MPI defines and [`Reduction`] does not.
    pub fn predefined<T: Pod>(operation: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        Self { code: super::reduction::PREDEFINED, ..Self::of(operation) }
    }

    /// One that runs only on a thread of the program's, within a wait or a poll.
    pub fn attended(
        commutes: bool,
        combine: impl Fn(&mut [u8], &[u8], Side) + Send + Sync + 'static,
    ) -> Self {
        Self { code: super::reduction::ATTENDED + u8::from(commutes), combine: Arc::new(combine) }
    }

    /// Combines `theirs` into `ours`.
    #[inline]
    pub fn apply(&self, ours: &mut [u8], theirs: &[u8], side: Side) {
        (self.combine)(ours, theirs, side);
    }

    #[inline]
    fn reducer(this: Option<&Self>) -> Reducer<'_> {
        this.map_or(Reducer::NONE, |this| Reducer { code: this.code, combine: &*this.combine })
    }
}

/// A collective with its buffers, every byte of which it may touch.
#[allow(missing_docs, reason = "the names say it")]
pub struct Order<'a, 'env> {
    pub plan: Plan<'a>,
    pub element_bytes: usize,
    pub input: Loan<'env>,
    pub output: Loan<'env>,
    pub combiner: Option<&'a Combiner>,
}

impl Order<'_, '_> {
    /// Only a faulty C program has the two buffers overlap.
    #[inline]
    fn separate(&mut self) {
        if self.input.overlaps(&self.output) {
            self.input = Loan::owning(self.input.bytes(0, self.input.len()).to_vec());
        }
    }
}

struct Leased {
    input: Lease,
    output: Lease,
    combiner: Option<Combiner>,
}

impl Operands for Leased {
    fn open(&mut self) -> (&[u8], &mut [u8], &Combine<'_>) {
        let (input, output) = (&self.input.loan, &mut self.output.loan);
        let combine = Combiner::reducer(self.combiner.as_ref()).combine;
        (input.bytes(0, input.len()), output.bytes_mut(0, output.len()), combine)
    }

    fn scope(&self) -> Option<Name> {
        Some(self.output.scope)
    }
}

/// Names a collective that [`start`] began.
#[derive(Clone, Copy, Debug)]
pub struct Underway(Key);

/// Runs a blocking collective.
#[inline(always)]
#[track_caller]
pub fn run(team: &Team<'_>, mut order: Order<'_, '_>) -> Result<()> {
    order.separate();
    let Order { plan, element_bytes, input, mut output, combiner } = order;
    let (input, output) = (input.bytes(0, input.len()), output.bytes_mut(0, output.len()));
    team.block_bytes(plan, element_bytes, input, output, Combiner::reducer(combiner))
}

/// Starts a collective, which ends the job if its scope ends first. If it is `between` two parts of the team, its
/// plan gives only its name.
#[track_caller]
pub fn start<'env>(
    team: &Team<'_>,
    mut order: Order<'_, 'env>,
    between: Option<Between<'_>>,
    scope: &Scope<'env>,
) -> Result<Underway> {
    order.separate();
    let Order { plan, element_bytes, input, output, combiner } = order;
    let (code, at) = (Combiner::reducer(combiner).code, std::panic::Location::caller());
    team.with_call(plan, element_bytes, code, |call| {
        let schedule = between.map(|between| between.schedule());
        if schedule.is_none() {
            team.check_lens(call, [input.len() / element_bytes, output.len() / element_bytes])?;
        }
        let leased = {
            let mut engine = team.rank.hub.engine();
            let port = &mut engine.port();
            Leased {
                input: scope.lease(input, port),
                output: scope.lease(output, port),
                combiner: combiner.cloned(),
            }
        };
        let key = team.next_key();
        team.launch(key, call, schedule.as_ref(), code, Held::Owned(Box::new(leased)), at)
            .map(|_| Underway(key))
    })
}

impl Port<'_> {
    /// The output of a collective, once it is finished here.
    pub fn collect(&mut self, Underway(key): Underway) -> Option<Lease> {
        let Held::Owned(operands) = self.exchange.is_finished(key).then(|| self.exchange.remove(key))??
        else {
            unreachable!("it was started with leases")
        };
        Some((operands as Box<dyn Any>).downcast::<Leased>().expect("it was started with leases").output)
    }
}

/// The team of `members`, among whom is this rank. All must give the same `number`, which one of them drew with
/// [`fresh_number`]. With `row_ranks`, its collectives go in two phases over rows of that length, where they can.
pub fn team(rank: &Rank, number: u64, members: Vec<usize>, row_ranks: Option<usize>) -> Team<'_> {
    let roster =
        Roster { row_ranks, ..Roster::new(number, members, rank.id, rank.hub.member.fabric.island()) };
    if let Some(ties) = &roster.ties {
        let (engine, foreign) =
            (&mut *rank.hub.engine(), roster.members.iter().filter(|&&peer| peer >= rank.ranks));
        lock(ties).extend(foreign.map(|&peer| engine.port().outbox.foreigners().tie(peer)));
    }
    Team { rank, roster: Some(Arc::new(roster)) }
}

/// A number of 52 bits, not zero, that no other team has.
pub fn fresh_number(rank: &Rank) -> Result<u64> {
    rank.teams.fresh_number(rank.id)
}
