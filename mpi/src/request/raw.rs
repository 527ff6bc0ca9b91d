//! An operation under way, whatever its types, and the ways to wait for several.

use std::borrow::Borrow;
use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use amlink_am::Rank;
use amlink_am::internal::worker;
use amlink_engine::buffer::Scope;
use amlink_engine::collective::Started;
use amlink_engine::progress::step::Engine;
use amlink_engine::progress::wait::Wait;

use super::generalised::GeneralisedState;
use crate::data::{Data, Held};
use crate::matching::{Begun, MatchingEngine};
use crate::point::route::Route;
use crate::point::transfer::{begin, check_attached_buffer, sending};
use crate::status::Status;
use crate::{ErrorClass, Result, matching};

enum Stage {
    Inactive,
    Transfer(usize),
    /// A collective, with the buffer for its result if that buffer is not dense.
    Collective(Started, Option<Box<Held>>),
    /// The program itself does the work.
    Deferred,
    /// The program does the work, on any thread.
    Generalised(Arc<GeneralisedState>),
    Finished(Status),
}

/// A request. Dropping it lets a send or receive end by itself.
pub struct RawRequest<'r> {
    pub(crate) rank: &'r Rank,
    route: Option<Route>,
    stage: RefCell<Stage>,
    /// The request's data while it is not under way, if that data needs no scope.
    data: Cell<Option<Data<'static>>>,
}

/// Waits until `find` gives a value; or, unless it `waits`, polls and tries once.
#[inline(always)]
fn look_at_engine<T>(
    rank: &Rank,
    waits: bool,
    wait: Wait,
    mut find: impl FnMut(&mut Engine) -> Option<T>,
) -> Result<Option<T>> {
    if waits {
        return Ok(Some(worker(rank).wait_on_engine(wait, |engine| Ok(find(engine)))?));
    }
    let (worked, found) = (matching::poll(rank)?, find(&mut worker(rank).shared.engine()));
    if found.is_none() && !worked {
        worker(rank).relax();
    }
    Ok(found)
}

/// As [`look_at_engine`], for a `find` that needs only the matching engine.
#[inline(always)]
#[track_caller]
pub(crate) fn look<T>(
    rank: &Rank,
    waits: bool,
    what: &'static str,
    peer: Option<usize>,
    mut find: impl FnMut(&mut MatchingEngine) -> Option<T>,
) -> Result<Option<T>> {
    look_at_engine(rank, waits, Wait { peer, ..Wait::new(what) }, |engine| find(engine.open().ok()?.0))
}

impl<'r> RawRequest<'r> {
    #[inline]
    fn new(rank: &'r Rank, route: Option<Route>, stage: Stage) -> Self {
        Self { rank, route, stage: RefCell::new(stage), data: Cell::new(None) }
    }

    #[inline]
    pub(crate) fn of_transfer(rank: &'r Rank, route: Route, begun: Begun) -> Self {
        let raw = Self::new(rank, Some(route), Stage::Inactive);
        raw.follow(begun);
        raw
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

    pub(crate) fn generalised(rank: &'r Rank, generalised: Arc<GeneralisedState>) -> Self {
        Self::new(rank, None, Stage::Generalised(generalised))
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

    pub(crate) fn of_collective(rank: &'r Rank, underway: Started, target: Option<Held>) -> Self {
        Self::new(rank, None, Stage::Collective(underway, target.map(Box::new)))
    }

    #[inline]
    fn follow(&self, begun: Begun) {
        *self.stage.borrow_mut() = match begun {
            Begun::Pending(request) => Stage::Transfer(request),
            Begun::Finished(status, held) => {
                self.data.set(held.end());
                Stage::Finished(status)
            }
        };
    }

    /// Starts a send or a receive.
    #[inline]
    pub fn start<'e>(rank: &'r Rank, route: Route, data: Data<'e>, scope: &Scope<'e>) -> Result<Self> {
        let begun = sending(rank, &route, |matching, cx| begin(matching, cx, &route, data, scope))?;
        Ok(Self::of_transfer(rank, route, begun))
    }

    /// A send or a receive that [`RawRequest::restart`] starts.
    pub fn persistent(rank: &'r Rank, route: Route, data: Data<'static>) -> Self {
        let raw = Self::new(rank, Some(route), Stage::Inactive);
        raw.data.set(Some(data));
        raw
    }

    /// Starts it again, on the same data.
    pub fn restart(&self) -> Result<()> {
        let refuse =
            || ErrorClass::Request.because("only a persistent request that is not active can be started");
        let route = self.route.as_ref().filter(|_| !self.is_active()).ok_or_else(refuse)?;
        let begun = sending(self.rank, route, |matching, cx| {
            let data = self.data.take().ok_or_else(refuse)?;
            if let Err(error) = check_attached_buffer(matching, route, &data) {
                self.data.set(Some(data));
                return Err(error);
            }
            begin(matching, cx, route, data, &Scope::forever())
        })?;
        self.follow(begun);
        Ok(())
    }

    /// Whether it has been started, and not yet been reported as finished.
    #[inline]
    pub fn is_active(&self) -> bool {
        !matches!(*self.stage.borrow(), Stage::Inactive)
    }

    #[inline]
    fn is_beside(&self, other: &Self) -> bool {
        std::ptr::eq(self.rank, other.rank)
    }

    /// The same request, through another reference to its rank.
    #[inline]
    pub(crate) fn move_to(self, rank: &Rank) -> RawRequest<'_> {
        let (stage, data) = (self.stage.replace(Stage::Inactive).into(), self.data.take().into());
        RawRequest { rank, route: self.route, stage, data }
    }

    /// Whether it is a collective that is under way.
    pub fn is_collective(&self) -> bool {
        matches!(*self.stage.borrow(), Stage::Collective(..))
    }

    pub(crate) fn data(&self) -> &Cell<Option<Data<'static>>> {
        &self.data
    }

    /// Its status, if it is known to have finished.
    #[inline]
    pub fn peek(&self) -> Option<Status> {
        match *self.stage.borrow() {
            Stage::Inactive => Some(Status::EMPTY),
            Stage::Finished(status) => Some(status),
            _ => None,
        }
    }

    /// The status of one that has finished, which becomes inactive. It may show a truncation.
    #[inline]
    pub fn conclude(&self) -> Status {
        let status = self.peek().expect("it has finished");
        *self.stage.borrow_mut() = Stage::Inactive;
        status
    }

    /// Takes it back from the engine if it has finished. True if it is no longer under way.
    #[inline]
    fn settle(&self, engine: &mut Engine) -> bool {
        const ATTACHED: &str = "a rank keeps its protocols while it has requests";
        let stage = &mut *self.stage.borrow_mut();
        let status = match stage {
            Stage::Inactive | Stage::Finished(_) => return true,
            Stage::Deferred => None,
            Stage::Generalised(generalised) => generalised.status.get().copied(),
            Stage::Transfer(request) => {
                engine.open::<MatchingEngine>().expect(ATTACHED).0.collect(*request).map(|(status, held)| {
                    self.data.set(held.end());
                    status
                })
            }
            Stage::Collective(underway, target) => underway.collect(engine).expect(ATTACHED).map(|output| {
                if let Some(target) = target {
                    let bytes = output.end().and_then(|output| output.into_vec()).expect("it was staged");
                    target
                        .unpack(&engine.open::<MatchingEngine>().expect(ATTACHED).1, 0, &bytes)
                        .expect("a request that is waited for is within its scope");
                }
                Status::EMPTY
            }),
        };
        status.map(|status| *stage = Stage::Finished(status)).is_some()
    }

    #[inline(always)]
    #[track_caller]
    fn look<T>(&self, waits: bool, find: impl FnMut(&mut Engine) -> Option<T>) -> Result<Option<T>> {
        let what = self.route.as_ref().map_or("an MPI request", Route::what);
        look_at_engine(
            self.rank,
            waits,
            Wait { peer: self.route.and_then(|route| route.peer.rank()), ..Wait::new(what) },
            find,
        )
    }

    /// Waits until it has finished; or, unless it `waits`, says whether it has.
    #[inline]
    #[track_caller]
    pub fn finish(&self, waits: bool) -> Result<bool> {
        Ok(self.peek().is_some() || self.look(waits, |engine| self.settle(engine).then_some(()))?.is_some())
    }

    /// Waits until it has finished, for a call whose place a closure has hidden.
    pub(crate) fn finish_at(&self, at: amlink_engine::profiler::CallSite) -> Result<()> {
        if self.peek().is_none() {
            look_at_engine(self.rank, true, Wait { at, ..Wait::new("an MPI request") }, |engine| {
                self.settle(engine).then_some(())
            })?;
        }
        Ok(())
    }

    /// Cancels a send or receive that has not been matched. It must still be waited for.
    pub fn cancel(&self) -> Result<()> {
        match *self.stage.borrow() {
            Stage::Transfer(request) => Ok(worker(self.rank)
                .with(|matching: &mut MatchingEngine, cx| matching.cancel(request, cx))??),
            Stage::Generalised(ref generalised) => {
                generalised.is_cancelled.store(true, Relaxed);
                Ok(())
            }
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
                *self.stage.borrow_mut() = Stage::Inactive;
                worker(self.rank)
                    .with(|matching: &mut MatchingEngine, cx| matching.detach_from_buffer(request, cx))??;
            }
            (Some(_), None) => self.cancel()?,
            _ if matches!(*self.stage.borrow(), Stage::Generalised(_)) => return self.cancel(),
            _ => {}
        }
        self.finish(true).map(drop)
    }
}

impl Drop for RawRequest<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Stage::Transfer(request) = *self.stage.get_mut() {
            // This fails only in a failed job or in a handler. The request then stays until the job ends.
            let _ = worker(self.rank).with(|matching: &mut MatchingEngine, _| {
                matching.detach(request, self.route.map(|route| route.envelope.context))
            });
        }
    }
}

/// [`RawRequest::finish`] for all of them.
#[track_caller]
pub fn finish_all<'r>(raw_requests: &[impl Borrow<RawRequest<'r>>], waits: bool) -> Result<bool> {
    let mut rest = raw_requests.iter().map(Borrow::borrow).filter(|raw| raw.peek().is_none()).peekable();
    while let Some(&first) = rest.peek() {
        let advance = |engine: &mut Engine| {
            let settled =
                std::iter::from_fn(|| rest.next_if(|raw| raw.is_beside(first) && raw.settle(engine)));
            (settled.count() > 0).then_some(())
        };
        if first.look(waits, advance)?.is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The places of up to `most` active ones that have finished, or `None` if none is active. Unless it `waits`, there may
/// be no places.
#[track_caller]
pub fn finish_some<'r>(
    raw_requests: &[impl Borrow<RawRequest<'r>>],
    most: usize,
    waits: bool,
) -> Result<Option<Vec<usize>>> {
    let active = || raw_requests.iter().map(Borrow::borrow).enumerate().filter(|(_, raw)| raw.is_active());
    let Some((_, first)) = active().next() else { return Ok(None) };
    if active().any(|(_, raw)| !raw.is_beside(first)) {
        return Err(ErrorClass::Request.because("the requests belong to different jobs"));
    }
    let places = first.look(waits, |engine| {
        let finished = active().filter(|(_, raw)| raw.settle(engine)).take(most);
        Some(finished.map(|(place, _)| place).collect::<Vec<_>>()).filter(|places| !places.is_empty())
    })?;
    Ok(Some(places.unwrap_or_default()))
}
