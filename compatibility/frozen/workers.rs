//! A job spawns workers, merges with them, and all sum a series together. Run it with `amlink run`.

use amlink_mpi::{Program, Result, Sum};
use clap::Parser;

/// Approximates pi with the help of spawned processes, and checks the result.
#[derive(Parser)]
struct Args {
    /// The processes to spawn
    #[arg(long, default_value_t = 3)]
    workers: usize,
}

const TERMS: usize = 1_000_000;

fn main() -> Result<()> {
    let workers = Args::parse().workers;
    amlink_mpi::run(|world| {
        let itself = std::env::current_exe().expect("Linux knows a process's program");
        let (other_side, is_worker) = match world.take_parent() {
            Some(parents) => (parents, true),
            None => (world.spawn(0, &[Program::new(itself, workers)])?, false),
        };
        let all = other_side.merge(is_worker)?;
        let height = |term: usize| 4.0 / (1.0 + ((term as f64 + 0.5) / TERMS as f64).powi(2));
        let share: f64 = (all.rank()..TERMS).step_by(all.size()).map(height).sum();
        let pi = all.all_reduce(share, Sum)? / TERMS as f64;
        assert!((pi - std::f64::consts::PI).abs() < 1e-9);
        if all.rank() == 0 {
            println!("{} ranks and {workers} workers found {pi:.9}, verified", world.size());
        }
        all.disconnect().and_then(|()| other_side.disconnect())
    })
    .map(drop)
}
