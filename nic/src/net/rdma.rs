//! Remote direct memory access: a network that reads and writes a peer's registered memory, with no record for the peer to handle.

use std::ptr::NonNull;

use bytemuck::{Pod, Zeroable};

/// No network's [`Rdma::least_bytes`] is less.
pub const LEAST_BYTES: usize = 16 << 10;

/// What a peer needs to reach some registered bytes. It is plain data, for a message.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct RemoteKey {
    /// What the network calls the first byte.
    pub address: u64,
    /// The network's name for the registration.
    pub key: u64,
}

impl RemoteKey {
    /// The key of the bytes from `offset`.
    pub fn at(self, offset: usize) -> Self {
        Self { address: self.address.wrapping_add(offset as u64), ..self }
    }
}

/// What an operation does to the peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    /// It copies from there.
    Read,
    /// It copies to there.
    Write,
}

/// Why memory is registered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Peers may read it; and, with [`Direction::Write`], write it too.
    Shared(Direction),
    /// It is the program's own, which peers may read and write until the job fails.
    Lent,
}

/// One copy between local and remote memory.
pub struct Operation {
    /// One of the job's endpoints, with which this one has exchanged records.
    pub peer: usize,
    /// Which way the data goes.
    pub direction: Direction,
    /// The bytes here. They need no registration, and there is at least one.
    pub local: NonNull<[u8]>,
    /// Where as many start at the peer.
    pub remote: RemoteKey,
    /// What [`Rdma::take_completed`] gives for it.
    pub number: usize,
}

/// Operations are not ordered, among themselves or with records. They advance in [`super::Network::exchange`], which some networks
/// need at both ends. One that fails is reported as the loss of its peer, and never completes.
pub trait Rdma {
    /// The least that is worth an operation. Less goes in records, which are batched, need no registration and wait for no answer.
    fn least_bytes(&self) -> usize;

    /// Whether an aligned word of up to 8 bytes is read or written in one piece, so that a racing load or store sees no half of it.
    fn keeps_words_whole(&self) -> bool;

    /// Lets peers reach some memory, and returns the registration's number and its key. The kernel or the card may refuse.
    ///
    /// # Safety
    /// The memory must stay valid, with no reference to it, until it has been deregistered and no peer's operation on it is under
    /// way; or until the network has been closed, or, if it is lent, aborted.
    unsafe fn register(&mut self, memory: NonNull<[u8]>, purpose: Purpose) -> Option<(usize, RemoteKey)>;

    /// Ends a registration.
    fn deregister(&mut self, registration: usize);

    /// Starts an operation, unless it returns false.
    ///
    /// # Safety
    /// The local memory must stay valid until the operation has completed, or the network has been aborted or closed. Until then
    /// nothing else may write it, or read it if the operation is a read.
    unsafe fn start(&mut self, operation: Operation) -> bool;

    /// The number of an operation whose data is now visible where it was going.
    fn take_completed(&mut self) -> Option<usize>;

    /// For a job that has failed: once this returns, the network touches no operation's local memory and no lent memory, and starts
    /// nothing more. That may cost the endpoint its means of sending.
    fn abort(&mut self);
}
