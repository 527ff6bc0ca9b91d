//! Atomic operations on segments. One function does them, for the initiator and for the target alike.

use std::sync::atomic::Ordering::*;

use amlink_nic::Span;

use super::Rma;
use super::access::request;
use super::target::Service;
use crate::Result;
use crate::buffer::{Access, Address};
use crate::progress::call::Call;
use crate::record::{Tag, kind, token_of};

pub const UNSIGNED: u32 = 0;
pub const SIGNED: u32 = 1;
pub const FLOAT: u32 = 2;
/// The classes of unsigned words of an untyped segment.
pub const WORD_4: u32 = 4;
pub const WORD_8: u32 = 5;

pub const ADD: u32 = 0;
pub const MIN: u32 = 1;
pub const MAX: u32 = 2;
pub const AND: u32 = 3;
pub const OR: u32 = 4;
pub const XOR: u32 = 5;
pub const SWAP: u32 = 6;
pub const COMPARE_SWAP: u32 = 14;
/// An add that wakes the owner.
const SIGNAL: u32 = 15;

/// An operation and the class of its type, as they cross the wire.
#[derive(Clone, Copy)]
pub struct Operation {
    pub op: u32,
    pub class: u32,
}

impl Operation {
    #[inline(always)]
    pub fn code(self) -> u32 {
        self.op << 3 | self.class
    }

    #[inline(always)]
    pub fn from_code(code: u32) -> Self {
        Self { op: code >> 3, class: code & 7 }
    }

    /// The number of elements that it takes up.
    #[inline(always)]
    pub fn count(self) -> usize {
        if self.class < WORD_4 { 1 } else { 4 << (self.class - WORD_4) }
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
        let element = if self.class < WORD_4 { element } else { element.as_element() };
        element.prefetch();
        match (element.as_u64(), element.as_u32()) {
            (Some(word), _) => on!(word, u64, i64, f64),
            (_, Some(word)) => on!(word, u32, i32, f32),
            _ => unreachable!("the initiator checked the element's size"),
        }
    }
}

impl<'r> Rma<'r> {
    /// Starts to combine an element with the bits of `operand`. True if it is done already.
    #[inline(always)]
    #[track_caller]
    pub fn update<T>(self, ptr: Address<T>, operation: Operation, operand: u64) -> Result<bool> {
        if self
            .reach(
                ptr,
                operation.count(),
                Access::Write,
                true,
                #[inline(always)]
                |span| _ = operation.apply(span, operand, 0),
            )?
            .is_some()
        {
            return Ok(true);
        }
        let tag = Tag::new(kind::RMA, Service::Update.with(operation), token_of(ptr.segment));
        self.worker.post_pair(ptr.rank(), tag, [ptr.index, operand]).map(|()| false)
    }

    /// Adds to a counter after this rank's earlier puts to the same rank, and wakes that rank.
    #[inline]
    #[track_caller]
    pub fn signal(self, counter: Address<u64>, amount: u64) -> Result<()> {
        if self.update(counter, Operation { op: SIGNAL, class: UNSIGNED }, amount)? {
            self.worker.shared.job.wake([counter.rank()]);
        }
        Ok(())
    }

    /// Starts an operation. It gives the bits that were there before, or else the call whose reply is those.
    #[inline(always)]
    #[track_caller]
    pub fn fetch<T>(
        self,
        ptr: Address<T>,
        operation: Operation,
        operand: u64,
        expected: u64,
    ) -> Result<(u64, Option<Call<'r>>)> {
        match self.reach(
            ptr,
            operation.count(),
            Access::Write,
            true,
            #[inline(always)]
            |span| operation.apply(span, operand, expected),
        )? {
            Some(before) => Ok((before, None)),
            None => {
                let words = [ptr.segment.into(), ptr.index, operand, expected];
                Ok((0, Some(request(self.worker, ptr.rank(), Service::Fetch.with(operation), &words)?)))
            }
        }
    }
}
