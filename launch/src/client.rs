//! Finding the launcher that started this process. A process has one connection to it, which all its jobs use in turn.

use crate::manager::{Pmi1, Pmix};
use crate::{Error, ProcessManager};
use std::env::var_os;
use std::sync::{Mutex, MutexGuard, PoisonError};

static CONNECTION: Mutex<Option<Connection>> = Mutex::new(None);

struct Connection {
    manager: Box<dyn ProcessManager + Send>,
    /// How many jobs have begun.
    jobs: u64,
    state: State,
    /// The rank itself. A child that it forks inherits the connection, and must say nothing on it.
    process: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    BetweenJobs,
    InJob,
    Finalized,
}

/// One job's use of the connection.
#[derive(Clone, Debug)]
pub struct Client {
    job: u64,
}

/// The number in a variable, if that is set.
pub(crate) fn number<T: std::str::FromStr>(name: &str) -> Result<Option<T>, Error> {
    let Some(value) = var_os(name) else { return Ok(None) };
    let parsed = value.to_str().and_then(|text| text.trim().parse().ok());
    parsed
        .map(Some)
        .ok_or_else(|| Error::Protocol(format!("{name} is {value:?}, which is not a whole number")))
}

/// Whether the environment names a launcher. This makes no connection.
pub fn has_launcher() -> bool {
    ["PMI_FD", "PMI_PORT", "PMIX_NAMESPACE"].iter().any(|name| var_os(name).is_some())
}

/// Where one launcher runs inside another, both leave their variables. An open socket is then the nearer one's.
fn connect() -> Result<Option<Box<dyn ProcessManager + Send>>, Error> {
    let fd = number("PMI_FD")?;
    if let Some(socket) = fd.and_then(Pmi1::inherited_socket) {
        return Ok(Some(Box::new(Pmi1::by_socket(socket)?)));
    } else if let (Ok(address), Some(id)) = (std::env::var("PMI_PORT"), number("PMI_ID")?) {
        return Ok(Some(Box::new(Pmi1::by_port(&address, id)?)));
    } else if var_os("PMIX_NAMESPACE").is_some() {
        return Ok(Some(Box::new(Pmix::connect()?)));
    } else if let Some(fd) = fd {
        return Err(Error::Protocol(format!(
            "PMI_FD names descriptor {fd}, which is not an open socket; unset it to run alone"
        )));
    }
    for name in ["OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "PMI_SIZE"] {
        if let Some(copies @ 2..) = number::<usize>(name)? {
            return Err(Error::Protocol(format!(
                "{name} says that a launcher started {copies} copies, but it offers neither PMI-1 nor PMIx; start the program \
                 with `amlink run`, MPICH's or Open MPI's `mpiexec`, `srun --mpi=pmi2` or `srun --mpi=pmix`, or call \
                 `Job::join_with`"
            )));
        }
    }
    Ok(None)
}

fn lock() -> MutexGuard<'static, Option<Connection>> {
    CONNECTION.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The connection, which is made at first use. There is none if no launcher started this process.
fn connection() -> Result<MutexGuard<'static, Option<Connection>>, Error> {
    let mut slot = lock();
    if slot.is_none()
        && let Some(manager) = connect()?
    {
        *slot = Some(Connection { manager, jobs: 0, state: State::BetweenJobs, process: std::process::id() });
        // SAFETY: `finalize` takes no arguments and does not unwind.
        unsafe { libc::atexit(finalize) };
    }
    Ok(slot)
}

/// This process's rank and the job's size, if a launcher started it.
pub fn launched() -> Result<Option<(usize, usize)>, Error> {
    Ok(connection()?.as_ref().map(|Connection { manager, .. }| (manager.rank(), manager.size())))
}

/// Tells the launcher that no further job will follow. It also runs at the process's exit. Leaving in mid-job says nothing, and
/// that is how the launcher tells an early exit from an orderly one.
pub extern "C" fn finalize() {
    if let Ok(Some(connection)) = CONNECTION.try_lock().as_deref_mut()
        && connection.state == State::BetweenJobs
        && connection.process == std::process::id()
    {
        connection.state = State::Finalized;
        connection.manager.finalize();
    }
}

impl Client {
    /// Begins a job, if a launcher started this process. One job runs at a time.
    pub fn begin() -> Result<Option<Self>, Error> {
        let Some(connection) = &mut *connection()? else { return Ok(None) };
        match connection.state {
            State::BetweenJobs => connection.manager.set_in_job(true)?,
            State::Finalized if connection.manager.can_resume() => connection.manager.set_in_job(true)?,
            State::InJob => {
                return Err(Error::Protocol(
                    "this process is in a launched job that has not finished".into(),
                ));
            }
            State::Finalized => {
                return Err(Error::Protocol("this process has left its launcher's job".into()));
            }
        }
        (connection.state, connection.jobs) = (State::InJob, connection.jobs + 1);
        Ok(Some(Self { job: connection.jobs }))
    }

    /// The job's number among those of this process. Keys that include it stay apart from those of the other jobs.
    pub fn job(&self) -> u64 {
        self.job
    }

    /// Uses the connection.
    pub fn with<T>(&self, action: impl FnOnce(&mut dyn ProcessManager) -> T) -> T {
        action(&mut *lock().as_mut().expect("`begin` opened it").manager)
    }

    /// Ends the job in good order. Another may begin.
    pub fn finish(&self) {
        if let Some(connection) = &mut *lock() {
            connection.state = State::BetweenJobs;
            // A launcher that has gone needs no goodbye.
            let _ = connection.manager.set_in_job(false);
        }
    }
}
