//! Allocating and freeing segments.

use super::Table;
use crate::handlers::handle_traits;
use crate::job::notation::show_size;
use crate::progress::wait::{Wait, Waiter};
use crate::rank::meeting::{Agenda, Purpose};
use crate::rank::quiesce::Census;
use crate::{Error, ErrorKind, GlobalPtr, Rank, Result};
use amlink_nic::{Allocation, Extent, Region, Shortage};
use bytemuck::{Pod, Zeroable};
use std::marker::PhantomData;

/// An array of the same length at every rank, which all ranks can reach.
pub struct Segment<T> {
    key: u32,
    id: u32,
    len: usize,
    _type: PhantomData<fn() -> T>,
}
handle_traits!(Segment[T][T] key, id, len);

impl<T> Segment<T> {
    /// Points at an element of `rank`'s part. The bounds are checked when the pointer is used.
    #[inline(always)]
    pub fn at(&self, rank: usize, index: usize) -> GlobalPtr<T> {
        GlobalPtr::new(self.id, rank, index)
    }

    /// The number of elements at each rank.
    #[inline]
    pub fn part_len(&self) -> usize {
        self.len
    }
}

/// What each rank says at an allocation. The shape is compared exactly, because soundness rests on it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Offer {
    /// Its `busy` is 1 from a leader whose island has no room.
    refusals: Census,
    shape: [u64; 2],
    /// From an island's leader: the extent, or else its error's message, padded with zeros.
    extent: Extent,
    refusal: [u8; 256],
}

/// The error for shared memory that cannot be had. `wanted` is a plural, such as "100 bytes".
#[cold]
pub fn no_room(wanted: impl std::fmt::Display, shortage: Shortage) -> Error {
    let room = match shortage {
        Shortage::Memory { left_bytes } => {
            format!("the {} left of this host's memory", show_size(left_bytes as usize >> 20 << 20))
        }
        Shortage::FileSize { needed_bytes, limit_bytes } => format!(
            "in shared memory, whose file would need {} KiB, and the limit is {} (ulimit -f)",
            needed_bytes >> 10,
            limit_bytes >> 10
        ),
        Shortage::Slots { limit } => {
            format!("on this host, which has {limit} pieces of shared memory already")
        }
        Shortage::System(error) => return Error::system("allocate shared memory", &error),
    };
    Error::new(ErrorKind::Limit, format!("{wanted} do not fit {room}"))
}

impl Rank {
    /// Collective. Allocates `len` zeroed elements at every rank. They last until [`Rank::free`] or the job's end.
    ///
    /// # Errors
    /// [`ErrorKind::Limit`], on every rank, if the job's segments would exceed a host's memory, or `ulimit -f`.
    #[track_caller]
    pub fn segment<T: Pod>(&self, len: usize) -> Result<Segment<T>> {
        self.allocate(len, &format!("{len} elements"))
    }

    /// Ranks must also agree on `what`, which describes the elements.
    #[track_caller]
    pub(crate) fn allocate<T: Pod>(&self, len: usize, what: &str) -> Result<Segment<T>> {
        const { assert!(size_of::<T>() > 0, "a segment cannot hold zero-sized elements") };
        self.may_wait("allocating a segment")?;
        let used_up = || {
            Error::new(
                ErrorKind::Limit,
                "the job has allocated over two billion segments, and has no number left",
            )
        };
        let (id, member) =
            (self.memory.segments.borrow().next_number().ok_or_else(used_up)?, &self.hub.member);
        // The leader's hold lasts until the meeting below, by when every rank has its own.
        let (extent, _reserved) =
            self.reserve(len, size_of::<T>(), &format!("{what} of `{}`", std::any::type_name::<T>()))?;
        let mapped = member.fabric.hold(extent).and_then(|memory| {
            memory.commit(self.id, self.ranks)?;
            Region::map(memory, 0..self.ranks, len, size_of::<T>())
        });
        let region =
            mapped.map_err(|error| member.fail_with(&Error::system("allocate a segment", &error)))?;
        self.memory.names.borrow_mut().insert(id, what.into());
        self.in_both_tables(|table| table.add(id));
        self.restore(id, region, Agenda::new(Purpose::Allocate))?;
        Ok(Segment { key: member.key, id, len, _type: PhantomData })
    }

    fn in_both_tables(&self, change: impl Fn(&mut Table)) {
        change(&mut self.hub.engine().targets.memory.segments);
        change(&mut self.memory.segments.borrow_mut());
    }

    /// Collective. The island's extent, and at its leader the first hold on it.
    #[track_caller]
    fn reserve(&self, len: usize, element_bytes: usize, name: &str) -> Result<(Extent, Option<Allocation>)> {
        let (member, shape) = (&self.hub.member, [len as u64, element_bytes as u64]);
        let (mut offer, mut reserved) = (Offer { shape, ..Offer::zeroed() }, None);
        let wanted = format_args!("{len} elements of {element_bytes} bytes at each of {} ranks", self.ranks);
        // The extent has room for every rank, and only the parts on this island get memory.
        let (near, leader) = (member.fabric.island().members(), self.leader());
        if self.id == leader {
            match member.fabric.reserve(self.ranks, near.len(), len.saturating_mul(element_bytes)) {
                Ok(memory) => (offer.extent, reserved) = (memory.extent(), Some(memory)),
                Err(shortage) => {
                    let message = no_room(wanted, shortage).to_string();
                    offer.refusal.iter_mut().zip(message.bytes()).for_each(|(to, byte)| *to = byte);
                    offer.refusals.busy = 1;
                }
            }
        }
        let detail = format_args!("{name}");
        let agenda = Agenda::hashed(Purpose::Allocate, (shape, name), detail);
        let (refusals, board) = self.count(agenda, bytemuck::bytes_of(&offer), None)?;
        board.read(leader, bytemuck::bytes_of_mut(&mut offer));
        if offer.shape != shape {
            let cause = format!("allocates a segment of another shape than rank {leader}'s");
            Err(member.fail(ErrorKind::Mismatch, &cause))
        } else if offer.refusals.busy > 0 {
            Err(Error::new(ErrorKind::Limit, String::from_utf8_lossy(&offer.refusal).trim_end_matches('\0')))
        } else if refusals.busy > 0 {
            Err(Error::new(ErrorKind::Limit, format!("{wanted} do not fit another host's memory")))
        } else {
            Ok((offer.extent, reserved))
        }
    }

    /// Collective. Completes this rank's accesses and frees a segment. Pointers into it then give
    /// [`ErrorKind::Stale`].
    #[track_caller]
    pub fn free<T>(&self, segment: Segment<T>) -> Result<()> {
        drop(self.withdraw(&segment, Purpose::Free)?);
        self.memory.names.borrow_mut().remove(&segment.id);
        self.in_both_tables(|table| table.remove(segment.id));
        // What was freed counts as free in whatever any rank allocates next.
        self.meet(Agenda::new(Purpose::Free), &[]).map(drop)
    }

    /// Collective. Completes this rank's accesses, and lends it its own part of a segment as a plain slice.
    ///
    /// Meanwhile every access to that segment, from any rank or handler, gives [`ErrorKind::Stale`]. Other segments
    /// stay reachable, and `visit` may make any other call. What it writes is published when this returns.
    #[track_caller]
    pub fn with_part<T: Pod, R>(&self, segment: &Segment<T>, visit: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        let (region, id) = (self.withdraw(segment, Purpose::BeginSlices)?, segment.id);
        let part = region.span(self.id, 0, segment.len, size_of::<T>()).expect("this rank made the segment");
        // SAFETY: `withdraw` has shut everyone else out of this part. A rank's program gets in again only after the meeting
        // below, which this rank attends nowhere else, and so not before the slice is gone. If `visit` panics, nobody
        // ever does. A rank's handlers get the segment back sooner, but touch only their own rank's part.
        // The meetings order the plain accesses with the atomic ones on either side.
        let result = visit(bytemuck::cast_slice_mut(unsafe { part.as_ptr().as_mut() }));
        self.restore(id, region, Agenda::about(Purpose::EndSlices, id.into(), format_args!("segment {id}")))?;
        Ok(result)
    }

    /// Collective. Makes a withdrawn segment reachable: first for handlers, and then, once all ranks' can, for the program.
    fn restore(&self, id: u32, region: Region, agenda: Agenda<'_>) -> Result<()> {
        self.hub.engine().targets.memory.segments.replace(id, Some(region.clone()));
        self.meet(agenda, &[])?;
        self.memory.segments.borrow_mut().replace(id, Some(region));
        Ok(())
    }

    /// Collective. Once this returns, nothing else in the job can touch this rank's part of the segment.
    ///
    /// Each rank completes what it has shipped and takes the segment out of its initiator's table before it posts,
    /// and the segment's number is compared exactly. What remains is this rank's handlers, which lose it last, and
    /// the replies that still stream from it. Those answer gets that a handler began after its rank had completed the rest.
    #[track_caller]
    fn withdraw<T>(&self, segment: &Segment<T>, purpose: Purpose) -> Result<Region> {
        self.complete()?;
        if segment.key != self.hub.member.key {
            return Err(Error::foreign("segment"));
        }
        let (id, mut table) = (segment.id, self.memory.segments.borrow_mut());
        let region = table.replace(id, None).ok_or_else(|| table.explain(segment.at(0, 0), 0, self.ranks))?;
        drop(table);
        self.meet(Agenda::about(purpose, id.into(), format_args!("segment {id}")), &[])?;
        self.hub.engine().targets.memory.segments.replace(id, None);
        let is_sole = |waiter: &mut Waiter<'_>| waiter.engine().is_some() && !region.has_clones();
        self.wait(Wait::new("the replies that read a segment"), |waiter| Ok(is_sole(waiter).then_some(())))?;
        Ok(region)
    }
}
