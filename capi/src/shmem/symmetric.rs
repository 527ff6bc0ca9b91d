//! Finding the segment that a symmetric address lies in.

use std::ffi::c_int;
use std::marker::PhantomData;

use amlink_am::Result;
use amlink_engine::buffer::{Address, Untyped};
use amlink_nic::{Region, Span, UNTYPED};

use super::context::Context;
use super::{PE, Pe, globals, this};
use crate::call::{Call, needs_no_frame, refusal};

/// Some of this process's addresses, which are those of its part of a segment from `offset`.
pub struct Range {
    pub start: usize,
    pub len: usize,
    pub segment: u32,
    pub offset: usize,
    /// The parts of the segment on this node.
    pub region: Region,
}

/// In the order of their addresses.
#[derive(Default)]
pub struct Ranges(Vec<Range>);

impl Ranges {
    pub fn add(&mut self, ranges: impl IntoIterator<Item = Range>) {
        self.0.extend(ranges);
        self.0.sort_unstable_by_key(|range| range.start);
    }

    pub fn remove(&mut self, segment: u32) {
        self.0.retain(|range| range.segment != segment);
    }

    /// The range that has `len` bytes from an address, and their offset in its segment.
    #[inline(always)]
    fn find(&self, address: usize, len: usize) -> Option<(&Range, usize)> {
        // The compiler does not always inline `partition_point`, and the call adds a tenth to a short put or get.
        let mut ranges = &self.0[..];
        while ranges.len() > 1 {
            let (lower, upper) = ranges.split_at(ranges.len() / 2);
            ranges = if address < upper[0].start { lower } else { upper };
        }
        let range = ranges.first()?;
        let skip = address.checked_sub(range.start)?;
        (skip < range.len && len <= range.len - skip).then_some((range, range.offset + skip))
    }
}

/// Makes an access that is only loads and stores and needs no [`Call`], which is what most are in a job on one host. Anything else gives
/// `None`, and is left to the engine.
#[inline(always)]
pub(super) fn directly<R>(
    context: impl Context,
    (address, len): (*const u8, usize),
    number: c_int,
    access: impl FnOnce(Span<'_>, &Pe) -> R,
) -> Option<R> {
    let pe = needs_no_frame().then(|| PE.0.get())?.filter(|pe| pe.is_all_direct)?;
    // SAFETY: only the collective calls of the heap change the ranges, and `access` makes none.
    let (range, offset) = unsafe { pe.symmetric.try_borrow_unguarded() }.ok()?.find(address.addr(), len)?;
    Some(access(range.region.span(pe.member(context, number)?, offset, len, UNTYPED)?, pe))
}

impl Pe {
    /// The place at `rank` of the `len` bytes that are at `address` here.
    #[inline(always)]
    pub(super) fn locate(&self, address: *const u8, len: usize, rank: usize) -> Result<Address<Untyped>> {
        #[cold]
        #[inline(never)]
        fn not_symmetric(pe: &Pe, address: *const u8, len: usize) -> amlink_am::Error {
            match pe.symmetric.borrow().find(address.addr(), 1) {
                Some(_) => refusal(format_args!(
                    "the {len} bytes at {address:p} run past the end of symmetric memory"
                )),
                None => refusal(format_args!(
                    "the address {address:p} is not symmetric: it is neither in the symmetric heap, nor a global or static \
                     variable that the program's own file can write"
                )),
            }
        }
        let found =
            self.symmetric.borrow().find(address.addr(), len).map(|(range, offset)| (range.segment, offset));
        let (segment, index) = found.ok_or_else(|| not_symmetric(self, address, len))?;
        Ok(Address { segment, rank: rank as u32, index: index as u64, element: PhantomData })
    }

    /// The same for a word that is used atomically.
    #[inline(always)]
    pub(super) fn locate_word<T>(&self, address: *const T, rank: usize) -> Result<Address<Untyped>> {
        if !address.is_aligned() {
            return Err(refusal(format_args!(
                "the address {address:p} is not a multiple of {}",
                align_of::<T>()
            )));
        }
        self.locate(address.cast(), size_of::<T>(), rank)
    }
}

pub extern "C" fn addr_accessible(address: *const u8, number: c_int, call: Call) -> c_int {
    call.run(|| {
        let pe = this()?;
        let is_symmetric =
            pe.symmetric.borrow().find(address.addr(), 1).is_some() || globals::is_constant(address, 1);
        Ok((is_symmetric && (number as usize) < pe.rank.ranks()).into())
    })
}

/// It gives null for whatever cannot be reached by loads and stores, as an address that is not symmetric cannot.
pub extern "C" fn ptr(address: *mut u8, number: c_int, call: Call) -> *mut u8 {
    call.run(|| {
        let pe = this()?;
        let (rank, symmetric) = (pe.rank_of((), number)?, pe.symmetric.borrow());
        let found = symmetric.find(address.addr(), 1).and_then(|(Range { region, .. }, offset)| {
            let place = pe.rma.worker.shared.job.shm.node().find(rank)?;
            Some(if rank == pe.rank.id() {
                address
            } else {
                region.span(place, offset, 1, UNTYPED)?.as_ptr().as_ptr().cast()
            })
        });
        let is_near = || pe.rma.worker.shared.job.shm.node().find(rank).is_some();
        let constant = || (globals::is_constant(address, 1) && is_near()).then_some(address);
        Ok(found.or_else(constant).unwrap_or(std::ptr::null_mut()))
    })
}
