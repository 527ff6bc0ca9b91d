//! Every way to complete requests.

use amlink_engine::progress::step::Engine;
use amlink_mpi::internal::EMPTY_STATUS;

use super::{RequestObject, SENT};
use crate::mpi::prelude::*;

/// What a handle stands for.
enum State {
    /// It is null or inactive.
    Idle,
    Sent,
    Active(Rc<RequestObject>),
}

impl Request {
    #[inline(always)]
    fn state(self) -> Result<State> {
        Ok(match self {
            REQUEST_NULL => State::Idle,
            SENT => State::Sent,
            _ => Some(self.get()?).filter(|object| object.raw.is_active()).map_or(State::Idle, State::Active),
        })
    }

    /// Whether it is active and has finished.
    #[inline(always)]
    fn settle(self, engine: &mut Engine) -> bool {
        self == SENT || self.with(|object| object.raw.is_active() && object.raw.settle(engine)) == Some(true)
    }
}

impl State {
    /// Waits until it has finished; or, unless it `waits`, says whether it has.
    #[inline(always)]
    fn finish(&self, waits: bool) -> Result<bool> {
        if let Self::Active(object) = self { object.blame(object.raw.finish(waits)) } else { Ok(true) }
    }

    /// Reports the status of one that has finished, and leaves it as it is.
    fn peek(&self, status: Out<Status>) -> Result<()> {
        let Self::Active(object) = self else { return report_empty(status) };
        let Some(ended) = object.raw.peek() else { return Ok(()) };
        status.report(ended);
        object.callbacks.as_ref().map_or(Ok(()), |callbacks| callbacks.query(status))
    }

    /// Reports the end of one that has finished, and frees it unless it is persistent.
    #[inline(always)]
    fn conclude(self, request: Out<Request>, status: Out<Status>) -> Result<()> {
        let object = match self {
            Self::Active(object) => object,
            Self::Idle => return report_empty(status),
            Self::Sent => {
                status.report(EMPTY_STATUS);
                return request.put(REQUEST_NULL);
            }
        };
        let (handle, (ended, outcome)) = (request.read()?, object.raw.conclude());
        status.report(ended);
        let outcome = object.blame(outcome);
        if object.raw.is_persistent() {
            return outcome;
        }
        request.put(REQUEST_NULL)?;
        if let Some(callbacks) = &object.callbacks {
            handle.release();
            return callbacks.query(status).and(callbacks.free());
        }
        drop(object);
        handle.recycle();
        outcome
    }
}

fn report_empty(status: Out<Status>) -> Result<()> {
    status.report(EMPTY_STATUS);
    status.report_error(SUCCESS);
    Ok(())
}

/// Waits for the requests at some places in turn, and concludes them. Only if one fails do the statuses get their errors.
#[inline(always)]
fn conclude_each(
    requests: Out<Request>,
    places: impl Iterator<Item = usize>,
    statuses: Out<Status>,
) -> Result<()> {
    let mut first_failure = None;
    for (order, place) in places.enumerate() {
        let state = requests.at(place).read()?.state()?;
        state.finish(true)?;
        match (state.conclude(requests.at(place), statuses.at(order)), &first_failure) {
            (Ok(()), None) => {}
            (Ok(()), Some(_)) => statuses.at(order).report_error(SUCCESS),
            (Err(failure), Some(_)) => statuses.at(order).report_error(failure.code()),
            (Err(failure), None) => {
                (0..order).for_each(|earlier| statuses.at(earlier).report_error(SUCCESS));
                statuses.at(order).report_error(failure.code());
                first_failure = Some(failure.into_status());
            }
        }
    }
    first_failure.map_or(Ok(()), Err)
}

/// Refuses an array with a wrong handle, before any of its requests has been freed. Returns the first that is active.
#[inline(always)]
fn check(handles: &[Request]) -> Result<Option<Request>> {
    let mut first = None;
    for &handle in handles.iter().filter(|&&handle| handle != REQUEST_NULL) {
        if handle == SENT || handle.look(|object| object.raw.is_active())? {
            first = first.or(Some(handle));
        }
    }
    Ok(first)
}

/// Waits until `find` gives a value, or tries once. The outer `None` says that none of the requests is active.
#[inline(always)]
fn look<T>(
    handles: &[Request],
    waits: bool,
    mut find: impl FnMut(&mut Engine) -> Option<T>,
) -> Result<Option<Option<T>>> {
    let worker = amlink_am::internal::worker(crate::mpi::environment::rank()?);
    if let Some(found) = worker.glance(&mut find).flatten() {
        return Ok(Some(Some(found)));
    }
    let Some(first) = check(handles)? else { return Ok(None) };
    if first == SENT {
        worker.may_wait("an MPI call").map_err(amlink_mpi::Error::from)?;
        return Ok(Some(find(&mut worker.engine())));
    }
    let first = first.get()?;
    first.blame(first.raw.look(waits, find)).map(Some)
}

#[inline(always)]
fn one(request: Out<Request>, flag: Option<Out<Int>>, status: Out<Status>) -> Result<()> {
    let state = request.read()?.state()?;
    let has_ended = state.finish(flag.is_none())?;
    report(flag, has_ended)?;
    if has_ended { state.conclude(request, status) } else { Ok(()) }
}

fn have_all_ended(handles: &[Request]) -> Result<bool> {
    check(handles)?;
    for handle in handles {
        if !handle.state()?.finish(false)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A call with a `flag` is a test, and one without it a wait.
fn all(count: Int, requests: Out<Request>, flag: Option<Out<Int>>, statuses: Out<Status>) -> Result<()> {
    let handles = requests.to_read().slice(count.count()?)?;
    let may_conclude =
        if flag.is_some() { have_all_ended(handles)? } else { check(handles).map(|_| true)? };
    report(flag, may_conclude)?;
    if may_conclude { conclude_each(requests, 0..count as usize, statuses) } else { Ok(()) }
}

/// Reports the place of a request that has ended, and returns it. If none is active, the status is the empty one.
#[inline(always)]
fn first_ended(
    handles: &[Request],
    index: Out<Int>,
    flag: Option<Out<Int>>,
    status: Out<Status>,
) -> Result<Option<usize>> {
    let has_ended = |handle: Request, engine: &mut Engine| handle != REQUEST_NULL && handle.settle(engine);
    let ended =
        look(handles, flag.is_none(), |engine| handles.iter().position(|&one| has_ended(one, engine)))?;
    index.put_number(ended.flatten())?;
    report(flag, ended != Some(None))?;
    ended.map_or_else(|| report_empty(status).map(|()| None), Ok)
}

fn any(
    count: Int,
    requests: Out<Request>,
    index: Out<Int>,
    flag: Option<Out<Int>>,
    status: Out<Status>,
) -> Result<()> {
    let Some(place) = first_ended(requests.to_read().slice(count.count()?)?, index, flag, status)? else {
        return Ok(());
    };
    requests.at(place).read()?.state()?.conclude(requests.at(place), status)
}

/// Reports the places of the requests that have ended, and returns them.
#[inline(always)]
fn list_ended<'a>(
    handles: &[Request],
    waits: bool,
    outcount: Out<Int>,
    indices: Out<Int>,
) -> Result<&'a [Int]> {
    if check(handles)?.is_some() {
        indices.checked()?;
    }
    let ended = look(handles, waits, |engine| {
        let places = (0..handles.len()).filter(|&place| handles[place].settle(engine));
        let ended =
            places.zip(0..).filter(|&(place, order)| indices.at(order).put(place as Int).is_ok()).count();
        (ended > 0).then_some(ended)
    })?;
    outcount.put_number(ended.map(Option::unwrap_or_default))?;
    indices.to_read().slice(ended.flatten().unwrap_or(0))
}

fn some(
    count: Int,
    requests: Out<Request>,
    waits: bool,
    outcount: Out<Int>,
    indices: Out<Int>,
    statuses: Out<Status>,
) -> Result<()> {
    let places = list_ended(requests.to_read().slice(count.count()?)?, waits, outcount, indices)?;
    conclude_each(requests, places.iter().map(|&place| place as usize), statuses)
}

#[inline(always)]
fn report(flag: Option<Out<Int>>, has_ended: bool) -> Result<()> {
    flag.map_or(Ok(()), |flag| flag.put(has_ended.into()))
}

functions! {
    fn Wait(request: Out<Request>, status: Out<Status>) { one(request, None, status) }
    fn Test(request: Out<Request>, flag: Out<Int>, status: Out<Status>) { one(request, Some(flag), status) }
    fn Waitall(count: Int, requests: Out<Request>, statuses: Out<Status>) { all(count, requests, None, statuses) }
    fn Testall(count: Int, requests: Out<Request>, flag: Out<Int>, statuses: Out<Status>) {
        all(count, requests, Some(flag), statuses)
    }
    fn Waitany(count: Int, requests: Out<Request>, indx: Out<Int>, status: Out<Status>) {
        any(count, requests, indx, None, status)
    }
    fn Testany(count: Int, requests: Out<Request>, indx: Out<Int>, flag: Out<Int>, status: Out<Status>) {
        any(count, requests, indx, Some(flag), status)
    }
    fn Waitsome(incount: Int, requests: Out<Request>, outcount: Out<Int>, indices: Out<Int>, statuses: Out<Status>) {
        some(incount, requests, true, outcount, indices, statuses)
    }
    fn Testsome(incount: Int, requests: Out<Request>, outcount: Out<Int>, indices: Out<Int>, statuses: Out<Status>) {
        some(incount, requests, false, outcount, indices, statuses)
    }
    fn Request_get_status(request: Request, flag: Out<Int>, status: Out<Status>) {
        let state = request.state()?;
        flag.put(state.finish(false)?.into())?;
        state.peek(status)
    }
    fn Request_get_status_all(count: Int, requests: In<Request>, flag: Out<Int>, statuses: Out<Status>) {
        let handles = requests.slice(count.count()?)?;
        let have_ended = have_all_ended(handles)?;
        flag.put(have_ended.into())?;
        let mut ended = handles.iter().enumerate().filter(|_| have_ended);
        ended.try_for_each(|(place, handle)| handle.state()?.peek(statuses.at(place)))
    }
    fn Request_get_status_any(count: Int, requests: In<Request>, indx: Out<Int>, flag: Out<Int>, status: Out<Status>) {
        let handles = requests.slice(count.count()?)?;
        first_ended(handles, indx, Some(flag), status)?.map_or(Ok(()), |place| handles[place].state()?.peek(status))
    }
    fn Request_get_status_some(incount: Int, requests: In<Request>, outcount: Out<Int>, indices: Out<Int>, statuses: Out<Status>) {
        let handles = requests.slice(incount.count()?)?;
        let mut places = list_ended(handles, false, outcount, indices)?.iter().enumerate();
        places.try_for_each(|(order, &place)| handles[place as usize].state()?.peek(statuses.at(order)))
    }
}
