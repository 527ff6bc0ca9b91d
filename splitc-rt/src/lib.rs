//! A global address space in the style of Split-C: global pointers, spread arrays, get, put and store.
//!
//! What it promises:
//!
//! - Every access is checked. A wild, stale or forged pointer gives an error and touches nothing.
//! - A program without races gives the same results in every offload mode, as threads or as processes.
//! - A race can tear a value wider than 8 bytes, and can do nothing worse.
//!
//! What it does not: accesses are unordered until they complete, and a barrier completes none of them.
//!
//! ```
//! use splitc_rt::Layout;
//!
//! splitc_rt::run(|sc| {
//!     let squares = sc.spread::<u64>(100, Layout::Cyclic)?;
//!     if sc.id() == 0 {
//!         for i in 0..100 {
//!             sc.store(squares.at(i), (i * i) as u64)?; // one way, with no acknowledgement
//!         }
//!     }
//!     sc.all_store_sync()?; // every store has landed
//!     let x = sc.get(squares.at(7))?; // split-phase: compute here while it travels
//!     assert_eq!(x.wait()?, 49);
//!     sc.barrier()
//! })?;
//! # Ok::<(), splitc_rt::Error>(())
//! ```
//!
//! Started alone, that runs as four threads. Under `amlink run -n 8`, the same binary runs as eight processes.

#![forbid(unsafe_code)]

mod access;
mod array;
mod atomic;
mod collective;
mod counter;
mod field;
mod halo;
mod heap;
mod layout;
mod local;
mod lock;
mod matrix;
mod owner;
mod pointer;
mod range;
mod runtime;
mod scattered;
mod spread;
mod store;
mod team_spread;

pub use amlink_am::{
    Atomic, AtomicOp, BitAnd, BitOr, BitXor, Commutative, Completion, Error, ErrorKind, FieldPtr, Get,
    GetSlice, Gets, GlobalPtr, Job, Max, Min, Offload, Pending, Pod, Product, Reduction, Result, Rules, Sum,
    Tasks, TcpBackend, Team, Transport, Zeroable, bytemuck, {self as am},
};
pub use array::{Array, Parts};
pub use counter::Counter;
pub use halo::Halo;
pub use layout::Layout;
pub use local::LocalView;
pub use lock::Lock;
pub use matrix::{Matrix, Tiling};
pub use owner::OwnerFn;
pub use pointer::SpreadPtr;
pub use runtime::{SplitC, run, run_job};
pub use spread::Spread;
pub use store::StoreCounter;
pub use team_spread::TeamSpread;

#[cfg(doctest)]
#[doc = include_str!("../../docs/split-c.md")]
#[doc = include_str!("../../README.md")]
struct Docs;
