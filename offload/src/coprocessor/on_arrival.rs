//! A co-processor that runs each record when it arrives. It is in one of three states:
//!
//! - **Serving**: it runs the step.
//! - **Dozing**: there was nothing to do, so it sleeps with the doorbell armed. Only here does it sleep with
//!   no time limit.
//! - **Standing by**: its rank runs the step itself. The doorbell is off, so that senders pay nothing, and it looks
//!   again once a tick. A rank that is blocked on this one wakes it sooner.
//!
//! With a network, a doze also ends when a socket is ready, or when the rank queues something for one.

use super::{Policy, Step, Stepper, Thread};
use crate::idle::{Advice, Idler, SECOND_LOOK};
use crate::presence::Watch;
use amlink_nic::{Doorbell, Network, Sleeper};
use std::cell::Cell;
use std::time::{Duration, Instant};

/// How long it stays for the next record of a stream, beside a rank that computes.
const LINGER_US: u64 = 1;
/// How long it stays for the next piece of a transfer.
const LINGER_IN_TRANSFER_US: u64 = 50;

/// A sender rings without a fence, so it can miss the arming while its record is not yet visible. That lasts about
/// one cache miss, so the last look before a sleep comes this long after the arming.
const SETTLE: Duration = Duration::from_nanos(500);
/// Hardware promises no such time, so there is one more look. It comes after the kernel's next tick, because an
/// earlier timer must be set and cancelled in hardware, which costs microseconds on a virtual machine.
const LATE_LOOK: Duration = Duration::from_millis(12);
/// While its rank sends a burst to sockets, it comes back this often by itself, so the rank need not wake it.
const NAP: Duration = Duration::from_micros(100);

/// What it needs of an endpoint that has sockets.
struct Wire<'a> {
    network: &'a Network,
    /// Rung by the rank's own sends.
    bell: Doorbell<'a>,
    /// [`Network::departures`] at the last doze.
    departures: Cell<u64>,
}

impl Wire<'_> {
    /// Arms the bell and returns true, unless the rank has been sending since the last call.
    fn arm_if_quiet(&self) -> bool {
        let departures = self.network.departures();
        let quiet = self.departures.replace(departures) == departures;
        self.bell.prepare(Sleeper::Coprocessor, quiet);
        quiet
    }
}

struct Driver<'a, S> {
    thread: &'a Thread<'a, S>,
    wire: Option<Wire<'a>>,
}

pub fn run<S: Stepper>(thread: &Thread<'_, S>) {
    let bell = thread.fabric.departures(thread.duty.endpoint);
    Driver { thread, wire: thread.network.map(|network| Wire { network, bell, departures: Cell::new(0) }) }
        .run();
}

impl<'a, S: Stepper> Driver<'a, S> {
    fn run(&self) {
        let Thread { stepper, duty, presence, .. } = *self.thread;
        let (mut watch, mut idler) = (Watch::new(presence), None);
        while !self.thread.is_stopped() {
            let aside = duty.policy != Policy::Always && watch.is_attentive();
            let step = if aside { Step::Taken } else { stepper.step() };
            match step {
                Step::Worked | Step::CaughtUp => {}
                Step::Taken => self.stand_by(&mut watch),
                Step::Idle | Step::Expecting => {
                    let idler = idler.get_or_insert_with(|| self.idler(step));
                    match idler.advise() {
                        Advice::Spin => continue,
                        Advice::Yield if duty.alone || presence.is_waiting() => {
                            idler.offer_core(duty.crowded);
                            continue;
                        }
                        Advice::Yield | Advice::Sleep => self.doze(),
                    }
                }
            }
            idler = None;
        }
    }

    fn idler(&self, step: Step) -> Idler {
        let Thread { duty, presence, .. } = self.thread;
        let idler = if duty.alone || presence.is_waiting() {
            Idler::waiting(duty.alone)
        } else {
            Idler::beside_computation(if step == Step::Expecting { LINGER_IN_TRANSFER_US } else { LINGER_US })
        };
        idler.with_turns(self.wire.is_some())
    }

    fn stand_by(&self, watch: &mut Watch<'a>) {
        let Thread { stepper, duty, presence, .. } = *self.thread;
        let before = stepper.work_done();
        if self.thread.sleep_unarmed(if duty.policy == Policy::Always { SECOND_LOOK } else { duty.tick }) {
            // Someone is waiting for the rank, whatever its past polls say.
            *watch = Watch::new(presence);
        } else if stepper.work_done() == before && !presence.is_waiting() {
            self.doze();
        }
    }

    fn doze(&self) {
        let thread = self.thread;
        let ticket = thread.bell.prepare(Sleeper::Coprocessor, true);
        let quiet = self.wire.as_ref().is_none_or(Wire::arm_if_quiet);
        let is_idle =
            || !thread.is_stopped() && matches!(thread.stepper.step(), Step::Idle | Step::Expecting);
        let start = Instant::now();
        while start.elapsed() < SETTLE {
            std::hint::spin_loop();
        }
        let first = if quiet { LATE_LOOK } else { NAP };
        if is_idle() && !thread.sleep(ticket, true, Some(first)) && quiet && is_idle() {
            thread.sleep(ticket, true, None);
        }
        thread.bell.disarm_coprocessor();
        self.wire.iter().for_each(|wire| wire.bell.disarm_coprocessor());
    }
}
