//! Triangle counting, by request and reply. For each edge, a rank sends one end's neighbours to the owner of the other end,
//! whose handler replies with the number that they share.

use super::{Run, pick, time_steps};
use crate::Case;
use amlink_am::{Pending, Rank, Result};
use std::sync::Arc;

const VERTICES_PER_RANK: usize = 2_000;
const DEGREE: usize = 16;
/// An edge leads at most this far back, so that there are many triangles.
const REACH: usize = 200;
const CALLS_IN_FLIGHT: usize = 256;

/// A vertex's neighbours with lower numbers, in order.
fn neighbours(vertex: usize) -> Vec<u32> {
    let lower = (0..DEGREE).filter_map(|k| vertex.checked_sub(1 + pick(vertex, k, REACH)));
    std::collections::BTreeSet::from_iter(lower.map(|other| other as u32)).into_iter().collect()
}

fn shared(ours: &[u32], theirs: &[u32]) -> u64 {
    ours.iter().filter(|vertex| theirs.binary_search(vertex).is_ok()).count() as u64
}

pub fn run(rank: &Rank, case: &Case) -> Result<Run> {
    let (me, ranks) = (rank.id(), rank.ranks());
    let graph: Arc<Vec<_>> = Arc::new((0..VERTICES_PER_RANK).map(|i| neighbours(i * ranks + me)).collect());
    let own = graph.clone();
    let intersect = rank
        .slice_handler((), move |(), vertex: u32, theirs: &[u32], _| shared(&own[vertex as usize], theirs))?;
    let (mut found, mut pending) = (0, Vec::new());
    let mean_step_ns = time_steps(rank, case, || {
        for list in (0..case.count).flat_map(|_| graph.iter()) {
            for &other in list {
                let (owner, vertex) = (other as usize % ranks, other / ranks as u32);
                pending.push(rank.call_slice(intersect, owner, vertex, &list[..])?);
            }
            if pending.len() >= CALLS_IN_FLIGHT {
                found += pending.drain(..).map(Pending::wait).sum::<Result<u64>>()?;
            }
        }
        pending.drain(..).map(Pending::wait).sum::<Result<u64>>().map(|rest| found += rest)
    })?;
    let of_list =
        |list: &Vec<u32>| list.iter().map(|&other| shared(&neighbours(other as usize), list)).sum::<u64>();
    let expected = graph.iter().map(of_list).sum::<u64>() * case.count;
    Ok(Run { mean_step_ns, verified: found == expected && found > 0 })
}
