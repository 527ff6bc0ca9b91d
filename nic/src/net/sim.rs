//! A simulated network, which joins nodes within one process for tests. It uses no socket and needs no privilege.
//!
//! It gives byte streams to the same code that runs over TCP. A seed fixes, for each direction of each link, how long each
//! write is delayed, how much of it is taken, and whether the link is cut after some number of bytes. So messages from
//! different peers overtake each other. The seed cannot fix when threads run, so a failure may need several tries.

mod absent;
mod pipe;

use std::collections::{BTreeMap, BTreeSet};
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
pub use absent::absent_hosts;
use pipe::Pipe;
use slab::Slab;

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
        let world = Arc::new(Mutex::new(World { plan: self, links: Slab::new(), ends, losses: self.rng(1) }));
        (0..endpoints).map(|me| Box::new(Interface { world: world.clone(), me }) as _).collect()
    }

    fn rng(self, purpose: u64) -> Rng {
        Rng::with_seed(Rng::with_seed(self.seed).u64(..) ^ Rng::with_seed(purpose).u64(..))
    }
}

/// What the simulation knows of one endpoint.
#[derive(Default)]
struct End {
    /// What its threads sleep on, once it has started, and the time of the next event that this is set to.
    timer: Option<Arc<OwnedFd>>,
    due: Option<Instant>,
    shm: Weak<NodeSegment>,
    /// Each open stream's link, by peer; and those that it has yet to be told of.
    open: BTreeMap<usize, usize>,
    new: BTreeMap<usize, usize>,
    /// Those of the new ones that it has asked for itself.
    dialled: Vec<usize>,
    /// The peers whose streams may have an event, now or later.
    pending: BTreeSet<usize>,
    has_stopped_listening: bool,
    /// Where its next poll starts, so that every stream gets a turn.
    next: usize,
}

impl End {
    /// Sets the timer, which also makes it unreadable until then (timerfd_create(2)).
    fn set_timer(&mut self, due: Option<Instant>, now: Instant) {
        let has_passed = |time: Option<Instant>| time.is_some_and(|time| time <= now);
        let Some(timer) =
            self.timer.as_ref().filter(|_| due != self.due && !(has_passed(due) && has_passed(self.due)))
        else {
            return;
        };
        let wait = due.map_or(Duration::ZERO, |due| (due - now).max(Duration::from_nanos(1)));
        let [it_interval, it_value] =
            [Duration::ZERO, wait].map(|time| time.try_into().expect("it is short"));
        timerfd_settime(timer, TimerfdTimerFlags::empty(), &Itimerspec { it_interval, it_value })
            .expect("it is a timer");
        self.due = due;
    }

    /// Makes sure that it polls by `due`.
    fn wake_by(&mut self, due: Instant, now: Instant) {
        self.set_timer(Some(self.due.map_or(due, |set| set.min(due))), now);
    }
}

/// The two directions of a connection, with that from the lower endpoint first.
type Link = [Pipe; 2];

struct World {
    plan: Plan,
    links: Slab<Link>,
    ends: Vec<End>,
    /// Decides which requests for progress are lost.
    losses: Rng,
}

impl World {
    /// The pipes on which `me` writes and reads.
    fn pipes(&mut self, link: usize, me: usize, peer: usize) -> [&mut Pipe; 2] {
        let [up, down] = &mut self.links[link];
        if me < peer { [up, down] } else { [down, up] }
    }

    /// When `me` next has something to learn of a link, as far as that is known.
    fn next_event(&mut self, link: usize, me: usize, peer: usize, now: Instant) -> Option<Instant> {
        let [out, back] = self.pipes(link, me, peer);
        if out.is_writable() { Some(now) } else { back.readable_at(now) }
    }

    /// Makes a change to a link, which may concern either end.
    fn change<T>(
        &mut self,
        link: usize,
        me: usize,
        peer: usize,
        change: impl FnOnce([&mut Pipe; 2]) -> T,
    ) -> T {
        let (outcome, now) = (change(self.pipes(link, me, peer)), Instant::now());
        for (end, other) in [(me, peer), (peer, me)] {
            if let Some(due) = self.next_event(link, end, other, now) {
                self.ends[end].pending.insert(other);
                self.ends[end].wake_by(due, now);
            }
        }
        outcome
    }

    fn close(&mut self, link: usize, me: usize, peer: usize) {
        let is_last = self.change(link, me, peer, |[out, back]| {
            (out.is_closed, back.is_broken, back.has_no_reader) = (true, true, true);
            out.has_no_reader
        });
        is_last.then(|| self.links.remove(link));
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

    /// Makes a change to the pipes of an open stream.
    fn change<T>(&self, peer: usize, change: impl FnOnce([&mut Pipe; 2]) -> T) -> T {
        let world = &mut *self.world();
        world.change(world.ends[self.me].open[&peer], self.me, peer, change)
    }
}

impl Listener for Interface {
    fn address(&self) -> Address {
        format!("simulated endpoint {}", self.me)
    }

    fn start(self: Box<Self>, config: Config) -> io::Result<Box<dyn Network>> {
        let timer = Arc::new(timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?);
        {
            let (end, now) = (&mut self.world().ends[self.me], Instant::now());
            (end.timer, end.shm) = (Some(timer.clone()), Arc::downgrade(&config.shm));
            end.wake_by(now, now);
        }
        Ok(stream::network(config, self.clone(), timer, Some(self)))
    }
}

impl Streams for Interface {
    fn back_end(&self) -> &'static str {
        "sim"
    }

    fn connect(&mut self, to: usize) -> io::Result<()> {
        let (world, me, now) = (&mut *self.world(), self.me, Instant::now());
        world.ends[me].dialled.push(to);
        if !world.ends[me].new.contains_key(&to) {
            if world.ends[to].has_stopped_listening {
                return Err(Errno::CONNREFUSED.into());
            }
            let (low, high) = (me.min(to), me.max(to));
            let link =
                world.links.insert([Pipe::new(world.plan, low, high), Pipe::new(world.plan, high, low)]);
            for (end, other) in [(me, to), (to, me)] {
                world.ends[end].new.insert(other, link);
                world.ends[end].wake_by(now, now);
            }
        }
        Ok(())
    }

    fn adopt(&mut self, _: usize, _: OwnedFd) -> io::Result<()> {
        Err(io::Error::other("a simulated network cannot reach another job"))
    }

    fn poll(&mut self, events: &mut Vec<Event>) {
        let (world, me, now) = (&mut *self.world(), self.me, Instant::now());
        world.ends[me].dialled.clear();
        for (peer, link) in std::mem::take(&mut world.ends[me].new) {
            world.ends[me].open.insert(peer, link).inspect(|&old| world.close(old, me, peer));
            world.ends[me].pending.insert(peer);
            events.push(Event::Connected(peer));
        }
        let End { pending, next, .. } = &world.ends[me];
        let (mut next_event, mut readable) = (None::<Instant>, 0);
        for peer in Vec::from_iter(pending.range(next..).chain(pending.range(..next)).copied()) {
            let link = world.ends[me].open.get(&peer).copied();
            let Some((link, due)) =
                link.and_then(|link| Some((link, world.next_event(link, me, peer, now)?)))
            else {
                world.ends[me].pending.remove(&peer);
                continue;
            };
            next_event = Some(next_event.map_or(due, |earlier| earlier.min(due)));
            let [out, back] = world.pipes(link, me, peer);
            events.extend(out.is_writable().then_some(Event::Writable(peer)));
            if back.readable_at(now).is_some_and(|due| due <= now) {
                events.push(Event::Readable(peer));
                (world.ends[me].next, readable) = (peer + 1, readable + 1);
                if readable == BATCH {
                    break;
                }
            }
        }
        world.ends[me].set_timer(next_event, now);
    }

    fn check_timers(&mut self, _: &mut Vec<Event>) {}

    fn run(&mut self, ops: &mut dyn Iterator<Item = Op<'_>>, _: bool) -> Outcomes {
        let mut outcomes = [Err(Errno::AGAIN); BATCH];
        let write = |peer, parts: &[&[u8]]| {
            self.change(peer, |[out, back]| {
                let outcome = out.write(parts);
                back.is_broken |= out.bytes_until_cut == 0;
                outcome
            })
        };
        for (outcome, op) in outcomes.iter_mut().zip(ops) {
            *outcome = match op {
                Op::Send(peer, bytes) => write(peer, &[bytes]),
                Op::Gather(peer, parts) => write(peer, &Vec::from_iter(parts.iter().map(|part| &**part))),
                Op::Receive(peer, room) => self.change(peer, |[_, back]| back.read(room)),
            };
        }
        outcomes
    }

    fn watch_for_room(&mut self, peer: usize, watches: bool) {
        self.change(peer, |[out, _]| out.is_watched = watches);
    }

    fn is_delivered(&self, peer: usize) -> bool {
        self.change(peer, |[out, _]| out.writes.is_empty())
    }

    fn finish(&mut self, peer: usize) {
        self.change(peer, |[out, _]| out.is_closed = true);
    }

    fn close(&mut self, peer: usize) {
        let world = &mut *self.world();
        let End { open, new, .. } = &mut world.ends[self.me];
        open.remove(&peer).or_else(|| new.remove(&peer)).inspect(|&link| world.close(link, self.me, peer));
    }

    fn stop_listening(&mut self) {
        let world = &mut *self.world();
        world.ends[self.me].has_stopped_listening = true;
        let End { new, dialled, .. } = &mut world.ends[self.me];
        let callers: BTreeMap<_, _>;
        (*new, callers) = std::mem::take(new).into_iter().partition(|(peer, _)| dialled.contains(peer));
        callers.into_iter().for_each(|(peer, link)| world.close(link, self.me, peer));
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
