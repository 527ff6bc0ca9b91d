//! Active messages between the ranks of a parallel job.
//!
//! A rank sends a typed message, and a handler runs for it at the receiver. A co-processor thread can run the
//! handlers, so a rank answers while it computes.
//!
//! What it promises:
//!
//! - Messages run exactly once, and in the order sent within a lane. A rank has three lanes to each peer: its
//!   own thread's, its handlers', and one for its other threads. Lanes are not ordered among themselves.
//! - A rank's handlers run one at a time and get their state as `&mut`. They can send, but never wait.
//! - A full queue slows the sender; nothing is dropped.
//! - Safe code cannot cause undefined behaviour, however racy or mismatched the program is.
//! - When a rank fails, every waiting call in the job returns an error that names it.
//!
//! What it does not: a barrier delivers no messages (that is [`Rank::quiesce`]), and accesses to remote memory are
//! unordered until [`Rank::complete`].
//!
//! ```
//! let totals = amlink_am::run(|rank| {
//!     let total = rank.state(0u64)?;
//!     let add = rank.handler(total, |total, x: u64, _cx| *total += x)?; // every rank registers it
//!     rank.send(add, 0, 42)?;
//!     rank.quiesce_with(total, |total| *total) // once everything that was sent has run
//! })?;
//! assert_eq!(totals[0], 42 * totals.len() as u64);
//! # Ok::<(), amlink_am::Error>(())
//! ```
//!
//! Started alone, that runs as four threads. Under `amlink run -n 8`, the same binary runs as eight processes, and
//! under `srun --mpi=pmi2` or MPICH's `mpiexec` across hosts.

mod error;
mod future;
mod handlers;
#[doc(hidden)]
pub mod internal;
mod job;
mod memory;
mod rank;
mod team;
#[cfg(test)]
mod testing;

pub use amlink_engine::job::binding::Placement;
pub use amlink_engine::outbox::counts::Counts;
pub use amlink_profile::{Error, ErrorKind, Offload, Result, Rules, TcpBackend, Transport};
pub use bytemuck::{self, Pod, Zeroable};
pub use error::TrySendError;
pub use future::completion::Completion;
pub use future::tasks::Tasks;
pub use future::thread::ThreadFuture;
pub use handlers::body::HandlerBody;
pub use handlers::context::{Context, Deferred, Outcome, Reply};
pub use handlers::handle::{Declared, Handler, SliceHandler};
pub use handlers::message::{Items, Message, Serde, Slice};
pub use handlers::state::{State, States};
pub use job::{Job, run};
pub use memory::access::{Get, GetSlice};
pub use memory::atomic::{Atomic, AtomicOp};
pub use memory::completion::Elements;
pub use memory::field::FieldPtr;
pub use memory::gets::Gets;
pub use memory::loan::Landing;
pub use memory::pointer::GlobalPtr;
pub use memory::segment::Segment;
pub use memory::team_segment::TeamSegment;
pub use rank::Rank;
pub use rank::call::Pending;
pub use rank::idle::Idle;
pub use rank::region::Region;
pub use rank::resources::Resources;
pub use rank::threads::ThreadHandle;
pub use team::Team;
pub use team::reduction::{BitAnd, BitOr, BitXor, Commutative, Max, Min, Product, Reduction, Sum};
pub use team::started::Started;

#[cfg(doctest)]
#[doc = include_str!("../../docs/getting-started.md")]
#[doc = include_str!("../../docs/handlers.md")]
#[doc = include_str!("../../docs/futures.md")]
#[doc = include_str!("../../docs/collectives.md")]
#[doc = include_str!("../../docs/offload.md")]
struct Docs;
