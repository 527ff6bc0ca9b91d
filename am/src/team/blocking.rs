//! The blocking collectives on plain data.

use amlink_collective::Collective::*;
use amlink_engine::collective;
use amlink_engine::collective::barrier::{CallSignature, Purpose};
use amlink_engine::collective::operation::Reducer;
use amlink_engine::collective::plan::Plan;
use bytemuck::Pod;

use super::Team;
use super::reduction::{Reduction, erase};
use crate::{Error, ErrorKind, Result};

/// # Blocking collectives
///
/// Blocks lie one after another, in the order of the members. A buffer or list that only the root needs may be empty
/// elsewhere.
impl Team<'_> {
    #[inline(always)]
    #[track_caller]
    fn block<T: Pod>(
        &self,
        plan: Plan<'_>,
        input: &[T],
        output: &mut [T],
        reducer: Reducer<'_>,
    ) -> Result<()> {
        self.0.run(
            plan,
            super::element_bytes::<T>(),
            bytemuck::cast_slice(input),
            bytemuck::cast_slice_mut(output),
            reducer,
        )
    }

    #[inline(always)]
    #[track_caller]
    fn combining<T: Pod, O: Reduction<T>>(
        &self,
        plan: Plan<'_>,
        input: &[T],
        output: &mut [T],
        operation: O,
    ) -> Result<()> {
        self.block(plan, input, output, Reducer { code: O::CODE, combine: &erase(operation) })
    }

    /// Waits until every member has called it. It delivers no message and completes no remote access.
    #[inline]
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        let collective::Team { worker, teams, .. } = &self.0;
        if self.0.is_world()
            && worker.shared.job.settings.policy.shares_memory(Barrier, worker.ranks, 0).is_some()
        {
            worker.may_wait("a barrier")?;
            return teams.barrier().arrive_and_wait(worker, CallSignature::new(Purpose::Barrier), &[]);
        }
        self.block::<u8>(Plan::new(Barrier, 0), &[], &mut [], Reducer::NONE)
    }

    /// Copies the root's `data` to every member's.
    #[track_caller]
    pub fn broadcast<T: Pod>(&self, root: usize, data: &mut [T]) -> Result<()> {
        self.block(Plan::in_place(Bcast, data.len()).at(root), &[], data, Reducer::NONE)
    }

    /// Combines all members' `data`, element by element, into the root's. The others' stay as they are.
    #[track_caller]
    pub fn reduce<T: Pod>(&self, root: usize, data: &mut [T], operation: impl Reduction<T>) -> Result<()> {
        self.combining(Plan::in_place(Reduce, data.len()).at(root), &[], data, operation)
    }

    /// Combines all members' `data`, element by element. Every member gets the same bits.
    #[inline]
    #[track_caller]
    pub fn allreduce<T: Pod>(&self, data: &mut [T], operation: impl Reduction<T>) -> Result<()> {
        self.combining(Plan::in_place(Allreduce, data.len()), &[], data, operation)
    }

    /// [`Team::allreduce`] into another buffer.
    #[inline]
    #[track_caller]
    pub fn allreduce_into<T: Pod>(
        &self,
        input: &[T],
        output: &mut [T],
        operation: impl Reduction<T>,
    ) -> Result<()> {
        self.combining(Plan::new(Allreduce, input.len()), input, output, operation)
    }

    /// [`Team::allreduce`] of one element.
    #[inline]
    #[track_caller]
    pub fn allreduce_one<T: Pod>(&self, mut value: T, operation: impl Reduction<T>) -> Result<T> {
        self.allreduce(std::slice::from_mut(&mut value), operation).map(|()| value)
    }

    /// Combines the `data` of the members up to and including this one.
    #[track_caller]
    pub fn scan<T: Pod>(&self, data: &mut [T], operation: impl Reduction<T>) -> Result<()> {
        self.combining(Plan::in_place(Scan, data.len()), &[], data, operation)
    }

    /// Combines the `input` of the members before this one. Member 0's `output` stays as it is.
    #[track_caller]
    pub fn exscan<T: Pod>(&self, input: &[T], output: &mut [T], operation: impl Reduction<T>) -> Result<()> {
        self.combining(Plan::new(Exscan, input.len()), input, output, operation)
    }

    /// Combines all members' `input`, and gives each its block of the result.
    #[track_caller]
    pub fn reduce_scatter<T: Pod>(
        &self,
        input: &[T],
        counts: &[usize],
        own: &mut [T],
        operation: impl Reduction<T>,
    ) -> Result<()> {
        self.combining(Plan::uneven(ReduceScatter, counts, None), input, own, operation)
    }

    /// Gives each member its block of the root's `all`.
    #[track_caller]
    pub fn scatter<T: Pod>(&self, root: usize, all: &[T], own: &mut [T]) -> Result<()> {
        self.block(Plan::new(Scatter, own.len()).at(root), all, own, Reducer::NONE)
    }

    /// [`Team::scatter`] with blocks of the lengths in the root's `counts`.
    #[track_caller]
    pub fn scatterv<T: Pod>(&self, root: usize, all: &[T], counts: &[usize], own: &mut [T]) -> Result<()> {
        self.block(self.rooted(Scatterv, root, counts, own.len()), all, own, Reducer::NONE)
    }

    /// Puts each member's block into the root's `all`.
    #[track_caller]
    pub fn gather<T: Pod>(&self, root: usize, own: &[T], all: &mut [T]) -> Result<()> {
        self.block(Plan::new(Gather, own.len()).at(root), own, all, Reducer::NONE)
    }

    /// [`Team::gather`] with blocks of the lengths in the root's `counts`.
    #[track_caller]
    pub fn gatherv<T: Pod>(&self, root: usize, own: &[T], all: &mut [T], counts: &[usize]) -> Result<()> {
        self.block(self.rooted(Gatherv, root, counts, own.len()), own, all, Reducer::NONE)
    }

    /// Puts each member's block into every member's `all`.
    #[track_caller]
    pub fn allgather<T: Pod>(&self, own: &[T], all: &mut [T]) -> Result<()> {
        self.block(Plan::new(Allgather, own.len()), own, all, Reducer::NONE)
    }

    /// [`Team::allgather`] with blocks of the lengths in `counts`.
    #[track_caller]
    pub fn allgatherv<T: Pod>(&self, own: &[T], all: &mut [T], counts: &[usize]) -> Result<()> {
        self.block(Plan::uneven(Allgatherv, counts, None), own, all, Reducer::NONE)
    }

    /// Sends a block of `input` to each member, and receives one from each.
    #[track_caller]
    pub fn alltoall<T: Pod>(&self, input: &[T], output: &mut [T]) -> Result<()> {
        self.block(Plan::new(Alltoall, input.len() / self.ranks()), input, output, Reducer::NONE)
    }

    /// [`Team::alltoall`] with blocks of the lengths in `sends` and `receives`.
    #[track_caller]
    pub fn alltoallv<T: Pod>(
        &self,
        input: &[T],
        sends: &[usize],
        output: &mut [T],
        receives: &[usize],
    ) -> Result<()> {
        self.block(Plan::uneven(Alltoallv, sends, Some(receives)), input, output, Reducer::NONE)
    }

    /// [`Team::alltoallv`] for members that do not know what they will get. It returns the blocks and their lengths.
    #[track_caller]
    pub fn alltoallv_to_vec<T: Pod>(&self, input: &[T], sends: &[usize]) -> Result<(Vec<T>, Vec<usize>)> {
        let total = sends.iter().try_fold(0, |sum: usize, &len| sum.checked_add(len));
        if sends.len() != self.ranks() || total != Some(input.len()) {
            let (ranks, len) = (self.ranks(), input.len());
            let message =
                format!("`alltoallv` needs {ranks} lengths that add up to the {len} elements of its input");
            return Err(Error::new(ErrorKind::OutOfRange, message));
        }
        let mut receives = vec![0; self.ranks()];
        self.alltoall(sends, &mut receives)?;
        let mut output = vec![T::zeroed(); receives.iter().sum()];
        self.alltoallv(input, sends, &mut output, &receives).map(|()| (output, receives))
    }
}
