//! Sends, receives and probes.

use std::cell::Cell;
use std::panic::Location;

use amlink_engine::buffer::Scope;
use amlink_mpi::SendMode;
use amlink_mpi::SendMode::*;
use amlink_mpi::internal::{
    Data, Matched, Peer, RawRequest, Route, Transfers, {self as mpi},
};

use crate::mpi::environment::rank;
use crate::mpi::handle::Retained;
use crate::mpi::hints::{NO_ANY_SOURCE, NO_ANY_TAG};
use crate::mpi::prelude::*;
use crate::mpi::request::SENT;

pub struct MessageObject(Cell<Option<Matched<'static>>>, Retained<Comm>);
handle!(Message(MessageObject), 8, MESSAGE_NULL, Request, "message");

#[inline(always)]
fn to(comm: Comm, dest: Int, tag: Int, mode: SendMode) -> Result<Route> {
    Ok(comm.with(|comm| Route::to(comm, Peer::of(dest), tag, mode)).ok_or_else(|| comm.refusal())??)
}

#[inline(always)]
fn from(comm: Comm, source: Int, tag: Int) -> Result<Route> {
    #[inline(never)]
    fn check_wildcards(comm: Comm, source: Int, tag: Int) -> Result<()> {
        comm.look(|comm| {
            (source == ANY_SOURCE).then(|| comm.hints.check(&NO_ANY_SOURCE, ErrorClass::Rank)).transpose()?;
            (tag == ANY_TAG).then(|| comm.hints.check(&NO_ANY_TAG, ErrorClass::Tag)).transpose().map(drop)
        })?
    }
    if (source | tag) < 0 {
        check_wildcards(comm, source, tag)?;
    }
    Ok(comm.with(|comm| Route::from(comm, Peer::of(source), tag)).ok_or_else(|| comm.refusal())??)
}

#[inline(always)]
fn conclude(status: amlink_mpi::Status, out: Out<Status>) -> Result<()> {
    out.report(status);
    Ok(mpi::checked(status).map(drop)?)
}

#[inline(always)]
fn send(route: Route, buf: Source, count: impl Number, datatype: Datatype) -> Result<()> {
    #[inline(never)]
    fn slowly(route: &Route, buf: Source, count: impl Number, datatype: Datatype) -> Result<()> {
        Ok(mpi::send(rank()?, route, buf.data(count, datatype)?, &Scope::forever(), Location::caller())?)
    }
    match buf.run(count, datatype) {
        Some(run) if mpi::send_run(rank()?, &route, &run, Location::caller())? => Ok(()),
        _ => slowly(&route, buf, count, datatype),
    }
}

#[inline(never)]
fn receive(
    route: &Route,
    buf: Target,
    count: impl Number,
    datatype: Datatype,
    status: Out<Status>,
) -> Result<()> {
    conclude(
        mpi::receive(rank()?, route, buf.data(count, datatype)?, &Scope::forever(), Location::caller())?,
        status,
    )
}

#[inline(always)]
fn start_send(
    comm: Comm,
    route: Route,
    buf: Source,
    count: impl Number,
    datatype: Datatype,
) -> Result<Request> {
    match buf.run(count, datatype) {
        Some(run) if mpi::try_send_run(rank()?, &route, &run, Location::caller())? => Ok(SENT),
        _ => Request::start(comm, &route, buf, count, datatype),
    }
}

fn prepare(comm: Comm, route: Route, data: Data<'static>, request: New<Request>) -> Result<()> {
    request.checked()?.put(Request::of(RawRequest::persistent(rank()?, route, data), comm))
}

fn exchange(routes: [Route; 2], data: [Data<'static>; 2], status: Out<Status>) -> Result<()> {
    conclude(mpi::exchange(rank()?, routes.each_ref(), data, &Scope::forever(), Location::caller())?, status)
}

fn start_exchange(
    comm: Comm,
    routes: [Route; 2],
    data: [Data<'static>; 2],
    request: New<Request>,
) -> Result<()> {
    let (request, rank, mut transfers) = (request.checked()?, rank()?, Transfers::default());
    routes
        .iter()
        .zip(data)
        .try_for_each(|(route, data)| transfers.add(rank, route, data, &Scope::forever()))?;
    request.put(Request::reusing_for(transfers.into_request(rank), comm)?)
}

/// Probes, and returns whether there was a message.
fn probe(route: Route, waits: bool, status: Out<Status>) -> Result<Int> {
    Ok(mpi::probe(rank()?, &route, waits)?.map(|found| status.report(found)).is_some().into())
}

fn match_message(
    source: Int,
    tag: Int,
    comm: Comm,
    waits: bool,
    message: Out<Message>,
    status: Out<Status>,
) -> Result<Int> {
    message.put(MESSAGE_NULL)?;
    let Some(matched) = Matched::probe(rank()?, &from(comm, source, tag)?, waits)? else { return Ok(0) };
    status.report(matched.status());
    message.put(if source == PROC_NULL {
        MESSAGE_NO_PROC
    } else {
        Message::make(MessageObject(Some(matched).into(), Retained::new(comm)))
    })?;
    Ok(1)
}

/// Takes a message out of its handle, with its communicator.
fn take(message: Out<Message>) -> Result<(Matched<'static>, Retained<Comm>)> {
    let handle = message.read()?;
    let (matched, comm) = match handle {
        MESSAGE_NO_PROC => {
            (Matched::probe(rank()?, &from(COMM_SELF, PROC_NULL, 0)?, true)?, Retained::new(COMM_SELF))
        }
        _ => handle.get().map(|object| (object.0.take(), object.1.clone()))?,
    };
    handle.release();
    message.put(MESSAGE_NULL).map(|()| (matched.expect("a handle holds its message"), comm))
}

functions! {
    fn Probe(source: Int, tag: Int, comm: Comm, status: Out<Status>) on comm {
        probe(from(comm, source, tag)?, true, status).map(drop)
    }
    fn Iprobe(source: Int, tag: Int, comm: Comm, flag: Out<Int>, status: Out<Status>) on comm {
        flag.put(probe(from(comm, source, tag)?, false, status)?)
    }
    fn Mprobe(source: Int, tag: Int, comm: Comm, message: New<Message>, status: Out<Status>) on comm {
        match_message(source, tag, comm, true, *message, status).map(drop)
    }
    fn Improbe(source: Int, tag: Int, comm: Comm, flag: Out<Int>, message: New<Message>, status: Out<Status>) on comm {
        flag.checked()?.put(match_message(source, tag, comm, false, *message, status)?)
    }
}

/// Adds the three forms of a send in each mode to the other functions.
macro_rules! with_sends {
    ($($mode:ident: $blocking:ident $immediate:ident $persistent:ident,)* { $($others:tt)* }) => {
        counted! {
            $(
                fn $blocking(buf: Source, count: Count, datatype: Datatype, dest: Int, tag: Int, comm: Comm) on comm {
                    send(to(comm, dest, tag, $mode)?, buf, count, datatype)
                }
                fn $immediate(
                    buf: Source, count: Count, datatype: Datatype, dest: Int, tag: Int, comm: Comm, request: New<Request>,
                ) on comm {
                    request.checked()?.put(start_send(comm, to(comm, dest, tag, $mode)?, buf, count, datatype)?)
                }
                fn $persistent(
                    buf: Source, count: Count, datatype: Datatype, dest: Int, tag: Int, comm: Comm, request: New<Request>,
                ) on comm {
                    prepare(comm, to(comm, dest, tag, $mode)?, buf.data(count, datatype)?, request)
                }
            )*
            $($others)*
        }
    };
}

with_sends! {
    Standard: Send Isend Send_init,
    Synchronous: Ssend Issend Ssend_init,
    Buffered: Bsend Ibsend Bsend_init,
    Ready: Rsend Irsend Rsend_init,
    {
        fn Recv(buf: Target, count: Count, datatype: Datatype, source: Int, tag: Int, comm: Comm, status: Out<Status>) on comm {
            let route = from(comm, source, tag)?;
            let Some(run) = buf.run(count, datatype).filter(|_| source != PROC_NULL) else {
                return receive(&route, buf, count, datatype, status);
            };
            let mut ended = mpi::EMPTY_STATUS;
            mpi::receive_run(rank()?, &route, run, &Scope::forever(), &mut ended, Location::caller())?;
            conclude(ended, status)
        }
        fn Irecv(buf: Target, count: Count, datatype: Datatype, source: Int, tag: Int, comm: Comm, request: New<Request>) on comm {
            let (route, request) = (from(comm, source, tag)?, request.checked()?);
            request.put(match buf.run(count, datatype).filter(|_| source != PROC_NULL) {
                Some(run) => Request::reusing(comm, #[inline(always)] |raw| Ok(raw.start_receive(route, run, &Scope::forever())?)),
                None => Request::start(comm, &route, buf, count, datatype),
            }?)
        }
        fn Recv_init(
            buf: Target, count: Count, datatype: Datatype, source: Int, tag: Int, comm: Comm, request: New<Request>,
        ) on comm {
            prepare(comm, from(comm, source, tag)?, buf.data(count, datatype)?, request)
        }
        fn Sendrecv(
            sendbuf: Source, sendcount: Count, sendtype: Datatype, dest: Int, sendtag: Int,
            recvbuf: Target, recvcount: Count, recvtype: Datatype, source: Int, recvtag: Int, comm: Comm, status: Out<Status>,
        ) on comm {
            let routes = [to(comm, dest, sendtag, Standard)?, from(comm, source, recvtag)?];
            exchange(routes, [sendbuf.data(sendcount, sendtype)?, recvbuf.data(recvcount, recvtype)?], status)
        }
        fn Sendrecv_replace(
            buf: Target, count: Count, datatype: Datatype, dest: Int, sendtag: Int, source: Int, recvtag: Int, comm: Comm,
            status: Out<Status>,
        ) on comm {
            let (routes, data) = ([to(comm, dest, sendtag, Standard)?, from(comm, source, recvtag)?], buf.data(count, datatype)?);
            exchange(routes, [data.copied()?, data], status)
        }
        fn Isendrecv(
            sendbuf: Source, sendcount: Count, sendtype: Datatype, dest: Int, sendtag: Int,
            recvbuf: Target, recvcount: Count, recvtype: Datatype, source: Int, recvtag: Int, comm: Comm, request: New<Request>,
        ) on comm {
            let routes = [to(comm, dest, sendtag, Standard)?, from(comm, source, recvtag)?];
            start_exchange(comm, routes, [sendbuf.data(sendcount, sendtype)?, recvbuf.data(recvcount, recvtype)?], request)
        }
        fn Isendrecv_replace(
            buf: Target, count: Count, datatype: Datatype, dest: Int, sendtag: Int, source: Int, recvtag: Int, comm: Comm,
            request: New<Request>,
        ) on comm {
            let (routes, data) = ([to(comm, dest, sendtag, Standard)?, from(comm, source, recvtag)?], buf.data(count, datatype)?);
            start_exchange(comm, routes, [data.copied()?, data], request)
        }
        fn Mrecv(buf: Target, count: Count, datatype: Datatype, message: Out<Message>, status: Out<Status>) {
            let (data, (matched, comm)) = (buf.data(count, datatype)?, take(message)?);
            let received = matched.receive(data, &Scope::forever(), Location::caller()).map_err(Failure::from);
            received.and_then(|received| conclude(received, status)).map_err(|failure| failure.blaming(comm.blamed()))
        }
        fn Imrecv(buf: Target, count: Count, datatype: Datatype, message: Out<Message>, request: New<Request>) {
            let (data, request, (matched, comm)) = (buf.data(count, datatype)?, request.checked()?, take(message)?);
            request.put(Request::of(matched.start(data, &Scope::forever())?, *comm))
        }
    }
}
