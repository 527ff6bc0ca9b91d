//! Allocating a team's segment. Each member allocates its own part, and the members on its node map that.

use amlink_nic::{Allocation, Extent, NodeSegment, Region};
use bytemuck::{Pod, Zeroable};

use super::Rma;
use crate::buffer::TeamParts;
use crate::collective::Team;
use crate::collective::barrier::{CallSignature, Purpose};
use crate::error::{foreign_handle, system_error};
use crate::{Error, ErrorKind, Result};

/// What each member tells the others.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PartKey {
    /// It is all zeros if the member's host has no room.
    extent: Extent,
    len: usize,
    /// A mismatched program could write this message, so a MAC ties the extent to its owner, its shape and this one segment.
    mac: [u8; 32],
}

impl PartKey {
    /// `segment` is a MAC of the segment's number, the size of its elements and its members.
    fn expected_mac(self, shm: &NodeSegment, owner: usize, segment: &[u8; 32]) -> [u8; 32] {
        shm.mac(&[bytemuck::bytes_of(&Self { mac: *segment, ..self }), &owner.to_ne_bytes()].concat())
    }
}

impl Rma<'_> {
    /// Collective over a team. Allocates `len` zeroed elements at this member, and returns the segment's number and each member's
    /// length. Members must agree on `what`.
    #[track_caller]
    pub fn allocate_for_team<T: Pod>(
        self,
        team: &Team<'_>,
        len: usize,
        what: &str,
    ) -> Result<(u32, Vec<usize>)> {
        const { assert!(size_of::<T>() > 0, "a segment cannot hold zero-sized elements") };
        let (job, members, size) = (&self.worker.shared.job, team.members(), size_of::<T>());
        if !std::ptr::eq(team.worker, self.worker) || members.highest() >= job.ranks {
            return Err(foreign_handle("team"));
        }
        let name = format!("{what} of `{}`", std::any::type_name::<T>());
        let detail = format_args!("{name}");
        let signature = CallSignature::hashed(Purpose::Allocate, &name, detail);
        team.agree(CallSignature {
            subject: signature.subject & !super::allocation::HAS_PROPOSAL,
            ..signature
        })?;
        let id = self.agree_on_number(team)?;
        let segment = job.shm.mac(bytemuck::cast_slice(&Vec::from_iter(
            [id as usize, size].into_iter().chain(members.iter()),
        )));
        // This hold lasts until the last barrier below, by when every member has its own.
        let reserved = self.reserve_part(len, size, 8, "allocate a segment");
        let key = PartKey {
            extent: reserved.as_ref().map_or(Extent::zeroed(), Allocation::extent),
            len,
            mac: [0; 32],
        };
        let keys = team.gather_all(PartKey { mac: key.expected_mac(&job.shm, job.rank, &segment), ..key })?;
        if let Some((rank, key)) = members.iter().zip(&keys).find(|(_, key)| key.extent == Extent::zeroed()) {
            let message =
                format!("rank {rank}'s {} elements of {size} bytes do not fit its host's memory", key.len);
            return Err(reserved.err().unwrap_or_else(|| Error::new(ErrorKind::Limit, message)));
        }
        let mut near = vec![None; job.shm.node().members().len()];
        for (rank, key) in members.iter().zip(&keys) {
            let Some(place) = job.shm.node().find(rank) else { continue };
            if key.mac != key.expected_mac(&job.shm, rank, &segment) {
                return Err(job
                    .fail(ErrorKind::Mismatch, &format!("found that rank {rank} is not allocating {name}")));
            }
            let mapped = job
                .shm
                .hold(key.extent)
                .and_then(|memory| Region::map(memory, place..place + 1, key.len, size));
            near[place] =
                Some(mapped.map_err(|error| job.fail_with(&system_error("allocate a segment", &error)))?);
        }
        let mut lens = Vec::from_iter(members.iter().zip(&keys).map(|(rank, key)| (rank, key.len)));
        lens.sort_unstable();
        let parts = TeamParts { lens: lens.into(), element_bytes: size, near };
        self.in_both_tables(|table| table.add_of_team(id, parts.clone()));
        drop(parts);
        Ok((self.open_new(team, id, what)?, keys.iter().map(|key| key.len).collect()))
    }

    /// Collective. The first number that every member has free.
    #[track_caller]
    fn agree_on_number(self, team: &Team<'_>) -> Result<u32> {
        let mut proposed = 0;
        loop {
            let own = self.memory.segments.borrow().next_number_of_team(proposed).map_or(u64::MAX, u64::from);
            let [least, not_most] = team.least([own, !own])?;
            let used_up =
                |_| Error::new(ErrorKind::Limit, "a member of the team has no number left for a segment");
            proposed = u32::try_from(!not_most).map_err(used_up)?;
            if least == !not_most {
                return Ok(proposed);
            }
        }
    }
}
