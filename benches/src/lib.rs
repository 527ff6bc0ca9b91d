//! Internal to amlink: the benchmark workloads, their records and their summaries. It has no stable API.
//!
//! Workloads use the public API alone, make one call for each message or word, and check their own results.

#![forbid(unsafe_code)]

mod applications;
mod calibration;
mod case;
mod comparison;
mod load;
mod ratio;
mod record;
mod summary;
mod validation;
mod workloads;

pub use calibration::{Calibration, Trial};
pub use case::{Case, MODES, Workload};
pub use comparison::{Sweep, sweeps, verdict};
pub use load::busy_cores;
pub use ratio::{Ratio, Verdict};
pub use record::{FORMAT, Metric, Record, Threads, measure, measure_floor};
pub use summary::{Spread, Summary};
pub use validation::{STEPS, checks, is_replayed, measured_ns, predict};
