//! Memory that a program lends to the engine: buffers for the length of an operation, and segments until they are freed.

mod address;
mod chunks;
mod loan;
mod names;
mod scope;
mod segments;
mod team_parts;

pub use address::{Access, Address, Element, Shape, Target, Untyped};
pub use chunks::chunk_number;
pub use loan::{Loan, Strided};
pub use scope::{Lease, Scope, ScopeName, Scopes};
pub use segments::Segments;
pub use team_parts::TeamParts;
