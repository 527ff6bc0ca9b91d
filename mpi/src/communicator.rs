//! Communicators: a group, and a context that keeps its messages apart from all others.

pub mod attributes;
mod create;
pub mod from_groups;
pub mod hardware;
mod inter;
pub mod numbers;
pub mod processes;

use std::cell::Cell;
use std::fmt::Display;

use amlink_am::internal::{typed, untyped, worker};
use amlink_am::{Job, Rank, Team};
use amlink_collective::RankSet;
use attributes::Attributes;

use crate::collective::neighbourhood::Neighbourhood;
use crate::dynamic::introduction::RemoteGroup;
use crate::matching::MatchingEngine;
use crate::topology::Topology;
use crate::{Error, ErrorClass, Group, Relation, Result};

/// Runs `body` on every rank of a job with the default settings, and gives it the world.
///
/// # Errors
/// As [`Job::run`].
#[track_caller]
pub fn run<T: Send, E: From<Error> + Display + Send>(
    body: impl Fn(&Communicator<'_>) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    run_job(&Job::new(), body)
}

/// [`run`] with settings, or in the form for tests, [`Job::threads`].
///
/// # Errors
/// As [`Job::run`].
#[track_caller]
pub fn run_job<T: Send, E: From<Error> + Display + Send>(
    job: &Job,
    body: impl Fn(&Communicator<'_>) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    /// Spares the program's error a conversion from that of active messages.
    struct Failure<E>(E);

    impl<E: From<Error>> From<amlink_am::Error> for Failure<E> {
        fn from(error: amlink_am::Error) -> Self {
            Self(Error::from(error).into())
        }
    }

    impl<E: Display> Display for Failure<E> {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            self.0.fmt(f)
        }
    }

    let live = |rank: &Rank| body(&Communicator::attach(rank)?);
    job.run(|rank| live(rank).map_err(Failure)).map_err(|Failure(error)| error)
}

/// Processes that send each other messages and do collectives together. Dropping one frees it, and needs no other rank.
///
/// A *collective* method must be called by every member, in the same order. In an *inter-communicator*, ranks name the
/// members of a second, remote group.
///
/// ```
/// use amlink_mpi::Sum;
///
/// amlink_mpi::run(|world| {
///     let half = world.split_by_color(world.rank() % 2)?.expect("every rank has a colour");
///     assert_eq!(half.all_reduce(1, Sum)?, half.size());
///     world.barrier()
/// })?;
/// # Ok::<(), amlink_mpi::Error>(())
/// ```
///
/// # Errors
///
/// Once the job has failed, every method gives that failure. Each lists only its other errors.
pub struct Communicator<'r> {
    rank: &'r Rank,
    /// All its members. Those of an inter-communicator are one group after the other.
    pub(crate) team: Team<'r>,
    /// Even, and known to all members. The next is that of the library's own messages.
    context: u64,
    me: usize,
    /// The number of its peers if each one's rank is that in the job, and otherwise 0. That saves a send three loads in a row.
    pub(crate) plain_peers: usize,
    local: Group,
    remote: Option<Group>,
    pub(crate) topology: Option<Topology>,
    /// The routes of its neighbourhood collectives, from the first of those.
    pub(crate) neighbourhood: std::cell::OnceCell<Neighbourhood>,
    derived: numbers::Counts,
    /// The number of the C library's session that it comes from, or 0.
    pub(crate) session: u32,
    attributes: Attributes,
    /// Of a spawned world.
    parent: Cell<Option<RemoteGroup>>,
    program_number: std::cell::OnceCell<usize>,
}

impl<'r> Communicator<'r> {
    /// Collective. The world of a job that is already running, so that a program can mix MPI with active messages and
    /// Split-C. In a spawned job, the first call connects to the parents.
    #[track_caller]
    pub fn attach(rank: &'r Rank) -> Result<Self> {
        worker(rank).may_wait("attaching MPI")?;
        worker(rank).engine().attach(MatchingEngine::new(rank.ranks()))?;
        rank.barrier()?;
        let (parent, number) = crate::dynamic::spawn::connect_to_parents(rank)
            .map_err(crate::error::classify(ErrorClass::Spawn))?
            .unzip();
        Ok(Self {
            parent: parent.into(),
            program_number: number.map(Into::into).unwrap_or_default(),
            ..Self::of_team(rank, rank.world(), 0)
        })
    }

    fn of_team(rank: &'r Rank, team: Team<'r>, number: u64) -> Self {
        let (local, me) = (Group { members: untyped(&team).members().clone(), me: rank.id() }, team.id());
        let is_plain = local.members == RankSet::all(team.ranks());
        Self {
            rank,
            plain_peers: if is_plain { team.ranks() } else { 0 },
            team,
            context: number << 1,
            me,
            local,
            remote: None,
            topology: None,
            neighbourhood: Default::default(),
            derived: Default::default(),
            session: 0,
            attributes: Attributes::default(),
            parent: Cell::new(None),
            program_number: 0.into(),
        }
    }

    /// `number` must be one that a member drew for it alone.
    fn of_members(rank: &'r Rank, number: u64, members: RankSet) -> Self {
        Self::of_team(rank, typed(untyped(&rank.world()).create(number, members, None)), number)
    }

    /// The rank of active messages that it runs on.
    #[inline]
    pub fn job_rank(&self) -> &'r Rank {
        self.rank
    }

    #[inline(always)]
    pub(crate) fn context(&self) -> u64 {
        self.context
    }

    /// The rank in the job of each process that it can name. Those of other jobs come after the last.
    #[inline(always)]
    pub(crate) fn peers(&self) -> &RankSet {
        &self.remote.as_ref().unwrap_or(&self.local).members
    }

    /// The same number for all members that share memory.
    pub(crate) fn node(&self) -> usize {
        self.members()
            .iter()
            .position(|member| self.rank.shares_memory_with(member))
            .expect("it shares its own")
    }

    /// Each member's rank in the job, in the order of its team.
    pub(crate) fn members(&self) -> &RankSet {
        untyped(&self.team).members()
    }

    /// This process's rank in it.
    #[inline]
    pub fn rank(&self) -> usize {
        self.me
    }

    /// The number of its processes; for an inter-communicator, of those on this side.
    #[inline]
    pub fn size(&self) -> usize {
        self.local.members.len()
    }

    /// Those processes.
    pub fn group(&self) -> &Group {
        &self.local
    }

    /// The processes on the other side, if it is an inter-communicator.
    pub fn remote_group(&self) -> Option<&Group> {
        self.remote.as_ref()
    }

    /// How alike they are.
    pub fn compare(&self, other: &Self) -> Relation {
        let remote = match (&self.remote, &other.remote) {
            _ if self.context == other.context => return Relation::Identical,
            (None, None) => Relation::Identical,
            (Some(ours), Some(theirs)) => ours.compare(theirs),
            _ => Relation::Unequal,
        };
        self.local.compare(&other.local).max(remote).max(Relation::Congruent)
    }

    /// Ends the job. Under a launcher, its exit status is `status`. Return the error from the program.
    pub fn abort(&self, status: u8) -> Error {
        worker(self.rank).shared.job.abort(status, &format!("aborted with status {status}"));
        self.rank.poll().expect_err("the job has failed").into()
    }

    #[inline(always)]
    pub(crate) fn require_one_group(&self, what: &str) -> Result<()> {
        match self.remote {
            None => Ok(()),
            Some(_) => {
                Err(ErrorClass::Comm.because(format_args!("{what} cannot be done on an inter-communicator")))
            }
        }
    }
}

impl std::fmt::Debug for Communicator<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Communicator")
            .field("rank", &self.me)
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}
