//! Futures: operations under way that can be awaited, combined and waited for together.

pub mod completion;
pub mod tasks;
pub mod thread;
