//! Everything that lies in a node segment's shared memory, and where. It holds no pointers, and starts as zeros.
//!
//! In order: the [`Header`]; an [`EndpointState`] for each member of the node; the collective flags and their subtotals; a
//! shared queue for each receiver and lane, and the senders that wait for it; the rings of each sender and lane, with their
//! [`RingControl`]s; a pool for each sender and lane; the directory; and the allocator of regions, which lie in a file of their own.
//!
//! Members are indexed by their place on the node. The file is sparse, so a part costs memory only once used. What every sender
//! may touch lies close together, because each process needs a page table for every 2 MiB that it touches.

use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, AtomicU64};

use crossbeam_utils::CachePadded;

use crate::Subtotal;
use crate::bell::Bell;
use crate::node::flags::Sleepers;
use crate::ring::RoomRequest;
use crate::{Flags, Note, Status};

/// Changes whenever this layout or the meaning of any record does.
pub const WIRE_VERSION: u64 = 9;
/// The most endpoints in a job.
pub const MAX_ENDPOINTS: usize = 1 << 20;
/// The memory of one lane's rings, as far as the bounds on their number allow.
const LANE_BYTES: usize = 4 << 20;
const LANE_RINGS: std::ops::RangeInclusive<usize> = 64..=1024;
/// The size of a shared queue. The longest record that any ring takes is about a quarter of it.
pub const SHARED_QUEUE_BYTES: usize = 64 << 10;
/// The smallest ring: its longest record, a quarter of it, still has room for a head and some data.
pub const MIN_RING_BYTES: usize = 256;
/// The largest ring.
pub const MAX_RING_BYTES: usize = 16 << 20;
pub const POOL_SLOTS: usize = 16;
/// A slot carries 64 KiB and a head of up to a cache line.
pub const SLOT_BYTES: usize = (64 << 10) + 64;
/// What one lane can have in flight outside its rings, to all receivers together.
pub const POOL_BYTES: usize = POOL_SLOTS * SLOT_BYTES;

/// The sets of collective flags that each endpoint has. A group of endpoints takes one from each of its members.
pub const CHANNELS: usize = 512;
/// The first channels belong to the whole job, and are never handed out.
pub const JOB_CHANNELS: usize = 2;

/// The regions that one node's endpoints can ever allocate alone.
pub const DIRECTORY_ENTRIES: usize = 1 << 16;

/// One of the ordered streams from an endpoint to each other. Each has a single writer at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Written by the rank's own thread.
    Program = 0,
    /// Written by whichever thread runs handlers.
    Handlers = 1,
    /// Written by the rank's other threads, under a lock.
    Threads = 2,
}

impl Lane {
    /// Every lane, in the order of its index.
    pub const ALL: [Lane; 3] = [Lane::Program, Lane::Handlers, Lane::Threads];
}

#[repr(C)]
pub struct Header {
    pub wire_version: AtomicU64,
    pub endpoints: AtomicU64,
    pub ring_bytes: AtomicU64,
    /// The process that holds the allocator's lock, or 0.
    pub allocator_lock: AtomicU32,
    /// Entries taken in the directory.
    pub listed: AtomicU64,
    /// Random, and written before any other process has the file.
    pub mac_key: [AtomicU64; 4],
    pub status: CachePadded<Status>,
    /// Threads that may be asleep until collective flags change.
    pub flag_sleepers: CachePadded<Sleepers>,
}

#[repr(C)]
pub struct EndpointState {
    pub bell: CachePadded<Bell>,
    /// Rung by the endpoint's own records for other nodes, which someone must take to their sockets.
    pub transmit_bell: CachePadded<Bell>,
    pub presence: CachePadded<AtomicU32>,
    pub progress: CachePadded<Progress>,
    /// For each lane: how far senders have reserved its shared queue, and the way back to them.
    pub tails: CachePadded<[AtomicU64; Lane::ALL.len()]>,
    pub shared_controls: [RingControl; Lane::ALL.len()],
    pub claimed: AtomicBool,
    /// The endpoint's process, until it leaves in good order.
    pub process: AtomicU32,

    pub stall: [AtomicU64; 2],
    pub note: Note,
    /// For each channel: the members of its group that may still read it.
    pub channel_readers: [AtomicU32; CHANNELS],
    /// For each lane and pool slot: whether a receiver has yet to consume it.
    pub slots: [[CachePadded<AtomicBool>; POOL_SLOTS]; Lane::ALL.len()],
    /// For each lane: whether it waits for one of those slots.
    pub slot_requests: CachePadded<[RoomRequest; Lane::ALL.len()]>,
}

/// Hints by which a blocked endpoint decides to wake this one's co-processor. Nothing is ordered by them.
#[repr(C)]
pub struct Progress {
    /// The endpoint has something left to send, which only its own step can take further.
    pub has_backlog: AtomicBool,
    /// The latest [`ProgressRequest`].
    pub request: AtomicU16,
}

/// What a blocked endpoint asks of a co-processor that it wakes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct ProgressRequest {
    /// How often it may be passed on, along handlers that forward.
    pub hops: u8,
    /// The further round trips that are likely to follow at once.
    pub follow_ups: u8,
}

/// The way back from a ring's reader to its writer.
#[repr(C, align(128))]
pub struct RingControl {
    pub credit: AtomicU64,
    pub starved: RoomRequest,
    /// The writer sets this when it gives the ring a reader, and that reader clears it with release when it lets go.
    pub has_reader: AtomicBool,
    /// The reader's position, as a hint for a writer that is blocked. It has a cache line of its own, which stays with the reader.
    pub consumed: CachePadded<AtomicU64>,
}

/// The allocator's counters, under its lock.
#[repr(C)]
pub struct AllocatorState {
    /// The number of free ranges before `end`, from where all is free.
    pub holes: usize,
    pub end: u64,
    /// The number of slots that are free again, and of those ever used.
    pub free_slots: usize,
    pub used_slots: usize,
    /// What counts against the node's memory.
    pub live_bytes: u64,
    pub file_bytes: u64,
}

/// A region in the directory.
#[repr(C)]
pub struct Entry {
    pub extent: [AtomicU64; 4],
    pub owner: AtomicU64,
    pub len: AtomicU64,
    /// Written last, with release.
    pub element_bytes: AtomicU64,
}

/// The sizes that fix the layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// From 1 to [`MAX_ENDPOINTS`].
    pub endpoints: usize,
    /// A power of two from [`MIN_RING_BYTES`] to [`MAX_RING_BYTES`].
    pub ring_bytes: usize,
}

/// Where each array starts.
pub struct Offsets {
    pub states: usize,
    pub flags: usize,
    pub subtotals: usize,
    pub waiters: usize,
    pub shared_queues: usize,
    pub controls: usize,
    pub rings: usize,
    pub pools: usize,
    pub directory: usize,
    pub allocator: usize,
    pub extent_slots: usize,
    pub free_slots: usize,
    pub holes: usize,
    pub end: usize,
}

impl Geometry {
    pub(crate) fn is_valid(self) -> bool {
        (1..=MAX_ENDPOINTS).contains(&self.endpoints)
            && (MIN_RING_BYTES..=MAX_RING_BYTES).contains(&self.ring_bytes)
            && self.ring_bytes.is_power_of_two()
    }

    /// The regions that can exist at once. A process cannot usually map more than 2¹⁶.
    pub(crate) fn extents(self) -> usize {
        self.endpoints.min(16) << 16
    }

    /// The rings of one lane. A small job has one for each of its endpoints, and a few for the processes of other jobs.
    pub(crate) fn rings(self) -> usize {
        (self.endpoints + 4).min((LANE_BYTES / self.ring_bytes).clamp(*LANE_RINGS.start(), *LANE_RINGS.end()))
    }

    /// The size of a ring on a node with so many members, unless the user says. The node's ranks can then all be busy with each other.
    pub fn default_ring_bytes(members: usize) -> usize {
        (LANE_BYTES / 2 / members.next_power_of_two()).clamp(4 << 10, 64 << 10)
    }

    /// The longest payload that fits in a ring itself.
    #[inline]
    pub fn max_inline_bytes(self) -> usize {
        crate::ring::max_payload(self.ring_bytes)
    }

    pub(crate) fn offsets(self, members: usize) -> Offsets {
        let mut end = size_of::<Header>();
        let mut place = |bytes: usize| {
            let start = end.next_multiple_of(rustix::param::page_size());
            end = start + bytes;
            start
        };
        let (queues, extents) = (members * Lane::ALL.len(), self.extents());
        let rings = queues * self.rings();
        Offsets {
            states: place(members * size_of::<EndpointState>()),

            flags: place(members * CHANNELS * size_of::<Flags>()),
            subtotals: place(members * CHANNELS * size_of::<Subtotal>()),
            waiters: place(queues * members.div_ceil(64) * size_of::<AtomicU64>()),
            shared_queues: place(queues * SHARED_QUEUE_BYTES),
            controls: place(rings * size_of::<RingControl>()),
            rings: place(rings * self.ring_bytes),
            pools: place(queues * POOL_BYTES),
            directory: place(DIRECTORY_ENTRIES * size_of::<Entry>()),
            allocator: place(size_of::<AllocatorState>()),
            extent_slots: place(extents * size_of::<AtomicU64>()),
            free_slots: place(extents * size_of::<u32>()),
            holes: place(extents * size_of::<[u64; 2]>()),
            end: place(0),
        }
    }
}

/// A type that may be viewed in shared memory.
///
/// # Safety
/// It must be made of atomics alone, and be valid when all zero.
pub unsafe trait Shared {}
// SAFETY: each of these holds only atomics and padding.
unsafe impl Shared for Header {}
// SAFETY: as above.
unsafe impl Shared for EndpointState {}
// SAFETY: as above.
unsafe impl Shared for RingControl {}
// SAFETY: as above.
unsafe impl Shared for Flags {}
// SAFETY: as above.
unsafe impl Shared for Subtotal {}
// SAFETY: as above.
unsafe impl Shared for AtomicU64 {}
// SAFETY: as above.
unsafe impl Shared for Entry {}
