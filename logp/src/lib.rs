//! A model of what communication costs with and without a co-processor, a simulator for it, and the analysis of profiles.
//!
//! All times are in nanoseconds.
//!
//! ```
//! use amlink_logp::{LogGops, Schedule};
//!
//! let schedule = Schedule::from_goal("num_ranks 2  rank 0 { send 1b to 1 }  rank 1 { recv 1b from 0 }")?;
//! let outcome = LogGops::default().simulate(&schedule)?;
//! assert_eq!(outcome.finish_ns, [1500.0, 1500.0 + 2500.0 + 1500.0]);
//! # Ok::<(), amlink_logp::Error>(())
//! ```

#![forbid(unsafe_code)]

mod goal;
mod machine;
mod profile;
mod schedule;
mod simulator;

use std::fmt;
use std::path::Path;

pub use amlink_profile::{Offload, Transport};
pub use machine::{Machine, Parameters};
pub use profile::Profile;
pub use profile::replay::{Prediction, Replay};
pub use schedule::{MAX_OPERATIONS, MAX_RANKS, Schedule};
pub use simulator::Outcome;
pub use simulator::loggops::LogGops;
pub use simulator::offload::Scenario;

/// The longest file that is read.
pub const MAX_FILE_BYTES: u64 = 4 << 30;

/// A file or a schedule that cannot be used. Its message names the cause and the place.
#[derive(Clone, Debug)]
pub struct Error(String);

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// What is read of a file before the rest, whose fields depend on it.
#[derive(serde::Deserialize)]
struct Versioned {
    format: u32,
}

impl Versioned {
    fn up_to(self, latest: u32) -> Result<u32> {
        match self.format {
            format if (1..=latest).contains(&format) => Ok(format),
            format => {
                Err(Error(format!("it has format {format}, and this amlink reads formats 1 to {latest}")))
            }
        }
    }
}

/// Gives a file's text to `parse`, and names the file in any error.
fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let named = |error: &dyn fmt::Display| Error(format!("{}: {error}", path.display()));
    if std::fs::metadata(path).map_err(|error| named(&error))?.len() > MAX_FILE_BYTES {
        return Err(named(&"it is longer than the limit of 4 GiB"));
    }
    let bytes = std::fs::read(path).map_err(|error| named(&error))?;
    parse(&encoding_rs::UTF_8.decode(&bytes).0).map_err(|error| named(&error))
}
