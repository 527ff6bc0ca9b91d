//! Memory that is lent to the library.
//!
//! A loan offers copies at offsets and no slices, because a C program may lend overlapping buffers, and goes on using
//! the holes in them.

use std::any::Any;
use std::marker::PhantomData;
use std::ptr::NonNull;

use amlink_nic::{Copier, copy_short, move_short};
use bytemuck::Pod;

/// Bytes that stay valid for `'a`. A copy that does not fit, or into a loan that is only for reading, panics.
pub struct Loan<'a> {
    start: NonNull<u8>,
    len: usize,
    writable: bool,
    /// The vector that the bytes are in, if it came with them.
    owner: Option<Box<dyn Any + Send>>,
    _borrow: PhantomData<&'a mut [u8]>,
}

/// Where the first of some runs of bytes starts, and how far each is from the one before.
#[derive(Clone, Copy, Debug)]
pub struct Strided {
    pub at: usize,
    pub stride: isize,
}

struct Items<T>(Vec<T>);

// SAFETY: plain data is only its bytes, which any thread may have.
unsafe impl<T: Pod> Send for Items<T> {}

// SAFETY: it stands for a slice of plain data or a vector of it, which are `Send`.
unsafe impl Send for Loan<'_> {}

impl<'a> Loan<'a> {
    /// # Safety
    /// For as long as it is used, each byte that is copied to or from must be valid, and no other thread may write it, or
    /// read one that is written.
    #[inline(always)]
    pub unsafe fn raw(start: *mut u8, len: usize, writable: bool) -> Self {
        let start = NonNull::new(start).unwrap_or(NonNull::dangling());
        Self { start, len, writable, owner: None, _borrow: PhantomData }
    }

    /// A loan for reading.
    #[inline(always)]
    pub fn of<T: Pod>(items: &'a [T]) -> Self {
        // SAFETY: the borrow lasts for `'a`, and nothing is written.
        unsafe { Self::raw(items.as_ptr().cast_mut().cast(), size_of_val(items), false) }
    }

    /// A loan for reading and writing.
    #[inline(always)]
    pub fn of_mut<T: Pod>(items: &'a mut [T]) -> Self {
        // SAFETY: the borrow is exclusive and lasts for `'a`, and any bytes make a valid `T`.
        unsafe { Self::raw(items.as_mut_ptr().cast(), size_of_val(items), true) }
    }

    /// A loan that keeps its vector until [`Loan::into_vec`].
    pub fn owning<T: Pod>(mut items: Vec<T>) -> Self {
        // SAFETY: moving a vector leaves its items in place, and nothing touches it until the loan is consumed.
        let loan = unsafe { Self::raw(items.as_mut_ptr().cast(), size_of_val(&*items), true) };
        Self { owner: Some(Box::new(Items(items))), ..loan }
    }

    /// The vector, if it keeps one of this type.
    pub fn into_vec<T: 'static>(self) -> Option<Vec<T>> {
        self.owner?.downcast::<Items<T>>().ok().map(|items| items.0)
    }

    /// Its length in bytes.
    #[inline(always)]
    #[allow(clippy::len_without_is_empty, reason = "nothing asks")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// A loan of the same bytes, with a shorter lifetime.
    #[inline(always)]
    pub fn reborrow(&mut self) -> Loan<'_> {
        // SAFETY: the result borrows this exclusively.
        unsafe { Loan::raw(self.start.as_ptr(), self.len, self.writable) }
    }

    /// Another loan of the same bytes, which does not own them.
    ///
    /// # Safety
    /// As for [`Loan::raw`].
    #[inline(always)]
    pub unsafe fn alias(&self) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::raw(self.start.as_ptr(), self.len, self.writable) }
    }

    /// Only the `len` bytes from `at`.
    #[inline]
    pub fn narrow(self, at: usize, len: usize) -> Self {
        Self { start: NonNull::new(self.place(at, len)).unwrap_or(NonNull::dangling()), len, ..self }
    }

    /// # Safety
    /// The result must not be used after `'a`.
    #[inline(always)]
    pub(crate) unsafe fn unbound<'b>(self) -> Loan<'b> {
        Loan {
            start: self.start,
            len: self.len,
            writable: self.writable,
            owner: self.owner,
            _borrow: PhantomData,
        }
    }

    /// The same loan with no lifetime, if it owns its memory.
    pub(crate) fn if_owning(self) -> Option<Loan<'static>> {
        // SAFETY: the bytes live as long as the loan does.
        self.owner.is_some().then(|| unsafe { self.unbound() })
    }

    #[inline(always)]
    fn place(&self, at: usize, len: usize) -> *mut u8 {
        assert!(at <= self.len && len <= self.len - at, "a copy lies outside its loan");
        self.start.as_ptr().wrapping_add(at)
    }

    #[inline(always)]
    pub(crate) fn bytes(&self, at: usize, len: usize) -> &[u8] {
        // SAFETY: they are inside the loan. A Rust loan is a borrow. Of a C buffer, a message asks only for the bytes that it
        // copies, and a collective for up to all, which the standard forbids the program to write meanwhile.
        unsafe { std::slice::from_raw_parts(self.place(at, len), len) }
    }

    #[inline(always)]
    pub(crate) fn bytes_mut(&mut self, at: usize, len: usize) -> &mut [u8] {
        assert!(self.writable || len == 0, "the loan is only for reading");
        // SAFETY: as in `bytes`; and they may be written. C may read a broadcast's at its root, where no step writes.
        unsafe { std::slice::from_raw_parts_mut(self.place(at, len), len) }
    }

    #[inline(always)]
    pub(crate) fn start(&self) -> *const u8 {
        self.start.as_ptr()
    }

    #[inline(always)]
    pub(crate) fn start_mut(&mut self) -> *mut u8 {
        assert!(self.writable || self.len == 0, "the loan is only for reading");
        self.start.as_ptr()
    }

    pub(crate) fn overlaps(&self, other: &Loan<'_>) -> bool {
        let (a, b) = (self.start.addr().get(), other.start.addr().get());
        a.max(b) < (a + self.len).min(b + other.len)
    }

    /// Fills `to` with the bytes from `at`.
    #[inline(always)]
    pub fn copy_out(&self, at: usize, to: &mut [u8]) {
        copy_short(to, self.bytes(at, to.len()));
    }

    /// Overwrites the bytes from `at`.
    #[inline(always)]
    pub fn copy_in(&mut self, at: usize, from: &[u8]) {
        copy_short(self.bytes_mut(at, from.len()), from);
    }

    /// Overwrites `count` runs of `len` bytes with as many of another loan's.
    #[inline(always)]
    pub fn copy_runs(&mut self, to: Strided, from: (&Loan<'_>, Strided), len: usize, count: usize) {
        if count != 1 {
            return self.copy_many_runs(to, from, len, count);
        }
        self.start_mut();
        // SAFETY: both runs are inside their loans, and this one may be written.
        unsafe { move_short(from.0.place(from.1.at, len), self.place(to.at, len), len) }
    }

    /// The bounds are checked once, and each common length has a loop of its own.
    #[inline(never)]
    fn copy_many_runs(
        &mut self,
        to: Strided,
        (source, from): (&Loan<'_>, Strided),
        len: usize,
        count: usize,
    ) {
        let Some(steps) = count.checked_sub(1) else { return };
        let first = |loan: &Loan<'_>, Strided { at, stride }| {
            let last = usize::try_from(at as i128 + steps as i128 * stride as i128);
            loan.place(last.unwrap_or(usize::MAX), len);
            loan.place(at, len)
        };
        self.start_mut();
        let (mut target, mut source) = (first(self, to), first(source, from));
        macro_rules! each_run {
            ($copy:path, $len:expr) => {
                for _ in 0..count {
                    // SAFETY: the first and last runs are inside their loans, so all are; and this loan may be written.
                    unsafe { $copy(source, target, $len) };
                    (target, source) = (target.wrapping_offset(to.stride), source.wrapping_offset(from.stride));
                }
            };
        }
        match len {
            1 => each_run!(std::ptr::copy, 1),
            2 => each_run!(std::ptr::copy, 2),
            4 => each_run!(std::ptr::copy, 4),
            8 => each_run!(std::ptr::copy, 8),
            16 => each_run!(std::ptr::copy, 16),
            _ => each_run!(move_short, len),
        }
    }

    /// [`Loan::copy_in`] for bytes that would only push other data out of the caches.
    #[inline]
    pub fn stream_in(&mut self, at: usize, from: &[u8]) {
        Copier::Streaming.copy(self.bytes_mut(at, from.len()), from);
    }
}
