//! The sending side of the post office.

use amlink_am::Result;
use amlink_engine::buffer::{Loan, Scope};
use amlink_engine::protocol::ProtocolContext;

use super::matching::Envelope;
use super::wire::Part;
use super::{Office, Slot};
use crate::data::{Data, Held};
use crate::status::Status;

impl Office {
    /// Sends a whole message now, if it is short and there is credit.
    #[inline(always)]
    pub fn send_run_eagerly(
        &mut self,
        to: usize,
        envelope: Envelope,
        run: &Loan<'_>,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<bool> {
        if !self.transfers.spend(to, run.len()) {
            return Ok(false);
        }

        cx.send(to, Part::Eager.label(envelope.tag), &[envelope.origin], run).map(|()| true)
    }

    /// The same for data of any shape.
    #[inline]
    pub fn send_eagerly(
        &mut self,
        to: usize,
        envelope: Envelope,
        data: &Data<'_>,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<bool> {
        if data.shape.is_dense() {
            return self.send_run_eagerly(to, envelope, &data.loan, cx);
        } else if !self.transfers.spend(to, data.bytes()) {
            return Ok(false);
        }
        self.packed.resize(data.bytes(), 0);
        data.pack(0, &mut self.packed);
        cx.send(to, Part::Eager.label(envelope.tag), &[envelope.origin], &Loan::of(&self.packed))
            .map(|()| true)
    }

    /// Starts a send that finishes only once it has been matched, and returns its slot.
    pub fn offer(
        &mut self,
        to: usize,
        envelope: Envelope,
        held: Held,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<usize> {
        let (len, slot) = (held.shape.bytes, Slot::new(held, Status::EMPTY));
        self.transfers.send_rts(to, (Part::Offer.label(envelope.tag), &[envelope.origin]), slot, len, cx)
    }

    /// Makes a send take some of the room for buffered ones, until it ends by itself.
    pub fn buffer(&mut self, slot: usize, charge: usize) {
        self.room.used += charge;
        self.transfers.requests[slot].data.buffered = charge;
        self.transfers.detach(slot);
    }

    /// Makes a send go on from a copy of its data, and end by itself.
    pub fn detach_from_buffer(&mut self, slot: usize, cx: &mut ProtocolContext<'_>) -> crate::Result<()> {
        let request = &mut self.transfers.requests[slot];
        if !request.completion.is_complete() {
            let held = &mut request.data.held;
            *held = Data::new(cx.open(&mut held.lease)?, held.shape.clone())
                .copied()?
                .hold(&Scope::forever(), cx);
        }
        self.transfers.detach(slot);
        Ok(())
    }
}
