//! Barriers: every member posts a few bytes in its collective flags, and reads everyone else's.
//!
//! Quiescence, registration, allocation and the collectives through shared memory are all built from these rounds. Each post
//! carries a signature of the call that the member is in, so a mismatch costs correct programs nothing to detect.
//!
//! A group that is large, or whose job has several nodes, combines its posts along a tree instead. A member reads only its
//! children's, and posts their subtotal. The root, which is the node's leader, relays its own to the other leaders and posts the result.

use std::cell::{Cell, OnceCell};
use std::fmt::Arguments;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::panic::Location;

use amlink_nic::net::{Network, Urgency};
use amlink_nic::{FLAG_DATA_BYTES, FlagGroup, Flags};

use super::quiescence::TerminationCounters;
use super::relay::{Summary, relay};
use super::signature::Signature;
use crate::health::probe::Subject;
use crate::job::context::JobContext;
use crate::profiler::Awaits;
use crate::progress::step::Engine;
use crate::progress::wait::{Role, Wait, Waiter};
use crate::progress::worker::Worker;
use crate::{Error, ErrorKind, Offload, Result};

/// The most posts of other members that one member reads.
pub(super) const RADIX: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Join,
    Barrier,
    Collective,
    /// The round in which a team gets its staging buffers, during a collective.
    SetUp,
    NewTeam,
    Quiesce,
    Finish,
    Register,
    Unregister,
    Allocate,
    Free,
    BeginSlices,
    EndSlices,
    BeginReading,
    Create,
    /// A signature has room for no further purpose.
    Release,
}

impl Purpose {
    pub fn name(self) -> &'static str {
        match self {
            Self::Join => "the start of the job",
            Self::Barrier => "a barrier",
            Self::Collective | Self::SetUp => "a collective",
            Self::NewTeam => "the first collective of a team",
            Self::Quiesce => "quiescence",
            Self::Finish => "the end of the job",
            Self::Register => "the registration of a handler",
            Self::Unregister => "the dropping of a handler",
            Self::Allocate => "the allocation of a segment",
            Self::BeginSlices => "the start of `with_local` or `with_part`",
            Self::BeginReading => "the start of a read-only phase",
            Self::EndSlices => "the end of `with_local`, `with_part` or a read-only phase",
            Self::Free => "the freeing of a segment",
            Self::Create => "the creation of a distributed object",
            Self::Release => "the freeing of a distributed object",
        }
    }
}

/// What a rank enters a barrier for.
#[derive(Clone, Copy)]
pub struct CallSignature<'a> {
    pub purpose: Purpose,
    /// Compared exactly, in its low 60 bits.
    pub subject: u64,
    /// The subject in words, formatted only after a mismatch.
    pub detail: Arguments<'a>,
    pub at: &'static Location<'static>,
}

impl<'a> CallSignature<'a> {
    #[inline]
    #[track_caller]
    pub fn new(purpose: Purpose) -> Self {
        Self::about(purpose, 0, format_args!(""))
    }

    #[inline]
    #[track_caller]
    pub fn about(purpose: Purpose, subject: u64, detail: Arguments<'a>) -> Self {
        Self { purpose, subject, detail, at: Location::caller() }
    }

    /// For a subject that soundness does not rest on.
    #[track_caller]
    pub fn hashed(purpose: Purpose, subject: impl Hash, detail: Arguments<'a>) -> Self {
        let mut hasher = DefaultHasher::new();
        subject.hash(&mut hasher);
        Self::about(purpose, hasher.finish(), detail)
    }

    #[inline]
    pub(super) fn signature(&self) -> u64 {
        self.subject << 4 | self.purpose as u64
    }
}

impl std::fmt::Display for CallSignature<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.purpose.name())?;
        let detail = self.detail.to_string();
        if !detail.is_empty() {
            write!(f, " ({detail})")?;
        }
        // A C program's call has a place only in our own source.
        if amlink_profile::sources::is_library_source(self.at.file()) {
            Ok(())
        } else {
            write!(f, " at {}", self.at)
        }
    }
}

/// How far a member has got in reading one round.
pub struct BarrierState {
    /// Whether each post begins with termination counters.
    counts: bool,
    arrived: usize,
    /// A leader's moves in the relay. For another member of a tree, it is 1 once the subtotal is posted.
    moves: usize,
    pub(super) summary: Summary,
}

/// One member's side of a series of rounds.
pub struct Barrier {
    /// The members on this node, and this one's place among them.
    flags: FlagGroup,
    pub(super) me: usize,
    /// The last round that this member has posted.
    round: Cell<u64>,
    /// The posts are combined along a tree; and then among the leaders of several nodes.
    is_tree: bool,
    spans_nodes: bool,
    /// The number that the profile gives its members.
    profiled_team: OnceCell<u32>,
}

impl Barrier {
    /// For all of a job's ranks, on its channel 0 or 1.
    pub(crate) fn of_job(job: &JobContext, channel: usize) -> Self {
        let (shm, near) = (&job.shm, job.shm.node().members());
        let flags = FlagGroup::new(shm, near.iter().map(|&rank| (rank, channel)).collect());
        let on_node = Self::new(flags, job.place);
        Self { is_tree: on_node.is_tree || job.spans_nodes(), spans_nodes: job.spans_nodes(), ..on_node }
    }

    pub(super) fn new(flags: FlagGroup, me: usize) -> Self {
        Self {
            is_tree: flags.channels().len() > RADIX,
            flags,
            me,
            round: Cell::new(0),
            spans_nodes: false,
            profiled_team: OnceCell::new(),
        }
    }

    #[inline]
    pub(super) fn round(&self) -> u64 {
        self.round.get()
    }

    #[inline]
    pub(super) fn flags(&self, member: usize) -> &Flags {
        self.flags.flags(member)
    }

    /// The ranks of the members on this node, in order.
    #[inline]
    pub(super) fn ranks(&self) -> impl ExactSizeIterator<Item = usize> {
        self.flags.channels().iter().map(|&(rank, _)| rank)
    }

    /// Copies what the first member on this node posted in the last round. It is there until this member's next round.
    pub(crate) fn read_first(&self, data: &mut [u8]) {
        self.flags(0).read(self.round(), data);
    }

    /// Posts `data`, and waits until every member has posted.
    #[inline]
    pub fn arrive_and_wait(&self, worker: &Worker, signature: CallSignature<'_>, data: &[u8]) -> Result<()> {
        self.run_round(worker, &signature, data, false, None).map(drop)
    }

    /// A round whose posts each begin with termination counters, which it adds up. No handler runs during it if the caller
    /// has `held` the engine.
    pub(crate) fn count(
        &self,
        worker: &Worker,
        signature: CallSignature<'_>,
        data: &[u8],
        held: Option<&mut Engine>,
    ) -> Result<TerminationCounters> {
        self.run_round(worker, &signature, data, true, held).map(|summary| summary.counters)
    }

    #[inline]
    fn run_round(
        &self,
        worker: &Worker,
        signature: &CallSignature<'_>,
        data: &[u8],
        counts: bool,
        mut held: Option<&mut Engine>,
    ) -> Result<Summary> {
        let is_settled = || self.network(worker).is_none_or(|network| is_settled(worker, network));
        if !is_settled() {
            wait_in_barrier(worker, signature, Awaits::Room, &mut held, |_| is_settled())?;
        }
        let mut state = self.post(worker, signature.signature(), data, counts);
        wait_in_barrier(
            worker,
            signature,
            Awaits::Barrier(self.profiled_team(worker)),
            &mut held,
            |waiter| self.read_posts(worker, &mut state, waiter),
        )?;
        match state.summary.disagreement() {
            None => Ok(state.summary),
            Some(ranks) => Err(self.explain(worker, signature, ranks, held)?),
        }
    }

    #[inline]
    fn profiled_team(&self, worker: &Worker) -> u32 {
        let Some(profiler) = &worker.shared.profiler else { return 0 };
        *self.profiled_team.get_or_init(|| {
            let is_job = self.spans_nodes || self.ranks().len() == worker.ranks;
            profiler.records().timeline.team(self.ranks().filter(|_| !is_job).collect())
        })
    }

    /// The network between the leaders, if the members span nodes.
    #[inline]
    fn network<'w>(&self, worker: &'w Worker) -> Option<&'w dyn Network> {
        self.spans_nodes.then(|| worker.shared.job.node_network())?
    }

    #[inline]
    pub(super) fn post(&self, worker: &Worker, signature: u64, data: &[u8], counts: bool) -> BarrierState {
        self.round.set(self.round() + 1);
        self.flags(self.me).post(self.round(), signature, data);
        if self.is_tree && self.me != 0 && self.children(self.me).is_empty() {
            self.wake_parent(worker);
        }
        BarrierState { counts, arrived: 0, moves: 0, summary: Summary::default() }
    }

    /// Posts a round of a group that has no tree, for a member that will read the others' posts later.
    ///
    /// It looks for sleepers without a fence. One that it overlooks has only just counted itself in, and its first sleep is short.
    /// Of the members that do see a sleeper, the last to fence sees all their posts.
    #[inline]
    pub(super) fn post_without_waiting(&self, worker: &Worker) {
        self.post(worker, 0, &[], false);
        let sleepers = worker.shared.job.shm.flag_sleepers();
        if sleepers.are_seen() && sleepers.must_be_woken() && self.first_missing(0) == self.ranks().len() {
            worker.shared.job.wake(self.ranks());
        }
    }

    /// The first member, from this one on, that has not posted the last round; or else the number of members.
    #[inline]
    pub(super) fn first_missing(&self, from: usize) -> usize {
        let members = self.ranks().len();
        (from..members)
            .find(|&member| self.flags(member).signature(self.round()).is_none())
            .unwrap_or(members)
    }

    fn children(&self, member: usize) -> Range<usize> {
        let first = RADIX * member + 1;
        first..self.flags.channels().len().min(first + RADIX)
    }

    fn wake_parent(&self, worker: &Worker) {
        worker.shared.job.wake([self.flags.channels()[(self.me - 1) / RADIX].0]);
    }

    /// A member's post in this round, if it is there.
    #[inline(always)]
    fn post_of(&self, member: usize, counts: bool) -> Option<Summary> {
        let (flags, mut counters) = (self.flags(member), TerminationCounters::default());
        let signature = flags.signature(self.round())?;
        if counts {
            flags.read(self.round(), bytemuck::bytes_of_mut(&mut counters));
        }
        Some(Summary::of(self.flags.channels()[member].0, signature, counters))
    }

    fn subtotal_of(&self, member: usize) -> Option<Summary> {
        let (flags, mut summary) = (self.flags.subtotal(member), Summary::default());
        flags.signature(self.round())?;
        flags.read(self.round(), bytemuck::bytes_of_mut(&mut summary));
        Some(summary)
    }

    /// Reads the posts that have appeared, and returns whether all have.
    #[inline]
    pub(super) fn read_posts(
        &self,
        worker: &Worker,
        state: &mut BarrierState,
        waiter: &mut Waiter<'_>,
    ) -> bool {
        if self.is_tree {
            return self.read_tree(worker, state, waiter);
        }
        while state.arrived < self.flags.channels().len() {
            let Some(post) = self.post_of(state.arrived, state.counts) else { return false };
            (state.summary, state.arrived) = (state.summary.merge(post), state.arrived + 1);
            waiter.progressed();
        }
        self.wake_sleepers(worker);
        true
    }

    #[inline]
    fn wake_sleepers(&self, worker: &Worker) {
        if worker.shared.job.shm.flag_sleepers().must_be_woken() {
            worker.shared.job.wake(self.ranks());
        }
    }

    /// The result follows every post by a chain of releases and acquires, so it orders all that a round of the flat form does.
    #[inline(never)]
    fn read_tree(&self, worker: &Worker, state: &mut BarrierState, waiter: &mut Waiter<'_>) -> bool {
        let children = self.children(self.me);
        for member in [self.me].into_iter().chain(children.clone()).skip(state.arrived) {
            let is_leaf = member == self.me || self.children(member).is_empty();
            let Some(part) =
                (if is_leaf { self.post_of(member, state.counts) } else { self.subtotal_of(member) })
            else {
                return false;
            };
            (state.summary, state.arrived) = (state.summary.merge(part), state.arrived + 1);
            waiter.progressed();
        }
        let publish = |summary: &Summary| {
            self.flags.subtotal(self.me).post(self.round(), 0, bytemuck::bytes_of(summary))
        };
        if self.me != 0 {
            if !children.is_empty() && std::mem::replace(&mut state.moves, 1) == 0 {
                publish(&state.summary);
                self.wake_parent(worker);
            }
            return self.subtotal_of(0).map(|result| state.summary = result).is_some();
        }
        let (job, channel) = (&worker.shared.job, self.flags.channels()[0].1);
        if let Some(network) = self.network(worker)
            && !(relay(network, job, channel, &mut state.summary, &mut state.moves)
                && is_settled(worker, network))
        {
            return false;
        }
        publish(&state.summary);
        self.wake_sleepers(worker);
        true
    }

    /// Every member has seen the mismatch, so all say in words what call they are in, and the `first` reports two of them.
    #[cold]
    fn explain(
        &self,
        worker: &Worker,
        signature: &CallSignature<'_>,
        [first, mismatched]: [usize; 2],
        mut held: Option<&mut Engine>,
    ) -> Result<Error> {
        let mine = signature.to_string();
        let (job, network, mut text) = (&worker.shared.job, self.network(worker), mine.clone().into_bytes());
        text.resize(FLAG_DATA_BYTES, 0);
        if let Some(network) = network.filter(|_| worker.id == mismatched && !job.is_near(first)) {
            network.post(first, Urgency::Awaited, &[&[Subject::Mismatch as u8], &text[..]].concat());
        }

        self.post(worker, 0, &text, false);
        job.shm.wake_programs();
        let near = self.ranks().position(|rank| rank == mismatched).map(|place| self.flags(place));
        // The others wait here until the first ends the job.
        wait_in_barrier(worker, signature, Awaits::Room, &mut held, |_| match near {
            _ if worker.id != first => false,
            Some(flags) => {
                flags.signature(self.round()).map(|_| flags.read(self.round(), &mut text)).is_some()
            }
            None => {
                let message = network
                    .and_then(|network| network.collect(&|_, message| message[0] == Subject::Mismatch as u8));
                message.map(|(_, message)| text = message[1..].into()).is_some()
            }
        })?;
        let other = String::from_utf8_lossy(&text);
        let other = other.trim_end_matches('\0');
        let cause = format!(
            "found that ranks disagree: rank {first} is in {mine}, but rank {mismatched} is in {other}"
        );
        Ok(job.fail(ErrorKind::Mismatch, &cause))
    }
}

/// With no co-processor, nobody would finish a handshake or send a control message once the rank has left the barrier.
#[inline]
fn is_settled(worker: &Worker, network: &dyn Network) -> bool {
    worker.shared.offload != Offload::Off || network.is_settled()
}

#[inline]
fn wait_in_barrier(
    worker: &Worker,
    signature: &CallSignature<'_>,
    awaits: Awaits,
    held: &mut Option<&mut Engine>,
    mut is_over: impl FnMut(&mut Waiter<'_>) -> bool,
) -> Result<()> {
    let subject = Signature(signature.subject)
        .subject()
        .filter(|_| matches!(signature.purpose, Purpose::Collective | Purpose::SetUp));
    let role = if held.is_some() { Role::HandlersStopped } else { Role::Rank };
    let wait = Wait {
        role,
        on_flags: true,
        needs_programs: true,
        awaits,
        subject,
        at: signature.at,
        ..Wait::new(signature.purpose.name())
    };
    worker.wait(wait, |waiter| {
        held.iter_mut().for_each(|engine| engine.serve_network());
        Ok(is_over(waiter).then_some(()))
    })
}
