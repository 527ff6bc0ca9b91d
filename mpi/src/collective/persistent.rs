//! Persistent collectives.

use std::marker::PhantomData;
use std::rc::Rc;

use amlink_am::Rank;
use amlink_am::internal::untyped;
use amlink_engine::buffer::{self, Loan};
use amlink_engine::collective::{Persistent, SplitPhase};

use super::neighbourhood::{Neighbourhood, Ranges};
use super::{Call, Description, Staging, lens, request_for};
use crate::data::Data;
use crate::datatype::shape::Shape;
use crate::request::raw::{RawRequest, Underway};
use crate::{Communicator, Equivalence, Request, Result, Scope};

enum Method {
    Messages(Persistent),
    SharedMemory(Rc<SplitPhase>),
}

/// A call that has been checked, with its schedule or its shared memory.
pub struct PersistentCall {
    method: Method,
    staging: Staging,
}

impl<'e> Call<'_, 'e> {
    /// Makes it persistent, and gives back its send buffer and its receive buffer.
    #[track_caller]
    pub fn persist(
        mut self,
        communicator: &Communicator<'_>,
    ) -> Result<(PersistentCall, [Option<Data<'e>>; 2])> {
        let (buffers, combiner) = ([self.send.take(), self.receive.take()], self.combiner());
        let Description { plan, element_bytes, schedule, staging } =
            self.describe(communicator, lens(&buffers))?;
        let team = untyped(&communicator.team);
        let shared = if schedule.is_none() {
            team.split_phase(plan, element_bytes, staging.lens, combiner)?
        } else {
            None
        };
        let method = match shared {
            Some(round) => Method::SharedMemory(Rc::new(round)),
            None => Method::Messages(team.persist(
                plan,
                element_bytes,
                staging.lens,
                combiner,
                schedule.as_ref(),
            )?),
        };
        Ok((PersistentCall { method, staging }, buffers))
    }
}

impl PersistentCall {
    /// Starts it, on buffers that have as many bytes as those that it was made with.
    #[inline]
    #[track_caller]
    pub fn start<'r, 'e>(
        &self,
        rank: &'r Rank,
        buffers: [Option<Data<'e>>; 2],
        scope: &buffer::Scope<'e>,
    ) -> Result<RawRequest<'r>> {
        let (loans, target) = self.staging.lend(buffers)?;
        let world = rank.world();
        let underway = match &self.method {
            Method::Messages(schedule) => {
                Underway::ByMessages(schedule.start(untyped(&world), loans, scope)?)
            }
            Method::SharedMemory(round) => {
                round.start(untyped(&world), loans, scope)?;
                Underway::InSharedMemory(round.clone())
            }
        };
        request_for(rank, underway, target, scope)
    }
}

enum Kind {
    /// With the shapes of the send buffer and of the receive buffer.
    Scheduled(PersistentCall, [Option<Shape>; 2]),
    Neighbourhood(Neighbourhood, Ranges),
}

/// A collective that keeps its schedule, and can be started any number of times. The methods whose names end in `_init` make one.
///
/// Such a method is collective. It may wait for the other ranks, and it takes only the layout of its buffers, so they are free between starts.
/// Ranks may start different persistent collectives in different orders. The request of one start must end before the next start.
///
/// ```
/// use amlink_mpi::Sum;
///
/// amlink_mpi::run(|world| {
///     let (mut own, mut total) = ([0usize], [0]);
///     let sum = world.all_reduce_init(&own, &mut total, Sum)?;
///     for step in 0..3 {
///         own[0] = step;
///         world.scope(|scope| sum.start(scope, &own, &mut total)?.wait())?;
///         assert_eq!(total[0], step * world.size());
///     }
///     Ok::<(), amlink_mpi::Error>(())
/// })?;
/// # Ok::<(), amlink_mpi::Error>(())
/// ```
#[must_use = "start it"]
pub struct PersistentCollective<'r, T> {
    rank: &'r Rank,
    kind: Kind,
    _element: PhantomData<fn(T)>,
}

impl<'r, T: Equivalence> PersistentCollective<'r, T> {
    pub(super) fn of_call(communicator: &Communicator<'r>, call: Call<'_, '_>) -> Result<Self> {
        let (call, buffers) = call.persist(communicator)?;
        let kind = Kind::Scheduled(call, buffers.map(|data| data.map(|data| data.shape)));
        Ok(Self { rank: communicator.job_rank(), kind, _element: PhantomData })
    }

    pub(super) fn among_neighbours(communicator: &Communicator<'r>, ranges: Ranges) -> Result<Self> {
        let kind = Kind::Neighbourhood(Neighbourhood::persistent(communicator)?, ranges);
        Ok(Self { rank: communicator.job_rank(), kind, _element: PhantomData })
    }

    /// Collective. Starts it on slices that are laid out like the buffers that it was made with. One that it lacks is given as an empty slice.
    ///
    /// # Errors
    /// [`Buffer`](crate::ErrorClass::Buffer) if a slice is too short.
    #[track_caller]
    pub fn start<'s, 'env>(
        &self,
        scope: Scope<'s, 'env>,
        input: &'env [T],
        output: &'env mut [T],
    ) -> Result<Request<'s>> {
        scope.start(self.rank, |scope| match &self.kind {
            Kind::Scheduled(call, [send, receive]) => {
                let send = send.clone().map(|shape| Data::within(Loan::of(input), shape)).transpose()?;
                let receive =
                    receive.clone().map(|shape| Data::within(Loan::of_mut(output), shape)).transpose()?;
                call.start(self.rank, [send, receive], scope)
            }
            Kind::Neighbourhood(neighbourhood, ranges) => Ok(neighbourhood
                .start_on_slices(self.rank, ranges, input, output, scope)?
                .into_request(self.rank)),
        })
    }
}

impl<T> std::fmt::Debug for PersistentCollective<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PersistentCollective").finish_non_exhaustive()
    }
}
