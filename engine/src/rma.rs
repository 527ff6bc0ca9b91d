//! Put, get, atomics and flush. An access goes by loads and stores if its target is on this node. Otherwise a [`long`] one may go
//! by RDMA, and the rest go by messages to the target's [`Server`] protocol.
//!
//! A program exposes memory as a *segment*, which has a part at every rank of the job or of a team, and checked addresses, or as a *window*,
//! which may be the program's own memory. A rank keeps its segments in two tables. The [`Initiator`]'s serves the program's own
//! accesses, with no lock. The other is under the engine's lock, and serves handlers and the accesses that others send here.

mod access;
pub mod allocation;
pub mod atomic;
pub mod checked;
mod flush;
mod keys;
pub mod long;
mod phase;
mod remote_chunks;
mod scattered;
pub mod shared_memory;
mod target;
mod team_allocation;
pub mod update;
pub mod window;

use std::cell::RefCell;
use std::collections::BTreeMap;

use amlink_nic::Node;

pub use access::not_local;
pub use flush::flush_all_lanes;
pub use keys::{Object, await_rdma};
pub use target::Server;

use crate::buffer::{Address, chunk_number};
use crate::buffer::{Segments, Shape};
use crate::collective::barrier::Barrier;
use crate::job::context::JobContext;
use crate::peer_map::PeerMap;
use crate::progress::worker::Worker;

/// The program's way to remote memory.
#[derive(Clone, Copy)]
pub struct Rma<'r> {
    pub worker: &'r Worker,
    pub(crate) memory: &'r Initiator,
    pub(crate) barrier: &'r Barrier,
}

/// The state of the accesses that this rank's program starts.
pub struct Initiator {
    pub segments: RefCell<Segments>,
    node: Node,
    /// Whether the node's other ranks are reached by loads and stores; and whether all the job's ranks are.
    is_node_direct: bool,
    all_direct: bool,

    /// The chunks on other nodes that have been used, by their owners and numbers.
    remote_chunks: RefCell<BTreeMap<(usize, u32), Shape>>,

    /// The ranks with accesses under way, and whether each is in that list.
    unflushed: RefCell<Vec<usize>>,
    listed: RefCell<PeerMap<bool>>,
    /// The ranks that have been asked to confirm their accesses and not yet heard, with the tickets.
    flushing: RefCell<Vec<(usize, u32)>>,
}

impl Initiator {
    pub(crate) fn new(job: &JobContext, segments: Segments) -> Self {
        let (segments, node, is_node_direct) = (segments.into(), job.shm.node().clone(), job.settings.direct);
        let all_direct =
            job.settings.profile.is_none() && (job.ranks == 1 || (is_node_direct && node.is_whole()));
        let (remote_chunks, unflushed, listed, flushing) = Default::default();
        Self { segments, node, is_node_direct, all_direct, remote_chunks, unflushed, listed, flushing }
    }

    /// The part of a region that an access is checked against. A segment has the same length at every rank, so the first part on this
    /// node stands for those on other nodes.
    #[inline(always)]
    fn part<T>(&self, ptr: Address<T>) -> usize {
        let is_far = || ptr.rank() < self.node.endpoints() && chunk_number(ptr.segment).is_none();
        if self.all_direct {
            ptr.rank()
        } else {
            self.node.find(ptr.rank()).unwrap_or_else(|| if is_far() { 0 } else { usize::MAX })
        }
    }

    /// Notes that an access is about to be shipped to `rank`, which exists.
    #[inline(always)]
    fn mark_unflushed(&self, rank: usize) {
        if self.listed.borrow().get_dense(rank) != Some(&true) {
            self.list(rank);
        }
    }

    #[inline(never)]
    fn list(&self, rank: usize) {
        if !std::mem::replace(self.listed.borrow_mut().entry(rank), true) {
            self.unflushed.borrow_mut().push(rank);
        }
    }
}
