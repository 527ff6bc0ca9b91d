//! Internal to amlink: its one C library, which translates [MPI](mpi), [OpenSHMEM](shmem) and [active messages](messages) into calls on
//! one rank. It is called `libmpi_abi.so.1`, as MPI's standard ABI requires.

#![allow(clippy::too_many_arguments, reason = "the standards fix the arguments")]
#![allow(rustdoc::private_intra_doc_links, reason = "only its maintainers read its docs")]

#[macro_use]
mod export;

mod at_exit;
mod call;
mod lock;
mod messages;
mod mpi;
mod report;
mod runtime;
mod shmem;
mod streams;

use std::path::Path;

pub use mpi::coverage;

/// Writes every header into a folder.
pub fn write_headers(folder: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(folder.join("mpp"))?;
    let headers = [
        ("mpi.h", &*mpi::header()),
        ("amlink.h", include_str!("../include/amlink.h")),
        ("shmem.h", include_str!(concat!(env!("OUT_DIR"), "/shmem.h"))),
        ("pshmem.h", include_str!(concat!(env!("OUT_DIR"), "/pshmem.h"))),
        ("shmemx.h", "/* amlink has no extensions to OpenSHMEM. */\n#include <shmem.h>\n"),
        ("mpp/shmem.h", "/* The deprecated place of this header. */\n#include <shmem.h>\n"),
        ("mpp/shmemx.h", "/* The deprecated place of this header. */\n#include <shmemx.h>\n"),
    ];
    headers.iter().try_for_each(|(name, text)| std::fs::write(folder.join(name), text))
}
