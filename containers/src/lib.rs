//! Distributed containers on active messages: a [`Map`], a [`Set`], a [`CountingSet`], a [`Bag`] and a [`DisjointSet`].
//!
//! What it promises:
//!
//! - Each key lives at one rank, chosen by its hash. A rank's operations on one key run there in the order in which it made them,
//!   unless some were made inside a `for_each` or a visitor and others outside.
//! - An update only sends a message. A look-up gives an [`Answer`], which can be waited for or awaited.
//! - Dropping a container never waits or communicates, and its part goes on serving other ranks. Its memory goes at the first
//!   quiescence that all ranks enter after dropping it.
//!
//! What it does not: another rank's updates are sure to be seen only after [`Rank::quiesce`](amlink_am::Rank::quiesce), or a
//! collective method of the container.
//!
//! ```
//! use amlink_containers::{Map, am};
//!
//! am::run(|rank| {
//!     let ages = Map::<String, u32>::new(rank)?; // every rank creates it
//!     ages.insert("Ada", &36)?;
//!     rank.quiesce()?;
//!     assert_eq!(ages.get("Ada")?.wait()?, Some(36));
//!     ages.free()
//! })?;
//! # Ok::<(), am::Error>(())
//! ```
//!
//! # Errors
//!
//! Every method has the errors of [`Rank`](amlink_am::Rank), and gives [`Encoding`](amlink_am::ErrorKind::Encoding) for a key or a
//! value that [`Serde`](amlink_am::Serde) would refuse.

#![forbid(unsafe_code)]

mod answer;
mod bag;
mod counting_set;
mod disjoint_set;
mod encoding;
mod key;
mod keyed;
mod map;
mod set;
mod table;
mod visitor;

pub use amlink_am::{self as am, Completion, Error, ErrorKind, Job, Result};
pub use answer::Answer;
pub use bag::Bag;
pub use counting_set::CountingSet;
pub use disjoint_set::DisjointSet;
pub use encoding::Value;
pub use key::{AsKey, Key};
pub use map::Map;
pub use set::Set;
pub use table::Entry;
pub use visitor::Visitor;

#[cfg(doctest)]
#[doc = include_str!("../../docs/containers.md")]
struct Docs;
