//! The standard's operations on each kind of element.

use std::cmp::Ordering;
use std::num::Wrapping;
use std::ops::{Add, Mul, Sub};
use std::sync::OnceLock;

use amlink_am::internal::combiner as combiner_of;
use amlink_am::{BitAnd, BitOr, BitXor, Max, Min, Product, Sum};
use amlink_engine::collective::operation::{Combiner, PREDEFINED};
use bytemuck::{Pod, pod_read_unaligned};

use crate::datatype::basic::Basic;
use crate::datatype::float::{Half, LongDouble, Quad};

/// An operation that the standard defines, for updates of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Op {
    /// Adds. Integers wrap.
    Sum,
    /// Multiplies. Integers wrap.
    Product,
    /// Keeps the lesser.
    Min,
    /// Keeps the greater.
    Max,
    /// Bitwise and.
    BitAnd,
    /// Bitwise or.
    BitOr,
    /// Bitwise exclusive or.
    BitXor,
    /// 1 if both are other than 0. [`Op::LogicalAnd`] is a clearer name for it.
    And,
    /// 1 if either is, also called [`Op::LogicalOr`].
    Or,
    /// 1 if exactly one is, also called [`Op::LogicalXor`].
    Xor,
    #[doc(hidden)]
    MinAt,
    #[doc(hidden)]
    MaxAt,
    /// Takes the new value.
    Replace,
    /// Keeps the old value.
    Keep,
}

#[allow(non_upper_case_globals, reason = "they stand beside the variants")]
impl Op {
    /// 1 if both are other than 0: `MPI_LAND`.
    pub const LogicalAnd: Self = Self::And;
    /// 1 if either is: `MPI_LOR`.
    pub const LogicalOr: Self = Self::Or;
    /// 1 if exactly one is: `MPI_LXOR`.
    pub const LogicalXor: Self = Self::Xor;

    pub(crate) const ALL: [Self; 14] = {
        use Op::*;
        [Sum, Product, Min, Max, BitAnd, BitOr, BitXor, And, Or, Xor, MinAt, MaxAt, Replace, Keep]
    };
}

/// The operations on numbers that have no instructions of their own.
fn ordered<T: Pod + PartialOrd + Add<Output = T> + Mul<Output = T>>(operation: Op) -> Option<Combiner> {
    match operation {
        Op::Sum => Some(predefined(T::add)),
        Op::Product => Some(predefined(T::mul)),
        Op::Min => Some(predefined(|a: T, b| if b < a { b } else { a })),
        Op::Max => Some(predefined(|a: T, b| if b > a { b } else { a })),
        _ => None,
    }
}

fn complex<T>(operation: Op) -> Option<Combiner>
where
    T: Pod + Add<Output = T> + Sub<Output = T> + Mul<Output = T>,
{
    match operation {
        Op::Sum => Some(predefined(|[a, b]: [T; 2], [c, d]| [a + c, b + d])),
        Op::Product => Some(predefined(|[a, b]: [T; 2], [c, d]| [a * c - b * d, a * d + b * c])),
        _ => None,
    }
}

/// On a `T` and its place, which is a `P`, packed into `BYTES`. Of equal values, the lower place wins.
fn located<T: Pod + PartialOrd, P: Pod + PartialOrd, const BYTES: usize>(operation: Op) -> Option<Combiner> {
    let better = match operation {
        Op::MinAt => Ordering::Less,
        Op::MaxAt => Ordering::Greater,
        _ => return None,
    };
    let read = |pair: &[u8; BYTES]| -> (T, P) {
        (pod_read_unaligned(&pair[..size_of::<T>()]), pod_read_unaligned(&pair[size_of::<T>()..]))
    };
    Some(predefined(move |left: [u8; BYTES], right| {
        let ((ours, our_place), (theirs, their_place)) = (read(&left), read(&right));
        let wins = theirs.partial_cmp(&ours) == Some(better) || (theirs == ours && their_place < our_place);
        if wins { right } else { left }
    }))
}

fn make(operation: Op, basic: Basic) -> Option<Combiner> {
    macro_rules! number {
        ($type:ty) => {
            Some(match operation {
                Op::Sum => combiner_of::<$type, _>(Sum),
                Op::Product => combiner_of::<$type, _>(Product),
                Op::Min => combiner_of::<$type, _>(Min),
                Op::Max => combiner_of::<$type, _>(Max),
                _ => return None,
            })
        };
    }
    macro_rules! integer {
        ($type:ty) => {
            integer!($type, number!($type))
        };
        ($type:ty, $arithmetic:expr) => {
            Some(match operation {
                Op::BitAnd => combiner_of::<u8, _>(BitAnd),
                Op::BitOr => combiner_of::<u8, _>(BitOr),
                Op::BitXor => combiner_of::<u8, _>(BitXor),
                Op::And => predefined(|a: $type, b| (a != 0 && b != 0).into()),
                Op::Or => predefined(|a: $type, b| (a != 0 || b != 0).into()),
                Op::Xor => predefined(|a: $type, b| ((a != 0) != (b != 0)).into()),
                _ => return $arithmetic,
            })
        };
    }
    match basic {
        Basic::I8 => integer!(i8),
        Basic::I16 => integer!(i16),
        Basic::I32 => integer!(i32),
        Basic::I64 => integer!(i64),
        Basic::U8 => integer!(u8),
        Basic::U16 => integer!(u16),
        Basic::U32 => integer!(u32),
        Basic::U64 => integer!(u64),
        Basic::F32 => number!(f32),
        Basic::F64 => number!(f64),
        Basic::I128 => integer!(i128, ordered::<Wrapping<i128>>(operation)),
        Basic::F16 => ordered::<Half>(operation),
        Basic::F128 => ordered::<Quad>(operation),
        Basic::LongDouble => ordered::<LongDouble>(operation),
        Basic::Complex16 => complex::<Half>(operation),
        Basic::Complex128 => complex::<Quad>(operation),
        Basic::Complex32 => complex::<f32>(operation),
        Basic::Complex64 => complex::<f64>(operation),
        Basic::ComplexLongDouble => complex::<LongDouble>(operation),
        Basic::F32At => located::<f32, i32, 8>(operation),
        Basic::F64At => located::<f64, i32, 12>(operation),
        Basic::LongDoubleAt => located::<LongDouble, i32, 20>(operation),
        Basic::I16At => located::<i16, i32, 6>(operation),
        Basic::I32At => located::<i32, i32, 8>(operation),
        Basic::I64At => located::<i64, i32, 12>(operation),
        Basic::F32Pair => located::<f32, f32, 8>(operation),
        Basic::F64Pair => located::<f64, f64, 16>(operation),
    }
}

/// The operation on such elements, if it applies to them.
#[inline]
pub fn combiner(operation: Op, basic: Basic) -> Option<&'static Combiner> {
    const OPERATIONS: usize = Op::ALL.len();
    static MADE: [OnceLock<Option<Combiner>>; OPERATIONS * Basic::ALL.len()] =
        [const { OnceLock::new() }; OPERATIONS * Basic::ALL.len()];
    MADE[basic as usize * OPERATIONS + operation as usize].get_or_init(|| make(operation, basic)).as_ref()
}

/// An operation that MPI defines and `Reduction` does not.
fn predefined<T: Pod>(operation: impl Fn(T, T) -> T + Send + Sync + 'static) -> Combiner {
    let mut combiner = combiner_of(operation);
    combiner.code = PREDEFINED;
    combiner
}
