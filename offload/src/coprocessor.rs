//! The co-processor thread. Its [`Policy`] decides which of the two loops below it runs.

mod on_arrival;
mod on_demand;
#[cfg(test)]
mod tests;

pub use on_demand::follow_up_time;

use crate::idle::{Idler, SECOND_LOOK};
use crate::presence::Presence;
use crate::scheduler;
use amlink_nic::{Bell, Endpoint, Futex, ProgressRequest, Sleeper, WaitKey};
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::thread::JoinHandle;
use std::time::Duration;

/// The stack of every thread that runs handlers: what a process's main thread usually gets.
pub const STACK_BYTES: usize = 8 << 20;
/// While its rank stays in one wait, each tick adds this share of the time so far, up to the longest.
const WAIT_SHARE: u32 = 4;
const LONGEST_TICK: Duration = Duration::from_millis(100);

/// The result of one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// It did some work.
    Worked,
    /// It ran the last few records of a one-way stream. Only [`Stepper::step`] tells this from other work.
    CaughtUp,
    /// There was nothing to do.
    Idle,
    /// There was nothing to do, but a transfer is under way.
    Expecting,
    /// Another thread is running the step.
    Taken,
}

/// What a co-processor drives.
pub trait Stepper: Send + Sync + 'static {
    /// Does a bounded piece of work.
    fn step(&self) -> Step;
    /// A number that changes whenever any thread's step does work.
    fn work_done(&self) -> u64;
    /// Wakes the co-processor of the rank that its steps last forwarded to.
    fn pass_on(&self, request: ProgressRequest);
    /// Whether threads that never run the step await replies. If this becomes true, the co-processor is woken after a fence.
    fn is_awaited(&self) -> bool;
    /// Does for those threads what a blocked thread does for itself: sends what they have queued, and wakes the co-processors of
    /// the ranks that must answer. Unless the caller `will_sleep`, it does so only for new calls.
    fn request_replies(&self, will_sleep: bool);
}

/// What makes a co-processor run the step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// Every record. Its rank never runs the step.
    Always,
    /// A record that arrives while its rank computes. This suits a core that no rank uses.
    OnArrival,
    /// A peer that is blocked on its rank, or the tick. While its rank's other threads await replies, any record does.
    OnDemand,
}

impl Policy {
    /// The scheduler's time slice to ask for on a shared core. The shortest that Linux allows preempts the rank soonest, but
    /// a thread that runs every record needs one that is long enough to take in a mebibyte.
    fn slice(self) -> Duration {
        Duration::from_micros(if self == Self::OnDemand { 100 } else { 300 })
    }
}

/// When and where a co-processor works.
#[derive(Clone, Debug)]
pub struct CoprocessorSettings {
    /// The cores to keep to. If there are none, it stays where its parent thread may run.
    pub cores: Vec<usize>,
    /// Whether nothing competes for its core.
    pub alone: bool,
    /// Whether its rank shares cores with others.
    pub crowded: bool,
    /// What makes it work.
    pub policy: Policy,
    /// How often it looks at its rank, while records do not wake it.
    pub tick: Duration,
}

/// A running co-processor. Dropping it stops the thread and waits for it.
pub struct Coprocessor {
    thread: Option<JoinHandle<()>>,
    stop: Arc<AtomicU32>,
    endpoint: Arc<Endpoint>,
}

impl Coprocessor {
    /// Starts the thread.
    pub fn start(
        endpoint: &Arc<Endpoint>,
        settings: CoprocessorSettings,
        stepper: Arc<impl Stepper>,
    ) -> io::Result<Self> {
        let (stop, name) = (Arc::<AtomicU32>::default(), format!("amlink-co-{}", endpoint.id()));
        let (flag, own) = (stop.clone(), endpoint.clone());
        let thread = amlink_nic::spawn(name, STACK_BYTES, move || {
            let _pinned = (!settings.cores.is_empty()).then(|| scheduler::pin(&settings.cores));
            // Even a spare core may get one of the program's threads, or another job's.
            scheduler::ask_for_slice(settings.policy.slice());
            let thread = Thread {
                stepper: &*stepper,
                settings: &settings,
                endpoint: &own,
                bell: own.bell().bell(),
                sleep: &|key, listens, limit| own.sleep(key, listens, limit),
                idler: on_arrival::idler,
                presence: Presence(own.presence()),
                stop: &*flag,
            };
            thread.run();
        })?;
        Ok(Self { thread: Some(thread), stop, endpoint: endpoint.clone() })
    }
}

impl Drop for Coprocessor {
    fn drop(&mut self) {
        request_stop(&*self.stop, || self.endpoint.bell().wake(Sleeper::Coprocessor));
        // A step reports its own panics, so the thread's result holds nothing new.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// The thread prepares its bell, which fences, and then reads the flag. So it sees the flag, or `wake` sees its bell.
fn request_stop<F: Futex>(stop: &F, wake: impl FnOnce()) {
    stop.set_bits(1);
    F::fence();
    wake();
}

/// What either loop works with. Under loom, `F` is a model of a futex, and neither sleeping nor idling goes by the clock.
struct Thread<'a, S, F> {
    stepper: &'a S,
    settings: &'a CoprocessorSettings,
    endpoint: &'a Endpoint,
    bell: &'a Bell<F>,
    /// As [`Endpoint::sleep`].
    sleep: &'a dyn Fn(WaitKey, bool, Option<Duration>) -> bool,
    idler: fn(&Thread<'_, S, F>, Step) -> Idler,
    presence: Presence<'a>,
    stop: &'a F,
}

impl<S: Stepper, F: Futex> Thread<'_, S, F> {
    fn run(&self) {
        match self.settings.policy {
            Policy::Always | Policy::OnArrival => on_arrival::run(self),
            Policy::OnDemand => on_demand::run(self),
        }
    }

    fn is_stopped(&self) -> bool {
        self.stop.get() != 0
    }

    /// Sleeps for a tick, and on for as long as the rank stays in one wait. Records do not end the sleep. True if a wake-up did.
    ///
    /// While replies are awaited, the thread that `was_awaited` already sleeps only briefly, and any other not at all.
    fn sleep_unarmed(&self, tick: Duration, was_awaited: bool) -> bool {
        self.bell.disarm(Sleeper::Coprocessor);
        let key = self.bell.prepare(Sleeper::Coprocessor, false);
        self.stepper.request_replies(true);
        if self.stepper.is_awaited() {
            return !was_awaited || self.is_stopped() || (self.sleep)(key, false, Some(SECOND_LOOK));
        }
        let (seen, mut slept) = (self.presence.get(), Duration::ZERO);
        loop {
            let limit = (slept / WAIT_SHARE).min(LONGEST_TICK).max(tick);
            if self.is_stopped() || (self.sleep)(key, false, Some(limit)) {
                return true;
            }
            if self.settings.policy == Policy::Always
                || !self.presence.is_waiting()
                || self.presence.get() != seen
            {
                return false;
            }
            slept += limit;
        }
    }
}
