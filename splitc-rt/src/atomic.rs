//! Atomics, and waiting on one's own memory.

use amlink_am::{Atomic, AtomicOp, Completion, Get, GlobalPtr, Pod, Result};

use crate::SplitC;

/// # Atomics
///
/// These are atomic with each other.
impl SplitC<'_> {
    /// Starts to combine an element with `operand`, and returns nothing. [`SplitC::sync`] completes it.
    #[inline(always)]
    #[track_caller]
    pub fn update<T: Atomic>(&self, ptr: GlobalPtr<T>, op: AtomicOp, operand: T) -> Result<()> {
        self.rank.update(ptr, op, operand)
    }

    /// Combines an element with `operand`, and returns what it held before.
    #[inline(always)]
    #[track_caller]
    pub fn fetch_update<T: Atomic>(&self, ptr: GlobalPtr<T>, op: AtomicOp, operand: T) -> Result<T> {
        self.rank.fetch_update(ptr, op, operand)
    }

    /// Adds to an element, and returns what it held before.
    #[inline]
    #[track_caller]
    pub fn fetch_add<T: Atomic>(&self, ptr: GlobalPtr<T>, amount: T) -> Result<T> {
        self.fetch_update(ptr, AtomicOp::Add, amount)
    }

    /// Replaces an element, and returns what it held before.
    #[inline]
    #[track_caller]
    pub fn exchange<T: Atomic>(&self, ptr: GlobalPtr<T>, new: T) -> Result<T> {
        self.fetch_update(ptr, AtomicOp::Swap, new)
    }

    /// Sets a word to 1, and returns whether it was other than 0 before.
    #[inline]
    #[track_caller]
    pub fn test_and_set(&self, ptr: GlobalPtr<u64>) -> Result<bool> {
        Ok(self.exchange(ptr, 1)? != 0)
    }

    /// Writes `new` if the element has the bits of `expected`, and returns what it held before.
    #[inline]
    #[track_caller]
    pub fn compare_swap<T: Atomic>(&self, ptr: GlobalPtr<T>, expected: T, new: T) -> Result<T> {
        self.rank.compare_swap(ptr, expected, new)
    }

    /// Adds to a word once this rank's earlier puts to the same rank have landed, and wakes that rank if it is in
    /// [`SplitC::wait_for`].
    #[inline]
    #[track_caller]
    pub fn signal(&self, word: GlobalPtr<u64>, amount: u64) -> Result<()> {
        self.rank.signal(word, amount)
    }

    /// Waits until an element of this rank's own memory satisfies `holds`, and returns it.
    ///
    /// # Errors
    /// As [`Rank::wait_for`](amlink_am::Rank::wait_for), which also says how soon it notices.
    #[track_caller]
    pub fn wait_for<T: Pod>(&self, ptr: GlobalPtr<T>, holds: impl Fn(T) -> bool) -> Result<T> {
        self.rank.wait_for(ptr, holds)
    }
}

/// # Split-phase atomics
///
/// Each starts the operation of that name. Its result can be waited for or awaited, and [`SplitC::sync`] completes it too.
impl<'r> SplitC<'r> {
    /// Starts [`SplitC::fetch_update`].
    #[inline(always)]
    #[track_caller]
    pub fn start_fetch_update<T: Atomic>(
        &self,
        ptr: GlobalPtr<T>,
        op: AtomicOp,
        operand: T,
    ) -> Result<Get<'r, T>> {
        self.rank.start_fetch_update(ptr, op, operand)
    }

    /// Starts [`SplitC::fetch_add`].
    #[inline]
    #[track_caller]
    pub fn start_fetch_add<T: Atomic>(&self, ptr: GlobalPtr<T>, amount: T) -> Result<Get<'r, T>> {
        self.start_fetch_update(ptr, AtomicOp::Add, amount)
    }

    /// Starts [`SplitC::exchange`].
    #[inline]
    #[track_caller]
    pub fn start_exchange<T: Atomic>(&self, ptr: GlobalPtr<T>, new: T) -> Result<Get<'r, T>> {
        self.start_fetch_update(ptr, AtomicOp::Swap, new)
    }

    /// Starts [`SplitC::test_and_set`].
    #[track_caller]
    pub fn start_test_and_set(&self, ptr: GlobalPtr<u64>) -> Result<Completion<'r, bool>> {
        Ok(self.start_exchange(ptr, 1)?.map(|before| before != 0))
    }

    /// Starts [`SplitC::compare_swap`].
    #[inline]
    #[track_caller]
    pub fn start_compare_swap<T: Atomic>(
        &self,
        ptr: GlobalPtr<T>,
        expected: T,
        new: T,
    ) -> Result<Get<'r, T>> {
        self.rank.start_compare_swap(ptr, expected, new)
    }
}
