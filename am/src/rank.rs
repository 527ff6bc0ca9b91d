//! A rank: the program's handle on its job. Its methods are grouped by subject in the modules below.

mod borrow;
pub mod call;
pub mod idle;
mod quiesce;
pub mod region;
mod register;
pub mod resources;
mod send;
pub mod threads;

use std::cell::RefCell;
use std::sync::Arc;

use amlink_engine::collective::barrier::{CallSignature, Purpose};
use amlink_engine::job::context::JobContext;
use amlink_engine::profiler::CallSite;
use amlink_engine::progress::worker::Worker;
use amlink_engine::rma::Rma;
use amlink_engine::runtime::Runtime;

#[cfg(doc)]
use crate::ErrorKind;
use crate::handlers::protocol::Handlers;
use crate::{Counts, Offload, Placement, Result, TcpBackend, Transport};

/// One rank of a job. It belongs to one thread at a time.
///
/// A *collective* method must be called by every rank, in the same order. Ranks that disagree end the job with
/// [`ErrorKind::Mismatch`].
///
/// # Errors
///
/// Once the job has failed, every method that returns a [`Result`] gives that failure. One that can wait gives
/// [`ErrorKind::WouldWait`] while state is borrowed, and one that takes a handle gives [`ErrorKind::Stale`] if
/// another rank made it. Each method lists only its other errors.
///
/// # Threads
///
/// Other threads send through a [`Rank::thread_handle`]. The rank itself cannot be shared:
///
/// ```compile_fail,E0277
/// fn share(rank: &amlink_am::Rank) {
///     std::thread::scope(|scope| drop(scope.spawn(|| rank.barrier())));
/// }
/// ```
#[repr(C)] // The runtime comes first, so that a send needs no arithmetic to find it.
pub struct Rank {
    pub(crate) runtime: Runtime,

    regions: RefCell<region::Regions>,
}

impl Rank {
    /// Collective.
    pub(crate) fn new(job: &Arc<JobContext>, is_test: bool) -> Result<Self> {
        let regions = RefCell::new(region::Regions::new());
        Ok(Self { runtime: Runtime::join(job, Handlers::new(job.key), is_test)?, regions })
    }

    #[inline(always)]
    pub(crate) fn worker(&self) -> &Worker {
        &self.runtime.worker
    }

    #[inline(always)]
    pub(crate) fn job(&self) -> &JobContext {
        &self.runtime.worker.shared.job
    }

    #[inline(always)]
    pub(crate) fn rma(&self) -> Rma<'_> {
        self.runtime.rma()
    }

    /// Visits the handlers and their states under the engine's lock, unless this thread must not wait.
    pub(crate) fn handlers<T>(
        &self,
        what: &str,
        visit: impl FnOnce(&mut Handlers) -> Result<T>,
    ) -> Result<T> {
        self.worker().may_wait(what)?;
        visit(self.worker().engine().open()?.0)
    }

    /// This rank's number, from 0.
    #[inline]
    pub fn id(&self) -> usize {
        self.worker().id
    }

    /// The number of ranks in the job.
    #[inline]
    pub fn ranks(&self) -> usize {
        self.worker().ranks
    }

    /// Who runs this rank's handlers.
    pub fn offload(&self) -> Offload {
        self.worker().shared.offload
    }

    /// [`Transport::Shm`] if all ranks share memory, and otherwise [`Transport::Tcp`] or [`Transport::Ofi`].
    pub fn transport(&self) -> Transport {
        self.job().transport()
    }

    /// Whether `rank` is reached through shared memory.
    #[inline]
    pub fn shares_memory_with(&self, rank: usize) -> bool {
        self.job().is_near(rank)
    }

    /// The ranks that share memory with this one, in order. This rank is among them.
    pub fn node_ranks(&self) -> &[usize] {
        self.job().shm.node().members()
    }

    /// What this rank's TCP runs on, if the job uses TCP. It is never [`TcpBackend::Auto`].
    pub fn tcp_backend(&self) -> Option<TcpBackend> {
        let network = self.job().node_network().filter(|_| self.transport() == Transport::Tcp)?;
        Some(if network.back_end() == "io-uring" { TcpBackend::IoUring } else { TcpBackend::Sockets })
    }

    /// Where this rank's threads run.
    pub fn placement(&self) -> &Placement {
        &self.runtime.placement
    }

    /// What this rank has sent.
    pub fn counts(&self) -> Result<Counts> {
        self.worker().counts(false)
    }

    /// Returns what this rank has sent, and starts to count from zero.
    pub fn reset_counts(&self) -> Result<Counts> {
        self.worker().counts(true)
    }

    /// Runs a bounded share of the messages that have arrived, and sends those that wait for a socket. Returns
    /// whether there was anything to do.
    ///
    /// With [`Offload::On`] that is the co-processor's work, and this only checks that the job is healthy.
    #[inline]
    pub fn poll(&self) -> Result<bool> {
        self.worker().poll("`poll`")
    }

    /// Collective. Waits until every rank has called it. It delivers no message and completes no remote access.
    #[inline]
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        self.worker().may_wait("a barrier")?;
        self.runtime.barrier(CallSignature::new(Purpose::Barrier))
    }

    /// Collective. Waits until the job is quiet, and leaves it. Dropping a rank without this fails the job.
    #[track_caller]
    pub fn finish(self) -> Result<()> {
        self.finish_at(std::panic::Location::caller())
    }

    pub(crate) fn finish_at(mut self, at: CallSite) -> Result<()> {
        self.runtime.finish(at)?;
        self.write_timings();
        Ok(())
    }
}

impl std::fmt::Debug for Rank {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Rank")
            .field("id", &self.worker().id)
            .field("ranks", &self.worker().ranks)
            .finish_non_exhaustive()
    }
}
