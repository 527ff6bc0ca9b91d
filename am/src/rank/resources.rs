//! Handlers and states that are released together, once every rank has let go of them.
//!
//! Dropping only sets a flag. If every rank enters a quiescence with some flag set, they find the sets that all have dropped. No
//! program can send to those any more, so they can go as soon as the job is quiet.

use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use amlink_engine::collective::barrier::{CallSignature, Purpose};
use amlink_engine::collective::{self, quiescence};
use amlink_engine::progress::step::Engine;

use super::Rank;
use crate::handlers::protocol::Handlers;
use crate::handlers::state::StateName;
use crate::{Declared, Min, Result, State, Team};

#[derive(Default)]
struct Set {
    /// Only the rank's own thread touches it, but that may be in a borrow.
    is_dropped: Arc<AtomicBool>,
    handlers: Vec<u32>,
    states: Vec<StateName>,
}

/// The sets that have not been released, by number. Every rank has the same numbers.
#[derive(Default)]
pub struct Registry {
    live: BTreeMap<u64, Set>,
    made: u64,
}

/// The handlers and states of one distributed object, for a library to keep in that object.
///
/// Dropping this never waits or communicates, and the handlers go on serving other ranks. They and the states are released by the
/// first [`Rank::quiesce`] or [`Rank::quiesce_with`] that all ranks enter after dropping theirs.
///
/// ```
/// amlink_am::run(|rank| {
///     let resources = rank.resources("a counter")?;
///     let total = resources.state(0u64)?;
///     let add = resources.keep(rank.handler(total, |total, x: u64, _cx| *total += x)?)?;
///     rank.send(add, 0, 1)?;
///     drop(resources);
///     rank.quiesce()?;
///     assert!(rank.with(total, |_| ()).is_err());
///     Ok::<_, amlink_am::Error>(())
/// })
/// .unwrap();
/// ```
#[derive(Debug)]
pub struct Resources<'r> {
    rank: &'r Rank,
    number: u64,
    is_dropped: Arc<AtomicBool>,
}

impl Rank {
    /// Collective. Starts an empty set of [`Resources`]. Every rank must make this call from the same line and with the same
    /// `description`, such as "a map of `u64`", so objects that ranks create in different orders end the job with an error.
    #[track_caller]
    pub fn resources(&self, description: &str) -> Result<Resources<'_>> {
        let (set, subject) = (Set::default(), (description, Location::caller()));
        let is_dropped = set.is_dropped.clone();
        let number = self.handlers("`resources`", |Handlers { resources, .. }| {
            resources.made += 1;
            resources.live.insert(resources.made, set);
            Ok(resources.made)
        })?;
        self.runtime.barrier(CallSignature::hashed(
            Purpose::Create,
            subject,
            format_args!("{description}"),
        ))?;
        Ok(Resources { rank: self, number, is_dropped })
    }
}

impl<'r> Resources<'r> {
    /// The rank that they belong to.
    #[inline(always)]
    pub fn rank(&self) -> &'r Rank {
        self.rank
    }

    fn add(&self, add: impl FnOnce(&mut Set)) -> Result<()> {
        self.rank.handlers("adding to resources", |handlers| {
            add(handlers.resources.live.get_mut(&self.number).expect("it has not been dropped"));
            Ok(())
        })
    }

    /// [`Rank::state`] for a value that is dropped when the set is released.
    pub fn state<T: Send + 'static>(&self, value: T) -> Result<State<T>> {
        let state = self.rank.state(value)?;
        self.add(|set| set.states.push(state.name())).map(|()| state)
    }

    /// Has a handler dropped when the set is released, and gives it back.
    pub fn keep<H: Declared>(&self, handler: H) -> Result<H> {
        self.rank.worker().check_key(handler.name().key)?;
        self.add(|set| set.handlers.push(handler.name().id)).map(|()| handler)
    }

    /// Collective. Waits as [`Rank::quiesce`] does, and releases the set.
    #[track_caller]
    pub fn free(self) -> Result<()> {
        let (world, number) = (self.rank.world(), self.number);
        drop(self);
        quiesce(
            &world.0,
            CallSignature::about(Purpose::Release, number, format_args!("number {number}")),
            |_| Ok(()),
        )
    }
}

impl Drop for Resources<'_> {
    fn drop(&mut self) {
        self.is_dropped.store(true, Relaxed);
    }
}

/// Collective. Waits until the job is quiet, gives `visit` the engine as it was then, and releases the sets that all have dropped.
pub fn quiesce<T>(
    world: &collective::Team<'_>,
    signature: CallSignature<'_>,
    visit: impl FnOnce(&mut Engine) -> Result<T>,
) -> Result<T> {
    let (mut engine, released) = await_quiet(world, signature)?;
    let handlers = engine.open::<Handlers>()?.0;
    let (mut closures, mut states) = (Vec::new(), Vec::new());
    for number in released {
        let set = handlers.resources.live.remove(&number).expect("it was live");
        closures.extend(set.handlers.into_iter().map(|id| handlers.table.remove(id)));
        states.extend(set.states.into_iter().map(|name| handlers.take_state(name)));
    }
    let value = visit(&mut engine);
    // The closures and states are dropped outside the lock.
    drop(engine);
    value
}

/// Returns the engine, and the sets that every rank has dropped.
fn await_quiet<'w>(
    world: &collective::Team<'w>,
    signature: CallSignature<'_>,
) -> Result<(amlink_nic::Guard<'w, Engine>, Vec<u64>)> {
    let (worker, mut released) = (world.worker, Vec::new());
    worker.may_wait(signature.purpose.name())?;
    let (numbers, mut dropped): (Vec<u64>, Vec<u8>) = {
        let mut engine = worker.engine();
        let live = &engine.open::<Handlers>()?.0.resources.live;
        let has_dropped = live.values().any(|set| set.is_dropped.load(Relaxed));
        live.iter()
            .take_while(|_| has_dropped)
            .map(|(number, set)| (number, u8::from(set.is_dropped.load(Relaxed))))
            .unzip()
    };
    let mut agree = || {
        Team(world.clone()).allreduce(&mut dropped, Min)?;
        released.extend(
            numbers.iter().zip(&dropped).filter(|&(_, &by_all)| by_all == 1).map(|(number, _)| number),
        );
        Ok(())
    };
    let proposal = (!numbers.is_empty()).then_some(&mut agree as &mut dyn FnMut() -> Result<()>);
    let engine = quiescence::quiesce(worker, world.teams.barrier(), signature, proposal)?;
    Ok((engine, released))
}
