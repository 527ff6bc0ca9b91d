//! When a window may be accessed, and when accesses are complete.
//!
//! Direct accesses are relaxed. Every call that completes them, or that begins an epoch, has a full fence; and the message,
//! barrier or lock word that tells the other side is a release that its acquire pairs with. That holds on Arm too.

use std::cell::Cell;
use std::cell::RefCell;
use std::collections::btree_map::Entry;
use std::sync::atomic::Ordering::*;
use std::sync::atomic::fence;

use amlink_am::internal::worker;
use amlink_engine::progress::wait::Wait;
use amlink_engine::protocol::ProtocolContext;
use amlink_engine::rma::{await_rdma, window};

use super::lock::LockWords;
use super::{Target, Untyped};
use crate::matching::MatchingEngine;
use crate::matching::exposure::Exposure;
use crate::matching::wire::Part;
use crate::request::raw::look;
use crate::{ErrorClass, Group, Result, matching};

/// How a window is locked. Locks are granted in the order in which they are asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// By one origin.
    Exclusive,
    /// By any number.
    Shared,
}

/// This rank's right to access one target.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Hold {
    #[default]
    None,
    Started,
    /// An access under `lock_all` has asked for the lock.
    Requested,
    Locked(Lock),
    /// The program has promised that no lock is needed.
    Unchecked,
}

#[derive(Default)]
pub struct Epochs {
    /// A fence or a lock of all ranks lets this rank access every target with no further step.
    is_all_open: Cell<bool>,
    is_started: Cell<bool>,
    /// The targets that a start has named, or whose locks `lock_all` has taken.
    held: RefCell<Vec<usize>>,
    /// The targets that are locked one by one.
    locked: Cell<usize>,
    is_all_locked: Cell<bool>,
    /// The origins that it is exposed to.
    posted: Cell<Option<usize>>,
}

/// Up to this size, `lock_all` asks for every lock at once, even by messages.
const EAGERLY_LOCKED_RANKS: usize = 32;

const FLUSHES_PER_POLL: u32 = 32;
/// Giving a shared core away takes as long as some hundreds of direct accesses.
const FLUSHES_PER_YIELD: u32 = 32 * FLUSHES_PER_POLL;

#[inline(always)]
fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(ErrorClass::RmaSync.because(otherwise)) }
}

/// The accesses to one target that no flush has confirmed.
#[derive(Clone, Copy, Default)]
pub(super) struct Unflushed {
    /// The number of the last.
    last: u64,
    fetched_bytes: usize,
    /// Some went by messages, and some are gets by RDMA.
    has_records: bool,
    has_reads: bool,
}

impl Untyped<'_> {
    #[inline(always)]
    pub(super) fn is_open(&self, target: &Target) -> bool {
        self.epochs.is_all_open.get()
            || !matches!(self.targets.hold(target.place), Hold::None | Hold::Requested)
    }

    fn check_no_access(&self) -> Result<()> {
        let Epochs { is_started, locked, is_all_locked, .. } = &self.epochs;
        require(
            !is_started.get() && locked.get() == 0 && !is_all_locked.get(),
            "the window has a lock or a start that has not ended",
        )
    }

    fn signal(&self, ranks: &[usize], part: Part, tag: i32) -> Result<()> {
        let send = |_: &mut MatchingEngine, cx: &mut ProtocolContext<'_>| {
            ranks
                .iter()
                .try_for_each(|&rank| cx.signal(rank, part.label(tag), &[self.communicator.context()]))
        };
        Ok(worker(self.rank()).with(send)??)
    }

    /// Waits until each of `ranks` has sent what `list` collects.
    #[track_caller]
    fn hear_from(
        &self,
        ranks: &[usize],
        what: &'static str,
        list: fn(&mut Exposure) -> &mut Vec<usize>,
    ) -> Result<()> {
        for &rank in ranks {
            look(self.rank(), true, (Wait::on(what, rank), None), |matching| {
                let heard = list(self.exposure(matching));
                heard.iter().position(|&sender| sender == rank).map(|place| heard.swap_remove(place))
            })?;
        }
        Ok(())
    }

    /// Counts a record to `to` that fetches so many bytes. True if it should now be flushed, to bound the answers that wait.
    pub(super) fn note_sent(&self, to: usize, fetched_bytes: usize) -> bool {
        self.sent.set(self.sent.get() + 1);
        let mut all = self.unflushed.borrow_mut();
        let unflushed = all.entry(to).or_default();
        *unflushed = Unflushed {
            last: self.sent.get(),
            fetched_bytes: unflushed.fetched_bytes + fetched_bytes,
            has_records: true,
            ..*unflushed
        };
        unflushed.fetched_bytes > matching::credit_bytes(self.rank().ranks())
    }

    pub(super) fn note_read(&self, from: usize) {
        self.sent.set(self.sent.get() + 1);
        let mut all = self.unflushed.borrow_mut();
        let unflushed = all.entry(from).or_default();
        (unflushed.last, unflushed.has_reads) = (self.sent.get(), true);
    }

    /// Waits until the accesses to `ranks` are done; with `fetches_only`, until what they fetch is here. It reports an access
    /// that one of those ranks has found to lie outside its memory.
    #[track_caller]
    pub(super) fn confirm(&self, ranks: &[usize], fetches_only: bool) -> Result<()> {
        let (sent, mut flushed, mut done) = (self.sent.get(), Vec::new(), Vec::new());
        for &rank in ranks {
            let Some(one) = self.unflushed.borrow().get(&rank).copied() else { continue };
            if one.has_reads {
                await_rdma(worker(self.rank()), rank)?;
            }
            let is_flushed = one.has_records && (!fetches_only || one.fetched_bytes > 0);
            flushed.extend(is_flushed.then_some(rank));
            done.extend((is_flushed || !one.has_records).then_some(rank));
        }
        let fault = window::flush(worker(self.rank()), &flushed, self.is_dynamic)?;
        // Another thread may have sent more meanwhile.
        for rank in done {
            if let Entry::Occupied(unflushed) = self.unflushed.borrow_mut().entry(rank)
                && unflushed.get().last <= sent
            {
                unflushed.remove();
            }
        }
        fault.map_or(Ok(()), |(rank, [at, len])| {
            Err(ErrorClass::RmaRange
                .because(format_args!("rank {rank} of the job has no {len} bytes attached at {at:#x}")))
        })
    }

    /// Completes the accesses to one rank of the window, or to all.
    #[inline(always)]
    #[track_caller]
    fn settle(&self, only: Option<usize>, fetches_only: bool) -> Result<()> {
        self.make_sums()?;
        fence(SeqCst);
        if self.unflushed.borrow().is_empty() { Ok(()) } else { self.settle_messages(only, fetches_only) }
    }

    #[inline(never)]
    #[track_caller]
    fn settle_messages(&self, only: Option<usize>, fetches_only: bool) -> Result<()> {
        let all = || Vec::from_iter(self.unflushed.borrow().keys().copied());
        self.confirm(&only.map_or_else(all, |rank| vec![self.communicator.peers().at(rank)]), fetches_only)
    }

    /// Collective. Completes all accesses, and lets the next begin if it `opens` an epoch.
    #[track_caller]
    pub fn fence(&self, opens: bool) -> Result<()> {
        self.check_no_access()?;
        require(self.epochs.posted.get().is_none(), "the window has a post that has not been waited for")?;
        let settled = self.settle(None, false);
        self.communicator.team.barrier()?;
        fence(SeqCst);
        self.epochs.is_all_open.set(opens);
        settled
    }

    /// Lets `origins` access this rank.
    pub fn post(&self, origins: &Group) -> Result<()> {
        require(self.epochs.posted.get().is_none(), "the window has a post that has not been waited for")?;
        self.communicator.ranks_of(origins)?;
        self.epochs.posted.set(Some(origins.size()));
        fence(SeqCst);
        self.signal(&Vec::from_iter(origins.members.iter()), Part::Posted, 0)
    }

    /// Waits until `targets` have posted, and lets this rank access them.
    #[track_caller]
    pub fn start(&self, targets: &Group) -> Result<()> {
        self.check_no_access()?;
        let ranks = self.communicator.ranks_of(targets)?;
        ranks.iter().for_each(|&rank| self.targets.set_hold(rank, Hold::Started));
        self.epochs.held.replace(ranks);
        self.epochs.is_started.set(true);
        self.epochs.is_all_open.set(false);
        self.hear_from(&Vec::from_iter(targets.members.iter()), "a post on a window", |exposure| {
            &mut exposure.posted
        })
    }

    /// Ends what [`Self::start`] began.
    #[track_caller]
    pub fn complete(&self) -> Result<()> {
        require(self.epochs.is_started.replace(false), "the window has no start to complete")?;
        let started = self.epochs.held.take().into_iter().inspect(|&rank| _ = self.targets.take_hold(rank));
        let ranks = Vec::from_iter(started.map(|rank| self.communicator.peers().at(rank)));
        let settled = self.settle(None, !self.is_dynamic);
        self.signal(&ranks, Part::Completed, 0).and(settled)
    }

    /// Waits until all that [`Self::post`] named have completed; or, unless it `waits`, says whether they have.
    #[track_caller]
    pub fn wait(&self, waits: bool) -> Result<bool> {
        let origins = self.epochs.posted.get();
        require(origins.is_some(), "the window has no post to wait for")?;
        let ended = look(self.rank(), waits, (Wait::new("the origins of a window"), None), |matching| {
            let completed = &mut self.exposure(matching).completed;
            completed.checked_sub(origins?).map(|left| *completed = left)
        })?;
        fence(SeqCst);
        self.epochs.posted.set(origins.filter(|_| ended.is_none()));
        Ok(ended.is_some())
    }

    /// Waits for one rank's lock. Ranks that lock several take them one after the other, so that two cannot each hold up the other.
    #[track_caller]
    fn acquire(&self, rank: usize, lock: Lock) -> Result<()> {
        if let Some(shared_memory) = self.shared_memory.as_deref().filter(|_| self.is_all_direct) {
            let words = LockWords(shared_memory.parts()[rank].epoch_lock());
            let ticket = words.request(lock);
            let look = || Ok(words.is_granted(lock, ticket).then_some(()));
            if !words.is_granted(lock, ticket) {
                worker(self.rank()).wait_for_memory("the lock of a window", look)?;
            }
        } else {
            let peer = &[self.communicator.peers().at(rank)];
            self.signal(peer, Part::Lock, (lock == Lock::Exclusive).into())?;
            self.hear_from(peer, "the lock of a window", |exposure| &mut exposure.granted)?;
        }
        self.targets.set_hold(rank, Hold::Locked(lock));
        fence(SeqCst);
        Ok(())
    }

    /// Takes a lock that [`Self::lock_all`] has left for later. Returns false if there is no such epoch.
    #[cold]
    #[track_caller]
    pub(super) fn lock_on_first_access(&self, target: &Target) -> Result<bool> {
        if !self.epochs.is_all_locked.get() {
            return Ok(false);
        }
        if self.targets.hold(target.place) == Hold::Requested {
            // Another thread has asked for it.
            let look = || Ok(self.is_open(target).then_some(true));
            return Ok(worker(self.rank()).wait_for_memory("the lock of a window", look)?);
        }
        self.epochs.held.borrow_mut().push(target.place);
        self.targets.set_hold(target.place, Hold::Requested);
        self.acquire(target.place, Lock::Shared).map(|()| true)
    }

    /// Gives a lock back, once the accesses to its rank are complete.
    fn release(&self, rank: usize) -> Result<()> {
        let Hold::Locked(lock) = self.targets.take_hold(rank) else { return Ok(()) };
        let peers = self.communicator.peers();
        if let Some(shared_memory) = self.shared_memory.as_deref().filter(|_| self.is_all_direct) {
            LockWords(shared_memory.parts()[rank].epoch_lock())
                .release(lock)
                .then(|| worker(self.rank()).shared.job.wake(peers.iter()));
        } else {
            self.signal(&[peers.at(rank)], Part::Unlock, 0)?;
            // So that the window is not freed before this has run.
            self.note_sent(peers.at(rank), 0);
        }
        Ok(())
    }

    /// Waits for a rank's lock, and lets this rank access it. With no `lock`, the program promises that none is needed.
    #[track_caller]
    pub fn lock(&self, rank: usize, lock: Option<Lock>) -> Result<()> {
        let Epochs { is_started, is_all_locked, is_all_open, locked, .. } = &self.epochs;
        self.check_rank(rank)?;
        let is_free = self.targets.hold(rank) == Hold::None && !is_started.get() && !is_all_locked.get();
        require(is_free, "this rank has that lock already, or a start that has not ended")?;
        locked.set(locked.get() + 1);
        is_all_open.set(false);
        self.targets.set_hold(rank, Hold::Unchecked);
        match lock {
            Some(lock) => self.acquire(rank, lock)?,
            None => fence(SeqCst),
        }
        Ok(())
    }

    /// Completes the accesses to a rank, and gives its lock back.
    #[track_caller]
    pub fn unlock(&self, rank: usize) -> Result<()> {
        self.check_rank(rank)?;
        require(
            self.targets.hold(rank) != Hold::None && self.epochs.locked.get() > 0,
            "this rank has not taken that lock",
        )?;
        self.epochs.locked.set(self.epochs.locked.get() - 1);
        let settled = self.settle(Some(rank), false);
        self.release(rank).and(settled)
    }

    /// [`Self::lock`] for every rank, shared. If that would take many messages, it takes the other ranks' locks on their first use.
    #[track_caller]
    pub fn lock_all(&self, checks: bool) -> Result<()> {
        self.check_no_access()?;
        self.epochs.is_all_locked.set(true);
        let (is_lazy, me) =
            (!self.is_all_direct && self.targets.len() > EAGERLY_LOCKED_RANKS, self.communicator.rank());
        // A program may load and store in the near parts with no further call.
        let near = || {
            self.targets.near().map(|target| target.place).filter(|&place| place != me).chain([me]).collect()
        };
        let mut ranks: Vec<usize> = if !checks {
            Vec::new()
        } else if is_lazy {
            near()
        } else {
            (0..self.targets.len()).collect()
        };
        ranks.sort_unstable();
        self.epochs.held.replace(ranks.clone());
        self.epochs.is_all_open.set(false);
        for rank in ranks {
            self.acquire(rank, Lock::Shared)?;
        }
        self.epochs.is_all_open.set(!checks || !is_lazy);
        fence(SeqCst);
        Ok(())
    }

    /// Ends that.
    #[track_caller]
    pub fn unlock_all(&self) -> Result<()> {
        require(self.epochs.is_all_locked.replace(false), "this rank has not locked all")?;
        let settled = self.settle(None, false);
        self.epochs.is_all_open.set(false);
        self.epochs.held.take().into_iter().try_for_each(|rank| self.release(rank)).and(settled)
    }

    /// Completes the accesses to one locked rank or to all; if `local`, only as far as their origin can tell.
    #[inline]
    #[track_caller]
    pub fn flush(&self, rank: Option<usize>, local: bool) -> Result<()> {
        rank.map_or(Ok(()), |rank| self.check_rank(rank))?;
        let is_held =
            || self.epochs.locked.get() > 0 && rank.is_none_or(|rank| self.targets.hold(rank) != Hold::None);
        require(self.epochs.is_all_locked.get() || is_held(), "a flush needs a lock")?;
        self.settle(rank, local)?;
        self.poll_now_and_then()
    }

    /// Orders this rank's own loads and stores with the accesses of others.
    pub fn sync(&self) -> Result<()> {
        self.make_sums()?;
        fence(SeqCst);
        self.poll_now_and_then()
    }

    /// A program may spin on a window with nothing but these calls, while others need its handlers or its core.
    #[inline(always)]
    fn poll_now_and_then(&self) -> Result<()> {
        self.flushes.set(self.flushes.get().wrapping_add(1));
        let is_due = |period| self.flushes.get().is_multiple_of(period);
        if is_due(FLUSHES_PER_POLL) && !matching::poll(self.rank())? && is_due(FLUSHES_PER_YIELD) {
            worker(self.rank()).relax();
        }
        Ok(())
    }
}
