//! Internal to amlink: MPI without types, for the C library. None of it is stable.

use amlink_am::internal::untyped;

pub use crate::collective::neighbourhood::Neighbourhood;
pub use crate::collective::persistent::PersistentCall;
pub use crate::collective::{Call, blocks, shifted};
pub use crate::communicator::{from_groups, hardware};
pub use crate::data::{Data, allocate};
pub use crate::datatype::basic::Basic;
pub use crate::datatype::shape::Shape;
pub use crate::datatype::{external, label, named, narrowed, shape};
pub use crate::dynamic::introduction::MAX_CONNECTED;
pub use crate::dynamic::names;
pub use crate::error::CLASSES;
pub use crate::file::access::{Direction, agree_on_conversion, read as read_file, write as write_file};
pub use crate::file::immediate::start as start_file_access;
use crate::matching::MatchingEngine;
pub use crate::matching::buffered::BufferOwner;
pub use crate::matching::partitioned::Lender;
pub use crate::operation::predefined::{Op as Predefined, combiner};
pub use crate::operation::{Operand, Operation};
pub use crate::partition::is_chosen;
pub use crate::point::plain::{receive as receive_run, send as send_run, try_send as try_send_run};
pub use crate::point::probe::{Matched, probe};
pub use crate::point::route::{COMMUNICATOR_NAMES, Peer, Route};
pub use crate::point::transfer::{BUFFERED_OVERHEAD, exchange, receive, send};
pub use crate::point::{buffered, partitioned};
pub use crate::request::raw::RawRequest;
pub use crate::request::transfers::Transfers;
pub use crate::status::{ANY_SOURCE, ANY_TAG, PROC_NULL};
pub use crate::window::access::{Access, Action};
pub use crate::window::{Backing, Untyped as Window};
use crate::{Communicator, File, Mode, Result, Status, matching};

/// [`Communicator::disconnect`] for one that requests may still hold.
#[track_caller]
pub fn disconnect(communicator: &Communicator<'_>) -> Result<()> {
    await_freed_requests(communicator.job_rank(), |context| context == communicator.context())?;
    Ok(untyped(&communicator.team).disconnect()?)
}

/// Waits for the sends and receives whose requests have been freed, in the contexts that are chosen.
#[track_caller]
pub fn await_freed_requests(rank: &amlink_am::Rank, is_chosen: impl Fn(u64) -> bool) -> Result<()> {
    let at = std::panic::Location::caller();
    Ok(matching::wait(rank, "requests that were freed", None, at, |matching: &mut MatchingEngine, _| {
        (!matching.has_orphans(&is_chosen)).then_some(())
    })?)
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

/// Collective, but it waits for no other rank. A duplicate that has no attributes.
pub fn duplicate_at_once<'r>(communicator: &Communicator<'r>) -> Result<Communicator<'r>> {
    communicator.duplicate_at_once()
}

/// Makes a communicator's buffered sends use the buffer of this session.
pub fn set_session(communicator: &mut Communicator<'_>, session: u32) {
    communicator.session = session;
}

/// Waits until a file's non-blocking accesses have moved their data.
pub fn await_accesses(file: &File<'_>) {
    file.drain();
}

/// The same mode, in which a file that is made gets these permissions.
pub fn with_permissions(mut mode: Mode, permissions: Option<u32>) -> Mode {
    mode.permissions = permissions;
    mode
}

/// Sets what this rank would send in one round of a collective write. If any rank says 0, each writes by itself.
pub fn set_round_bytes(file: &File<'_>, bytes: usize) {
    file.round_bytes.set(bytes);
}
