//! MPI's standard C ABI, as calls of `amlink-mpi`.
//!
//! Each chapter lists its functions once, in a macro of `export.rs`. That makes the `MPI_`, `PMPI_` and `_c` symbols and
//! their prototypes, so the header declares exactly what the library has.

#![allow(non_snake_case, reason = "the standard fixes the names")]

#[macro_use]
pub mod handle;

mod abi;
mod argument;
mod attribute;
mod buffered;
mod collective;
mod communicator;
mod datatype;
mod environment;
pub mod error;
mod file;
mod fortran;
mod group;
mod header;
mod hints;
mod info;
mod neighbourhood;
mod operation;
mod partition;
mod partitioned;
mod point;
mod process;
mod region;
mod request;
mod session;
mod status;
mod tool;
mod topology;
mod window;

pub use file::await_file_accesses;
pub use header::{coverage, header};

/// What every chapter uses.
pub mod prelude {
    pub use std::rc::Rc;

    pub use amlink_mpi::ErrorClass;

    pub use crate::mpi::abi::*;
    pub use crate::mpi::argument::*;
    pub use crate::mpi::error::{Failure, Result};
    pub use crate::mpi::handle::Handle;
}
