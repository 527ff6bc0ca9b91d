//! The operations that reductions and scans combine with.

use amlink_collective::Side;
use amlink_engine::collective::operation::Combiner;
use bytemuck::Pod;

use crate::handlers::sealed::Sealed;

/// An associative operation on `T`: [`Sum`], [`Product`], [`Min`], [`Max`], [`BitAnd`], [`BitOr`], [`BitXor`], a
/// closure such as `|a: T, b: T| ...`, or a [`Commutative`] one.
///
/// A closure's left operand stands for the lower ranks. It may run on the co-processor, and counts as a handler.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot reduce values of `{T}`",
    note = "`Sum` and its kin are for primitive numbers; for any other type pass a closure that combines two values of `{T}`",
    note = "to reduce arrays element by element, give a slice to a team: `world().allreduce(&mut numbers, Sum)`, or `rows.as_flattened_mut()`"
)]
pub trait Reduction<T>: Sealed<(Side, T)> + Send + Sync {
    #[doc(hidden)]
    const CODE: u8;
    #[doc(hidden)]
    fn apply(&self, left: T, right: T) -> T;
}

impl<T, F: Fn(T, T) -> T> Sealed<(Side, T)> for F {}
#[diagnostic::do_not_recommend]
impl<T, F: Fn(T, T) -> T + Send + Sync> Reduction<T> for F {
    const CODE: u8 = 1;

    #[inline(always)]
    fn apply(&self, left: T, right: T) -> T {
        self(left, right)
    }
}

/// Marks a closure whose operands may be swapped, which allows faster algorithms.
#[derive(Clone, Copy, Debug)]
pub struct Commutative<F>(pub F);

impl<T, F: Fn(T, T) -> T> Sealed<(Side, T)> for Commutative<F> {}
impl<T, F: Fn(T, T) -> T + Send + Sync> Reduction<T> for Commutative<F> {
    const CODE: u8 = 2;

    #[inline(always)]
    fn apply(&self, left: T, right: T) -> T {
        self.0(left, right)
    }
}

macro_rules! built_in {
    ($($(#[$doc:meta])* $name:ident $code:literal $integer:ident $($float:ident)?;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name;
        built_in!(@ $name $code $integer: u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);
        $(built_in!(@ $name $code $float: f32 f64);)?
    )*};
    (@ $name:ident $code:literal $method:ident: $($type:ty)*) => {$(
        impl Sealed<(Side, $type)> for $name {}
        impl Reduction<$type> for $name {
            const CODE: u8 = $code;

            #[inline(always)]
            fn apply(&self, left: $type, right: $type) -> $type {
                #[allow(unused_imports, reason = "each operation needs at most one")]
                use std::ops::{Add, BitAnd, BitOr, BitXor, Mul};
                left.$method(right)
            }
        }
    )*};
}
built_in! {
    /// Adds. Integers wrap.
    Sum 3 wrapping_add add;
    /// Multiplies. Integers wrap.
    Product 4 wrapping_mul mul;
    /// Keeps the least. A NaN loses to a number.
    Min 5 min min;
    /// Keeps the greatest. A NaN loses to a number.
    Max 6 max max;
    /// Bitwise and, on integers.
    BitAnd 7 bitand;
    /// Bitwise or, on integers.
    BitOr 8 bitor;
    /// Bitwise exclusive or, on integers.
    BitXor 9 bitxor;
}

/// An operation with its types erased, which the co-processor may run.
pub fn combiner<T: Pod, O: Reduction<T> + 'static>(operation: O) -> Combiner {
    Combiner::new(O::CODE, erase(operation))
}

pub(super) fn erase<T: Pod, O: Reduction<T>>(operation: O) -> impl Fn(&mut [u8], &[u8], Side) + Send + Sync {
    move |ours, theirs, side| combine(&operation, ours, theirs, side)
}

/// Compiled for each width of vector, and chosen at run time. Nothing is reordered or fused, so all give the same bits.
#[multiversion::multiversion(targets("x86_64+avx2+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn combine<T: Pod, O: Reduction<T>>(operation: &O, ours: &mut [u8], theirs: &[u8], side: Side) {
    let pairs = ours.chunks_exact_mut(size_of::<T>()).zip(theirs.chunks_exact(size_of::<T>()));
    for (ours, theirs) in pairs {
        let (a, b) = (bytemuck::pod_read_unaligned(ours), bytemuck::pod_read_unaligned(theirs));
        let result = if side == Side::Right { operation.apply(a, b) } else { operation.apply(b, a) };
        ours.copy_from_slice(bytemuck::bytes_of(&result));
    }
}
