//! What a protocol can do while it has the engine.

use std::sync::Arc;

use crate::Result;
use crate::buffer::{Lease, Loan, Scope, Scopes, Segments};
use crate::completion::Notifier;
use crate::outbox::Outbox;
use crate::rdma::{Access, ClaimId, Claims};
use crate::record::{Payload, Tag, kind};

/// Stands for the RDMA that is under way. No protocol has this kind.
pub const RDMA_BIT: u16 = 1 << kind::REPLY;

/// What the engine keeps for all its protocols.
pub struct ProtocolState {
    /// The segments that handlers can reach, and that other ranks' accesses are served from.
    pub(crate) segments: Segments,
    pub(crate) scopes: Scopes,
    pub(crate) claims: Claims,
    pub(crate) notifier: Arc<Notifier>,
    /// One bit for each protocol that is to be advanced, and for each that has deferred callbacks. The former also has [`RDMA_BIT`].
    pub(crate) scheduled: u16,
    pub(crate) deferred: u16,
    /// The program's messages that have been handled. Replies and the library's own records do not count.
    pub(crate) handled: u64,
    /// The bytes of the transfers that are being received.
    pub(crate) incoming_bytes: usize,
}

impl ProtocolState {
    pub(crate) fn new(segments: Segments, notifier: Arc<Notifier>) -> Self {
        let scopes = Scopes::new(notifier.job.key);
        Self {
            segments,
            scopes,
            claims: Claims::default(),
            notifier,
            scheduled: 0,
            deferred: 0,
            handled: 0,
            incoming_bytes: 0,
        }
    }
}

/// A protocol's way to other ranks and to its leases. One exists only under the engine's lock.
pub struct ProtocolContext<'p> {
    pub outbox: &'p mut Outbox,
    pub(crate) state: &'p mut ProtocolState,
    /// The protocol's first kind.
    pub(crate) kind: u8,
    /// The program is about to wait for what it has sent, so the co-processor need not be woken for it.
    pub will_wait: bool,
}

impl<'p> ProtocolContext<'p> {
    #[inline(always)]
    pub(crate) fn new(outbox: &'p mut Outbox, state: &'p mut ProtocolState, kind: u8) -> Self {
        Self { outbox, state, kind, will_wait: false }
    }

    /// The outbox, the rank's segments, and what tells a caller of a dropped reply.
    #[inline(always)]
    pub fn parts(&mut self) -> (&mut Outbox, &Segments, &Arc<Notifier>) {
        (self.outbox, &self.state.segments, &self.state.notifier)
    }

    /// Leaves a loan with the engine. It panics if the scope is another rank's.
    #[inline(always)]
    pub fn lease<'env>(&mut self, scope: &Scope<'env>, loan: Loan<'env>) -> Lease {
        self.state.scopes.lease(scope, loan)
    }

    /// The loan in a lease, unless its scope has ended.
    #[inline(always)]
    pub fn open<'a>(&self, lease: &'a mut Lease) -> Result<Loan<'a>>
    where
        'p: 'a,
    {
        Ok(self.state.scopes.open(lease)?.reborrow())
    }

    /// Starts a read or a write by RDMA, which takes the lease unless the network refuses it.
    pub(crate) fn start_rdma(&mut self, lease: &mut Lease, access: Access) -> Option<ClaimId> {
        let claim = self.state.claims.start(lease, access, &self.state.scopes, &self.outbox.job)?;
        self.state.scheduled |= RDMA_BIT;
        Some(claim)
    }

    /// Sends a record with all of a loan, which is copied if it has to wait.
    #[inline(always)]
    pub fn send(&mut self, to: usize, tag: Tag, head: &[u64], body: &Loan<'_>) -> Result<()> {
        self.outbox.send(to, tag, Payload::new(head, body.bytes(0, body.len())))
    }

    /// Sends a record with no data.
    #[inline]
    pub fn signal(&mut self, to: usize, tag: Tag, words: &[u64]) -> Result<()> {
        self.outbox.send(to, tag, Payload::words(words))
    }

    /// Counts records that carried or announced the program's messages.
    #[inline(always)]
    pub fn count_handled(&mut self, messages: u64) {
        self.state.handled += messages;
    }

    /// Has the step call [`super::Protocol::advance`].
    #[inline]
    pub fn schedule(&mut self) {
        self.state.scheduled |= 1 << self.kind;
    }

    /// Has the rank's own thread call [`super::Protocol::run_deferred`], in its next wait or poll. Only that thread may ask.
    #[inline]
    pub fn defer(&mut self) {
        self.state.deferred |= 1 << self.kind;
    }
}
