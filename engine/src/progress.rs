//! Making progress: the step, the loop in which every call waits, and the lanes that the program's threads send on.

pub mod call;
mod demand;
mod dispatch;
mod executor;
pub mod lane;
mod profiling;
pub mod shared;
pub mod step;
pub mod threads;
pub mod wait;
pub mod worker;
