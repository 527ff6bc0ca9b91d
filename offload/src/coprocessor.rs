//! The co-processor thread. Its [`Policy`] decides which of the two loops below it runs.

mod on_arrival;
mod on_demand;

pub use on_demand::follow_up_time;

use crate::presence::Presence;
use crate::scheduler;
use amlink_nic::{Doorbell, Fabric, Network, ProgressRequest, Sleeper, Ticket};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};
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
}

/// What makes a co-processor run the step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// Every record. Its rank never runs the step.
    Always,
    /// A record that arrives while its rank computes. This suits a core that no rank uses.
    OnArrival,
    /// A peer that is blocked on its rank, or the tick.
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
pub struct Duty {
    /// Its endpoint on the fabric.
    pub endpoint: usize,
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
    stop: Arc<AtomicBool>,
    fabric: Arc<Fabric>,
    endpoint: usize,
}

impl Coprocessor {
    /// Starts the thread.
    pub fn start(
        fabric: Arc<Fabric>,
        network: Option<Arc<Network>>,
        duty: Duty,
        stepper: Arc<impl Stepper>,
    ) -> io::Result<Self> {
        let (stop, endpoint) = (Arc::new(AtomicBool::new(false)), duty.endpoint);
        let (flag, shared) = (stop.clone(), fabric.clone());
        let thread = amlink_nic::spawn(format!("amlink-co-{endpoint}"), STACK_BYTES, move || {
            let _pinned = (!duty.cores.is_empty()).then(|| scheduler::pin(&duty.cores));
            // Even a spare core may get one of the program's threads, or another job's.
            scheduler::ask_for_slice(duty.policy.slice());
            let thread = Thread {
                stepper: &*stepper,
                duty: &duty,
                fabric: &shared,
                network: network.as_deref(),
                bell: shared.bell(endpoint),
                presence: Presence(shared.presence(endpoint)),
                stop: &flag,
            };
            match duty.policy {
                Policy::Always | Policy::OnArrival => on_arrival::run(&thread),
                Policy::OnDemand => on_demand::run(&thread),
            }
        })?;
        Ok(Self { thread: Some(thread), stop, fabric, endpoint })
    }
}

impl Drop for Coprocessor {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        self.fabric.bell(self.endpoint).wake(Sleeper::Coprocessor);
        // A step reports its own panics, so the thread's result holds nothing new.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// What either loop works with.
struct Thread<'a, S> {
    stepper: &'a S,
    duty: &'a Duty,
    fabric: &'a Fabric,
    network: Option<&'a Network>,
    bell: Doorbell<'a>,
    presence: Presence<'a>,
    stop: &'a AtomicBool,
}

impl<S> Thread<'_, S> {
    fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    fn sleep(&self, ticket: Ticket, listens: bool, limit: Option<Duration>) -> bool {
        match self.network {
            Some(network) => network.sleep(ticket, listens, limit),
            None => self.bell.sleep(ticket, limit),
        }
    }

    /// Sleeps for a tick, and on for as long as the rank stays in one wait. Records do not end the sleep. True if a wake-up did.
    fn sleep_unarmed(&self, tick: Duration) -> bool {
        self.bell.disarm_coprocessor();
        let ticket = self.bell.prepare(Sleeper::Coprocessor, false);
        let (seen, mut slept) = (self.presence.get(), Duration::ZERO);
        loop {
            let limit = (slept / WAIT_SHARE).min(LONGEST_TICK).max(tick);
            if self.is_stopped() || self.sleep(ticket, false, Some(limit)) {
                return true;
            }
            if self.duty.policy == Policy::Always
                || !self.presence.is_waiting()
                || self.presence.get() != seen
            {
                return false;
            }
            slept += limit;
        }
    }
}
