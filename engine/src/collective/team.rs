//! Teams: sets of peers that do collectives together.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use amlink_collective::Hosts;
use amlink_collective::RankSet;

use super::barrier::Barrier;
use super::group::Group;
use super::prepared::Recent;
use super::protocol::Key;
use crate::error::system_error;
use crate::job::context::JobContext;
use crate::progress::worker::Worker;
use crate::remote::FailureLink;
use crate::{Result, remote};

/// The world's number. Each other team's is drawn by one of its members.
const WORLD: u64 = 0;

/// A number is the rank that drew it, and this many bits of that rank's count.
const DRAW_BITS: u32 = 30;

/// No count can keep the teams of several jobs apart, so a rank that has met another job draws this many random bits, under
/// one that is set. So does a rank whose count has run out.
const RANDOM_BITS: u32 = 51;

/// Set in the number of the team that is another team's part on one node.
const ON_NODE: u64 = 1 << 63;

/// Set in the team's number in the keys of its persistent collectives.
const PERSISTENT: u64 = 1 << 61;

/// The same for its other non-blocking collectives.
const STARTED: u64 = 1 << 60;

/// The low bits of a persistent key's sequence count the starts. Credit keeps a rank from getting that far ahead of another.
pub(super) const START_BITS: u32 = 24;

pub(super) struct Membership {
    number: u64,
    /// No other membership in this process has it.
    pub serial: u64,
    /// Each member's number as a peer.
    members: RankSet,
    /// The same as a list, if the program has asked for one.
    listed: OnceCell<Vec<usize>>,
    me: usize,
    /// The blocking collectives by messages so far.
    sequence: Cell<u64>,
    /// The same for the non-blocking ones.
    started: Cell<u64>,
    /// The persistent collectives that have been made so far.
    persistent: Cell<u64>,
    pub hosts: Option<Arc<Hosts>>,
    /// The length of a row, if its collectives are to go in two phases.
    pub row_ranks: Option<usize>,
    /// The failure links to its members of other jobs, if it has any.
    pub failure_links: Option<RefCell<Vec<FailureLink>>>,
    /// All its members share this rank's node.
    pub is_on_node: bool,
    /// The team's shared memory, which its first shared-memory collective sets up. It is `None` if no flags were left.
    pub group: OnceCell<Option<Group>>,
    /// If the team spans nodes: the team of its members on this node and, at their leader, the team of all leaders.
    pub parts: OnceCell<Box<(Membership, Option<Membership>)>>,
}

impl Membership {
    fn new(number: u64, members: RankSet, job: &JobContext) -> Self {
        let (me, is_mixed) =
            (members.place(job.rank).expect("a rank is in its own team"), members.highest() >= job.ranks);
        let is_on_node = members.iter().all(|member| job.is_near(member));
        let hosts = (!is_mixed && !is_on_node).then(|| match members == RankSet::all(job.ranks) {
            true => job.nodes.clone(),
            false => Arc::new(Hosts::new(members.iter().map(|member| job.nodes.place(member).0))),
        });
        let (hosts, failure_links) =
            (hosts.filter(|hosts| hosts.has_two_levels()), is_mixed.then(RefCell::default));
        let (listed, sequence, started, persistent, group, parts) = Default::default();
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        Self {
            number,
            serial: SERIALS.fetch_add(1, Relaxed),
            members,
            listed,
            me,
            sequence,
            started,
            persistent,
            hosts,
            row_ranks: None,
            failure_links,
            is_on_node,
            group,
            parts,
        }
    }

    /// Names the next blocking collective, the same way at every member.
    #[inline(always)]
    pub fn next_key(&self) -> Key {
        Key { team: self.number, sequence: self.sequence.replace(self.sequence.get().wrapping_add(1)) }
    }

    /// The same for a non-blocking one. They are counted apart, so their order among blocking ones matters on no transport, as it
    /// cannot among those that go through shared memory.
    #[inline(always)]
    pub fn next_started_key(&self) -> Key {
        Key {
            team: self.number | STARTED,
            sequence: self.started.replace(self.started.get().wrapping_add(1)),
        }
    }

    /// Names the first start of the next persistent collective. Members may start those in different orders, so each has keys of its own.
    pub fn next_persistent_key(&self) -> Key {
        let made = self.persistent.replace(self.persistent.get() + 1);
        Key { team: self.number | PERSISTENT, sequence: made << START_BITS }
    }

    /// See [`Membership::parts`].
    pub fn split_by_node(&self, hosts: &Hosts, job: &JobContext) -> Box<(Self, Option<Self>)> {
        let (host, place) = hosts.place(self.me);
        let part = |number, members: &RankSet| {
            Self::new(number, members.iter().map(|member| self.members.at(member)).collect(), job)
        };
        Box::new((
            part(self.number | ON_NODE, &hosts.members(host)),
            (place == 0).then(|| part(self.number, hosts.firsts())),
        ))
    }

    #[inline]
    pub fn me(&self) -> usize {
        self.me
    }

    #[inline]
    pub fn members(&self) -> &RankSet {
        &self.members
    }
}

/// What a rank keeps for all its teams.
pub struct Teams {
    pub(super) world: Membership,
    /// The whole job's flags. If the job has one node, the world's collectives use them too, so that any mismatch is found.
    pub(super) job_group: Group,
    drawn: Cell<u64>,
    /// Room for the offsets of uneven blocks.
    pub(super) offsets: Cell<Vec<usize>>,
    /// The keys of collectives that nobody will wait for.
    pub(super) abandoned: RefCell<Vec<Key>>,
    pub(super) chooser: amlink_nic::Chooser,
    pub(super) recent: Recent,
}

impl Teams {
    pub(crate) fn new(job: &JobContext) -> Self {
        let (drawn, offsets, abandoned, chooser, recent) = Default::default();
        let world = Membership::new(WORLD, RankSet::all(job.ranks), job);
        Self {
            world,
            job_group: Group { barrier: Barrier::of_job(job, 0), staging: OnceCell::new() },
            drawn,
            offsets,
            abandoned,
            chooser,
            recent,
        }
    }

    /// The barrier of the whole job.
    #[inline]
    pub fn barrier(&self) -> &Barrier {
        &self.job_group.barrier
    }

    /// The team of all the job's ranks.
    #[inline]
    pub fn world<'r>(&'r self, worker: &'r Worker) -> Team<'r> {
        Team { worker, teams: self, membership: None }
    }
}

/// A number for a team of several jobs.
pub fn random_number() -> Result<u64> {
    let drawn = amlink_nic::Secret::random().map_err(|error| system_error("draw a number", &error))?;
    Ok(derived_number(&drawn.0))
}

/// A number that members work out with no message, from a `name` that they all know. It is as unlikely to be taken as a random one.
pub fn derived_number(name: &[u8]) -> u64 {
    let hash = bytemuck::pod_read_unaligned::<u64>(&blake3::hash(name).as_bytes()[..8]);
    1 << RANDOM_BITS | hash >> (64 - RANDOM_BITS)
}

/// A set of peers that do collectives together. Clones are the same team.
#[derive(Clone)]
pub struct Team<'r> {
    pub worker: &'r Worker,
    pub teams: &'r Teams,
    /// `None` for the world, which then costs nothing to name.
    membership: Option<Rc<Membership>>,
}

impl Team<'_> {
    #[inline]
    pub(super) fn membership(&self) -> &Membership {
        self.membership.as_deref().unwrap_or(&self.teams.world)
    }

    #[inline]
    pub fn is_world(&self) -> bool {
        self.membership.is_none()
    }

    /// What tells it from this rank's other teams.
    pub fn serial(&self) -> u64 {
        self.membership().serial
    }

    /// This rank's number in the team.
    #[inline]
    pub fn id(&self) -> usize {
        self.membership().me
    }

    /// Each member's number as a peer.
    #[inline]
    pub fn members(&self) -> &RankSet {
        &self.membership().members
    }

    /// The same as a list, which is made on the first call.
    pub fn listed_members(&self) -> &[usize] {
        self.membership().listed.get_or_init(|| self.members().iter().collect())
    }

    /// A number of 52 bits, not zero, that no other team has.
    pub fn fresh_number(&self) -> Result<u64> {
        self.worker.may_wait("making a team")?;
        let drawn = self.teams.drawn.get() + 1;
        if self.worker.engine().outbox().peers() > self.worker.ranks || drawn >> DRAW_BITS != 0 {
            return random_number();
        }
        self.teams.drawn.set(drawn);
        Ok((self.worker.id as u64) << DRAW_BITS | drawn)
    }

    /// Another team, of `members`, among whom is this rank. All must give the same `number`, which one of them drew with
    /// [`Self::fresh_number`]. With `row_ranks`, its collectives go in two phases over rows of that length, where they can.
    /// A member that has been disconnected ends the job.
    pub fn create(&self, number: u64, members: RankSet, row_ranks: Option<usize>) -> Self {
        let (worker, job) = (self.worker, &self.worker.shared.job);
        let membership = Membership { row_ranks, ..Membership::new(number, members, job) };
        if let Some(failure_links) = &membership.failure_links {
            let link_failures =
                |peer| remote::link_failures(worker, peer).map_err(|error| job.fail_with(&error)).ok();
            failure_links.replace(
                membership
                    .members
                    .iter()
                    .filter(|&peer| peer >= worker.ranks)
                    .filter_map(link_failures)
                    .collect(),
            );
        }
        Self { membership: Some(Rc::new(membership)), ..*self }
    }

    /// Collective. Lets the members of other jobs fail alone, and forgets those that no other team has.
    #[track_caller]
    pub fn disconnect(&self) -> Result<()> {
        let Membership { number, members, failure_links, .. } = self.membership();
        self.worker.may_wait("disconnecting")?;
        failure_links.iter().for_each(|failure_links| failure_links.borrow_mut().clear());
        remote::disconnect(self.worker, *number, members.iter().filter(|&peer| peer >= self.worker.ranks))
    }

    /// For tests of large numbers: sets the count of its collectives, and that of the team numbers that this rank has drawn.
    pub fn skip_to(&self, sequence: u64, drawn: u64) {
        self.membership().sequence.set(sequence);
        self.membership().started.set(sequence);
        self.teams.drawn.set(self.teams.drawn.get().max(drawn));
    }
}
