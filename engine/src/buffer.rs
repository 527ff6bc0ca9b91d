//! Memory that a program lends to the engine: buffers for the length of an operation, and segments until they are freed.

mod chunks;
mod loan;
mod scope;
mod segments;

pub use chunks::{Chunks, chunk_number};
pub use loan::{Loan, Strided};
pub use scope::{Lease, Scope, Scopes};
pub use segments::{Address, Segments, Shape, explain};
