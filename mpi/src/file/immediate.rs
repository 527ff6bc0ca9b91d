//! The accesses that give a request.

use super::{File, Pointer};
use crate::request::raw::RawRequest;
use crate::{Buffer, BufferMut, Request, Result, Scope, Status};

/// # Non-blocking and split access
///
/// These do their input or output before they return, so the request has then ended. The first two wait for no other rank.
impl File<'_> {
    fn ended<'s>(
        &self,
        scope: Scope<'s, '_>,
        access: impl FnOnce() -> Result<Status>,
    ) -> Result<Request<'s>> {
        let rank = self.communicator.job_rank();
        scope.start(rank, |_| Ok(RawRequest::finished(rank, access()?)))
    }

    /// [`File::read_into`], as a request.
    pub fn immediate_read_into<'s, 'env>(
        &self,
        scope: Scope<'s, 'env>,
        from: Pointer,
        buffer: &'env mut (impl BufferMut + ?Sized),
    ) -> Result<Request<'s>> {
        self.ended(scope, || self.read_into(from, buffer))
    }

    /// [`File::write`], as a request.
    pub fn immediate_write<'s, 'env>(
        &self,
        scope: Scope<'s, 'env>,
        to: Pointer,
        buffer: &'env (impl Buffer + ?Sized),
    ) -> Result<Request<'s>> {
        self.ended(scope, || self.write(to, buffer))
    }

    /// Collective. Begins a split [`File::read_all_into`], which a wait for the request ends.
    pub fn begin_read_all_into<'s, 'env>(
        &self,
        scope: Scope<'s, 'env>,
        from: Pointer,
        buffer: &'env mut (impl BufferMut + ?Sized),
    ) -> Result<Request<'s>> {
        self.ended(scope, || self.read_all_into(from, buffer))
    }

    /// Collective. The same for [`File::write_all`].
    pub fn begin_write_all<'s, 'env>(
        &self,
        scope: Scope<'s, 'env>,
        to: Pointer,
        buffer: &'env (impl Buffer + ?Sized),
    ) -> Result<Request<'s>> {
        self.ended(scope, || self.write_all(to, buffer))
    }
}
