//! Patterns in which every member sends the same distance along.

use super::{Blocks, Group};
use crate::{BufferRange, Side};

/// 1, 2, 4 and so on, below `size`.
pub fn distances(size: usize) -> impl Iterator<Item = usize> {
    (0..size.next_power_of_two().ilog2()).map(|level| 1 << level)
}

pub fn disseminate(group: &mut Group<'_>, nothing: BufferRange) {
    let (me, size) = (group.me, group.size);
    for distance in distances(size) {
        group.send((me + distance) % size, nothing);
        group.take((me + size - distance) % size, nothing, None);
    }
}

pub fn allgather(group: &mut Group<'_>, blocks: Blocks<'_>) {
    let (me, size) = (group.me, group.size);
    for step in 1..size {
        group.send((me + 1) % size, blocks.one((me + 1 + size - step) % size));
        group.take((me + size - 1) % size, blocks.one((me + size - step) % size), None);
    }
}

/// Gathers into scratch, with this member's block first.
pub fn bruck_allgather(group: &mut Group<'_>, blocks: Blocks<'_>) {
    let (me, size, len) = (group.me, group.size, blocks.whole.len);
    let turned = group.scratch(len);
    let first = |count: usize| {
        blocks.span(me, size.min(me + count)).len + blocks.span(0, (me + count).saturating_sub(size)).len
    };
    group.copy(blocks.one(me), turned.part(0, first(1)));
    for distance in distances(size) {
        let count = distance.min(size - distance);
        group.send((me + size - distance) % size, turned.part(0, first(count)));
        group.take((me + distance) % size, turned.part(first(distance), first(distance + count)), None);
    }
    group.rotate(turned, blocks.whole, first(size - me));
}

/// If it is not `inclusive`, member 0's output is left as it is.
pub fn scan(group: &mut Group<'_>, input: BufferRange, output: BufferRange, inclusive: bool) {
    let (me, size) = (group.me, group.size);
    let (sum, theirs) = (if inclusive { output } else { group.scratch(input.len) }, group.scratch(input.len));
    group.copy(input, sum);
    for distance in distances(size) {
        if me + distance < size {
            group.send(me + distance, sum);
        }
        if me >= distance && inclusive && me + distance >= size {
            group.take(me - distance, sum, Some(Side::Left));
        } else if me >= distance {
            group.take(me - distance, theirs, None);
            if inclusive || me + 2 * distance < size {
                group.combine(theirs, sum, Some(Side::Left));
            }
            if !inclusive {
                group.combine(theirs, output, (distance > 1).then_some(Side::Left));
            }
        }
        group.wait();
    }
}
