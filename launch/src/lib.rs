//! Internal to amlink: starting ranks and letting them find each other. It has no stable API.
//!
//! A rank reaches whatever started it through a [`ProcessManager`], and a [`Client`] holds the one that its environment names. A
//! [`Handover`] then gives descriptors to the ranks of a host. The [`Launcher`] is behind `amlink run` and `mpiexec`.

mod client;
mod handover;
mod launcher;
mod manager;
mod order;
mod wire;

use amlink_nic::LIVENESS_PERIOD;
use rustix::event::{PollFd, poll};
use rustix::io::Errno;
use std::time::Instant;

pub use client::{Client, finalize, has_launcher, launched};
pub use handover::{Handover, Locality};
pub use launcher::{Labels, Launcher, Outcome, RankCommand, Sink, die_of};
pub use manager::{Abort, CANNOT_SPAWN, CallersAllGather, PMIX_LIBRARY_VARIABLE, ProcessManager, garbled};
pub use order::{Order, Program};
pub use wire::{from_hex, to_hex};

/// Why a rank could not join, or a job could not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A system call failed.
    #[error("cannot {action}: {source}{}", hint(source))]
    System {
        /// What was being done.
        action: String,
        /// What the kernel said.
        source: std::io::Error,
    },
    /// The launcher, or its environment, is not what its protocol describes.
    #[error("{0}")]
    Protocol(String),
}

/// For running out of descriptors, names the limit.
pub fn hint(error: &std::io::Error) -> String {
    match rustix::process::getrlimit(rustix::process::Resource::Nofile).current {
        Some(limit) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ETOOMANYREFS)) => {
            format!("; the limit is {limit} descriptors (ulimit -n)")
        }
        _ => String::new(),
    }
}

/// Says whether it is still worth waiting for the other ranks. It is not once one of them has died.
pub type KeepWaiting<'a> = &'a dyn Fn() -> bool;

fn gave_up() -> std::io::Error {
    std::io::Error::other("one of them has ended")
}

/// Waits until one of `sockets` is ready, and asks `keep_waiting` after each [`LIVENESS_PERIOD`] in which none was.
fn await_any(sockets: &mut [PollFd<'_>], keep_waiting: KeepWaiting<'_>) -> std::io::Result<()> {
    let mut since = Instant::now();
    loop {
        let left = LIVENESS_PERIOD.saturating_sub(since.elapsed()).try_into().ok();
        match poll(sockets, left.as_ref()) {
            Ok(0) if keep_waiting() => since = Instant::now(),
            Ok(0) => return Err(gave_up()),
            Err(Errno::INTR) => {}
            ready => return Ok(ready.map(drop)?),
        }
    }
}

trait Context<T> {
    fn doing(self, action: impl Into<String>) -> Result<T, Error>;
}

impl<T, E: Into<std::io::Error>> Context<T> for Result<T, E> {
    fn doing(self, action: impl Into<String>) -> Result<T, Error> {
        self.map_err(|source| Error::System { action: action.into(), source: source.into() })
    }
}
