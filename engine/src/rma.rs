//! Put, get, atomics and flush. An access goes by loads and stores if its target is on this node, and otherwise by messages to
//! the target's [`Server`] protocol.
//!
//! A program exposes memory as a *segment*, which has the same length at every rank and checked addresses, or as a *window*,
//! which may be the program's own memory. A rank keeps its segments in two tables. The [`Initiator`]'s serves the program's own
//! accesses, with no lock. The other is under the engine's lock, and serves handlers and the accesses that others send here.

mod access;
pub mod allocation;
pub mod atomic;
mod flush;
mod remote_chunks;
pub mod shared_memory;
mod target;
pub mod window;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

pub use access::not_local;
pub use target::Server;

use crate::buffer::{Chunks, Segments, Shape};
use crate::collective::barrier::Barrier;
use crate::job::context::JobContext;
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
    /// For each rank, whether it is reached by loads and stores; and whether all are.
    direct: Box<[bool]>,
    all_direct: bool,
    /// What each live segment was allocated as, for messages.
    names: RefCell<BTreeMap<u32, String>>,
    /// The chunks on other nodes that have been used.
    remote_chunks: RefCell<BTreeMap<u32, Shape>>,

    /// The ranks with accesses under way, and whether each is in that list.
    unflushed: RefCell<Vec<usize>>,
    listed: Box<[Cell<bool>]>,
    /// The ranks that have been asked to confirm their accesses and not yet heard, with the tickets.
    flushing: RefCell<Vec<(usize, u32)>>,
}

impl Initiator {
    pub(crate) fn new(job: &JobContext, chunks: Arc<Chunks>) -> Self {
        let (segments, (unflushed, flushing)) = (Segments::new(chunks).into(), Default::default());
        let listed = vec![Cell::new(false); job.ranks].into();
        let is_direct = |rank| rank == job.rank || (job.settings.direct && job.is_near(rank));
        Self {
            segments,
            direct: (0..job.ranks).map(is_direct).collect(),
            all_direct: job.settings.profile.is_none() && (0..job.ranks).all(is_direct),
            names: RefCell::default(),
            remote_chunks: RefCell::default(),

            unflushed,
            listed,
            flushing,
        }
    }

    /// Notes that an access is about to be shipped to `rank`, which exists.
    #[inline]
    fn mark_unflushed(&self, rank: usize) {
        if !self.listed[rank].replace(true) {
            self.unflushed.borrow_mut().push(rank);
        }
    }
}
