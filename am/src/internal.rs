//! Internal to amlink: what its own crates need beyond the public API. None of it is stable.

pub use crate::job::settings::{SETTINGS, Setting, Settings, parse_size, show_size};
pub use crate::progress::record::{MAX_CALLS, MAX_HANDLERS, MAX_SEGMENTS};
pub use amlink_nic::MAX_ENDPOINTS as MAX_RANKS;
pub use amlink_offload::{Seat, allowed_cores, cpu_quota};

use crate::{Error, ErrorKind, GlobalPtr, Rank, Result};

/// An error of another layer's.
pub fn error(kind: ErrorKind, message: String) -> Error {
    Error::new(kind, message)
}

/// [`Rank::signal`] for a word that this rank alone writes: a plain store, with no read-modify-write.
#[inline]
#[track_caller]
pub fn signal_total(rank: &Rank, word: GlobalPtr<u64>, total: u64) -> Result<()> {
    rank.signal_total(word, total)
}
