//! The one receive that the program is blocked in, when no other is posted. It needs neither a request nor a search.

use amlink_am::Result;
use amlink_engine::buffer::{Lease, Loan, Scope};
use amlink_engine::protocol::ProtocolContext;

use super::queues::{Envelope, UnexpectedMessage};
use super::{Begun, MatchingEngine, RequestData};
use crate::data::{Data, Held};
use crate::datatype::shape::Shape;
use crate::status::Status;

/// How far a blocking receive has got. Its status travels apart, so that this fits in registers.
#[derive(Clone, Copy)]
pub enum ReceiveState {
    /// The receive has ended. The number counts the receives so far that found their message waiting.
    Received(usize),
    /// The receive is posted. The number counts the waits in a row that no send came between.
    Awaited(usize),
    Pending(usize),
}

#[derive(Default)]
pub struct Awaited {
    /// The receive's pattern and buffer are here until it is matched. Its outcome is then here until that is taken.
    receive: Option<(Envelope, Lease)>,
    outcome: Option<ReceiveState>,
    /// The envelope and length of the message that it got.
    message: Option<(Envelope, usize)>,
    found: usize,
    /// The records sent by the time of the last wait, and the waits in a row that saw that number.
    sent: u64,
    waits: usize,
}

impl MatchingEngine {
    /// Starts a receive, and sets `status` if that ends it.
    #[inline(always)]
    pub fn receive_run<'e>(
        &mut self,
        pattern: Envelope,
        mut run: Loan<'e>,
        scope: &Scope<'e>,
        status: &mut Status,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<ReceiveState> {
        let awaited = &mut self.awaited;
        match self.matcher.first_unexpected() {
            Some(unexpected @ &UnexpectedMessage { envelope, sender, len, rts: None, .. })
                if pattern.takes(envelope) =>
            {
                *status = envelope.status(len, run.len());
                run.copy_in(0, &unexpected.bytes()[..status.bytes]);
                self.matcher.drop_first_unexpected();
                awaited.found += 1;
                self.transfers.refund(sender, len, cx).map(|()| ReceiveState::Received(self.awaited.found))
            }
            None if self.matcher.has_none_posted()
                && awaited.receive.is_none()
                && awaited.outcome.is_none() =>
            {
                awaited.receive = Some((pattern, cx.lease(scope, run)));
                awaited.waits =
                    if awaited.sent == cx.outbox.counters.messages() { awaited.waits + 1 } else { 0 };
                awaited.sent = cx.outbox.counters.messages();
                Ok(ReceiveState::Awaited(awaited.waits))
            }
            _ => {
                awaited.found += 1;
                Ok(match self.receive_slowly(pattern, Data::dense(run).hold(scope, cx), cx)? {
                    Begun::Finished(ended, _) => {
                        *status = ended;
                        ReceiveState::Received(self.awaited.found)
                    }
                    Begun::Pending(request) => ReceiveState::Pending(request),
                })
            }
        }
    }

    #[inline(never)]
    fn receive_slowly(
        &mut self,
        pattern: Envelope,
        held: Held,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<Begun> {
        self.receive(pattern, held, cx)
    }

    /// Takes the outcome of the blocking receive, once it has one. Its buffer had `room` bytes.
    #[inline(always)]
    pub fn take_awaited(&mut self, room: usize, status: &mut Status) -> Option<ReceiveState> {
        let outcome = self.awaited.outcome?;
        self.awaited.outcome = None;
        self.awaited.message.inspect(|&(envelope, len)| *status = envelope.status(len, room));
        Some(outcome)
    }

    /// Gives the blocking receive a whole message, if that matches its pattern.
    #[inline(always)]
    pub(super) fn deliver_to_awaited(
        &mut self,
        envelope: Envelope,
        bytes: &[u8],
        cx: &ProtocolContext<'_>,
    ) -> Result<bool> {
        let Some((_, lease)) = self.awaited.receive.as_mut().filter(|(pattern, _)| pattern.takes(envelope))
        else {
            return Ok(false);
        };
        let mut run = cx.open(lease)?;
        run.copy_in(0, &bytes[..bytes.len().min(run.len())]);
        drop(run);
        self.awaited.receive = None;
        (self.awaited.outcome, self.awaited.message) =
            (Some(ReceiveState::Received(0)), Some((envelope, bytes.len())));
        Ok(true)
    }

    /// Makes a request for the blocking receive, if an RTS with this envelope matches its pattern.
    pub(super) fn request_for_awaited(
        &mut self,
        envelope: Envelope,
        cx: &ProtocolContext<'_>,
    ) -> Result<Option<usize>> {
        let Some((_, mut lease)) = self.awaited.receive.take_if(|(pattern, _)| pattern.takes(envelope))
        else {
            return Ok(None);
        };
        let shape = Shape::dense(cx.open(&mut lease)?.len());
        let request = self.transfers.insert(RequestData::new(Held { lease, shape }, Status::EMPTY));
        self.awaited.outcome = Some(ReceiveState::Pending(request));
        Ok(Some(request))
    }
}
