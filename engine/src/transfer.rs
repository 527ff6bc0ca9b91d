//! Eager and rendezvous transfers, for any protocol that matches sends with receives.
//!
//! A short message that its sender has credit for is *eager*: it travels at once, and the receiver keeps it as an unexpected
//! message if no receive takes it. Any other message goes by *rendezvous*: only a request to send (RTS) travels, the matching
//! receive answers with a clear to send (CTS), and then the data follows in pieces. So what a rank keeps is bounded by the
//! credit and by the requests that its peers have pending, and no message waits behind one that nobody wants yet.
//!
//! Between nodes, a CTS for long data may carry the key of the receiver's buffer. The sender then writes the data there by RDMA, if it
//! can, and says when that is done.
//!
//! The protocol does the matching, so it gives eager messages and RTS records their tags and their first words. The other
//! records have the protocol's first kind and a part below [`PARTS`], and it passes those to [`Transfers::accept`].

mod by_rdma;
mod credit;

use std::collections::VecDeque;
use std::ops::Range;

use credit::Credit;
pub use credit::Limits;
use slab::Slab;

use crate::buffer::{Lease, Loan};
use crate::completion::Completion;
use crate::protocol::ProtocolContext;
use crate::rdma::ClaimId;
use crate::record::{Tag, split_words};
use crate::{Result, rdma};

/// The payload is the credit that is returned.
const CREDIT: u8 = 0;
/// The payload is the sender's request, the receiver's, the bytes that the receiver wants, and perhaps a key.
const CTS: u8 = 1;
/// The payload is the receiver's request, and then the next piece of its data.
const DATA: u8 = 2;
/// The payload is the sender's request, whose RTS it wants back.
const CANCEL: u8 = 3;
/// The answer to a cancellation, with the same payload: the RTS was still unmatched, and is now gone.
const CANCELLED: u8 = 4;
/// RDMA has moved all the data of the request that the label names. There is no payload.
const MOVED: u8 = 5;
/// The first part that is the protocol's own.
pub const PARTS: u8 = 6;

/// The pieces for each peer in one step.
const PIECES: usize = 2;

/// Names a send or a receive at its own rank.
pub type RequestId = usize;

/// What a protocol keeps in each of its requests.
pub trait RequestData {
    /// The data, if it is one run of bytes. While the network has it, an empty lease is in its place.
    fn contiguous(&mut self) -> Option<&mut Lease>;
}

/// What a protocol does with the data of its requests. `T` is what it keeps in each.
pub trait Buffers<T> {
    /// Sends as much of a range of the data as can go now, and returns how much that was.
    fn read(
        &mut self,
        data: &mut T,
        range: Range<usize>,
        piece: Piece,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<Option<usize>>;

    /// Takes the piece that starts at byte `at`. If it is one of very many, it `bypasses_caches` if it can.
    fn write(
        &mut self,
        data: &mut T,
        at: usize,
        piece: &[u8],
        bypasses_caches: bool,
        cx: &ProtocolContext<'_>,
    ) -> Result<()>;

    /// Learns that a request has ended.
    fn complete(&mut self, data: &mut T, is_cancelled: bool);
}

/// Where the next piece of a transfer goes. If there is no room for it, the step runs again when there may be.
pub struct Piece {
    to: usize,
    request: [u64; 1],
}

impl Piece {
    pub fn copy(self, from: &Loan<'_>, cx: &mut ProtocolContext<'_>) -> Option<usize> {
        cx.outbox.push_piece(self.to, data_tag(cx.kind), &self.request, from.bytes(0, from.len()))
    }

    /// For `len` bytes that `fill` gathers, from their start.
    pub fn gather(
        self,
        len: usize,
        fill: impl FnMut(&mut [u8]),
        cx: &mut ProtocolContext<'_>,
    ) -> Option<usize> {
        cx.outbox.fill_piece(self.to, data_tag(cx.kind), &self.request, len, fill)
    }
}

/// The tag of the pieces for a protocol's receives. Each piece starts with the receiver's request.
#[inline]
pub fn data_tag(kind: u8) -> Tag {
    Tag::of_part(kind, DATA, 0)
}

#[derive(Clone, Copy)]
enum Stage {
    /// The request is a receive that has no match yet, or it has ended.
    Idle,
    AwaitingCts {
        to: usize,
        is_cancelling: bool,
    },
    Sending {
        to: usize,
        theirs: RequestId,
        done: usize,
        len: usize,
    },
    /// The data of a send is going by RDMA.
    Writing {
        to: usize,
        theirs: RequestId,
        claim: ClaimId,
    },
    /// It has a claim while its data may come by RDMA.
    Receiving {
        done: usize,
        len: usize,
        claim: Option<ClaimId>,
    },
}

pub struct Request<T> {
    pub data: T,
    pub completion: Completion,
    stage: Stage,
}

/// One protocol's transfers at one rank.
pub struct Transfers<T> {
    pub requests: Slab<Request<T>>,
    credit: Credit,
    /// For each peer that data is going to, the sends that have had their CTS, in order.
    outgoing: Vec<(usize, VecDeque<RequestId>)>,
    /// Queues that have been emptied, which saves their allocation.
    spare: Vec<VecDeque<RequestId>>,
}

impl<T: RequestData> Transfers<T> {
    pub fn new(ranks: usize, limits: Limits) -> Self {
        Self {
            requests: Slab::new(),
            credit: Credit::new(ranks, limits),
            outgoing: Vec::new(),
            spare: Vec::new(),
        }
    }

    /// Spends the credit for an eager message, if there is enough. The caller then sends the message as one record.
    #[inline(always)]
    pub fn spend(&mut self, to: usize, len: usize) -> bool {
        self.credit.spend(to, len)
    }

    /// Returns the credit for an eager message that has been received.
    #[inline(always)]
    pub fn refund(&mut self, sender: usize, len: usize, cx: &mut ProtocolContext<'_>) -> Result<()> {
        self.credit
            .refund(sender, len)
            .map_or(Ok(()), |due| cx.signal(sender, Tag::of_part(cx.kind, CREDIT, 0), &[due as u64]))
    }

    /// Makes a request for a receive.
    #[inline(always)]
    pub fn insert(&mut self, data: T) -> RequestId {
        self.requests.insert(Request { data, completion: Completion::default(), stage: Stage::Idle })
    }

    /// Makes the request of a send by rendezvous. The caller sends the RTS, which names that request.
    #[inline]
    pub fn await_cts(&mut self, to: usize, data: T) -> RequestId {
        let stage = Stage::AwaitingCts { to, is_cancelling: false };
        self.requests.insert(Request { data, completion: Completion::default(), stage })
    }

    /// Readies a receive for `len` bytes that a peer has been asked for. If that is none, the receive ends at once, and
    /// [`Buffers::complete`] is not called.
    pub fn expect(&mut self, id: RequestId, len: usize, cx: &mut ProtocolContext<'_>) {
        let request = &mut self.requests[id];
        request.stage = Stage::Receiving { done: 0, len, claim: None };
        cx.state.incoming_bytes += len;
        if len == 0 && request.completion.complete() {
            self.requests.remove(id);
        }
    }

    /// Matches a receive with the RTS of a sender's request, and asks for its first `len` bytes.
    pub fn send_cts(
        &mut self,
        id: RequestId,
        (sender, theirs): (usize, RequestId),
        len: usize,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<()> {
        self.expect(id, len, cx);
        let key = rdma::is_usable(&cx.outbox.job, sender, len).then(|| self.register(id, cx)).flatten();
        let [address, name] = key.map_or([0; 2], bytemuck::cast);
        let words = [theirs as u64, id as u64, len as u64, address, name];
        cx.signal(sender, Tag::of_part(cx.kind, CTS, 0), &words[..if key.is_some() { 5 } else { 3 }])
    }

    #[inline(always)]
    pub fn complete(&mut self, id: RequestId, is_cancelled: bool, buffers: &mut impl Buffers<T>) {
        let request = &mut self.requests[id];
        request.stage = Stage::Idle;
        buffers.complete(&mut request.data, is_cancelled);
        if request.completion.complete() {
            self.requests.remove(id);
        }
    }

    /// Lets a request end by itself.
    pub fn detach(&mut self, id: RequestId) {
        if self.requests[id].completion.detach() {
            self.requests.remove(id);
        }
    }

    /// Asks for a send's RTS back. The send then ends as cancelled, unless the RTS has been matched.
    pub fn cancel(
        &mut self,
        id: RequestId,
        buffers: &mut impl Buffers<T>,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<()> {
        let Stage::AwaitingCts { to, is_cancelling: is_cancelling @ false } = &mut self.requests[id].stage
        else {
            return Ok(());
        };
        *is_cancelling = true;
        let to = *to;
        if cx.outbox.has_forgotten(to) {
            self.complete(id, true, buffers);
        }
        cx.signal(to, Tag::of_part(cx.kind, CANCEL, 0), &[id as u64])
    }

    /// For [`crate::protocol::Protocol::lose`]. The peer will answer no cancellation.
    pub fn lose(&mut self, peer: usize, buffers: &mut impl Buffers<T>) {
        let is_cancelling = |request: &Request<T>| matches!(request.stage, Stage::AwaitingCts { to, is_cancelling: true } if to == peer);
        let ids = Vec::from_iter(
            self.requests.iter().filter(|(_, request)| is_cancelling(request)).map(|(id, _)| id),
        );
        ids.into_iter().for_each(|id| self.complete(id, true, buffers));
    }

    /// For [`crate::protocol::Protocol::is_sending_to`].
    pub fn is_sending_to(&self, peer: usize) -> bool {
        let goes_there =
            |stage| matches!(stage, Stage::AwaitingCts { to, .. } | Stage::Sending { to, .. } if to == peer);
        self.requests.iter().any(|(_, request)| goes_there(request.stage))
    }

    /// Takes a record whose part is below [`PARTS`]. `remove_rts` removes the unexpected RTS of one of the sender's requests,
    /// if it is there, and returns the length of the eager data that came with it.
    pub fn accept(
        &mut self,
        (tag, sender, payload): (Tag, usize, &[u8]),
        buffers: &mut impl Buffers<T>,
        remove_rts: impl FnOnce(RequestId) -> Option<usize>,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<()> {
        if tag.part() == MOVED {
            return self.end_rdma(tag.low() as RequestId, buffers, cx);
        }
        let ([first], rest) = split_words(payload);
        let id = first as usize;
        match tag.part() {
            CREDIT => self.credit.regain(sender, first as usize),
            CTS => match split_words(rest).0.map(|word| word as usize) {
                [_, 0] => self.complete(id, false, buffers),
                [theirs, len] if self.write(id, (sender, theirs), len, &rest[16..], cx) => {}
                [theirs, len] => {
                    self.requests[id].stage = Stage::Sending { to: sender, theirs, done: 0, len };
                    let place = self.outgoing.iter().position(|(to, _)| *to == sender).unwrap_or_else(|| {
                        self.outgoing.push((sender, self.spare.pop().unwrap_or_default()));
                        self.outgoing.len() - 1
                    });
                    self.outgoing[place].1.push_back(id);
                    cx.schedule();
                }
            },
            DATA => return self.land(id, rest, buffers, cx),
            CANCEL => {
                let Some(eager_bytes) = remove_rts(id) else { return Ok(()) };
                if eager_bytes > 0 {
                    self.refund(sender, eager_bytes, cx)?;
                }
                return cx.signal(sender, Tag::of_part(cx.kind, CANCELLED, 0), &[first]);
            }
            _ => self.complete(id, true, buffers),
        }
        Ok(())
    }

    fn land(
        &mut self,
        id: RequestId,
        piece: &[u8],
        buffers: &mut impl Buffers<T>,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<()> {
        /// This much data would only push other data out of the caches.
        const UNCACHED_BYTES: usize = 16 << 20;
        let Request { data, stage: Stage::Receiving { done, len, claim }, .. } = &mut self.requests[id]
        else {
            unreachable!("data comes only when it has been asked for")
        };
        // A sender that sends pieces does not use the key.
        by_rdma::take_back(claim.take(), data, cx);
        buffers.write(data, *done, piece, cx.state.incoming_bytes >= UNCACHED_BYTES, cx)?;
        *done += piece.len();
        if done == len {
            cx.state.incoming_bytes -= *len;
            self.complete(id, false, buffers);
        }
        Ok(())
    }

    /// For [`crate::protocol::Protocol::advance`]. Sends a few pieces to each peer.
    pub fn advance(&mut self, buffers: &mut impl Buffers<T>, cx: &mut ProtocolContext<'_>) -> Result<bool> {
        if self.outgoing.is_empty() {
            return Ok(false);
        }
        let mut moved = false;
        for place in 0..self.outgoing.len() {
            for _ in 0..PIECES {
                let Some(&id) = self.outgoing[place].1.front() else { break };
                let Request { data, stage: Stage::Sending { to, theirs, done, len }, .. } =
                    &mut self.requests[id]
                else {
                    unreachable!("it has had its CTS")
                };
                let piece = Piece { to: *to, request: [*theirs as u64] };
                let Some(sent) = buffers.read(data, *done..*len, piece, cx)? else { break };
                (*done, moved) = (*done + sent, true);
                if done == len {
                    cx.outbox.counters.sent(*len);
                    self.outgoing[place].1.pop_front();
                    self.complete(id, false, buffers);
                }
            }
        }
        self.spare
            .extend(self.outgoing.extract_if(.., |(_, sends)| sends.is_empty()).map(|(_, sends)| sends));
        if !self.outgoing.is_empty() {
            cx.schedule();
        }
        Ok(moved)
    }
}
