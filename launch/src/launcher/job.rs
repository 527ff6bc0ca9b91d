//! The processes of one job, and their PMI connections.

use super::RankCommand;
use super::lines::Source;
use super::output::Output;
use super::process::{DESCRIPTORS_PER_RANK, Process};
use super::server::Server;
use crate::wire::MAX_LINE_BYTES;
use crate::{Context, Error};
use rustix::event::epoll::{self, EventFlags};
use rustix::net::SendFlags;
use rustix::process::Signal;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;

/// The first job, or one that was spawned. Dropping it kills its processes.
pub struct Job {
    pub server: Server,
    /// The number of the job that spawned it.
    pub parent: Option<usize>,
    /// A failure has ended it and been reported, while other jobs go on.
    pub has_been_ended: bool,
    /// They are kept until all have exited.
    ranks: Vec<Rank>,
}

struct Rank {
    process: Process,
    /// Until the rank closes its end.
    socket: Option<Watched>,
    /// What has come of its next request.
    received: Vec<u8>,
}

/// A PMI socket, which leaves the launcher's `epoll` when it is dropped. Closing it would not be enough while a process that is
/// being forked still has a copy (epoll(7)), and the launcher would then hear from a job that is gone.
struct Watched {
    socket: UnixStream,
    epoll: Rc<OwnedFd>,
}

impl Watched {
    fn new(socket: UnixStream, epoll: &Rc<OwnedFd>, source: Source) -> io::Result<Self> {
        epoll::add(epoll, &socket, source.token(), EventFlags::IN)?;
        Ok(Self { socket, epoll: epoll.clone() })
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        epoll::delete(&self.epoll, &self.socket).expect("it was added");
    }
}

impl Job {
    pub fn new(server: Server, parent: Option<usize>) -> Self {
        Self { server, parent, has_been_ended: false, ranks: Vec::new() }
    }

    /// Starts the processes of the job with this `number`, and adds their sockets to `epoll`.
    pub fn start(
        &mut self,
        number: usize,
        commands: Vec<RankCommand>,
        epoll: &Rc<OwnedFd>,
        output: &mut Output<'_>,
    ) -> Result<(), Error> {
        let ranks = commands.len();
        for (rank, how) in commands.into_iter().enumerate() {
            let place = how.command.get_current_dir().map(|place| format!(" in {}", place.display()));
            let action = format!(
                "start {}{} as rank {rank}",
                how.command.get_program().display(),
                place.unwrap_or_default()
            );
            let (process, ends) = match Process::start(how, rank, ranks, number + rank == 0) {
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                    let needed = DESCRIPTORS_PER_RANK * ranks + 16;
                    Err(error).doing(format!("start {ranks} ranks, which takes about {needed} descriptors"))
                }
                started => started.doing(action),
            }?;
            let socket = Watched::new(ends.pmi, epoll, Source { job: number, rank, stream: 0 })
                .doing("watch a rank")?;
            output.add(number, rank, ends.outputs).doing("watch a rank")?;
            self.ranks.push(Rank { process, socket: Some(socket), received: Vec::new() });
        }
        Ok(())
    }

    pub fn is_running(&self) -> bool {
        !self.ranks.is_empty()
    }

    pub fn signal(&self, signal: Signal) {
        self.ranks.iter().for_each(|rank| rank.process.signal(signal));
    }

    /// Kills whatever is left of the job, and waits for that.
    pub fn kill(&mut self) {
        // If they were killed and awaited in turn, the last would have time to report the first.
        self.signal(Signal::KILL);
        self.ranks.clear();
    }

    /// The ranks that have exited since the server was last told, with their statuses.
    pub fn exits(&self) -> io::Result<Vec<(usize, std::process::ExitStatus)>> {
        let running = self.ranks.iter().enumerate().filter(|&(number, _)| !self.server.has_exited(number));
        running
            .filter_map(|(number, rank)| rank.process.status().map(|it| Some(number).zip(it)).transpose())
            .collect()
    }

    /// The requests that have come from a rank. If `all` is not set, it reads only once.
    pub fn requests(&mut self, rank: usize, all: bool) -> Vec<String> {
        let Some(Rank { socket: slot, received, .. }) = self.ranks.get_mut(rank) else { return Vec::new() };
        let mut buffer = [0; MAX_LINE_BYTES];
        while let Some(Watched { socket, .. }) = slot {
            if all {
                // The rank's children may hold the socket open. What is already in it can still be read.
                let _ = socket.shutdown(std::net::Shutdown::Read);
            }
            match socket.read(&mut buffer) {
                Ok(len @ 1..) => received.extend_from_slice(&buffer[..len]),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                _ => *slot = None,
            }
            if !all {
                break;
            }
        }
        // A line that is too long is taken as it is, and the server refuses it.
        let whole = received.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        let whole = if received.len() - whole >= MAX_LINE_BYTES { received.len() } else { whole };
        String::from_utf8_lossy(received.drain(..whole).as_slice()).lines().map(String::from).collect()
    }

    /// A rank has one request open at a time, so its socket has room for the reply.
    pub fn reply(&self, rank: usize, line: &str) {
        if let Some(Watched { socket, .. }) = &self.ranks[rank].socket {
            // A rank that has gone is reported by its exit.
            let _ = rustix::net::send(socket, format!("{line}\n").as_bytes(), SendFlags::NOSIGNAL);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::output::ready;
    use super::*;

    #[test]
    fn a_socket_that_is_dropped_is_not_heard_from_although_a_fork_has_a_copy() {
        let epoll = Rc::new(epoll::create(epoll::CreateFlags::CLOEXEC).unwrap());
        let (socket, _) = UnixStream::pair().unwrap();
        let copy = socket.try_clone().unwrap();
        copy.shutdown(std::net::Shutdown::Read).unwrap();
        let watched = Watched::new(socket, &epoll, Source { job: 1, rank: 0, stream: 0 }).unwrap();
        assert_eq!(ready(&epoll).unwrap().count(), 1);
        drop(watched);
        assert_eq!(ready(&epoll).unwrap().count(), 0);
    }
}
