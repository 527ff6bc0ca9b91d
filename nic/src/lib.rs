//! Internal to amlink: NIC-like queues between the endpoints of one host. It has no stable API.
//!
//! A [`Fabric`] is one nameless shared-memory file. Each endpoint claims a [`Port`] on it, which has an
//! [`Outbound`] side for each [`Lane`] and one [`Inbound`] side. Records arrive exactly once, and in order
//! within a lane. Nothing here blocks unless asked to sleep, and nothing here knows what a record means.
//!
//! A transport offers four things: queue a record ([`Outlet::push`]), poll ([`Inlet::peek`]), arm a wake-up
//! ([`Bell`]) and, optionally, reach memory directly ([`Region`]).

mod bell;
mod board;
mod cache;
mod directory;
mod fabric;
mod inbound;
mod layout;
mod mapping;
mod outbound;
mod region;
mod ring;
mod status;
mod sync;

pub use bell::{Bell, Sleeper, Ticket};
pub use board::{BOARD_BYTES, Board, CHANNELS};
pub use cache::{Chooser, Copier};
pub use fabric::{Fabric, Port};
pub use inbound::{Inbound, Inlet};
pub use layout::{
    DIRECTORY_ENTRIES, Geometry, Lane, MAX_ENDPOINTS, MAX_RING_BYTES, MIN_RING_BYTES, POOL_BYTES, STAGE_BYTES,
};
pub use outbound::{Outbound, Outlet};
pub use region::{Extent, Region, Span, host_memory_bytes};
pub use ring::TAG_BITS;
pub use status::{Note, Status};
