//! The deprecated collectives, on active sets. Each set becomes a team at its first use, so `pSync`, which comes last, is not read.

use std::ffi::c_int;

use amlink_am::Result;
use amlink_am::internal::typed;
use amlink_collective::RankSet;
use amlink_engine::collective::Team;

use super::collective::Buffers;
use super::team::{DERIVED, WORLD};
use super::{Pe, length, this};
use crate::call::{Call, refusal};

/// Its first PE, the logarithm of its stride, and its size.
pub type ActiveSet = [c_int; 3];

impl Pe {
    fn active_set(&self, [start, log_stride, size]: ActiveSet) -> Result<Team<'static>> {
        let (world, ranks) = (self.team(WORLD)?, self.rank.ranks());
        let (first, shift, len) =
            (start as usize, if size == 1 { 0 } else { log_stride as u32 }, size as usize);
        if (first, shift, len) == (0, 0, ranks) {
            return Ok(world);
        }
        let is_in_job =
            first < ranks && (1..=ranks).contains(&len) && shift < 32 && first + ((len - 1) << shift) < ranks;
        let members = is_in_job.then(|| RankSet::strided(first, 1 << shift, len));
        let Some(members) = members.filter(|members| members.place(self.rank.id()).is_some()) else {
            return Err(refusal(format_args!(
                "the active set of {size} PEs from {start}, with a stride of 2 to the power {log_stride}, must lie within the \
                 {ranks} PEs and include the caller"
            )));
        };
        let number = DERIVED | (first as u64) << 32 | (len as u64) << 5 | u64::from(shift);
        Ok(self
            .teams
            .borrow_mut()
            .active_sets
            .entry(number)
            .or_insert_with(|| world.create(number, members, None))
            .clone())
    }
}

#[inline(always)]
pub fn on(set: ActiveSet, call: Call, body: impl FnOnce(Team<'static>) -> Result<()>) {
    call.wait(|| body(this()?.active_set(set)?))
}

pub extern "C" fn barrier(start: c_int, log_stride: c_int, size: c_int, call: Call) {
    on([start, log_stride, size], call, |team| this()?.quiet().and_then(|()| typed(team).barrier()))
}

pub extern "C" fn sync(start: c_int, log_stride: c_int, size: c_int, call: Call) {
    on([start, log_stride, size], call, |team| typed(team).barrier())
}

pub extern "C" fn broadcast<const SIZE: usize>(
    dest: *mut u8,
    source: *const u8,
    count: usize,
    root: c_int,
    start: c_int,
    log_stride: c_int,
    size: c_int,
    call: Call,
) {
    on([start, log_stride, size], call, |team| {
        Buffers(dest, source).broadcast(&team, length(count, SIZE)?, root, false)
    })
}

macro_rules! with_count {
    ($($name:ident)*) => {$(
        pub extern "C" fn $name<const SIZE: usize>(
            dest: *mut u8, source: *const u8, count: usize, start: c_int, log_stride: c_int, size: c_int, call: Call,
        ) {
            on([start, log_stride, size], call, |team| Buffers(dest, source).$name(&team, length(count, SIZE)?))
        }
    )*};
}
with_count!(collect fcollect alltoall);

pub extern "C" fn alltoalls<const SIZE: usize>(
    dest: *mut u8,
    source: *const u8,
    dest_stride: isize,
    source_stride: isize,
    count: usize,
    start: c_int,
    log_stride: c_int,
    size: c_int,
    call: Call,
) {
    on([start, log_stride, size], call, |team| {
        Buffers(dest, source).alltoalls::<SIZE>(&team, [dest_stride, source_stride], count)
    })
}
