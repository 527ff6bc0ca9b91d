//! Lending buffers to the network, which then reads or fills them by RDMA.
//!
//! The network's use of a buffer is a *claim*. A claim holds the buffer's lease, so nothing else can open that. It ends in one of two
//! ways. Normally its operation completes, or the peer says that it has finished writing. If instead the lease's scope ends first,
//! the job fails; and nothing learns that a job has failed before the network has been aborted (`JobContext::failure`).

use std::ptr::NonNull;

pub use amlink_nic::net::rdma::{Direction, RemoteKey};
use amlink_nic::net::rdma::{LEAST_BYTES, Operation, Purpose};
use rustc_hash::FxHashMap;
use slab::Slab;

use crate::buffer::{Lease, Scope, Scopes};
use crate::job::context::JobContext;
use crate::record::Tag;

/// Whether `len` bytes may go between this rank and `peer` by RDMA.
#[inline(always)]
pub fn is_usable(job: &JobContext, peer: usize, len: usize) -> bool {
    len >= LEAST_BYTES
        && peer < job.ranks
        && !job.is_near(peer)
        && job.with_rdma(|rdma| len >= rdma.least_bytes()) == Some(true)
}

/// Names a claim at its own rank.
#[derive(Clone, Copy)]
pub struct ClaimId(u32);

/// A read or a write of a peer's memory.
#[derive(Clone, Copy)]
pub struct Access {
    pub peer: usize,
    pub direction: Direction,
    pub remote: RemoteKey,
    pub len: usize,
    /// Once it has completed, the step runs an empty record with this tag, as if the peer had sent it.
    pub tag: Tag,
}

enum Use {
    Registered(usize),
    Started(Access),
    Completed,
}

#[derive(Default)]
pub struct Claims {
    claims: Slab<(Lease, Use)>,
    /// The number of operations that have not completed; and that of the reads, for each peer that has any.
    under_way: usize,
    reads: FxHashMap<usize, usize>,
}

/// The first `len` bytes of a lease, unless its scope has ended.
fn memory(lease: &mut Lease, len: usize, is_written: bool, scopes: &Scopes) -> Option<NonNull<[u8]>> {
    let mut loan = scopes.open(lease).ok()?.reborrow().narrow(0, len);
    let start = if is_written { loan.start_mut() } else { loan.start().cast_mut() };
    Some(NonNull::slice_from_raw_parts(NonNull::new(start)?, len))
}

impl Claims {
    fn insert(&mut self, lease: &mut Lease, used: Use) -> ClaimId {
        ClaimId(self.claims.insert((lease.take(), used)) as u32)
    }

    /// Takes a lease, and lets a peer write its first `len` bytes. If the network refuses, the lease stays where it is.
    pub(crate) fn register(
        &mut self,
        lease: &mut Lease,
        len: usize,
        scopes: &Scopes,
        job: &JobContext,
    ) -> Option<(ClaimId, RemoteKey)> {
        let memory = memory(lease, len, true, scopes)?;
        // SAFETY: the lease keeps the memory valid until the claim ends, as the top of this file says.
        let (number, key) = job.with_rdma(|rdma| unsafe { rdma.register(memory, Purpose::Lent) })??;
        Some((self.insert(lease, Use::Registered(number)), key))
    }

    /// The same for an operation of this rank's.
    pub(crate) fn start(
        &mut self,
        lease: &mut Lease,
        access: Access,
        scopes: &Scopes,
        job: &JobContext,
    ) -> Option<ClaimId> {
        let Access { peer, direction, remote, len, .. } = access;
        let local = memory(lease, len, direction == Direction::Read, scopes)?;
        let operation = Operation { peer, direction, local, remote, number: self.claims.vacant_key() };
        // SAFETY: as in `register`.
        job.with_rdma(|rdma| unsafe { rdma.start(operation) })?.then_some(())?;
        self.under_way += 1;
        if direction == Direction::Read {
            *self.reads.entry(peer).or_default() += 1;
        }
        Some(self.insert(lease, Use::Started(access)))
    }

    /// An operation that has just completed. Its claim has yet to be ended.
    pub(crate) fn take_completed(&mut self, job: &JobContext) -> Option<(ClaimId, Access)> {
        let number = job.with_rdma(|rdma| rdma.take_completed())??;
        let Use::Started(access) = std::mem::replace(&mut self.claims[number].1, Use::Completed) else {
            unreachable!("an operation completes once")
        };
        self.under_way -= 1;
        if access.direction == Direction::Read
            && *self.reads.entry(access.peer).and_modify(|count| *count -= 1).or_default() == 0
        {
            self.reads.remove(&access.peer);
        }
        Some((ClaimId(number as u32), access))
    }

    /// Gives a lease back, once its operation has completed or its peer has said that it will write no more.
    pub(crate) fn end(&mut self, ClaimId(number): ClaimId, job: &JobContext) -> Lease {
        match self.claims[number as usize].1 {
            Use::Registered(number) => drop(job.with_rdma(|rdma| rdma.deregister(number))),
            Use::Started(_) => unreachable!("an operation keeps its buffer until it has completed"),
            Use::Completed => {}
        }
        self.claims.remove(number as usize).0
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.under_way > 0
    }

    /// Whether a read is under way: of the memory of `peer`, or of any rank.
    pub fn is_reading(&self, peer: Option<usize>) -> bool {
        peer.map_or(!self.reads.is_empty(), |peer| self.reads.contains_key(&peer))
    }

    /// Whether the network has a buffer of this scope.
    #[inline]
    pub(crate) fn has_lease_of(&self, scope: &Scope<'_>) -> bool {
        !self.claims.is_empty() && self.claims.iter().any(|(_, (lease, _))| lease.is_of(scope))
    }
}
