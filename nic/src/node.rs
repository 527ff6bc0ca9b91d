//! Shared memory within a host. A node is the endpoints that share it.

pub mod directory;
pub mod doorbell;
pub mod extent;
pub mod flags;
pub mod group;
pub mod layout;
pub mod members;
pub mod region;
pub mod ring_memory;
pub mod segment;
pub mod status;
