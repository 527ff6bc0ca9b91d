//! The receiving side of the matching engine.

use amlink_am::Result;
use amlink_engine::protocol::ProtocolContext;

use super::queues::{Envelope, UnexpectedMessage};
use super::{Begun, MatchingEngine, RequestData};
use crate::data::Held;
use crate::status::Status;

impl MatchingEngine {
    #[inline(always)]
    pub fn receive(&mut self, pattern: Envelope, held: Held, cx: &mut ProtocolContext<'_>) -> Result<Begun> {
        if let Some(unexpected) = self.matcher.take_unexpected(pattern) {
            return self.claim(unexpected, held, cx);
        }
        let number = self.matcher.post(pattern, self.transfers.requests.vacant_key());
        Ok(Begun::Pending(
            self.transfers
                .insert(RequestData { posted: Some(number), ..RequestData::new(held, Status::EMPTY) }),
        ))
    }

    /// Receives a message that has been taken from the unexpected queue.
    #[inline(always)]
    pub fn claim(
        &mut self,
        unexpected: UnexpectedMessage,
        mut held: Held,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<Begun> {
        let UnexpectedMessage { envelope, sender, len, rts, .. } = unexpected;
        if let Some(theirs) = rts {
            let request = self.transfers.insert(RequestData::new(held, Status::EMPTY));
            return self
                .accept_rts(request, envelope, (len, unexpected.bytes()), (sender, theirs), cx)
                .map(|()| Begun::Pending(request));
        }
        let status = envelope.status(len, held.shape.bytes);
        held.unpack(cx, 0, &unexpected.bytes()[..status.bytes])?;
        self.transfers.refund(sender, len, cx).map(|()| Begun::Finished(status, held))
    }

    /// Matches a receive with an RTS for `len` bytes. If those came with it, the CTS asks for none.
    pub(super) fn accept_rts(
        &mut self,
        request: usize,
        envelope: Envelope,
        (len, bytes): (usize, &[u8]),
        (sender, theirs): (usize, usize),
        cx: &mut ProtocolContext<'_>,
    ) -> Result<()> {
        let RequestData { held, status, .. } = &mut self.transfers.requests[request].data;
        *status = envelope.status(len, held.shape.bytes);
        let wanted = status.bytes;
        if bytes.is_empty() {
            return self.transfers.send_cts(request, (sender, theirs), wanted, cx);
        }
        held.unpack(cx, 0, &bytes[..wanted])?;
        self.transfers.send_cts(request, (sender, theirs), 0, cx)?;
        self.transfers.refund(sender, len, cx)
    }
}
