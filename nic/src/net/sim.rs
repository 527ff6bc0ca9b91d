//! A simulated network, which joins nodes within one process for tests. It uses no socket and needs no privilege.
//!
//! It gives byte streams to the same code that runs over TCP. A seed fixes, for each direction of each link, how long each
//! write is delayed, how much of it is taken, and whether the link is cut after some number of bytes. So messages from
//! different peers overtake each other. The seed cannot fix when threads run, so a failure may need several tries.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::io::Errno;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use super::stream::{self, BATCH, Event, Op, Outcomes, Requests, Streams};
use super::{Address, Config, Fault, Listener, Network};
use crate::{NodeSegment, ProgressRequest};

/// What to simulate.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// The seed that fixes every random choice.
    pub seed: u64,
    /// The number of hosts. Each gets at least one rank, as far as there are ranks.
    pub hosts: usize,
    /// Whether links may be cut, which ends the job.
    pub cuts_links: bool,
}

impl Plan {
    /// The host of each rank: in blocks, or in turn.
    pub fn placement(self, ranks: usize) -> Vec<usize> {
        let (hosts, is_cyclic) = (self.hosts.clamp(1, ranks), self.rng(0).bool());
        (0..ranks).map(|rank| if is_cyclic { rank % hosts } else { rank * hosts / ranks }).collect()
    }

    /// One listener for each endpoint of a job.
    pub fn listeners(self, endpoints: usize) -> Vec<Box<dyn Listener>> {
        let ends = (0..endpoints).map(|_| End::default()).collect();
        let world =
            Arc::new(Mutex::new(World { plan: self, pipes: HashMap::new(), ends, losses: self.rng(1) }));
        (0..endpoints).map(|me| Box::new(Interface { world: world.clone(), me }) as _).collect()
    }

    fn rng(self, purpose: u64) -> Rng {
        Rng::with_seed(Rng::with_seed(self.seed).u64(..) ^ Rng::with_seed(purpose).u64(..))
    }
}

/// One direction of a link.
struct Pipe {
    rng: Rng,
    /// Each write, with the time from which it can be read. They are in order.
    writes: VecDeque<(Instant, VecDeque<u8>)>,
    bytes: usize,
    capacity: usize,
    longest_delay_us: u64,
    bytes_until_cut: usize,
    /// Its writer has closed it.
    is_closed: bool,
    /// Its reader has closed it, or it has been cut.
    is_broken: bool,
    /// Its writer wants to hear of room.
    is_watched: bool,
}

impl Pipe {
    fn new(plan: Plan, from: usize, to: usize) -> Self {
        let mut rng = plan.rng(((from as u64 + 1) << 32) | to as u64);
        let (capacity, longest_delay_us) = (16 << 10 << rng.u32(..8), [0, 0, 20, 200][rng.usize(..4)]);
        let bytes_until_cut = if plan.cuts_links && rng.bool() { 1 << rng.u32(..20) } else { usize::MAX };
        let (writes, [is_closed, is_broken, is_watched]) = Default::default();
        Self {
            rng,
            writes,
            bytes: 0,
            capacity,
            longest_delay_us,
            bytes_until_cut,
            is_closed,
            is_broken,
            is_watched,
        }
    }

    /// When its reader has something to learn, as far as that is known.
    fn readable_at(&self, now: Instant) -> Option<Instant> {
        let next = self.writes.front().filter(|_| !self.is_broken).map(|&(due, _)| due);
        next.or((self.is_closed || self.is_broken).then_some(now))
    }

    fn write(&mut self, parts: &[&[u8]]) -> Result<usize, Errno> {
        let mut len = parts.iter().map(|part| part.len()).sum::<usize>().min(self.capacity - self.bytes);
        if self.is_broken || len == 0 {
            return Err(if self.is_broken { Errno::PIPE } else { Errno::AGAIN });
        } else if self.rng.usize(..8) == 0 {
            len = self.rng.usize(1..=len);
        }
        let mut bytes = Vec::with_capacity(len);
        parts.iter().for_each(|part| bytes.extend_from_slice(&part[..part.len().min(len - bytes.len())]));
        let delay = Duration::from_micros(self.rng.u64(..=self.longest_delay_us));
        self.writes.push_back((Instant::now() + delay, bytes.into()));
        (self.bytes, self.bytes_until_cut) = (self.bytes + len, self.bytes_until_cut.saturating_sub(len));
        self.is_broken = self.bytes_until_cut == 0;
        Ok(len)
    }

    fn read(&mut self, room: &mut [u8]) -> Result<usize, Errno> {
        let (mut len, now) = (0, Instant::now());
        if self.is_broken {
            return Err(Errno::CONNRESET);
        }
        while let Some((_, bytes)) =
            self.writes.front_mut().filter(|(due, _)| *due <= now && len < room.len())
        {
            len += io::Read::read(bytes, &mut room[len..]).expect("it is in memory");
            if bytes.is_empty() {
                self.writes.pop_front();
            }
        }
        self.bytes -= len;
        if len > 0 || (self.is_closed && self.writes.is_empty()) { Ok(len) } else { Err(Errno::AGAIN) }
    }
}

/// What the simulation knows of one endpoint.
#[derive(Default)]
struct End {
    /// What its threads sleep on, once it has started. It is set to the time of the next event.
    timer: Option<Arc<OwnedFd>>,
    shm: Weak<NodeSegment>,
    open: BTreeSet<usize>,
    /// The streams that it has yet to be told of.
    new: Vec<usize>,
    has_stopped_listening: bool,
    /// Where its next poll starts, so that every stream gets a turn.
    polls: usize,
}

struct World {
    plan: Plan,
    /// Each direction of each link, by its writer and its reader.
    pipes: HashMap<(usize, usize), Pipe>,
    ends: Vec<End>,
    /// Decides which requests for progress are lost.
    losses: Rng,
}

impl World {
    fn pipe(&mut self, from: usize, to: usize) -> &mut Pipe {
        self.pipes.get_mut(&(from, to)).expect("only an open stream is used")
    }

    fn is_writable(&self, from: usize, to: usize) -> bool {
        let pipe = &self.pipes[&(from, to)];
        pipe.is_watched && pipe.bytes < pipe.capacity
    }

    /// Sets an endpoint's timer, which also makes it unreadable until then (timerfd_create(2)).
    fn schedule(&self, me: usize) {
        let (end, now) = (&self.ends[me], Instant::now());
        let due = |&peer: &usize| {
            if self.is_writable(me, peer) { Some(now) } else { self.pipes[&(peer, me)].readable_at(now) }
        };
        let next = end.open.iter().filter_map(due).chain(end.new.first().map(|_| now)).min();
        let wait = next.map_or(Duration::ZERO, |due| (due - now).max(Duration::from_nanos(1)));
        let [it_interval, it_value] =
            [Duration::ZERO, wait].map(|time| time.try_into().expect("it is short"));
        if let Some(timer) = &end.timer {
            timerfd_settime(timer, TimerfdTimerFlags::empty(), &Itimerspec { it_interval, it_value })
                .expect("it is a timer");
        }
    }
}

/// One endpoint's way into the simulation.
#[derive(Clone)]
struct Interface {
    world: Arc<Mutex<World>>,
    me: usize,
}

impl Interface {
    fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes a change that may concern either end of a stream.
    fn change<T>(&self, peer: usize, change: impl FnOnce(&mut World) -> T) -> T {
        let world = &mut *self.world();
        let outcome = change(world);
        [self.me, peer].into_iter().for_each(|end| world.schedule(end));
        outcome
    }
}

impl Listener for Interface {
    fn address(&self) -> Address {
        format!("simulated endpoint {}", self.me)
    }

    fn start(self: Box<Self>, config: Config) -> io::Result<Box<dyn Network>> {
        let timer = Arc::new(timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?);
        self.change(self.me, |world| {
            let end = &mut world.ends[self.me];
            (end.timer, end.shm) = (Some(timer.clone()), Arc::downgrade(&config.shm));
        });
        Ok(stream::network(config, self.clone(), timer, Some(self)))
    }
}

impl Streams for Interface {
    fn back_end(&self) -> &'static str {
        "sim"
    }

    fn connect(&mut self, to: usize) -> io::Result<()> {
        self.change(to, |world| {
            if !world.pipes.contains_key(&(self.me, to)) {
                if world.ends[to].has_stopped_listening {
                    return Err(Errno::CONNREFUSED.into());
                }
                for (from, to) in [(self.me, to), (to, self.me)] {
                    world.pipes.insert((from, to), Pipe::new(world.plan, from, to));
                    world.ends[from].new.push(to);
                }
            }
            Ok(())
        })
    }

    fn adopt(&mut self, _: usize, _: OwnedFd) -> io::Result<()> {
        Err(io::Error::other("a simulated network cannot reach another job"))
    }

    fn poll(&mut self, events: &mut Vec<Event>) {
        let (world, me, now) = (&mut *self.world(), self.me, Instant::now());
        let end = &mut world.ends[me];
        let has_news = !end.new.is_empty();
        end.open.extend(&end.new);
        events.extend(end.new.drain(..).map(Event::Connected));
        end.polls += 1;
        let End { open, polls, .. } = &world.ends[me];
        let peers = || open.iter().copied().cycle().skip(polls % open.len().max(1)).take(open.len());
        events.extend(peers().filter(|&peer| world.is_writable(me, peer)).map(Event::Writable));
        let is_readable =
            |&peer: &usize| world.pipes[&(peer, me)].readable_at(now).is_some_and(|due| due <= now);
        events.extend(peers().filter(is_readable).take(BATCH).map(Event::Readable));
        has_news.then(|| world.schedule(me));
    }

    fn check_timers(&mut self, _: &mut Vec<Event>) {}

    fn run(&mut self, ops: &mut dyn Iterator<Item = Op<'_>>, _: bool) -> Outcomes {
        let (mut outcomes, me) = ([Err(Errno::AGAIN); BATCH], self.me);
        let write = |peer, parts: &[&[u8]]| {
            self.change(peer, |world| {
                let outcome = world.pipe(me, peer).write(parts);
                world.pipe(peer, me).is_broken |= world.pipe(me, peer).bytes_until_cut == 0;
                outcome
            })
        };
        for (outcome, op) in outcomes.iter_mut().zip(ops) {
            *outcome = match op {
                Op::Send(peer, bytes) => write(peer, &[bytes]),
                Op::Gather(peer, parts) => write(peer, &Vec::from_iter(parts.iter().map(|part| &**part))),
                Op::Receive(peer, room) => self.change(peer, |world| world.pipe(peer, me).read(room)),
            };
        }
        outcomes
    }

    fn watch_for_room(&mut self, peer: usize, watches: bool) {
        self.change(peer, |world| world.pipe(self.me, peer).is_watched = watches);
    }

    fn is_delivered(&self, peer: usize) -> bool {
        self.world().pipe(self.me, peer).writes.is_empty()
    }

    fn close(&mut self, peer: usize) {
        self.change(peer, |world| {
            world.ends[self.me].open.remove(&peer);
            world.ends[self.me].new.retain(|&new| new != peer);
            if world.pipes.contains_key(&(self.me, peer)) {
                (world.pipe(self.me, peer).is_closed, world.pipe(peer, self.me).is_broken) = (true, true);
            }
        });
    }

    fn stop_listening(&mut self) {
        self.world().ends[self.me].has_stopped_listening = true;
    }

    fn fault(&self, peer: usize, error: io::Error) -> Fault {
        Fault::Lost { peer, address: format!("simulated endpoint {peer}"), error }
    }
}

impl Requests for Interface {
    fn send(&self, to: usize, request: ProgressRequest) -> bool {
        let world = &mut *self.world();
        let shm = world.ends[to].shm.upgrade().filter(|_| world.losses.usize(..8) != 0);
        shm.inspect(|shm| shm.request_progress(to, request));
        true
    }

    fn receive(&self) -> Option<ProgressRequest> {
        None
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}
