//! Breadth-first search and shortest paths on an R-MAT graph, whose hubs have thousands of neighbours.
//!
//! The optional argument is the number of vertices, which is rounded up to a power of two.

use amlink_am::{Handler, Rank, Result, Sum};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

const FAR: u32 = u32::MAX;

/// Each vertex's neighbours, with the lengths of the edges.
type Graph = Vec<Vec<[u32; 2]>>;

fn rmat(scale: u32) -> Graph {
    let (mut graph, mut x) = (vec![Vec::new(); 1 << scale], 1u64);
    let mut percent = || {
        x = x.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (x >> 33) as u32 % 100
    };
    for _ in 0..8 << scale {
        let quadrants =
            (0..scale).map(|_| percent()).map(|p| [57, 76, 95].partition_point(|&bound| bound <= p) as u32);
        let (u, v) = quadrants.fold((0, 0), |(u, v), quadrant| (2 * u + quadrant / 2, 2 * v + quadrant % 2));
        let length = 1 + percent() % 10;
        graph[u as usize].push([v, length]);
        graph[v as usize].push([u, length]);
    }
    graph
}

fn dijkstra(graph: &Graph, length: fn(u32) -> u32) -> Vec<u32> {
    let (mut distances, mut heap) = (vec![FAR; graph.len()], BinaryHeap::from([Reverse((0, 0))]));
    distances[0] = 0;
    while let Some(Reverse((distance, v))) = heap.pop() {
        for &[next, edge] in if distance == distances[v] { &graph[v][..] } else { &[] } {
            if distance + length(edge) < distances[next as usize] {
                distances[next as usize] = distance + length(edge);
                heap.push(Reverse((distance + length(edge), next as usize)));
            }
        }
    }
    distances
}

/// Vertex `v` lives at rank `v % ranks`, in place `v / ranks`.
fn levels(rank: &Rank, graph: Arc<Graph>) -> Result<Vec<u32>> {
    let ranks = rank.ranks() as u32;
    let (levels, found) =
        (rank.state(vec![FAR; graph.len().div_ceil(rank.ranks())])?, rank.state(Vec::new())?);
    let visit = rank.handler((levels, found), move |(levels, found), [v, level]: [u32; 2], _| {
        if levels[(v / ranks) as usize] == FAR {
            levels[(v / ranks) as usize] = level;
            found.push(v);
        }
    })?;
    let expand = rank.handler((), move |(), [v, level]: [u32; 2], cx| {
        graph[v as usize]
            .iter()
            .for_each(|&[next, _]| cx.send(visit, (next % ranks) as usize, [next, level]));
    })?;
    rank.send(visit, 0, [0, 0])?;
    for level in 1.. {
        // Taken before any visit of the next level runs, however far ahead another rank is.
        let frontier = rank.quiesce_with(found, std::mem::take)?;
        let total = rank.world().start_allreduce(vec![frontier.len()], Sum)?;
        if rank.id() == 1 {
            std::thread::sleep(std::time::Duration::from_millis(5)); // a straggler must not change the levels
        }
        frontier.into_iter().try_for_each(|v| rank.send(expand, rank.id(), [v, level]))?;
        if total.wait()? == [0] {
            break;
        }
    }
    rank.take(levels)
}

/// Label-correcting, with no levels. A vertex whose distance falls queues one message to its own rank, and tells its
/// neighbours when that runs. By then it has often fallen further, which spares a hub most of its announcements.
fn shortest_paths(rank: &Rank, graph: Arc<Graph>) -> Result<Vec<u32>> {
    let (ranks, len) = (rank.ranks() as u32, graph.len().div_ceil(rank.ranks()));
    let (distances, queued) = (rank.state(vec![FAR; len])?, rank.state(vec![false; len])?);
    let announce = rank.declare::<Handler<u32>>()?;
    let relax =
        rank.handler((distances, queued), move |(distances, queued), [v, distance]: [u32; 2], cx| {
            let place = (v / ranks) as usize;
            if distance < distances[place] {
                distances[place] = distance;
                if !std::mem::replace(&mut queued[place], true) {
                    cx.send(announce, cx.id(), v);
                }
            }
        })?;
    rank.define(announce, (distances, queued), move |(distances, queued), v, cx| {
        let place = (v / ranks) as usize;
        queued[place] = false;
        for &[next, edge] in &graph[v as usize] {
            cx.send(relax, (next % ranks) as usize, [next, distances[place] + edge]);
        }
    })?;
    rank.send(relax, 0, [0, 0])?;
    rank.quiesce_with(distances, std::mem::take)
}

fn main() -> Result<()> {
    let vertices: usize =
        std::env::args().nth(1).map_or(1 << 15, |text| text.parse().expect("a number of vertices"));
    let graph = Arc::new(rmat(vertices.next_power_of_two().ilog2()));
    let expected = [dijkstra(&graph, |_| 1), dijkstra(&graph, |edge| edge)];
    amlink_am::run(|rank| {
        for (found, expected) in
            [levels(rank, graph.clone())?, shortest_paths(rank, graph.clone())?].iter().zip(&expected)
        {
            assert!(
                expected.iter().skip(rank.id()).step_by(rank.ranks()).zip(found).all(|(a, b)| a == b),
                "a wrong distance"
            );
        }
        if rank.id() == 0 {
            let reached = expected[0].iter().filter(|&&level| level != FAR).count();
            println!(
                "Reached {reached} of {} vertices from a hub of {} edges, verified",
                graph.len(),
                graph[0].len()
            );
        }
        Ok(())
    })
    .map(drop)
}
