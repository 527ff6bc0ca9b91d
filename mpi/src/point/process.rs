//! Sending and receiving, with types.

use std::panic::Location;

use amlink_am::Rank;
use amlink_am::internal::worker;

use super::probe::{Matched, probe};
use super::route::{Peer, Route, SendMode};
use super::{buffered, transfer};
use crate::data::allocate;
use crate::matching::buffered::BufferOwner;
use crate::request::raw::RawRequest;
use crate::status::ANY_TAG;
use crate::{Buffer, BufferMut, Communicator, Equivalence, ErrorClass, Request, Result, Scope, Status};

/// The other end of a message, or the root of a collective.
///
/// Unless [`Process::with_tag`] says otherwise, it sends with tag 0 and receives any tag. Messages from one process that
/// fit the same receive arrive in the order sent.
///
/// ```
/// amlink_mpi::run(|world| {
///     match world.rank() {
///         0 => world.process_at_rank(1).with_tag(7).send(&2.5)?,
///         1 => assert_eq!(world.any_process().receive::<f64>()?.0, 2.5),
///         _ => {}
///     }
///     world.barrier()
/// })?;
/// # Ok::<(), amlink_mpi::Error>(())
/// ```
///
/// # Errors
/// [`ErrorClass::Rank`] if there is no such process; [`ErrorClass::Tag`] for a negative tag; and from a receive,
/// [`ErrorClass::Truncate`] if the message is longer than the buffer, which is then full.
#[derive(Clone, Copy, Debug)]
pub struct Process<'c, 'r> {
    pub(crate) communicator: &'c Communicator<'r>,
    pub(crate) peer: Peer,
    /// It is this process, which an inter-communicator has no rank for.
    pub(crate) is_this: bool,
    tag: Option<i32>,
    mode: SendMode,
}

/// # Point to point
impl<'r> Communicator<'r> {
    #[inline]
    fn process(&self, peer: Peer) -> Process<'_, 'r> {
        Process { communicator: self, peer, is_this: false, tag: None, mode: SendMode::Standard }
    }

    /// The process with this rank, which in an inter-communicator is one of the remote group. `None` gives the null
    /// process, with which every send and receive ends at once.
    #[inline]
    pub fn process_at_rank(&self, rank: impl Into<Option<usize>>) -> Process<'_, 'r> {
        self.process(rank.into().map_or(Peer::Null, Peer::Rank))
    }

    /// This process. In an inter-communicator it can only be a root.
    pub fn this_process(&self) -> Process<'_, 'r> {
        Process {
            is_this: true,
            ..self.process_at_rank(self.remote_group().is_none().then_some(self.rank()))
        }
    }

    /// Whichever process sends first, for receives and probes.
    #[inline]
    pub fn any_process(&self) -> Process<'_, 'r> {
        self.process(Peer::Any)
    }

    /// Lets this rank's buffered sends, on all communicators, have `bytes` waiting. Each counts 512 beyond its data.
    ///
    /// # Errors
    /// [`ErrorClass::Buffer`] if there is such room already.
    pub fn attach_buffer(&self, bytes: usize) -> Result<()> {
        buffered::attach(self.job_rank(), BufferOwner::Process, bytes)
    }

    /// Waits until all buffered sends have left, and takes their room back.
    #[track_caller]
    pub fn detach_buffer(&self) -> Result<usize> {
        buffered::detach(self.job_rank(), BufferOwner::Process)
    }
}

impl<'r> Process<'_, 'r> {
    /// The same process, for messages with this tag.
    #[inline]
    pub fn with_tag(self, tag: i32) -> Self {
        Self { tag: Some(tag), ..self }
    }

    /// The same process, for sends in this mode.
    #[inline]
    pub fn with_mode(self, mode: SendMode) -> Self {
        Self { mode, ..self }
    }

    #[inline]
    pub(crate) fn job_rank(&self) -> &'r Rank {
        self.communicator.job_rank()
    }

    #[inline]
    fn outward(&self) -> Result<Route> {
        Route::to(self.communicator, self.peer, self.tag.unwrap_or(0), self.mode)
    }

    #[inline]
    fn inward(&self) -> Result<Route> {
        // The wildcard is the absence of a tag, and not a number.
        let tag = self.tag.map_or(ANY_TAG, |tag| if tag == ANY_TAG { -1 } else { tag });
        Route::from(self.communicator, self.peer, tag)
    }

    /// Sends a message.
    #[inline]
    #[track_caller]
    pub fn send(&self, buffer: &(impl Buffer + ?Sized)) -> Result<()> {
        let (rank, at) = (self.job_rank(), Location::caller());
        worker(rank).scope(|scope| transfer::send(rank, &self.outward()?, buffer.lend()?, scope, at))
    }

    /// Receives a message, which may be shorter than the buffer.
    #[inline]
    #[track_caller]
    pub fn receive_into(&self, buffer: &mut (impl BufferMut + ?Sized)) -> Result<Status> {
        let (rank, at) = (self.job_rank(), Location::caller());
        worker(rank)
            .scope(|scope| transfer::receive(rank, &self.inward()?, buffer.lend_mut()?, scope, at))?
            .checked()
    }

    /// Receives one element.
    ///
    /// # Errors
    /// Also [`ErrorClass::Count`] if the message is shorter.
    #[inline]
    #[track_caller]
    pub fn receive<T: Equivalence>(&self) -> Result<(T, Status)> {
        let mut value = T::zeroed();
        let status = self.receive_into(&mut value)?;
        if status.bytes() < size_of::<T>() { Err(ragged::<T>(status)) } else { Ok((value, status)) }
    }

    /// Receives a message of any length.
    ///
    /// # Errors
    /// As [`Message::receive_vec`].
    #[track_caller]
    pub fn receive_vec<T: Equivalence>(&self) -> Result<(Vec<T>, Status)> {
        self.matched_probe()?.receive_vec()
    }

    /// Sends to this process and receives from `source`, with no risk that the two wait for each other.
    #[track_caller]
    pub fn send_receive_into(
        &self,
        sent: &(impl Buffer + ?Sized),
        source: Process<'_, 'r>,
        received: &mut (impl BufferMut + ?Sized),
    ) -> Result<Status> {
        let (rank, at) = (self.job_rank(), Location::caller());
        if !std::ptr::eq(rank, source.job_rank()) {
            return Err(ErrorClass::Comm.because("the two processes belong to different jobs"));
        }
        let (routes, data) = ([&self.outward()?, &source.inward()?], [sent.lend()?, received.lend_mut()?]);
        worker(rank).scope(|scope| transfer::exchange(rank, routes, data, scope, at))?.checked()
    }

    /// [`Process::send_receive_into`] with one buffer for both.
    #[track_caller]
    pub fn send_receive_replace_into(
        &self,
        buffer: &mut (impl BufferMut + ?Sized),
        source: Process<'_, 'r>,
    ) -> Result<Status> {
        let sent = buffer.lend().and_then(|data| data.extract(0, data.bytes()))?;
        self.send_receive_into(&sent, source, buffer)
    }

    /// Starts to send.
    #[inline]
    #[track_caller]
    pub fn immediate_send<'s, 'env>(
        &self,
        scope: Scope<'s, 'env>,
        buffer: &'env (impl Buffer + ?Sized),
    ) -> Result<Request<'s>> {
        let (route, data) = (self.outward()?, buffer.lend()?);
        route.note(self.job_rank(), data.bytes(), Location::caller());
        scope.start(self.job_rank(), |scope| RawRequest::started(self.job_rank(), route, data, scope))
    }

    /// Starts to receive.
    #[inline]
    pub fn immediate_receive_into<'s, 'env>(
        &self,
        scope: Scope<'s, 'env>,
        buffer: &'env mut (impl BufferMut + ?Sized),
    ) -> Result<Request<'s>> {
        scope.start(self.job_rank(), |scope| {
            RawRequest::started(self.job_rank(), self.inward()?, buffer.lend_mut()?, scope)
        })
    }

    /// A persistent send, which owns its buffer and so needs no scope. [`Request::start`] starts it.
    pub fn send_init<T: Equivalence>(&self, buffer: Vec<T>) -> Result<Request<'r, T>> {
        Ok(Request::persistent(self.job_rank(), self.outward()?, buffer))
    }

    /// A persistent receive, into all of the vector's length.
    pub fn receive_init<T: Equivalence>(&self, buffer: Vec<T>) -> Result<Request<'r, T>> {
        Ok(Request::persistent(self.job_rank(), self.inward()?, buffer))
    }

    /// Waits for a message, and describes it without receiving it.
    #[track_caller]
    pub fn probe(&self) -> Result<Status> {
        Ok(probe(self.job_rank(), &self.inward()?, true)?.expect("it waited"))
    }

    /// Polls, and does what [`Process::probe`] does if there is a message.
    pub fn immediate_probe(&self) -> Result<Option<Status>> {
        probe(self.job_rank(), &self.inward()?, false)
    }

    /// Waits for a message, and takes it out of reach of other receives.
    #[track_caller]
    pub fn matched_probe(&self) -> Result<Message<'r>> {
        Ok(Message(Matched::probe(self.job_rank(), &self.inward()?, true)?.expect("it waited")))
    }

    /// Polls, and does what [`Process::matched_probe`] does if there is a message.
    pub fn immediate_matched_probe(&self) -> Result<Option<Message<'r>>> {
        Ok(Matched::probe(self.job_rank(), &self.inward()?, false)?.map(Message))
    }
}

#[cold]
fn ragged<T>(status: Status) -> crate::Error {
    let (bytes, name) = (status.bytes(), std::any::type_name::<T>());
    ErrorClass::Count
        .because(format_args!("a message of {bytes} bytes does not make whole values of `{name}`"))
}

/// A message that has been matched and not yet received. Dropping it discards the message.
#[must_use = "receive it"]
pub struct Message<'r>(Matched<'r>);

impl Message<'_> {
    /// Its source, tag and length.
    pub fn status(&self) -> Status {
        self.0.status()
    }

    /// As [`Process::receive_into`].
    #[track_caller]
    pub fn receive_into(self, buffer: &mut (impl BufferMut + ?Sized)) -> Result<Status> {
        let at = Location::caller();
        worker(self.0.rank()).scope(|scope| self.0.receive(buffer.lend_mut()?, scope, at))?.checked()
    }

    /// Receives all of it.
    ///
    /// # Errors
    /// [`ErrorClass::Count`] if it ends inside an element.
    #[track_caller]
    pub fn receive_vec<T: Equivalence>(self) -> Result<(Vec<T>, Status)> {
        let (bytes, size) = (self.status().bytes(), size_of::<T>().max(1));
        if bytes % size != 0 {
            return Err(ragged::<T>(self.status()));
        }
        let mut items = allocate(bytes / size)?;
        self.receive_into(&mut items).map(|status| (items, status))
    }

    /// As [`Process::immediate_receive_into`].
    pub fn immediate_receive_into<'s, 'env>(
        self,
        scope: Scope<'s, 'env>,
        buffer: &'env mut (impl BufferMut + ?Sized),
    ) -> Result<Request<'s>> {
        scope.start(self.0.rank(), |scope| self.0.start(buffer.lend_mut()?, scope))
    }
}

impl std::fmt::Debug for Message<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Message").field(&self.status()).finish()
    }
}
