//! Internal to amlink: NIC-like queues between endpoints. It has no stable API.
//!
//! The endpoints that share memory are a node ([`Node`]), and their [`NodeSegment`] is memory with no name. Each [`Endpoint`]
//! has an [`Outbound`] side for each [`Lane`] and one [`Inbound`] side. It reaches other nodes, and the processes of other
//! jobs, through its own [`net::Network`]. Records arrive exactly once, and in order within a lane. Nothing here blocks
//! unless asked to sleep or to close, and nothing here knows what a record means.

mod bell;
mod biased_lock;
mod cache;
mod endpoint;
mod handshake;
#[cfg(test)]
mod model;
pub mod net;
mod node;
mod os;
mod queue;
mod ring;
mod sync;

pub use bell::{Bell, Sleeper, WaitKey};
pub use biased_lock::{BiasedLock, Guard};
pub use cache::{Chooser, Copier, copy_short, move_short};
pub use endpoint::inbound::Inbound;
pub use endpoint::outbound::Outbound;
pub use endpoint::{Endpoint, Queues};
pub use handshake::{Handshake, Secret};
pub use node::directory::series_count;
pub use node::doorbell::Doorbell;
pub use node::extent::{Allocation, Extent, Shortage};
pub use node::flags::{FLAG_DATA_BYTES, Flags, Subtotal};
pub use node::group::{Channel, FlagGroup};
pub use node::layout::{
    DIRECTORY_ENTRIES, Geometry, JOB_CHANNELS, Lane, MAX_ENDPOINTS, MAX_RING_BYTES, MIN_RING_BYTES,
    POOL_BYTES, ProgressRequest, WIRE_VERSION,
};
pub use node::members::Node;
pub use node::region::{Region, Span, UNTYPED, unit_bytes};
pub use node::segment::NodeSegment;
pub use node::status::{Note, Status};
pub use os::cgroup::{CpuQuota, cpu_quotas, host_memory_bytes};
pub use os::file;
pub use os::limits::{allow_descriptors, start_within_limits};
pub use os::liveness::{LIVENESS_PERIOD, Liveness};
pub use os::membarrier::register_membarrier;
pub use os::thread::{SMALL_STACK_BYTES, spawn, with_signals_blocked};
pub use os::time::{RunDelay, host_clock_ns};
pub use queue::receive::ReceiveQueue;
pub use ring::{TAG_BITS, Taken};
pub use sync::Futex;
