//! A rank's end of PMI-1. A process has one connection to its launcher, which all its jobs use in turn.

use crate::wire::{MAX_LINE_BYTES, field, from_hex, to_hex};
use crate::{Context, Error};
use rustix::fs::FileType;
use rustix::io::{FdFlags, fcntl_setfd};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::{BorrowedFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Slurm reads a request with one read of 1,024 bytes, and hex doubles the text.
const MAX_CAUSE_BYTES: usize = 450;

static CONNECTION: Mutex<Option<Connection>> = Mutex::new(None);

struct Connection {
    stream: BufReader<UnixStream>,
    store: String,
    /// Jobs begun so far, which keeps their keys apart.
    jobs: u32,
    /// A job has begun and not finished.
    in_job: bool,
}

/// One job's use of the connection.
#[derive(Debug)]
pub struct Client {
    rank: usize,
    size: usize,
    job: u32,
}

fn number<T: std::str::FromStr>(name: &str) -> Result<Option<T>, Error> {
    let Some(value) = std::env::var_os(name) else { return Ok(None) };
    let parsed = value.to_str().and_then(|text| text.trim().parse().ok());
    parsed
        .map(Some)
        .ok_or_else(|| Error::Protocol(format!("{name} is {value:?}, which is not a whole number")))
}

/// This process's rank and the job's size, if a launcher started it.
pub fn launched() -> Result<Option<(usize, usize)>, Error> {
    if number::<RawFd>("PMI_FD")?.is_none() {
        for name in ["OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "PMI_SIZE"] {
            if let Some(copies @ 2..) = number::<usize>(name)? {
                return Err(Error::Protocol(format!(
                    "{name} says that a launcher started {copies} copies, but it does not offer PMI-1; start the \
                     program with `amlink run`, MPICH's `mpiexec` or `srun --mpi=pmi2`"
                )));
            }
        }
        return Ok(None);
    }
    match (number("PMI_RANK")?, number("PMI_SIZE")?) {
        (Some(rank), Some(size)) if rank < size => Ok(Some((rank, size))),
        _ => Err(Error::Protocol(
            "PMI_FD is set, but PMI_RANK and PMI_SIZE do not name a rank of a job".into(),
        )),
    }
}

fn lock() -> MutexGuard<'static, Option<Connection>> {
    CONNECTION.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Only here is it known that no further job will follow. Leaving in mid-job says no goodbye, and that is how
/// the launcher tells an early exit from an orderly one.
extern "C" fn finalize() {
    if let Ok(Some(connection)) = CONNECTION.try_lock().as_deref_mut()
        && !connection.in_job
    {
        // The process is ending, and a launcher that has gone needs no goodbye.
        let _ = connection.request("cmd=finalize", "finalize_ack");
    }
}

impl Connection {
    fn open() -> Result<Self, Error> {
        let fd = number::<RawFd>("PMI_FD")?.filter(|&fd| fd >= 0).unwrap_or(RawFd::MAX);
        // SAFETY: it is only used for calls that fail cleanly if it is not open.
        let borrowed = unsafe { BorrowedFd::borrow_raw(fd) };
        if !rustix::fs::fstat(borrowed)
            .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Socket)
        {
            return Err(Error::Protocol(format!(
                "PMI_FD names descriptor {fd}, which is not an open socket; unset it to run alone"
            )));
        }
        fcntl_setfd(borrowed, FdFlags::CLOEXEC).doing("keep the launcher's socket from child processes")?;
        // SAFETY: the launcher opened it for the PMI client. It is never closed: it goes into a static or leaks.
        let stream = BufReader::new(unsafe { UnixStream::from_raw_fd(fd) });
        let mut connection =
            std::mem::ManuallyDrop::new(Self { stream, store: String::new(), jobs: 0, in_job: false });
        connection.request("cmd=init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        let reply = connection.request("cmd=get_my_kvsname", "my_kvsname")?;
        connection.store = field(&reply, "kvsname").unwrap_or_default().into();
        // SAFETY: `finalize` takes no arguments and does not unwind.
        unsafe { libc::atexit(finalize) };
        Ok(std::mem::ManuallyDrop::into_inner(connection))
    }

    fn send(&mut self, line: &str) -> Result<(), Error> {
        self.stream.get_mut().write_all(format!("{line}\n").as_bytes()).doing("write to the launcher")
    }

    fn request(&mut self, line: &str, expected: &str) -> Result<String, Error> {
        self.send(line)?;
        let mut reply = String::new();
        self.stream
            .by_ref()
            .take(MAX_LINE_BYTES as u64)
            .read_line(&mut reply)
            .doing("read from the launcher")?;
        if field(&reply, "cmd") != Some(expected) || field(&reply, "rc").is_some_and(|rc| rc != "0") {
            return Err(Error::Protocol(format!("the launcher answered {:?} to {line:?}", reply.trim_end())));
        }
        Ok(reply)
    }
}

impl Client {
    /// Begins a job, if a launcher started this process. One job runs at a time.
    pub fn begin() -> Result<Option<Self>, Error> {
        let Some((rank, size)) = launched()? else { return Ok(None) };
        let mut slot = lock();
        let connection = match &mut *slot {
            Some(connection) => connection,
            empty => empty.insert(Connection::open()?),
        };
        if std::mem::replace(&mut connection.in_job, true) {
            return Err(Error::Protocol("this process is in a launched job that has not finished".into()));
        }
        connection.jobs += 1;
        Ok(Some(Self { rank, size, job: connection.jobs }))
    }

    /// This process's rank.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    fn with<T>(&self, action: impl FnOnce(&mut Connection) -> T) -> T {
        action(lock().as_mut().expect("`begin` opened it"))
    }

    /// Publishes a short text, and waits until every rank has published its own.
    pub fn publish(&self, text: &str) -> Result<(), Error> {
        self.with(|connection| {
            let (store, job, rank) = (&connection.store, self.job, self.rank);
            let put = format!("cmd=put kvsname={store} key=amlink-{job}-{rank} value={}", to_hex(text));
            connection.request(&put, "put_result")?;
            connection.request("cmd=barrier_in", "barrier_out").map(drop)
        })
    }

    /// The text that `rank` published.
    pub fn fetch(&self, rank: usize) -> Result<String, Error> {
        let reply = self.with(|connection| {
            let get = format!("cmd=get kvsname={} key=amlink-{}-{rank}", connection.store, self.job);
            connection.request(&get, "get_result")
        })?;
        let text = field(&reply, "value").and_then(from_hex);
        text.ok_or_else(|| Error::Protocol(format!("the launcher garbled rank {rank}'s address: {reply:?}")))
    }

    /// Tells the launcher that the job has failed, at which rank, and why.
    pub fn abort(&self, culprit: usize, status: u8, cause: &str) {
        let cause: String =
            cause.char_indices().take_while(|&(at, _)| at < MAX_CAUSE_BYTES).map(|c| c.1).collect();
        // A launcher that cannot be told has gone, and takes the job with it.
        let _ = self.with(|connection| {
            connection
                .send(&format!("cmd=abort exitcode={status} culprit={culprit} cause={}", to_hex(&cause)))
        });
    }

    /// Ends the job in good order. Another may begin.
    pub fn finish(&self) {
        self.with(|connection| connection.in_job = false);
    }
}
