//! Internal to amlink: NIC-like queues between endpoints. It has no stable API.
//!
//! The endpoints that share memory are an [`Island`], and their [`Fabric`] is memory with no name. Each claims a [`Port`]
//! on it, which has an [`Outbound`] side for each [`Lane`] and one [`Inbound`] side, and reaches other islands through its
//! own [`Network`]. Records arrive exactly once, and in order within a lane. Nothing here blocks unless asked to sleep or
//! to close, and nothing here knows what a record means.
//!
//! A transport offers four things: queue a record ([`Outlet::push`]), poll ([`Inlet::peek`]), arm a wake-up
//! ([`Doorbell`]) and, optionally, reach memory directly ([`Region`]).

mod bell;
mod board;
mod cache;
mod cgroup;
mod congestion;
mod directory;
mod doorbell;
mod extent;
mod fabric;
pub mod file;
mod handshake;
mod inbound;
mod island;
mod layout;
mod limits;
mod liveness;
mod mapping;
mod outbound;
mod region;
mod ring;
mod status;
mod sync;
mod tap;
mod tcp;
mod thread;

pub use bell::{Sleeper, Ticket};
pub use board::{BOARD_BYTES, Board, CHANNELS};
pub use cache::{Chooser, Copier, copy_short};
pub use cgroup::{CpuQuota, cpu_quotas, host_memory_bytes};
pub use doorbell::Doorbell;
pub use extent::{Allocation, Extent, Shortage};
pub use fabric::{Fabric, Port};
pub use handshake::{Handshake, Secret};
pub use inbound::{Inbound, Inlet};
pub use island::Island;
pub use layout::{
    DIRECTORY_ENTRIES, Geometry, Lane, MAX_ENDPOINTS, MAX_RING_BYTES, MIN_RING_BYTES, POOL_BYTES,
    ProgressRequest, STAGE_BYTES, WIRE_VERSION,
};
pub use limits::{allow_descriptors, start_within_limits};
pub use liveness::{LIVENESS_PERIOD, Liveness};
pub use outbound::{Outbound, Outlet};
pub use region::{Region, Span};
pub use ring::TAG_BITS;
pub use status::{Note, Status};
pub use tcp::{
    Arrival, Config, Fault, Gate, Links, Network, Parley, Urgency, bind_waker, io_uring_works, listen,
};
pub use thread::{SMALL_STACK_BYTES, spawn, with_signals_blocked};
