//! Reads the ranks' pipes, and passes their text through the merger to the launcher's own streams.

use super::Labels;
use super::lines::{Merger, STDERR, Source};
use super::sink::Queue;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{ioctl_fionread, retry_on_intr};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

/// The most by which the merger's time advances in one turn. If the launcher was not running, or not reading, then the rest of a
/// line may be waiting in its pipe, so that time must not count.
const TICK: Duration = Duration::from_millis(25);
const READ_BYTES: usize = 64 << 10;
/// How much of the end of each rank's standard error is kept.
const TAIL_BYTES: usize = 32 << 10;

pub struct Output<'a> {
    epoll: OwnedFd,
    pipes: BTreeMap<Source, OwnedFd>,
    tails: HashMap<Source, VecDeque<u8>>,
    labels: Labels,
    merger: Merger,
    last_turn: Instant,
    pub queue: Queue<'a>,
}

/// The tokens of the descriptors in `epoll` that are ready now.
pub fn ready(epoll: &OwnedFd) -> io::Result<impl Iterator<Item = u64> + use<>> {
    let mut events = Vec::with_capacity(64);
    retry_on_intr(|| epoll::wait(epoll, spare_capacity(&mut events), Some(&Timespec::default())))?;
    Ok(events.into_iter().map(|event| event.data.u64()))
}

impl Source {
    pub fn token(self) -> EventData {
        EventData::new_u64((self.job as u64) << 32 | (self.rank as u64) << 1 | self.stream as u64)
    }

    pub fn of_token(token: u64) -> Self {
        Self { job: (token >> 32) as usize, rank: (token as u32 >> 1) as usize, stream: token as usize & 1 }
    }
}

impl<'a> Output<'a> {
    pub fn new(queue: Queue<'a>, labels: Labels) -> io::Result<Self> {
        let (epoll, merger) = (epoll::create(CreateFlags::CLOEXEC)?, Merger::new(queue.is_one_file()));
        Ok(Self {
            epoll,
            pipes: BTreeMap::new(),
            tails: HashMap::new(),
            labels,
            merger,
            last_turn: Instant::now(),
            queue,
        })
    }

    pub fn add(&mut self, job: usize, rank: usize, pipes: [OwnedFd; 2]) -> io::Result<()> {
        for (stream, pipe) in pipes.into_iter().enumerate() {
            let source = Source { job, rank, stream };
            epoll::add(&self.epoll, &pipe, source.token(), EventFlags::IN)?;
            self.pipes.insert(source, pipe);
            let label = match self.labels {
                Labels::None => String::new(),
                Labels::Rank => format!("[{rank}] "),
                Labels::JobRankAndStream => {
                    format!("[{},{rank}]<{}>: ", job + 1, ["stdout", "stderr"][stream])
                }
            };
            self.merger.add(source, label);
        }
        Ok(())
    }

    /// What to wait for before the next turn, and for how long at most.
    pub fn interests(&self) -> (impl Iterator<Item = PollFd<'_>>, Option<Duration>) {
        let reads = !self.queue.is_full();
        let pipes = reads.then(|| PollFd::from_borrowed_fd(self.epoll.as_fd(), PollFlags::IN));
        (
            pipes.into_iter().chain(self.queue.blocked_on().map(writable)),
            (reads && self.merger.is_waiting()).then_some(TICK),
        )
    }

    /// Reads once from each pipe that is ready, and writes what it can.
    pub fn turn(&mut self) -> io::Result<()> {
        let elapsed = std::mem::replace(&mut self.last_turn, Instant::now()).elapsed();
        if !self.queue.is_full() {
            for token in ready(&self.epoll)? {
                self.read(Source::of_token(token), READ_BYTES)?;
            }
            self.merger.advance(elapsed.min(TICK));
        }
        self.write();
        Ok(())
    }

    fn write(&mut self) {
        self.merger.ready.drain(..).for_each(|(stream, text)| self.queue.push(stream, text));
        self.queue.write();
    }

    /// The pipe must be ready.
    fn read(&mut self, source: Source, limit: usize) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(limit);
        if retry_on_intr(|| rustix::io::read(&self.pipes[&source], spare_capacity(&mut bytes)))? == 0 {
            return self.close(source);
        }
        self.merger.push(source, &bytes);
        if source.stream == STDERR {
            let tail = self.tails.entry(source).or_default();
            tail.extend(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
            tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
        }
        Ok(())
    }

    fn close(&mut self, source: Source) -> io::Result<()> {
        self.merger.push(source, &[]);
        Ok(epoll::delete(&self.epoll, self.pipes.remove(&source).expect("it is open"))?)
    }

    /// Takes what these ranks of a job have written so far. If `closes` is set, nothing more is read from them.
    pub fn drain(&mut self, job: usize, ranks: std::ops::Range<usize>, closes: bool) -> io::Result<()> {
        let first_of = |rank| Source { job, rank, stream: 0 };
        let sources = self.pipes.range(first_of(ranks.start)..first_of(ranks.end)).map(|(&source, _)| source);
        for source in sources.collect::<Vec<_>>() {
            if let waiting @ 1.. = ioctl_fionread(&self.pipes[&source])? {
                self.read(source, waiting as usize)?;
            }
            if closes {
                self.close(source)?;
            }
        }
        self.merger.advance(Duration::ZERO);
        Ok(())
    }

    /// The end of what a rank has written to standard error.
    pub fn tail(&mut self, job: usize, rank: usize) -> String {
        let tail = self.tails.get_mut(&Source { job, rank, stream: STDERR });
        tail.map(|tail| String::from_utf8_lossy(tail.make_contiguous()).into()).unwrap_or_default()
    }

    /// Frees the tails of a job that has ended well.
    pub fn forget(&mut self, job: usize) {
        self.tails.retain(|source, _| source.job != job);
    }

    /// Adds a message of the launcher's own.
    pub fn say(&mut self, message: &str) {
        self.merger.say(&format!("amlink: {message}"));
        self.write();
    }

    /// Writes all that is left, unless a reader takes nothing for `patience`.
    pub fn flush(&mut self, patience: Option<Duration>) -> io::Result<()> {
        let patience = patience.and_then(|time| Timespec::try_from(time).ok());
        loop {
            self.write();
            let Some(descriptor) = self.queue.blocked_on() else { return Ok(()) };
            if retry_on_intr(|| poll(&mut [writable(descriptor)], patience.as_ref()))? == 0 {
                return Ok(());
            }
        }
    }
}

fn writable(descriptor: BorrowedFd<'_>) -> PollFd<'_> {
    PollFd::from_borrowed_fd(descriptor, PollFlags::OUT)
}
