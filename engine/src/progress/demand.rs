//! Requests for progress: how a blocked thread wakes the co-processors of the ranks that hold it up.
//!
//! [`WakeAccount`] says when. This says whom: a rank that is outside the library, and has records of ours to read or a backlog to
//! send. For a rank on another host neither can be seen, so it is asked if the wait names it or we have sent to it.
//!
//! All of this is only a matter of speed. A request that is missed is made again, and the co-processor's tick covers the rest.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use amlink_nic::ProgressRequest;
use amlink_offload::{Presence, follow_up_time};
use amlink_profile::account::{self, HOPS, WakeAccount, pause_after};
use smallvec::SmallVec;

use super::lane::Lane;
use super::wait::{Role, Wait};
use crate::Offload;
use crate::locks::try_lock;
use crate::progress::shared::SharedState;
use crate::progress::step::Engine;

/// A longer gap between two looks was not idle time: the thread was computing, or another had the core.
const LONGEST_GAP: Duration = Duration::from_micros(30);
/// A loop of polls reads the clock after this many that found nothing.
const POLLS_PER_LOOK: u32 = 16;

/// A thread that is blocked.
pub struct Blocked<'a> {
    pub shared: &'a SharedState,
    pub lane: &'a Lane,
    /// The engine, if the thread holds it.
    pub engine: Option<&'a Engine>,
    pub wait: &'a Wait,
}

/// What the thread of one lane knows of its waits. The cells let a short wait pass with one load at each end.
#[derive(Default)]
pub struct Demand {
    /// The current wait has been blocked, or the last one woke a co-processor.
    is_active: Cell<bool>,
    empty_polls: Cell<u32>,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    account: WakeAccount,
    series: Option<Series>,
    /// The follow-ups of the last few series.
    recent: [u8; 4],
    current: Option<Current>,
}

/// A wait that woke a co-processor, and the waits that have followed it at once. The co-processor lingers for those.
struct Series {
    began: Instant,
    /// A wait that begins before this is a follow-up.
    until: Instant,
    follow_ups: u8,
}

/// The current wait.
struct Current {
    looked: Instant,
    idle: Duration,
    /// The idle time at which the next request is made.
    due: Duration,
    /// The requests since anything last happened.
    requests: u32,
    /// The wait is a follow-up, and has not yet begun an episode of its own.
    follows_up: bool,
}

impl State {
    fn begin_wait(&mut self, wait: &Wait, now: Instant) -> Current {
        if let Some(ended) = self.series.take_if(|series| now > series.until) {
            self.recent.rotate_left(1);
            self.recent[0] = ended.follow_ups;
        }
        let follows_up = self.series.is_some();
        if let Some(series) = self.series.as_mut().filter(|_| !wait.needs_programs) {
            series.follow_ups = series.follow_ups.saturating_add(1);
        }
        let due = if follows_up || wait.needs_programs { Duration::ZERO } else { self.account.begin() };
        Current { looked: now, idle: Duration::ZERO, due, requests: 0, follows_up }
    }
}

fn max_follow_ups(shared: &SharedState) -> u8 {
    account::max_follow_ups(shared.job.spans_nodes())
}

impl Demand {
    /// After a wake-up, even a short wait is timed. If it is no follow-up, it shows that the peer came by itself.
    #[inline]
    pub fn begin_wait(&self, wait: &Wait) {
        #[cold]
        fn slowly(demand: &Demand, wait: &Wait) {
            let mut state = demand.state.borrow_mut();
            state.current = Some(state.begin_wait(wait, Instant::now()));
        }
        if self.is_active.get() {
            slowly(self, wait);
        }
    }

    #[inline]
    pub fn end_wait(&self, shared: &SharedState) {
        #[cold]
        fn slowly(demand: &Demand, shared: &SharedState) {
            let state = &mut *demand.state.borrow_mut();
            if let (Some(_), Some(series)) = (state.current.take(), &mut state.series) {
                series.until = Instant::now() + follow_up_time(shared.job.spans_nodes());
            }
            demand.is_active.set(state.series.is_some());
        }
        if self.is_active.get() {
            slowly(self, shared);
        }
    }

    /// Counts a poll by the program. Those that find nothing, in quick succession, are a wait.
    #[inline]
    pub fn polled(&self, shared: &SharedState, lane: &Lane, worked: bool) {
        let empty = if worked { 0 } else { self.empty_polls.get().wrapping_add(1) };
        if self.empty_polls.replace(empty) >= POLLS_PER_LOOK && worked {
            self.end_wait(shared);
        } else if !worked && empty.is_multiple_of(POLLS_PER_LOOK) && shared.offload == Offload::Auto {
            self.idled(&Blocked { shared, lane, engine: None, wait: &Wait::new("a poll") }, false, false);
        }
    }

    /// Counts the time since the last look, and requests progress if that is due. `is_first` says that something has happened
    /// since that look. A thread that `will_sleep` cannot look again, so it makes its first request now.
    pub fn idled(&self, blocked: &Blocked<'_>, is_first: bool, will_sleep: bool) {
        let (state, now) = (&mut *self.state.borrow_mut(), Instant::now());
        let follow_up = follow_up_time(blocked.shared.job.spans_nodes());
        self.is_active.set(true);
        if state.current.is_none() {
            state.current = Some(state.begin_wait(blocked.wait, now));
        }
        let State { account, series, recent, current: Some(current) } = state else { return };
        let gap = now - std::mem::replace(&mut current.looked, now);
        if is_first && std::mem::take(&mut current.requests) > 0 {
            current.due = current.idle + follow_up;
        } else if !is_first && gap <= LONGEST_GAP {
            current.idle += gap;
            account.idled(gap);
        }
        if blocked.wait.needs_programs || (current.follows_up && current.idle < follow_up && !will_sleep) {
            return;
        }
        let most = max_follow_ups(blocked.shared);
        if std::mem::take(&mut current.follows_up) {
            // The co-processor has left in the middle of a series.
            let endless = series.take_if(|series| series.follow_ups > most);
            let pause = endless.map_or(Duration::ZERO, |series| pause_after(now - series.began));
            current.due = current.idle + account.begin().max(pause);
        }
        if current.idle >= current.due || (will_sleep && current.requests < 2) {
            let so_far = series.as_ref().map_or(0, |series| series.follow_ups);
            let expected = if so_far > 0 { most } else { recent.iter().copied().fold(0, u8::max).min(most) };
            // The first request goes to the peer that the wait names, and later ones to any that may be in the way.
            let named = blocked.wait.peer.filter(|_| current.requests == 0);
            if blocked.request_progress(named, expected.saturating_sub(so_far)) {
                account.woke(now);
                series.get_or_insert(Series { began: now, until: now, follow_ups: 0 });
            }
            current.requests += 1;
            current.due = current.idle + 2 * follow_up * 2u32.pow(current.requests.min(20));
        }
    }

    /// For a long transfer that has just begun. If the last wait had to wake a peer, the wait for this one probably will too,
    /// and the two ends can copy at the same time if that is done now.
    #[cold]
    pub fn anticipate(&self, blocked: &Blocked<'_>) {
        if self.state.borrow().account.has_woken() {
            blocked.shared.job.transmit();
            blocked.request_progress(blocked.wait.peer, 0);
        }
    }
}

impl Blocked<'_> {
    /// Wakes the co-processor of `only`, or of every rank that may be in the way. True if it woke any.
    fn request_progress(&self, only: Option<usize>, follow_ups: u8) -> bool {
        let Self { shared, lane, engine, wait } = *self;
        let (job, request) = (&shared.job, ProgressRequest { hops: HOPS, follow_ups });
        let (free_engine, threads) =
            (engine.is_none().then(|| shared.try_engine_for(lane)).flatten(), try_lock(&shared.threads.lane));
        let engine = engine.or(free_engine.as_deref());
        let is_in_the_way = |peer: usize| {
            lane.has_unread(peer)
                || engine.is_some_and(|engine| engine.outbox().has_unread(peer))
                || threads.as_ref().is_some_and(|threads| threads.has_unread(peer))
                || job.shm.has_backlog(peer).load(Relaxed)
        };
        let near = match &only {
            Some(peer) if job.is_near(*peer) => std::slice::from_ref(peer),
            Some(_) => &[],
            None => job.shm.node().members(),
        };
        // The rank's own thread runs the step itself, but its other threads do not.
        let is_helper = wait.role == Role::Helper;
        let others = near.iter().copied().filter(|&peer| is_helper || peer != job.rank);
        let mut woke = wake_absent(shared, others.filter(|&peer| is_in_the_way(peer)), request);
        if let Some(network) = job.node_network() {
            woke |= is_helper && wake_absent(shared, [job.rank].into_iter(), request);
            let far = wait.peer.filter(|&peer| peer < job.ranks && !job.is_near(peer));
            woke |= match far {
                Some(peer) => network.request_progress(Some(peer), request),
                None => only.is_none() && network.request_progress(None, request),
            };
        }
        woke
    }
}

/// Wakes the co-processors of the ranks that have records of the threads' lane to read, or a backlog to send. With `own`, this
/// rank's is among them.
pub(super) fn request_for_threads(shared: &SharedState, own: bool) {
    let (job, request) = (&shared.job, ProgressRequest { hops: HOPS, follow_ups: max_follow_ups(shared) });
    let lane = try_lock(&shared.threads.lane);
    let is_in_the_way = |&peer: &usize| match peer == job.rank {
        true => own,
        false => {
            lane.as_ref().is_none_or(|lane| lane.has_unread(peer)) || job.shm.has_backlog(peer).load(Relaxed)
        }
    };
    let peers =
        SmallVec::<[usize; 16]>::from_iter(job.shm.node().members().iter().copied().filter(is_in_the_way));
    drop(lane);
    wake_absent(shared, peers.into_iter(), request);
    job.node_network().map(|network| network.request_progress(None, request));
}

/// For a co-processor that has served a request: the peer that made it may be waiting for what the handlers have forwarded.
pub fn pass_on(shared: &SharedState, request: ProgressRequest) {
    let Some(mut engine) = shared.try_engine() else { return };
    match (engine.forwarded_by_coprocessor.take(), shared.job.node_network()) {
        (Some(peer), Some(network)) if peer < shared.job.ranks && !shared.job.is_near(peer) => {
            network.request_progress(Some(peer), request);
        }
        (Some(peer), _) if shared.job.is_near(peer) && engine.outbox().has_unread(peer) => {
            wake_absent(shared, [peer].into_iter(), request);
        }
        _ => {}
    }
}

/// Wakes the co-processors of those `peers` on this host whose own threads are not waiting. True if there were any.
fn wake_absent(shared: &SharedState, peers: impl Iterator<Item = usize>, request: ProgressRequest) -> bool {
    let shm = &shared.job.shm;
    let absent = peers.filter(|&peer| !Presence(shm.presence(peer)).is_waiting());
    absent.map(|peer| shm.request_progress(peer, request)).count() > 0
}
