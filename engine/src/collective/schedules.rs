//! The schedules of a rank's recent collectives. Programs repeat a few calls, and building a schedule costs more than running a
//! short one.

use std::hash::BuildHasher;

use amlink_collective::{Counts, Schedule, Step};
use rustc_hash::FxBuildHasher;

use super::protocol::Start;

/// A schedule has one place among these, by its hash.
const PLACES: usize = 64;

/// All that a schedule follows from, apart from uneven counts. The signature tells the operation.
#[derive(Clone, Copy, Default, PartialEq)]
struct Shape {
    team: u64,
    signature: u64,
    ranks: usize,
    each: usize,
    element_bytes: usize,
    algorithm: u8,
    collective: u8,
    root: usize,
    in_place: bool,
}

#[derive(Default)]
struct Kept {
    shape: Shape,
    offsets: [Vec<usize>; 2],
    schedule: Schedule,
}

#[derive(Default)]
pub struct Schedules(Vec<Kept>);

impl Schedules {
    /// The schedule of a call, with its peers numbered as the job numbers them.
    #[inline(always)]
    pub fn get(&mut self, start: &Start<'_>) -> &Schedule {
        let call = start.call;
        let (each, sends) = match call.counts {
            Counts::Each(each) => (each, &[][..]),
            Counts::Offsets(offsets) => (0, offsets),
        };
        let receives = if let Some(Counts::Offsets(offsets)) = call.receives { offsets } else { &[] };
        let shape = Shape {
            team: start.key.team,
            signature: start.signature.0,
            ranks: call.ranks,
            each,
            element_bytes: call.element_bytes,
            algorithm: start.algorithm as u8,
            collective: call.collective as u8,
            root: call.root,
            in_place: call.in_place,
        };
        if self.0.is_empty() {
            self.0.resize_with(PLACES, Kept::default);
        }
        let kept = &mut self.0[FxBuildHasher.hash_one((shape.team, shape.signature)) as usize % PLACES];
        let is_same = |kept: &[usize], given: &[usize]| kept.len() == given.len() && kept.iter().eq(given);
        if !(kept.shape == shape && is_same(&kept.offsets[0], sends) && is_same(&kept.offsets[1], receives)) {
            kept.replace(shape, [sends, receives], start);
        }
        &kept.schedule
    }
}

impl Kept {
    #[inline(never)]
    fn replace(&mut self, shape: Shape, offsets: [&[usize]; 2], start: &Start<'_>) {
        self.shape = shape;
        self.offsets.iter_mut().zip(offsets).for_each(|(kept, given)| given.clone_into(kept));
        self.schedule.build(start.call, start.algorithm, start.me);
        adapt(&mut self.schedule, start);
    }
}

/// Fits a schedule among a team's members to the job and to the operation.
pub fn adapt(schedule: &mut Schedule, start: &Start<'_>) {
    if start.deferred {
        schedule.combine_after_waits();
    }
    for step in &mut schedule.steps {
        if let Step::Send { peer, .. } | Step::Receive { peer, .. } = step {
            *peer = start.members.at(*peer);
        }
    }
}
