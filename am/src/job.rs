//! Describing a job and starting it.

mod start;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use amlink_engine::error::{launch_error, no_such_rank};
use amlink_engine::job::bootstrap;
use amlink_engine::job::context::JobContext;
use amlink_engine::job::settings::{Setting, Settings};
use amlink_launch::Client;
use amlink_profile::show_cores;

use crate::{Error, Offload, Rank, Result, Rules, TcpBackend, Transport};

/// Runs `body` on every rank of a job with the default settings. See [`Job::run`].
#[track_caller]
pub fn run<T: Send, E: From<Error> + Display + Send>(
    body: impl Fn(&Rank) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    Job::new().run(body)
}

/// Ends the process if another rank could not join. The launcher and the culprit say what happened, once.
pub fn exit_if_anothers(error: &Error) {
    if error.failed_rank().is_some() {
        std::process::exit(1)
    }
}

/// A job's settings. What is not set here comes from the `AMLINK_*` environment variables.
///
/// A value that is not allowed is refused when the job starts, with [`ErrorKind::Setting`](crate::ErrorKind).
///
/// ```
/// use amlink_am::{Job, Offload};
///
/// let job = Job::threads(2).offload(Offload::Off);
/// assert_eq!(job.run(|rank| rank.barrier().map(|()| rank.id()))?, [0, 1]);
/// # Ok::<(), amlink_am::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Job {
    pub(crate) stated: Vec<(&'static Setting, String)>,
    pub(crate) simulation: Option<amlink_nic::net::sim::Plan>,
    hermetic: bool,
    timeout: Option<Duration>,
}

impl Job {
    /// A job of the launcher's processes if a launcher started this one, and otherwise of threads.
    pub fn new() -> Self {
        Self::default()
    }

    /// A job of this many threads, for tests. It ignores launchers, pins nothing unless asked, and never exits the
    /// process. Several can run at once.
    pub fn threads(ranks: usize) -> Self {
        Self { hermetic: true, ..Self::default() }.ranks(ranks).pin(false)
    }

    fn set(mut self, variable: &str, value: impl Display) -> Self {
        self.stated.push((Setting::named(variable), value.to_string()));
        self
    }

    /// The number of ranks if no launcher decides it, from 1 to 1,048,576. The default is 4.
    pub fn ranks(self, ranks: usize) -> Self {
        self.set("AMLINK_RANKS", ranks)
    }

    /// Who runs handlers.
    pub fn offload(self, offload: Offload) -> Self {
        self.set("AMLINK_OFFLOAD", offload)
    }

    /// The cores for co-processors, used in turn. With none, co-processors are not pinned.
    pub fn offload_cores(self, cores: &[usize]) -> Self {
        self.set("AMLINK_OFFLOAD_CORES", if cores.is_empty() { "none".into() } else { show_cores(cores) })
    }

    /// Cores for each rank and the threads that it starts. The default is the launcher's binding, or a fair share.
    pub fn cores_per_rank(self, cores: usize) -> Self {
        self.set("AMLINK_CORES_PER_RANK", cores)
    }

    /// The size of each ring: a power of two from 256 B to 16 MiB. The default is 64 KiB up to 32 ranks on a host.
    pub fn ring_bytes(self, bytes: usize) -> Self {
        self.set("AMLINK_RING_BYTES", bytes)
    }

    /// The cap on what a rank's handlers may have waiting for room. The default is a share of the host's memory.
    pub fn overflow_bytes(self, bytes: usize) -> Self {
        self.set("AMLINK_OVERFLOW_BYTES", bytes)
    }

    /// How ranks reach each other.
    pub fn transport(self, transport: Transport) -> Self {
        self.set("AMLINK_TRANSPORT", transport)
    }

    /// What [`Transport::Auto`] uses between hosts: [`Transport::Tcp`], which is the default, or [`Transport::Ofi`].
    pub fn network(self, network: Transport) -> Self {
        self.set("AMLINK_NETWORK", network)
    }

    /// How TCP's sends and receives reach the kernel.
    pub fn tcp_backend(self, backend: TcpBackend) -> Self {
        self.set("AMLINK_TCP_BACKEND", backend)
    }

    /// The network between hosts: an interface such as `"ib0"`, or a subnet such as `"10.1.0.0/16"`.
    pub fn interface(self, name_or_subnet: &str) -> Self {
        self.set("AMLINK_INTERFACE", name_or_subnet)
    }

    /// How long another host may be silent before the job fails, from 5 s to a day. The default is 30 s. A rank that
    /// computes, or is stopped, is not silent: its kernel answers.
    pub fn link_timeout(self, limit: Duration) -> Self {
        self.set("AMLINK_LINK_TIMEOUT", limit.as_secs_f64().ceil())
    }

    /// The connections to other hosts that each rank keeps open. Past that number, it closes idle ones until they are used again.
    /// The default is 1,024, or fewer if the limit on descriptors requires it.
    pub fn connections(self, count: usize) -> Self {
        self.set("AMLINK_CONNECTIONS", count)
    }

    /// Whether remote memory on this host is reached by loads and stores, which is the default, or through handlers.
    pub fn direct(self, direct: bool) -> Self {
        self.set("AMLINK_DIRECT", u8::from(direct))
    }

    /// How the algorithm for a collective is chosen.
    pub fn rules(self, rules: Rules) -> Self {
        self.set("AMLINK_RULES", rules)
    }

    /// Forces algorithms, by a list such as `"bcast=scatter-ring,allreduce=two-phase"`.
    pub fn algorithms(self, list: &str) -> Self {
        self.set("AMLINK_ALGORITHMS", list)
    }

    /// Writes a profile into this folder, for `amlink report`. It replaces one that is there.
    pub fn profile(self, folder: impl AsRef<std::path::Path>) -> Self {
        self.set("AMLINK_PROFILE", folder.as_ref().display())
    }

    /// Has each rank write the times of its [regions](Rank::region) into this folder when it finishes.
    pub fn timings(self, folder: impl AsRef<std::path::Path>) -> Self {
        self.set("AMLINK_TIMINGS", folder.as_ref().display())
    }

    /// Whether threads are confined to their cores, which is the default.
    pub fn pin(self, pins: bool) -> Self {
        self.set("AMLINK_PIN", u8::from(pins))
    }

    /// Makes [`Job::run`] fail the job after this long, with an error that says what each rank waits for. A rank
    /// that computes learns of it at its next call, and until then the error stands on standard error.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { timeout: Some(limit), ..self }
    }

    /// Runs `body` on every rank, waits until the job is quiet, and returns the results of this process's ranks.
    ///
    /// # Errors
    /// The error that `body` returned on the first rank to fail; or else an [`Error`] that names that rank and the
    /// cause, which may be a panic. Under a launcher only that rank's process returns, and the others exit.
    ///
    /// It cannot return while one of its threads is busy outside the library, so then it prints the error at once.
    #[track_caller]
    pub fn run<T: Send, E: From<Error> + Display + Send>(
        &self,
        body: impl Fn(&Rank) -> Result<T, E> + Sync,
    ) -> Result<Vec<T>, E> {
        start::run(&self.contexts().inspect_err(exit_if_anothers)?, self.hermetic, self.timeout, body)
    }

    /// Joins the launcher's job on this thread; a process started alone makes a job of one rank. End it with
    /// [`Rank::finish`], after which another job may begin.
    ///
    /// # Errors
    /// [`ErrorKind::Setting`](crate::ErrorKind), or [`ErrorKind::System`](crate::ErrorKind) if the launcher or the
    /// kernel refuses.
    pub fn join(&self) -> Result<Rank> {
        start::join(&self.clone().ranks(1).contexts()?[0], self.hermetic)
    }

    /// Joins a job of processes that something else has started, such as an MPI program's launcher. End it with
    /// [`Rank::finish`].
    ///
    /// Every one of the `ranks` processes calls this with its own `rank`. `all_gather(mine, all)` is called a few
    /// times before this returns, and must fill `all` with every rank's `mine` in rank order, as `MPI_Allgather`
    /// does. They are equally long. The job's secret is among them, so they must not be logged.
    ///
    /// ```
    /// let alone = |mine: &[u8], all: &mut [u8]| Ok::<(), String>(all.copy_from_slice(mine));
    /// let rank = amlink_am::Job::new().join_with(0, 1, alone)?;
    /// rank.finish()?;
    /// # Ok::<(), amlink_am::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`Job::join`]; if one rank cannot join, all get an error. [`ErrorKind::OutOfRange`](crate::ErrorKind) if
    /// `rank` is not below `ranks`.
    pub fn join_with<E: Display>(
        &self,
        rank: usize,
        ranks: usize,
        all_gather: impl FnMut(&[u8], &mut [u8]) -> Result<(), E>,
    ) -> Result<Rank> {
        if rank >= ranks {
            return Err(no_such_rank(rank, ranks));
        }
        let settings = Settings::resolve(&self.clone().ranks(ranks).stated);
        start::join(&bootstrap::join_with(rank, ranks, all_gather, settings)?, self.hermetic)
    }

    fn contexts(&self) -> Result<Vec<Arc<JobContext>>> {
        match if self.hermetic { None } else { Client::begin().map_err(launch_error)? } {
            None => bootstrap::join_threads(&Settings::resolve(&self.stated)?, self.simulation),
            Some(client) => {
                let settings =
                    Settings::resolve(&self.clone().ranks(client.with(|manager| manager.size())).stated);
                Ok(vec![bootstrap::join_launched(client, settings)?])
            }
        }
    }
}
