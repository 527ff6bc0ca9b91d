//! Dynamic processes: how the processes of two jobs come to be peers.

pub mod introduction;
pub mod join;
pub mod names;
pub mod port;
pub mod spawn;
