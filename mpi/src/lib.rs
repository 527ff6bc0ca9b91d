//! MPI in safe Rust, on active messages. There is no C library beneath it.
//!
//! Matching and transfers run in handlers, so with offload they go on while the program computes. The names follow those
//! of rsmpi, every call that can fail returns a [`Result`], and a buffer that a request uses cannot be touched.
//!
//! ```
//! use amlink_mpi::Sum;
//!
//! amlink_mpi::run(|world| {
//!     let (rank, size) = (world.rank(), world.size());
//!     let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
//!     let mut received = 0;
//!     world.scope(|scope| {
//!         let mut request = world.process_at_rank(previous).immediate_receive_into(scope, &mut received)?;
//!         world.process_at_rank(next).send(&rank)?;
//!         request.wait()
//!     })?;
//!     assert_eq!(world.all_reduce(received, Sum)?, size * (size - 1) / 2);
//!     Ok::<(), amlink_mpi::Error>(())
//! })?;
//! # Ok::<(), amlink_mpi::Error>(())
//! ```
//!
//! Started alone, that runs as four threads. Under `amlink run`, `mpiexec` or `srun`, it runs as processes.

#![forbid(unsafe_code)]

mod buffer;
mod collective;
mod communicator;
mod data;
mod datatype;
mod dynamic;
mod error;
mod file;
mod group;
#[doc(hidden)]
pub mod internal;
mod matching;
mod operation;
mod partition;
mod point;
mod request;
mod status;
mod topology;
mod window;

pub use amlink_am as am;
pub use amlink_am::{
    BitAnd, BitOr, BitXor, Commutative, Completion, ErrorKind, Job, Max, Min, Offload, Pod, Product,
    Reduction, Rules, Sum, TcpBackend, Transport, Zeroable, bytemuck,
};
pub use buffer::{Blocks, Buffer, BufferMut, Equivalence, MutView, View, pack, unpack};
pub use collective::persistent::PersistentCollective;
pub use communicator::attributes::Key;
pub use communicator::processes::{Port, Program};
pub use communicator::{Communicator, run, run_job};
pub use datatype::{Datatype, Distribution, Order, Recipe};
pub use error::{Error, ErrorClass, Result};
pub use file::{File, Mode, Pointer};
pub use group::{Group, Relation};
pub use operation::predefined::Op;
pub use partition::Partition;
pub use point::process::{Message, Process};
pub use point::route::SendMode;
pub use request::generalised::Promise;
pub use request::{Request, Scope, test_all, test_any, test_some, wait_all, wait_any, wait_some};
pub use status::Status;
pub use topology::{Cartesian, Graph, Neighbours, balanced_dims};
pub use window::epoch::Lock;
pub use window::typed::{Place, Window};

#[cfg(doctest)]
#[doc = include_str!("../../docs/mpi.md")]
struct Docs;
