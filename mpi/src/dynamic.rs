//! Dynamic processes: how the processes of two jobs come to be peers.

pub mod introduction;
pub mod port;
pub mod spawn;
