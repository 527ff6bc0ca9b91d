//! A co-processor that shares its rank's core, and works only when another rank is blocked on this one.
//!
//! It adds no computing power there. Every handler that it runs takes the same time from the rank, with two switches on top.
//! So arriving records never wake it: they wait for the rank's next call, as they do with no co-processor. A blocked peer
//! wakes it, and it stops when that peer has been served. A tick serves a rank that has made no call since the last tick.

use super::{Step, Stepper, Thread};
use amlink_nic::{Futex, ProgressRequest};
use std::time::{Duration, Instant};

/// How long it stays for the next piece of a transfer, beyond the time for a follow-up.
const NEXT_PIECE: Duration = Duration::from_micros(30);

/// How soon after an answer the next request of a series arrives, if there is one.
pub fn follow_up_time(has_network: bool) -> Duration {
    Duration::from_micros(if has_network { 50 } else { 5 })
}

pub fn run<S: Stepper, F: Futex>(thread: &Thread<'_, S, F>) {
    let Thread { endpoint, settings, presence, stepper, .. } = *thread;
    while !thread.is_stopped() {
        let seen = presence.get();
        let woken = thread.sleep_unarmed(settings.tick, false);
        let request = endpoint.take_progress_request();
        if stepper.is_awaited() {
            super::on_arrival::run(thread);
        } else if !presence.is_waiting() && (woken || presence.get() == seen) {
            serve(thread, request.follow_ups);
            if let Some(hops) = request.hops.checked_sub(1) {
                stepper.pass_on(ProgressRequest { hops, follow_ups: 0 });
            }
        }
    }
}

/// Runs the step until nobody needs it, or the rank calls the library. A sender of one-way records needs it only while they
/// arrive faster than they run. After an answer it lingers, for at most this many follow-ups.
fn serve<S: Stepper, F: Futex>(thread: &Thread<'_, S, F>, mut follow_ups: u8) {
    let (seen, follow_up) = (thread.presence.get(), follow_up_time(thread.endpoint.network().is_some()));
    let mut needed: Option<Instant> = None;
    while thread.presence.get() == seen && !thread.is_stopped() {
        let stay = match thread.stepper.step() {
            Step::Worked => {
                if needed.replace(Instant::now()).is_some() {
                    follow_ups = follow_ups.saturating_sub(1);
                }
                continue;
            }
            Step::Expecting => NEXT_PIECE + follow_up,
            Step::Idle | Step::CaughtUp if follow_ups > 0 => follow_up,
            Step::Idle | Step::CaughtUp | Step::Taken => return,
        };
        if needed.is_none_or(|needed| needed.elapsed() >= stay) {
            return;
        }
    }
}
