//! Two-phase forms. Consecutive ranks form rows of `width`, such as the ranks of one host. One phase runs along
//! each row, and the other among the rows' leaders.

use super::{Blocks, Group, doubling, ring, tree};
use crate::Place;

pub fn broadcast(group: &mut Group<'_>, width: usize, root: usize, data: Place) {
    let leader = group.leader(width, root);
    if let Some(mut leaders) = group.leaders(width, root) {
        tree::broadcast(&mut leaders.from(root / width), data);
    }
    tree::broadcast(&mut group.row(width).from(leader), data);
}

pub fn reduce(group: &mut Group<'_>, width: usize, root: usize, sum: Place) {
    let leader = group.leader(width, root);
    tree::reduce(&mut group.row(width), leader, sum, false);
    if let Some(mut leaders) = group.leaders(width, root) {
        tree::reduce(&mut leaders, root / width, sum, false);
    }
}

pub fn allreduce(group: &mut Group<'_>, width: usize, sum: Place) {
    tree::reduce(&mut group.row(width), 0, sum, false);
    if let Some(mut leaders) = group.leaders(width, 0) {
        doubling::allreduce(&mut leaders, sum);
    }
    tree::broadcast(&mut group.row(width), sum);
}

/// `all` with a block for each row.
fn by_rows<'a>(group: &Group<'_>, width: usize, all: Blocks<'a>) -> Blocks<'a> {
    Blocks { width, limit: group.size, ..all }
}

/// Where this row's blocks lie at its leader: in `all` if it holds that, and otherwise in scratch.
fn of_row<'a>(
    group: &mut Group<'_>,
    width: usize,
    all: Blocks<'a>,
    holds_all: bool,
    leads: bool,
) -> Blocks<'a> {
    let first = group.me / width * width;
    let len = all.counts.offset(group.size.min(first + width)) - all.counts.offset(first);
    let whole = if holds_all {
        by_rows(group, width, all).one(first / width)
    } else {
        group.scratch(if leads { len } else { 0 })
    };
    Blocks { whole, first, ..all }
}

pub fn scatter(group: &mut Group<'_>, width: usize, root: usize, all: Blocks<'_>, own: Place) {
    let (leader, rows) = (group.leader(width, root), by_rows(group, width, all));
    let row = of_row(group, width, all, group.me == root, group.me % width == leader);
    if let Some(mut leaders) = group.leaders(width, root) {
        tree::scatter_directly(&mut leaders, root / width, rows, row.whole);
    }
    tree::scatter_directly(&mut group.row(width), leader, row, own);
}

pub fn gather(group: &mut Group<'_>, width: usize, root: usize, own: Place, all: Blocks<'_>) {
    let (leader, rows) = (group.leader(width, root), by_rows(group, width, all));
    let row = of_row(group, width, all, group.me == root, group.me % width == leader);
    tree::gather_directly(&mut group.row(width), leader, own, row);
    if let Some(mut leaders) = group.leaders(width, root) {
        tree::gather_directly(&mut leaders, root / width, row.whole, rows);
    }
}

pub fn allgather(group: &mut Group<'_>, width: usize, all: Blocks<'_>) {
    let (own, rows, row) =
        (all.one(group.me), by_rows(group, width, all), of_row(group, width, all, true, true));
    tree::gather_directly(&mut group.row(width), 0, own, row);
    if let Some(mut leaders) = group.leaders(width, 0) {
        ring::allgather(&mut leaders, rows);
    }
    tree::broadcast(&mut group.row(width), all.whole);
}
