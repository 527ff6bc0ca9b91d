//! Puts and gets of elements that lie at even distances.

use std::ffi::c_int;
use std::panic::Location;

use amlink_am::Result;
use amlink_engine::buffer::Access;

use super::context::Context;
use super::{Pe, this};
use crate::call::{Call, refusal};

/// Elements of `SIZE` bytes, with the bytes from each to the next.
#[derive(Clone, Copy)]
pub struct Strided<const SIZE: usize> {
    first: *mut u8,
    step: isize,
}

impl<const SIZE: usize> Strided<SIZE> {
    /// For `count` elements that are `stride` elements apart.
    pub fn new(first: *const u8, stride: isize, count: usize) -> Result<Self> {
        let reach =
            stride.unsigned_abs().max(1).checked_mul(SIZE).and_then(|step| step.checked_mul(count.max(1)));
        match reach.filter(|&reach| reach <= isize::MAX as usize) {
            _ if first.is_null() && count > 0 => Err(refusal(format_args!("a buffer is null"))),
            Some(_) => Ok(Self { first: first.cast_mut(), step: stride * SIZE as isize }),
            None => Err(refusal(format_args!("no buffer has {count} elements with a stride of {stride}"))),
        }
    }

    #[inline(always)]
    fn at(self, index: usize) -> *mut u8 {
        self.first.wrapping_offset(self.step * index as isize)
    }

    /// # Safety
    /// Both must have so many elements.
    pub unsafe fn copy_from(self, source: Self, count: usize) {
        // SAFETY: the caller's promise.
        (0..count).for_each(|index| unsafe { self.at(index).copy_from(source.at(index), SIZE) });
    }

    /// Lends `visit` the same elements at `rank`, if loads and stores reach them. True if they do.
    fn reach(
        self,
        pe: &Pe,
        count: usize,
        rank: usize,
        needs: Access,
        visit: impl FnOnce(Self),
    ) -> Result<bool> {
        let (lowest, highest) = (self.at(0).min(self.at(count - 1)), self.at(0).max(self.at(count - 1)));
        let len = highest.addr() - lowest.addr() + SIZE;
        // The caller's access to each element then finds what is wrong.
        let Ok(address) = pe.locate(lowest, len, rank) else { return Ok(false) };
        let reached = pe.rma.reach(address, len, needs, false, |span| {
            visit(Self {
                first: span.as_ptr().as_ptr().cast::<u8>().wrapping_add(self.first.addr() - lowest.addr()),
                ..self
            });
        })?;
        Ok(reached
            .inspect(|()| pe.rma.worker.note_line(Location::caller(), rank, count * SIZE, true))
            .is_some())
    }
}

pub extern "C" fn put<C: Context, const SIZE: usize>(
    context: C,
    dest: *mut u8,
    source: *const u8,
    dest_stride: isize,
    source_stride: isize,
    count: usize,
    number: c_int,
    call: Call,
) {
    call.run(|| {
        let (pe, dest, source) = (
            this()?,
            Strided::<SIZE>::new(dest, dest_stride, count)?,
            Strided::new(source, source_stride, count)?,
        );
        let rank = pe.rank_of(context, number)?;
        // SAFETY: see the top of `shmem.rs`.
        unsafe {
            if count == 0
                || dest.reach(pe, count, rank, Access::Write, |dest| dest.copy_from(source, count))?
            {
                return Ok(());
            }
            (0..count).try_for_each(|index| pe.put(dest.at(index), source.at(index), SIZE, rank))
        }
    })
}

pub extern "C" fn get<C: Context, const SIZE: usize>(
    context: C,
    dest: *mut u8,
    source: *const u8,
    dest_stride: isize,
    source_stride: isize,
    count: usize,
    number: c_int,
    call: Call,
) {
    call.run(|| {
        let (pe, dest, source) = (
            this()?,
            Strided::<SIZE>::new(dest, dest_stride, count)?,
            Strided::new(source, source_stride, count)?,
        );
        let rank = pe.rank_of(context, number)?;
        // SAFETY: see the top of `shmem.rs`.
        unsafe {
            if count == 0
                || source.reach(pe, count, rank, Access::Read, |source| dest.copy_from(source, count))?
            {
                return Ok(());
            }
            (0..count).try_for_each(|index| pe.get::<false>(dest.at(index), source.at(index), SIZE, rank))?;
        }
        pe.collect_all()
    })
}
