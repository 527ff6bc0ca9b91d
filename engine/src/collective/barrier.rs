//! Barriers: every member posts a few bytes in its collective flags, and reads everyone else's.
//!
//! Quiescence, registration, allocation and the collectives through shared memory are all built from these rounds. Each post
//! carries a signature of the call that the member is in, so a mismatch costs correct programs nothing to detect.
//!
//! In a barrier of a job with several nodes, only each node's leader reads its node's posts. The leaders relay what these come
//! to, and each posts the result in a further channel of its own.

use std::cell::Cell;
use std::fmt::Arguments;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::Location;

use amlink_nic::net::{Network, Urgency};
use amlink_nic::{FLAG_DATA_BYTES, FlagGroup, Flags};

use super::quiescence::TerminationCounters;
use super::relay::{Summary, relay};
use super::signature::Signature;
use crate::health::probe::Subject;
use crate::job::context::JobContext;
use crate::progress::step::Engine;
use crate::progress::wait::{Role, Wait, Waiter};
use crate::progress::worker::Worker;
use crate::{Error, ErrorKind, Offload, Result};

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
            Self::EndSlices => "the end of `with_local` or `with_part`",
            Self::Free => "the freeing of a segment",
        }
    }
}

/// What a rank enters a barrier for.
#[derive(Clone, Copy)]
pub struct CallSignature<'a> {
    pub purpose: Purpose,
    /// Compared exactly, in its low 56 bits.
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
    fn signature(&self) -> u64 {
        self.subject << 8 | self.purpose as u64
    }
}

/// How far a member has got in reading one round.
pub struct BarrierState {
    /// Whether each post begins with termination counters.
    counts: bool,
    arrived: usize,
    /// A leader's moves in the relay.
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
    /// For a job with several nodes: where this node's leader posts each result.
    result: Option<FlagGroup>,
}

impl Barrier {
    /// For all of a job's ranks, on its channel 0 or 1.
    pub(crate) fn of_job(job: &JobContext, channel: usize) -> Self {
        let (shm, near) = (&job.shm, job.shm.node().members());
        let flags = FlagGroup::new(shm, near.iter().map(|&rank| (rank, channel)).collect());
        let result = job.spans_nodes().then(|| FlagGroup::new(shm, vec![(near[0], channel + 2)]));
        Self { result, ..Self::new(flags, shm.node().place(job.rank)) }
    }

    pub(super) fn new(flags: FlagGroup, me: usize) -> Self {
        Self { flags, me, round: Cell::new(0), result: None }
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
            wait_in_barrier(worker, signature, false, &mut held, |_| is_settled())?;
        }
        let mut state = self.post(worker, signature.signature(), data, counts);
        wait_in_barrier(worker, signature, true, &mut held, |waiter| {
            self.read_posts(worker, &mut state, waiter)
        })?;
        match state.summary.disagreement() {
            None => Ok(state.summary),
            Some(ranks) => Err(self.explain(worker, signature, ranks, held)?),
        }
    }

    /// The network between the leaders, if the members span nodes.
    #[inline]
    fn network<'w>(&self, worker: &'w Worker) -> Option<&'w dyn Network> {
        self.result.as_ref().and_then(|_| worker.shared.job.node_network())
    }

    #[inline]
    pub(super) fn post(&self, worker: &Worker, signature: u64, data: &[u8], counts: bool) -> BarrierState {
        self.round.set(self.round() + 1);
        self.flags(self.me).post(self.round(), signature, data);
        if self.result.is_some() && self.me != 0 {
            worker.shared.job.wake(self.ranks().take(1));
        }
        BarrierState { counts, arrived: 0, moves: 0, summary: Summary::default() }
    }

    /// Reads the posts that have appeared, and returns whether all have.
    #[inline]
    pub(super) fn read_posts(
        &self,
        worker: &Worker,
        state: &mut BarrierState,
        waiter: &mut Waiter<'_>,
    ) -> bool {
        let (job, round) = (&worker.shared.job, self.round());
        if let Some(result) = self.result.as_ref().filter(|_| self.me != 0).map(|result| result.flags(0)) {
            return result
                .signature(round)
                .map(|_| result.read(round, bytemuck::bytes_of_mut(&mut state.summary)))
                .is_some();
        }
        while let Some(&(rank, _)) = self.flags.channels().get(state.arrived) {
            let flags = self.flags(state.arrived);
            let (Some(signature), mut counters) = (flags.signature(round), TerminationCounters::default())
            else {
                return false;
            };
            if state.counts {
                flags.read(round, bytemuck::bytes_of_mut(&mut counters));
            }
            state.summary = state.summary.merge(Summary::of(rank, signature, counters));
            state.arrived += 1;
            waiter.progressed();
        }
        if let Some((network, result)) = self.network(worker).zip(self.result.as_ref()) {
            let channel = self.flags.channels()[0].1;
            if !(relay(network, job.shm.node(), channel, &mut state.summary, &mut state.moves)
                && is_settled(worker, network))
            {
                return false;
            }
            result.flags(0).post(round, 0, bytemuck::bytes_of(&state.summary));
        }
        if job.shm.flag_sleepers().must_be_woken() {
            job.wake(self.ranks());
        }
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
        let detail = Some(signature.detail.to_string())
            .filter(|text| !text.is_empty())
            .map(|text| format!(" ({text})"));
        let mine = format!("{}{} at {}", signature.purpose.name(), detail.unwrap_or_default(), signature.at);
        let (job, network, mut text) = (&worker.shared.job, self.network(worker), mine.clone().into_bytes());
        text.resize(FLAG_DATA_BYTES, 0);
        if let Some(network) = network.filter(|_| worker.id == mismatched && !job.is_near(first)) {
            network.post(first, Urgency::Awaited, &[&[Subject::Mismatch as u8], &text[..]].concat());
        }

        self.post(worker, 0, &text, false);
        job.shm.wake_programs();
        let near = self.ranks().position(|rank| rank == mismatched).map(|place| self.flags(place));
        // The others wait here until the first ends the job.
        wait_in_barrier(worker, signature, false, &mut held, |_| match near {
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
    is_barrier: bool,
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
        is_barrier,
        subject,
        at: signature.at,
        ..Wait::new(signature.purpose.name())
    };
    worker.wait(wait, |waiter| {
        held.iter_mut().for_each(|engine| engine.serve_network());
        Ok(is_over(waiter).then_some(()))
    })
}
