//! Remote memory with types: segments that every rank can reach, and buffers that transfers land in.

pub mod access;
pub mod atomic;
pub mod completion;
pub mod field;
pub mod gets;
pub mod loan;
pub mod pointer;
pub mod segment;
pub mod team_segment;
