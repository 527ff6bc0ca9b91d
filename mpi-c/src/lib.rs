//! Internal to amlink: `libmpi_abi.so.1`, which translates the standard's C ABI into calls of `amlink-mpi`.
//!
//! Each chapter lists its functions once, in a macro of `export.rs`. That makes the `MPI_`, `PMPI_` and `_c` symbols and
//! their prototypes, so the header declares exactly what the library has.

#![allow(
    non_snake_case,
    clippy::too_many_arguments,
    reason = "the standard fixes the names and the arguments"
)]

#[macro_use]
mod export;
#[macro_use]
mod handle;

mod abi;
mod argument;
mod attribute;
mod collective;
mod communicator;
mod datatype;
mod environment;
mod error;
mod file;
mod group;
mod header;
mod info;
mod lock;
mod operation;
mod partition;
mod point;
mod process;
mod region;
mod report;
mod request;
mod streams;
mod topology;
mod window;

pub use header::header;

/// What every chapter uses.
mod prelude {
    pub use std::rc::Rc;

    pub use amlink_mpi::ErrorClass;

    pub use crate::abi::*;
    pub use crate::argument::*;
    pub use crate::error::{Failure, Result};
    pub use crate::handle::Handle;
}
