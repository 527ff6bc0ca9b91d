//! The non-blocking collectives. Each owns its buffers until it ends.

use std::marker::PhantomData;

use amlink_collective::Collective::*;
use amlink_engine::buffer::{Loan, Scope};
use amlink_engine::collective;
use amlink_engine::collective::operation::Combiner;
use amlink_engine::collective::plan::Plan;
use amlink_engine::collective::{Arguments, Teams};
use amlink_engine::progress::worker::Worker;
use bytemuck::Pod;

use super::Team;
use super::reduction::{Reduction, combiner};
use crate::future::completion::completion;
use crate::{Error, ErrorKind, Result};

/// A collective that is under way. With offload it goes on while the rank computes. Dropping this discards the
/// result; the collective still runs.
#[must_use = "wait for the result"]
#[doc(alias("request", "non-blocking collective"))]
pub struct Started<'r, T> {
    worker: &'r Worker,
    teams: &'r Teams,
    started: collective::Started,
    _type: PhantomData<fn() -> T>,
}

impl<T: Pod> Started<'_, T> {
    /// Polls once, and returns whether the collective is finished here.
    pub fn test(&self) -> Result<bool> {
        self.worker.poll("testing a collective")?;
        Ok(self
            .started
            .completion(&mut self.worker.engine())?
            .is_some_and(|completion| completion.is_complete()))
    }

    /// Waits for this rank's result.
    #[track_caller]
    pub fn wait(self) -> Result<Vec<T>> {
        let output = self.started.wait(self.worker)?;
        std::mem::forget(self);
        Ok(output.end().and_then(Loan::into_vec).expect("it was started with such a vector"))
    }
}

completion!(Started<T: Pod> -> Vec<T>);

impl<'r, T> Started<'r, T> {
    fn worker(&self) -> &'r Worker {
        self.worker
    }

    fn end(&self) -> impl Future<Output = Result<()>> {
        std::future::poll_fn(|cx| {
            self.worker.poll_completion(cx.waker(), |engine, waker| self.started.poll(engine, waker))
        })
    }
}

impl<T> Drop for Started<'_, T> {
    fn drop(&mut self) {
        self.started.abandon(self.teams);
    }
}

impl<T> std::fmt::Debug for Started<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.started.fmt(f)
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
        combiner: Option<&Combiner>,
    ) -> Result<Started<'r, T>> {
        let element_bytes = super::element_bytes::<T>();
        let (input, output) = if plan.is_in_place() {
            (Loan::of::<u8>(&[]), data)
        } else {
            let len = self.0.output_len(plan, element_bytes)?;
            let full = |()| {
                Error::new(ErrorKind::Limit, format!("there is no memory for a result of {len} elements"))
            };
            (Loan::owning(data), bytemuck::try_zeroed_vec(len).map_err(full)?)
        };
        let arguments = Arguments { plan, element_bytes, input, output: Loan::owning(output), combiner };
        let started = self.0.start(arguments, None, &Scope::forever())?;
        Ok(Started { worker: self.0.worker, teams: self.0.teams, started, _type: PhantomData })
    }

    #[track_caller]
    fn start<T: Pod + Send>(&self, plan: Plan<'_>, data: Vec<T>) -> Result<Started<'r, T>> {
        self.start_with(plan, data, None)
    }

    #[track_caller]
    fn start_combining<T: Pod + Send, O: Reduction<T> + 'static>(
        &self,
        plan: Plan<'_>,
        data: Vec<T>,
        operation: O,
    ) -> Result<Started<'r, T>> {
        self.start_with(plan, data, Some(&combiner(operation)))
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
