//! Atomic operations on global memory.

use amlink_engine::rma::atomic;
use amlink_engine::rma::atomic::{COMPARE_SWAP, FLOAT, Operation, SIGNED, UNSIGNED};
use bytemuck::Pod;

use crate::handlers::sealed::Sealed;
use crate::{GlobalPtr, Rank, Result};

/// What an atomic operation does with an element and an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AtomicOp {
    /// Adds. Integers wrap.
    Add,
    /// Keeps the smaller. A NaN loses to a number.
    Min,
    /// Keeps the larger. A NaN loses to a number.
    Max,
    /// Bitwise and.
    And,
    /// Bitwise or.
    Or,
    /// Bitwise exclusive or.
    Xor,
    /// Replaces the element.
    Swap,
}

const _: () = {
    use AtomicOp::*;
    assert!(matches!(
        [Add as u32, Min as u32, Max as u32, And as u32, Or as u32, Xor as u32, Swap as u32],
        [atomic::ADD, atomic::MIN, atomic::MAX, atomic::AND, atomic::OR, atomic::XOR, atomic::SWAP]
    ));
};

/// The types with atomic operations: integers and floats of 4 and 8 bytes.
pub trait Atomic: Pod + Sealed<AtomicOp> {
    #[doc(hidden)]
    const CLASS: u32;
    #[doc(hidden)]
    fn to_word(self) -> u64;
    #[doc(hidden)]
    fn from_word(word: u64) -> Self;
}

macro_rules! atomic {
    ($($type:ty: $class:ident $bits:ty),*) => {$(
        impl Sealed<AtomicOp> for $type {}
        impl Atomic for $type {
            const CLASS: u32 = $class;

            #[inline(always)]
            fn to_word(self) -> u64 {
                bytemuck::cast::<Self, $bits>(self).into()
            }

            #[inline(always)]
            fn from_word(word: u64) -> Self {
                bytemuck::cast(word as $bits)
            }
        }
    )*};
}
atomic!(u32: UNSIGNED u32, i32: SIGNED u32, f32: FLOAT u32, u64: UNSIGNED u64, i64: SIGNED u64, f64: FLOAT u64);
atomic!(usize: UNSIGNED u64, isize: SIGNED u64);

/// # Atomics
///
/// These are atomic with each other, wherever they come from and however they travel. Their errors are those of
/// [`Rank::put`].
impl Rank {
    /// Starts to combine an element with `operand`. [`Rank::complete`] waits for it.
    #[inline(always)]
    #[track_caller]
    pub fn update<T: Atomic>(&self, ptr: GlobalPtr<T>, op: AtomicOp, operand: T) -> Result<()> {
        self.rma()
            .update(ptr.address(), Operation { op: op as u32, class: T::CLASS }, operand.to_word())
            .map(drop)
    }

    /// Adds to a counter once this rank's earlier puts to the same rank have landed, and wakes that rank if it is in
    /// [`Rank::wait_for`].
    #[inline]
    #[track_caller]
    pub fn signal(&self, counter: GlobalPtr<u64>, amount: u64) -> Result<()> {
        self.rma().signal(counter.address(), amount)
    }

    /// Combines an element with `operand`, and returns what it held before.
    #[inline(always)]
    #[track_caller]
    pub fn fetch_update<T: Atomic>(&self, ptr: GlobalPtr<T>, op: AtomicOp, operand: T) -> Result<T> {
        self.exchange(ptr, op as u32, operand, operand)
    }

    /// Writes `new` if the element has the bits of `expected`, and returns what it held before.
    #[inline(always)]
    #[track_caller]
    pub fn compare_swap<T: Atomic>(&self, ptr: GlobalPtr<T>, expected: T, new: T) -> Result<T> {
        self.exchange(ptr, COMPARE_SWAP, new, expected)
    }

    #[inline(always)]
    #[track_caller]
    fn exchange<T: Atomic>(&self, ptr: GlobalPtr<T>, op: u32, operand: T, expected: T) -> Result<T> {
        self.rma()
            .fetch(ptr.address(), Operation { op, class: T::CLASS }, operand.to_word(), expected.to_word())
            .map(T::from_word)
    }
}
