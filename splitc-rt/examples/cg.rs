//! Conjugate gradients on a sparse matrix, with a halo plan.
//!
//! The matrix is that of an implicit step of heat flow on a square grid. Ranks own different numbers of its rows.

use std::time::Instant;

use clap::Parser;
use splitc_rt::{Max, Result, SplitC, Sum};

const DIAGONAL: f64 = 4.1;

/// Solves a system whose solution is known, and checks it.
#[derive(Parser)]
struct Args {
    /// Points along each side of the grid
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u16).range(1..))]
    side: u16,
}

fn neighbours(point: usize, side: usize) -> impl Iterator<Item = usize> {
    let (row, column) = (point / side, point % side);
    let around =
        [(row.wrapping_sub(1), column), (row + 1, column), (row, column.wrapping_sub(1)), (row, column + 1)];
    around
        .into_iter()
        .filter(move |&(row, column)| row < side && column < side)
        .map(move |(row, column)| row * side + column)
}

fn solution(point: usize) -> f64 {
    (point % 7) as f64
}

fn dot(sc: &SplitC<'_>, a: &[f64], b: &[f64]) -> Result<f64> {
    sc.reduce_to_all(a.iter().zip(b).map(|(a, b)| a * b).sum(), Sum)
}

fn main() -> Result<()> {
    let side = usize::from(Args::parse().side);
    splitc_rt::run(|sc| {
        // Each rank has more rows than the one before.
        let first_of = |rank: usize| (side as f64 * rank as f64 / sc.ranks() as f64).powi(2).round() as usize;
        let mine = first_of(sc.id())..first_of(sc.id() + 1);
        let x = sc.spread_parts::<f64>(&sc.world(), mine.len())?;

        // Each entry off the diagonal is a row with a column, which is either this rank's or in the halo.
        let entries = mine
            .clone()
            .flat_map(|point| neighbours(point, side).map(move |column| (point - mine.start, column)));
        let (near, far): (Vec<_>, Vec<_>) = entries.partition(|(_, column)| mine.contains(column));
        let mut halo = sc.halo(&x, &Vec::from_iter(far.iter().map(|&(_, column)| column)))?;

        let right = |point| DIAGONAL * solution(point) - neighbours(point, side).map(solution).sum::<f64>();
        let mut residual = Vec::from_iter(mine.clone().map(right));
        let (mut direction, mut product) = (residual.clone(), vec![0.0; mine.len()]);
        let (mut norm, mut steps, start) = (dot(sc, &residual, &residual)?, 0, Instant::now());
        let error = sc.with_local(&x, |x| -> Result<f64> {
            while norm > 1e-16 {
                halo.start(&direction)?;
                product.iter_mut().zip(&direction).for_each(|(sum, value)| *sum = DIAGONAL * value);
                near.iter().for_each(|&(row, column)| product[row] -= direction[column - mine.start]);
                far.iter().zip(halo.wait()?).for_each(|(&(row, _), value)| product[row] -= value);

                let length = norm / dot(sc, &direction, &product)?;
                x.iter_mut().zip(&direction).for_each(|(x, value)| *x += length * value);
                residual.iter_mut().zip(&product).for_each(|(left, value)| *left -= length * value);
                let last = std::mem::replace(&mut norm, dot(sc, &residual, &residual)?);
                direction
                    .iter_mut()
                    .zip(&residual)
                    .for_each(|(value, left)| *value = left + norm / last * *value);
                steps += 1;
            }
            Ok(mine.clone().zip(x).map(|(point, x)| (*x - solution(point)).abs()).fold(0.0, f64::max))
        })??;
        assert!(sc.reduce_to_all(error, Max)? < 1e-6 && norm.is_finite());
        if sc.id() == 0 {
            println!(
                "{} rows on {} ranks: {steps} steps in {:.1?}, verified",
                x.len(),
                sc.ranks(),
                start.elapsed()
            );
        }
        Ok(())
    })
    .map(drop)
}
