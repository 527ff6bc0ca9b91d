//! Every member has a block for every other.

use super::ring::distances;
use super::{Blocks, Group};

/// The peers that `scattered` deals with at a time.
pub const SCATTERED_BATCH: usize = 32;

pub fn direct(group: &mut Group<'_>, mut from: Blocks<'_>, into: Blocks<'_>, batch: usize) {
    let (me, size) = (group.me, group.size);
    if from.whole.space == into.whole.space {
        let saved = group.scratch(from.whole.len);
        group.copy(std::mem::replace(&mut from.whole, saved), saved);
    }
    group.copy(from.one(me), into.one(me));
    for step in 1..size {
        let (to, source) = ((me + step) % size, (me + size - step) % size);
        group.receive(source, into.one(source), None);
        group.send(to, from.one(to));
        if step % batch == 0 {
            group.wait();
        }
    }
}

/// The block that must go `i` members along takes one hop for each bit of `i`.
pub fn bruck(group: &mut Group<'_>, from: Blocks<'_>, into: Blocks<'_>) {
    let (me, size, block) = (group.me, group.size, from.one(0).len);
    let held = Blocks { whole: group.scratch(from.whole.len), ..from };
    let [going, coming] = [(); 2].map(|()| Blocks { whole: group.scratch(size / 2 * block), ..from });
    group.rotate(from.whole, held.whole, me * block);
    for distance in distances(size) {
        // Each run of blocks that have this bit, with where it lies when they are packed.
        let runs = (distance..size).step_by(2 * distance).map(|first| {
            let (count, packed) = (distance.min(size - first), (first - distance) / 2);
            (held.span(first, first + count), packed, packed + count)
        });
        let count = runs.clone().next_back().map_or(0, |(.., end)| end);
        runs.clone().for_each(|(run, start, end)| group.copy(run, going.span(start, end)));
        group.send((me + distance) % size, going.span(0, count));
        group.take((me + size - distance) % size, coming.span(0, count), None);
        runs.for_each(|(run, start, end)| group.copy(coming.span(start, end), run));
    }
    (0..size).for_each(|hops| group.copy(held.one(hops), into.one((me + size - hops) % size)));
}
