//! Requests, and every way to complete them.

pub mod generalised;

use amlink_mpi::internal::{
    EMPTY_STATUS, RawRequest, {self as mpi},
};
use generalised::Callbacks;

use crate::error::Blamed;
use crate::handle::Retained;
use crate::operation::Applied;
use crate::prelude::*;

pub struct RequestObject {
    raw: RawRequest<'static>,
    /// Where its errors go.
    owner: Owner,
    is_persistent: bool,
    /// Those of a generalised request.
    callbacks: Option<Box<Callbacks>>,
    /// That of a reduction.
    _operation: Option<Box<Applied>>,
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
    #[inline]
    pub fn of(raw: RawRequest<'static>, owner: impl Into<Owner>, is_persistent: bool) -> Self {
        Self::make(RequestObject {
            raw,
            owner: owner.into(),
            is_persistent,
            callbacks: None,
            _operation: None,
        })
    }

    pub fn of_collective(raw: RawRequest<'static>, comm: Comm, operation: Option<Applied>) -> Self {
        let (owner, _operation) = (comm.into(), operation.map(Box::new));
        Self::make(RequestObject { raw, owner, is_persistent: false, callbacks: None, _operation })
    }

    /// Releases one that the program has freed, unless it is generalised and has yet to be completed through this handle.
    fn release_if_done(self, object: &RequestObject) -> Result<()> {
        if object.callbacks.is_some() && object.raw.peek().is_none() {
            return Ok(());
        }
        self.release();
        object.callbacks.as_ref().map_or(Ok(()), |callbacks| callbacks.free())
    }

    /// Its object, unless it is null or inactive.
    #[inline]
    fn active(self) -> Result<Option<Rc<RequestObject>>> {
        Ok((self != REQUEST_NULL).then(|| self.get()).transpose()?.filter(|object| object.raw.is_active()))
    }
}

impl RequestObject {
    #[inline]
    fn blame<T>(&self, outcome: amlink_mpi::Result<T>) -> Result<T> {
        outcome.map_err(|error| Failure::from(error).blaming(self.owner.blamed()))
    }

    /// Reports the end of one that has finished, and frees it unless it is persistent.
    #[inline]
    fn conclude(&self, request: Out<Request>, status: Out<Status>) -> Result<()> {
        let ended = self.raw.conclude();
        status.report(ended);
        if !self.is_persistent {
            request.read()?.release();
            request.put(REQUEST_NULL)?;
        }
        match &self.callbacks {
            Some(callbacks) => callbacks.query(status).and(callbacks.free()),
            None => self.blame(mpi::checked(ended)).map(drop),
        }
    }
}

fn report_empty(status: Out<Status>) {
    status.report(EMPTY_STATUS);
    status.report_error(SUCCESS);
}

/// The active requests of an array, with their places in it.
struct Active(Vec<(usize, Rc<RequestObject>)>, Out<Request>);

impl Active {
    fn of(count: Int, requests: Out<Request>) -> Result<Self> {
        let active = |place| Ok(requests.at(place).read()?.active()?.map(|object| (place, object)));
        Ok(Self(
            (0..count.count()?).filter_map(|place| active(place).transpose()).collect::<Result<_>>()?,
            requests,
        ))
    }

    fn raw_requests(&self) -> Vec<&RawRequest<'static>> {
        self.0.iter().map(|(_, object)| &object.raw).collect()
    }

    /// An error of the wait itself goes to the first one's handler.
    fn blame<T>(&self, outcome: amlink_mpi::Result<T>) -> Result<T> {
        outcome.map_err(|error| {
            Failure::from(error).blaming(self.0.first().and_then(|(_, first)| first.owner.blamed()))
        })
    }

    /// Concludes some of them, each given by its index here and the place of its status, which also gets its error.
    fn conclude(&self, ended: impl Iterator<Item = (usize, Out<Status>)> + Clone) -> Result<()> {
        let mut failures = Vec::new();
        for (index, status) in ended.clone() {
            let (place, object) = &self.0[index];
            failures
                .extend(object.conclude(self.1.at(*place), status).err().map(|failure| (status, failure)));
        }
        if !failures.is_empty() {
            ended.for_each(|(_, status)| status.report_error(SUCCESS));
        }
        failures.iter().for_each(|(status, failure)| status.report_error(failure.code()));
        failures.into_iter().next().map_or(Ok(()), |(_, failure)| Err(failure.into_status()))
    }
}

#[inline]
fn one(
    request: Out<Request>,
    waits: bool,
    flag: impl FnOnce(bool) -> Result<()>,
    status: Out<Status>,
) -> Result<()> {
    let Some(object) = request.read()?.active()? else {
        report_empty(status);
        return flag(true);
    };
    let has_ended = object.blame(object.raw.finish(waits))?;
    flag(has_ended)?;
    if has_ended { object.conclude(request, status) } else { Ok(()) }
}

fn all(
    count: Int,
    requests: Out<Request>,
    waits: bool,
    flag: impl FnOnce(bool) -> Result<()>,
    statuses: Out<Status>,
) -> Result<()> {
    let active = Active::of(count, requests)?;
    if !active.blame(mpi::finish_all(&active.raw_requests(), waits))? {
        return flag(false);
    }
    flag(true)?;
    let mut places = active.0.iter().map(|&(place, _)| place).peekable();
    (0..count as usize)
        .filter(|place| places.next_if_eq(place).is_none())
        .for_each(|place| report_empty(statuses.at(place)));
    active.conclude(active.0.iter().enumerate().map(|(index, &(place, _))| (index, statuses.at(place))))
}

fn any(
    count: Int,
    requests: Out<Request>,
    waits: bool,
    index: Out<Int>,
    flag: impl FnOnce(bool) -> Result<()>,
    status: Out<Status>,
) -> Result<()> {
    let active = Active::of(count, requests)?;
    let ended = active
        .blame(mpi::finish_some(&active.raw_requests(), 1, waits))?
        .map(|ended| ended.first().map(|&index| &active.0[index]));
    index.put_number(ended.flatten().map(|&(place, _)| place))?;
    flag(!matches!(ended, Some(None)))?;
    if ended.is_none() {
        report_empty(status);
    }
    ended.flatten().map_or(Ok(()), |(place, object)| object.conclude(requests.at(*place), status))
}

fn some(
    count: Int,
    requests: Out<Request>,
    waits: bool,
    outcount: Out<Int>,
    indices: Out<Int>,
    statuses: Out<Status>,
) -> Result<()> {
    let active = Active::of(count, requests)?;
    let ended = active.blame(mpi::finish_some(&active.raw_requests(), usize::MAX, waits))?;
    outcount.put_number(ended.as_ref().map(Vec::len))?;
    let ended = ended.unwrap_or_default();
    indices.fill(ended.len(), ended.iter().map(|&index| active.0[index].0 as Int))?;
    active.conclude(ended.iter().enumerate().map(|(order, &index)| (index, statuses.at(order))))
}

fn start(request: Out<Request>) -> Result<()> {
    match request.read()?.get()? {
        object if object.is_persistent => object.blame(object.raw.restart()),
        _ => Err(ErrorClass::Request.because("the request is not persistent").into()),
    }
}

fn ignored(_: bool) -> Result<()> {
    Ok(())
}

fn into(flag: Out<Int>) -> impl FnOnce(bool) -> Result<()> {
    move |value| flag.put(value.into())
}

functions! {
    fn Wait(request: Out<Request>, status: Out<Status>) { one(request, true, ignored, status) }
    fn Test(request: Out<Request>, flag: Out<Int>, status: Out<Status>) { one(request, false, into(flag), status) }
    fn Waitall(count: Int, requests: Out<Request>, statuses: Out<Status>) { all(count, requests, true, ignored, statuses) }
    fn Testall(count: Int, requests: Out<Request>, flag: Out<Int>, statuses: Out<Status>) {
        all(count, requests, false, into(flag), statuses)
    }
    fn Waitany(count: Int, requests: Out<Request>, indx: Out<Int>, status: Out<Status>) {
        any(count, requests, true, indx, ignored, status)
    }
    fn Testany(count: Int, requests: Out<Request>, indx: Out<Int>, flag: Out<Int>, status: Out<Status>) {
        any(count, requests, false, indx, into(flag), status)
    }
    fn Waitsome(incount: Int, requests: Out<Request>, outcount: Out<Int>, indices: Out<Int>, statuses: Out<Status>) {
        some(incount, requests, true, outcount, indices, statuses)
    }
    fn Testsome(incount: Int, requests: Out<Request>, outcount: Out<Int>, indices: Out<Int>, statuses: Out<Status>) {
        some(incount, requests, false, outcount, indices, statuses)
    }
    fn Request_get_status(request: Request, flag: Out<Int>, status: Out<Status>) {
        let Some(object) = request.active()? else {
            report_empty(status);
            return flag.put(1);
        };
        flag.put(object.blame(object.raw.finish(false))?.into())?;
        let Some(ended) = object.raw.peek() else { return Ok(()) };
        status.report(ended);
        object.callbacks.as_ref().map_or(Ok(()), |callbacks| callbacks.query(status))
    }
    fn Start(request: Out<Request>) { start(request) }
    fn Startall(count: Int, requests: Out<Request>) { (0..count.count()?).try_for_each(|place| start(requests.at(place))) }
    fn Cancel(request: Out<Request>) {
        let object = request.read()?.get()?;
        match &object.callbacks {
            Some(callbacks) => callbacks.cancel(object.raw.peek().is_some()),
            None => object.blame(object.raw.cancel()),
        }
    }
    fn Test_cancelled(status: In<Status>, flag: Out<Int>) { flag.put(status.status()?.is_cancelled().into()) }
    fn Request_free(request: Out<Request>) {
        let object = request.read()?.get()?;
        if object.raw.is_collective() {
            return object.blame(Err(ErrorClass::Request.because("the request of a collective cannot be freed")));
        }
        let freed = request.read()?;
        request.put(REQUEST_NULL)?;
        object.callbacks.as_ref().inspect(|callbacks| callbacks.is_let_go.set(true));
        freed.release_if_done(&object)
    }
}
