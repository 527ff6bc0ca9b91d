//! What a layer can do while it has the engine.

use super::loan::Loan;
use super::scope::{FOREVER, Lease, Name};
use crate::progress::outbox::Outbox;
use crate::progress::record::{Payload, Tag};
use crate::team::exchange::Exchange;
use crate::{Error, ErrorKind, Result};

/// What the engine keeps for its layer.
#[derive(Default)]
pub(crate) struct Tenancy {
    /// The scopes that have leases, and have not ended.
    pub scopes: Vec<Name>,
    /// The layer's type.
    pub(super) kind: Option<std::any::TypeId>,
    /// The layer has something to send.
    pub is_busy: bool,
    /// The program's messages that the layer has taken in.
    pub handled: u64,
}

/// A layer's way to other ranks and to its leases. One exists only under the engine's lock.
///
/// A record has a label of 44 bits and some words in front of its data.
pub struct Port<'p> {
    pub(crate) outbox: &'p mut Outbox,
    pub(super) tenancy: &'p mut Tenancy,
    pub(crate) exchange: &'p mut Exchange,
    /// The program is about to wait for what it has sent, so the co-processor need not be woken for it.
    pub is_attended: bool,
}

impl<'p> Port<'p> {
    #[inline(always)]
    pub(crate) fn new(outbox: &'p mut Outbox, tenancy: &'p mut Tenancy, exchange: &'p mut Exchange) -> Self {
        Self { outbox, tenancy, exchange, is_attended: false }
    }

    /// The loan in a lease, unless its scope has ended.
    #[inline(always)]
    pub fn open<'a>(&self, lease: &'a mut Lease) -> Result<Loan<'a>>
    where
        'p: 'a,
    {
        if lease.scope == FOREVER || self.tenancy.scopes.contains(&lease.scope) {
            return Ok(lease.loan.reborrow());
        }
        Err(Error::new(ErrorKind::Stale, "a request was leaked, and outlived the scope of its buffer"))
    }

    /// Sends a record with all of a loan, which is copied if it has to wait.
    #[inline(always)]
    pub fn send(&mut self, to: usize, label: u64, head: &[u64], body: &Loan<'_>) -> Result<()> {
        let payload = Payload { head: bytemuck::cast_slice(head), body: body.bytes(0, body.len()) };
        self.outbox.send(to, Tag::labelled(label), payload)
    }

    /// Sends a record with no data.
    #[inline]
    pub fn signal(&mut self, to: usize, label: u64, words: &[u64]) -> Result<()> {
        self.outbox.send(to, Tag::labelled(label), Payload::words(words))
    }

    /// Sends a record with as much of `body` as can go now, and returns how much that was. If none can, the step runs
    /// again when there may be room.
    pub fn send_piece(&mut self, to: usize, label: u64, head: &[u64], body: &Loan<'_>) -> Option<usize> {
        let sent = self.outbox.push_piece(to, Tag::labelled(label), head, body.bytes(0, body.len()))?;
        self.outbox.tally.sent(sent);
        Some(sent)
    }

    /// [`Port::send_piece`] for `len` bytes that `fill` gathers, from their start.
    pub fn gather_piece(
        &mut self,
        to: usize,
        label: u64,
        head: &[u64],
        len: usize,
        fill: impl FnMut(&mut [u8]),
    ) -> Option<usize> {
        let sent = self.outbox.fill_piece(to, Tag::labelled(label), head, len, fill)?;
        self.outbox.tally.sent(sent);
        Some(sent)
    }

    /// Counts a record that carried or announced one of the program's messages.
    #[inline(always)]
    pub fn count_message(&mut self) {
        self.tenancy.handled += 1;
    }

    /// Says whether the step is to call [`super::Layer::advance`].
    #[inline]
    pub fn set_busy(&mut self, busy: bool) {
        self.tenancy.is_busy = busy;
    }

    /// The records that handlers and the layer have sent.
    #[inline(always)]
    pub fn sent(&self) -> u64 {
        self.outbox.tally.messages()
    }

    /// Whether a record for `to` waits for room.
    #[inline(always)]
    pub fn is_behind(&self, to: usize) -> bool {
        self.outbox.is_behind(to)
    }

    #[inline(always)]
    pub(super) fn is_flushed(&self) -> bool {
        self.outbox.is_empty() && !self.tenancy.is_busy
    }
}
