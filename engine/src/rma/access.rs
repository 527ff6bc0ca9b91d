//! Puts and gets. Each is checked here, and then either done directly or sent to the owner.

use std::panic::Location;

use amlink_nic::{Sleeper, Span};
use bytemuck::Pod;

use super::target::Service;
use super::{Rma, target};
use crate::buffer::{Access, Address, Element};
use crate::outbox::fragments::Fragments;
use crate::progress::call::Call;
use crate::progress::worker::Worker;
use crate::record::{Payload, Tag, kind};
use crate::rma::remote_chunks::check_remote;
use crate::{Error, ErrorKind, Result};

impl<'r> Rma<'r> {
    /// Checks an access, and does it if it is direct. `None` means that the caller must ship it.
    ///
    /// The profiler counts it if it `is_counted`.
    #[inline(always)]
    #[track_caller]
    pub fn reach<T, R>(
        self,
        ptr: Address<T>,
        count: usize,
        needs: Access,
        is_counted: bool,
        access: impl FnOnce(Span<'_>) -> R,
    ) -> Result<Option<R>> {
        self.check(ptr, count, needs, [is_counted, true], access)
    }

    /// [`Self::reach`], for an access that [`Self::complete`] has to wait for only if it `needs_flush`.
    #[inline(always)]
    #[track_caller]
    pub(super) fn check<T, R>(
        self,
        ptr: Address<T>,
        count: usize,
        needs: Access,
        [is_counted, needs_flush]: [bool; 2],
        access: impl FnOnce(Span<'_>) -> R,
    ) -> Result<Option<R>> {
        let table = self.memory.segments.borrow();
        match table
            .region(ptr.segment, ptr.rank(), needs)
            .and_then(|region| region.span(self.memory.part(ptr), ptr.index(), count, size_of::<T>()))
        {
            Some(span) if self.worker.key.get() != 0 && !self.worker.lane.status().has_failed() => {
                if self.memory.all_direct
                    || self.is_direct(ptr.rank(), count * Address::<T>::STRIDE, is_counted)
                {
                    return Ok(Some(access(span)));
                }
            }
            _ => {
                check_remote(self.worker, self.memory, ptr.target(count), needs)?;
                if is_counted {
                    self.worker.note_access(Location::caller(), ptr.rank(), count * Address::<T>::STRIDE);
                }
            }
        }
        if needs_flush {
            self.memory.mark_unflushed(ptr.rank());
        }
        Ok(None)
    }

    #[inline(always)]
    pub(super) fn reaches_directly(self, owner: usize) -> bool {
        // In this order, no branch depends on the owner while all ranks share a node.
        (self.memory.is_node_direct && self.memory.node.has(owner)) || owner == self.worker.id
    }

    /// Whether every access is loads and stores, which no profiler counts. A rank's place on its node is then its number.
    pub fn is_all_direct(self) -> bool {
        self.memory.all_direct
    }

    #[inline(always)]
    #[track_caller]
    fn is_direct(self, owner: usize, bytes: usize, is_counted: bool) -> bool {
        let is_direct = self.reaches_directly(owner);
        match &self.worker.shared.profiler {
            Some(profiler) if is_counted && is_direct => {
                profiler.lines.count_direct(Location::caller(), owner, bytes)
            }
            Some(_) if is_counted => self.worker.note_access(Location::caller(), owner, bytes),
            _ => {}
        }
        is_direct
    }

    /// Sends `data` behind `words`, the last of which is its byte offset, to a rank that exists. [`Self::complete`] waits for it.
    #[inline(always)]
    #[track_caller]
    fn ship(self, to: usize, tag: Tag, words: &[u64], data: &[u8]) -> Result<()> {
        let (worker, payload) = (self.worker, Payload::new(words, data));
        if payload.len() <= 64 || payload.len() <= worker.lane.max_inline_bytes() {
            return worker.post(worker.key.get(), to, tag, payload);
        }
        worker.may_wait("a transfer")?;
        worker.lane.send_fragments(&worker.shared, to, Fragments::new(tag, words), Payload::body(data))
    }

    /// A put into memory that another protocol keeps, which gets the data in pieces behind `words`.
    #[track_caller]
    pub fn put_by_protocol(self, to: usize, tag: Tag, words: &[u64], data: &[u8]) -> Result<()> {
        self.memory.mark_unflushed(to);
        self.worker.note_access(Location::caller(), to, data.len());
        self.ship(to, tag, words, data)
    }

    /// Starts to write a range. `items` may be used again as soon as this returns.
    #[inline(always)]
    #[track_caller]
    pub fn put<T: Element>(self, to: Address<T>, items: &[T::Item]) -> Result<()> {
        let bytes = bytemuck::cast_slice(items);
        let is_done = match self.is_long_put(to, bytes.len()) {
            true => self.put_long(to, bytes)?,
            false => self.reach(to, items.len(), Access::Write, true, |span| span.write(0, bytes))?.is_some(),
        };
        if is_done {
            return Ok(());
        }
        self.ship(to.rank(), Service::Put.tag(to.segment), &[to.offset()], bytes)
    }

    /// A put that then adds its length in bytes to `counter`, a word at the same rank that only this rank's stores
    /// write. That needs no read-modify-write.
    #[inline(always)]
    #[track_caller]
    pub fn store<T: Pod>(self, to: Address<T>, items: &[T], counter: Address<u64>) -> Result<()> {
        let (bytes, counter) = (bytemuck::cast_slice(items), Address { rank: to.rank, ..counter });
        let at = Location::caller();
        let stored = self.reach(counter, 1, Access::Write, false, |word| {
            self.reach(to, items.len(), Access::Write, false, |span| span.write(0, bytes))?;
            if !self.memory.all_direct {
                self.worker.note_line(at, to.rank(), bytes.len(), true);
            }
            target::count(word, bytes.len());
            self.worker.shared.job.shm.bell(to.rank()).wake(Sleeper::Program);
            Ok(())
        });
        match stored {
            Ok(None) => {}
            Ok(Some(Ok(()))) => return Ok(()),
            Ok(Some(Err(error))) | Err(error) => return Err(self.refuse_store(to, items.len(), error)),
        }
        let words = [u64::from(counter.segment) << 32 | counter.index, to.offset()];
        if !self.is_long_put(to, bytes.len()) {
            self.reach(to, items.len(), Access::Write, true, |_| ())?;
        } else if self.put_long(to, bytes)? {
            return self.ship(to.rank(), Service::Count.tag(0), &[words[0], bytes.len() as u64], &[]);
        }
        self.ship(to.rank(), Service::Store.tag(to.segment), &words, bytes)
    }

    #[cold]
    #[track_caller]
    fn refuse_store<T>(self, to: Address<T>, count: usize, of_counter: Error) -> Error {
        self.reach(to, count, Access::Write, false, |_| ()).err().unwrap_or(of_counter)
    }

    /// Starts to read a range. Unless that is done at once, the reply to the call is its bytes.
    #[inline(always)]
    #[track_caller]
    pub fn get<T: Element>(self, from: Address<T>, into: &mut [T::Item]) -> Result<Option<Call<'r>>> {
        let count = into.len();
        if self
            .reach(from, count, Access::Read, true, |span| span.read(0, bytemuck::cast_slice_mut(into)))?
            .is_some()
        {
            return Ok(None);
        }
        let ticket = ask(self.worker, from.rank(), from.segment, from.offset(), size_of_val(into) as u64)?;
        Ok(Some(Call::of_ticket(self.worker, ticket, from.rank())))
    }
}

#[cold]
pub fn not_local(owner: usize, me: usize) -> Error {
    Error::new(
        ErrorKind::OutOfRange,
        format!("the pointer leads to rank {owner}, and only rank {me}'s memory will do here"),
    )
}

/// Sends a get, and returns the ticket of its reply.
#[inline(never)]
#[track_caller]
fn ask(worker: &Worker, rank: usize, segment: u32, offset: u64, bytes: u64) -> Result<u32> {
    let call = match bytes {
        8 => {
            let call = worker.begin_call(rank)?;
            call.confirm(worker.post_pair(
                rank,
                Service::GetWord.tag(segment),
                [call.ticket().into(), offset],
            ))
        }
        _ => request(worker, rank, Service::Get as u32, &[segment.into(), offset, bytes]),
    };
    call.map(Call::into_ticket)
}

/// Sends a request whose token is its ticket.
#[inline(always)]
#[track_caller]
pub(super) fn request<'w>(worker: &'w Worker, to: usize, target: u32, words: &[u64]) -> Result<Call<'w>> {
    let call = worker.begin_call(to)?;
    call.confirm(worker.post(
        worker.key.get(),
        to,
        Tag::new(kind::RMA, target, call.ticket()),
        Payload::words(words),
    ))
}
