//! EM3D with uneven work. A rank takes its nodes a patch at a time: it gets the patch's sources and then computes, and
//! some patches take much longer than others. So gets meet ranks that are not in the library.

use super::{Outcome, team};
use crate::{Case, Metric, STEPS};
use splitc_rt::am::Rank;
use splitc_rt::{Layout, Result, SplitC};
use std::hint::black_box;
use std::time::Instant;

const NODES_PER_RANK: usize = 512;
const PATCH: usize = 32;
const DEGREE: usize = 4;
/// A node's sum is smoothed this often, times its patch's weight of 1, 4, 9 or 16.
const SMOOTHING: usize = 500;

fn hash(x: usize) -> usize {
    (x + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 33
}

fn sources(node: usize, nodes: usize) -> impl Iterator<Item = usize> {
    (0..DEGREE).map(move |k| hash(node * DEGREE + k) % nodes)
}

fn initial(kind: usize, node: usize) -> f64 {
    (hash(2 * node + kind) % 1000) as f64 / 1000.0
}

fn relax(node: usize, value: f64, inputs: &[f64]) -> f64 {
    value - inputs.iter().sum::<f64>() / (2 * DEGREE + node % 3) as f64
}

/// The uneven part. Its result is not used, so that the check need not repeat it.
fn smooth(node: usize, value: f64) {
    let weight = (1 + hash(hash(node / PATCH)) % 4).pow(2);
    black_box((0..weight * SMOOTHING).fold(black_box(value), |x, _| 0.5 * x + 0.25));
}

fn sequential(nodes: usize, steps: u64) -> [Vec<f64>; 2] {
    let mut fields = [0, 1].map(|kind| (0..nodes).map(|node| initial(kind, node)).collect::<Vec<_>>());
    for kind in (0..steps).flat_map(|_| [0, 1]) {
        for node in 0..nodes {
            let inputs: Vec<f64> = sources(node, nodes).map(|source| fields[1 - kind][source]).collect();
            fields[kind][node] = relax(node, fields[kind][node], &inputs);
        }
    }
    fields
}

pub fn run(rank: &Rank, case: &Case) -> Result<Outcome> {
    let (sc, nodes) = (SplitC::attach(rank)?, NODES_PER_RANK * case.ranks);
    let new = || sc.spread::<f64>(NODES_PER_RANK * sc.ranks(), Layout::Blocked);
    let (fields, mine) = ([new()?, new()?], sc.id() * NODES_PER_RANK..(sc.id() + 1) * NODES_PER_RANK);
    for (kind, field) in fields.into_iter().enumerate() {
        sc.with_local(field, |part| {
            part.iter_mut().zip(mine.clone()).for_each(|(value, node)| *value = initial(kind, node))
        })?;
    }
    let Some(team) = team(rank, case)? else { return Ok(Outcome::NONE) };
    let (region, start) = (rank.region(STEPS)?, Instant::now());
    for (ours, theirs) in (0..case.count).flat_map(|_| [(fields[0], fields[1]), (fields[1], fields[0])]) {
        for patch in mine.clone().step_by(PATCH).map(|first| first..first + PATCH) {
            let inputs = sc
                .read_indexed(theirs, &Vec::from_iter(patch.clone().flat_map(|node| sources(node, nodes))))?;
            for (node, inputs) in patch.zip(inputs.chunks(DEGREE)) {
                let value = relax(node, sc.read(ours.at(node))?, inputs);
                smooth(node, value);
                sc.put(ours.at(node), value)?;
            }
        }
        team.barrier()?;
    }
    let (step_ns, mut verified) = (start.elapsed().as_nanos() as f64 / case.count as f64, true);
    drop(region);
    for (field, expected) in fields.into_iter().zip(sequential(nodes, case.count)) {
        verified &= sc.local(field).to_vec()? == expected[mine.clone()];
    }
    Ok(Outcome::new(verified, Vec::from_iter((sc.id() == 0).then_some((Metric::MeanNs, step_ns)))))
}
