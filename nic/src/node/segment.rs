//! The shared memory of a node, and safe views of its parts.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::*;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};

use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{MemfdFlags, fstat, memfd_create};

use super::layout::SHARED_QUEUE_BYTES;
use super::ring_memory::RingMemory;
use crate::bell::Sleeper;
use crate::handshake::Secret;
use crate::node::doorbell::WakeDescriptors;
use crate::node::flags::Sleepers;
use crate::node::layout::{EndpointState, Header, Offsets, RingControl, SLOT_BYTES, Shared};
use crate::os::limits;
use crate::os::mapping::Mapping;
use crate::ring::Mapped;
use crate::{
    Doorbell, Geometry, Lane, Liveness, Node, Note, POOL_BYTES, ProgressRequest, Status, WIRE_VERSION,
};

/// The most files that the layout is spread over when `ulimit -f` is less than its size.
const MAX_FILES: usize = 256;

/// The shared memory of the endpoints on one node. It has no name, and vanishes with its last user.
pub struct NodeSegment {
    mapping: Arc<Mapping>,
    geometry: Geometry,
    pub(crate) offsets: Offsets,
    /// What `mapping` is made of.
    files: Vec<OwnedFd>,
    regions_file: OwnedFd,
    pub(crate) node: Node,
    wake_fds: Box<[WakeDescriptors]>,
}

/// Makes as few equal files as can hold `bytes`, which is a whole number of pages.
fn create_files(bytes: usize) -> io::Result<Vec<OwnedFd>> {
    let (page, limit) = (rustix::param::page_size(), limits::max_file_bytes() as usize);
    let least = bytes.div_ceil(MAX_FILES).next_multiple_of(page);
    if limit < least {
        let why = format!("it needs files of {least} bytes, and the limit is {limit} (ulimit -f)");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
    }
    let file_bytes = bytes.min(limit / page * page);
    let create = |_| {
        let file = memfd_create("amlink", MemfdFlags::CLOEXEC)?;
        limits::resize(file.as_fd(), file_bytes as u64).map(|()| file)
    };
    (0..bytes.div_ceil(file_bytes)).map(create).collect()
}

impl NodeSegment {
    /// Creates a node segment. The geometry must be within its stated limits.
    pub fn create(geometry: Geometry, node: Node) -> io::Result<Arc<Self>> {
        assert!(geometry.is_valid(), "{geometry:?} is outside the limits");
        let mut descriptors = create_files(geometry.offsets(node.members().len()).end)?;
        descriptors.push(memfd_create("amlink-regions", MemfdFlags::CLOEXEC)?);
        for _ in 0..2 * node.wake_fds {
            descriptors.push(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        }
        let shm = Self::map(descriptors, geometry, node)?;
        let header = shm.header();
        header.endpoints.store(geometry.endpoints as u64, Relaxed);
        header.ring_bytes.store(geometry.ring_bytes as u64, Relaxed);
        let mac_key: [u64; 4] = bytemuck::cast(Secret::random()?.0);
        header.mac_key.iter().zip(mac_key).for_each(|(word, value)| word.store(value, Relaxed));
        header.wire_version.store(WIRE_VERSION, Release);
        Ok(shm)
    }

    /// Maps the node segment whose [`Self::descriptors`] another process sent.
    pub fn open(descriptors: Vec<OwnedFd>, node: Node) -> io::Result<Arc<Self>> {
        let mut start = [0u64; 3];
        rustix::io::pread(&descriptors[0], bytemuck::bytes_of_mut(&mut start), 0)?;
        let [version, endpoints, ring_bytes] = start;
        let geometry = Geometry { endpoints: endpoints as usize, ring_bytes: ring_bytes as usize };
        if version != WIRE_VERSION || !geometry.is_valid() {
            return Err(io::Error::other(format!(
                "it has wire version {version}, and this build {WIRE_VERSION}"
            )));
        }
        Self::map(descriptors, geometry, node)
    }

    fn map(mut files: Vec<OwnedFd>, geometry: Geometry, node: Node) -> io::Result<Arc<Self>> {
        assert_eq!(geometry.endpoints, node.endpoints());
        let (offsets, mut events) = (
            geometry.offsets(node.members().len()),
            files.split_off(files.len() - 2 * node.wake_fds).into_iter(),
        );
        let regions_file = files.pop().expect("it comes before the wake-up descriptors");
        let mapping = Arc::new(Mapping::of_files(&files, fstat(&files[0])?.st_size as usize, offsets.end)?);
        mapping.exclude_from_dumps();
        let wake_fds =
            std::iter::from_fn(|| Some(WakeDescriptors([events.next()?, events.next()?]))).collect();
        Ok(Arc::new(Self { mapping, geometry, offsets, files, regions_file, node, wake_fds }))
    }

    /// What to hand to the node's other processes.
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let events = self.wake_fds.iter().flat_map(|wake_fds| &wake_fds.0);
        self.files.iter().chain([&self.regions_file]).chain(events).map(AsFd::as_fd).collect()
    }

    pub(crate) fn regions_file(&self) -> BorrowedFd<'_> {
        self.regions_file.as_fd()
    }

    /// The endpoints that share this node segment.
    #[inline]
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// The sizes that the creator chose.
    #[inline]
    pub fn geometry(&self) -> Geometry {
        self.geometry
    }

    /// A message authentication code that only this library, on this node, can put on some bytes. An extent that travels in a message needs one,
    /// because a program that mismatches its collectives can make that message itself.
    pub fn mac(&self, bytes: &[u8]) -> [u8; 32] {
        let key = self.header().mac_key.each_ref().map(|word| word.load(Relaxed));
        blake3::keyed_hash(&bytemuck::cast(key), bytes).into()
    }

    /// The state of the job.
    #[inline(always)]
    pub fn status(&self) -> &Status {
        &self.header().status
    }

    /// An endpoint's doorbell.
    #[inline]
    pub fn bell(&self, endpoint: usize) -> Doorbell<'_> {
        Doorbell {
            bell: &self.state(endpoint).bell,
            all_wake_fds: &self.wake_fds,
            place: self.node.place(endpoint),
        }
    }

    /// The doorbell that an endpoint's own records for other nodes ring.
    #[inline]
    pub fn transmit_bell(&self, endpoint: usize) -> Doorbell<'_> {
        Doorbell { bell: &self.state(endpoint).transmit_bell, ..self.bell(endpoint) }
    }

    /// A word in which an endpoint shows the others whether it is polling.
    #[inline]
    pub fn presence(&self, endpoint: usize) -> &AtomicU32 {
        &self.state(endpoint).presence
    }

    /// A flag by which an endpoint shows that it has something left to send, which only its own step can take further.
    #[inline]
    pub fn has_backlog(&self, endpoint: usize) -> &AtomicBool {
        &self.state(endpoint).progress.has_backlog
    }

    /// Wakes an endpoint's co-processor, and leaves it the request.
    pub fn request_progress(&self, endpoint: usize, request: ProgressRequest) {
        self.state(endpoint).progress.request.store(bytemuck::cast(request), Relaxed);
        self.bell(endpoint).wake(Sleeper::Coprocessor);
    }

    /// A text in which an endpoint says what it waits for.
    pub fn note(&self, endpoint: usize) -> &Note {
        &self.state(endpoint).note
    }

    /// Words in which an endpoint shows that it has long been waiting.
    pub fn stall(&self, endpoint: usize) -> &[AtomicU64; 2] {
        &self.state(endpoint).stall
    }

    /// The number of threads that may be asleep until collective flags change.
    #[inline]
    pub fn flag_sleepers(&self) -> &Sleepers {
        &self.header().flag_sleepers
    }

    /// Wakes the program's threads on the whole node, after the caller has published an event.
    pub fn wake_programs(&self) {
        fence(SeqCst);
        self.node.members().iter().for_each(|&endpoint| self.bell(endpoint).wake(Sleeper::Program));
    }

    #[inline(always)]
    pub(crate) fn raw_array<T>(&self, offset: usize, len: usize) -> NonNull<[T]> {
        NonNull::slice_from_raw_parts(self.mapping.at(offset, len * size_of::<T>()).cast(), len)
    }

    #[inline(always)]
    pub(crate) fn array<T: Shared>(&self, offset: usize, len: usize) -> &[T] {
        // SAFETY: the range is mapped for as long as `self` lives, the layout aligns it to a page and gives it
        // this one type, and a `Shared` type allows any thread's access.
        unsafe { self.raw_array(offset, len).as_ref() }
    }

    #[inline(always)]
    pub(crate) fn header(&self) -> &Header {
        // SAFETY: the header is at the start of the mapping, and is `Shared`.
        unsafe { self.mapping.base().cast().as_ref() }
    }

    #[inline]
    pub(crate) fn state(&self, endpoint: usize) -> &EndpointState {
        &self.array(self.offsets.states, self.node.members().len())[self.node.place(endpoint)]
    }

    /// The number of a member's lane among all those of the node. The members' lanes of one kind lie together.
    #[inline]
    pub(crate) fn lane_index(&self, member: usize, lane: Lane) -> usize {
        lane as usize * self.node.members().len() + self.node.place(member)
    }

    /// One of a sender's rings.
    pub(crate) fn ring(&self, sender: usize, lane: Lane, number: usize) -> RingMemory {
        let Geometry { ring_bytes, .. } = self.geometry;
        assert!(number < self.geometry.rings());
        let index = self.lane_index(sender, lane) * self.geometry.rings() + number;
        let control_at = self.offsets.controls + index * size_of::<RingControl>();
        RingMemory::at(&self.mapping, control_at, self.offsets.rings + index * ring_bytes, ring_bytes)
    }

    /// The queue that all senders with no ring to `receiver` share.
    ///
    /// # Safety
    /// The result must not outlive `self`, and must serve the queue's only reader or [`crate::ring::shared::push`].
    #[inline]
    pub(crate) unsafe fn shared_queue(&self, receiver: usize, lane: Lane) -> Mapped {
        let at = self.offsets.shared_queues + self.lane_index(receiver, lane) * SHARED_QUEUE_BYTES;
        let credit = &self.state(receiver).shared_controls[lane as usize].credit;
        // SAFETY: a mapping starts as zeros, and the queues are aligned in it. The caller promises the rest.
        unsafe { Mapped::new(self.mapping.at(at, SHARED_QUEUE_BYTES), SHARED_QUEUE_BYTES, credit) }
    }

    /// One bit for each member, by its place, which is set if that member waits for room in the queue.
    pub(crate) fn waiters(&self, receiver: usize, lane: Lane) -> &[AtomicU64] {
        let words = self.node.members().len().div_ceil(64);
        self.array(self.offsets.waiters + 8 * words * self.lane_index(receiver, lane), words)
    }

    /// Wakes whichever of a sender's threads may be waiting for room on a lane.
    pub(crate) fn wake_sender(&self, sender: usize, lane: Lane) {
        match lane {
            Lane::Handlers => self.bell(sender).ring(),
            Lane::Program | Lane::Threads => self.bell(sender).wake(Sleeper::Program),
        }
    }

    /// The first `len` bytes of a slot in a sender's pool.
    pub(crate) fn pool_slot(&self, sender: usize, lane: Lane, slot: usize, len: usize) -> NonNull<[u8]> {
        assert!(slot * SLOT_BYTES < POOL_BYTES && len <= SLOT_BYTES, "outside the pool");
        let at = self.offsets.pools + self.lane_index(sender, lane) * POOL_BYTES + slot * SLOT_BYTES;
        NonNull::slice_from_raw_parts(self.mapping.at(at, len), len)
    }
}

impl NodeSegment {
    /// Says which process an endpoint is. The creator does this, so that one that dies before it has joined is missed too.
    pub fn expect(&self, endpoint: usize, process: u32) {
        self.state(endpoint).process.store(process, SeqCst);
    }

    /// Says that an endpoint is leaving, so that the end of its process is no news.
    pub fn leave(&self, endpoint: usize) {
        self.state(endpoint).process.store(0, SeqCst);
    }

    /// An endpoint, among those that `watcher` watches, whose process has ended without [`Self::leave`].
    pub fn find_dead(&self, watcher: usize, liveness: &Liveness) -> Option<usize> {
        liveness.find_dead(self.node.members(), watcher, |member| self.state(member).process.load(SeqCst))
    }
}
