//! Writes the headers into the folder that it is given.

fn main() -> std::io::Result<()> {
    mpi_abi::write_headers(std::env::args_os().nth(1).expect("usage: amlink-headers FOLDER").as_ref())
}
