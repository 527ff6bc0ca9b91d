//! Attaching, flushing and detaching the buffers of buffered sends.

use std::panic::Location;

use amlink_am::Rank;
use amlink_am::internal::worker;
use amlink_engine::progress::step::Engine;

use crate::matching::MatchingEngine;
use crate::matching::buffered::{AttachedBuffers, BufferOwner};
use crate::request::pending::{PendingOperation, matching_engine};
use crate::request::raw::RawRequest;
use crate::{ErrorClass, Result, Status, matching};

fn with_buffers<T>(rank: &Rank, visit: impl FnOnce(&mut AttachedBuffers) -> T) -> Result<T> {
    Ok(worker(rank).with(|matching: &mut MatchingEngine, _| visit(&mut matching.attached_buffers))?)
}

/// Gives buffered sends this much room.
pub fn attach(rank: &Rank, owner: BufferOwner, bytes: usize) -> Result<()> {
    let is_new = with_buffers(rank, |buffers| buffers.attach(owner, bytes))?;
    if is_new { Ok(()) } else { Err(ErrorClass::Buffer.because("a buffer is attached already")) }
}

/// Waits until all sends have left a buffer, and takes its room back.
#[track_caller]
pub fn detach(rank: &Rank, owner: BufferOwner) -> Result<usize> {
    let emptied =
        |buffers: &mut AttachedBuffers| buffers.is_flushed(owner, u64::MAX).then(|| buffers.detach(owner));
    let (what, at) = ("receives that match its buffered sends", Location::caller());
    Ok(matching::wait(rank, what, None, at, |matching, _| emptied(&mut matching.attached_buffers))?
        .unwrap_or(0))
}

/// Takes the room back at once. The sends go on, from their copies.
pub fn forget(rank: &Rank, owner: BufferOwner) -> Result<()> {
    with_buffers(rank, |buffers| _ = buffers.detach(owner))
}

/// A request that ends when the sends that are now in a buffer have left it.
pub fn flush(rank: &Rank, owner: BufferOwner) -> Result<RawRequest<'_>> {
    let last_send = with_buffers(rank, |buffers| buffers.last_send)?;
    Ok(RawRequest::of_operation(rank, Flush { owner, last_send }))
}

struct Flush {
    owner: BufferOwner,
    last_send: u64,
}

impl PendingOperation for Flush {
    fn settle(&mut self, engine: &mut Engine) -> Option<Result<Status>> {
        matching_engine(engine)
            .attached_buffers
            .is_flushed(self.owner, self.last_send)
            .then_some(Ok(Status::EMPTY))
    }
}
