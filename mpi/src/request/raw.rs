//! An operation under way, whatever its types.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::{Poll, Waker};

use amlink_am::Rank;
use amlink_am::internal::worker;
use amlink_engine::buffer::{Lease, Loan, Scope};
use amlink_engine::collective::{SplitPhase, Started};
use amlink_engine::progress::step::Engine;
use amlink_engine::progress::wait::Wait;
use amlink_engine::protocol::ProtocolContext;

use super::pending::{ATTACHED, PendingOperation};
use crate::data::{Data, Held};
use crate::matching::{Begun, MatchingEngine};
use crate::point::route::Route;
use crate::point::transfer::{begin, check_attached_buffer, sending};
use crate::status::Status;
use crate::{Error, ErrorClass, Result, matching};

/// A collective that has been started.
pub enum Underway {
    ByMessages(Started),
    InSharedMemory(Rc<SplitPhase>),
}

impl From<Started> for Underway {
    #[inline(always)]
    fn from(started: Started) -> Self {
        Self::ByMessages(started)
    }
}

impl Underway {
    /// Its output, once it is finished here.
    #[inline]
    fn collect(&self, engine: &mut Engine) -> Option<Lease> {
        match self {
            Self::ByMessages(started) => started.collect(engine).expect(ATTACHED),
            Self::InSharedMemory(round) => round.collect(engine),
        }
    }
}

enum Stage {
    Inactive,
    Transfer(usize),
    /// A collective, with the buffer for its result if that buffer is not dense.
    Collective(Underway, Option<Box<Held>>),
    /// The program itself does the work.
    Deferred,
    Other(Box<dyn PendingOperation>),
    Finished(Status),
    Failed(Error),
}

impl Stage {
    /// True if it has now finished or failed.
    fn settle_other(&mut self, engine: &mut Engine) -> bool {
        let outcome = match self {
            Self::Other(operation) => operation.settle(engine),
            Self::Collective(underway, target) => underway.collect(engine).map(|output| {
                if let Some(target) = target {
                    let bytes = output.end().and_then(|output| output.into_vec()).expect("it was staged");
                    target
                        .unpack(&engine.open::<MatchingEngine>().expect(ATTACHED).1, 0, &bytes)
                        .expect("a request that is waited for is within its scope");
                }
                Ok(Status::EMPTY)
            }),
            _ => None,
        };
        outcome.map(|outcome| *self = outcome.map_or_else(Self::Failed, Self::Finished)).is_some()
    }
}

/// Starts the operation of a persistent request once more.
type Restart = dyn Fn(&Rank) -> Result<RawRequest<'_>>;

/// A request. Dropping it lets a send or receive end by itself.
pub struct RawRequest<'r> {
    pub(crate) rank: &'r Rank,
    route: Option<Route>,
    stage: RefCell<Stage>,
    is_persistent: bool,
    /// The data of a persistent send or receive, while it is not under way.
    data: Cell<Option<Data<'static>>>,
    /// What any other persistent request does.
    restart: Option<Box<Restart>>,
}

/// Waits until `find` gives a value; or, unless it `waits`, polls and tries once.
#[inline(always)]
fn look_at_engine<T>(
    rank: &Rank,
    waits: bool,
    (wait, route): (Wait, Option<&Route>),
    mut find: impl FnMut(&mut Engine) -> Option<T>,
) -> Result<Option<T>> {
    if waits {
        let detail = || route.map(Route::detail).unwrap_or_default();
        return Ok(Some(worker(rank).wait_with_detail(wait, detail, |engine| Ok(find(engine)))?));
    }
    let (worked, found) = (matching::poll(rank)?, find(&mut worker(rank).engine()));
    if found.is_none() && !worked {
        worker(rank).relax();
    }
    Ok(found)
}

/// As [`look_at_engine`], for a `find` that needs only the matching engine.
#[inline(always)]
pub(crate) fn look<T>(
    rank: &Rank,
    waits: bool,
    wait: (Wait, Option<&Route>),
    mut find: impl FnMut(&mut MatchingEngine) -> Option<T>,
) -> Result<Option<T>> {
    look_at_engine(rank, waits, wait, |engine| find(engine.open().ok()?.0))
}

impl<'r> RawRequest<'r> {
    #[inline]
    fn new(rank: &'r Rank, route: Option<Route>, stage: Stage) -> Self {
        Self {
            rank,
            route,
            stage: RefCell::new(stage),
            is_persistent: false,
            data: Cell::new(None),
            restart: None,
        }
    }

    /// A request for [`RawRequest::start`].
    #[inline]
    pub fn inactive(rank: &'r Rank) -> Self {
        Self::new(rank, None, Stage::Inactive)
    }

    #[inline]
    pub(crate) fn of_transfer(rank: &'r Rank, route: Route, begun: Begun) -> Self {
        let raw = Self::new(rank, Some(route), Stage::Inactive);
        raw.follow(begun);
        raw
    }

    pub(crate) fn of_operation(rank: &'r Rank, operation: impl PendingOperation) -> Self {
        Self::new(rank, None, Stage::Other(Box::new(operation)))
    }

    /// Visits its operation, if that is under way and of this type.
    pub(crate) fn with_operation<P: PendingOperation, T>(
        &self,
        visit: impl FnOnce(&mut P) -> T,
    ) -> Option<T> {
        let Stage::Other(operation) = &mut *self.stage.borrow_mut() else { return None };
        (&mut **operation as &mut dyn Any).downcast_mut().map(visit)
    }

    /// The request of an access to a window. `request` is the receive for what it fetches, if that is not here yet.
    pub(crate) fn of_access(rank: &'r Rank, request: Option<usize>) -> Self {
        Self::new(rank, None, request.map_or(Stage::Finished(Status::EMPTY), Stage::Transfer))
    }

    /// A request that has ended already.
    pub fn finished(rank: &'r Rank, status: Status) -> Self {
        Self::new(rank, None, Stage::Finished(status))
    }

    /// A request that ends at [`RawRequest::complete`].
    pub fn deferred(rank: &'r Rank) -> Self {
        Self::new(rank, None, Stage::Deferred)
    }

    /// Ends one from [`RawRequest::deferred`]. A thread that waits for it sees that at its next turn.
    pub fn complete(&self) -> Result<()> {
        match &mut *self.stage.borrow_mut() {
            stage @ Stage::Deferred => *stage = Stage::Finished(Status::EMPTY),
            _ => {
                return Err(
                    ErrorClass::Request.because("the request is not generalised, or is complete already")
                );
            }
        }
        Ok(())
    }

    /// The request of a collective, with the buffer for its result if that is not dense.
    #[inline]
    pub fn of_collective(rank: &'r Rank, underway: impl Into<Underway>, target: Option<Held>) -> Self {
        Self::new(rank, None, Stage::Collective(underway.into(), target.map(Box::new)))
    }

    #[inline(always)]
    fn follow(&self, begun: Begun) {
        *self.stage.borrow_mut() = match begun {
            Begun::Pending(request) => Stage::Transfer(request),
            Begun::Finished(status, held) => {
                self.is_persistent.then(|| self.data.set(held.end()));
                Stage::Finished(status)
            }
        };
    }

    /// Starts a send or a receive, in a request that is neither active nor persistent.
    #[inline(always)]
    pub fn start<'e>(&mut self, route: Route, data: Data<'e>, scope: &Scope<'e>) -> Result<()> {
        debug_assert!(!self.is_active() && !self.is_persistent);
        self.route = Some(route);
        sending(
            self.rank,
            &route,
            #[inline(always)]
            |matching, cx| begin(matching, cx, &route, data, scope).map(|begun| self.follow(begun)),
        )
    }

    /// The same for a receive into one run, from a process other than the null one.
    #[inline(always)]
    pub fn start_receive<'e>(&mut self, route: Route, run: Loan<'e>, scope: &Scope<'e>) -> Result<()> {
        self.route = Some(route);
        let stage = self.stage.get_mut();
        debug_assert!(matches!(stage, Stage::Inactive));
        Ok(worker(self.rank).with(
            #[inline(always)]
            |matching: &mut MatchingEngine, cx| {
                let begun = matching.receive(route.envelope, Data::dense(run).hold(scope, cx), cx)?;
                *stage = match begun {
                    Begun::Pending(request) => Stage::Transfer(request),
                    Begun::Finished(status, _) => Stage::Finished(status),
                };
                Ok::<_, amlink_am::Error>(())
            },
        )??)
    }

    /// [`RawRequest::start`] in a new request.
    #[inline]
    pub(crate) fn started<'e>(
        rank: &'r Rank,
        route: Route,
        data: Data<'e>,
        scope: &Scope<'e>,
    ) -> Result<Self> {
        let mut raw = Self::inactive(rank);
        raw.start(route, data, scope).map(|()| raw)
    }

    /// A send or a receive that [`RawRequest::restart`] starts.
    pub fn persistent(rank: &'r Rank, route: Route, data: Data<'static>) -> Self {
        let mut raw = Self::new(rank, Some(route), Stage::Inactive);
        (raw.is_persistent, raw.data) = (true, Some(data).into());
        raw
    }

    /// A persistent request, which at each start takes over the request that `restart` makes.
    pub fn restartable(rank: &'r Rank, restart: impl Fn(&Rank) -> Result<RawRequest<'_>> + 'static) -> Self {
        let mut raw = Self::inactive(rank);
        raw.is_persistent = true;
        raw.restart = Some(Box::new(restart));
        raw
    }

    /// Whether it can be started again.
    #[inline(always)]
    pub fn is_persistent(&self) -> bool {
        self.is_persistent
    }

    /// Starts it again, on the same data.
    pub fn restart(&self) -> Result<()> {
        let refuse =
            || ErrorClass::Request.because("only a persistent request that is not active can be started");
        if let Some(restart) = self.restart.as_ref().filter(|_| !self.is_active()) {
            return restart(self.rank).map(|started| self.stage.swap(&started.stage));
        }
        let route = self.route.as_ref().filter(|_| !self.is_active()).ok_or_else(refuse)?;
        sending(self.rank, route, |matching, cx| {
            let data = self.data.take().ok_or_else(refuse)?;
            if let Err(error) = check_attached_buffer(matching, route, &data) {
                self.data.set(Some(data));
                return Err(error);
            }
            begin(matching, cx, route, data, &Scope::forever()).map(|begun| self.follow(begun))
        })
    }

    /// Whether it has been started, and not yet been reported as finished.
    #[inline]
    pub fn is_active(&self) -> bool {
        !matches!(*self.stage.borrow(), Stage::Inactive)
    }

    #[inline]
    pub(super) fn is_beside(&self, other: &Self) -> bool {
        std::ptr::eq(self.rank, other.rank)
    }

    /// The same request, through another reference to its rank.
    #[inline]
    pub(crate) fn move_to(mut self, rank: &Rank) -> RawRequest<'_> {
        let (stage, data) = (self.stage.replace(Stage::Inactive).into(), self.data.take().into());
        RawRequest {
            rank,
            route: self.route,
            stage,
            is_persistent: self.is_persistent,
            data,
            restart: self.restart.take(),
        }
    }

    /// Whether it is a collective that is under way.
    pub fn is_collective(&self) -> bool {
        match &*self.stage.borrow() {
            Stage::Other(operation) => operation.is_collective(),
            stage => matches!(stage, Stage::Collective(..)),
        }
    }

    pub(crate) fn data(&self) -> &Cell<Option<Data<'static>>> {
        &self.data
    }

    /// Its status, if it is known to have finished.
    #[inline]
    pub fn peek(&self) -> Option<Status> {
        match *self.stage.borrow() {
            Stage::Inactive | Stage::Failed(_) => Some(Status::EMPTY),
            Stage::Finished(status) => Some(status),
            _ => None,
        }
    }

    /// Whether it has finished with an error.
    pub(crate) fn has_failed(&self) -> bool {
        matches!(*self.stage.borrow(), Stage::Failed(_))
            || self.peek().is_some_and(|status| status.checked().is_err())
    }

    /// The status and the outcome of a request that has finished, which becomes inactive.
    #[inline(always)]
    pub fn conclude(&self) -> (Status, Result<()>) {
        let status = self.peek().expect("it has finished");
        match self.stage.replace(Stage::Inactive) {
            Stage::Failed(error) => (status, Err(error)),
            ended => {
                // It owns nothing, and to drop it would be a call.
                std::mem::forget(ended);
                (status, status.checked().map(drop))
            }
        }
    }

    /// [`RawRequest::conclude`] for a caller that has no use for the status of a failure.
    #[inline(always)]
    pub(crate) fn outcome(&self) -> Result<Status> {
        let (status, outcome) = self.conclude();
        outcome.map(|()| status)
    }

    /// Takes it back from the engine if it has finished. True if it is no longer under way.
    #[inline(always)]
    pub fn settle(&self, engine: &mut Engine) -> bool {
        let stage = &mut *self.stage.borrow_mut();
        let status = match *stage {
            Stage::Inactive | Stage::Finished(_) | Stage::Failed(_) => return true,
            Stage::Transfer(request) => engine
                .open::<MatchingEngine>()
                .expect(ATTACHED)
                .0
                .collect(request, self.is_persistent.then_some(&self.data)),
            _ => return stage.settle_other(engine),
        };
        status.map(|status| *stage = Stage::Finished(status)).is_some()
    }

    /// Waits until `find`, which may settle this or any request of the same rank, gives a value. Unless it `waits`, it polls at
    /// most once.
    #[inline(always)]
    #[track_caller]
    pub fn look<T>(&self, waits: bool, find: impl FnMut(&mut Engine) -> Option<T>) -> Result<Option<T>> {
        let wait = match &self.route {
            Some(route) => route.wait(),
            None => Wait::new("an MPI request"),
        };
        look_at_engine(self.rank, waits, (wait, self.route.as_ref()), find)
    }

    /// Waits until it has finished; or, unless it `waits`, says whether it has.
    #[inline(always)]
    #[track_caller]
    pub fn finish(&self, waits: bool) -> Result<bool> {
        #[inline(never)]
        #[track_caller]
        fn slowly(raw: &RawRequest<'_>, waits: bool) -> Result<bool> {
            Ok(raw.look(waits, |engine| raw.settle(engine).then_some(()))?.is_some())
        }
        let is_settled = || {
            worker(self.rank).glance(
                #[inline(always)]
                |engine| self.settle(engine),
            ) == Some(true)
        };
        Ok(self.peek().is_some() || is_settled() || slowly(self, waits)?)
    }

    /// Waits until it has finished, for a call whose place a closure has hidden.
    pub(crate) fn finish_at(&self, at: amlink_engine::profiler::CallSite) -> Result<()> {
        if self.peek().is_none() {
            look_at_engine(self.rank, true, (Wait { at, ..Wait::new("an MPI request") }, None), |engine| {
                self.settle(engine).then_some(())
            })?;
        }
        Ok(())
    }

    /// Whether it has finished. Otherwise its end will wake `waker`.
    pub(crate) fn poll(&self, waker: &Waker) -> Poll<Result<()>> {
        let poll = worker(self.rank).poll_completion(waker, |engine, waker| {
            Ok(match &*self.stage.borrow() {
                Stage::Transfer(request) => {
                    engine.open::<MatchingEngine>()?.0.completion(*request).poll(waker)
                }
                Stage::Collective(Underway::ByMessages(started), _) => started.poll(engine, waker)?,
                Stage::Collective(Underway::InSharedMemory(round), _) if round.is_ready() => Poll::Ready(()),
                Stage::Collective(..) => worker(self.rank).poll_again(waker),
                Stage::Other(operation) => operation.poll(engine, waker),
                Stage::Inactive | Stage::Deferred | Stage::Finished(_) | Stage::Failed(_) => Poll::Ready(()),
            })
        });
        poll.map_err(Into::into)
    }

    /// Cancels a send or receive that has not been matched. It must still be waited for.
    pub fn cancel(&self) -> Result<()> {
        match *self.stage.borrow() {
            Stage::Transfer(request) => Ok(worker(self.rank)
                .with(|matching: &mut MatchingEngine, cx| matching.cancel(request, cx))??),
            Stage::Other(ref operation) if operation.cancel() => Ok(()),
            _ if self.is_collective() => Err(ErrorClass::Request.because("a collective cannot be cancelled")),
            _ => Ok(()),
        }
    }

    /// Makes it let go of its buffer: a send goes on from a copy, a receive is cancelled if it can be, and all else is
    /// waited for.
    pub(crate) fn abandon(&self) -> Result<()> {
        let request = if let Stage::Transfer(request) = *self.stage.borrow() { Some(request) } else { None };
        match (request, self.route.and_then(|route| route.mode)) {
            (Some(request), Some(_)) => {
                let stage = self.stage.replace(Stage::Inactive);
                let detach = |matching: &mut MatchingEngine, cx: &mut ProtocolContext<'_>| {
                    matching.detach_from_buffer(request, cx)
                };
                if !worker(self.rank).with(detach)?? {
                    self.stage.replace(stage);
                }
            }
            (Some(_), None) => self.cancel()?,
            _ if matches!(&*self.stage.borrow(), Stage::Other(operation) if operation.cancel()) => {
                return Ok(());
            }
            _ => {}
        }
        self.finish(true).map(drop)
    }
}

impl Drop for RawRequest<'_> {
    #[inline]
    fn drop(&mut self) {
        // This fails only in a failed job or in a handler. The request then stays until the job ends.
        let _ = match self.stage.get_mut() {
            &mut Stage::Transfer(request) => worker(self.rank).with(|matching: &mut MatchingEngine, _| {
                matching.detach(request, self.route.map(|route| route.envelope.context))
            }),
            Stage::Other(operation) => operation.detach(self.rank),
            _ => Ok(()),
        };
    }
}
