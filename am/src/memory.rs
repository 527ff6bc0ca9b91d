//! Remote memory: segments that every rank can reach, and buffers that transfers land in.
//!
//! A rank keeps its segments in two tables. The [`Initiator`]'s serves the program's own accesses, with no lock.
//! The one in [`Memory`] is under the engine's lock, and serves handlers and the accesses that others ship here.

pub mod access;
pub mod atomic;
pub mod chunk;
pub mod completion;
mod far;
pub mod loan;
pub mod pointer;
pub mod segment;
pub mod service;
mod table;

pub use table::Table;

use crate::progress::member::Member;
use crate::{Error, ErrorKind, GlobalPtr};
use amlink_nic::Region;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;

/// What an access to a segment is checked against.
#[derive(Clone)]
pub struct Shape {
    owners: Range<usize>,
    len: usize,
    element_bytes: usize,
}

impl Shape {
    fn of(region: &Region) -> Self {
        Self { owners: region.owners(), len: region.part_len(), element_bytes: region.element_bytes() }
    }
}

/// Why a segment of this shape has no `count` elements at `ptr`.
#[cold]
fn explain<T>(shape: Option<Shape>, ptr: GlobalPtr<T>, count: usize, ranks: usize) -> Error {
    let (segment, index, size) = (ptr.segment, ptr.index() as isize, size_of::<T>());
    let (kind, message) = match shape {
        None if ptr.is_null() => (ErrorKind::OutOfRange, "the pointer is null".into()),
        None => (
            ErrorKind::Stale,
            format!(
                "segment {segment} has been freed, is lent by `with_local` or `with_part`, or never existed"
            ),
        ),
        Some(_) if ptr.rank() >= ranks => return Error::no_such_rank(ptr.rank(), ranks),
        Some(Shape { owners, .. }) if !owners.contains(&ptr.rank()) => (
            ErrorKind::OutOfRange,
            format!("segment {segment} was allocated by another rank alone, not by {}", ptr.rank()),
        ),
        Some(Shape { element_bytes: actual, .. }) if actual != size => (
            ErrorKind::Stale,
            format!("segment {segment} has elements of {actual} bytes, and the pointer of {size}"),
        ),
        Some(Shape { len, .. }) => {
            let which = if count == 1 {
                format!("element {index} is")
            } else {
                format!("a range stays at one rank, and {count} elements from {index} are")
            };
            (
                ErrorKind::OutOfRange,
                format!("{which} outside segment {segment}, which has {len} at each rank"),
            )
        }
    };
    Error::new(kind, message)
}

/// What handlers can reach.
pub struct Memory {
    pub segments: Table,
    pub loans: loan::Loans,
}

/// The program's side.
pub struct Initiator {
    pub segments: RefCell<Table>,
    /// For each rank, whether it is reached by loads and stores; and whether all are.
    direct: Box<[bool]>,
    all_direct: bool,
    /// What each live segment was allocated as, for messages.
    names: RefCell<BTreeMap<u32, String>>,
    /// The chunks on other islands that have been used.
    far_chunks: RefCell<BTreeMap<u32, Shape>>,
    /// Blocking accesses, of which each 256th polls.
    turns: Cell<u8>,
    /// The ranks with accesses under way, and whether each is in that list.
    unsettled: RefCell<Vec<usize>>,
    listed: Box<[Cell<bool>]>,
    /// The ranks that have been asked to confirm their accesses and not yet heard, with the tickets.
    flushing: RefCell<Vec<(usize, u32)>>,
}

impl Initiator {
    pub fn new(member: &Member) -> Self {
        let (segments, (unsettled, flushing)) = (Table::new(member).into(), Default::default());
        let listed = vec![Cell::new(false); member.ranks].into();
        let is_direct = |rank| rank == member.rank || (member.settings.direct && member.is_near(rank));
        Self {
            segments,
            direct: (0..member.ranks).map(is_direct).collect(),
            all_direct: member.settings.profile.is_none() && (0..member.ranks).all(is_direct),
            names: RefCell::default(),
            far_chunks: RefCell::default(),
            turns: Cell::new(0),
            unsettled,
            listed,
            flushing,
        }
    }

    /// Notes that an access is about to be shipped to `rank`, which exists.
    #[inline]
    fn unsettle(&self, rank: usize) {
        if !self.listed[rank].replace(true) {
            self.unsettled.borrow_mut().push(rank);
        }
    }
}
