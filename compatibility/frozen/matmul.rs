//! Matrix multiplication on tiled spread arrays. The next tiles are fetched while the present ones are multiplied.

use clap::Parser;
use splitc_rt::{Result, Tiling};
use std::time::Instant;

/// Multiplies two square matrices, and checks the product against a sequential one.
#[derive(Parser)]
struct Args {
    /// Rows and columns
    #[arg(long, default_value_t = 400)]
    size: usize,
    /// Rows and columns of a tile
    #[arg(long, default_value_t = 48, value_parser = clap::value_parser!(u16).range(1..))]
    tile: u16,
}

/// Small whole numbers, so that sums are exact in any order.
fn entry(matrix: usize, row: usize, column: usize) -> f64 {
    ((row * 7 + column * 13 + matrix) % 19) as f64 - 9.0
}

/// c += a b
fn multiply(c: &mut [f64], a: &[f64], b: &[f64], side: usize) {
    for (c_row, a_row) in c.chunks_mut(side).zip(a.chunks(side)) {
        for (&factor, b_row) in a_row.iter().zip(b.chunks(side)) {
            c_row.iter_mut().zip(b_row).for_each(|(c, b)| *c += factor * b);
        }
    }
}

fn main() -> Result<()> {
    let Args { size, tile } = Args::parse();
    let tile = usize::from(tile).min(size.max(1));
    let dense = |matrix| (0..size * size).map(|i| entry(matrix, i / size, i % size)).collect::<Vec<_>>();
    let mut expected = vec![0.0; size * size];
    multiply(&mut expected, &dense(0), &dense(1), size.max(1));

    splitc_rt::run(|sc| {
        let new = || sc.matrix::<f64>(size, size, Tiling::Tiles(tile, tile));
        let (a, b, c) = (new()?, new()?, new()?);
        for (which, matrix) in [a, b].into_iter().enumerate() {
            sc.with_local(matrix, |part| {
                matrix.mine().for_each(|(i, j)| part[matrix.at(i, j).index()] = entry(which, i, j))
            })?;
        }
        let start = Instant::now();
        // While `c` is lent out as slices, `a` and `b` stay reachable.
        sc.with_local(c, |part| -> Result<()> {
            for ((row, column), product) in c.my_tiles().zip(part.chunks_mut(tile * tile)) {
                let fetch = |k, (left, right)| -> Result<_> {
                    Ok((sc.bulk_get(a.at(row, k), left)?, sc.bulk_get(b.at(k, column), right)?))
                };
                let mut spare = (vec![0.0; tile * tile], vec![0.0; tile * tile]);
                let mut coming = Some(fetch(0, spare.clone())?);
                for next in (tile..).step_by(tile) {
                    let Some((left, right)) = coming else { break };
                    coming = (next < size).then(|| fetch(next, spare)).transpose()?;
                    spare = (left.wait()?, right.wait()?);
                    multiply(product, &spare.0, &spare.1, tile);
                }
            }
            Ok(())
        })??;
        let rate = 2.0 * (size as f64).powi(3) / start.elapsed().as_secs_f64();
        for (i, j) in c.mine() {
            assert_eq!(sc.read(c.at(i, j))?, expected[i * size + j], "at row {i}, column {j}");
        }
        sc.barrier()?;
        if sc.id() == 0 {
            println!("{size} by {size} on {} ranks: {:.2} GFLOP/s, verified", sc.ranks(), rate / 1e9);
        }
        Ok(())
    })
    .map(drop)
}
