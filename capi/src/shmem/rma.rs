//! Puts and gets of consecutive elements.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::fence;

use amlink_am::{Pod, Result};
use amlink_engine::buffer::Scope;
use amlink_engine::rma::atomic::{ADD, Operation, SWAP, WORD_8};

use super::context::Context;
use super::ordering::collect;
use super::symmetric::directly;
use super::{Pe, globals, length, this};
use crate::call::{Call, bytes, bytes_mut, refusal};

const SIGNAL_SET: c_int = 0;
const SIGNAL_ADD: c_int = 1;

impl Pe {
    /// The source may be used again at once, so this is a non-blocking put too.
    #[inline]
    pub(super) fn put(&self, dest: *mut u8, source: &[u8], rank: usize) -> Result<()> {
        if source.is_empty() { Ok(()) } else { self.rma.put(self.locate(dest, source.len(), rank)?, source) }
    }

    #[inline]
    fn get(&self, dest: &mut [u8], source: *const u8, rank: usize) -> Result<()> {
        match self.locate(source, dest.len(), rank) {
            Ok(from) => self.rma.read(from, dest)?.map_or(Ok(()), |reply| collect(reply, dest))?,
            Err(error) => get_constant(dest, source, error)?,
        }
        fence(Acquire);
        self.rma.worker.keep_moving();
        Ok(())
    }

    #[inline]
    pub(super) fn start_get(&self, dest: &'static mut [u8], source: *const u8, rank: usize) -> Result<()> {
        match self.locate(source, dest.len(), rank) {
            Ok(from) => self
                .rma
                .get_borrowed(from, dest, &Scope::forever())?
                .map_or(Ok(()), |(reply, into)| self.defer(reply, into)),
            Err(error) => get_constant(dest, source, error),
        }
    }
}

/// For a source that is in no segment. That is an error, unless it has no bytes or is a constant.
#[cold]
#[inline(never)]
fn get_constant(dest: &mut [u8], source: *const u8, error: amlink_am::Error) -> Result<()> {
    if !dest.is_empty() && !globals::is_constant(source, dest.len()) {
        return Err(error);
    }
    // SAFETY: the bytes are in the program's file.
    unsafe { bytes(source, dest.len()) }.map(|source| dest.copy_from_slice(source))
}

/// These two are for what is not done [`directly`].
#[inline(never)]
fn put_by_engine(
    context: impl Context,
    dest: *mut u8,
    source: *const u8,
    [count, size]: [usize; 2],
    number: c_int,
    call: Call,
) {
    call.run(|| {
        let pe = this()?;
        // SAFETY: see the top of `shmem.rs`.
        pe.put(dest, unsafe { bytes(source, length(count, size)?) }?, pe.rank_of(context, number)?)
    })
}

#[inline(never)]
fn get_by_engine<const WAITS: bool>(
    context: impl Context,
    dest: *mut u8,
    source: *const u8,
    [count, size]: [usize; 2],
    number: c_int,
    call: Call,
) {
    call.run(|| {
        let pe = this()?;
        // SAFETY: see the top of `shmem.rs`.
        let (dest, rank) = (unsafe { bytes_mut(dest, length(count, size)?) }?, pe.rank_of(context, number)?);
        if WAITS { pe.get(dest, source, rank) } else { pe.start_get(dest, source, rank) }
    })
}

#[inline(always)]
fn put_elements(
    context: impl Context,
    dest: *mut u8,
    source: *const u8,
    [count, size]: [usize; 2],
    number: c_int,
    call: Call,
) {
    let is_done = !source.is_null()
        && directly(
            context,
            (dest, count.saturating_mul(size)),
            number,
            #[inline(always)]
            |span, _| {
                // SAFETY: see the top of `shmem.rs`.
                span.write(0, unsafe { std::slice::from_raw_parts(source, span.len_bytes()) })
            },
        )
        .is_some();
    if !is_done {
        put_by_engine(context, dest, source, [count, size], number, call);
    }
}

#[inline(always)]
fn get_elements<const WAITS: bool>(
    context: impl Context,
    dest: *mut u8,
    source: *const u8,
    [count, size]: [usize; 2],
    number: c_int,
    call: Call,
) {
    let is_done = !dest.is_null()
        && directly(
            context,
            (source, count.saturating_mul(size)),
            number,
            #[inline(always)]
            |span, pe| {
                // SAFETY: see the top of `shmem.rs`.
                span.read(0, unsafe { std::slice::from_raw_parts_mut(dest, span.len_bytes()) });
                fence(Acquire);
                WAITS.then(|| pe.rma.worker.keep_moving());
            },
        )
        .is_some();
    if !is_done {
        get_by_engine::<WAITS>(context, dest, source, [count, size], number, call);
    }
}

pub extern "C" fn put<C: Context, const SIZE: usize>(
    context: C,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    number: c_int,
    call: Call,
) {
    put_elements(context, dest, source, [count, SIZE], number, call)
}

pub extern "C" fn get<C: Context, const SIZE: usize>(
    context: C,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    number: c_int,
    call: Call,
) {
    get_elements::<true>(context, dest, source, [count, SIZE], number, call)
}

pub extern "C" fn get_nbi<C: Context, const SIZE: usize>(
    context: C,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    number: c_int,
    call: Call,
) {
    get_elements::<false>(context, dest, source, [count, SIZE], number, call)
}

pub extern "C" fn put_one<C: Context, T: Pod>(context: C, dest: *mut T, value: T, number: c_int, call: Call) {
    put_elements(context, dest.cast(), (&raw const value).cast(), [1, size_of::<T>()], number, call)
}

pub extern "C" fn get_one<C: Context, T: Pod>(context: C, source: *const T, number: c_int, call: Call) -> T {
    let mut value = T::zeroed();
    get_elements::<true>(context, (&raw mut value).cast(), source.cast(), [1, size_of::<T>()], number, call);
    value
}

/// The signal releases, and by messages it follows the data in its lane. If it `is_urgent`, it is not left to wait for a batch.
#[inline(never)]
fn signal(pe: &Pe, word: *mut u64, (value, op): (u64, c_int), rank: usize, is_urgent: bool) -> Result<()> {
    let op = match op {
        SIGNAL_SET => SWAP,
        SIGNAL_ADD => ADD,
        _ => return Err(refusal(format_args!("{op} is no operation on a signal"))),
    };
    let is_done = pe.rma.update(pe.locate_word(word, rank)?, Operation { op, class: WORD_8 }, value)?;
    if !is_done && is_urgent {
        pe.rma.worker.shared.start_progress(true, false);
    }
    Ok(())
}

pub extern "C" fn put_signal<C: Context, const SIZE: usize, const IS_URGENT: bool>(
    context: C,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    word: *mut u64,
    value: u64,
    op: c_int,
    number: c_int,
    call: Call,
) {
    put::<C, SIZE>(context, dest, source, count, number, call);
    call.run(|| signal(this()?, word, (value, op), this()?.rank_of(context, number)?, IS_URGENT))
}
