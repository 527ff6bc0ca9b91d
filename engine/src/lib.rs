//! Internal to amlink: what every programming model needs, and nothing of any one of them. It has no stable API.
//!
//! Each module uses only those that come before it in this list, and a test checks that.
//!
//! | Module | Its job |
//! | --- | --- |
//! | [`error`] | The errors that several parts give |
//! | [`locks`] | Taking locks |
//! | [`peer_map`] | A value for each peer that has been used |
//! | [`job`] | Settings, start-up, CPU binding and the failure state |
//! | [`record`] | What a record's tag means |
//! | [`profiler`] | Counting and timing what a rank does |
//! | [`buffer`] | Memory that a program lends to the engine |
//! | [`rdma`] | Lending buffers to the network |
//! | [`outbox`] | Sending without waiting |
//! | [`completion`] | Learning that an operation has ended |
//! | [`protocol`] | The table of protocols, by record kind |
//! | [`transfer`] | Eager and rendezvous transfers, with credit |
//! | [`health`] | Noticing dead ranks and deadlocks |
//! | [`progress`] | The step, the wait loop, the executor and the lanes of the program's threads |
//! | [`remote`] | The processes of other jobs that are peers |
//! | [`collective`] | Teams, their collectives, barriers and quiescence |
//! | [`rma`] | Put, get, atomics and flush |
//! | [`runtime`] | One rank's whole runtime, from joining its job to leaving it |

#![allow(missing_docs, reason = "it is internal, and many names need no comment")]

pub mod buffer;
pub mod collective;
pub mod completion;
pub mod error;
pub mod health;
pub mod job;
pub mod locks;
pub mod outbox;
pub mod peer_map;
pub mod profiler;
pub mod progress;
pub mod protocol;
pub mod rdma;
pub mod record;
pub mod remote;
pub mod rma;
pub mod runtime;
pub mod transfer;

pub use amlink_profile::{Error, ErrorKind, MAX_RANKS, Offload, Result};

const _: () = assert!(MAX_RANKS == amlink_nic::MAX_ENDPOINTS);
