//! Makes OpenSHMEM's symbols and headers from one table, and gives the library the name that MPI's standard ABI requires.

mod header;
mod table;
mod types;

use std::fmt::Write;
use std::path::Path;

use table::Function;

/// The lines that export each function under its own name and the profiling interface's.
fn exports(functions: &[Function]) -> String {
    let mut text = String::new();
    for function @ Function { name, body, .. } in functions.iter().filter(|one| !one.body.is_empty()) {
        let registers = if function.takes_float() { "1, 2" } else { "0, 1" };
        for prefix in ["", "p"] {
            writeln!(text, "export_named!(\"{prefix}{name}\", {body}, {registers});")
                .expect("it is in memory");
        }
    }
    text
}

fn main() -> std::io::Result<()> {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmpi_abi.so.1");
    println!("cargo::rerun-if-changed=build");
    let (folder, functions) = (std::env::var_os("OUT_DIR").expect("cargo sets it"), table::functions());
    let write = |name, text| std::fs::write(Path::new(&folder).join(name), text);
    write("shmem_exports.rs", exports(&functions))?;
    write("shmem.h", header::shmem(&functions))?;
    write("pshmem.h", header::pshmem(&functions))
}
