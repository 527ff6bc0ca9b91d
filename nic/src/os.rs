//! What the queues need from Linux: mappings, limits, threads and signs of life.

pub mod cgroup;
pub mod file;
pub mod limits;
pub mod liveness;
pub mod mapping;
pub mod membarrier;
pub mod poller;
pub mod thread;
pub mod time;
