//! Internal to amlink: MPI without types, for the C library. None of it is stable.

use amlink_am::internal::untyped;

pub use crate::collective::neighbourhood::Neighbourhood;
pub use crate::collective::{Call, blocks, shifted};
pub use crate::data::{Data, allocate};
pub use crate::datatype::basic::Basic;
pub use crate::datatype::shape::Shape;
pub use crate::datatype::{label, named, shape};
pub use crate::error::CLASSES;
pub use crate::file::access::{read as read_file, write as write_file};
use crate::matching::MatchingEngine;
pub use crate::operation::predefined::{Op as Predefined, combiner};
pub use crate::operation::{Operand, Operation};
pub use crate::partition::is_chosen;
pub use crate::point::plain::{receive as receive_run, send as send_run, try_send as try_send_run};
pub use crate::point::probe::{Matched, probe};
pub use crate::point::route::{COMMUNICATOR_NAMES, Peer, Route};
pub use crate::point::transfer::{BUFFERED_OVERHEAD, exchange, receive, send};
pub use crate::request::raw::RawRequest;
pub use crate::status::{ANY_SOURCE, ANY_TAG, PROC_NULL};
pub use crate::window::access::{Access, Action};
pub use crate::window::{Backing, Untyped as Window};
use crate::{Communicator, Result, Status, matching};

/// [`Communicator::disconnect`] for one that requests may still hold.
#[track_caller]
pub fn disconnect(communicator: &Communicator<'_>) -> Result<()> {
    let (rank, at) = (communicator.job_rank(), std::panic::Location::caller());
    matching::wait(rank, "requests that were freed", None, at, |matching: &mut MatchingEngine, _| {
        (!matching.has_orphans(communicator.context())).then_some(())
    })?;
    Ok(untyped(&communicator.team).disconnect()?)
}

/// The team of a communicator's own group.
#[inline(always)]
pub fn team<'c>(communicator: &'c Communicator<'_>) -> &'c amlink_engine::collective::Team<'c> {
    untyped(&communicator.team)
}

/// The status of a request that is not active.
pub const EMPTY_STATUS: Status = Status::EMPTY;

/// The same status, or its truncation as an error.
#[inline(always)]
pub fn checked(status: Status) -> Result<Status> {
    status.checked()
}

/// A status from its source, tag, length and whether it was cancelled.
pub fn status(source: i32, tag: i32, bytes: usize, cancelled: bool) -> Status {
    Status { source, tag, bytes, sent: bytes, cancelled }
}

/// What keeps a communicator's messages apart from all others.
pub fn context(communicator: &Communicator<'_>) -> u64 {
    communicator.context()
}
