//! Starts a job's processes on this host and sees it to its end.

use crate::process::{self, Process};
use crate::server::Server;
use crate::wire::MAX_LINE_BYTES;
use crate::{Context, Error, output};
use rustix::process::Pid;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitStatus};
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

/// How long a rank that reported its own failure gets to print, clean up and exit.
const GRACE: Duration = Duration::from_millis(500);

/// A job to start.
pub struct Launcher<F> {
    /// The number of processes.
    pub ranks: usize,
    /// Makes the command for one of them. The launcher sets its standard streams; rank 0 inherits the input.
    pub command: F,
    /// If set, the job is killed after this long.
    pub time_limit: Option<Duration>,
}

/// How a job ended.
#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Every rank exited with status 0.
    Succeeded,
    /// A rank failed, and the others were killed.
    Failed {
        /// The exit status to pass on. A signal counts as 128 plus its number.
        status: u8,
        /// Names the first rank to fail, and the cause.
        message: String,
    },
    /// Whoever read the output has gone, so the job was killed.
    OutputClosed,
    /// The time limit passed, so the job was killed.
    TimedOut,
}

enum Event {
    Request(usize, String),
    Exited(usize, io::Result<ExitStatus>),
    OutputFailed,
}

impl<F: Fn() -> Command> Launcher<F> {
    /// Runs the job, merging its output by whole lines. No process of it is left when this returns.
    pub fn run(
        &self,
        stdout: &mut (dyn Write + Send),
        stderr: &mut (dyn Write + Send),
    ) -> Result<Outcome, Error> {
        let (mut processes, mut sockets, mut outs, mut errs) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for rank in 0..self.ranks {
            let command = (self.command)();
            let action = format!("start {} as rank {rank}", command.get_program().display());
            let (process, ends) = Process::start(command, rank, self.ranks).doing(action)?;
            processes.push(process);
            sockets.push(ends.pmi);
            outs.push(ends.stdout);
            errs.push(ends.stderr);
        }
        let (over, running) = io::pipe().doing("make a pipe")?;
        let ((post, events), turn) = (channel(), Mutex::new(()));
        let (post, over, turn, sockets) = (&post, &over, &turn, &sockets);
        thread::scope(|scope| {
            let sinks: [(_, &mut (dyn Write + Send)); 2] = [(outs, stdout), (errs, stderr)];
            let mergers = sinks.map(|(pipes, sink)| {
                scope.spawn(move || {
                    output::merge(pipes, over, sink, turn).inspect_err(|_| tell(post, Event::OutputFailed))
                })
            });
            for (rank, (process, socket)) in processes.iter().zip(sockets).enumerate() {
                let pid = process.pid();
                scope.spawn(move || attend(rank, pid, socket, post));
            }
            let outcome = self.supervise(&events, sockets);
            drop((processes, running));
            match mergers.map(|merger| merger.join().expect("merging does not panic")).into_iter().collect() {
                Ok(()) => outcome,
                Err::<(), io::Error>(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                    Ok(Outcome::OutputClosed)
                }
                Err(error) => Err(error).doing("write the ranks' output"),
            }
        })
    }

    fn supervise(&self, events: &Receiver<Event>, sockets: &[UnixStream]) -> Result<Outcome, Error> {
        let (mut server, mut exited) = (Server::new(self.ranks), vec![false; self.ranks]);
        let (limit, mut grace) = (self.time_limit.map(|limit| Instant::now() + limit), None);
        while server.failure().map_or(exited.contains(&false), |failure| !exited[failure.rank]) {
            if server.failure().is_some() {
                grace.get_or_insert_with(|| Instant::now() + GRACE);
            }
            let patience =
                grace.or(limit).map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
            match events.recv_timeout(patience) {
                Ok(Event::Request(rank, line)) => {
                    for (to, reply) in server.request(rank, &line) {
                        // A rank that has gone is reported by its exit.
                        let _ = (&sockets[to]).write_all(format!("{reply}\n").as_bytes());
                    }
                }
                Ok(Event::Exited(rank, status)) => {
                    server.exited(rank, status.doing("wait for a rank")?);
                    exited[rank] = true;
                }
                Ok(Event::OutputFailed) => return Ok(Outcome::OutputClosed),
                Err(_) if grace.is_none() => return Ok(Outcome::TimedOut),
                Err(_) => break,
            }
        }
        Ok(server.failure().map_or(Outcome::Succeeded, |failure| Outcome::Failed {
            status: failure.status,
            message: format!("rank {} {}", failure.rank, failure.cause),
        }))
    }
}

fn tell(post: &Sender<Event>, event: Event) {
    post.send(event).expect("the receiver outlives every thread");
}

/// Reports one rank's requests and then its exit, so that what it said before it died counts first.
fn attend(rank: usize, pid: Pid, socket: &UnixStream, post: &Sender<Event>) {
    let status = thread::scope(|scope| {
        scope.spawn(|| {
            let (mut reader, mut line) = (BufReader::new(socket), Vec::new());
            while reader
                .by_ref()
                .take(MAX_LINE_BYTES as u64)
                .read_until(b'\n', &mut line)
                .is_ok_and(|len| len > 0)
            {
                tell(
                    post,
                    Event::Request(rank, String::from_utf8_lossy(&std::mem::take(&mut line)).into_owned()),
                );
            }
        });
        let status = process::await_exit(pid);
        // The rank's children may hold the socket open. What is already in it can still be read.
        let _ = socket.shutdown(Shutdown::Read);
        status
    });
    tell(post, Event::Exited(rank, status));
}
