//! OpenSHMEM 1.5, on the engine's untyped segments and its teams. `build/table.rs` says which function does each routine.
//!
//! The specification obliges a C caller to make each pointer lead to as much memory as the other arguments say, and to let no accesses
//! race but atomic ones. The `unsafe` blocks here rest on that.

mod active_set;
mod atomic;
mod blocks;
mod collective;
mod context;
mod globals;
mod heap;
mod lock;
mod ordering;
mod reduction;
mod rma;
mod setup;
mod strided;
mod symmetric;
mod team;
mod wait;

use std::cell::{Cell, RefCell};
use std::ffi::c_int;

use amlink_am::{Rank, Result};
use amlink_engine::rma::Rma;
use amlink_engine::rma::atomic::{ADD, AND, OR, SWAP, XOR};

use crate::call::refusal;
use crate::lock::Global;

/// What this processing element keeps between `shmem_init` and `shmem_finalize`.
struct Pe {
    rank: &'static Rank,
    rma: Rma<'static>,
    is_all_direct: bool,
    thread_level: c_int,
    symmetric: RefCell<symmetric::Ranges>,
    heap: RefCell<heap::Heap>,
    pending: RefCell<ordering::Pending>,
    teams: RefCell<team::Teams>,
    contexts: RefCell<context::Contexts>,
    /// How many searches for any one variable there have been.
    searches: Cell<u64>,
}

static PE: Global<Cell<Option<&'static Pe>>> = Global(Cell::new(None));

#[inline(always)]
fn this() -> Result<&'static Pe> {
    PE.0.get().ok_or_else(|| refusal(format_args!("it is called before shmem_init or after shmem_finalize")))
}

/// The bytes in `count` elements.
#[inline(always)]
fn length(count: usize, size: usize) -> Result<usize> {
    count
        .checked_mul(size)
        .ok_or_else(|| refusal(format_args!("no buffer has {count} elements of {size} bytes")))
}

include!(concat!(env!("OUT_DIR"), "/shmem_exports.rs"));
