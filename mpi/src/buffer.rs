//! What a Rust program can send and receive.

use amlink_engine::buffer::Loan;
use bytemuck::Pod;

use crate::data::Data;
use crate::datatype::Datatype;
use crate::datatype::basic::Basic;
use crate::{ErrorClass, Result, datatype};

/// A type whose values can be elements of messages. Numbers are, and `bool` is not.
///
/// ```
/// #[derive(Clone, Copy, amlink_mpi::Pod, amlink_mpi::Zeroable)]
/// #[bytemuck(crate = "amlink_mpi::bytemuck")]
/// #[repr(C)]
/// struct Position([f64; 3]);
///
/// impl amlink_mpi::Equivalence for Position {}
/// ```
pub trait Equivalence: Pod + Send + Sync {
    /// The datatype of one value, from which others can be derived.
    fn equivalent_datatype() -> Datatype {
        Datatype::opaque(size_of::<Self>(), align_of::<Self>())
    }
}

macro_rules! elements {
    ($($type:ty: $basic:ident),*) => {$(
        impl Equivalence for $type {
            fn equivalent_datatype() -> Datatype {
                datatype::named(Basic::$basic, 0)
            }
        }
    )*};
}
elements!(i8: I8, i16: I16, i32: I32, i64: I64, isize: I64, u8: U8, u16: U16, u32: U32, u64: U64, usize: U64);
elements!(f32: F32, f64: F64);
impl Equivalence for i128 {}
impl Equivalence for u128 {}

mod sealed {
    pub trait Sealed {}
}
use sealed::Sealed;

/// Data to send: an element, a slice, array or vector of them, a [`View`] or a [`MutView`].
pub trait Buffer: Sealed {
    /// What it is made of.
    type Element: Equivalence;
    #[doc(hidden)]
    fn lend(&self) -> Result<Data<'_>>;
}

/// Room to receive into: any [`Buffer`] but a [`View`].
pub trait BufferMut: Buffer {
    #[doc(hidden)]
    fn lend_mut(&mut self) -> Result<Data<'_>>;
}

macro_rules! dense {
    ($([$($generics:tt)*] $type:ty, $this:ident => $items:expr, $items_mut:expr;)*) => {$(
        impl<T: Equivalence, $($generics)*> Sealed for $type {}
        impl<T: Equivalence, $($generics)*> Buffer for $type {
            type Element = T;

            #[inline(always)]
            fn lend(&self) -> Result<Data<'_>> {
                let $this = self;
                Ok(Data::dense(Loan::of::<T>($items)))
            }
        }
        impl<T: Equivalence, $($generics)*> BufferMut for $type {
            #[inline(always)]
            fn lend_mut(&mut self) -> Result<Data<'_>> {
                let $this = self;
                Ok(Data::dense(Loan::of_mut::<T>($items_mut)))
            }
        }
    )*};
}
dense! {
    [] T, item => std::slice::from_ref(item), std::slice::from_mut(item);
    [] [T], items => items, items;
    [] Vec<T>, items => items, items;
    [const N: usize] [T; N], items => items, items;
}

macro_rules! views {
    ($($(#[$doc:meta])* $name:ident $($mut:ident)?;)*) => {$(
        $(#[$doc])*
        ///
        /// A call gives [`ErrorClass::Buffer`] if any of them lies outside the slice.
        #[derive(Debug)]
        pub struct $name<'a, T> {
            items: &'a $($mut)? [T],
            count: usize,
            datatype: Datatype,
        }

        impl<'a, T: Equivalence> $name<'a, T> {
            /// `count` items of `datatype`, whose offsets count from the start of the slice.
            pub fn with_count_and_datatype(items: &'a $($mut)? [T], count: usize, datatype: &Datatype) -> Self {
                Self { items, count, datatype: datatype.clone() }
            }
        }

        impl<T> Sealed for $name<'_, T> {}
        impl<T: Equivalence> Buffer for $name<'_, T> {
            type Element = T;

            fn lend(&self) -> Result<Data<'_>> {
                Data::within(Loan::of(self.items), datatype::shape(&self.datatype, self.count)?)
            }
        }
    )*};
}
views! {
    /// The bytes of a slice that a datatype picks, for sending.
    View;
    /// The bytes of a slice that a datatype picks, for receiving.
    MutView mut;
}

impl<T: Equivalence> BufferMut for MutView<'_, T> {
    fn lend_mut(&mut self) -> Result<Data<'_>> {
        Data::within(Loan::of_mut(self.items), datatype::shape(&self.datatype, self.count)?)
    }
}

/// A slice cut into one block for each rank or neighbour, for the collectives whose blocks vary. `S` is `&[T]` or `&mut [T]`.
#[derive(Debug)]
pub struct Blocks<'a, S> {
    pub(crate) items: S,
    pub(crate) counts: &'a [usize],
    pub(crate) displacements: Option<&'a [usize]>,
}

impl<'a, S> Blocks<'a, S> {
    /// Blocks with these numbers of elements, one after another.
    pub fn new(items: S, counts: &'a [usize]) -> Self {
        Self { items, counts, displacements: None }
    }

    /// Makes each block start at the given element.
    pub fn at(self, displacements: &'a [usize]) -> Self {
        Self { displacements: Some(displacements), ..self }
    }
}

/// Appends a buffer's data to `packed`. A message of such bytes matches any receive of the same elements.
///
/// # Errors
/// As for a [`View`].
pub fn pack(buffer: &(impl Buffer + ?Sized), packed: &mut Vec<u8>) -> Result<()> {
    let (data, start) = (buffer.lend()?, packed.len());
    packed.resize(start + data.bytes(), 0);
    data.pack(0, &mut packed[start..]);
    Ok(())
}

/// Fills a buffer from the front of `packed`, and moves that past what was used.
///
/// # Errors
/// [`ErrorClass::Truncate`] if too little is left.
pub fn unpack(packed: &mut &[u8], buffer: &mut (impl BufferMut + ?Sized)) -> Result<()> {
    let (mut data, left) = (buffer.lend_mut()?, packed.len());
    let short = || {
        ErrorClass::Truncate.because(format_args!("{} bytes are wanted, and {left} are left", data.bytes()))
    };
    let bytes = packed.split_off(..data.bytes()).ok_or_else(short)?;
    data.unpack(0, bytes);
    Ok(())
}
