//! The receiving side of the post office.

use amlink_am::Result;
use amlink_engine::protocol::ProtocolContext;

use super::matching::{Arrival, Envelope};
use super::{Begun, Office, Slot};
use crate::data::Held;
use crate::status::Status;

impl Office {
    #[inline(always)]
    pub fn receive(&mut self, pattern: Envelope, held: Held, cx: &mut ProtocolContext<'_>) -> Result<Begun> {
        if let Some(arrival) = self.matcher.take_kept(pattern) {
            return self.claim(arrival, held, cx);
        }
        let number = self.matcher.post(pattern, self.transfers.requests.vacant_key());
        Ok(Begun::Pending(
            self.transfers.insert(Slot { posted: Some(number), ..Slot::new(held, Status::EMPTY) }),
        ))
    }

    /// Receives a message that has been taken from those kept.
    #[inline(always)]
    pub fn claim(&mut self, arrival: Arrival, mut held: Held, cx: &mut ProtocolContext<'_>) -> Result<Begun> {
        let Arrival { envelope, sender, len, offer, .. } = arrival;
        if let Some(theirs) = offer {
            let slot = self.transfers.insert(Slot::new(held, Status::EMPTY));
            return self
                .accept_offer(slot, envelope, len, (sender, theirs), cx)
                .map(|()| Begun::Pending(slot));
        }
        let status = envelope.status(len, held.shape.bytes);
        held.unpack(cx, 0, &arrival.bytes()[..status.bytes])?;
        self.transfers.refund(sender, len, cx).map(|()| Begun::Finished(status, held))
    }

    pub(super) fn accept_offer(
        &mut self,
        slot: usize,
        envelope: Envelope,
        len: usize,
        (sender, theirs): (usize, usize),
        cx: &mut ProtocolContext<'_>,
    ) -> Result<()> {
        let Slot { held, status, .. } = &mut self.transfers.requests[slot].data;
        *status = envelope.status(len, held.shape.bytes);
        let wanted = status.bytes;
        self.transfers.send_cts(slot, (sender, theirs), wanted, cx)
    }
}
