//! The transpose of a dense matrix in MPI. A rank holds a strip of rows, and exchanges one large block with each other rank by
//! non-blocking sends and receives.

use super::{Run, time_steps};
use crate::Case;
use amlink_am::{Rank, Result};
use amlink_mpi::{Communicator, wait_all};

/// A strip has about this many entries, which is 4 MiB.
const ENTRIES_PER_RANK: usize = 1 << 19;

/// Adds the transpose of the matrix of strips `a` to that of strips `b`. A strip is a row of square blocks with this `side`.
fn add_transpose(world: &Communicator<'_>, side: usize, a: &[f64], b: &mut [f64]) -> amlink_mpi::Result<()> {
    let (me, ranks, order) = (world.rank(), world.size(), side * world.size());
    let (mut outgoing, mut incoming) = (vec![0.0; side * side], vec![0.0; side * side]);
    for (to, from) in (0..ranks).map(|phase| ((me + phase) % ranks, (me + ranks - phase) % ranks)) {
        world.scope(|scope| {
            let receive = world.process_at_rank(from).immediate_receive_into(scope, &mut incoming)?;
            for (i, row) in a.chunks(order).enumerate() {
                (0..side).for_each(|j| outgoing[j * side + i] = row[to * side + j]);
            }
            wait_all(&mut [receive, world.process_at_rank(to).immediate_send(scope, &outgoing)?])
        })?;
        for (row, part) in b.chunks_mut(order).zip(incoming.chunks(side)) {
            row[from * side..].iter_mut().zip(part).for_each(|(sum, entry)| *sum += entry);
        }
    }
    Ok(())
}

pub fn run(rank: &Rank, case: &Case) -> Result<Run> {
    let world = Communicator::attach(rank)?;
    // An odd side keeps a column's entries out of one cache set.
    let side = (ENTRIES_PER_RANK / world.size()).isqrt() | 1;
    let order = side * world.size();
    let places =
        || (world.rank() * side..).take(side).flat_map(|row| (0..order).map(move |column| (row, column)));
    let a = Vec::from_iter(places().map(|(row, column)| (row * order + column) as f64));
    let mut b = vec![0.0; a.len()];
    let mean_step_ns = time_steps(rank, case, || {
        Ok((0..case.count).try_for_each(|_| add_transpose(&world, side, &a, &mut b))?)
    })?;
    let expected = places().map(|(row, column)| (column * order + row) as f64 * case.count as f64);
    Ok(Run { mean_step_ns, verified: expected.eq(b) })
}
