//! Which of a lane's peers have rings.
//!
//! A lane has a fixed number of rings, and finds them in a small table that is indexed by a hash of the peer. In a small job each
//! peer gets one on its first use. In a large job only a busy peer does, and loses it again once it has been idle. A peer goes
//! without if no ring is left, or if another busy peer has its place in the table.

use std::cell::{Cell, RefCell, UnsafeCell};
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use crate::Bell;
use crate::Geometry;
use crate::ring::{Mapped, Writer};

/// A job of up to this many endpoints is small.
const SMALL_JOB: usize = 32;
/// A peer is busy if it gets so many records in a window, which has that many for each of the lane's rings. Only records that go
/// without a ring count.
const BUSY_RECORDS: u16 = 16;

/// A ring is idle if nothing has been written into it for this long.
const IDLE_AFTER: Duration = Duration::from_millis(100);
const MOST_PLACES: usize = 1024;
const NOBODY: usize = usize::MAX;

/// The writing end of the ring to one peer, in one cache line.
#[repr(align(64))]
pub struct SendQueue {
    pub peer: usize,
    pub writer: Writer,
    /// The bell of whoever reads the ring, unless [`super::traffic`] is to learn of the next record.
    pub bell: Cell<NonNull<Bell>>,
}

impl SendQueue {
    fn vacant() -> Self {
        Self { peer: NOBODY, writer: Writer::new(Mapped::none(), 0), bell: NonNull::dangling().into() }
    }
}

/// What is known of the peers that have one place in the table.
#[derive(Default)]
pub struct Usage {
    /// The one that has had the most records in this window, and its lead over the others together.
    leader: Cell<u32>,
    records: Cell<u16>,
    /// The number of the ring that has the place, if one has.
    pub ring: Cell<u16>,
    /// The last peer that a record went to by a shared queue, and the low half of that record's end there.
    pub last_shared: Cell<Option<(u32, u32)>>,
}

/// One ring that has been used.
#[derive(Clone, Copy)]
struct Ring {
    peer: usize,
    /// Its writer's position at the last look for idle rings.
    position: u64,
}

pub struct Rings {
    table: Box<[UnsafeCell<SendQueue>]>,
    /// The length of the table is a power of two, and this is one less.
    mask: usize,
    usage: Box<[Usage]>,
    limit: usize,
    /// By number.
    used: RefCell<Vec<Ring>>,
    is_small_job: bool,
    /// The records in this window, and the peers that have rings.
    records: Cell<usize>,
    open: Cell<usize>,
    looked: Cell<Instant>,
}

impl Rings {
    pub fn new(geometry: Geometry) -> Self {
        let (limit, (used, records, open)) = (geometry.rings(), Default::default());
        let places = (2 * limit).next_power_of_two().min(MOST_PLACES);
        let table = (0..places).map(|_| SendQueue::vacant().into()).collect();
        let (usage, is_small_job) =
            ((0..places).map(|_| Usage::default()).collect(), geometry.endpoints <= SMALL_JOB);
        Self {
            table,
            mask: places - 1,
            usage,
            limit,
            used,
            is_small_job,
            records,
            open,
            looked: Instant::now().into(),
        }
    }

    /// Multiplies by about 1.04. Consecutive peers then have different places that lie close together, and peers that are a power of two
    /// apart, as neighbours on a grid often are, seldom have the same.
    #[inline(always)]
    fn place(&self, peer: usize) -> usize {
        ((peer as u32).wrapping_mul(0x0042_5fb1) >> 22) as usize & self.mask
    }

    /// The ring to `peer`, if it has one. A vacant place may be given for a peer that cannot exist, and its writer is closed.
    #[inline(always)]
    pub fn get(&self, peer: usize) -> Option<&SendQueue> {
        // SAFETY: the mask keeps the index inside the table. Only `insert` and `remove` write a place, and their callers hold no
        // reference to it.
        Some(unsafe { &*self.table.get_unchecked(self.place(peer)).get() }).filter(|queue| queue.peer == peer)
    }

    #[inline(always)]
    pub fn usage(&self, peer: usize) -> &Usage {
        &self.usage[self.place(peer)]
    }

    /// Counts a record that has gone without a ring. Returns true at the end of a window.
    #[inline(always)]
    pub fn count(&self, peer: usize) -> bool {
        let Usage { leader, records, .. } = self.usage(peer);
        if records.get() == 0 {
            leader.set(peer as u32);
        }
        records.update(|records| if leader.get() == peer as u32 { records + 1 } else { records - 1 });
        self.records.update(|records| records + 1);
        let has_ended = self.records.get() == usize::from(BUSY_RECORDS) * self.limit;
        if has_ended {
            self.records.set(0);
            self.usage.iter().for_each(|usage| usage.records.set(0));
        }
        has_ended
    }

    /// Whether a peer that has no ring should now be given one.
    #[inline(always)]
    pub fn is_due(&self, peer: usize) -> bool {
        self.is_small_job
            || (self.usage(peer).records.get() >= BUSY_RECORDS
                && self.usage(peer).leader.get() == peer as u32)
    }

    /// The number of a ring that `peer` can have, and whether that ring has been used before. `is_free` says whether
    /// the last reader of such a ring has let go.
    pub fn choose(&self, peer: usize, is_free: impl Fn(usize) -> bool) -> Option<(usize, bool)> {
        let used = self.used.borrow();
        self.usage(peer).records.set(0);
        // SAFETY: as in `get`.
        if unsafe { (*self.table[self.place(peer)].get()).peer } != NOBODY {
            return None;
        }
        let again = (0..if self.open() < used.len() { used.len() } else { 0 })
            .find(|&number| used[number].peer == NOBODY && is_free(number));
        again.map(|number| (number, true)).or((used.len() < self.limit).then_some((used.len(), false)))
    }

    /// Gives a peer the ring that [`Self::choose`] has named.
    ///
    /// # Safety
    /// No reference from [`Self::get`] may be in use.
    pub unsafe fn insert(&self, number: usize, queue: SendQueue) {
        let (used, ring) = (&mut *self.used.borrow_mut(), Ring { peer: queue.peer, position: u64::MAX });
        used.resize(used.len().max(number + 1), ring);
        used[number] = ring;
        self.open.update(|open| open + 1);
        self.usage(ring.peer).ring.set(number as u16);
        // SAFETY: the caller's promise.
        unsafe { *self.table[self.place(ring.peer)].get() = queue };
    }

    /// Takes the ring from a peer that has one.
    ///
    /// # Safety
    /// As [`Self::insert`].
    pub unsafe fn remove(&self, peer: usize) {
        self.used.borrow_mut()[usize::from(self.usage(peer).ring.get())].peer = NOBODY;
        self.open.update(|open| open - 1);
        // SAFETY: the caller's promise.
        unsafe { *self.table[self.place(peer)].get() = SendQueue::vacant() };
    }

    /// The peers whose rings have been idle since the last look. It looks only now and then, and never in a small job.
    pub fn idle_peers(&self) -> Vec<usize> {
        let used = &mut *self.used.borrow_mut();
        if self.is_small_job || used.is_empty() || self.looked.get().elapsed() < IDLE_AFTER {
            return Vec::new();
        }
        self.looked.set(Instant::now());
        let if_idle = |ring: &mut Ring| {
            let position = self.get(ring.peer).filter(|_| ring.peer != NOBODY)?.writer.position();
            (std::mem::replace(&mut ring.position, position) == position).then_some(ring.peer)
        };
        used.iter_mut().filter_map(if_idle).collect()
    }

    /// The number of peers that have rings.
    #[inline]
    pub fn open(&self) -> usize {
        self.open.get()
    }

    /// The wrapping sum of the positions of the rings to the peers below `end`.
    pub fn position(&self, end: usize) -> u64 {
        let used = self.used.borrow();
        let queues = used.iter().filter(|ring| ring.peer < end).filter_map(|ring| self.get(ring.peer));
        queues.fold(0, |sum, queue| sum.wrapping_add(queue.writer.position()))
    }
}
