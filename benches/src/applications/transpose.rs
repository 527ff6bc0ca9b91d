//! The transpose of a sparse matrix, through handlers. Rows are dealt out in turn, and each entry goes to its column's owner.

use super::{Run, pick, time_steps};
use crate::Case;
use amlink_am::{Rank, Result};

const ROWS_PER_RANK: usize = 10_000;
const ENTRIES_PER_ROW: usize = 10;

type Rows = Vec<Vec<u32>>;

pub fn run(rank: &Rank, case: &Case) -> Result<Run> {
    let (me, ranks, empty) = (rank.id(), rank.ranks(), || vec![Vec::new(); ROWS_PER_RANK]);
    let columns = |row| (0..ENTRIES_PER_ROW).map(move |k| pick(row, k, ROWS_PER_RANK * ranks) as u32);
    let mut original: Rows = (0..ROWS_PER_RANK).map(|row| columns(row * ranks + me).collect()).collect();
    let arrived = rank.state(empty())?;
    let insert = rank.handler(arrived, |rows, [row, column]: [u32; 2], _| rows[row as usize].push(column))?;
    let transpose = |rows: &Rows| {
        for (row, columns) in (me as u32..).step_by(ranks).zip(rows) {
            for &column in columns {
                rank.send(insert, column as usize % ranks, [column / ranks as u32, row])?;
            }
        }
        rank.quiesce_with(arrived, |rows| std::mem::replace(rows, empty()))
    };
    // A step transposes twice, which gives the matrix back.
    let mut matrix = original.clone();
    let mean_step_ns = time_steps(rank, case, || {
        (0..2 * case.count).try_for_each(|_| transpose(&matrix).map(|transposed| matrix = transposed))
    })?;
    matrix.iter_mut().chain(&mut original).for_each(|row| row.sort_unstable());
    Ok(Run { mean_step_ns, verified: matrix == original })
}
