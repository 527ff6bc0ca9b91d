//! The matching engine: MPI's protocol, with a rank's sends and receives under way, and its windows' locks and epochs.
//!
//! The engine's [`Transfers`] move the data, eagerly or by rendezvous. This module matches messages with receives.

pub mod awaited;
pub mod buffered;
pub mod exposure;
pub mod partitioned;
pub mod queues;
mod receive;
mod send;
pub mod wire;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;

use amlink_am::internal::worker;
use amlink_am::{Rank, Result};
use amlink_engine::buffer::Lease;
use amlink_engine::completion::Completion;
use amlink_engine::profiler::CallSite;
use amlink_engine::progress::wait::Wait;
use amlink_engine::protocol::{Protocol, ProtocolContext};
use amlink_engine::rdma::RemoteKey;
use amlink_engine::record::{Tag, split_words};
use amlink_engine::transfer;
use amlink_engine::transfer::{Buffers, Limits, Piece, RequestId, Transfers};
use amlink_profile::match_queue::Number;
use buffered::AttachedBuffers;
use exposure::Exposure;
use partitioned::PartitionedReceive;
use queues::{Envelope, Matcher, UnexpectedMessage};
use wire::{KIND, Part};

use crate::data::{Data, Held};
use crate::point::route::Route;
use crate::status::Status;

const LIMITS: Limits = Limits { credit_bytes: 512 << 10, eager_bytes: 32 << 10, charge_bytes: 80 };

/// What a send or a receive keeps in its request.
struct RequestData {
    held: Held,
    status: Status,
    /// For a receive that has no match yet: its place among the posted receives.
    posted: Option<Number>,
    /// Its communicator's context, if its request was freed and it still uses the program's buffer.
    orphan_of: Option<u64>,
    /// Its number among the buffered sends, or 0.
    buffered: u64,
}

impl RequestData {
    #[inline(always)]
    fn new(held: Held, status: Status) -> Self {
        Self { held, status, posted: None, orphan_of: None, buffered: 0 }
    }
}

impl transfer::RequestData for RequestData {
    fn contiguous(&mut self) -> Option<&mut Lease> {
        self.held.shape.is_dense().then_some(&mut self.held.lease)
    }
}

/// How far starting a receive got.
pub enum Begun {
    Finished(Status, Held),
    Pending(RequestId),
}

impl Buffers<RequestData> for AttachedBuffers {
    fn read(
        &mut self,
        RequestData { held, .. }: &mut RequestData,
        range: Range<usize>,
        piece: Piece,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<Option<usize>> {
        let loan = cx.open(&mut held.lease)?;
        Ok(match held.shape.is_dense() {
            true => piece.copy(&loan.narrow(range.start, range.len()), cx),
            false => piece.gather(range.len(), |to| held.shape.pack(&loan, range.start, to), cx),
        })
    }

    fn write(
        &mut self,
        RequestData { held, .. }: &mut RequestData,
        at: usize,
        piece: &[u8],
        bypasses_caches: bool,
        cx: &ProtocolContext<'_>,
    ) -> Result<()> {
        match bypasses_caches && held.shape.is_dense() {
            true => cx.open(&mut held.lease).map(|mut loan| loan.stream_in(at, piece)),
            false => held.unpack(cx, at, piece),
        }
    }

    #[inline(always)]
    fn complete(&mut self, request: &mut RequestData, is_cancelled: bool) {
        request.status.cancelled = is_cancelled;
        if request.buffered != 0 {
            self.release(request.buffered);
        }
    }
}

pub struct MatchingEngine {
    pub matcher: Matcher,
    awaited: awaited::Awaited,
    transfers: Transfers<RequestData>,
    pub attached_buffers: AttachedBuffers,
    /// Each partitioned receive, by its own context.
    pub partitioned: BTreeMap<u64, PartitionedReceive>,
    packed: Vec<u8>,
    /// The lock and epoch state of each window, by the window's context.
    pub windows: BTreeMap<u64, Exposure>,
    /// The calls so far that sent and did not wait.
    pub sends: u32,
}

impl MatchingEngine {
    pub fn new(ranks: usize) -> Self {
        let (matcher, awaited, attached_buffers, partitioned, packed, windows) = Default::default();
        Self {
            matcher,
            awaited,
            transfers: Transfers::new(ranks, LIMITS),
            attached_buffers,
            partitioned,
            packed,
            windows,
            sends: 0,
        }
    }

    /// Ends a send or receive that has finished, and gives its data to any `keeper`.
    #[inline(always)]
    pub fn collect(&mut self, id: RequestId, keeper: Option<&Cell<Option<Data<'static>>>>) -> Option<Status> {
        let request = &self.transfers.requests[id];
        let status = request.completion.is_complete().then_some(request.data.status)?;
        match keeper {
            Some(keeper) => keeper.set(self.transfers.requests.remove(id).data.held.end()),
            None => drop(self.transfers.requests.remove(id)),
        }
        Some(status)
    }

    pub fn completion(&mut self, id: RequestId) -> &mut Completion {
        &mut self.transfers.requests[id].completion
    }

    /// Lets a send or receive end by itself. It has a `context` if the program has freed its request.
    pub fn detach(&mut self, id: RequestId, context: Option<u64>) {
        self.transfers.requests[id].data.orphan_of = context;
        self.transfers.detach(id);
    }

    pub fn has_orphans(&self, is_of: impl Fn(u64) -> bool) -> bool {
        self.transfers.requests.iter().any(|(_, request)| request.data.orphan_of.is_some_and(&is_of))
    }

    /// Cancels a send or receive, if it has not been matched. It must still be collected.
    pub fn cancel(&mut self, id: RequestId, cx: &mut ProtocolContext<'_>) -> Result<()> {
        if self.transfers.requests[id].data.posted.is_some_and(|number| self.matcher.unpost(number)) {
            self.transfers.complete(id, true, &mut self.attached_buffers);
        }
        self.transfers.cancel(id, &mut self.attached_buffers, cx)
    }

    /// Makes a request for what an access to a window fetches.
    pub fn expect(&mut self, held: Held, cx: &mut ProtocolContext<'_>) -> RequestId {
        let bytes = held.shape.bytes;
        let id = self.transfers.insert(RequestData::new(held, Status { bytes, ..Status::EMPTY }));
        self.transfers.expect(id, bytes, cx);
        id
    }

    /// Starts to fill such a request by RDMA. True if it did.
    pub fn read(&mut self, id: RequestId, peer: usize, key: RemoteKey, cx: &mut ProtocolContext<'_>) -> bool {
        self.transfers.read(id, peer, key, cx)
    }

    #[inline(never)]
    fn accept_other(
        &mut self,
        tag: Tag,
        sender: usize,
        payload: &[u8],
        cx: &mut ProtocolContext<'_>,
    ) -> Result<()> {
        if tag.part() < transfer::PARTS {
            let remove_rts = |theirs| self.matcher.remove_rts(sender, theirs);
            return self.transfers.accept((tag, sender, payload), &mut self.attached_buffers, remove_rts, cx);
        }
        let ([first], rest) = split_words(payload);
        if tag.part() == Part::Partitions as u8 {
            return self.accept_partitions(first, split_words(rest).0.map(|word| word as usize), cx);
        } else if tag.part() != Part::Rts as u8 {
            return self.accept_for_window(Part::of(tag), sender, first, cx);
        }
        cx.count_handled(1);
        let (envelope, (words, bytes)) = (Envelope::decode(tag, first), split_words(rest));
        let [len, theirs] = words.map(|word| word as usize);
        match self.request_for_awaited(envelope, cx)?.or_else(|| self.matcher.take_posted(envelope)) {
            Some(id) => return self.accept_rts(id, envelope, (len, bytes), (sender, theirs), cx),
            None => self.matcher.push(envelope, sender, len, Some(theirs), bytes),
        }
        Ok(())
    }
}

impl Protocol for MatchingEngine {
    fn kinds() -> Range<u8> {
        KIND..KIND + 1
    }

    fn call_name() -> &'static str {
        "an MPI call"
    }

    fn record_name(&self, _: Tag) -> (Option<u32>, &'static str) {
        (None, "(MPI)")
    }

    #[inline(always)]
    fn accept(
        &mut self,
        tag: Tag,
        sender: usize,
        payload: &[u8],
        cx: &mut ProtocolContext<'_>,
    ) -> Result<()> {
        if tag.part() != Part::Eager as u8 {
            return self.accept_other(tag, sender, payload, cx);
        }
        cx.count_handled(1);
        let ([word], bytes) = split_words(payload);
        let (envelope, len) = (Envelope::decode(tag, word), bytes.len());
        if self.deliver_to_awaited(envelope, bytes, cx)? {
            return self.transfers.refund(sender, len, cx);
        }
        let Some(id) = self.matcher.take_posted(envelope) else {
            self.matcher.push(envelope, sender, len, None, bytes);
            return Ok(());
        };
        let RequestData { held, status, .. } = &mut self.transfers.requests[id].data;
        *status = envelope.status(len, held.shape.bytes);
        held.unpack(cx, 0, &bytes[..status.bytes])?;
        self.transfers.complete(id, false, &mut self.attached_buffers);
        self.transfers.refund(sender, len, cx)
    }

    fn advance(&mut self, cx: &mut ProtocolContext<'_>) -> Result<bool> {
        self.transfers.advance(&mut self.attached_buffers, cx)
    }

    fn lose(&mut self, peer: usize, _: &Result<(), String>, _: &mut ProtocolContext<'_>) {
        self.transfers.lose(peer, &mut self.attached_buffers);
    }

    fn is_sending_to(&self, peer: usize) -> bool {
        self.transfers.is_sending_to(peer)
    }

    fn remark(&self) -> Option<String> {
        let UnexpectedMessage { sender, envelope, .. } = self.matcher.first_unexpected()?;
        Some(format!(", and has not received a message from rank {sender} with tag {}", envelope.tag))
    }
}

/// What each peer may make a rank keep, in a job of this size.
pub fn credit_bytes(ranks: usize) -> usize {
    LIMITS.credit(ranks)
}

/// A poll for an MPI call. True if there was anything to do.
#[inline]
pub fn poll(rank: &Rank) -> Result<bool> {
    worker(rank).poll(MatchingEngine::call_name())
}

/// Waits until `look` gives a value. It is tried again whenever the step has done work. `peer` is the rank that has to act.
#[inline(always)]
pub fn wait<T>(
    rank: &Rank,
    what: &'static str,
    peer: Option<usize>,
    at: CallSite,
    mut look: impl FnMut(&mut MatchingEngine, &mut ProtocolContext<'_>) -> Option<T>,
) -> Result<T> {
    worker(rank).wait_on_engine(Wait { peer, at, ..Wait::new(what) }, |engine| {
        engine.open().map(|(matching, mut cx)| look(matching, &mut cx))
    })
}

/// The same for a send or a receive, which a report of a deadlock then describes.
#[inline(always)]
pub fn wait_on_route<T>(
    rank: &Rank,
    route: &Route,
    at: CallSite,
    mut look: impl FnMut(&mut MatchingEngine) -> Option<T>,
) -> Result<T> {
    worker(rank).wait_with_detail(
        Wait { at, ..route.wait() },
        || route.detail(),
        |engine| Ok(look(engine.open()?.0)),
    )
}
