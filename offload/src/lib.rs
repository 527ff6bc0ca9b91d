//! Internal to amlink: the co-processor thread, which core each thread gets, and how it idles. It has no
//! stable API.
//!
//! This crate drives a step that returns the work done. It does not know what the step does.

mod claims;
mod coprocessor;
mod host;
mod idle;
mod placement;
mod presence;
mod scheduler;
mod topology;
mod yields;

pub use claims::Claims;
pub use coprocessor::{Coprocessor, CoprocessorSettings, Policy, STACK_BYTES, Step, Stepper, follow_up_time};
pub use host::{allowed_cores, cpu_quota, joint_quota};
pub use idle::{Advice, Idler, SECOND_LOOK};
pub use placement::{Binding, CoprocessorCores, Request, Role, place};
pub use presence::Presence;
pub use scheduler::{MAX_CORES, Pinned, affinity, pin};
pub use topology::{Cpu, Domain, describe, domains};
