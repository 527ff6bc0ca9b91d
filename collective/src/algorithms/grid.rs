//! Two-phase forms. The ranks form rows, such as those of one host. One phase runs along each row, and the other among
//! the rows' leaders.

use super::group::Rows;
use super::{Blocks, Group, doubling, ring, tree};
use crate::{Algorithm, BufferRange, Call, Policy, choose};

fn rows<'a>(call: &Call<'a>) -> Rows<'a> {
    call.usable_hosts().map_or(Rows::Of(call.row_ranks), Rows::Hosts)
}

fn width(call: &Call<'_>) -> usize {
    call.hosts.and_then(|hosts| hosts.width()).unwrap_or(call.row_ranks)
}

/// Between hosts, where bandwidth counts, the algorithm that the rules give for that many ranks.
fn between_hosts(call: &Call<'_>, leaders: &Group<'_>) -> Option<Algorithm> {
    call.usable_hosts().map(|_| choose(&Call { ranks: leaders.size, ..*call }, &Policy::default()).algorithm)
}

pub fn broadcast(group: &mut Group<'_>, call: &Call<'_>, data: BufferRange) {
    let (rows, root) = (rows(call), call.root);
    let leader = group.leader(rows, root);
    if let Some(mut leaders) = group.leaders(rows, root) {
        let algorithm = between_hosts(call, &leaders).unwrap_or(Algorithm::Binomial);
        super::broadcast(&mut leaders.from(rows.place(root).0), algorithm, data);
    }
    tree::broadcast(&mut group.row(rows).from(leader), data);
}

pub fn reduce(group: &mut Group<'_>, call: &Call<'_>, sum: BufferRange) {
    let (rows, root) = (rows(call), call.root);
    let leader = group.leader(rows, root);
    tree::reduce(&mut group.row(rows), leader, sum, false);
    if let Some(mut leaders) = group.leaders(rows, root) {
        match between_hosts(call, &leaders) {
            Some(Algorithm::Rabenseifner) => {
                doubling::rabenseifner(&mut leaders, sum, Some(rows.place(root).0))
            }
            _ => tree::reduce(&mut leaders, rows.place(root).0, sum, false),
        }
    }
}

pub fn allreduce(group: &mut Group<'_>, call: &Call<'_>, sum: BufferRange) {
    let rows = rows(call);
    tree::reduce(&mut group.row(rows), 0, sum, false);
    if let Some(mut leaders) = group.leaders(rows, 0) {
        match between_hosts(call, &leaders) {
            Some(Algorithm::Rabenseifner) => doubling::rabenseifner(&mut leaders, sum, None),
            _ => doubling::allreduce(&mut leaders, sum),
        }
    }
    tree::broadcast(&mut group.row(rows), sum);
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

pub fn scatter(group: &mut Group<'_>, call: &Call<'_>, all: Blocks<'_>, own: BufferRange) {
    let (width, root) = (width(call), call.root);
    let (leader, rows) = (group.leader(Rows::Of(width), root), by_rows(group, width, all));
    let row = of_row(group, width, all, group.me == root, group.me % width == leader);
    if let Some(mut leaders) = group.leaders(Rows::Of(width), root) {
        tree::scatter_directly(&mut leaders, root / width, rows, row.whole);
    }
    tree::scatter_directly(&mut group.row(Rows::Of(width)), leader, row, own);
}

pub fn gather(group: &mut Group<'_>, call: &Call<'_>, own: BufferRange, all: Blocks<'_>) {
    let (width, root) = (width(call), call.root);
    let (leader, rows) = (group.leader(Rows::Of(width), root), by_rows(group, width, all));
    let row = of_row(group, width, all, group.me == root, group.me % width == leader);
    tree::gather_directly(&mut group.row(Rows::Of(width)), leader, own, row);
    if let Some(mut leaders) = group.leaders(Rows::Of(width), root) {
        tree::gather_directly(&mut leaders, root / width, row.whole, rows);
    }
}

pub fn allgather(group: &mut Group<'_>, call: &Call<'_>, all: Blocks<'_>) {
    let width = width(call);
    let (own, rows, row) =
        (all.one(group.me), by_rows(group, width, all), of_row(group, width, all, true, true));
    tree::gather_directly(&mut group.row(Rows::Of(width)), 0, own, row);
    if let Some(mut leaders) = group.leaders(Rows::Of(width), 0) {
        ring::allgather(&mut leaders, rows);
    }
    tree::broadcast(&mut group.row(Rows::Of(width)), all.whole);
}
