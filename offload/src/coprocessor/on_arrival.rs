//! A co-processor that runs each record when it arrives. It is in one of three states:
//!
//! - **Serving**: it runs the step.
//! - **Dozing**: there was nothing to do, so it sleeps with the doorbell armed. Only here does it sleep with
//!   no time limit.
//! - **Standing by**: its rank runs the step itself. The doorbell is off, so that senders pay nothing, and it looks
//!   again once a tick. A rank that is blocked on this one wakes it sooner.
//!
//! With a network, a doze also ends when something arrives on it, or when the rank queues something for it.

use super::{Policy, Step, Stepper, Thread};
use crate::idle::{Advice, Idler, SECOND_LOOK};
use crate::presence::Watch;
use amlink_nic::{Futex, Sleeper};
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
/// While its rank sends a burst to the network, it comes back this often by itself, so the rank need not wake it.
const NAP: Duration = Duration::from_micros(100);

struct Driver<'a, S, F> {
    thread: &'a Thread<'a, S, F>,
    /// The network's count of departures at the last doze.
    departures: Cell<u64>,
}

pub fn run<S: Stepper, F: Futex>(thread: &Thread<'_, S, F>) {
    Driver { thread, departures: Cell::new(0) }.run();
}

impl<'a, S: Stepper, F: Futex> Driver<'a, S, F> {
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
        idler.with_turns(self.thread.endpoint.network().is_some())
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
        // The rank's own sends to a network ring this bell. It stays unarmed while the rank is sending.
        let departures = thread.endpoint.fabric().departures(thread.endpoint.id()).bell();
        let quiet = thread.endpoint.network().is_none_or(|network| {
            let quiet = self.departures.replace(network.departures()) == self.departures.get();
            departures.prepare(Sleeper::Coprocessor, quiet);
            quiet
        });
        let is_idle =
            || !thread.is_stopped() && matches!(thread.stepper.step(), Step::Idle | Step::Expecting);
        let start = Instant::now();
        while start.elapsed() < SETTLE {
            std::hint::spin_loop();
        }
        let first = if quiet { LATE_LOOK } else { NAP };
        if is_idle() && !(thread.sleep)(ticket, true, Some(first)) && quiet && is_idle() {
            (thread.sleep)(ticket, true, None);
        }
        thread.bell.disarm(Sleeper::Coprocessor);
        departures.disarm(Sleeper::Coprocessor);
    }
}
