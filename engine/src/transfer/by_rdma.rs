//! The transfers whose data goes by RDMA. Each step may be refused, and the data then goes in pieces.

use amlink_nic::net::rdma::{Direction, RemoteKey};

use super::{Buffers, MOVED, Request, RequestData, RequestId, Stage, Transfers};
use crate::Result;
use crate::protocol::ProtocolContext;
use crate::rdma::{Access, ClaimId};
use crate::record::Tag;

/// Ends a request's claim, if it has one, and gives it its lease back.
#[inline(always)]
pub(super) fn take_back(claim: Option<ClaimId>, data: &mut impl RequestData, cx: &mut ProtocolContext<'_>) {
    if let Some(claim) = claim {
        *data.contiguous().expect("it was lent") = cx.state.claims.end(claim, &cx.outbox.job);
    }
}

fn moved(id: RequestId, cx: &ProtocolContext<'_>) -> Tag {
    Tag::of_part(cx.kind, MOVED, id as u64)
}

impl<T: RequestData> Transfers<T> {
    /// Lets a peer write a receive's data.
    #[inline(never)]
    pub(super) fn register(&mut self, id: RequestId, cx: &mut ProtocolContext<'_>) -> Option<RemoteKey> {
        let Request { data, stage: Stage::Receiving { len, claim, .. }, .. } = &mut self.requests[id] else {
            unreachable!("it expects data")
        };
        let (new, key) =
            cx.state.claims.register(data.contiguous()?, *len, &cx.state.scopes, &cx.outbox.job)?;
        *claim = Some(new);
        Some(key)
    }

    /// Starts to write a send's data, if its CTS has ended in a `key`. True if it did.
    #[inline]
    pub(super) fn write(
        &mut self,
        id: RequestId,
        (to, theirs): (usize, RequestId),
        len: usize,
        key: &[u8],
        cx: &mut ProtocolContext<'_>,
    ) -> bool {
        let (Ok(remote), request) = (bytemuck::try_pod_read_unaligned(key), &mut self.requests[id]) else {
            return false;
        };
        let access = Access { peer: to, direction: Direction::Write, remote, len, tag: moved(id, cx) };
        let Some(claim) = request.data.contiguous().and_then(|lease| cx.start_rdma(lease, access)) else {
            return false;
        };
        cx.outbox.counters.sent(len);
        request.stage = Stage::Writing { to, theirs, claim };
        true
    }

    /// Starts to fill a receive that [`Self::expect`]s its data, from a peer's memory. True if it did.
    pub fn read(
        &mut self,
        id: RequestId,
        peer: usize,
        remote: RemoteKey,
        cx: &mut ProtocolContext<'_>,
    ) -> bool {
        let Request { data, stage: Stage::Receiving { len, claim, .. }, .. } = &mut self.requests[id] else {
            unreachable!("it expects data")
        };
        let access = Access { peer, direction: Direction::Read, remote, len: *len, tag: moved(id, cx) };
        *claim = data.contiguous().and_then(|lease| cx.start_rdma(lease, access));
        claim.is_some()
    }

    /// Whether the network is reading a send's data.
    pub fn is_being_written(&self, id: RequestId) -> bool {
        matches!(self.requests[id].stage, Stage::Writing { .. })
    }

    #[inline(never)]
    pub(super) fn end_rdma(
        &mut self,
        id: RequestId,
        buffers: &mut impl Buffers<T>,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<()> {
        let request = &mut self.requests[id];
        match request.stage {
            Stage::Writing { to, theirs, claim } => {
                take_back(Some(claim), &mut request.data, cx);
                cx.signal(to, moved(theirs, cx), &[])?;
            }
            Stage::Receiving { len, claim, .. } => {
                take_back(claim, &mut request.data, cx);
                cx.state.incoming_bytes -= len;
            }
            _ => unreachable!("only those use RDMA"),
        }
        self.complete(id, false, buffers);
        Ok(())
    }
}
