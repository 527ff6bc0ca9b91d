//! Windows: memory that other ranks put into, get from and update. Here is how they are made and freed.

pub mod access;
mod direct;
pub mod epoch;
mod lock;
mod targets;
pub mod typed;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use amlink_am::Rank;
use amlink_am::internal::worker;
use amlink_am::internal::{typed, untyped};
use amlink_collective::RankSet;
use amlink_engine::buffer::Loan;
use amlink_engine::rma::Server;
use amlink_engine::rma::shared_memory::{MemoryKey, SharedWindowMemory, Unit};
use amlink_engine::rma::update::Sum;
use amlink_engine::rma::window::{self, Memory};
use bytemuck::Zeroable;
use epoch::Epochs;
use targets::{Sizes, Target, Targets};

use crate::error::classify;
use crate::matching::MatchingEngine;
use crate::matching::exposure::Exposure;
use crate::point::route::no_such;
use crate::{Communicator, ErrorClass, Group, Result};

/// Each rank's part of an allocated window starts on its own pair of cache lines, unless the parts are to touch.
const PART_ALIGNMENT: usize = 128;

/// What a new window's memory is at one rank.
pub enum Backing {
    /// The program's own.
    Given(Loan<'static>),
    /// So many new bytes.
    Allocated(usize),
    /// So many new bytes, just after those of the rank before. All ranks must share memory.
    Shared(usize),
    /// Whatever is attached later.
    Dynamic,
}

/// Marks the number of the team of a window's ranks on one node. No communicator's number has this bit.
const ON_NODE: u64 = 1 << 62;

/// A window without a type. Its memory stays exposed, even if this is dropped, until [`Untyped::free`].
pub struct Untyped<'r> {
    communicator: Communicator<'r>,
    targets: Targets,
    shared_memory: Option<Arc<SharedWindowMemory>>,
    /// Near targets are reached directly; and all are, so locks too are words in shared memory.
    is_direct: bool,
    is_all_direct: bool,
    is_dynamic: bool,
    unit: Unit,
    epochs: Epochs,
    /// Direct sums that are yet to be made, so that their cache misses overlap.
    sums: RefCell<Vec<Sum>>,
    /// The number of this rank's part of the shared memory.
    own_part: usize,
    /// The flushes and synchronisations so far.
    flushes: Cell<u32>,
    /// The targets that have accesses by messages under way, by their ranks in the job.
    unflushed: RefCell<BTreeMap<usize, epoch::Unflushed>>,
    /// The accesses by messages so far.
    sent: Cell<u64>,
}

impl<'r> Untyped<'r> {
    /// Collective. With an `alignment`, new memory starts at a multiple of that, even if it would otherwise touch the part before.
    #[track_caller]
    pub fn new(
        parent: &Communicator<'r>,
        backing: Backing,
        displacement_unit: usize,
        unit: Unit,
        alignment: Option<usize>,
    ) -> Result<Self> {
        parent.require_one_group("making a window")?;
        let (communicator, rank) = (parent.with_team(parent.peers().clone(), None)?, parent.job_rank());
        let aligned = alignment.map(|bytes| bytes.max(PART_ALIGNMENT));
        let (kind, bytes, alignment) = match &backing {
            Backing::Given(loan) => (0, loan.len(), None),
            Backing::Allocated(bytes) => (1, *bytes, aligned.or(Some(PART_ALIGNMENT))),
            Backing::Shared(bytes) => (2, *bytes, aligned.or(Some(1))),
            Backing::Dynamic => (3, isize::MAX as usize, None),
        };
        let (sizes, [least, greatest]) = Sizes::exchange(
            &communicator,
            [kind, unit.bytes()],
            [bytes, displacement_unit],
            alignment.unwrap_or(1),
        )?;
        let shares_memory = |peer| alignment.is_some() && rank.shares_memory_with(peer);
        // The parts touch if any rank needs them to.
        let targets =
            Targets::new(parent.peers().clone(), sizes, shares_memory, if least == 1 { 1 } else { greatest });
        if matches!(backing, Backing::Shared(_)) && targets.near().count() < targets.len() {
            return Err(ErrorClass::RmaShared.because("the ranks of a shared window must all share memory"));
        }
        let shared_memory = alignment.map(|_| share(&communicator, &targets, unit)).transpose()?;
        let Target { part, start, .. } = targets.get(parent.rank()).expect("a rank is in its own window");
        let is_dynamic = matches!(backing, Backing::Dynamic);
        let memory = match (backing, &shared_memory) {
            (_, Some(shared_memory)) => Memory::Shared { memory: shared_memory.clone(), part, start },
            (Backing::Given(loan), _) => Memory::Private([(0, loan)].into()),
            _ => Memory::Private(BTreeMap::new()),
        };
        worker(rank).with(|server: &mut Server, _| {
            server.windows.insert::<access::Action>(
                communicator.context(),
                memory,
                (!is_dynamic).then_some((bytes, unit)),
            )
        })?;
        worker(rank).with(|matching: &mut MatchingEngine, _| {
            matching.windows.insert(communicator.context(), Exposure::default())
        })?;
        communicator.team.barrier()?;
        let is_direct = worker(rank).shared.job.settings.direct;
        let is_all_direct = is_direct && targets.near().count() == targets.len();
        let (epochs, sums, flushes, unflushed, sent) = Default::default();
        Ok(Self {
            communicator,
            targets,
            shared_memory,
            is_direct,
            is_all_direct,
            is_dynamic,
            unit,
            epochs,
            sums,
            own_part: part,
            flushes,
            unflushed,
            sent,
        })
    }

    #[inline(always)]
    fn rank(&self) -> &'r Rank {
        self.communicator.job_rank()
    }

    #[inline(always)]
    fn target(&self, rank: usize) -> Result<Target> {
        self.targets.get(rank).ok_or_else(|| no_such(ErrorClass::Rank, rank, self.targets.len()))
    }

    #[inline(always)]
    fn check_rank(&self, rank: usize) -> Result<()> {
        if rank < self.targets.len() {
            Ok(())
        } else {
            Err(no_such(ErrorClass::Rank, rank, self.targets.len()))
        }
    }

    fn own_target(&self) -> Target {
        self.targets.get(self.communicator.rank()).expect("a rank is in its own window")
    }

    fn exposure<'o>(&self, matching: &'o mut MatchingEngine) -> &'o mut Exposure {
        matching.windows.get_mut(&self.communicator.context()).expect("it has not been freed")
    }

    fn with_memory<T>(&self, visit: impl FnOnce(&mut Memory) -> T) -> Result<T> {
        let context = self.communicator.context();
        Ok(worker(self.rank()).with(|server: &mut Server, _| {
            visit(server.windows.get_mut(context).expect("it has not been freed"))
        })?)
    }

    /// Its ranks.
    pub fn group(&self) -> &Group {
        self.communicator.group()
    }

    /// A rank's bytes and unit of displacement; and its address, if this rank can load and store there.
    pub fn query(&self, rank: usize) -> Result<(usize, usize, Option<*mut u8>)> {
        let target = self.target(rank)?;
        let address = self
            .shared_memory
            .as_ref()
            .filter(|_| target.is_near)
            .map(|shared_memory| shared_memory.address(target.start));
        Ok((if self.is_dynamic { 0 } else { target.bytes }, target.displacement_unit, address))
    }

    fn with_parts<T>(
        &self,
        visit: impl FnOnce(&mut BTreeMap<usize, Loan<'static>>) -> Result<T>,
    ) -> Result<T> {
        self.with_memory(|memory| match memory {
            Memory::Private(parts) if self.is_dynamic => visit(parts),
            _ => Err(ErrorClass::RmaFlavor.because("only a dynamic window has memory attached")),
        })?
    }

    /// Exposes memory at the offset `at`.
    pub fn attach(&self, at: usize, loan: Loan<'static>) -> Result<()> {
        self.with_parts(|parts| match parts.range(..at.saturating_add(loan.len().max(1))).next_back() {
            Some((&start, part)) if start + part.len().max(1) > at => {
                Err(ErrorClass::RmaAttach.because("the memory overlaps some that is attached already"))
            }
            _ => {
                parts.insert(at, loan);
                Ok(())
            }
        })
    }

    /// Takes it back.
    pub fn detach(&self, at: usize) -> Result<Loan<'static>> {
        self.with_parts(|parts| {
            parts.remove(&at).ok_or_else(|| ErrorClass::Arg.because("no memory is attached there"))
        })
    }

    /// Collective. Ends it, and gives back the memory that it was given. Nothing else may be done with it afterwards.
    #[track_caller]
    pub fn free(&self) -> Result<Option<Loan<'static>>> {
        let (worker, context) = (worker(self.rank()), self.communicator.context());
        let memory = window::free(worker, context, || self.fence(false))?;
        worker.with(|matching: &mut MatchingEngine, _| matching.windows.remove(&context))?;
        Ok(match memory {
            Some(Memory::Private(mut parts)) if !self.is_dynamic => parts.remove(&0),
            _ => None,
        })
    }
}

/// Collective. Allocates the near targets' parts, with the words for each one's locks. If any rank fails, all do.
#[track_caller]
fn share(communicator: &Communicator<'_>, targets: &Targets, unit: Unit) -> Result<Arc<SharedWindowMemory>> {
    let (job, near) = (
        &worker(communicator.job_rank()).shared.job,
        RankSet::from_iter(targets.near().map(|target| target.rank)),
    );
    let (bytes, count) =
        (targets.near().last().map_or(0, |last| last.start.saturating_add(last.bytes)), near.len());
    let team = match count == targets.len() {
        true => communicator.team.clone(),
        false => typed(untyped(&communicator.team).create(communicator.context() | ON_NODE, near, None)),
    };
    let no_memory = &classify(ErrorClass::NoMem);
    let made = (team.id() == 0).then(|| SharedWindowMemory::new(job, count, bytes, unit)).transpose();
    let made = communicator.agree(made.map_err(no_memory))?;
    let mut key = [made.as_ref().map_or(MemoryKey::zeroed(), SharedWindowMemory::key)];
    team.broadcast(0, &mut key)?;
    let opened = made.map_or_else(|| key[0].open(job, unit), Ok);
    communicator.agree(opened.map_err(no_memory)).map(Arc::new)
}
