//! Breadth-first search by handlers that forward. One that shortens a vertex's distance tells the vertex's neighbours.

use super::{Run, pick, time_steps};
use crate::Case;
use amlink_am::{Handler, Rank, Result};
use std::collections::VecDeque;

const VERTICES_PER_RANK: usize = 20_000;
const DEGREE: usize = 8;
const UNREACHED: u32 = u32::MAX;

fn neighbours(vertex: usize, vertices: usize) -> impl Iterator<Item = usize> {
    (0..DEGREE).map(move |k| pick(vertex, k, vertices))
}

fn sequential(root: usize, vertices: usize) -> Vec<u32> {
    let (mut distances, mut queue) = (vec![UNREACHED; vertices], VecDeque::from([(root, 0)]));
    while let Some((vertex, distance)) = queue.pop_front() {
        if distances[vertex] == UNREACHED {
            distances[vertex] = distance;
            queue.extend(neighbours(vertex, vertices).map(|next| (next, distance + 1)));
        }
    }
    distances
}

pub fn run(rank: &Rank, case: &Case) -> Result<Run> {
    let (me, ranks, vertices) = (rank.id(), rank.ranks(), VERTICES_PER_RANK * rank.ranks());
    let fresh = || vec![UNREACHED; VERTICES_PER_RANK];
    let (distances, visit) = (rank.state(fresh())?, rank.declare::<Handler<[u32; 2], ()>>()?);
    rank.define(visit, distances, move |distances, [vertex, distance], cx| {
        let known = &mut distances[vertex as usize / ranks];
        if distance < *known {
            *known = distance;
            neighbours(vertex as usize, vertices)
                .for_each(|next| cx.send(visit, next % ranks, [next as u32, distance + 1]));
        }
    })?;
    let (root, mut found) = (|step| pick(step, u64::MAX, vertices), Vec::new());
    let mean_step_ns = time_steps(rank, case, || {
        for root in (0..case.count).map(root) {
            if root % ranks == me {
                rank.send(visit, me, [root as u32, 0])?;
            }
            found = rank.quiesce_with(distances, |distances| std::mem::replace(distances, fresh()))?;
        }
        Ok(())
    })?;
    let expected = sequential(root(case.count - 1), vertices).into_iter().skip(me).step_by(ranks);
    Ok(Run { mean_step_ns, verified: expected.eq(found) })
}
