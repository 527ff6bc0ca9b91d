//! The operations of reductions and scans, with their types erased.

use std::sync::Arc;

use amlink_collective::{Operation, Side};

/// The name of each operation, indexed by its code. The code is part of a collective's signature.
pub(super) const NAMES: [&str; 13] = [
    "nothing",
    "a closure",
    "a commutative closure",
    "Sum",
    "Product",
    "Min",
    "Max",
    "BitAnd",
    "BitOr",
    "BitXor",
    "a user-defined function",
    "a commutative user-defined function",
    "a predefined operation",
];

/// The code of an operation that only the program's own thread may run. The next is that of one that commutes.
pub(super) const DEFERRED: u8 = 10;

/// The code of a built-in operation that has no name of its own.
pub const PREDEFINED: u8 = 12;

/// An operation with its type erased: it combines whole elements into the first slice.
pub type Combine<'a> = dyn Fn(&mut [u8], &[u8], Side) + Send + Sync + 'a;

/// What a collective knows of its operation.
#[derive(Clone, Copy)]
pub struct Reducer<'a> {
    pub code: u8,
    pub combine: &'a Combine<'a>,
}

impl Reducer<'_> {
    pub const NONE: Reducer<'static> =
        Reducer { code: 0, combine: &|ours, _, _| assert!(ours.is_empty(), "it has no operation") };
}

pub(super) fn kind(code: u8) -> Operation {
    match code {
        1 | DEFERRED => Operation::Ordered,
        _ if code == 2 || is_deferred(code) => Operation::Commutative,
        _ => Operation::BuiltIn,
    }
}

pub(super) fn is_deferred(code: u8) -> bool {
    (DEFERRED..PREDEFINED).contains(&code)
}

/// A [`Reducer`] that owns its function.
#[derive(Clone)]
pub struct Combiner {
    pub code: u8,
    combine: Arc<Combine<'static>>,
}

impl Combiner {
    /// An operation that the co-processor may run.
    pub fn new(code: u8, combine: impl Fn(&mut [u8], &[u8], Side) + Send + Sync + 'static) -> Self {
        Self { code, combine: Arc::new(combine) }
    }

    /// An operation that runs only on an application thread, within a wait or a poll.
    pub fn deferred(
        commutes: bool,
        combine: impl Fn(&mut [u8], &[u8], Side) + Send + Sync + 'static,
    ) -> Self {
        Self::new(DEFERRED + u8::from(commutes), combine)
    }

    /// Combines `theirs` into `ours`.
    #[inline]
    pub fn apply(&self, ours: &mut [u8], theirs: &[u8], side: Side) {
        (self.combine)(ours, theirs, side);
    }

    #[inline]
    pub(super) fn reducer(this: Option<&Self>) -> Reducer<'_> {
        this.map_or(Reducer::NONE, |this| Reducer { code: this.code, combine: &*this.combine })
    }
}
