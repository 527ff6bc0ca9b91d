//! Teams and what their members do together: collectives, barriers and quiescence.
//!
//! A collective goes through shared memory or by messages. For a team on several nodes, each node
//! does its part through shared memory and the nodes' leaders exchange messages.

mod agreement;
pub mod barrier;
mod blocking;
mod buffers;
mod group;
pub mod operation;
mod persistent;
pub mod plan;
mod prepared;
mod protocol;
pub mod quiescence;
mod relay;
mod run;
mod shared;
mod signature;
mod split_phase;
mod start;
mod team;

pub use persistent::Persistent;
pub(crate) use protocol::CollectiveEngine;
pub(crate) use relay::connect as connect_leaders;
pub use split_phase::SplitPhase;
pub use start::{Arguments, Started};
pub use team::{Team, Teams, derived_number, random_number};
