//! Internal to amlink: what the runtime and the model both need, so that the model can be built without the runtime. It has
//! no stable API of its own, but `amlink-am` and `amlink-logp` export some of its types.

#![forbid(unsafe_code)]

pub mod account;
mod error;
pub mod files;
pub mod match_queue;
mod modes;
pub mod sources;
pub mod timings;

pub use error::{Error, ErrorKind, Result};
pub use modes::{Offload, Rules, TcpBackend, Transport, refuse_setting};

/// The most ranks in a job.
pub const MAX_RANKS: usize = 1 << 20;

/// Writes cores or ranks as `3,8-11`.
pub fn show_cores(cores: &[usize]) -> String {
    let show = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    cores.chunk_by(|a, b| a + 1 == *b).map(show).collect::<Vec<_>>().join(",")
}
