//! The buffers of buffered sends: that of the process, and those of communicators and sessions.

use std::cell::RefCell;

use amlink_mpi::internal::{BufferOwner, buffered};

use crate::lock::Global;
use crate::mpi::environment::rank;
use crate::mpi::prelude::*;
use crate::mpi::request::Owner;

const BUFFER_AUTOMATIC: usize = 2;

/// The addresses that the program has attached. They are only ever given back.
static ADDRESSES: Global<RefCell<Vec<(BufferOwner, Raw)>>> = Global(RefCell::new(Vec::new()));

fn take_address(owner: BufferOwner) -> Option<Raw> {
    ADDRESSES.0.borrow_mut().extract_if(.., |(known, _)| *known == owner).last().map(|(_, address)| address)
}

fn attach(owner: BufferOwner, buffer: Target, size: impl Number) -> Result<()> {
    let is_automatic = buffer.pointer().addr() == BUFFER_AUTOMATIC;
    buffered::attach(rank()?, owner, if is_automatic { usize::MAX } else { size.natural(ErrorClass::Arg)? })?;
    ADDRESSES.0.borrow_mut().push((owner, buffer.pointer().cast()));
    Ok(())
}

/// Waits until the buffer is empty, and returns its address and size.
pub fn detach(owner: BufferOwner) -> Result<(Raw, usize)> {
    let bytes = buffered::detach(rank()?, owner)?;
    Ok((take_address(owner).unwrap_or_default(), if bytes == usize::MAX { 0 } else { bytes }))
}

/// For a communicator that is freed.
pub fn forget(owner: BufferOwner) -> Result<()> {
    take_address(owner).map_or(Ok(()), |_| Ok(buffered::forget(rank()?, owner)?))
}

fn give_back(owner: BufferOwner, buffer_addr: Target, size: Out<impl Number>) -> Result<()> {
    let (place, size, (address, bytes)) = (buffer_addr.cast().checked()?, size.checked()?, detach(owner)?);
    place.put(address).and_then(|()| size.put_number(bytes))
}

fn flush(owner: BufferOwner) -> Result<()> {
    Ok(buffered::flush(rank()?, owner)?.finish(true).map(drop)?)
}

fn start_flush(owner: BufferOwner, blamed: impl Into<Owner>, request: New<Request>) -> Result<()> {
    request.checked()?.put(Request::of(buffered::flush(rank()?, owner)?, blamed))
}

counted! {
    fn Buffer_attach(buffer: Target, size: Count) { attach(BufferOwner::Process, buffer, size) }
    fn Buffer_detach(buffer_addr: Target, size: Out<Count>) { give_back(BufferOwner::Process, buffer_addr, size) }
    fn Comm_attach_buffer(comm: Comm, buffer: Target, size: Count) on comm { attach(comm.buffer_owner()?, buffer, size) }
    fn Comm_detach_buffer(comm: Comm, buffer_addr: Target, size: Out<Count>) on comm { give_back(comm.buffer_owner()?, buffer_addr, size) }
    fn Session_attach_buffer(session: Session, buffer: Target, size: Count) on session { attach(session.buffer_owner()?, buffer, size) }
    fn Session_detach_buffer(session: Session, buffer_addr: Target, size: Out<Count>) on session {
        give_back(session.buffer_owner()?, buffer_addr, size)
    }
}

functions! {
    fn Buffer_flush() { flush(BufferOwner::Process) }
    fn Buffer_iflush(request: New<Request>) { start_flush(BufferOwner::Process, None, request) }
    fn Comm_flush_buffer(comm: Comm) on comm { flush(comm.buffer_owner()?) }
    fn Comm_iflush_buffer(comm: Comm, request: New<Request>) on comm { start_flush(comm.buffer_owner()?, comm, request) }
    fn Session_flush_buffer(session: Session) on session { flush(session.buffer_owner()?) }
    fn Session_iflush_buffer(session: Session, request: New<Request>) on session {
        start_flush(session.buffer_owner()?, session.blamed(), request)
    }
}
