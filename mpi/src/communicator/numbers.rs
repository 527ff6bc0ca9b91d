//! Contexts that a communicator's processes agree on with no message, because they ask for them in the same order.

use std::cell::RefCell;
use std::collections::BTreeMap;

use amlink_engine::collective::derived_number;
use serde::Serialize;

use super::Communicator;

/// What a context is for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Purpose {
    Duplicate,
    PersistentNeighbourhood,
    Partitioned { sender: usize, receiver: usize, tag: i32 },
}

/// The contexts so far for each purpose. A rank may be both ends of a transfer, so the sending side has counts of its own.
#[derive(Default)]
pub struct Counts(RefCell<BTreeMap<(Purpose, bool), u64>>);

impl Communicator<'_> {
    /// The next context for a purpose.
    pub(crate) fn derive_context(&self, purpose: Purpose, is_sender: bool) -> u64 {
        let mut counts = self.derived.0.borrow_mut();
        let count = counts.entry((purpose, is_sender)).or_default();
        *count += 1;
        let mut name = [0; 64];
        derived_number(postcard::to_slice(&(self.context, purpose, *count), &mut name).expect("it is short"))
            << 1
    }
}
