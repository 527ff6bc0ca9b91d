//! Reductions, with MPI's predefined operations.

use std::ffi::c_int;

use amlink_am::Result;
use amlink_collective::Collective::Allreduce;
use amlink_engine::collective::plan::Plan;
use amlink_engine::collective::{Arguments, Team};
use amlink_mpi::internal::{Basic, Predefined, combiner};

use super::collective::{self, Buffers, loan};
use super::{active_set, length, team};
use crate::call::{Call, refusal};

pub const AND: usize = 0;
pub const OR: usize = 1;
pub const XOR: usize = 2;
pub const MAX: usize = 3;
pub const MIN: usize = 4;
pub const SUM: usize = 5;
pub const PROD: usize = 6;
const OPERATIONS: [Predefined; 7] = {
    use Predefined::*;
    [BitAnd, BitOr, BitXor, Max, Min, Sum, Product]
};

/// Types of C's that only this module needs to tell apart.
pub type LongDouble = [u8; 16];
pub type Complex32 = [f32; 2];
pub type Complex64 = [f64; 2];

pub trait Reduced {
    const BASIC: Basic;
}

macro_rules! reduced {
    ($($type:ty: $basic:ident),*) => {$(
        impl Reduced for $type {
            const BASIC: Basic = Basic::$basic;
        }
    )*};
}
reduced!(i8: I8, i16: I16, i32: I32, i64: I64, u8: U8, u16: U16, u32: U32, u64: U64, f32: F32, f64: F64);
reduced!(LongDouble: LongDouble, Complex32: Complex32, Complex64: Complex64);

#[inline(never)]
fn reduce(
    team: &Team<'_>,
    Buffers(dest, source): Buffers,
    count: usize,
    (basic, size): (Basic, usize),
    op: usize,
) -> Result<()> {
    let (len, is_in_place) = (length(count, size)?, std::ptr::eq(dest, source));
    team.run_on_loans(&mut Arguments {
        plan: if is_in_place { Plan::in_place(Allreduce, count) } else { Plan::new(Allreduce, count) },
        element_bytes: size,
        input: loan(source, if is_in_place { 0 } else { len }, false)?,
        output: loan(dest, len, true)?,
        combiner: Some(combiner(OPERATIONS[op], basic).expect("the table has only operations that apply")),
    })
}

pub extern "C" fn on_team<T: Reduced, const OP: usize>(
    team: team::Handle,
    dest: *mut u8,
    source: *const u8,
    count: usize,
    call: Call,
) -> c_int {
    collective::on_team(team, call, |team| {
        reduce(&team, Buffers(dest, source), count, (T::BASIC, size_of::<T>()), OP)
    })
}

pub extern "C" fn on_active_set<T: Reduced, const OP: usize>(
    dest: *mut u8,
    source: *const u8,
    count: c_int,
    start: c_int,
    log_stride: c_int,
    size: c_int,
    call: Call,
) {
    active_set::on([start, log_stride, size], call, |team| {
        let count = usize::try_from(count).map_err(|_| refusal(format_args!("the count is {count}")))?;
        reduce(&team, Buffers(dest, source), count, (T::BASIC, size_of::<T>()), OP)
    })
}
