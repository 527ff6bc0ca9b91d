//! Patterns on a hypercube.
//!
//! When the size is no power of two, the first members pair up and the second of each pair sits out. Neighbours
//! combine first, with the lower on the left, so the order of the members is kept and all get the same bits.

use super::{Blocks, Group};
use crate::{BufferRange, Side};

#[derive(Clone, Copy)]
struct Cube {
    corners: usize,
    pairs: usize,
    /// This member's corner, or that of its partner if it sits out.
    mine: usize,
}

impl Cube {
    fn of(group: &Group<'_>) -> Self {
        let corners = 1 << group.size.ilog2();
        let cube = Self { corners, pairs: group.size - corners, mine: 0 };
        Self { mine: cube.corner(group.me), ..cube }
    }

    fn corner(self, member: usize) -> usize {
        member - (member / 2 + member % 2).min(self.pairs)
    }

    /// The member at a corner. It also stands for any member before the next corner's.
    fn member(self, corner: usize) -> usize {
        corner + corner.min(self.pairs)
    }

    fn masks(self) -> impl DoubleEndedIterator<Item = usize> {
        (0..self.corners.ilog2()).map(|level| 1 << level)
    }

    /// The member across `mask`, and which operand it holds.
    fn across(self, mask: usize) -> (usize, Option<Side>) {
        (self.member(self.mine ^ mask), Some(if self.mine & mask == 0 { Side::Right } else { Side::Left }))
    }

    /// The blocks of the `mask` corners that agree with `corner` in all higher bits.
    fn face(self, blocks: Blocks<'_>, corner: usize, mask: usize) -> BufferRange {
        let first = corner & !(mask - 1);
        blocks.span(self.member(first), self.member(first + mask))
    }
}

/// Runs `inner` on the cube. Before it, one who sits out hands over `before`; after it, it gets `after`, if any.
/// Both take that member's number.
fn folded(
    group: &mut Group<'_>,
    (before, side): (impl Fn(usize) -> BufferRange, Option<Side>),
    after: impl Fn(usize) -> Option<BufferRange>,
    inner: impl FnOnce(&mut Group<'_>, Cube),
) {
    let (cube, me) = (Cube::of(group), group.me);
    if me >= 2 * cube.pairs {
        inner(group, cube);
    } else if me % 2 == 1 {
        group.give(me - 1, before(me));
        after(me).inspect(|&place| group.take(me - 1, place, None));
    } else {
        group.take(me + 1, before(me + 1), side);
        inner(group, cube);
        after(me + 1).inspect(|&place| group.give(me + 1, place));
    }
}

pub fn allgather(group: &mut Group<'_>, blocks: Blocks<'_>) {
    folded(
        group,
        (|member| blocks.one(member), None),
        |_| Some(blocks.whole),
        |group, cube| {
            for mask in cube.masks() {
                group.send(cube.across(mask).0, cube.face(blocks, cube.mine, mask));
                group.take(cube.across(mask).0, cube.face(blocks, cube.mine ^ mask, mask), None);
            }
        },
    );
}

pub fn allreduce(group: &mut Group<'_>, sum: BufferRange) {
    folded(
        group,
        (|_| sum, Some(Side::Right)),
        |_| Some(sum),
        |group, cube| {
            let theirs = group.scratch(sum.len);
            for (peer, side) in cube.masks().map(|mask| cube.across(mask)) {
                group.send(peer, sum);
                group.take(peer, theirs, None);
                group.combine(theirs, sum, side);
            }
        },
    );
}

/// A reduce-scatter that starts with the farthest peer, so its operation must commute.
pub fn halve(group: &mut Group<'_>, sums: Blocks<'_>) {
    folded(
        group,
        (|_| sums.whole, Some(Side::Right)),
        |member| Some(sums.one(member)),
        |group, cube| {
            for mask in cube.masks().rev() {
                let (peer, side) = cube.across(mask);
                group.send(peer, cube.face(sums, cube.mine ^ mask, mask));
                group.take(peer, cube.face(sums, cube.mine, mask), side);
            }
        },
    );
}

/// A reduce-scatter, and then a gather to `root` or to all.
pub fn rabenseifner(group: &mut Group<'_>, sum: BufferRange, root: Option<usize>) {
    let wanted = |member| root.is_none_or(|root| root == member).then_some(sum);
    folded(group, (|_| sum, Some(Side::Right)), wanted, |group, cube| {
        split(group, cube, sum, 1, root.map(|root| cube.corner(root)));
    });
}

/// Reduces `part` across `mask` and all higher ones. Returns whether this corner then holds it.
fn split(group: &mut Group<'_>, cube: Cube, part: BufferRange, mask: usize, goal: Option<usize>) -> bool {
    if mask == cube.corners {
        return true;
    }
    let (low, high, (peer, side)) =
        (part.part(0, part.len / 2), part.part(part.len / 2, part.len), cube.across(mask));
    let (kept, given) = if cube.mine & mask == 0 { (low, high) } else { (high, low) };
    group.send(peer, given);
    group.take(peer, kept, side);
    if !split(group, cube, kept, 2 * mask, goal) {
        return false;
    }
    let nearer = goal.map(|goal| (goal ^ cube.mine) & mask == 0);
    if nearer != Some(true) {
        group.send(peer, kept);
    }
    if nearer != Some(false) {
        group.receive(peer, given, None);
    }
    group.wait();
    nearer != Some(false)
}
