//! The reading ends of queues, whether their records come through shared memory or from a network.

pub mod consumer;
pub mod inbox;
pub mod receive;
pub mod shared;
