//! Partitioned sends and receives: one message whose parts leave as the program finishes them.

use std::rc::Rc;

use amlink_am::Rank;
use amlink_am::internal::worker;
use amlink_engine::buffer::Scope;
use amlink_engine::progress::step::Engine;
use amlink_engine::progress::wait::Wait;

use super::route::{Peer, Route, SendMode};
use crate::communicator::numbers::Purpose;
use crate::matching::MatchingEngine;
use crate::matching::partitioned::Lender;
use crate::matching::queues::Envelope;
use crate::matching::wire::Part;
use crate::request::pending::{PendingOperation, matching_engine};
use crate::request::raw::{RawRequest, look};
use crate::request::transfers::Transfers;
use crate::status::ANY_TAG;
use crate::{Communicator, ErrorClass, Result, Status};

/// One start of a partitioned send.
struct Sending {
    route: Route,
    lend: Rc<Lender>,
    partition_bytes: usize,
    is_ready: Vec<bool>,
    unready: usize,
    transfers: Transfers,
}

impl PendingOperation for Sending {
    fn settle(&mut self, engine: &mut Engine) -> Option<Result<Status>> {
        self.transfers.collect(matching_engine(engine)).filter(|_| self.unready == 0).map(Ok)
    }

    fn detach(&mut self, rank: &Rank) -> amlink_am::Result<()> {
        self.transfers.detach(rank)
    }
}

/// One start of a partitioned receive.
#[derive(Clone, Copy)]
struct Receiving {
    /// It has the receive's own context, and the program's tag.
    envelope: Envelope,
    partitions: usize,
    room: usize,
}

impl PendingOperation for Receiving {
    fn settle(&mut self, engine: &mut Engine) -> Option<Result<Status>> {
        let sent = matching_engine(engine).collect_partitions(self.envelope.context, 0..1, 1)?;
        Some(Ok(self.envelope.status(sent, self.room)))
    }
}

/// Takes a receive out of the matching engine when its request is freed.
struct Registration(&'static Rank, u64);

impl Drop for Registration {
    fn drop(&mut self) {
        // This fails only in a failed job.
        let _ = worker(self.0).with(|matching: &mut MatchingEngine, _| matching.partitioned.remove(&self.1));
    }
}

/// A persistent request that sends a buffer of some equal `partitions`. It matches the receive that was made in the same order.
pub fn send_init<'r>(
    communicator: &Communicator<'r>,
    (peer, tag): (Peer, i32),
    partitions: usize,
    lend: Lender,
) -> Result<RawRequest<'r>> {
    let (rank, route) = (communicator.job_rank(), Route::to(communicator, peer, tag, SendMode::Standard)?);
    let (partition_bytes, lend) = (lend().bytes() / partitions.max(1), Rc::new(lend));
    let purpose = Purpose::Partitioned {
        sender: communicator.rank(),
        receiver: peer.rank().unwrap_or(usize::MAX),
        tag,
    };
    let route = route.in_context(communicator.derive_context(purpose, true));
    if let Some(to) = route.peer.rank() {
        let news = [route.envelope.context, partitions as u64, partition_bytes as u64];
        worker(rank).with(|_: &mut MatchingEngine, cx| cx.signal(to, Part::Partitions.label(0), &news))??;
    }
    Ok(RawRequest::restartable(rank, move |rank| {
        let (is_ready, transfers) = (vec![false; partitions], Transfers::default());
        let sending =
            Sending { route, lend: lend.clone(), partition_bytes, is_ready, unready: partitions, transfers };
        Ok(RawRequest::of_operation(rank, sending))
    }))
}

/// The same for a receive, whose number of partitions may differ from the sender's.
pub fn receive_init(
    communicator: &Communicator<'static>,
    (peer, tag): (Peer, i32),
    partitions: usize,
    lend: Lender,
) -> Result<RawRequest<'static>> {
    let (rank, route) = (communicator.job_rank(), Route::from(communicator, peer, tag)?);
    let sender = match peer {
        _ if tag == ANY_TAG => return Err(ErrorClass::Tag.because("a partitioned receive must name its tag")),
        Peer::Any => return Err(ErrorClass::Rank.because("a partitioned receive must name its source")),
        Peer::Null => {
            return Ok(RawRequest::restartable(rank, |rank| Ok(RawRequest::finished(rank, Status::NULL))));
        }
        Peer::Rank(sender) => sender,
    };
    let context = communicator
        .derive_context(Purpose::Partitioned { sender, receiver: communicator.rank(), tag }, false);
    let receiving =
        Receiving { envelope: route.in_context(context).envelope, partitions, room: lend().bytes() };
    worker(rank).with(|matching: &mut MatchingEngine, _| {
        matching.make_partitioned_receive(context, sender as i32, lend)
    })?;
    let registration = Registration(rank, context);
    Ok(RawRequest::restartable(rank, move |rank| {
        let Registration(_, context) = &registration;
        worker(rank)
            .with(|matching: &mut MatchingEngine, cx| matching.start_partitioned_receive(*context, cx))??;
        Ok(RawRequest::of_operation(rank, receiving))
    }))
}

fn no_such_partition(partition: usize, partitions: usize) -> crate::Error {
    ErrorClass::Arg
        .because(format_args!("there is no partition {}: the request has {partitions}", partition as isize))
}

/// Whether a request is a partitioned send or receive that has not ended.
pub fn is_under_way(request: &RawRequest<'_>) -> bool {
    request.with_operation(|_: &mut Sending| ()).or(request.with_operation(|_: &mut Receiving| ())).is_some()
}

/// Sends one partition.
pub fn mark_ready(request: &RawRequest<'_>, partition: usize) -> Result<()> {
    let send = |sending: &mut Sending| {
        let partitions = sending.is_ready.len();
        if std::mem::replace(
            sending.is_ready.get_mut(partition).ok_or_else(|| no_such_partition(partition, partitions))?,
            true,
        ) {
            return Err(ErrorClass::Arg.because(format_args!("partition {partition} is ready already")));
        }
        sending.unready -= 1;
        let route =
            Route { envelope: Envelope { tag: partition as i32, ..sending.route.envelope }, ..sending.route };
        let data = (sending.lend)().part(partition * sending.partition_bytes, sending.partition_bytes);
        sending.transfers.add(request.rank, &route, data, &Scope::forever())
    };
    request.with_operation(send).unwrap_or_else(|| {
        Err(ErrorClass::Request.because("the request is not a partitioned send that is under way"))
    })
}

/// Polls, and says whether one partition has arrived.
pub fn has_arrived(request: &RawRequest<'_>, partition: usize) -> Result<bool> {
    match request.with_operation(|receiving: &mut Receiving| *receiving) {
        Some(Receiving { partitions, .. }) if partition >= partitions => {
            Err(no_such_partition(partition, partitions))
        }
        Some(Receiving { envelope, partitions, .. }) => {
            let arrived = |matching: &mut MatchingEngine| {
                matching.collect_partitions(envelope.context, partition..partition + 1, partitions)
            };
            Ok(look(request.rank, false, (Wait::new("a partition"), None), arrived)?.is_some())
        }
        None if request.is_persistent() && request.peek().is_some() => Ok(true),
        None => Err(ErrorClass::Request.because("the request is not a partitioned receive")),
    }
}
