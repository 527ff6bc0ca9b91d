//! Prints `mpi.h`.

fn main() {
    print!("{}", mpi_abi::header());
}
