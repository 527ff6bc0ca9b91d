//! An endpoint's memory registrations, and its reads and writes of remote memory.
//!
//! A write asks for `FI_DELIVERY_COMPLETE`, and nothing relies on any order among operations. One that is longer than the provider's
//! limit goes in pieces, one after another.

use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::io;
use std::ptr::{NonNull, null_mut};

use slab::Slab;

use super::abi::*;
use super::endpoint::{FabricAddress, check, error};
use crate::net::rdma::{Direction, Operation, Purpose, RemoteKey};

/// The most operations that the provider has at once. Each has a context.
pub const MOST_POSTED: usize = 64;
/// The most waiting operations that one round of progress offers to the provider.
const MOST_OFFERED: usize = 16;

/// What is known of a provider that libfabric does not say.
#[derive(Clone, Copy, Default)]
pub struct Traits {
    /// As [`crate::net::rdma::Rdma::least_bytes`].
    pub least_bytes: usize,
    /// As [`crate::net::rdma::Rdma::keeps_words_whole`].
    pub keeps_words_whole: bool,
    /// It completes a write when the peer's card has the data, which may not yet be in memory. A read that follows pushes it there.
    pub needs_read_after_write: bool,
    /// It is `ofi_rxm`, which cuts datagrams of some lengths into segments.
    pub segments_datagrams: bool,
}

/// Registers memory in the way that a provider's modes demand.
#[derive(Clone, Copy)]
pub struct Registrar {
    domain: *mut Domain,
    ep: *mut Ep,
    mode: c_int,
    key_bits: u32,
}

/// # Safety
/// `object` must be open, and is not to be used again.
pub unsafe fn close<T>(object: *mut T) -> bool {
    let fid = object.cast::<Fid>();
    // SAFETY: every object starts with its `Fid`.
    unsafe { ((*(*fid).ops).close)(fid) == 0 }
}

impl Registrar {
    /// # Safety
    /// The domain and its endpoint must stay open for as long as it is used.
    pub unsafe fn new(domain: *mut Domain, ep: *mut Ep, attributes: &DomainAttr) -> Self {
        let mode = if attributes.mr_mode == FI_MR_BASIC { FI_MR_VIRT_ADDR } else { attributes.mr_mode };
        Self { domain, ep, mode, key_bits: 8 * attributes.mr_key_size.clamp(1, 8) as u32 }
    }

    /// Whether local buffers need descriptors.
    pub fn needs_descriptors(self) -> bool {
        self.mode & FI_MR_LOCAL != 0
    }

    /// Whether a region is bound to the endpoint, and so has to be closed before it.
    pub fn binds(self) -> bool {
        self.mode & FI_MR_ENDPOINT != 0
    }

    /// We ask for a random key, so that a stranger cannot guess it. The provider may choose its own.
    ///
    /// # Safety
    /// The memory must stay valid until the region is closed.
    pub unsafe fn register(self, memory: NonNull<[u8]>, access: u64) -> io::Result<*mut Mr> {
        let (mut region, mut key) = (null_mut::<Mr>(), [0; 8]);
        rustix::rand::getrandom(&mut key, rustix::rand::GetRandomFlags::empty())?;
        let (key, start) = (u64::from_ne_bytes(key) >> (64 - self.key_bits), memory.as_ptr().cast());
        // SAFETY: the domain and the endpoint are open, and so is the region after the first call.
        unsafe {
            let (register, domain) = ((*(*self.domain).mr).reg, self.domain.cast());
            check(
                "fi_mr_reg",
                register(domain, start, memory.len(), access, 0, key, 0, &raw mut region, null_mut()),
            )?;
            if self.binds() {
                let (fid, ops) = (region.cast(), &*(*region).fid.ops);
                check("fi_mr_bind", (ops.bind)(fid, self.ep.cast(), 0))
                    .and_then(|()| check("fi_mr_enable", (ops.control)(fid, FI_ENABLE, null_mut())))
                    .inspect_err(|_| _ = close(region))?;
            }
        }
        Ok(region)
    }
}

struct Region {
    region: *mut Mr,
    is_lent: bool,
}

/// An operation that has not completed.
struct Active {
    operation: Operation,
    address: FabricAddress,
    /// The registration of its local memory, if the provider wants one.
    registration: Option<usize>,
    /// The bytes before the present piece. Once that is all of a write's, the piece is the read that follows it.
    done: usize,
}

/// Memory that the endpoint keeps for [`Rma`].
pub struct Workspace {
    /// [`MOST_POSTED`] of them.
    pub contexts: *mut OperationContext,
    /// A byte that a read after a write may overwrite, and its descriptor.
    pub scratch: (*mut u8, *mut c_void),
}

pub struct Rma {
    registrar: Registrar,
    workspace: Workspace,
    pub traits: Traits,
    max_bytes: usize,
    regions: Slab<Region>,
    waiting: VecDeque<Active>,
    /// By the numbers of their contexts.
    posted: Slab<Active>,
    pub completed: VecDeque<usize>,
}

impl Rma {
    /// # Safety
    /// The workspace must stay valid, and be used for nothing else, until the endpoint has been closed. After that, only
    /// [`Self::close_regions`] may be called.
    pub unsafe fn new(registrar: Registrar, workspace: Workspace, traits: Traits, max_bytes: usize) -> Self {
        let (regions, waiting, posted, completed) = Default::default();
        // Pieces must not end within a word.
        let max_bytes = max_bytes / 8 * 8;
        Self { registrar, workspace, traits, max_bytes, regions, waiting, posted, completed }
    }

    /// # Safety
    /// As for [`Registrar::register`].
    unsafe fn add_region(&mut self, memory: NonNull<[u8]>, access: u64, is_lent: bool) -> Option<usize> {
        // SAFETY: the caller's promise.
        let region = unsafe { self.registrar.register(memory, access) }.ok()?;
        Some(self.regions.insert(Region { region, is_lent }))
    }

    /// # Safety
    /// As for [`crate::net::rdma::Rdma::register`].
    pub unsafe fn register(&mut self, memory: NonNull<[u8]>, purpose: Purpose) -> Option<(usize, RemoteKey)> {
        let writes = if purpose == Purpose::Shared(Direction::Read) { 0 } else { FI_REMOTE_WRITE };
        // SAFETY: the caller's promise.
        let number = unsafe { self.add_region(memory, FI_REMOTE_READ | writes, purpose == Purpose::Lent) }?;
        let address = if self.registrar.mode & FI_MR_VIRT_ADDR == 0 { 0 } else { memory.addr().get() as u64 };
        // SAFETY: the region is open and enabled, so it has its key.
        Some((number, RemoteKey { address, key: unsafe { (*self.regions[number].region).key } }))
    }

    pub fn deregister(&mut self, registration: usize) {
        // SAFETY: it is open, and is now forgotten.
        unsafe { close(self.regions.remove(registration).region) };
    }

    pub fn close_regions(&mut self) {
        // SAFETY: as in `deregister`.
        self.regions.drain().for_each(|Region { region, .. }| _ = unsafe { close(region) });
    }

    /// # Safety
    /// As for [`crate::net::rdma::Rdma::start`]. The operation goes to the provider at the next [`Self::post_waiting`].
    pub unsafe fn start(&mut self, operation: Operation, address: FabricAddress) -> bool {
        let access = if operation.direction == Direction::Read { FI_READ } else { FI_WRITE };
        let needs_descriptor = self.registrar.needs_descriptors();
        // SAFETY: the region is closed when the operation completes, or with the endpoint.
        let registration =
            needs_descriptor.then(|| unsafe { self.add_region(operation.local, access, true) });
        if registration != Some(None) {
            self.waiting.push_back(Active {
                operation,
                address,
                registration: registration.flatten(),
                done: 0,
            });
        }
        registration != Some(None)
    }

    pub fn is_busy(&self) -> bool {
        !(self.waiting.is_empty() && self.posted.is_empty())
    }

    /// Whether the provider may touch memory that the program has lent.
    pub fn has_loans(&self) -> bool {
        self.is_busy() || self.regions.iter().any(|(_, region)| region.is_lent)
    }

    /// Gives the provider an operation's next piece, with the context that has this number.
    fn post(&self, active: &Active, context: usize) -> isize {
        let Active { operation: Operation { direction, local, remote, .. }, address, registration, done } =
            *active;
        let (direction, start, len, offset, mut descriptor) = match local.len() - done {
            0 => (Direction::Read, self.workspace.scratch.0, 1, done - 1, self.workspace.scratch.1),
            left => {
                // SAFETY: the region is open.
                let descriptor =
                    registration.map(|number| unsafe { (*self.regions[number].region).mem_desc });
                let start = local.as_ptr().cast::<u8>().wrapping_add(done);
                (direction, start, left.min(self.max_bytes), done, descriptor.unwrap_or(null_mut()))
            }
        };
        let message = RmaMessage {
            msg_iov: &libc::iovec { iov_base: start.cast(), iov_len: len },
            desc: &raw mut descriptor,
            iov_count: 1,
            addr: address.0,
            rma_iov: &RmaRange { addr: remote.at(offset).address, len, key: remote.key },
            rma_iov_count: 1,
            context: self.workspace.contexts.wrapping_add(context).cast(),
            data: 0,
        };
        // SAFETY: the endpoint is open, the context is free, and whoever started the operation keeps its memory valid.
        unsafe {
            let (ep, ops) = (self.registrar.ep, &*(*self.registrar.ep).rma);
            match direction {
                Direction::Read => (ops.readmsg)(ep, &raw const message, FI_COMPLETION),
                Direction::Write => {
                    (ops.writemsg)(ep, &raw const message, FI_COMPLETION | FI_DELIVERY_COMPLETE)
                }
            }
        }
    }

    /// Offers some waiting operations to the provider. One that it refuses for now goes to the back, since it may take another
    /// peer's. `fail` gets the peer of one that it refuses for good.
    pub fn post_waiting(&mut self, mut fail: impl FnMut(usize, io::Error)) {
        for _ in 0..self.waiting.len().min(MOST_OFFERED).min(MOST_POSTED - self.posted.len()) {
            let active = self.waiting.pop_front().expect("it has so many");
            match -self.post(&active, self.posted.vacant_key()) as c_int {
                0 => drop(self.posted.insert(active)),
                FI_EAGAIN => self.waiting.push_back(active),
                code => fail(active.operation.peer, error(code)),
            }
        }
    }

    /// Takes the operation that a completion names, if it names one.
    fn take_posted(&mut self, context: Context) -> Option<Active> {
        let offset = context.addr().wrapping_sub(self.workspace.contexts.addr());
        self.posted.try_remove(offset / size_of::<OperationContext>())
    }

    pub fn end_piece(&mut self, context: Context) {
        let Some(mut active) = self.take_posted(context) else { return };
        let Operation { direction, local, number, .. } = active.operation;
        let left = local.len() - active.done;
        active.done += left.min(self.max_bytes);
        let needs_read = direction == Direction::Write && self.traits.needs_read_after_write;
        if left > self.max_bytes || (left > 0 && needs_read) {
            return self.waiting.push_front(active);
        }
        active.registration.inspect(|&registration| self.deregister(registration));
        self.completed.push_back(number);
    }

    /// Returns the peer of a piece that has failed.
    pub fn fail_piece(&mut self, context: Context) -> Option<usize> {
        self.take_posted(context).map(|active| active.operation.peer)
    }
}
