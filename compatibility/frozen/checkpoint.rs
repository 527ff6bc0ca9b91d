//! A matrix whose columns are dealt out in turn, saved to one file in row order and read back by rows.

use amlink_mpi::{Datatype, Distribution, Equivalence, Mode, Order, Pointer, Result};
use clap::Parser;
use std::path::PathBuf;
use std::time::Instant;

/// Writes a matrix collectively, checks the file, and deletes it.
#[derive(Parser)]
struct Args {
    /// The matrix has this many rows and columns
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..))]
    size: u16,
    /// The file to make. It must not exist, and every rank must see it
    #[arg(long, default_value = "checkpoint.matrix")]
    file: PathBuf,
}

fn main() -> Result<()> {
    let Args { size, file: path } = Args::parse();
    let (n, element) = (usize::from(size), u64::equivalent_datatype());
    amlink_mpi::run(|world| {
        let (rank, ranks) = (world.rank(), world.size());
        let own: Vec<u64> = (0..n)
            .flat_map(|row| (rank..n).step_by(ranks).map(move |column| (row * n + column) as u64))
            .collect();
        let dealt = [Distribution::Whole, Distribution::Cyclic(None)];
        let file = world.open_file(&path, Mode::read_write().create_new().delete_on_close())?;
        file.set_view(
            0,
            &element,
            &Datatype::distributed_array(rank, &[n, n], &dealt, &[1, ranks], Order::C, &element)?,
        )?;
        let start = Instant::now();
        file.write_all(Pointer::At(0), &own)?;
        let rate = (8 * n * n) as f64 / start.elapsed().as_secs_f64();

        let (first, end) = (n * (n * rank / ranks), n * (n * (rank + 1) / ranks));
        let mut rows = vec![0u64; end - first];
        file.set_view(0, &element, &element)?;
        file.read_all_into(Pointer::Shared, &mut rows)?;
        assert!(rows.into_iter().eq(first as u64..end as u64));
        if rank == 0 {
            println!("{n} × {n} from {ranks} ranks: {:.0} MB a second, verified", rate / 1e6);
        }
        file.close()
    })
    .map(drop)
}
