//! Point-to-point messages.

pub mod buffered;
pub mod partitioned;
pub mod plain;
pub mod probe;
pub mod process;
pub mod route;
pub mod transfer;
