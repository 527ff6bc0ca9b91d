//! A rank's handle on the global address space.

use std::cell::{Cell, RefCell};
use std::fmt::Display;

use amlink_am::{Error, Job, Rank, Result};

use crate::heap::Heap;
use crate::store::StoreCounter;

/// Runs `body` on every rank of a job with the default settings, and returns the results of this process's ranks.
///
/// # Errors
/// As [`Job::run`].
#[track_caller]
pub fn run<T: Send, E: From<Error> + Display + Send>(
    body: impl Fn(&SplitC<'_>) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    run_job(&Job::new(), body)
}

/// [`run`] with settings, or in the form for tests, [`Job::threads`].
///
/// # Errors
/// As [`Job::run`].
#[track_caller]
pub fn run_job<T: Send, E: From<Error> + Display + Send>(
    job: &Job,
    body: impl Fn(&SplitC<'_>) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    job.run(|rank| body(&SplitC::attach(rank)?))
}

/// One rank's view of the global address space.
///
/// A *collective* method must be called by every rank, in the same order.
///
/// ```
/// use splitc_rt::{Layout, Sum};
///
/// splitc_rt::run(|sc| {
///     let counter = sc.spread::<u64>(1, Layout::Cyclic)?.at(0);
///     let ticket = sc.fetch_add(counter, 1)?;
///     let ranks = sc.ranks() as u64;
///     assert_eq!(sc.reduce_to_all(ticket, Sum)?, ranks * (ranks - 1) / 2);
///     sc.barrier()
/// })?;
/// # Ok::<(), splitc_rt::Error>(())
/// ```
///
/// # Errors
///
/// An access gives [`OutOfRange`](crate::ErrorKind::OutOfRange) for a place that does not exist, and
/// [`Stale`](crate::ErrorKind::Stale) for memory that was freed. Once any rank has failed, every method gives that
/// failure. Each method lists only its other errors.
#[derive(Debug)]
pub struct SplitC<'r> {
    pub(crate) rank: &'r Rank,
    /// Plain stores count on one of these, and `all_store_sync` turns to the other.
    pub(crate) stores: [StoreCounter; 2],
    pub(crate) odd_epoch: Cell<bool>,
    pub(crate) heap: RefCell<Heap>,
}

impl<'r> SplitC<'r> {
    /// Collective. Adds the global address space to a rank that also uses active messages.
    #[track_caller]
    pub fn attach(rank: &'r Rank) -> Result<Self> {
        Ok(Self {
            rank,
            stores: [StoreCounter::new(rank)?, StoreCounter::new(rank)?],
            odd_epoch: Cell::new(false),
            heap: RefCell::default(),
        })
    }

    /// The rank beneath, for handlers and messages.
    #[inline]
    pub fn job_rank(&self) -> &'r Rank {
        self.rank
    }

    /// This rank's number, from 0: Split-C's `MYPROC`.
    #[inline]
    pub fn id(&self) -> usize {
        self.rank.id()
    }

    /// The number of ranks: Split-C's `PROCS`.
    #[inline]
    pub fn ranks(&self) -> usize {
        self.rank.ranks()
    }

    /// Collective. Waits until every rank has called it. It publishes what has completed, and completes nothing.
    #[inline]
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        self.rank.barrier()
    }
}
