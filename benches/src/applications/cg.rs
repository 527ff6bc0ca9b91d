//! Conjugate gradients for Poisson's equation on a grid, which is cut into strips. Each iteration puts the edges of a strip into
//! its neighbours' halos, and makes two sums over all ranks.

use super::{Run, pick, time_steps};
use crate::Case;
use splitc_rt::am::Rank;
use splitc_rt::{Layout, Result, SplitC, Spread, Sum};

const WIDTH: usize = 256;
const POINTS_PER_RANK: usize = 128 * WIDTH;
const ITERATIONS_PER_STEP: usize = 25;

struct Strip<'r> {
    sc: SplitC<'r>,
    /// At each rank, the row above its strip and then the row below. Those outside the grid stay zero.
    halos: Spread<f64>,
}

impl Strip<'_> {
    /// Sets `product` to the five-point operator applied to `x`. A sum over all ranks must come between two of these.
    fn multiply(&self, x: &[f64], product: &mut [f64]) -> Result<()> {
        let (sc, me) = (&self.sc, self.sc.id());
        if me > 0 {
            sc.bulk_put(self.halos.part(me - 1) + WIDTH, &x[..WIDTH])?;
        }
        if me + 1 < sc.ranks() {
            sc.bulk_put(self.halos.part(me + 1), &x[POINTS_PER_RANK - WIDTH..])?;
        }
        sc.sync()?;
        sc.barrier()?;
        let halos = sc.local(self.halos).to_vec()?;
        let rows =
            Vec::from_iter([&halos[..WIDTH]].into_iter().chain(x.chunks(WIDTH)).chain([&halos[WIDTH..]]));
        for (product, rows) in product.chunks_mut(WIDTH).zip(rows.windows(3)) {
            for (i, product) in product.iter_mut().enumerate() {
                let beside = |i: usize| rows[1].get(i).copied().unwrap_or(0.0);
                *product =
                    4.0 * rows[1][i] - rows[0][i] - rows[2][i] - beside(i.wrapping_sub(1)) - beside(i + 1);
            }
        }
        Ok(())
    }

    fn dot(&self, a: &[f64], b: &[f64]) -> Result<f64> {
        self.sc.job_rank().world().allreduce_one(a.iter().zip(b).map(|(a, b)| a * b).sum(), Sum)
    }

    /// Returns the solution, and the squared length of its residual by the recurrence.
    fn solve(&self, source: &[f64]) -> Result<(Vec<f64>, f64)> {
        let (mut x, mut product) = (vec![0.0; POINTS_PER_RANK], vec![0.0; POINTS_PER_RANK]);
        let (mut residual, mut direction, mut square) =
            (source.to_vec(), source.to_vec(), self.dot(source, source)?);
        for _ in 0..ITERATIONS_PER_STEP {
            self.multiply(&direction, &mut product)?;
            let (alpha, before) = (square / self.dot(&direction, &product)?, square);
            x.iter_mut().zip(&direction).for_each(|(x, d)| *x += alpha * d);
            residual.iter_mut().zip(&product).for_each(|(r, p)| *r -= alpha * p);
            square = self.dot(&residual, &residual)?;
            direction.iter_mut().zip(&residual).for_each(|(d, r)| *d = r + square / before * *d);
        }
        Ok((x, square))
    }
}

pub fn run(rank: &Rank, case: &Case) -> Result<Run> {
    let sc = SplitC::attach(rank)?;
    let strip = Strip { halos: sc.spread(2 * WIDTH * sc.ranks(), Layout::Blocked)?, sc };
    let source = Vec::from_iter((0..POINTS_PER_RANK).map(|i| pick(rank.id(), i, 2001) as f64 - 1000.0));
    let (mut x, mut square) = (Vec::new(), 0.0);
    let mean_step_ns = time_steps(rank, case, || {
        (0..case.count).try_for_each(|_| strip.solve(&source).map(|solved| (x, square) = solved))
    })?;
    // The true residual equals the recurrence's only if every halo was right.
    let mut residual = vec![0.0; POINTS_PER_RANK];
    strip.multiply(&x, &mut residual)?;
    residual.iter_mut().zip(&source).for_each(|(r, b)| *r = b - *r);
    let (actual, initial) = (strip.dot(&residual, &residual)?, strip.dot(&source, &source)?);
    Ok(Run { mean_step_ns, verified: (actual / square - 1.0).abs() < 1e-6 && actual < initial })
}
