//! The sending side of the matching engine.

use amlink_am::Result;
use amlink_engine::buffer::{Loan, Scope};
use amlink_engine::protocol::ProtocolContext;

use super::queues::Envelope;
use super::wire::Part;
use super::{MatchingEngine, RequestData};
use crate::data::Data;
use crate::point::route::Route;
use crate::status::Status;

impl MatchingEngine {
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

        let (tag, word) = envelope.encode(Part::Eager);
        cx.send(to, tag, &word, run).map(|()| true)
    }

    /// Sends a whole message of any shape now, if it is short and there is credit.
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
        let (tag, word) = envelope.encode(Part::Eager);
        cx.send(to, tag, &word, &Loan::of(&self.packed)).map(|()| true)
    }

    /// Starts a send that finishes only once it has been matched, and returns its request. Data that could have gone eagerly
    /// goes with the RTS.
    pub fn send_rts<'e>(
        &mut self,
        to: usize,
        envelope: Envelope,
        data: Data<'e>,
        scope: &Scope<'e>,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<usize> {
        let (len, (tag, [word])) = (data.bytes(), envelope.encode(Part::Rts));
        let head = [word, len as u64, self.transfers.requests.vacant_key() as u64];
        if len > 0 && data.shape.is_dense() && self.transfers.spend(to, len) {
            cx.send(to, tag, &head, &data.loan)?;
        } else {
            cx.signal(to, tag, &head)?;
        }
        Ok(self.transfers.await_cts(to, RequestData::new(data.hold(scope, cx), Status::EMPTY)))
    }

    /// Makes a send take some of an attached buffer, until it ends by itself.
    pub fn buffer(&mut self, request: usize, route: &Route, charge: usize) {
        self.transfers.requests[request].data.buffered = self.attached_buffers.charge(route, charge);
        self.transfers.detach(request);
    }

    /// Makes a send go on from a copy of its data, and end by itself. False if the network is already reading the data.
    pub fn detach_from_buffer(
        &mut self,
        request: usize,
        cx: &mut ProtocolContext<'_>,
    ) -> crate::Result<bool> {
        if self.transfers.is_being_written(request) {
            return Ok(false);
        }
        let send = &mut self.transfers.requests[request];
        if !send.completion.is_complete() {
            let held = &mut send.data.held;
            *held = Data::new(cx.open(&mut held.lease)?, held.shape.clone())
                .copied()?
                .hold(&Scope::forever(), cx);
        }
        self.transfers.detach(request);
        Ok(true)
    }
}
