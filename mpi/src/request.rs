//! Requests, and the scopes that keep their buffers safe.

mod future;
pub mod generalised;
pub mod pending;
pub mod raw;
pub mod transfers;

use amlink_am::Rank;
use amlink_am::internal::worker;
use amlink_engine::buffer::Loan;
use raw::RawRequest;

use crate::data::Data;
use crate::{Communicator, Equivalence, ErrorClass, Result, Status};

/// Lets requests use buffers that are borrowed for `'env`. [`Communicator::scope`] makes one.
#[derive(Clone, Copy)]
pub struct Scope<'s, 'env> {
    rank: &'s Rank,
    inner: &'s amlink_engine::buffer::Scope<'env>,
}

impl Communicator<'_> {
    /// Runs `body` with a scope for requests, on this communicator or any other of the job's.
    ///
    /// Their buffers stay borrowed until it ends, and no request outlives it. One that is leaked touches nothing afterwards,
    /// and ends the job if it is matched.
    pub fn scope<'env, T>(&self, body: impl for<'s> FnOnce(Scope<'s, 'env>) -> T) -> T {
        worker(self.job_rank()).scope(|inner| body(Scope { rank: self.job_rank(), inner }))
    }
}

impl<'s, 'env> Scope<'s, 'env> {
    /// Starts a request of `rank`'s.
    #[inline]
    pub(crate) fn start<'r>(
        self,
        rank: &'r Rank,
        start: impl FnOnce(&amlink_engine::buffer::Scope<'env>) -> Result<RawRequest<'r>>,
    ) -> Result<Request<'s>> {
        if !std::ptr::eq(rank, self.rank) {
            return Err(ErrorClass::Request.because("the scope belongs to another job"));
        }
        Ok(Request { raw: start(self.inner)?.move_to(self.rank), items: None })
    }
}

impl std::fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

/// An operation that goes on while the program does something else.
///
/// It can be waited for, tested or awaited, and is *active* from its start until one of those has reported its end.
/// A persistent one owns a vector of `T`, and
/// can be started again.
///
/// If an active one is dropped, a send goes on from a copy, a receive is cancelled unless it has been matched, a
/// generalised one is cancelled, and anything else is waited for.
///
/// ```
/// amlink_mpi::run(|world| {
///     let (own, mut copy) = ([1, 2, 3], [0; 3]);
///     let me = world.process_at_rank(world.rank());
///     world.scope(|scope| {
///         let mut requests = [me.immediate_receive_into(scope, &mut copy)?, me.immediate_send(scope, &own)?];
///         amlink_mpi::wait_all(&mut requests)
///     })?;
///     assert_eq!(copy, own);
///     world.barrier()
/// })?;
/// # Ok::<(), amlink_mpi::Error>(())
/// ```
///
/// # Errors
/// Every wait and test gives [`ErrorClass::Truncate`] for a receive whose message was longer than its buffer, and the errors of a
/// [`File`](crate::File) for an access that has failed.
#[must_use = "wait for it"]
pub struct Request<'s, T = u8> {
    raw: RawRequest<'s>,
    /// The vector of a persistent one, while the program has it.
    items: Option<Vec<T>>,
}

impl<'s, T: Equivalence> Request<'s, T> {
    pub(crate) fn persistent(rank: &'s Rank, route: crate::point::route::Route, items: Vec<T>) -> Self {
        Self { raw: RawRequest::persistent(rank, route, Data::dense(Loan::owning(items))), items: None }
    }

    /// Waits for its end.
    #[track_caller]
    pub fn wait(&mut self) -> Result<Status> {
        self.raw.finish(true)?;
        self.raw.outcome()
    }

    /// Polls once, and gives its status if it has ended.
    #[track_caller]
    pub fn test(&mut self) -> Result<Option<Status>> {
        self.raw.finish(false)?.then(|| self.raw.outcome()).transpose()
    }

    /// Cancels a send or a receive, unless it has been matched or sent. Its status then says which.
    ///
    /// # Errors
    /// [`ErrorClass::Request`] for a collective.
    pub fn cancel(&mut self) -> Result<()> {
        self.raw.cancel()
    }

    /// Whether it is active.
    pub fn is_active(&self) -> bool {
        self.raw.is_active()
    }

    /// Starts a persistent request.
    ///
    /// # Errors
    /// [`ErrorClass::Request`] if it is active, or is not persistent.
    pub fn start(&mut self) -> Result<()> {
        if let Some(items) = self.items.take() {
            self.raw.data().set(Some(Data::dense(Loan::owning(items))));
        }
        self.raw.restart()
    }

    /// The vector of a persistent request, which may be changed, resized or taken.
    ///
    /// # Errors
    /// As [`Request::start`].
    pub fn buffer(&mut self) -> Result<&mut Vec<T>> {
        if !self.is_active() && self.items.is_none() {
            self.items = self.raw.data().take().and_then(|data| data.loan.into_vec());
        }
        let refuse = || {
            ErrorClass::Request.because("only a persistent request that is not active has a buffer to give")
        };
        self.items.as_mut().ok_or_else(refuse)
    }
}

impl<T> Drop for Request<'_, T> {
    fn drop(&mut self) {
        if self.raw.peek().is_none() && !std::thread::panicking() {
            // If it fails, so has the job, and the next call says why.
            let _ = self.raw.abandon();
        }
    }
}

impl<T> std::fmt::Debug for Request<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Request").field("active", &self.raw.is_active()).finish_non_exhaustive()
    }
}

#[track_caller]
fn all<T>(requests: &[Request<'_, T>], waits: bool) -> Result<Option<Vec<Status>>> {
    for request in requests {
        if !request.raw.finish(waits)? {
            return Ok(None);
        }
    }
    requests.iter().map(|request| request.raw.outcome()).collect::<Result<_>>().map(Some)
}

#[track_caller]
fn some<T>(requests: &[Request<'_, T>], most: usize, waits: bool) -> Result<Vec<(usize, Status)>> {
    let active =
        || requests.iter().map(|request| &request.raw).enumerate().filter(|(_, raw)| raw.is_active());
    let Some((_, first)) = active().next() else { return Ok(Vec::new()) };
    if active().any(|(_, raw)| !raw.is_beside(first)) {
        return Err(ErrorClass::Request.because("the requests belong to different jobs"));
    }
    let places = first.look(waits, |engine| {
        let finished = active().filter(|(_, raw)| raw.settle(engine)).take(most);
        Some(Vec::from_iter(finished.map(|(place, _)| place))).filter(|places| !places.is_empty())
    })?;
    let places = places.unwrap_or_default();
    // An error is reported alone, and the others stay active, so that no status is lost.
    let places = places
        .iter()
        .find(|&&place| requests[place].raw.has_failed())
        .map_or(&places[..], std::slice::from_ref);
    places.iter().map(|&place| Ok((place, requests[place].raw.outcome()?))).collect()
}

/// Waits for all the requests, and gives their statuses. Those after one that failed stay active.
#[track_caller]
pub fn wait_all<T>(requests: &mut [Request<'_, T>]) -> Result<Vec<Status>> {
    all(requests, true).map(Option::unwrap_or_default)
}

/// Polls, and does what [`wait_all`] does if all have ended.
#[track_caller]
pub fn test_all<T>(requests: &mut [Request<'_, T>]) -> Result<Option<Vec<Status>>> {
    all(requests, false)
}

/// Waits for one active request, and gives its place and status; or `None` if none is active.
#[track_caller]
pub fn wait_any<T>(requests: &mut [Request<'_, T>]) -> Result<Option<(usize, Status)>> {
    some(requests, 1, true).map(|mut ended| ended.pop())
}

/// Polls, and gives the place and status of one active request that has ended.
#[track_caller]
pub fn test_any<T>(requests: &mut [Request<'_, T>]) -> Result<Option<(usize, Status)>> {
    some(requests, 1, false).map(|mut ended| ended.pop())
}

/// Waits for at least one active request, and gives all that have ended; or none if none is active.
#[track_caller]
pub fn wait_some<T>(requests: &mut [Request<'_, T>]) -> Result<Vec<(usize, Status)>> {
    some(requests, usize::MAX, true)
}

/// Polls, and gives all the active requests that have ended.
#[track_caller]
pub fn test_some<T>(requests: &mut [Request<'_, T>]) -> Result<Vec<(usize, Status)>> {
    some(requests, usize::MAX, false)
}
