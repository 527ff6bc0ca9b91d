//! Allocating segments of the whole job, and chunks.

use amlink_nic::{Allocation, DIRECTORY_ENTRIES, Extent, Region, Shortage, UNTYPED};
use bytemuck::{Pod, Zeroable};

use super::Rma;

use crate::buffer::Access;
use crate::collective::Team;
use crate::collective::barrier::{CallSignature, Purpose};
use crate::collective::quiescence::TerminationCounters;
use crate::error::system_error;
use crate::job::notation::show_size;

use crate::record::FIRST_CHUNK;
use crate::rma::Segments;
use crate::{Error, ErrorKind, Result};

/// In the subject of a round whose posts are proposals, and of no other. So no collision of hashes makes a rank read other bytes as one.
pub(super) const HAS_PROPOSAL: u64 = 1 << 59;

/// What each rank says at an allocation. The shape is compared exactly, because soundness rests on it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Proposal {
    /// A node leader sets `busy` to 1 here if its node has no room.
    refusals: TerminationCounters,
    shape: [u64; 2],
    /// A node leader posts the extent here, or else the text of its error, padded with zeros.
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
        Shortage::System(error) => return system_error("allocate shared memory", &error),
    };
    Error::new(ErrorKind::Limit, format!("{wanted} do not fit {room}"))
}

impl Rma<'_> {
    /// Collective. Allocates `len` zeroed elements at every rank, and returns the segment's number. Ranks must also agree on
    /// `what`, such as "the array of 100 elements".
    #[track_caller]
    pub fn allocate<T: Pod>(self, world: &Team<'_>, len: usize, what: &str) -> Result<u32> {
        const { assert!(size_of::<T>() > 0, "a segment cannot hold zero-sized elements") };
        let name = format!("{what} of `{}`", std::any::type_name::<T>());
        // SAFETY: it is not untyped.
        unsafe { self.allocate_any(world, [len, size_of::<T>()], true, [what, &name]) }
    }

    /// Collective. The same for an untyped segment of `len` bytes, with this node's parts of it. Unless it `commits`, its pages get memory
    /// only when they are touched. The region must be dropped before the segment is freed.
    ///
    /// # Safety
    /// As for [`Region::map_any`].
    #[track_caller]
    pub unsafe fn allocate_untyped(
        self,
        world: &Team<'_>,
        len: usize,
        commits: bool,
        what: &str,
    ) -> Result<(u32, Region)> {
        // SAFETY: the caller's promise.
        let id = unsafe { self.allocate_any(world, [len, UNTYPED], commits, [what, what]) }?;
        let region = self.memory.segments.borrow().region(id, self.worker.id, Access::Write).cloned();
        Ok((id, region.expect("it has just been opened")))
    }

    /// # Safety
    /// As for [`Region::map_any`].
    #[track_caller]
    unsafe fn allocate_any(
        self,
        world: &Team<'_>,
        [len, element_bytes]: [usize; 2],
        commits: bool,
        [what, name]: [&str; 2],
    ) -> Result<u32> {
        self.worker.may_wait("allocating a segment")?;
        let used_up = || {
            Error::new(
                ErrorKind::Limit,
                "the job has allocated about two billion segments, and has no number left",
            )
        };
        let (id, job) =
            (self.memory.segments.borrow().next_number().ok_or_else(used_up)?, &self.worker.shared.job);
        // The leader's hold lasts until the barrier below, by when every rank has its own.
        let (extent, _reserved) = self.reserve(len, element_bytes, name)?;
        let mapped = job.shm.hold(extent).and_then(|memory| {
            let parts = job.shm.node().members().len();
            commits.then(|| memory.commit(job.place, parts)).transpose()?;
            // SAFETY: the caller's promise.
            unsafe { Region::map_any(memory, 0..parts, len, element_bytes) }
        });
        let region = mapped.map_err(|error| job.fail_with(&system_error("allocate a segment", &error)))?;
        self.in_both_tables(|table| table.add(id, region.clone()));
        self.open_new(world, id, what)
    }

    /// Collective. Names a segment that is in both tables, and makes it reachable.
    #[track_caller]
    pub(super) fn open_new(self, team: &Team<'_>, id: u32, what: &str) -> Result<u32> {
        self.memory.segments.borrow().set_name(id, format!("{what} from {}", std::panic::Location::caller()));
        self.reopen(team, id, Purpose::Allocate).map(|()| id)
    }

    pub(super) fn in_both_tables(self, change: impl Fn(&mut Segments)) {
        change(&mut self.worker.engine().dispatch.state.segments);
        change(&mut self.memory.segments.borrow_mut());
    }

    /// Collective. The node's extent, and at its leader the first hold on it.
    #[track_caller]
    fn reserve(self, len: usize, element_bytes: usize, name: &str) -> Result<(Extent, Option<Allocation>)> {
        let (job, shape) = (&self.worker.shared.job, [len as u64, element_bytes as u64]);
        let (mut proposal, mut reserved) = (Proposal { shape, ..Proposal::zeroed() }, None);
        let each =
            if element_bytes == UNTYPED { String::new() } else { format!("elements of {element_bytes} ") };
        let wanted = format_args!("{len} {each}bytes at each of {} ranks", self.worker.ranks);

        let (near, leader) = (job.shm.node().members(), job.shm.node().members()[0]);
        if self.worker.id == leader {
            match job.shm.reserve(near.len(), len.saturating_mul(element_bytes.max(1))) {
                Ok(memory) => (proposal.extent, reserved) = (memory.extent(), Some(memory)),
                Err(shortage) => {
                    let message = no_room(wanted, shortage).to_string();
                    proposal.refusal.iter_mut().zip(message.bytes()).for_each(|(to, byte)| *to = byte);
                    proposal.refusals.busy = 1;
                }
            }
        }
        let detail = format_args!("{name}");
        let mut signature = CallSignature::hashed(Purpose::Allocate, (shape, name), detail);
        signature.subject |= HAS_PROPOSAL;
        let refusals = self.barrier.count(self.worker, signature, bytemuck::bytes_of(&proposal), None)?;
        self.barrier.read_first(bytemuck::bytes_of_mut(&mut proposal));
        if proposal.shape != shape {
            let cause = format!("allocates a segment of another shape than rank {leader}'s");
            Err(job.fail(ErrorKind::Mismatch, &cause))
        } else if proposal.refusals.busy > 0 {
            Err(Error::new(
                ErrorKind::Limit,
                String::from_utf8_lossy(&proposal.refusal).trim_end_matches('\0'),
            ))
        } else if refusals.busy > 0 {
            Err(Error::new(ErrorKind::Limit, format!("{wanted} do not fit another host's memory")))
        } else {
            Ok((proposal.extent, reserved))
        }
    }

    /// Memory of this rank's alone for some elements, with `spare` bytes behind them.
    pub(super) fn reserve_part(
        self,
        len: usize,
        size: usize,
        spare: usize,
        action: &str,
    ) -> Result<Allocation> {
        let memory = self.worker.shared.job.shm.reserve(1, len.saturating_mul(size).saturating_add(spare));
        let memory =
            memory.map_err(|shortage| no_room(format_args!("{len} elements of {size} bytes"), shortage))?;
        memory.commit(0, 1).map_err(|error| system_error(action, &error)).map(|()| memory)
    }

    /// Allocates `len` zeroed elements at this rank alone, until the end of the job, and returns the chunk's number.
    pub fn chunk<T: Pod>(self, len: usize) -> Result<u32> {
        const { assert!(size_of::<T>() > 0, "global memory cannot hold zero-sized elements") };
        self.worker.shared.job.check()?;
        let (shm, size) = (&self.worker.shared.job.shm, size_of::<T>());
        let memory = self.reserve_part(len, size, 0, "grow the heap")?;
        let full = || {
            Error::new(
                ErrorKind::Limit,
                format!("the heaps on this host have grown {DIRECTORY_ENTRIES} times, which is the limit"),
            )
        };
        let number = shm.list(memory, self.worker.id, len, size).ok_or_else(full)?;
        Ok(FIRST_CHUNK + number as u32)
    }
}
