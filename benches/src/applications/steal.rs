//! Adaptive quadrature by work stealing, with long tasks. Each step refines one interval into a small, unbalanced tree.
//!
//! Each rank's tasks lie in a queue in global memory, under a lock. An idle rank locks another's queue and takes the older half.

use super::{Run, compute_task, pick, time_steps};
use crate::Case;
use splitc_rt::am::Rank;
use splitc_rt::{AtomicOp, Layout, Lock, Result, SplitC, Spread, Sum};

/// An interval is its first point and the point after its last.
type Interval = [u64; 2];

/// A step's interval has this many points for each rank, and one of at most `FINEST` points is not refined.
const POINTS_PER_RANK: u64 = 800;
const FINEST: u64 = 256;
/// A queue holds at most one task for each level of the tree, and each level takes away at least a sixteenth.
const QUEUE_LEN: usize = 256;

/// The two parts of an interval that needs refining.
fn refine([start, end]: Interval) -> Option<[Interval; 2]> {
    let middle = start + (end - start) * (1 + pick(start, end, 15) as u64) / 16;
    (end - start > FINEST).then_some([[start, middle], [middle, end]])
}

/// The midpoint rule for the integral of 2x, which it gets exactly.
fn integrate([start, end]: Interval) -> u64 {
    (end - start).wrapping_mul(start + end)
}

struct Queues<'a> {
    sc: &'a SplitC<'a>,
    locks: Vec<Lock>,
    lens: Spread<usize>,
    tasks: Spread<Interval>,
}

impl Queues<'_> {
    /// Lets `change` work on a rank's queue, under its lock.
    fn with<T>(&self, owner: usize, change: impl FnOnce(&mut Vec<Interval>) -> T) -> Result<T> {
        self.sc.with_lock(&self.locks[owner], || {
            let mut queue = vec![[0; 2]; self.sc.read(self.lens.part(owner))?];
            self.sc.bulk_read(self.tasks.part(owner), &mut queue)?;
            let outcome = change(&mut queue);
            self.sc.bulk_put(self.tasks.part(owner), &queue)?;
            self.sc.put(self.lens.part(owner), queue.len()).map(|()| outcome)
        })
    }

    fn steal(&self, victim: usize) -> Result<Vec<Interval>> {
        if self.sc.read(self.lens.part(victim))? == 0 {
            return Ok(Vec::new());
        }
        self.with(victim, |queue| queue.drain(..queue.len().div_ceil(2)).collect())
    }
}

pub fn run(rank: &Rank, case: &Case) -> Result<Run> {
    let sc = &SplitC::attach(rank)?;
    let (me, ranks, points) = (sc.id(), sc.ranks(), POINTS_PER_RANK * sc.ranks() as u64);
    let queues = Queues {
        sc,
        locks: (0..ranks).map(|_| sc.lock()).collect::<Result<_>>()?,
        lens: sc.spread(ranks, Layout::Blocked)?,
        tasks: sc.spread(QUEUE_LEN * ranks, Layout::Blocked)?,
    };
    // The points that have been integrated. A step is over when it has covered its own.
    let covered = sc.spread::<u64>(1, Layout::Blocked)?.at(0);
    let (mut integral, mut attempts) = (0u64, 0u64);
    let mean_step_ns = time_steps(rank, case, || {
        for whole in (0..case.count).map(|step| [step * points, (step + 1) * points]) {
            let mut new = Vec::from_iter((me == 0).then_some(whole));
            while !new.is_empty() || sc.read(covered)? < whole[1] {
                while let Some(interval) = queues.with(me, |queue| (queue.append(&mut new), queue.pop()).1)? {
                    compute_task(case, interval[0] << 20 ^ interval[1]);
                    new.extend(refine(interval).into_iter().flatten());
                    if new.is_empty() {
                        integral = integral.wrapping_add(integrate(interval));
                        sc.update(covered, AtomicOp::Add, interval[1] - interval[0])?;
                    }
                    // Without offload, a careful program answers the others between its tasks.
                    rank.poll()?;
                }
                attempts += 1;
                new = queues.steal((me + 1 + pick(me, attempts, ranks - 1)) % ranks)?;
                if new.is_empty() {
                    std::thread::yield_now();
                }
            }
        }
        sc.sync()
    })?;
    let verified = rank.world().allreduce_one(integral, Sum)? == integrate([0, case.count * points]);
    Ok(Run { mean_step_ns, verified })
}
