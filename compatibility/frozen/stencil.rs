//! A seven-point stencil on a 3-D torus. Each rank has a slab of planes and a rayon pool, whose workers send halos.
//!
//! The optional argument is the number of planes for each rank.

use amlink_am::Result;
use rayon::prelude::*;
use std::collections::HashMap;

const SIDE: usize = 64;
const STEPS: usize = 10;

type Plane = Vec<f64>;

fn initial(z: usize) -> Plane {
    (0..SIDE * SIDE).map(|i| ((i * 31 + z * 17) % 101) as f64).collect()
}

fn smooth(below: &[f64], here: &[f64], above: &[f64]) -> Plane {
    let at = |x: usize, y: usize| here[y % SIDE * SIDE + x % SIDE];
    let around = |x, y| at(x + 1, y) + at(x + SIDE - 1, y) + at(x, y + 1) + at(x, y + SIDE - 1);
    (0..SIDE * SIDE).map(|i| (below[i] + here[i] + above[i] + around(i % SIDE, i / SIDE)) / 7.0).collect()
}

/// The answer for some planes, from those within reach of them.
fn sequential(first: usize, depth: usize, total: usize) -> Vec<Plane> {
    let planes = (0..depth + 2 * STEPS).map(|z| initial((first + z + STEPS * (total - 1)) % total)).collect();
    (0..STEPS)
        .fold(planes, |planes: Vec<_>, _| planes.windows(3).map(|w| smooth(&w[0], &w[1], &w[2])).collect())
}

fn main() -> Result<()> {
    let depth: usize =
        std::env::args().nth(1).map_or(32, |text| text.parse().expect("a number of planes")).max(1);
    amlink_am::run(|rank| {
        // The workers inherit this rank's cores.
        let cores = &rank.placement().cores;
        let pool = rayon::ThreadPoolBuilder::new().num_threads(cores.len()).build().expect("threads");
        let (me, ranks, handle) = (rank.id(), rank.ranks(), rank.thread_handle());

        // A neighbour can be a step ahead, so halos are kept by their step and side.
        let halos = rank.state(HashMap::<[usize; 2], Plane>::new())?;
        let deliver =
            rank.slice_handler(halos, |halos, key, plane: &[f64], _| drop(halos.insert(key, plane.into())))?;
        let publish = |step: usize, z: usize, plane: Plane| {
            for (side, edge, to) in [(1, 0, me + ranks - 1), (0, depth - 1, me + 1)] {
                if z == edge {
                    handle.send_slice(deliver, to % ranks, [step, side], &plane)?;
                }
            }
            Ok(plane)
        };

        let start = |z| publish(0, z, initial(me * depth + z));
        let mut slab = pool.install(|| (0..depth).into_par_iter().map(start).collect::<Result<Vec<_>>>())?;
        for step in 0..STEPS {
            let keys = [[step, 0], [step, 1]];
            rank.wait_until(halos, |halos| keys.iter().all(|key| halos.contains_key(key)))?;
            let [below, above] = rank.with(halos, |halos| keys.map(|key| halos.remove(&key)))?;
            let planes: Vec<Plane> = below.into_iter().chain(slab).chain(above).collect();
            let next = planes
                .par_windows(3)
                .enumerate()
                .map(|(z, w)| publish(step + 1, z, smooth(&w[0], &w[1], &w[2])));
            slab = pool.install(|| next.collect::<Result<_>>())?;
        }
        assert!(slab == sequential(me * depth, depth, ranks * depth), "a wrong slab");
        println!("Rank {me} smoothed {depth} planes on cores {cores:?}, verified");
        Ok(())
    })
    .map(drop)
}
