//! The co-processor's real loops, under loom. A lost wake-up shows as a deadlock.

#[path = "../../../nic/src/model.rs"]
mod model;

use super::*;
use amlink_nic::{Geometry, MIN_RING_BYTES, Node, NodeSegment};
use loom::sync::atomic::AtomicBool;
use loom::sync::atomic::Ordering::{Acquire, Release};
use loom::sync::{Condvar, Mutex};
use model::ModelFutex;
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

/// A rank with room for one record.
#[derive(Default)]
struct Rank {
    bell: Bell<ModelFutex>,
    stop: ModelFutex,
    has_record: AtomicBool,
    has_run_it: Mutex<bool>,
    ran: Condvar,
    /// The number of further steps that find the engine taken by the rank's own thread.
    taken_steps: AtomicU32,
}

impl Stepper for Rank {
    fn step(&self) -> Step {
        if self.taken_steps.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok() {
            return Step::Taken;
        }
        if !self.has_record.load(Acquire) || std::mem::replace(&mut *self.has_run_it.lock().unwrap(), true) {
            return Step::Idle;
        }
        self.ran.notify_one();
        Step::Worked
    }

    fn work_done(&self) -> u64 {
        0
    }

    fn pass_on(&self, _: ProgressRequest) {}

    fn is_awaited(&self) -> bool {
        false
    }

    fn request_replies(&self, _: bool) {}
}

impl Rank {
    fn send(&self) {
        self.has_record.store(true, Release);
        ModelFutex::fence();
        if self.bell.is_armed() {
            self.bell.wake_armed(|_| ());
        }
    }

    fn wait_for_handler(&self) {
        let mut has_run_it = self.has_run_it.lock().unwrap();
        while !*has_run_it {
            has_run_it = self.ran.wait(has_run_it).unwrap();
        }
    }
}

/// Runs `peer` beside a co-processor, and then stops the co-processor. Its first `timeouts` timed sleeps run out, and every
/// other sleep lasts until a wake-up.
fn check(policy: Policy, taken_steps: u32, timeouts: u32, peer: fn(&Rank)) {
    let geometry = Geometry { endpoints: 1, ring_bytes: MIN_RING_BYTES };
    let endpoint =
        Endpoint::new(&NodeSegment::create(geometry, Node::new(vec![0], 1, [0, 1], 0)).unwrap(), 0);
    model::check(2, move || {
        let rank = Arc::new(Rank { taken_steps: taken_steps.into(), ..Rank::default() });
        let (own, endpoint) = (rank.clone(), endpoint.clone());
        let coprocessor = loom::thread::spawn(move || {
            let (tick, timeouts) = (Duration::from_millis(4), Cell::new(timeouts));
            let sleep = |key, _, limit: Option<Duration>| {
                let runs_out = limit.is_some() && timeouts.replace(timeouts.get().saturating_sub(1)) > 0;
                !runs_out && own.bell.sleep(key, limit)
            };
            Thread {
                stepper: &*own,
                settings: &CoprocessorSettings { cores: vec![], alone: false, crowded: false, policy, tick },
                endpoint: &endpoint,
                bell: &own.bell,
                sleep: &sleep,
                idler: |_, _| Idler::beside_computation(0),
                presence: Presence(&AtomicU32::new(0)),
                stop: &own.stop,
            }
            .run();
        });
        peer(&rank);
        request_stop(&rank.stop, || rank.bell.wake(Sleeper::Coprocessor, |_| ()));
        coprocessor.join().unwrap();
    });
}

fn send_and_wait(rank: &Rank) {
    rank.send();
    rank.wait_for_handler();
}

#[test]
fn under_loom_a_record_is_run_whether_the_coprocessor_is_serving_or_armed() {
    for timeouts in 0..2 {
        check(Policy::Always, 0, timeouts, send_and_wait);
    }
}

#[test]
fn under_loom_a_record_that_arrives_while_it_stands_by_is_run_after_one_tick() {
    check(Policy::OnArrival, 1, 1, send_and_wait);
}

#[test]
fn under_loom_a_blocked_peer_that_repeats_its_request_is_served() {
    check(Policy::OnDemand, 0, 0, |rank| {
        rank.send();
        while !*rank.has_run_it.lock().unwrap() {
            ModelFutex::fence();
            rank.bell.wake(Sleeper::Coprocessor, |_| ());
            loom::thread::yield_now();
        }
    });
}

#[test]
fn under_loom_a_coprocessor_stops_in_every_state() {
    for (policy, taken_steps) in [(Policy::Always, 0), (Policy::OnArrival, 1), (Policy::OnDemand, 0)] {
        for timeouts in 0..2 {
            check(policy, taken_steps, timeouts, |_| ());
        }
    }
}
