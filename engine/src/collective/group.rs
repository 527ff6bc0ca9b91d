//! The shared memory of a team on one node: its members' flags, and their staging buffers.
//!
//! A team gets each at its first collective that needs it, so a team that makes none costs nothing. If the node has none left,
//! all members learn that together, and the team goes by messages.

use std::cell::OnceCell;
use std::ptr::NonNull;

use amlink_collective::{Call, Collective, Counts, STAGING_BYTES};
use amlink_nic::{Extent, FLAG_DATA_BYTES, FlagGroup, Region};
use bytemuck::Zeroable;

use super::barrier::{Barrier, CallSignature, Purpose};
use super::blocking::Blocking;
use super::signature::{SET_UP, Signature};
use super::team::Membership;
use crate::Result;
use crate::error::system_error;

pub struct Group {
    pub barrier: Barrier,
    /// Two buffers for each member, which it uses in turn as it does the slots of its flags. Their pages get memory when used.
    pub staging: OnceCell<Option<Region>>,
}

impl Group {
    /// Collective. The team's flags, unless some member has no free channel.
    #[cold]
    pub fn new(blocking: &Blocking<'_>, membership: &Membership) -> Result<Option<Self>> {
        let (worker, ranks) = (blocking.team.worker, membership.members().len());
        let (shm, mut numbers) = (&worker.shared.job.shm, vec![0usize; ranks]);
        let mine = [shm.take_channel(worker.id, ranks).unwrap_or(0)];
        let call = Call::new(Collective::Allgather, ranks, Counts::Each(1), size_of::<usize>());
        let (input, output) = (bytemuck::cast_slice(&mine), bytemuck::cast_slice_mut(&mut numbers));
        let signature = Some(Signature(blocking.signature.unwrap_or_default().0 | SET_UP));
        Blocking { signature, ..*blocking }.by_messages(
            membership,
            membership.next_key(),
            &call,
            input,
            output,
        )?;
        let channels = membership.members().iter().zip(numbers).filter(|&(_, number)| number != 0);
        let flags = FlagGroup::new(shm, channels.collect());
        if flags.channels().len() < ranks {
            return Ok(None);
        }
        // Mismatched collectives can give ranks different ideas of one team. Soundness needs them to have the same flags.
        let mac = shm.mac(bytemuck::cast_slice(&Vec::from_iter(
            flags.channels().iter().map(|&(rank, number)| [rank, number]),
        )));
        let (barrier, subject) =
            (Barrier::new(flags, membership.me()), bytemuck::pod_read_unaligned(&mac[..8]));
        barrier.arrive_and_wait(
            worker,
            CallSignature {
                at: blocking.at,
                ..CallSignature::about(Purpose::NewTeam, subject, format_args!(""))
            },
            &[],
        )?;
        Ok(Some(Self { barrier, staging: OnceCell::new() }))
    }

    /// Collective. Makes room to stage `len` bytes in a round, and returns whether there is.
    #[inline]
    pub fn make_room(&self, blocking: &Blocking<'_>, len: usize) -> Result<bool> {
        match self.staging.get() {
            _ if len <= FLAG_DATA_BYTES => Ok(true),
            Some(staging) => Ok(staging.is_some()),
            None => self.allocate(blocking).map(|staging| self.staging.get_or_init(|| staging).is_some()),
        }
    }

    /// The first member keeps its hold until the team is dropped, which is after a further round, so the others can take theirs.
    #[cold]
    fn allocate(&self, blocking: &Blocking<'_>) -> Result<Option<Region>> {
        let (job, ranks) = (&blocking.team.worker.shared.job, self.barrier.ranks().len());
        let reserved =
            (self.barrier.me == 0).then(|| job.shm.reserve(ranks, 2 * STAGING_BYTES).ok()).flatten();
        let mut extent = reserved.as_ref().map_or(Extent::zeroed(), |memory| memory.extent());
        blocking.round(&self.barrier, Purpose::SetUp, bytemuck::bytes_of(&extent))?;
        self.barrier.read_first(bytemuck::bytes_of_mut(&mut extent));
        let map = || Region::map(job.shm.hold(extent)?, 0..ranks, 2 * STAGING_BYTES, 1);
        let mapped = (bytemuck::bytes_of(&extent) != [0; size_of::<Extent>()]).then(map).transpose();
        mapped.map_err(|error| job.fail_with(&system_error("map a team's shared memory", &error)))
    }

    /// Where a member stages `len` bytes in a round. There must be room.
    #[inline(always)]
    pub fn staged(&self, member: usize, round: u64, len: usize) -> NonNull<[u8]> {
        if len <= FLAG_DATA_BYTES {
            return self.barrier.flags(member).data(round, len);
        }
        let staging = self.staging.get().and_then(Option::as_ref).filter(|_| len <= STAGING_BYTES);
        staging
            .and_then(|staging| staging.span(member, round as usize % 2 * STAGING_BYTES, len, 1))
            .expect("room was made")
            .as_ptr()
    }
}
