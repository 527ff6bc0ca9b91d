//! The pointers and numbers that C passes.
//!
//! Only a C caller can make a value of these pointer types, and the standard obliges it to make each point at as much
//! memory as the call's other arguments say. Every `unsafe` block here rests on that. Null is refused.

use std::ffi::{CStr, c_char, c_void};

use amlink_engine::buffer::Loan;
use amlink_mpi::internal::{Data, Shape};

use crate::mpi::prelude::*;

/// No data lies below this address, so one there is null or `MPI_IN_PLACE` by mistake.
const LOWEST_ADDRESS: usize = 4096;
const IN_PLACE: usize = 1;

macro_rules! pointers {
    ($($(#[$doc:meta])* $name:ident $(<$item:ident>)? ($pointer:ty) $declare:expr;)*) => {$(
        $(#[$doc])*
        #[repr(transparent)]
        pub struct $name $(<$item>)? ($pointer);

        impl $(<$item>)? Clone for $name $(<$item>)? {
            fn clone(&self) -> Self {
                *self
            }
        }
        impl $(<$item>)? Copy for $name $(<$item>)? {}
        impl $(<$item: CType>)? CType for $name $(<$item>)? {
            fn declare(name: &str) -> String {
                $declare(&format!("*{name}"))
            }
        }
    )*};
}
pointers! {
    /// Values to read.
    In<T>(*const T) |name| format!("const {}", T::declare(name));
    /// Values to write, and perhaps to read first.
    Out<T>(*mut T) T::declare;
    /// A buffer to send.
    Source(*const c_void) |name| format!("const void {name}");
    /// A buffer to receive into, or any other `void *`.
    Target(*mut c_void) |name| format!("void {name}");
}

/// The place for a handle that the call makes. It gets the null handle if the call fails.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct New<H>(Out<H>);

impl<H: Handle + CType> CType for New<H> {
    fn declare(name: &str) -> String {
        Out::<H>::declare(name)
    }

    fn after_failure(&self) {
        // A null place may be the very reason for the failure.
        let _ = self.put(H::NULL);
    }
}

impl<H> std::ops::Deref for New<H> {
    type Target = Out<H>;

    #[inline(always)]
    fn deref(&self) -> &Out<H> {
        &self.0
    }
}

#[cold]
fn null() -> Failure {
    ErrorClass::Arg.because("a pointer is null").into()
}

impl<T: Copy> In<T> {
    #[inline]
    pub fn read(self) -> Result<T> {
        self.slice(1).map(|values| values[0])
    }

    #[inline]
    pub fn slice<'a>(self, len: usize) -> Result<&'a [T]> {
        match len {
            0 => Ok(&[]),
            _ if self.0.is_null() => Err(null()),
            // SAFETY: see the top of this file. No call writes an array that it has borrowed to read.
            _ => Ok(unsafe { std::slice::from_raw_parts(self.0, len) }),
        }
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn address(self) -> usize {
        self.0.addr()
    }
}

impl<T: Number> In<T> {
    pub fn counts(self, len: usize) -> Result<Vec<usize>> {
        self.slice(len)?.iter().map(|count| count.count()).collect()
    }
}

impl In<c_char> {
    pub fn bytes<'a>(self) -> Result<&'a [u8]> {
        // SAFETY: see the top of this file.
        if self.0.is_null() { Err(null()) } else { Ok(unsafe { CStr::from_ptr(self.0) }.to_bytes()) }
    }
}

impl<T: Copy> Out<T> {
    pub const NULL: Self = Self(std::ptr::null_mut());

    pub fn to_read(self) -> In<T> {
        In(self.0)
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn address(self) -> usize {
        self.0.addr()
    }

    /// Refuses null, before a call does what it could not then report.
    #[inline(always)]
    pub fn checked(self) -> Result<Self> {
        if self.is_null() { Err(null()) } else { Ok(self) }
    }

    #[inline(always)]
    pub fn read(self) -> Result<T> {
        In(self.0).read()
    }

    pub fn to_vec(self, len: usize) -> Result<Vec<T>> {
        In(self.0).slice(len).map(<[T]>::to_vec)
    }

    #[inline(always)]
    pub fn put(self, value: T) -> Result<()> {
        // SAFETY: see the top of this file.
        self.checked().map(|place| unsafe { place.0.write(value) })
    }

    /// An element of an array. That of a null array is null.
    #[inline(always)]
    pub fn at(self, index: usize) -> Self {
        if self.is_null() { self } else { Self(self.0.wrapping_add(index)) }
    }

    /// Writes as many values as there is `room` for.
    pub fn fill(self, room: usize, values: impl IntoIterator<Item = T>) -> Result<()> {
        values.into_iter().take(room).enumerate().try_for_each(|(index, value)| self.at(index).put(value))
    }
}

impl<T: Number> Out<T> {
    /// Writes a number, or `MPI_UNDEFINED` if there is none or it does not fit.
    #[inline]
    pub fn put_number(self, number: impl Into<Option<usize>>) -> Result<()> {
        self.put(
            number
                .into()
                .and_then(|number| T::of(number as i128))
                .unwrap_or(T::of(UNDEFINED.into()).expect("it fits")),
        )
    }
}

impl Out<c_char> {
    /// Writes a string into `room` bytes, cut if need be, and returns its length.
    pub fn put_text(self, room: usize, text: &[u8]) -> Result<usize> {
        let text = &text[..text.len().min(room.saturating_sub(1))];
        self.fill(room, text.iter().chain(&[0]).map(|&byte| byte as c_char)).map(|()| text.len())
    }
}

impl Out<Status> {
    /// One of the integers that it consists of. The others may never have been written.
    pub fn field(self, index: usize) -> Out<Int> {
        Out(self.0.cast::<Int>()).at(index)
    }

    /// Writes all of a status but its error, unless it is to be ignored.
    #[inline(always)]
    pub fn report(self, status: amlink_mpi::Status) {
        let bytes = status.bytes() as u64;
        let internal = [bytes as Int, (bytes >> 32) as Int, status.is_cancelled().into(), 0, 0];
        self.report_as(Status {
            source: status.source_rank() as Int,
            tag: status.tag(),
            error: SUCCESS,
            internal,
        });
    }

    /// The same, from a status as C has it.
    #[inline(always)]
    pub fn report_as(self, status: Status) {
        if !self.is_null() {
            // SAFETY: see the top of this file. The error is not read, for it may never have been written.
            unsafe {
                ((*self.0).source, (*self.0).tag, (*self.0).internal) =
                    (status.source, status.tag, status.internal)
            }
        }
    }

    pub fn set_cancelled(self, is_cancelled: bool) -> Result<()> {
        let place = self.checked()?.0;
        // SAFETY: as in `report_as`.
        unsafe { (*place).internal[2] = is_cancelled.into() };
        Ok(())
    }

    pub fn report_error(self, code: Int) {
        if !self.is_null() {
            // SAFETY: as in `report_as`.
            unsafe { (*self.0).error = code }
        }
    }

    pub fn status(self) -> Result<amlink_mpi::Status> {
        In(self.0).status()
    }
}

impl In<Status> {
    pub fn field(self, index: usize) -> In<Int> {
        Out(self.0.cast_mut()).field(index).to_read()
    }

    pub fn status(self) -> Result<amlink_mpi::Status> {
        // SAFETY: as in `report_as`.
        let read = |status: *const Status| unsafe { ((*status).source, (*status).tag, (*status).internal) };
        let (source, tag, [low, high, cancelled, ..]) =
            if self.is_null() { return Err(null()) } else { read(self.0) };
        Ok(amlink_mpi::internal::status(
            source,
            tag,
            (high as usize) << 32 | low as u32 as usize,
            cancelled != 0,
        ))
    }
}

/// A buffer of the program's.
pub trait Buffer: Copy {
    const IS_WRITABLE: bool;
    fn pointer(self) -> *mut u8;

    #[inline(always)]
    fn is_in_place(self) -> bool {
        self.pointer().addr() == IN_PLACE
    }

    /// The bytes that a shape picks. Its offsets may be addresses, if the buffer is `MPI_BOTTOM`.
    #[inline(always)]
    fn shaped(self, shape: Shape) -> Result<Data<'static>> {
        let start = self.pointer().expose_provenance().wrapping_add_signed(shape.start);
        if start < LOWEST_ADDRESS && shape.bytes > 0 {
            return Err(ErrorClass::Buffer
                .because("a buffer is null, or MPI_IN_PLACE where that is not allowed")
                .into());
        }
        // SAFETY: see the top of this file. The standard also forbids the program to free these bytes, or to race with
        // them, until their operation has completed, after which the library does not touch them.
        let loan =
            unsafe { Loan::raw(std::ptr::with_exposed_provenance_mut(start), shape.span, Self::IS_WRITABLE) };
        Ok(Data::new(loan, shape))
    }

    /// Items that lie in one run, if there are any and all is in order. If not, `data` says why.
    #[inline(always)]
    fn run(self, count: impl Number, datatype: Datatype) -> Option<Loan<'static>> {
        let is_short = (1..1 << 48).contains(&count.wide()) && self.pointer().addr() >= LOWEST_ADDRESS;
        let len = datatype.plain().filter(|_| is_short)?.1 * count.wide() as usize;
        // SAFETY: as in `shaped`.
        Some(unsafe { Loan::raw(self.pointer(), len, Self::IS_WRITABLE) })
    }

    /// A loan of the first `len` bytes.
    fn loan(self, len: usize) -> Result<Loan<'static>> {
        self.bytes(len).map(Data::into_loan)
    }

    #[inline(always)]
    fn data(self, count: impl Number, datatype: Datatype) -> Result<Data<'static>> {
        self.shaped(datatype.shape(count.count()?)?)
    }

    fn bytes(self, len: usize) -> Result<Data<'static>> {
        self.shaped(Shape::dense(len))
    }
}

/// A buffer that a persistent request lends at each of its starts.
pub struct Kept(Data<'static>);

impl Kept {
    pub fn new(data: Data<'static>) -> Self {
        Self(data)
    }

    #[inline(always)]
    pub fn lend(&self) -> Data<'static> {
        // SAFETY: as in `Buffer::shaped`, for each start. If the bytes are the library's own, they are a collective's, whose request
        // keeps this and cannot be freed while it is active.
        self.0.with_loan(|loan| unsafe { loan.alias() })
    }
}

impl Buffer for Source {
    const IS_WRITABLE: bool = false;

    #[inline(always)]
    fn pointer(self) -> *mut u8 {
        self.0.cast_mut().cast()
    }
}

impl Buffer for Target {
    const IS_WRITABLE: bool = true;

    #[inline(always)]
    fn pointer(self) -> *mut u8 {
        self.0.cast()
    }
}

impl Target {
    /// A `void *` that is really the place of a `T`, such as the `void **` of `MPI_Alloc_mem`.
    pub fn cast<T>(self) -> Out<T> {
        Out(self.0.cast())
    }
}

/// An integer of C's.
pub trait Number: Copy {
    fn wide(self) -> i128;
    fn of(number: i128) -> Option<Self>;

    #[inline(always)]
    fn count(self) -> Result<usize> {
        self.natural(ErrorClass::Count)
    }

    #[inline(always)]
    fn natural(self, class: ErrorClass) -> Result<usize> {
        #[cold]
        fn negative(class: ErrorClass, number: i128) -> Failure {
            class.because(format_args!("{number} is given where nothing negative is allowed")).into()
        }
        usize::try_from(self.wide()).map_err(|_| negative(class, self.wide()))
    }

    fn offset(self) -> isize {
        self.wide() as isize
    }

    /// A value that has to fit.
    fn exactly(number: impl TryInto<i128>) -> Result<Self> {
        let large =
            || ErrorClass::ValueTooLarge.because("a result does not fit its type: use the `_c` form").into();
        number.try_into().ok().and_then(Self::of).ok_or_else(large)
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn wide(self) -> i128 {
                self as i128
            }

            #[inline(always)]
            fn of(number: i128) -> Option<Self> {
                number.try_into().ok()
            }
        }
    )*};
}
numbers!(Int, isize, i64);
