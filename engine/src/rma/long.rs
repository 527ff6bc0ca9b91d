//! Long puts and gets. Between nodes they go by RDMA where they can, straight from or into the caller's buffer. If a long get
//! goes by messages, the pieces of its reply are copied straight there.
//!
//! The caller of a put may use its buffer again at once, so a write by RDMA returns only when it has completed. Its data is then
//! visible, which orders it before any signal, count or flush that follows.

use amlink_nic::Span;
use amlink_nic::net::rdma::{Direction, LEAST_BYTES, RemoteKey};
use bytemuck::Pod;

use super::keys::{Object, key};
use super::target::Service;
use super::{Rma, Server};
use crate::Result;
use crate::buffer::{Access, Address, Element, Lease, Loan, Scope};
use crate::progress::call::Call;
use crate::progress::step::InHandler;
use crate::progress::worker::Worker;
use crate::rdma;
use crate::record::{ANSWERED, Payload, Tag};

/// A thread that counts as a handler may hold the engine, and must not wait for a key.
#[inline(always)]
fn may_use_rdma(worker: &Worker, owner: usize, len: usize) -> bool {
    rdma::is_usable(&worker.shared.job, owner, len) && !InHandler::now()
}

/// Some bytes of a rank's part of a segment or a window.
#[derive(Clone, Copy)]
pub struct Extent {
    pub object: Object,
    pub owner: usize,
    pub offset: usize,
    pub len: usize,
}

impl Extent {
    fn of<T>(ptr: Address<T>, len: usize) -> Self {
        Self { object: Object::Segment(ptr.segment), owner: ptr.rank(), offset: ptr.offset() as usize, len }
    }

    /// The key to these bytes, if they are to go by RDMA.
    #[inline]
    #[track_caller]
    pub fn key(self, worker: &Worker, direction: Direction) -> Result<Option<RemoteKey>> {
        if !may_use_rdma(worker, self.owner, self.len) {
            return Ok(None);
        }
        Ok(key(worker, (self.object, direction), self.owner)?.map(|key| key.at(self.offset)))
    }

    /// Starts to copy between these bytes and a loan, as a call with an empty reply. If RDMA will not do, the loan's lease comes back.
    #[track_caller]
    fn start<'w, 'e>(
        self,
        worker: &'w Worker,
        direction: Direction,
        (loan, scope): (Loan<'e>, &Scope<'e>),
        will_wait: bool,
    ) -> Result<Result<Call<'w>, Lease>> {
        let (key, call) = (self.key(worker, direction)?, worker.begin_call(self.owner)?);
        let refused = worker.with(|_: &mut Server, cx| {
            let (mut lease, tag) = (cx.lease(scope, loan), Tag::reply(ANSWERED, call.ticket()));
            let access =
                key.map(|remote| rdma::Access { peer: self.owner, direction, remote, len: self.len, tag });
            cx.will_wait = will_wait;
            access.and_then(|access| cx.start_rdma(&mut lease, access)).is_none().then_some(lease)
        })?;
        match refused {
            Some(lease) => {
                call.cancel();
                Ok(Err(lease))
            }
            None => call.confirm(Ok(())).map(Ok),
        }
    }

    /// Overwrites these bytes with a loan's, and waits until that is done. False if RDMA will not do.
    #[track_caller]
    pub fn write(self, worker: &Worker, loan: Loan<'_>) -> Result<bool> {
        if self.key(worker, Direction::Write)?.is_none() {
            return Ok(false);
        }
        let at = std::panic::Location::caller();
        let is_done =
            worker.scope(|scope| match self.start(worker, Direction::Write, (loan, scope), true)? {
                Ok(call) => call.wait_at(at, |_| Ok(true)),
                Err(_) => Ok(false),
            })?;
        if is_done {
            worker.lane.counters.sent(self.len);
        }
        Ok(is_done)
    }
}

impl<'r> Rma<'r> {
    /// Whether a put of `len` bytes to this rank is one for RDMA, as far as can be told without asking.
    #[inline(always)]
    pub(super) fn is_long_put<T>(self, to: Address<T>, len: usize) -> bool {
        may_use_rdma(self.worker, to.rank(), len)
    }

    /// Checks such a put, and does it. False if it has to be shipped after all.
    #[inline(never)]
    #[track_caller]
    pub(super) fn put_long<T>(self, to: Address<T>, bytes: &[u8]) -> Result<bool> {
        self.check(to, bytes.len() / Address::<T>::STRIDE, Access::Write, [true, false], |_: Span<'_>| ())?;
        if size_of::<T>() == amlink_nic::UNTYPED {
            // Programs of untyped segments count on the order of their puts, and this one could overtake records.
            self.start_flush(to.rank())?.map(|flush| flush.wait_with(|_| Ok(()))).transpose()?;
        }
        let is_done = Extent::of(to, bytes.len()).write(self.worker, Loan::of(bytes))?;
        if !is_done {
            self.memory.mark_unflushed(to.rank());
        }
        Ok(is_done)
    }

    /// Whether a get of `len` bytes from this rank lends its buffer to the engine.
    #[inline(always)]
    fn is_long_get<T>(self, from: Address<T>, len: usize) -> bool {
        len >= LEAST_BYTES && !self.reaches_directly(from.rank()) && !InHandler::now()
    }

    /// Starts such a get, as a call whose reply is empty.
    #[inline(never)]
    #[track_caller]
    fn start_long_get<'e, T>(
        self,
        from: Address<T>,
        into: (Loan<'e>, &Scope<'e>),
        will_wait: bool,
    ) -> Result<Call<'r>> {
        let (worker, extent) = (self.worker, Extent::of(from, into.0.len()));
        self.check(from, extent.len / Address::<T>::STRIDE, Access::Read, [true, !will_wait], |_| ())?;
        extent.start(worker, Direction::Read, into, will_wait)?.or_else(|lease| {
            let call = worker.begin_call(extent.owner)?;
            worker.engine().dispatch.replies.keep(call.ticket(), Some(lease));
            let words = [from.segment.into(), from.offset(), extent.len as u64];
            let tag = Service::Get.tag(call.ticket());
            call.confirm(worker.post(worker.key.get(), extent.owner, tag, Payload::words(&words)))
        })
    }

    /// [`Self::get`] for a caller that is about to wait for it. A long one is then done at once.
    #[inline(always)]
    #[track_caller]
    pub fn read<T: Element>(self, from: Address<T>, into: &mut [T::Item]) -> Result<Option<Call<'r>>> {
        if !self.is_long_get(from, size_of_val(into)) {
            return self.get(from, into);
        }
        let at = std::panic::Location::caller();
        self.worker.scope(|scope| {
            self.start_long_get(from, (Loan::of_mut(into), scope), true)?.wait_at(at, |_| Ok(None))
        })
    }

    /// [`Self::get`] into a buffer that stays borrowed until its scope ends. It returns the call, and the bytes that the reply is to be
    /// copied to, of which there are none if the engine fills the buffer. The scope must then not end before that reply has come.
    #[inline(always)]
    #[track_caller]
    pub fn get_borrowed<'e, T: Element>(
        self,
        from: Address<T>,
        into: &'e mut [T::Item],
        scope: &Scope<'e>,
    ) -> Result<Option<(Call<'r>, &'e mut [u8])>> {
        Ok(match self.is_long_get(from, size_of_val(into)) {
            true => Some((self.start_long_get(from, (Loan::of_mut(into), scope), false)?, &mut [])),
            false => self.get(from, into)?.map(|call| (call, bytemuck::cast_slice_mut(into))),
        })
    }

    /// [`Self::get`] into a vector, which comes back unless the engine fills it. Then [`Call::wait_for_loan`] gives it.
    #[inline]
    #[track_caller]
    pub fn get_owned<T: Pod>(
        self,
        from: Address<T>,
        mut into: Vec<T>,
    ) -> Result<(Option<Call<'r>>, Option<Vec<T>>)> {
        Ok(match self.is_long_get(from, size_of_val(&*into)) {
            true => (Some(self.start_long_get(from, (Loan::owning(into), &Scope::forever()), false)?), None),
            false => (self.get(from, &mut into)?, Some(into)),
        })
    }
}
