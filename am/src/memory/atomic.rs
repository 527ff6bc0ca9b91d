//! Atomic operations on global memory.

use amlink_engine::rma::atomic;
use amlink_engine::rma::atomic::{COMPARE_SWAP, FLOAT, Operation, SIGNED, UNSIGNED};
use amlink_engine::rma::checked::Action;
use bytemuck::Pod;

use crate::handlers::sealed::Sealed;
use crate::{Error, ErrorKind, Get, GlobalPtr, Rank, Result};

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
    /// Bitwise and. [`AtomicOp::BitAnd`] is a clearer name for it.
    And,
    /// Bitwise or, also called [`AtomicOp::BitOr`].
    Or,
    /// Bitwise exclusive or, also called [`AtomicOp::BitXor`].
    Xor,
    /// Replaces the element.
    Swap,
}

#[allow(non_upper_case_globals, reason = "they stand beside the variants")]
impl AtomicOp {
    /// Bitwise and.
    pub const BitAnd: Self = Self::And;
    /// Bitwise or.
    pub const BitOr: Self = Self::Or;
    /// Bitwise exclusive or.
    pub const BitXor: Self = Self::Xor;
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

#[inline(always)]
pub(crate) fn action<T: Atomic>(op: u32, operand: T, expected: T) -> Action<'static> {
    Action::Atomic(Operation { op, class: T::CLASS }, operand.to_word(), expected.to_word())
}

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
        self.finish_access(self.start_fetch_update(ptr, op, operand)?)
    }

    /// Writes `new` if the element has the bits of `expected`, and returns what it held before.
    #[inline(always)]
    #[track_caller]
    pub fn compare_swap<T: Atomic>(&self, ptr: GlobalPtr<T>, expected: T, new: T) -> Result<T> {
        self.finish_access(self.start_compare_swap(ptr, expected, new)?)
    }

    /// Starts [`Rank::fetch_update`]. [`Rank::complete`] also waits for it.
    #[inline(always)]
    #[track_caller]
    pub fn start_fetch_update<T: Atomic>(
        &self,
        ptr: GlobalPtr<T>,
        op: AtomicOp,
        operand: T,
    ) -> Result<Get<'_, T>> {
        self.start_atomic(ptr, op as u32, operand, operand)
    }

    /// Starts [`Rank::compare_swap`]. [`Rank::complete`] also waits for it.
    #[inline(always)]
    #[track_caller]
    pub fn start_compare_swap<T: Atomic>(
        &self,
        ptr: GlobalPtr<T>,
        expected: T,
        new: T,
    ) -> Result<Get<'_, T>> {
        self.start_atomic(ptr, COMPARE_SWAP, new, expected)
    }

    /// [`Rank::fetch_update`] for each of some pointers with its operand, wherever they lead. It returns what each element held
    /// before. Those that need a message travel in batches, and those on one element are done in order. If a pointer is bad, some
    /// of the earlier ones may have been done.
    #[track_caller]
    pub fn fetch_update_each<T: Atomic>(
        &self,
        op: AtomicOp,
        each: impl IntoIterator<Item = (GlobalPtr<T>, T), IntoIter: ExactSizeIterator>,
    ) -> Result<Vec<T>> {
        self.atomic_each(op as u32, each.into_iter().map(|(ptr, operand)| (ptr, operand, operand)))
    }

    /// [`Rank::compare_swap`] for each of some pointers with its expected and its new value, as in [`Rank::fetch_update_each`].
    #[track_caller]
    pub fn compare_swap_each<T: Atomic>(
        &self,
        each: impl IntoIterator<Item = (GlobalPtr<T>, T, T), IntoIter: ExactSizeIterator>,
    ) -> Result<Vec<T>> {
        self.atomic_each(COMPARE_SWAP, each.into_iter())
    }

    #[inline(always)]
    #[track_caller]
    fn start_atomic<T: Atomic>(
        &self,
        ptr: GlobalPtr<T>,
        op: u32,
        operand: T,
        expected: T,
    ) -> Result<Get<'_, T>> {
        let operation = Operation { op, class: T::CLASS };
        let (before, pending) =
            self.rma().fetch(ptr.address(), operation, operand.to_word(), expected.to_word())?;
        Ok(Get { worker: self.worker(), value: T::from_word(before), pending })
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn finish_access<T: Pod>(&self, started: Get<'_, T>) -> Result<T> {
        let before = started.wait();
        self.worker().keep_moving();
        before
    }

    #[track_caller]
    fn atomic_each<T: Atomic>(
        &self,
        op: u32,
        each: impl ExactSizeIterator<Item = (GlobalPtr<T>, T, T)>,
    ) -> Result<Vec<T>> {
        let full =
            |()| Error::new(ErrorKind::Limit, format!("there is no memory for {} results", each.len()));
        let mut befores = bytemuck::try_zeroed_vec(each.len()).map_err(full)?;
        let each =
            each.map(|(ptr, expected, operand)| (ptr.address(), [operand.to_word(), expected.to_word()]));
        self.rma().fetch_each(Operation { op, class: T::CLASS }, each, &mut befores)?;
        self.worker().keep_moving();
        Ok(befores)
    }
}
