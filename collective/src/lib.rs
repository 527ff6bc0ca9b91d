//! Internal to amlink: collective algorithms as pure schedules. It has no stable API.
//!
//! [`choose`] picks an [`Algorithm`] for a [`Call`], and [`Schedule::build`] lists one rank's steps. Nothing here
//! does I/O, so the same schedule can be run, explained and simulated.
//!
//! The algorithms and the `mpich` rules follow Thakur, Rabenseifner and Gropp, "Optimization of Collective
//! Communication Operations in MPICH" (2005).

#![forbid(unsafe_code)]

mod algorithms;
mod between;
mod call;
mod cost;
mod goal;
mod hosts;
mod ranks;
mod rules;
mod schedule;

pub use between::{Between, Root};
pub use call::{Algorithm, Call, Collective, Counts, Operation};
pub use cost::{Cost, cost};
pub use goal::write_goal;
pub use hosts::{HostList, Hosts};
pub use ranks::RankSet;
pub use rules::{Choice, Forced, Policy, REDUNDANT_BYTES, SHARED_BLOCKS_BYTES, STAGING_BYTES, choose};
pub use schedule::{BufferRange, Schedule, Side, Space, Step};
