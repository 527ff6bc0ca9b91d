//! A protocol of amlink's own, such as MPI's matching, that runs inside the progress step.
//!
//! It needs no registration, so ranks of different builds can speak it. All its records travel in the handlers' lane,
//! whichever thread sends them, so they keep one order and a send never waits.

pub mod commons;
pub mod line;
pub mod loan;
pub mod port;
pub mod scope;

use crate::progress::engine::{Engine, InHandler, Targets};
use crate::progress::wait::Wait;
use crate::{Error, ErrorKind, Rank, Result};
use amlink_nic::Inlet;
use port::Port;
use std::any::TypeId;
use std::time::Duration;

/// Where in the program a call was made.
pub type Place = &'static std::panic::Location<'static>;

/// A layer's state, and what it does in the step. An error from either method ends the job.
pub trait Layer: Send + 'static {
    /// Takes a record.
    fn accept(&mut self, label: u64, sender: usize, payload: &[u8], port: &mut Port<'_>) -> Result<()>;
    /// Takes the run of like short records at the front of an inlet, for one dynamic call.
    #[doc(hidden)]
    fn accept_run(&mut self, label: u64, inlet: &mut Inlet, port: &mut Port<'_>) -> Result<()> {
        let (sender, mut outcome) = (inlet.sender(), Ok(()));
        inlet.take_run(
            #[inline(always)]
            |payload| self.accept(label, sender, payload, port).map_err(|error| outcome = Err(error)).is_ok(),
        );
        outcome
    }

    /// Learns that there are now this many peers, with those of other jobs.
    fn grow(&mut self, peers: usize);
    /// Learns that such a peer has ended, after its last record.
    fn lose(&mut self, peer: usize);
    /// Whether it holds a message that one of these peers has yet to ask for.
    fn holds_for(&self, peers: &dyn Fn(usize) -> bool) -> bool;

    /// Whether it has asked a peer for data that has not all arrived.
    fn expects_data(&self) -> bool;

    /// What a report of a deadlock should add to the rank's wait, if anything.
    fn remark(&self) -> Option<String>;

    /// Does a bounded share of what it has to send. True if it did anything.
    fn advance(&mut self, port: &mut Port<'_>) -> Result<bool>;
}

/// A lock under which several threads use one rank. A wait gives it up between its looks.
pub trait Turns: Sync {
    /// Whether another thread waits for it.
    fn is_wanted(&self) -> bool;
    /// Lets go of it for this long, or just for a yield.
    fn give_way(&self, nap: Option<Duration>);
}

impl Engine {
    pub fn port(&mut self) -> Port<'_> {
        let outbox = self.outbox.as_deref_mut().expect("a borrow puts it back");
        Port::new(outbox, &mut self.targets.tenancy, &mut self.targets.exchange)
    }

    #[inline(always)]
    fn open_layer<L: Layer>(&mut self) -> Result<(&mut L, Port<'_>)> {
        let (targets, outbox) =
            (&mut self.targets, self.outbox.as_deref_mut().expect("a borrow puts it back"));
        let Some(layer) =
            targets.layer.as_deref_mut().filter(|_| targets.tenancy.kind == Some(TypeId::of::<L>()))
        else {
            return Err(Error::new(ErrorKind::Stale, "MPI is not attached to this rank"));
        };
        // SAFETY: `install` sets the kind with the layer. Asking the layer itself would cost each message a dynamic call.
        let layer = unsafe { &mut *std::ptr::from_mut(layer).cast::<L>() };
        Ok((layer, Port::new(outbox, &mut targets.tenancy, &mut targets.exchange)))
    }
}

/// Collective. Gives the rank its layer, unless it has one.
#[track_caller]
pub fn install<L: Layer>(rank: &Rank, layer: L) -> Result<()> {
    rank.may_wait("attaching MPI")?;
    if let targets @ Targets { layer: None, .. } = &mut rank.hub.engine().targets {
        targets.layer = Some(Box::new(layer));
        targets.tenancy.kind = Some(TypeId::of::<L>());
    }
    rank.barrier()
}

/// Makes the rank's waits take turns with other threads. It should also have a thread handle, or a wait may be taken for
/// a deadlock.
pub fn take_turns(rank: &Rank, turns: &'static dyn Turns) {
    rank.hub.turns.get_or_init(|| turns);
}

/// Borrows the layer while no handler runs, and then sees to it that what it sent gets going.
#[inline(always)]
pub fn with<L: Layer, T>(rank: &Rank, visit: impl FnOnce(&mut L, &mut Port<'_>) -> T) -> Result<T> {
    rank.may_wait("an MPI call")?;
    let (hub, mut engine) = (&*rank.hub, rank.hub.engine());
    let (layer, mut port) = engine.open_layer()?;
    let (value, unsent) = (visit(layer, &mut port), !port.is_flushed() && !port.is_attended);
    drop(engine);
    if hub.is_self_driven() {
        hub.member.transmit();
    }
    if unsent {
        hub.member.hand_over_backlog();
    }
    Ok(value)
}

/// Runs one step, as [`Rank::poll`] does, and whatever is kept for the program's own thread.
#[inline]
pub fn poll(rank: &Rank) -> Result<bool> {
    rank.may_wait("an MPI call")?;
    let (hub, worked) = (&*rank.hub, rank.poll_once());
    let attended = hub.has_chores() && hub.attend(&mut hub.engine());
    if attended {
        hub.member.hand_over_backlog();
    }
    Ok(worked | attended)
}

/// Shows that the rank is busy with its messages, as a poll would, so that its co-processor stands aside.
#[inline]
pub fn show_presence(rank: &Rank) {
    rank.hub.presence().polled();
}

/// Lets another thread end a wait of the rank's, for something that it has done.
pub fn stir(handle: &crate::ThreadHandle) {
    handle.hub.member.stir();
}

/// What a loop of tests should do after one that found nothing: offer a shared core to whoever it is waiting for.
#[inline]
pub fn relax(rank: &Rank) {
    if !rank.hub.alone.load(std::sync::atomic::Ordering::Relaxed) {
        std::thread::yield_now();
    }
}

/// Waits until `look` gives a value. It is tried again whenever the step has done work. `peer` is the rank that has to act.
#[inline(always)]
pub fn wait<L: Layer, T>(
    rank: &Rank,
    what: &'static str,
    peer: Option<usize>,
    at: Place,
    mut look: impl FnMut(&mut L, &mut Port<'_>) -> Option<T>,
) -> Result<T> {
    if InHandler::now() {
        return Err(Error::would_wait(what));
    }
    rank.wait(Wait { peer, at, ..Wait::new(what) }, |waiter| match waiter.engine() {
        Some(engine) => engine.open_layer().map(|(layer, mut port)| look(layer, &mut port)),
        None => Ok(None),
    })
}
