//! The collectives that move data, on teams. They read and write only this PE's buffers, which therefore need not be symmetric.

use std::ffi::c_int;

use amlink_am::Result;
use amlink_am::internal::typed;
use amlink_collective::Collective::{Allgather, Allgatherv, Alltoall, Bcast};
use amlink_engine::buffer::Loan;
use amlink_engine::collective::plan::Plan;
use amlink_engine::collective::{Arguments, Team};

use super::context::no_such_pe;
use super::strided::Strided;
use super::team::{Handle, WORLD};
use super::{Pe, length, this};
use crate::call::{Call, bytes};

/// A routine's destination and its source.
#[derive(Clone, Copy)]
pub struct Buffers(pub *mut u8, pub *const u8);

#[inline(always)]
pub fn loan(start: *const u8, len: usize, is_written: bool) -> Result<Loan<'static>> {
    // SAFETY: see the top of `shmem.rs`. The slice only checks the pointer.
    unsafe { bytes(start, len).map(|checked| Loan::raw(start.cast_mut(), checked.len(), is_written)) }
}

impl Buffers {
    /// Runs a collective on bytes, with so many in the destination and in the source.
    #[inline(always)]
    fn run(self, team: &Team<'_>, plan: Plan<'_>, [dest_len, source_len]: [usize; 2]) -> Result<()> {
        let (output, input) = (loan(self.0, dest_len, true)?, loan(self.1, source_len, false)?);
        team.run_on_loans(&mut Arguments { plan, element_bytes: 1, input, output, combiner: None })
    }

    /// The root sends from its source, which no step writes. Its own destination is filled if it `fills_root`.
    pub fn broadcast(self, team: &Team<'_>, len: usize, root: c_int, fills_root: bool) -> Result<()> {
        let (count, is_root) = (team.members().len(), team.id() == root as usize);
        if root as usize >= count {
            return Err(no_such_pe(root, count));
        }
        let data = if is_root { self.1.cast_mut() } else { self.0 };
        Self(data, data).run(team, Plan::in_place(Bcast, len).at(root as usize), [len, 0])?;
        if is_root && fills_root && self.0 != data && loan(self.0, len, true)?.len() > 0 {
            // SAFETY: see the top of `shmem.rs`.
            unsafe { amlink_nic::move_short(self.1, self.0, len) };
        }
        Ok(())
    }

    pub fn collect(self, team: &Team<'_>, len: usize) -> Result<()> {
        let lens = team.gather_all(len)?;
        let total = lens.iter().fold(0, |total: usize, &len| total.saturating_add(len));
        self.run(team, Plan::uneven(Allgatherv, &lens, None), [total, len])
    }

    pub fn fcollect(self, team: &Team<'_>, len: usize) -> Result<()> {
        self.run(team, Plan::new(Allgather, len), [length(team.members().len(), len)?, len])
    }

    pub fn alltoall(self, team: &Team<'_>, len: usize) -> Result<()> {
        self.run(team, Plan::new(Alltoall, len), [length(team.members().len(), len)?; 2])
    }

    pub fn alltoalls<const SIZE: usize>(
        self,
        team: &Team<'_>,
        strides: [isize; 2],
        count: usize,
    ) -> Result<()> {
        let total = length(team.members().len(), count)?;
        let (dest, source) = (
            Strided::<SIZE>::new(self.0, strides[0], total)?,
            Strided::<SIZE>::new(self.1, strides[1], total)?,
        );
        if strides == [1; 2] {
            return self.alltoall(team, count * SIZE);
        }
        let [mut outgoing, mut incoming] = [(); 2].map(|()| vec![0u8; total * SIZE]);
        // SAFETY: see the top of `shmem.rs`. Our own buffers have so many elements.
        unsafe {
            Strided::new(outgoing.as_mut_ptr(), 1, total)?.copy_from(source, total);
            Self(incoming.as_mut_ptr(), outgoing.as_ptr()).alltoall(team, count * SIZE)?;
            dest.copy_from(Strided::new(incoming.as_ptr(), 1, total)?, total);
        }
        Ok(())
    }
}

impl Pe {
    pub(super) fn barrier_all(&self) -> Result<()> {
        self.quiet()?;
        typed(self.team(WORLD)?).barrier()
    }
}

#[inline(always)]
pub fn on_team(team: Handle, call: Call, body: impl FnOnce(Team<'static>) -> Result<()>) -> c_int {
    call.wait(|| body(this()?.team(team)?).map(|()| 0))
}

pub extern "C" fn barrier_all(call: Call) {
    call.wait(|| this()?.barrier_all())
}

pub extern "C" fn sync_all(call: Call) {
    sync(WORLD, call);
}

pub extern "C" fn sync(team: Handle, call: Call) -> c_int {
    on_team(team, call, |team| typed(team).barrier())
}

pub extern "C" fn broadcast<const SIZE: usize>(
    team: Handle,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    root: c_int,
    call: Call,
) -> c_int {
    on_team(team, call, |team| Buffers(dest, source).broadcast(&team, length(count, SIZE)?, root, true))
}

pub extern "C" fn collect<const SIZE: usize>(
    team: Handle,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    call: Call,
) -> c_int {
    on_team(team, call, |team| Buffers(dest, source).collect(&team, length(count, SIZE)?))
}

pub extern "C" fn fcollect<const SIZE: usize>(
    team: Handle,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    call: Call,
) -> c_int {
    on_team(team, call, |team| Buffers(dest, source).fcollect(&team, length(count, SIZE)?))
}

pub extern "C" fn alltoall<const SIZE: usize>(
    team: Handle,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    call: Call,
) -> c_int {
    on_team(team, call, |team| Buffers(dest, source).alltoall(&team, length(count, SIZE)?))
}

pub extern "C" fn alltoalls<const SIZE: usize>(
    team: Handle,
    dest: *mut u8,
    source: *const u8,
    dest_stride: isize,
    source_stride: isize,
    count: usize,
    call: Call,
) -> c_int {
    on_team(team, call, |team| {
        Buffers(dest, source).alltoalls::<SIZE>(&team, [dest_stride, source_stride], count)
    })
}
