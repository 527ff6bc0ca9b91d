//! The accesses that give a request.

use amlink_am::internal::worker;
use amlink_engine::buffer;
use amlink_engine::progress::shared::SharedState;

use super::access::{self, Direction};
use super::gather::Rounds;
use super::{File, Pointer};
use crate::data::{Data, Held};
use crate::matching::MatchingEngine;
use crate::request::raw::RawRequest;
use crate::{Buffer, BufferMut, Request, Result, Scope};

/// Moves the pointer, and leaves the rest of an access to the I/O thread. With no such thread, or in atomic mode, it makes the access now.
pub fn start<'r, 'e>(
    file: &File<'r>,
    (direction, pointer, is_collective): (Direction, Pointer, bool),
    mut data: Data<'e>,
    scope: &buffer::Scope<'e>,
) -> Result<RawRequest<'r>> {
    let rank = file.communicator.job_rank();
    let Some(thread) = file.io_thread.as_ref().filter(|_| !file.is_atomic()) else {
        let status = match direction {
            Direction::Read => access::read(file, pointer, is_collective, &mut data),
            Direction::Write => access::write(file, pointer, is_collective, &data),
        };
        return Ok(RawRequest::finished(rank, status?));
    };
    let (view, len, disk) = (file.view.borrow().clone(), data.bytes(), file.disk.clone());
    let start = file.claim(&view, pointer, is_collective, direction, len)?;
    let allowed = view.check(start, len).and_then(|()| thread.start(rank));
    if is_collective { file.communicator.agree(allowed) } else { allowed }?;
    if is_collective
        && direction == Direction::Write
        && let Some(rounds) = Rounds::plan(file, &view, start, len)?
    {
        let mut gathered = Vec::new();
        rounds.exchange(file, &view, start, &data, |runs, place| {
            gathered.push((std::mem::take(runs), place))
        })?;
        return Ok(thread.access(rank, true, move |_| {
            let mut stripe = rounds.stripe();
            gathered.into_iter().try_for_each(|(runs, place)| stripe.write(&runs, &disk, place)).map(|()| len)
        }));
    }
    let Held { mut lease, shape } = worker(rank).with(|_: &mut MatchingEngine, cx| data.hold(scope, cx))?;
    Ok(thread.access(rank, is_collective, move |shared: &SharedState| match direction {
        Direction::Read => disk.read(&view, start, len, |done, piece| {
            Ok(shared.with_lease(&mut lease, |loan| shape.unpack(loan, done, piece))?)
        }),
        Direction::Write => disk
            .write(&view, start, len, |done, piece| {
                Ok(shared.with_lease(&mut lease, |loan| shape.pack(loan, done, piece))?)
            })
            .map(|()| len),
    }))
}

/// # Non-blocking and split access
///
/// These move their pointer at once, and leave the input or output to a thread that starts at the first such call. So a wait may give
/// the errors of a [`File`]. With [`Offload::Off`](crate::Offload), or in atomic mode, they do all their work before they return.
impl File<'_> {
    fn start<'s, 'env>(
        &self,
        scope: Scope<'s, 'env>,
        how: (Direction, Pointer, bool),
        data: Data<'env>,
    ) -> Result<Request<'s>> {
        scope.start(self.communicator.job_rank(), |scope| start(self, how, data, scope))
    }

    /// [`File::read_into`], as a request.
    pub fn immediate_read_into<'s, 'env>(
        &self,
        scope: Scope<'s, 'env>,
        from: Pointer,
        buffer: &'env mut (impl BufferMut + ?Sized),
    ) -> Result<Request<'s>> {
        self.start(scope, (Direction::Read, from, false), buffer.lend_mut()?)
    }

    /// [`File::write`], as a request.
    pub fn immediate_write<'s, 'env>(
        &self,
        scope: Scope<'s, 'env>,
        to: Pointer,
        buffer: &'env (impl Buffer + ?Sized),
    ) -> Result<Request<'s>> {
        self.start(scope, (Direction::Write, to, false), buffer.lend()?)
    }

    /// Collective. Begins a split [`File::read_all_into`], whose request ends once every rank's access has.
    pub fn begin_read_all_into<'s, 'env>(
        &self,
        scope: Scope<'s, 'env>,
        from: Pointer,
        buffer: &'env mut (impl BufferMut + ?Sized),
    ) -> Result<Request<'s>> {
        self.start(scope, (Direction::Read, from, true), buffer.lend_mut()?)
    }

    /// Collective. The same for [`File::write_all`].
    pub fn begin_write_all<'s, 'env>(
        &self,
        scope: Scope<'s, 'env>,
        to: Pointer,
        buffer: &'env (impl Buffer + ?Sized),
    ) -> Result<Request<'s>> {
        self.start(scope, (Direction::Write, to, true), buffer.lend()?)
    }
}
