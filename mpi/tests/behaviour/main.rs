//! MPI's behaviour from Rust, in every mode, as threads and as processes.

#[path = "../../../am/tests/suite/seccomp.rs"]
mod seccomp;
#[path = "../../../am/tests/suite/mod.rs"]
mod suite;

mod collectives;
mod communicators;
mod files;
mod flow;
mod point;
mod processes;
mod protocols;
mod windows;

use amlink_mpi::{Communicator, ErrorClass, Result};

impl suite::Suite {
    fn mpi(&self, body: impl Fn(&Communicator) -> Result<()> + Sync) {
        self.passes(|rank| Ok(body(&Communicator::attach(rank)?)?));
    }
}

/// The next rank, and the one before.
fn neighbours(world: &Communicator) -> (usize, usize) {
    ((world.rank() + 1) % world.size(), (world.rank() + world.size() - 1) % world.size())
}

#[track_caller]
fn refused<T>(result: Result<T>, class: ErrorClass, piece: &str) {
    let error = result.err().expect("the call was not refused");
    assert!(error.class() == class && error.to_string().contains(piece), "{:?}: {error}", error.class());
}
