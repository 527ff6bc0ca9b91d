//! Accesses to one field of an element.

use amlink_am::{Atomic, AtomicOp, FieldPtr, Get, Pod, Result};

use crate::SplitC;

/// # Fields
///
/// Each is the access of that name, through a pointer from [`GlobalPtr::field`](crate::GlobalPtr::field). The
/// [rank](SplitC::job_rank) has the split-phase atomics.
impl<'r> SplitC<'r> {
    /// As [`SplitC::read`].
    #[inline]
    #[track_caller]
    pub fn read_field<T, F: Pod>(&self, from: FieldPtr<T, F>) -> Result<F> {
        self.rank.read_field(from)
    }

    /// As [`SplitC::write`].
    #[inline]
    #[track_caller]
    pub fn write_field<T, F: Pod>(&self, to: FieldPtr<T, F>, value: F) -> Result<()> {
        self.rank.put_field(to, value)?;
        self.rank.completion(to.element().rank())?.wait()
    }

    /// As [`SplitC::get`].
    #[inline]
    #[track_caller]
    pub fn get_field<T, F: Pod>(&self, from: FieldPtr<T, F>) -> Result<Get<'r, F>> {
        self.rank.get_field(from)
    }

    /// As [`SplitC::put`].
    #[inline]
    #[track_caller]
    pub fn put_field<T, F: Pod>(&self, to: FieldPtr<T, F>, value: F) -> Result<()> {
        self.rank.put_field(to, value)
    }

    /// As [`SplitC::fetch_update`], for a field of exactly one unit.
    #[inline]
    #[track_caller]
    pub fn fetch_update_field<T, F: Atomic>(
        &self,
        ptr: FieldPtr<T, F>,
        op: AtomicOp,
        operand: F,
    ) -> Result<F> {
        self.rank.fetch_update_field(ptr, op, operand)
    }

    /// As [`SplitC::compare_swap`], for a field of exactly one unit.
    #[inline]
    #[track_caller]
    pub fn compare_swap_field<T, F: Atomic>(&self, ptr: FieldPtr<T, F>, expected: F, new: F) -> Result<F> {
        self.rank.compare_swap_field(ptr, expected, new)
    }
}
