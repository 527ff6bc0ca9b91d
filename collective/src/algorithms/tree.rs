//! Patterns with a root: binomial trees, and the root's own sends and receives.

use super::{Blocks, Group};
use crate::{BufferRange, Side};

/// A member's place in the binomial tree whose root is member 0.
struct Node {
    parent: Option<usize>,
    /// Its subtree is the members from itself up to this one.
    end: usize,
    me: usize,
}

impl Node {
    fn of(group: &Group<'_>) -> Self {
        let (me, size) = (group.me, group.size);
        let span = if me == 0 { size } else { 1 << me.trailing_zeros() };
        Self { parent: me.checked_sub(span), end: size.min(me + span), me }
    }

    /// Each child and the end of its subtree, nearest first.
    fn children(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        let Self { me, end, .. } = *self;
        (0..(end - me).next_power_of_two().ilog2())
            .map(move |level| (me + (1 << level), end.min(me + (2 << level))))
    }
}

pub fn broadcast(group: &mut Group<'_>, data: BufferRange) {
    let node = Node::of(group);
    node.parent.inspect(|&parent| group.take(parent, data, None));
    node.children().rev().for_each(|(child, _)| group.send(child, data));
    group.wait();
}

/// From member 0. Each member ends with its subtree's blocks.
pub fn scatter(group: &mut Group<'_>, blocks: Blocks<'_>) {
    let node = Node::of(group);
    node.parent.inspect(|&parent| group.take(parent, blocks.span(node.me, node.end), None));
    node.children().rev().for_each(|(child, end)| group.send(child, blocks.span(child, end)));
    group.wait();
}

/// Where a member keeps its subtree's blocks, which all have the length of `own`.
fn subtree<'a>(group: &mut Group<'_>, root: usize, all: Blocks<'a>, own: BufferRange) -> Blocks<'a> {
    let node = Node::of(&group.from(root));
    let whole = match node.end - node.me {
        _ if root == 0 && node.me == 0 => all.whole,
        1 => own,
        members => group.scratch(members * own.len),
    };
    Blocks { whole, first: node.me, ..all }
}

pub fn scatter_from_root(group: &mut Group<'_>, root: usize, all: Blocks<'_>, own: BufferRange) {
    let held = subtree(group, root, all, own);
    if group.me == root {
        group.rotate(all.whole, held.whole, root * own.len);
    }
    scatter(&mut group.from(root), held);
    group.copy(held.one(held.first), own);
}

pub fn gather_to_root(group: &mut Group<'_>, root: usize, own: BufferRange, all: Blocks<'_>) {
    let held = subtree(group, root, all, own);
    let group = &mut group.from(root);
    let node = Node::of(group);
    group.copy(own, held.one(node.me));
    node.children().for_each(|(child, end)| group.receive(child, held.span(child, end), None));
    group.wait();
    match node.parent {
        Some(parent) => group.give(parent, held.whole),
        None => group.rotate(held.whole, all.whole, (group.size - root) % group.size * own.len),
    }
}

pub fn scatter_directly(group: &mut Group<'_>, root: usize, all: Blocks<'_>, own: BufferRange) {
    if group.me != root {
        return group.take(root, own, None);
    }
    (0..group.size)
        .filter(|&member| member != root)
        .for_each(|member| group.send(member, all.one(all.first + member)));
    group.copy(all.one(all.first + root), own);
    group.wait();
}

pub fn gather_directly(group: &mut Group<'_>, root: usize, own: BufferRange, all: Blocks<'_>) {
    if group.me != root {
        return group.give(root, own);
    }
    for member in (0..group.size).filter(|&member| member != root) {
        group.receive(member, all.one(all.first + member), None);
    }
    group.copy(own, all.one(all.first + root));
    group.wait();
}

/// Whether this member only sends in [`reduce`], so that it needs no copy of its operand.
pub fn only_gives(group: &mut Group<'_>, root: usize, commutes: bool) -> bool {
    group.me != root && Node::of(&group.from(if commutes { root } else { 0 })).children().next().is_none()
}

/// Every member starts with its operand in `sum`. To keep the order of the members, the tree grows from member 0,
/// which then passes the result on.
pub fn reduce(group: &mut Group<'_>, root: usize, sum: BufferRange, commutes: bool) {
    let top = if commutes { root } else { 0 };
    let tree = &mut group.from(top);
    let node = Node::of(tree);
    node.children().for_each(|(child, _)| tree.take(child, sum, Some(Side::Right)));
    node.parent.inspect(|&parent| tree.give(parent, sum));
    match group.me {
        _ if top == root => {}
        me if me == top => group.give(root, sum),
        me if me == root => group.take(top, sum, None),
        _ => {}
    }
}
