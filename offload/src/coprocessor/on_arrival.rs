//! A co-processor that runs each record when it arrives. It is in one of three states:
//!
//! - **Serving**: it runs the step.
//! - **Armed**: there was nothing to do, so it sleeps with the doorbell armed. Only here does it sleep with
//!   no time limit.
//! - **Standing by**: its rank runs the step itself. The doorbell is off, so that senders pay nothing, and it looks
//!   again once a tick. A rank that is blocked on this one wakes it sooner.
//!
//! With a network, an armed sleep also ends when something arrives on it, or when the rank queues something for it.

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
    /// The network's count of transmissions at the last armed sleep.
    transmissions: Cell<u64>,
}

/// How the thread idles after a step that found nothing, until it goes to sleep.
pub fn idler<S, F>(Thread { settings, presence, endpoint, .. }: &Thread<'_, S, F>, step: Step) -> Idler {
    let idler = if settings.alone || presence.is_waiting() {
        Idler::waiting(settings.alone)
    } else {
        Idler::beside_computation(if step == Step::Expecting { LINGER_IN_TRANSFER_US } else { LINGER_US })
    };
    idler.with_system_calls(endpoint.network().is_some())
}

/// Under [`Policy::OnDemand`], it returns as soon as no reply is awaited.
pub fn run<S: Stepper, F: Futex>(thread: &Thread<'_, S, F>) {
    Driver { thread, transmissions: Cell::new(0) }.run();
}

impl<'a, S: Stepper, F: Futex> Driver<'a, S, F> {
    fn run(&self) {
        let Thread { stepper, settings, presence, .. } = *self.thread;
        let (mut watch, mut idler) = (Watch::new(presence), None);
        while !self.thread.is_stopped() && (settings.policy != Policy::OnDemand || stepper.is_awaited()) {
            let rank_polls = settings.policy != Policy::Always && watch.is_polling();
            let step = if rank_polls { Step::Taken } else { stepper.step() };
            match step {
                Step::Worked | Step::CaughtUp => {}
                Step::Taken => self.stand_by(&mut watch),
                Step::Idle | Step::Expecting => {
                    stepper.request_replies(false);
                    let idler = idler.get_or_insert_with(|| (self.thread.idler)(self.thread, step));
                    match idler.advise() {
                        Advice::Spin => continue,
                        Advice::Yield if settings.alone || presence.is_waiting() => {
                            idler.offer_core(settings.crowded);
                            continue;
                        }
                        Advice::Yield | Advice::Sleep => self.sleep_armed(),
                    }
                }
            }
            idler = None;
        }
    }

    fn stand_by(&self, watch: &mut Watch<'a>) {
        let Thread { stepper, settings, presence, .. } = *self.thread;
        let before = stepper.work_done();
        let tick = if settings.policy == Policy::Always { SECOND_LOOK } else { settings.tick };
        if self.thread.sleep_unarmed(tick, true) {
            // Someone is waiting for the rank, whatever its past polls say.
            *watch = Watch::new(presence);
        } else if stepper.work_done() == before && !presence.is_waiting() {
            self.sleep_armed();
        }
    }

    fn sleep_armed(&self) {
        let thread = self.thread;
        let key = thread.bell.prepare(Sleeper::Coprocessor, true);
        // The rank's own sends to a network ring this bell. It stays unarmed while the rank is sending.
        let transmit_bell = thread.endpoint.shm().transmit_bell(thread.endpoint.id()).bell();
        let quiet = thread.endpoint.network().is_none_or(|network| {
            let quiet = self.transmissions.replace(network.transmissions()) == self.transmissions.get();
            transmit_bell.prepare(Sleeper::Coprocessor, quiet);
            quiet
        });
        let is_idle =
            || !thread.is_stopped() && matches!(thread.stepper.step(), Step::Idle | Step::Expecting);
        let start = Instant::now();
        while start.elapsed() < SETTLE {
            std::hint::spin_loop();
        }
        thread.stepper.request_replies(true);
        // A request for replies can be lost, so it must be repeated.
        let is_brief = thread.stepper.is_awaited() || thread.settings.policy == Policy::OnDemand;
        let first = if !quiet {
            NAP
        } else if is_brief {
            SECOND_LOOK
        } else {
            LATE_LOOK
        };
        if is_idle() && !(thread.sleep)(key, true, Some(first)) && quiet && !is_brief && is_idle() {
            (thread.sleep)(key, true, None);
        }
        thread.bell.disarm(Sleeper::Coprocessor);
        transmit_bell.disarm(Sleeper::Coprocessor);
    }
}
