//! Dynamic processes: spawning jobs, and connecting to others through ports.

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use amlink_am::internal::worker;

use super::Communicator;
use crate::dynamic::introduction::RemoteGroup;
use crate::dynamic::port::OpenPort;
use crate::error::classify;
use crate::point::route::no_such;
use crate::{ErrorClass, Result};

/// How long a group waits for another to accept, unless it says otherwise. MPICH waits as long.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(180);

/// A program to spawn. It inherits the root's environment and working directory, and has no standard input.
#[derive(Clone, Debug)]
#[must_use]
pub struct Program(amlink_launch::Program);

impl Program {
    /// `processes` ranks of a file, which is looked for in their working directory and then in `PATH`.
    pub fn new(command: impl AsRef<OsStr>, processes: usize) -> Self {
        Self(amlink_launch::Program { command: command.as_ref().into(), processes, ..Default::default() })
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.0.arguments.extend(arguments.into_iter().map(|argument| argument.as_ref().into()));
        self
    }

    /// Sets an environment variable, such as `AMLINK_OFFLOAD`.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.0.variables.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Sets the working directory.
    pub fn current_dir(mut self, directory: impl AsRef<Path>) -> Self {
        self.0.directory = directory.as_ref().into();
        self
    }
}

/// Where other jobs can connect, until it is dropped.
pub struct Port(OpenPort);

impl Port {
    /// What [`Communicator::connect`] needs. Whoever knows it can connect, and is then trusted as a rank is.
    pub fn name(&self) -> &str {
        self.0.name()
    }
}

impl std::fmt::Debug for Port {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Port").finish_non_exhaustive()
    }
}

/// # Dynamic processes
///
/// Two jobs are *connected* while a communicator, window or file has processes of both. If one then fails, so does the other.
/// A spawned job and its parent also fail together until they have [disconnected](Communicator::disconnect).
/// Only the root's arguments are looked at, and an error at any member is given to all.
impl<'r> Communicator<'r> {
    pub(super) fn with_remote_group(&self, other: RemoteGroup) -> Self {
        Self::between(self.rank, other.number, self.local.members.clone(), other.members)
    }

    pub(super) fn require_root(&self, what: &str, class: ErrorClass, root: usize) -> Result<()> {
        self.require_one_group(what)?;
        if root < self.size() { Ok(()) } else { Err(no_such(class, root, self.size())) }
    }

    /// Collective. Starts one new job of these programs, and gives an inter-communicator with it once it has started MPI.
    ///
    /// # Errors
    /// [`ErrorClass::Spawn`] if `amlink run` did not start this job, a program cannot be started, or the two groups would
    /// have more than 1,024 processes. No child is then left. [`ErrorClass::Root`] if there is no such root.
    #[track_caller]
    pub fn spawn(&self, root: usize, programs: &[Program]) -> Result<Self> {
        self.require_root("spawning", ErrorClass::Root, root)?;
        let programs = programs.iter().map(|program| program.0.clone()).collect();
        Ok(self.with_remote_group(
            crate::dynamic::spawn::spawn(&self.team, root, programs).map_err(classify(ErrorClass::Spawn))?,
        ))
    }

    /// For the world of a spawned job, and only the first time: the inter-communicator with its parents.
    pub fn take_parent(&self) -> Option<Self> {
        self.parent.take().map(|parent| self.with_remote_group(parent))
    }

    /// For a world: the place of this rank's program among those that were launched or spawned together. Otherwise 0.
    #[doc(alias = "MPI_APPNUM")]
    pub fn program_number(&self) -> usize {
        *self.program_number.get_or_init(|| {
            worker(self.rank).shared.job.ask_launcher(|manager| manager.program_number()).unwrap_or(0)
        })
    }

    /// How many processes the job can usefully have, those that it spawns included. It is `None` if no launcher says.
    #[doc(alias = "MPI_UNIVERSE_SIZE")]
    pub fn universe_size(&self) -> Option<usize> {
        worker(self.rank)
            .shared
            .job
            .ask_launcher(|manager| Some(manager.universe_size()?.max(manager.size())))
    }

    /// Opens a port at this rank. It listens on loopback, unless the job spans hosts or has an interface set.
    ///
    /// # Errors
    /// [`ErrorClass::Port`] if the system refuses.
    pub fn open_port(&self) -> Result<Port> {
        OpenPort::open(worker(self.rank)).map(Port).map_err(classify(ErrorClass::Port))
    }

    /// Collective. Waits until a group connects to the root's port, and gives an inter-communicator with it.
    ///
    /// # Errors
    /// [`ErrorClass::Port`] if the root has no port, some processes cannot reach each other, or the groups overlap or have
    /// more than 1,024 processes. [`ErrorClass::Root`] if there is no such root.
    #[track_caller]
    pub fn accept(&self, root: usize, port: Option<&Port>) -> Result<Self> {
        self.require_root("accepting", ErrorClass::Root, root)?;
        let port = port.map(|port| &port.0);
        Ok(self.with_remote_group(
            crate::dynamic::port::accept(&self.team, root, port).map_err(classify(ErrorClass::Port))?,
        ))
    }

    /// Collective. Waits until a group accepts at the port that the root names, and gives an inter-communicator with it.
    ///
    /// # Errors
    /// As [`Communicator::accept`], and [`ErrorClass::Port`] if no open port has that name or nobody accepts within three
    /// minutes.
    #[track_caller]
    pub fn connect(&self, root: usize, name: &str) -> Result<Self> {
        self.connect_timeout(root, name, CONNECT_TIMEOUT)
    }

    /// Collective. [`Communicator::connect`] with the root's own time limit.
    #[track_caller]
    pub fn connect_timeout(&self, root: usize, name: &str, limit: Duration) -> Result<Self> {
        self.require_root("connecting", ErrorClass::Root, root)?;
        Ok(self.with_remote_group(
            crate::dynamic::port::connect(&self.team, root, name, limit)
                .map_err(classify(ErrorClass::Port))?,
        ))
    }

    /// Collective. Frees it, and waits until its processes of other jobs have too. Messages that were sent still arrive.
    #[track_caller]
    pub fn disconnect(self) -> Result<()> {
        crate::internal::disconnect(&self)
    }
}
