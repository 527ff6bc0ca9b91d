//! A rank's end of PMI-1. A process has one connection to its launcher, which all its jobs use in turn.

use crate::wire::{CHUNK_BYTES, MAX_LINE_BYTES, field, from_hex, short_hex, to_hex};
use crate::{Context, Error, KeepWaiting, Order, await_any};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::FileType;
use rustix::io::{FdFlags, fcntl_setfd};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::{BorrowedFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The name of the store under `amlink run`, which alone prints the cause of an abort.
pub const OUR_STORE: &str = "amlink";

static CONNECTION: Mutex<Option<Connection>> = Mutex::new(None);

struct Connection {
    stream: BufReader<UnixStream>,
    store: String,
    /// All-gathers so far, which keeps their keys apart.
    rounds: u64,
    /// A job has begun and not finished.
    in_job: bool,
    /// The rank itself. A child that it forks inherits the connection, and must say nothing on it.
    process: u32,
}

/// One job's use of the connection.
#[derive(Debug)]
pub struct Client {
    rank: usize,
    size: usize,
}

/// What the launcher is told of a failure.
#[derive(Clone, Copy, Debug)]
pub struct Abort<'a> {
    /// The rank at fault.
    pub culprit: usize,
    /// The job's exit status.
    pub status: u8,
    /// It follows "rank N".
    pub cause: &'a str,
    /// All that is known is that the culprit is out of reach, so what the launcher learns from it counts for more.
    pub hearsay: bool,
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
                     program with `amlink run`, MPICH's `mpiexec` or `srun --mpi=pmi2`, or call `Job::join_with`"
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
        && connection.process == std::process::id()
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
        // SAFETY: the launcher opened it for the PMI client. It is never closed: it goes into a static or leaks. So
        // if the variable is stale and names a socket of the program's, that keeps its one owner.
        let stream = BufReader::new(unsafe { UnixStream::from_raw_fd(fd) });
        let mut connection = std::mem::ManuallyDrop::new(Self {
            stream,
            store: String::new(),
            rounds: 0,
            in_job: false,
            process: std::process::id(),
        });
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
        self.reply_to(line, expected)
    }

    fn reply_to(&mut self, line: &str, expected: &str) -> Result<String, Error> {
        let mut reply = String::new();
        self.stream
            .by_ref()
            .take(MAX_LINE_BYTES as u64)
            .read_line(&mut reply)
            .doing("read from the launcher")?;
        if field(&reply, "cmd") != Some(expected) || field(&reply, "rc").is_some_and(|rc| rc != "0") {
            // A value may hold the job's secret.
            let [reply, line] =
                [&*reply, line].map(|text| text.split(" value=").next().unwrap_or_default().trim_end());
            return Err(Error::Protocol(format!("the launcher answered {reply:?} to {line:?}")));
        }
        Ok(reply)
    }

    /// Stores any bytes under `name`, in chunks of which only the last is short. No value is empty.
    fn put(&mut self, name: &str, bytes: &[u8]) -> Result<(), Error> {
        for index in 0..=bytes.len() / CHUNK_BYTES {
            let chunk = to_hex(&bytes[index * CHUNK_BYTES..bytes.len().min((index + 1) * CHUNK_BYTES)]);
            let Self { store, rounds, .. } = &self;
            let put = format!("cmd=put kvsname={store} key=amlink-{rounds}-{name}-{index} value=x{chunk}");
            self.request(&put, "put_result")?;
        }
        Ok(())
    }

    fn get(&mut self, name: &str) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        loop {
            let (Self { store, rounds, .. }, index) = (&self, bytes.len() / CHUNK_BYTES);
            let get = format!("cmd=get kvsname={store} key=amlink-{rounds}-{name}-{index}");
            let reply = self.request(&get, "get_result")?;
            let chunk = field(&reply, "value").and_then(|value| from_hex(value.strip_prefix('x')?));
            let chunk = chunk.ok_or_else(garbled)?;
            bytes.extend(&chunk);
            if chunk.len() != CHUNK_BYTES {
                return Ok(bytes);
            }
        }
    }

    fn barrier(&mut self, keep_waiting: KeepWaiting<'_>) -> Result<(), Error> {
        const LINE: &str = "cmd=barrier_in";
        self.send(LINE)?;
        if self.stream.buffer().is_empty() {
            let launcher = PollFd::new(self.stream.get_ref(), PollFlags::IN);
            await_any(&mut [launcher], keep_waiting).doing("wait for the other ranks")?;
        }
        self.reply_to(LINE, "barrier_out").map(drop)
    }
}

fn garbled() -> Error {
    Error::Protocol("the launcher garbled what the ranks had published".into())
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
        Ok(Some(Self { rank, size }))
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

    /// Collective. Returns every rank's bytes. Rank 0 packs them together, which saves the others most of their
    /// requests.
    pub fn all_gather(&self, mine: &[u8], keep_waiting: KeepWaiting<'_>) -> Result<Vec<Vec<u8>>, Error> {
        let packed = self.with(|connection| {
            connection.rounds += 1;
            connection.put(&self.rank.to_string(), &[&(mine.len() as u32).to_le_bytes(), mine].concat())?;
            connection.barrier(keep_waiting)?;
            if self.rank == 0 {
                let all = (0..self.size).map(|rank| connection.get(&rank.to_string()));
                let packed = all.collect::<Result<Vec<_>, _>>()?.concat();
                connection.put("all", &packed)?;
            }
            connection.barrier(keep_waiting)?;
            connection.get("all")
        })?;
        let mut rest = &packed[..];
        let mut next = || {
            let len = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
            rest.split_off(..len as usize).map(<[u8]>::to_vec)
        };
        (0..self.size).map(|_| next().ok_or_else(garbled)).collect()
    }

    /// Whether the launcher is ours, which alone takes an [`Order`].
    pub fn can_spawn(&self) -> bool {
        self.with(|connection| connection.store == OUR_STORE)
    }

    /// Has the launcher start another job. It returns once the processes exist.
    pub fn spawn(&self, order: &Order) -> Result<(), Error> {
        let bytes = postcard::to_allocvec(order).expect("plain data can be encoded");
        let reply = self.with(|connection| {
            for chunk in bytes.chunks(CHUNK_BYTES) {
                connection.send(&format!("cmd=amlink_order value={}", to_hex(chunk)))?;
            }
            connection.request("cmd=amlink_spawn", "spawn_result")
        })?;
        let refusal = field(&reply, "refusal").and_then(from_hex);
        refusal.map_or(Ok(()), |why| Err(Error::Protocol(String::from_utf8_lossy(&why).into())))
    }

    /// The first time in a spawned process: its order's `parent`, and the number of its program there.
    pub fn take_parent(&self) -> Result<Option<(String, usize)>, Error> {
        if !self.can_spawn() {
            return Ok(None);
        }
        let reply = self.with(|connection| connection.request("cmd=amlink_parent", "parent"))?;
        let program = field(&reply, "appnum").and_then(|number| number.parse().ok());
        Ok(field(&reply, "value").map(String::from).zip(program))
    }

    /// Tells the launcher that the job has failed. Other launchers than ours kill the ranks and print no cause, so
    /// under them it goes to standard error first.
    pub fn abort(&self, Abort { culprit, status, cause, hearsay }: Abort<'_>) {
        let short = short_hex(cause);
        // A launcher that cannot be told has gone, and takes the job with it.
        let _ = self.with(|connection| {
            if connection.store != OUR_STORE {
                let _ = say_last(&format!("amlink: rank {culprit} {cause}\n"));
            }
            connection.send(&format!(
                "cmd=abort exitcode={status} culprit={culprit} hearsay={hearsay} cause={short}"
            ))
        });
    }

    /// Ends the job in good order. Another may begin.
    pub fn finish(&self) {
        self.with(|connection| connection.in_job = false);
    }
}

/// Writes to standard error, and waits up to a second for the launcher to read it.
///
/// Hydra drops what is still in a rank's pipe when an abort arrives. What it has read, it passes on ahead of the abort.
fn say_last(text: &str) -> std::io::Result<()> {
    let (mut errors, start) = (std::io::stderr(), std::time::Instant::now());
    errors.write_all(text.as_bytes())?;
    let is_pipe = FileType::from_raw_mode(rustix::fs::fstat(&errors)?.st_mode).is_fifo();
    while is_pipe && rustix::io::ioctl_fionread(&errors)? > 0 && start.elapsed().as_secs() == 0 {
        std::thread::sleep(std::time::Duration::from_micros(200));
    }
    Ok(())
}
