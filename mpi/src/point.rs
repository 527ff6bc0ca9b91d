//! Point-to-point messages.

pub mod probe;
pub mod process;
pub mod route;
pub mod transfer;
