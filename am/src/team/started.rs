//! The non-blocking collectives. Each owns its buffers until it ends.

use super::Team;
use super::exchange::Key;
use super::operands::{Held, Operands};
use super::plan::{Plan, element_bytes};
use super::reduction::{Combine, Reducer, Reduction, erase};
use super::signature::Signature;
use crate::progress::wait::Wait;
use crate::{Error, ErrorKind, Rank, Result};
use amlink_collective::Collective::*;
use bytemuck::Pod;
use std::any::Any;
use std::marker::PhantomData;

struct Owned<T> {
    input: Vec<T>,
    output: Vec<T>,
    combine: Box<Combine<'static>>,
}

impl<T: Pod + Send> Operands for Owned<T> {
    fn open(&mut self) -> (&[u8], &mut [u8], &Combine<'_>) {
        (bytemuck::cast_slice(&self.input), bytemuck::cast_slice_mut(&mut self.output), &self.combine)
    }
}

/// A collective that is under way. With offload it goes on while the rank computes. Dropping this discards the
/// result; the collective still runs.
#[must_use = "wait for the result"]
#[derive(Debug)]
pub struct Started<'r, T> {
    rank: &'r Rank,
    key: Key,
    signature: Signature,
    _type: PhantomData<fn() -> T>,
}

impl<T: Pod> Started<'_, T> {
    /// Polls once, and returns whether the collective is finished here.
    pub fn test(&self) -> Result<bool> {
        self.rank.may_wait("testing a collective")?;
        self.rank.poll_once();
        Ok(self.rank.hub.engine().targets.exchange.is_finished(self.key))
    }

    /// Waits for this rank's result.
    #[track_caller]
    pub fn wait(self) -> Result<Vec<T>> {
        self.rank.may_wait("waiting for a collective")?;
        let held = self.rank.await_collective(
            self.key,
            Wait { subject: Some(self.signature), ..Wait::new("a collective") },
        )?;
        std::mem::forget(self);
        let Held::Owned(operands) = held else { unreachable!("it was started with owned operands") };
        Ok((operands as Box<dyn Any>).downcast::<Owned<T>>().expect("and of this type").output)
    }
}

impl<T> Drop for Started<'_, T> {
    fn drop(&mut self) {
        self.rank.teams.abandoned.borrow_mut().push(self.key);
    }
}

/// # Non-blocking collectives
///
/// Each is the blocking one of that name, taking its input by value and giving its output from [`Started::wait`].
/// Several can be in flight, and be waited for in any order.
impl<'r> Team<'r> {
    #[track_caller]
    fn start_with<T: Pod + Send>(
        &self,
        plan: Plan<'_>,
        data: Vec<T>,
        code: u8,
        combine: Box<Combine<'static>>,
    ) -> Result<Started<'r, T>> {
        let at = std::panic::Location::caller();
        self.with_call(plan, element_bytes::<T>(), code, |call| {
            let [_, len] = call.buffer_lens(self.id());
            self.check_lens(call, if plan.is_in_place() { [0, data.len()] } else { [data.len(), len] })?;
            let full = |()| {
                Error::new(ErrorKind::Limit, format!("there is no memory for a result of {len} elements"))
            };
            let (input, output) = if plan.is_in_place() {
                (Vec::new(), data)
            } else {
                (data, bytemuck::try_zeroed_vec(len).map_err(full)?)
            };
            let key = self.next_key();
            let (signature, _) = self.launch(
                key,
                call,
                None,
                code,
                Held::Owned(Box::new(Owned { input, output, combine })),
                at,
            )?;
            Ok(Started { rank: self.rank, key, signature, _type: PhantomData })
        })
    }

    #[track_caller]
    fn start<T: Pod + Send>(&self, plan: Plan<'_>, data: Vec<T>) -> Result<Started<'r, T>> {
        self.start_with(plan, data, Reducer::NONE.code, Box::new(Reducer::NONE.combine))
    }

    #[track_caller]
    fn start_combining<T: Pod + Send, O: Reduction<T> + 'static>(
        &self,
        plan: Plan<'_>,
        data: Vec<T>,
        operation: O,
    ) -> Result<Started<'r, T>> {
        self.start_with(plan, data, O::CODE, Box::new(erase(operation)))
    }

    /// Starts [`Team::barrier`]. The result is empty.
    #[track_caller]
    pub fn start_barrier(&self) -> Result<Started<'r, u8>> {
        self.start(Plan::new(Barrier, 0), Vec::new())
    }

    /// Starts [`Team::broadcast`]. Every member's `data` has the root's length.
    #[track_caller]
    pub fn start_broadcast<T: Pod + Send>(&self, root: usize, data: Vec<T>) -> Result<Started<'r, T>> {
        self.start(Plan::in_place(Bcast, data.len()).at(root), data)
    }

    /// Starts [`Team::reduce`].
    #[track_caller]
    pub fn start_reduce<T: Pod + Send>(
        &self,
        root: usize,
        data: Vec<T>,
        operation: impl Reduction<T> + 'static,
    ) -> Result<Started<'r, T>> {
        self.start_combining(Plan::in_place(Reduce, data.len()).at(root), data, operation)
    }

    /// Starts [`Team::allreduce`].
    #[track_caller]
    pub fn start_allreduce<T: Pod + Send>(
        &self,
        data: Vec<T>,
        operation: impl Reduction<T> + 'static,
    ) -> Result<Started<'r, T>> {
        self.start_combining(Plan::in_place(Allreduce, data.len()), data, operation)
    }

    /// Starts [`Team::scan`].
    #[track_caller]
    pub fn start_scan<T: Pod + Send>(
        &self,
        data: Vec<T>,
        operation: impl Reduction<T> + 'static,
    ) -> Result<Started<'r, T>> {
        self.start_combining(Plan::in_place(Scan, data.len()), data, operation)
    }

    /// Starts [`Team::exscan`]. Member 0 gets zeros.
    #[track_caller]
    pub fn start_exscan<T: Pod + Send>(
        &self,
        input: Vec<T>,
        operation: impl Reduction<T> + 'static,
    ) -> Result<Started<'r, T>> {
        self.start_combining(Plan::new(Exscan, input.len()), input, operation)
    }

    /// Starts [`Team::reduce_scatter`].
    #[track_caller]
    pub fn start_reduce_scatter<T: Pod + Send>(
        &self,
        input: Vec<T>,
        counts: &[usize],
        operation: impl Reduction<T> + 'static,
    ) -> Result<Started<'r, T>> {
        self.start_combining(Plan::uneven(ReduceScatter, counts, None), input, operation)
    }

    /// Starts [`Team::scatter`] with blocks of `own_len` elements.
    #[track_caller]
    pub fn start_scatter<T: Pod + Send>(
        &self,
        root: usize,
        all: Vec<T>,
        own_len: usize,
    ) -> Result<Started<'r, T>> {
        self.start(Plan::new(Scatter, own_len).at(root), all)
    }

    /// Starts [`Team::scatterv`], in which this member's block has `own_len` elements.
    #[track_caller]
    pub fn start_scatterv<T: Pod + Send>(
        &self,
        root: usize,
        all: Vec<T>,
        counts: &[usize],
        own_len: usize,
    ) -> Result<Started<'r, T>> {
        self.start(self.rooted(Scatterv, root, counts, own_len), all)
    }

    /// Starts [`Team::gather`]. Away from the root, the result is empty.
    #[track_caller]
    pub fn start_gather<T: Pod + Send>(&self, root: usize, own: Vec<T>) -> Result<Started<'r, T>> {
        self.start(Plan::new(Gather, own.len()).at(root), own)
    }

    /// Starts [`Team::gatherv`]. Away from the root, the result is empty.
    #[track_caller]
    pub fn start_gatherv<T: Pod + Send>(
        &self,
        root: usize,
        own: Vec<T>,
        counts: &[usize],
    ) -> Result<Started<'r, T>> {
        self.start(self.rooted(Gatherv, root, counts, own.len()), own)
    }

    /// Starts [`Team::allgather`].
    #[track_caller]
    pub fn start_allgather<T: Pod + Send>(&self, own: Vec<T>) -> Result<Started<'r, T>> {
        self.start(Plan::new(Allgather, own.len()), own)
    }

    /// Starts [`Team::allgatherv`].
    #[track_caller]
    pub fn start_allgatherv<T: Pod + Send>(&self, own: Vec<T>, counts: &[usize]) -> Result<Started<'r, T>> {
        self.start(Plan::uneven(Allgatherv, counts, None), own)
    }

    /// Starts [`Team::alltoall`].
    #[track_caller]
    pub fn start_alltoall<T: Pod + Send>(&self, input: Vec<T>) -> Result<Started<'r, T>> {
        self.start(Plan::new(Alltoall, input.len() / self.ranks()), input)
    }

    /// Starts [`Team::alltoallv`].
    #[track_caller]
    pub fn start_alltoallv<T: Pod + Send>(
        &self,
        input: Vec<T>,
        sends: &[usize],
        receives: &[usize],
    ) -> Result<Started<'r, T>> {
        self.start(Plan::uneven(Alltoallv, sends, Some(receives)), input)
    }
}
