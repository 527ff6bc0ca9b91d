//! A rank: the program's handle on its job. Its methods are grouped by subject in the modules below.

mod borrow;
pub mod call;
pub mod idle;
pub mod meeting;
pub mod quiesce;
pub mod region;
mod register;
mod relay;
mod send;
pub mod threads;

use crate::locks::lock;
use crate::memory::Initiator;
use crate::profile::Profiler;
use crate::profile::writer::Writer;
use crate::progress::engine::{Engine, InHandler, Targets};
use crate::progress::hub::Hub;
use crate::progress::lane::Lane;
use crate::progress::member::Member;
use crate::progress::outbox::Outbox;
use crate::progress::wait::{Role, Wait, Waiter};
use crate::team::Teams;
use crate::{Counts, Error, ErrorKind, Offload, Placement, Result, TcpBackend, Transport};
use amlink_offload::{Coprocessor, Pinned};
use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A loop of polls looks for dead ranks after this many.
const POLLS_PER_CHECK: u8 = 16;

/// One rank of a job. It belongs to one thread at a time.
///
/// A *collective* method must be called by every rank, in the same order. Ranks that disagree end the job with
/// [`ErrorKind::Mismatch`].
///
/// # Errors
///
/// Once the job has failed, every method that returns a [`Result`] gives that failure. One that can wait gives
/// [`ErrorKind::WouldWait`] while state is borrowed, and one that takes a handle gives [`ErrorKind::Stale`] if
/// another rank made it. Each method lists only its other errors.
///
/// # Threads
///
/// Other threads send through a [`Rank::thread_handle`]. The rank itself cannot be shared:
///
/// ```compile_fail,E0277
/// fn share(rank: &amlink_am::Rank) {
///     std::thread::scope(|scope| drop(scope.spawn(|| rank.barrier())));
/// }
/// ```
pub struct Rank {
    pub(crate) lane: Lane,
    /// The member's key; zero while state is borrowed, which turns every fast path away; and one more
    /// than that key under the profiler, which turns away the program's own sends.
    pub(crate) key: Cell<u32>,
    pub(crate) id: usize,
    pub(crate) ranks: usize,
    pub(crate) memory: Initiator,
    pub(crate) teams: Teams,
    pub(crate) hub: Arc<Hub>,
    /// The handlers' lane, while state is borrowed.
    lent_outbox: RefCell<Option<Box<Outbox>>>,
    tickets: RefCell<call::Tickets>,
    /// The last round posted on each channel of the boards.
    rounds: [Cell<u64>; amlink_nic::CHANNELS],
    idleness: RefCell<idle::Rounds>,
    declared: Cell<u32>,
    polls: Cell<u8>,
    regions: RefCell<region::Regions>,
    /// The scopes begun so far.
    pub(crate) scopes: Cell<u64>,
    pub(crate) placement: Placement,
    pub(crate) coprocessor: Option<Coprocessor>,
    pub(crate) pinned: Option<(Pinned, amlink_offload::Claims)>,
    writer: Option<Writer>,
    finished: bool,
}

impl Rank {
    pub(crate) fn new(member: Arc<Member>) -> Result<Self> {
        let claimed =
            || Error::new(ErrorKind::System, format!("two processes claim to be rank {}", member.rank));
        let port = member.fabric.port(member.rank, member.network.as_ref()).ok_or_else(claimed)?;
        let [program, handlers, threads] = port.outbound;
        let mut engine = Engine::new(port.inbound, Outbox::new(handlers, member.clone()));
        engine.targets.states.key = member.key;
        let mut writer = None;
        if let Some(folder) = &member.settings.profile {
            let profiler = engine.targets.profiler.insert(Arc::new(Profiler::new(member.rank, member.ranks)));
            writer = Writer::start(profiler.clone(), folder, member.settings.offload)?;
        }
        member
            .network
            .iter()
            .for_each(|network| relay::connect(network, member.fabric.island(), member.rank));
        Ok(Self {
            lane: Lane::new(program, Role::Rank),
            key: Cell::new(member.resting_key()),
            writer,
            id: member.rank,
            ranks: member.ranks,
            memory: Initiator::new(&member),
            teams: Teams::new(member.rank, member.fabric.island()),
            hub: Hub::new(member, engine, Lane::new(threads, Role::Helper)),
            lent_outbox: RefCell::default(),
            tickets: RefCell::default(),
            rounds: Default::default(),
            idleness: RefCell::default(),
            declared: Cell::new(0),
            polls: Cell::new(0),
            regions: RefCell::new(region::Regions::new()),
            scopes: Cell::new(0),
            placement: Placement::default(),
            coprocessor: None,
            pinned: None,
            finished: false,
        })
    }

    /// This rank's number, from 0.
    #[inline]
    pub fn id(&self) -> usize {
        self.id
    }

    /// The number of ranks in the job.
    #[inline]
    pub fn ranks(&self) -> usize {
        self.ranks
    }

    /// Who runs this rank's handlers.
    pub fn offload(&self) -> Offload {
        self.hub.offload
    }

    /// [`Transport::Shm`] if all ranks share memory, and otherwise [`Transport::Tcp`].
    pub fn transport(&self) -> Transport {
        if self.hub.member.network.is_some() { Transport::Tcp } else { Transport::Shm }
    }

    /// Whether `rank` is reached through shared memory.
    pub fn shares_memory_with(&self, rank: usize) -> bool {
        self.hub.member.is_near(rank)
    }

    /// What this rank's TCP runs on, if the job uses TCP. It is never [`TcpBackend::Auto`].
    pub fn tcp_backend(&self) -> Option<TcpBackend> {
        let network = self.hub.member.network.as_ref()?;
        Some(if network.is_io_uring() { TcpBackend::IoUring } else { TcpBackend::Sockets })
    }

    /// Where this rank's threads run.
    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// What this rank has sent.
    pub fn counts(&self) -> Result<Counts> {
        self.tally(false)
    }

    /// Returns what this rank has sent, and starts to count from zero.
    pub fn reset_counts(&self) -> Result<Counts> {
        self.tally(true)
    }

    fn tally(&self, reset: bool) -> Result<Counts> {
        self.may_wait("reading the counts")?;
        let mut counts = Counts::default();
        self.lane.tally.report(&mut counts, reset);
        self.hub.engine().outbox().tally.report(&mut counts, reset);
        lock(&self.hub.threads).tally.report(&mut counts, reset);
        Ok(counts)
    }

    /// Runs a bounded share of the messages that have arrived, and sends those that wait for a socket. Returns
    /// whether there was anything to do.
    ///
    /// With [`Offload::On`] that is the co-processor's work, and this only checks that the job is healthy.
    #[inline]
    pub fn poll(&self) -> Result<bool> {
        self.may_wait("`poll`")?;
        Ok(self.poll_once())
    }

    /// A poll that the program asked for. A loop of these that finds nothing counts as a wait.
    #[inline]
    pub(crate) fn poll_once(&self) -> bool {
        self.polls.set(self.polls.get().wrapping_add(1));
        if self.polls.get().is_multiple_of(POLLS_PER_CHECK) {
            self.hub.member.check_for_dead_ranks();
        }
        let worked = self.hub.poll(Role::Rank);
        self.lane.demand.polled(&self.hub, &self.lane, worked);
        worked
    }

    /// Waits until `ready` gives a value, or the job fails.
    #[inline]
    pub(crate) fn wait<T>(
        &self,
        wait: Wait,
        ready: impl FnMut(&mut Waiter<'_>) -> Result<Option<T>>,
    ) -> Result<T> {
        self.hub.wait(&self.lane, wait, ready)
    }

    /// Collective. Waits until the job is quiet, and leaves it. Dropping a rank without this fails the job.
    #[track_caller]
    pub fn finish(self) -> Result<()> {
        self.finish_at(std::panic::Location::caller())
    }

    pub(crate) fn finish_at(mut self, at: crate::layer::Place) -> Result<()> {
        self.hub.closed.store(true, Relaxed);
        self.take_leave(at)?;
        let matched = self
            .settle(meeting::Agenda { at, ..meeting::Agenda::new(meeting::Purpose::Finish) })?
            .targets
            .exchange
            .check_all_matched(self.id);
        matched.map_err(|error| self.hub.member.fail_with(&error))?;
        self.finished = true;
        self.write_timings();
        self.hub.profiler.iter().for_each(|profiler| profiler.finish());
        Ok(())
    }

    /// Refuses `what` if the job has failed, or if this thread must not wait.
    #[inline(always)]
    pub(crate) fn may_wait(&self, what: &str) -> Result<()> {
        if self.lane.status().has_failed() {
            self.hub.member.check()?;
        }
        if InHandler::now() { Err(Error::would_wait(what)) } else { Ok(()) }
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        self.writer = None;
        let member = &self.hub.member;
        if self.finished {
            member.fate.launcher.iter().for_each(|launcher| launcher.finish());
        } else {
            let cause =
                if std::thread::panicking() { "panicked" } else { "left the job without finishing it" };
            member.fail(ErrorKind::Failed, cause);
            member.pass_on_failure();
        }
        member.fabric.leave(self.id);
        self.coprocessor = None;
        self.hub.engine().close();
        // Closures and state may hold the hub, which holds them.
        let targets = std::mem::replace(&mut self.hub.engine().targets, Targets::new(member));
        drop(targets);
    }
}

impl std::fmt::Debug for Rank {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Rank").field("id", &self.id).field("ranks", &self.ranks).finish_non_exhaustive()
    }
}
