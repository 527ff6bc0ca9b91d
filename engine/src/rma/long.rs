//! Long puts and gets. Between nodes they go by RDMA where they can, straight from or into the caller's buffer.
//!
//! The caller of a put may use its buffer again at once, so a write by RDMA returns only when it has completed. Its data is then
//! visible, which orders it before any signal, count or flush that follows.

use amlink_nic::Span;
use amlink_nic::net::rdma::{Direction, RemoteKey};
use bytemuck::Pod;

use super::keys::{Object, key};
use super::{Rma, Server};
use crate::Result;
use crate::buffer::{Access, Address, Lease, Loan, Scope};
use crate::progress::call::Call;
use crate::progress::worker::Worker;
use crate::rdma;
use crate::record::{ANSWERED, Tag};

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
        Self {
            object: Object::Segment(ptr.segment),
            owner: ptr.rank(),
            offset: ptr.index() * size_of::<T>(),
            len,
        }
    }

    /// The key to these bytes, if they are to go by RDMA.
    #[inline]
    #[track_caller]
    pub fn key(self, worker: &Worker, direction: Direction) -> Result<Option<RemoteKey>> {
        if !rdma::is_usable(&worker.shared.job, self.owner, self.len) {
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

    /// Copies between these bytes and a loan, and waits until that is done. False if RDMA will not do.
    #[track_caller]
    pub fn copy(self, worker: &Worker, direction: Direction, loan: Loan<'_>) -> Result<bool> {
        if self.key(worker, direction)?.is_none() {
            return Ok(false);
        }
        let at = std::panic::Location::caller();
        let is_done = worker.scope(|scope| match self.start(worker, direction, (loan, scope), true)? {
            Ok(call) => call.wait_at(at, |_| Ok(true)),
            Err(_) => Ok(false),
        })?;
        if is_done && direction == Direction::Write {
            worker.lane.counters.sent(self.len);
        }
        Ok(is_done)
    }
}

impl<'r> Rma<'r> {
    /// Whether an access of `len` bytes to this rank is one for RDMA, as far as can be told without asking.
    #[inline(always)]
    pub(super) fn is_long<T>(self, ptr: Address<T>, len: usize) -> bool {
        rdma::is_usable(&self.worker.shared.job, ptr.rank(), len)
    }

    /// Checks an access that [`Self::is_long`], and does it. False if it has to be shipped after all.
    #[inline(never)]
    #[track_caller]
    pub(super) fn copy_long<T>(self, ptr: Address<T>, direction: Direction, loan: Loan<'_>) -> Result<bool> {
        let (len, needs) =
            (loan.len(), if direction == Direction::Read { Access::Read } else { Access::Write });
        self.check(ptr, len / size_of::<T>(), needs, [true, false], |_: Span<'_>| ())?;
        let is_done = Extent::of(ptr, len).copy(self.worker, direction, loan)?;
        if !is_done {
            self.memory.mark_unflushed(ptr.rank());
        }
        Ok(is_done)
    }

    /// Starts a get by RDMA, as a call with an empty reply. If RDMA will not do, the loan's lease comes back.
    #[inline(never)]
    #[track_caller]
    fn start_long_get<'e, T>(
        self,
        from: Address<T>,
        into: (Loan<'e>, &Scope<'e>),
    ) -> Result<Result<Call<'r>, Lease>> {
        let extent = Extent::of(from, into.0.len());
        self.reach(from, extent.len / size_of::<T>(), Access::Read, true, |_| ())?;
        extent.start(self.worker, Direction::Read, into, false)
    }

    /// [`Self::get`] into a buffer that stays borrowed until its scope ends. It returns the call, and the bytes that the reply is to be
    /// copied to, of which there are none if the network fills the buffer. The scope must not end before that reply has come.
    #[inline(always)]
    #[track_caller]
    pub fn get_borrowed<'e, T: Pod>(
        self,
        from: Address<T>,
        into: &'e mut [T],
        scope: &Scope<'e>,
    ) -> Result<Option<(Call<'r>, &'e mut [u8])>> {
        let len = size_of_val(into);
        if !self.is_long(from, len) {
            return Ok(self.get(from, into)?.map(|call| (call, bytemuck::cast_slice_mut(into))));
        }
        // SAFETY: the borrow lasts for `'e`, and is used again only if the lease has come back and been dropped.
        let loan = unsafe { Loan::raw(into.as_mut_ptr().cast(), len, true) };
        Ok(Some(match self.start_long_get(from, (loan, scope))?.ok() {
            Some(call) => (call, &mut []),
            None => (self.ask(from, len)?, bytemuck::cast_slice_mut(into)),
        }))
    }

    /// [`Self::get`] into a vector, which comes back unless the network fills it. Then [`Call::wait_for_loan`] gives it.
    #[inline]
    #[track_caller]
    pub fn get_owned<T: Pod>(
        self,
        from: Address<T>,
        mut into: Vec<T>,
    ) -> Result<(Option<Call<'r>>, Option<Vec<T>>)> {
        let len = size_of_val(&*into);
        if !self.is_long(from, len) {
            return Ok((self.get(from, &mut into)?, Some(into)));
        }
        Ok(match self.start_long_get(from, (Loan::owning(into), &Scope::forever()))? {
            Ok(call) => (Some(call), None),
            Err(lease) => (Some(self.ask(from, len)?), lease.end().and_then(Loan::into_vec)),
        })
    }
}
