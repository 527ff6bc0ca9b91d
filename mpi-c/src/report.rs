//! What a report of a deadlock says of a C program: the function that it is in, and the communicator.

use std::any::Any;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use amlink_am::Rank;
use amlink_am::internal::worker;
use amlink_engine::progress::shared::ForeignCall;
use amlink_mpi::internal::{COMMUNICATOR_NAMES, context};

use crate::prelude::*;

/// The last call to have begun. Some functions may run on any thread at any time, so these are atomic.
static FUNCTION: AtomicPtr<&str> = AtomicPtr::new(std::ptr::from_ref(&"MPI_Init").cast_mut());
static COMMUNICATOR: AtomicUsize = AtomicUsize::new(0);

/// An argument, if it is a communicator. The compiler works that out.
#[inline(always)]
pub fn communicator(argument: &dyn Any) -> Option<Comm> {
    argument.downcast_ref().copied()
}

#[inline(always)]
pub fn enter(function: &'static &'static str, comm: Option<Comm>) {
    FUNCTION.store(std::ptr::from_ref(function).cast_mut(), Relaxed);
    COMMUNICATOR.store(comm.unwrap_or(COMM_NULL).number(), Relaxed);
}

pub fn install(rank: &Rank) {
    worker(rank).shared.foreign_call.get_or_init(|| call);
    COMMUNICATOR_NAMES
        .get_or_init(|| |wanted| Comm::search(|object| context(object) == wanted).and_then(name));
}

fn call() -> ForeignCall {
    // SAFETY: it only ever points at constants.
    let (function, comm) = (unsafe { *FUNCTION.load(Relaxed) }, Comm::numbered(COMMUNICATOR.load(Relaxed)));
    ForeignCall { name: function, detail: name(comm).map(|name| format!(", on {name}")).unwrap_or_default() }
}

fn name(comm: Comm) -> Option<String> {
    comm.with(|object| match &*object.name.text() {
        "" => format!("the communicator {:#x}, of {} processes", comm.number(), object.size()),
        name => name.into(),
    })
}
