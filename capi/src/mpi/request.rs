//! Requests: their handles, starting them, and freeing them.

pub mod generalised;
pub mod wait;

use std::cell::RefCell;
use std::panic::Location;

use amlink_engine::buffer::Scope;
use amlink_mpi::internal::{RawRequest, Route};
use generalised::Callbacks;

use crate::lock::Global;
use crate::mpi::environment::rank;
use crate::mpi::error::Blamed;
use crate::mpi::handle::Retained;
use crate::mpi::operation::Applied;
use crate::mpi::prelude::*;

/// The handle of every send or duplication that was complete when it started. It has no object, and is of a kind that no table has.
pub const SENT: Request = Request(crate::mpi::handle::FIRST_MADE + 15);

/// The objects of requests that have ended, which the next ones use again.
static SPARE: Global<RefCell<Vec<Rc<RequestObject>>>> = Global(RefCell::new(Vec::new()));
const MOST_SPARE: usize = 4096;

pub struct RequestObject {
    raw: RawRequest<'static>,
    /// Where its errors go.
    owner: Owner,
    /// Those of a generalised request.
    callbacks: Option<Box<Callbacks>>,
    /// That of a reduction.
    operation: Option<Box<Applied>>,
}
handle!(Request(RequestObject), 9, REQUEST_NULL, Request, "request");

/// What a request was made on.
pub enum Owner {
    /// The program may free it, or change its error handler, while the request is pending.
    Comm(Retained<Comm>),
    /// A window or a file, whose accesses are complete before it can be freed.
    Other(Option<Blamed>),
}

impl Owner {
    fn blamed(&self) -> Option<Blamed> {
        match self {
            Self::Comm(comm) => comm.blamed(),
            Self::Other(blamed) => blamed.clone(),
        }
    }
}

impl From<Comm> for Owner {
    #[inline]
    fn from(comm: Comm) -> Self {
        Self::Comm(Retained::new(comm))
    }
}

impl From<Option<Blamed>> for Owner {
    fn from(blamed: Option<Blamed>) -> Self {
        Self::Other(blamed)
    }
}

impl Request {
    /// Gives a request a handle.
    #[inline]
    pub fn of(raw: RawRequest<'static>, owner: impl Into<Owner>) -> Self {
        Self::make(RequestObject { raw, owner: owner.into(), callbacks: None, operation: None })
    }

    pub fn of_collective(raw: RawRequest<'static>, comm: Comm, operation: Option<Applied>) -> Self {
        Self::make(RequestObject {
            raw,
            owner: comm.into(),
            callbacks: None,
            operation: operation.map(Box::new),
        })
    }

    /// Has `start` make an inactive request active, and gives it a handle. There is no allocation if an earlier request has ended.
    #[inline(always)]
    pub fn reusing(comm: Comm, start: impl FnOnce(&mut RawRequest<'static>) -> Result<()>) -> Result<Self> {
        #[cold]
        fn new() -> Result<Rc<RequestObject>> {
            let raw = RawRequest::inactive(rank()?);
            Ok(Rc::new(RequestObject { raw, owner: Owner::Other(None), callbacks: None, operation: None }))
        }
        let spare = SPARE.0.borrow_mut().pop();
        let mut object = spare.map_or_else(new, Ok)?;
        let RequestObject { raw, owner, .. } = Rc::get_mut(&mut object).expect("it has no handle yet");
        start(raw)?;
        // A spare has no owner, and to drop that would be a call.
        std::mem::forget(std::mem::replace(owner, comm.into()));
        Ok(Self::insert(object))
    }

    /// [`Request::of`] for one that is not persistent.
    #[inline(always)]
    pub fn reusing_for(started: RawRequest<'static>, comm: Comm) -> Result<Self> {
        Self::reusing(comm, |raw| {
            *raw = started;
            Ok(())
        })
    }

    /// Uses the request itself. An error goes to what it was made on.
    pub fn with_raw<T>(self, visit: impl FnOnce(&RawRequest<'static>) -> amlink_mpi::Result<T>) -> Result<T> {
        let object = self.get()?;
        object.blame(visit(&object.raw))
    }

    /// Starts a send or a receive.
    #[inline(never)]
    pub fn start(
        comm: Comm,
        route: &Route,
        buf: impl Buffer,
        count: impl Number,
        datatype: Datatype,
    ) -> Result<Self> {
        let data = buf.data(count, datatype)?;
        route.note(rank()?, data.bytes(), Location::caller());
        Self::reusing(comm, |raw| Ok(raw.start(*route, data, &Scope::forever())?))
    }

    /// Ends the handle of one that is inactive, and is neither persistent nor generalised.
    #[inline(always)]
    fn recycle(self) {
        let Some(mut object) = self.take() else { return };
        if let Some(RequestObject { owner, operation: None, .. }) = Rc::get_mut(&mut object) {
            *owner = Owner::Other(None);
            let mut spare = SPARE.0.borrow_mut();
            (spare.len() < MOST_SPARE).then(|| spare.push(object));
        }
    }

    /// For the end of the job.
    pub fn clear_all() {
        Self::clear();
        SPARE.0.take();
    }

    /// Releases one that the program has freed, unless it is generalised and has yet to be completed through this handle.
    fn release_if_done(self, object: &RequestObject) -> Result<()> {
        if object.callbacks.is_some() && object.raw.peek().is_none() {
            return Ok(());
        }
        self.release();
        object.callbacks.as_ref().map_or(Ok(()), |callbacks| callbacks.free())
    }
}

impl RequestObject {
    #[inline]
    fn blame<T>(&self, outcome: amlink_mpi::Result<T>) -> Result<T> {
        outcome.map_err(|error| Failure::from(error).blaming(self.owner.blamed()))
    }
}

fn start(request: Out<Request>) -> Result<()> {
    let request = request.read()?;
    match (request != SENT).then(|| request.get()).transpose()? {
        Some(object) if object.raw.is_persistent() => object.blame(object.raw.restart()),
        _ => Err(ErrorClass::Request.because("the request is not persistent").into()),
    }
}

functions! {
    fn Start(request: Out<Request>) { start(request) }
    fn Startall(count: Int, requests: Out<Request>) { (0..count.count()?).try_for_each(|place| start(requests.at(place))) }
    fn Cancel(request: Out<Request>) {
        if request.read()? == SENT {
            return Ok(());
        }
        let object = request.read()?.get()?;
        match &object.callbacks {
            Some(callbacks) => callbacks.cancel(object.raw.peek().is_some()),
            None => object.blame(object.raw.cancel()),
        }
    }
    fn Test_cancelled(status: In<Status>, flag: Out<Int>) { flag.put(status.status()?.is_cancelled().into()) }
    fn Request_free(request: Out<Request>) {
        if request.read()? == SENT {
            return request.put(REQUEST_NULL);
        }
        let object = request.read()?.get()?;
        if object.raw.is_collective() {
            return object.blame(Err(ErrorClass::Request.because("the request of a collective cannot be freed")));
        }
        if amlink_mpi::internal::partitioned::is_under_way(&object.raw) {
            return object.blame(Err(ErrorClass::Request.because("a partitioned request cannot be freed while it is active")));
        }
        let freed = request.read()?;
        request.put(REQUEST_NULL)?;
        object.callbacks.as_ref().inspect(|callbacks| callbacks.is_let_go.set(true));
        freed.release_if_done(&object)
    }
}
