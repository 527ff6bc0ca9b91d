//! Atomic operations on global memory. One function does them, for the initiator and for handlers alike.

use super::service::Service;
use crate::handlers::sealed::Sealed;
use crate::profile::Way;
use crate::progress::record::{Kind, Payload, Tag, token_of};
use crate::{GlobalPtr, Rank, Result};
use amlink_nic::{Sleeper, Span};
use bytemuck::Pod;
use std::sync::atomic::{Ordering::*, fence};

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

/// The types with atomic operations: integers and floats of 4 and 8 bytes.
pub trait Atomic: Pod + Sealed<AtomicOp> {
    #[doc(hidden)]
    const CLASS: u32;
    #[doc(hidden)]
    fn to_word(self) -> u64;
    #[doc(hidden)]
    fn from_word(word: u64) -> Self;
}

const UNSIGNED: u32 = 0;
const SIGNED: u32 = 1;
const FLOAT: u32 = 2;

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

const ADD: u32 = AtomicOp::Add as u32;
const MIN: u32 = AtomicOp::Min as u32;
const MAX: u32 = AtomicOp::Max as u32;
const AND: u32 = AtomicOp::And as u32;
const OR: u32 = AtomicOp::Or as u32;
const XOR: u32 = AtomicOp::Xor as u32;
const SWAP: u32 = AtomicOp::Swap as u32;
const COMPARE_SWAP: u32 = 14;
/// An add that wakes the owner.
const SIGNAL: u32 = 15;

/// An operation and the class of its type, as they cross the wire.
#[derive(Clone, Copy)]
pub struct Operation {
    op: u32,
    class: u32,
}

impl Operation {
    #[inline(always)]
    pub fn code(self) -> u32 {
        self.op << 2 | self.class
    }

    #[inline(always)]
    pub fn from_code(code: u32) -> Self {
        Self { op: code >> 2, class: code & 3 }
    }

    #[inline(always)]
    pub fn wakes(self) -> bool {
        self.op == SIGNAL
    }

    #[inline(always)]
    pub fn is_integer_sum(self) -> bool {
        self.op == ADD && self.class != FLOAT
    }

    /// Returns the bits that were there before. Every operation acquires and releases, so that programs can build
    /// locks and flags from them on Arm too.
    #[inline(always)]
    pub fn apply(self, element: Span<'_>, operand: u64, expected: u64) -> u64 {
        macro_rules! on {
            ($word:ident, $bits:ty, $signed:ty, $float:ty) => {{
                let (x, float) = (operand as $bits, <$float>::from_bits);
                let combine =
                    |f: fn($bits, $bits) -> $bits| $word.fetch_update(AcqRel, Acquire, |old| Some(f(old, x)));
                let (Ok(before) | Err(before)) = match (self.op, self.class) {
                    (ADD, FLOAT) => {
                        $word.fetch_update(AcqRel, Acquire, |old| Some((float(old) + float(x)).to_bits()))
                    }
                    (MIN, FLOAT) => {
                        combine(|a, b| <$float>::from_bits(a).min(<$float>::from_bits(b)).to_bits())
                    }
                    (MAX, FLOAT) => {
                        combine(|a, b| <$float>::from_bits(a).max(<$float>::from_bits(b)).to_bits())
                    }
                    (MIN, SIGNED) => combine(|a, b| (a as $signed).min(b as $signed) as $bits),
                    (MAX, SIGNED) => combine(|a, b| (a as $signed).max(b as $signed) as $bits),
                    (MIN, _) => Ok($word.fetch_min(x, AcqRel)),
                    (MAX, _) => Ok($word.fetch_max(x, AcqRel)),
                    (AND, _) => Ok($word.fetch_and(x, AcqRel)),
                    (OR, _) => Ok($word.fetch_or(x, AcqRel)),
                    (XOR, _) => Ok($word.fetch_xor(x, AcqRel)),
                    (SWAP, _) => Ok($word.swap(x, AcqRel)),
                    (COMPARE_SWAP, _) => $word.compare_exchange(expected as $bits, x, AcqRel, Acquire),
                    _ => Ok($word.fetch_add(x, AcqRel)),
                };
                before.into()
            }};
        }
        element.prefetch();
        match (element.as_u64(), element.as_u32()) {
            (Some(word), _) => on!(word, u64, i64, f64),
            (_, Some(word)) => on!(word, u32, i32, f32),
            _ => unreachable!("the initiator checked the element's size"),
        }
    }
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
        self.start_update(ptr, Operation { op: op as u32, class: T::CLASS }, operand).map(drop)
    }

    /// Adds to a counter once this rank's earlier puts to the same rank have landed, and wakes that rank if it is in
    /// [`Rank::wait_for`].
    #[inline]
    #[track_caller]
    pub fn signal(&self, counter: GlobalPtr<u64>, amount: u64) -> Result<()> {
        if self.start_update(counter, Operation { op: SIGNAL, class: UNSIGNED }, amount)? {
            fence(SeqCst);
            self.hub.member.fabric.bell(counter.rank()).wake(Sleeper::Program);
        }
        Ok(())
    }

    /// True if it is done already.
    #[inline(always)]
    #[track_caller]
    fn start_update<T: Atomic>(&self, ptr: GlobalPtr<T>, operation: Operation, operand: T) -> Result<bool> {
        if self
            .reach(ptr, 1, Some(Way::Sent), |span| _ = operation.apply(span, operand.to_word(), 0))?
            .is_some()
        {
            return Ok(true);
        }
        let tag = Tag::new(Kind::Service, Service::Update.with(operation), token_of(ptr.segment));
        self.post_value(self.key.get(), ptr.rank(), tag, [ptr.index, operand.to_word()]).map(|()| false)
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
        let (operation, operand, expected) =
            (Operation { op, class: T::CLASS }, operand.to_word(), expected.to_word());
        let before =
            match self.reach(ptr, 1, Some(Way::Fetched), |span| operation.apply(span, operand, expected))? {
                Some(before) => before,
                None => {
                    let (target, words) =
                        (Service::Fetch.with(operation), [ptr.segment.into(), ptr.index, operand, expected]);
                    self.request::<u64>(
                        self.key.get(),
                        ptr.rank(),
                        Kind::Service,
                        target,
                        Payload::words(&words),
                    )?
                    .wait()?
                }
            };
        self.keep_moving();
        Ok(T::from_word(before))
    }
}
