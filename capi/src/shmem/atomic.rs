//! Atomic operations. Fetching and setting are a get and a put of one word, which are single loads and stores.

use std::ffi::c_int;

use amlink_am::{Pod, Result, bytemuck};
use amlink_engine::progress::call::Call as Reply;
use amlink_engine::rma::atomic::{ADD, COMPARE_SWAP, Operation, WORD_4, WORD_8};

use super::context::Context;
use super::ordering::collect;
use super::symmetric::directly;
use super::{Pe, rma, this};
use crate::call::{Call, bytes_mut};

/// The bits of a value of 4 or 8 bytes. Both of our platforms are little-endian.
#[inline(always)]
fn word<T: Pod>(value: T) -> u64 {
    let mut word = 0u64;
    bytemuck::bytes_of_mut(&mut word)[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
    word
}

#[inline(always)]
fn operation<T>(op: u32) -> Operation {
    Operation { op, class: if size_of::<T>() == 4 { WORD_4 } else { WORD_8 } }
}

/// An operation with its operand and its expected value.
type Change = (u32, u64, u64);

impl Pe {
    #[inline(always)]
    pub(super) fn update<T>(&self, dest: *mut T, op: u32, operand: u64, rank: usize) -> Result<()> {
        self.rma.update(self.locate_word(dest, rank)?, operation::<T>(op), operand).map(drop)
    }

    /// Fills `before`, unless it returns the reply that is to do so.
    #[inline(always)]
    fn start<T>(
        &self,
        dest: *mut T,
        (op, operand, expected): Change,
        rank: usize,
        before: &mut [u8],
    ) -> Result<Option<Reply<'static>>> {
        let (word, reply) =
            self.rma.fetch(self.locate_word(dest, rank)?, operation::<T>(op), operand, expected)?;
        if reply.is_none() {
            before.copy_from_slice(&word.to_le_bytes()[..size_of::<T>()]);
        }
        Ok(reply)
    }

    #[inline(always)]
    pub(super) fn fetch<T: Pod>(&self, dest: *mut T, change: Change, rank: usize) -> Result<T> {
        let mut before = T::zeroed();
        let place = bytemuck::bytes_of_mut(&mut before);
        self.start(dest, change, rank, place)?.map_or(Ok(()), |reply| collect(reply, place))?;
        self.rma.worker.keep_moving();
        Ok(before)
    }
}

/// Returns the bits that were there before, if it could be done [`directly`]. A loop of those that `polls` lets handlers run.
#[inline(always)]
fn change_directly<T>(
    context: impl Context,
    dest: *mut T,
    (op, operand, expected): Change,
    number: c_int,
    polls: bool,
) -> Option<u64> {
    let place = dest.is_aligned().then_some((dest.cast_const().cast(), size_of::<T>()))?;
    directly(
        context,
        place,
        number,
        #[inline(always)]
        |span, pe| {
            let before = operation::<T>(op).apply(span, operand, expected);
            polls.then(|| pe.rma.worker.keep_moving());
            before
        },
    )
}

#[inline(always)]
fn blocking<T: Pod>(context: impl Context, dest: *mut T, change: Change, number: c_int, call: Call) -> T {
    #[inline(never)]
    fn by_engine<T: Pod>(
        context: impl Context,
        dest: *mut T,
        change: Change,
        number: c_int,
        call: Call,
    ) -> T {
        call.run(|| this().and_then(|pe| pe.fetch(dest, change, pe.rank_of(context, number)?)))
    }
    match change_directly(context, dest, change, number, true) {
        Some(before) => bytemuck::pod_read_unaligned(&before.to_le_bytes()[..size_of::<T>()]),
        None => by_engine(context, dest, change, number, call),
    }
}

#[inline(never)]
fn non_blocking<T>(
    context: impl Context,
    before: *mut T,
    dest: *mut T,
    change: Change,
    number: c_int,
    call: Call,
) {
    call.run(|| {
        // SAFETY: see the top of `shmem.rs`.
        let (pe, before) = (this()?, unsafe { bytes_mut(before.cast(), size_of::<T>()) }?);
        pe.start(dest, change, pe.rank_of(context, number)?, before)?
            .map_or(Ok(()), |reply| pe.defer(reply, before))
    })
}

/// `shmem_fence` orders an atomic before a later atomic fetch. Its own release cannot keep a store before a load, on x86 or on Arm, so
/// the fetch has the full fence, and puts do without one.
#[inline(always)]
fn order_after_stores() {
    std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
}

pub extern "C" fn fetch<C: Context, T: Pod>(context: C, source: *const T, number: c_int, call: Call) -> T {
    order_after_stores();
    rma::get_one(context, source, number, call)
}

pub extern "C" fn fetch_nbi<C: Context, T>(
    context: C,
    value: *mut u8,
    source: *const u8,
    number: c_int,
    call: Call,
) {
    order_after_stores();
    rma::get_nbi::<C, 1>(context, value, source, size_of::<T>(), number, call)
}

pub extern "C" fn set<C: Context, T: Pod>(context: C, dest: *mut T, value: T, number: c_int, call: Call) {
    rma::put_one(context, dest, value, number, call)
}

pub extern "C" fn update<C: Context, T: Pod, const OP: u32>(
    context: C,
    dest: *mut T,
    value: T,
    number: c_int,
    call: Call,
) {
    if change_directly(context, dest, (OP, word(value), 0), number, false).is_none() {
        update_by_engine(context, dest, OP, word(value), number, call)
    }
}

#[inline(never)]
fn update_by_engine<T>(
    context: impl Context,
    dest: *mut T,
    op: u32,
    operand: u64,
    number: c_int,
    call: Call,
) {
    call.run(|| this().and_then(|pe| pe.update(dest, op, operand, pe.rank_of(context, number)?)))
}

pub extern "C" fn inc<C: Context, T: Pod + From<u8>>(context: C, dest: *mut T, number: c_int, call: Call) {
    update::<C, T, ADD>(context, dest, 1.into(), number, call)
}

pub extern "C" fn fetch_with<C: Context, T: Pod, const OP: u32>(
    context: C,
    dest: *mut T,
    value: T,
    number: c_int,
    call: Call,
) -> T {
    blocking(context, dest, (OP, word(value), 0), number, call)
}

pub extern "C" fn fetch_with_nbi<C: Context, T: Pod, const OP: u32>(
    context: C,
    before: *mut T,
    dest: *mut T,
    value: T,
    number: c_int,
    call: Call,
) {
    non_blocking(context, before, dest, (OP, word(value), 0), number, call)
}

pub extern "C" fn fetch_inc<C: Context, T: Pod + From<u8>>(
    context: C,
    dest: *mut T,
    number: c_int,
    call: Call,
) -> T {
    fetch_with::<C, T, ADD>(context, dest, 1.into(), number, call)
}

pub extern "C" fn fetch_inc_nbi<C: Context, T: Pod + From<u8>>(
    context: C,
    before: *mut T,
    dest: *mut T,
    number: c_int,
    call: Call,
) {
    fetch_with_nbi::<C, T, ADD>(context, before, dest, 1.into(), number, call)
}

pub extern "C" fn compare_swap<C: Context, T: Pod>(
    context: C,
    dest: *mut T,
    expected: T,
    value: T,
    number: c_int,
    call: Call,
) -> T {
    blocking(context, dest, (COMPARE_SWAP, word(value), word(expected)), number, call)
}

pub extern "C" fn compare_swap_nbi<C: Context, T: Pod>(
    context: C,
    before: *mut T,
    dest: *mut T,
    expected: T,
    value: T,
    number: c_int,
    call: Call,
) {
    non_blocking(context, before, dest, (COMPARE_SWAP, word(value), word(expected)), number, call)
}
