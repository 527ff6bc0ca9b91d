//! LU factorisation with partial pivoting on a double-cyclic layout, with orthogonal groups and with the world alone.

use amlink_mpi::{Communicator, Commutative, Max, Partition, Result, Sum};
use clap::Parser;
use std::time::Instant;

/// Factorises a random matrix twice, times both, and checks their residuals.
#[derive(Parser)]
struct Args {
    /// The matrix has this many rows and columns
    #[arg(long, default_value_t = 400, value_parser = clap::value_parser!(u16).range(1..))]
    size: u16,
}

fn entry(row: usize, column: usize) -> f64 {
    let mixed = ((row << 20 | column) as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 11) as f64 / (1u64 << 53) as f64 - 0.5
}

/// Entry (i, j) is at the rank in grid row i mod `dims[0]` and grid column j mod `dims[1]`.
struct Matrix {
    n: usize,
    dims: [usize; 2],
    place: [usize; 2],
    rows: Vec<Vec<f64>>,
    /// Where each row came from.
    order: Vec<usize>,
}

impl Matrix {
    fn new(n: usize, dims: [usize; 2], place: [usize; 2]) -> Self {
        let row = |i| (place[1]..n).step_by(dims[1]).map(|j| entry(i, j)).collect();
        Self {
            n,
            dims,
            place,
            rows: (place[0]..n).step_by(dims[0]).map(row).collect(),
            order: (0..n).collect(),
        }
    }

    /// How many of the first `k` rows (axis 0) or columns (axis 1) are this rank's.
    fn before(&self, axis: usize, k: usize) -> usize {
        k.saturating_sub(self.place[axis]).div_ceil(self.dims[axis])
    }

    /// This rank's entries, each with its row and column.
    fn entries(&self) -> impl Iterator<Item = (usize, usize, f64)> {
        let at = |axis: usize| (self.place[axis]..).step_by(self.dims[axis]);
        at(0).zip(&self.rows).flat_map(move |(i, row)| at(1).zip(row).map(move |(j, &value)| (i, j, value)))
    }
}

/// Gives `data` to the ranks that differ from its owner only along `axis`, on which that owner is at `owner`.
fn spread(
    grid: &Communicator,
    lines: Option<&[Partition; 2]>,
    a: &Matrix,
    axis: usize,
    owner: usize,
    data: &mut [f64],
) -> Result<()> {
    if let Some(lines) = lines {
        return lines[axis].run(|line| line.process_at_rank(owner).broadcast_into(data));
    }
    // With the world alone, each line's share goes to every rank.
    let mut share = Vec::new();
    for line in 0..a.dims[1 - axis] {
        let root =
            grid.process_at_rank(if axis == 0 { owner * a.dims[1] + line } else { line * a.dims[1] + owner });
        share.resize(a.n.div_ceil(a.dims[1 - axis]), 0.0);
        let is_ours = line == a.place[1 - axis];
        if is_ours {
            share[..data.len()].copy_from_slice(data);
        }
        root.broadcast_into(&mut share)?;
        if is_ours {
            data.copy_from_slice(&share[..data.len()]);
        }
    }
    Ok(())
}

/// `lines` are the grid's columns and rows.
fn factorise(grid: &Communicator, lines: Option<&[Partition; 2]>, a: &mut Matrix) -> Result<()> {
    let larger =
        Commutative(|x: [f64; 2], y: [f64; 2]| if (y[0].abs(), x[1]) > (x[0].abs(), y[1]) { y } else { x });
    for k in 0..a.n {
        let (owner, local) = ([k % a.dims[0], k % a.dims[1]], [k / a.dims[0], k / a.dims[1]]);
        let candidates = (a.before(0, k)..a.rows.len()).filter(|_| a.place[1] == owner[1]);
        let candidates = candidates.map(|i| [a.rows[i][local[1]], (i * a.dims[0] + a.place[0]) as f64]);
        let mut best = Pivot(candidates.fold([0.0, f64::MAX], larger.0));
        let choose = Commutative(move |x: Pivot, y: Pivot| Pivot(larger.0(x.0, y.0)));
        if let Some([columns, rows]) = lines {
            columns.run_on(&[owner[1]], |column| column.all_reduce_in_place(&mut best, choose))?;
            rows.run(|row| row.process_at_rank(owner[1]).broadcast_into(&mut best))?;
        } else {
            best = grid.all_reduce(best, choose)?;
        }
        let (pivot, p) = (best.0[0], best.0[1] as usize);
        a.order.swap(k, p);
        match [k, p].map(|i| i % a.dims[0] == a.place[0]) {
            [true, true] => a.rows.swap(local[0], p / a.dims[0]),
            [false, false] => {}
            [has_k, _] => {
                let (own, other) = if has_k { (k, p) } else { (p, k) };
                let partner = grid.process_at_rank(other % a.dims[0] * a.dims[1] + a.place[1]);
                partner.send_receive_replace_into(&mut a.rows[own / a.dims[0]], partner)?;
            }
        }
        let (below, right, width) = (a.before(0, k + 1), a.before(1, k + 1), a.before(1, a.n));
        let mut top = if a.place[0] == owner[0] {
            a.rows[local[0]][right..].to_vec()
        } else {
            vec![0.0; width - right]
        };
        let mut factors = vec![0.0; a.rows.len() - below];
        for (row, factor) in a.rows[below..].iter_mut().zip(&mut factors).filter(|_| a.place[1] == owner[1]) {
            row[local[1]] /= pivot;
            *factor = row[local[1]];
        }
        spread(grid, lines, a, 0, owner[0], &mut top)?;
        spread(grid, lines, a, 1, owner[1], &mut factors)?;
        for (row, factor) in a.rows[below..].iter_mut().zip(factors) {
            row[right..].iter_mut().zip(&top).for_each(|(value, top)| *value -= factor * top);
        }
    }
    Ok(())
}

/// A candidate's value and its row.
#[derive(Clone, Copy, amlink_mpi::Pod, amlink_mpi::Zeroable)]
#[repr(C)]
struct Pivot([f64; 2]);
impl amlink_mpi::Equivalence for Pivot {}

/// The largest entry of L U x - P A x for some x, in units of n² times the rounding error.
fn residual(grid: &Communicator, a: &Matrix) -> Result<f64> {
    let (x, mut ux, mut error) = (|j| entry(a.n, j), vec![0.0; a.n], vec![0.0; a.n]);
    a.entries().filter(|(i, j, _)| j >= i).for_each(|(i, j, u)| ux[i] += u * x(j));
    grid.all_reduce_in_place(&mut ux, Sum)?;
    for (i, j, value) in a.entries() {
        let lower = if j < i { value } else { f64::from(i == j) };
        error[i] += lower * ux[j] - entry(a.order[i], j) * x(j);
    }
    grid.all_reduce_in_place(&mut error, Sum)?;
    let largest = error.iter().map(|error| error.abs()).max_by(f64::total_cmp).unwrap_or(0.0);
    Ok(largest / ((a.n * a.n) as f64 * f64::EPSILON))
}

fn main() -> Result<()> {
    let n = usize::from(Args::parse().size);
    amlink_mpi::run(|world| {
        let grid = world.create_grid(&[0, 0])?;
        let dims = [grid.cartesian()?.dims()[0], grid.cartesian()?.dims()[1]];
        let lines = [grid.partition(&[dims[0], 1])?, grid.partition(&[1, dims[1]])?];
        for (name, lines) in [("with groups", Some(&lines)), ("with the world alone", None)] {
            let mut a = Matrix::new(n, dims, [grid.rank() / dims[1], grid.rank() % dims[1]]);
            grid.barrier()?;
            let start = Instant::now();
            factorise(&grid, lines, &mut a)?;
            let (seconds, residual) = (grid.all_reduce(start.elapsed().as_secs_f64(), Max)?, residual(&grid, &a)?);
            assert!(residual < 10.0, "the residual is {residual}");
            if grid.rank() == 0 {
                let [rows, columns] = dims;
                println!("{n} × {n} on {rows} × {columns} ranks, {name}: {:.1} ms, residual {residual:.3}, verified", seconds * 1e3);
            }
        }
        Ok(())
    })
    .map(drop)
}
