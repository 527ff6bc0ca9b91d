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
    /// Whether a transfer would write its own source. It then goes through a copy, so that no slice is written while it is lent.
    #[inline(always)]
    fn overlaps(&self, dest: *const u8, source: *const u8, len: usize, rank: usize) -> bool {
        rank == self.rank.id() && dest.addr().abs_diff(source.addr()) < len
    }

    /// The source may be used again at once, so this is a non-blocking put too.
    ///
    /// # Safety
    /// Unless it is null, `source` must point at `len` bytes.
    #[inline]
    pub(super) unsafe fn put(&self, dest: *mut u8, source: *const u8, len: usize, rank: usize) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise. If the put writes these bytes, the slice is last used before that.
        let (given, to) = (unsafe { bytes(source, len) }?, self.locate(dest, len, rank)?);
        let copy = self.overlaps(dest, source, len, rank).then(|| given.to_vec());
        self.rma.put(to, copy.as_deref().unwrap_or(given))
    }

    /// # Safety
    /// Unless it is null, `dest` must point at `len` bytes, which stay there until the get is complete.
    #[inline]
    pub(super) unsafe fn get<const WAITS: bool>(
        &self,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        rank: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise. If the get reads these bytes, the slice is made after that.
        let lend = || unsafe { bytes_mut(dest, len) };
        if self.overlaps(dest, source, len, rank) {
            let mut copy = self.locate(source, len, rank).map(|_| vec![0; len])?;
            self.read(&mut copy, source, rank)?;
            return lend().map(|dest| dest.copy_from_slice(&copy));
        }
        if WAITS { self.read(lend()?, source, rank) } else { self.start_get(lend()?, source, rank) }
    }

    #[inline]
    fn read(&self, dest: &mut [u8], source: *const u8, rank: usize) -> Result<()> {
        match self.locate(source, dest.len(), rank) {
            Ok(from) => self.rma.read(from, dest)?.map_or(Ok(()), |reply| collect(reply, dest))?,
            Err(error) => get_constant(dest, source, error)?,
        }
        fence(Acquire);
        self.rma.worker.keep_moving();
        Ok(())
    }

    #[inline]
    fn start_get(&self, dest: &'static mut [u8], source: *const u8, rank: usize) -> Result<()> {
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
        unsafe { pe.put(dest, source, length(count, size)?, pe.rank_of(context, number)?) }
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
        unsafe { pe.get::<WAITS>(dest, source, length(count, size)?, pe.rank_of(context, number)?) }
    })
}

/// Whether the buffers would overlap in part if the PE were the caller. A span may be another mapping of the caller's addresses, so a
/// direct copy could not tell in which direction to go. Up to 16 bytes are read whole before any is written.
#[inline(always)]
fn is_shifted(dest: *const u8, source: *const u8, len: usize) -> bool {
    len > 16 && (1..len).contains(&dest.addr().abs_diff(source.addr()))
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
        && !is_shifted(dest, source, count.saturating_mul(size))
        && directly(
            context,
            (dest, count.saturating_mul(size)),
            number,
            #[inline(always)]
            |span, _| {
                // SAFETY: the span is untyped; and see the top of `shmem.rs`.
                unsafe { span.write_untyped(0, source, span.len_bytes()) }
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
        && !is_shifted(dest, source, count.saturating_mul(size))
        && directly(
            context,
            (source, count.saturating_mul(size)),
            number,
            #[inline(always)]
            |span, pe| {
                // SAFETY: the span is untyped; and see the top of `shmem.rs`.
                unsafe { span.read_untyped(0, dest, span.len_bytes()) };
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
