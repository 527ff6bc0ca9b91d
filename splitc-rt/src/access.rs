//! Read, write, get and put.

use amlink_am::{Get, GetSlice, Gets, GlobalPtr, Pod, Result};

use crate::SplitC;

/// # Read, write, get and put
///
/// A bulk access covers consecutive elements of one rank's part, which need not have consecutive indices. From `a.at(0)` of a cyclic
/// array on two ranks, those are elements 0, 2, 4 and so on. [`SplitC::read_range`] and [`SplitC::put_range`] go by indices.
impl<'r> SplitC<'r> {
    /// Reads a value, and waits for it.
    #[inline(always)]
    #[track_caller]
    pub fn read<T: Pod>(&self, from: GlobalPtr<T>) -> Result<T> {
        self.rank.read(from)
    }

    /// Writes a value, and waits until it is there.
    #[inline]
    #[track_caller]
    pub fn write<T: Pod>(&self, to: GlobalPtr<T>, value: T) -> Result<()> {
        self.bulk_write(to, &[value])
    }

    /// Starts to read a value. [`Get::wait`] gives it, and after [`SplitC::sync`] does so at once.
    #[inline(always)]
    #[track_caller]
    pub fn get<T: Pod>(&self, from: GlobalPtr<T>) -> Result<Get<'r, T>> {
        self.rank.get(from)
    }

    /// Starts to write a value. [`SplitC::sync`] completes it.
    #[inline(always)]
    #[track_caller]
    pub fn put<T: Pod>(&self, to: GlobalPtr<T>, value: T) -> Result<()> {
        self.rank.put(to, value)
    }

    /// Fills `into` from one rank's part, and waits for that. For consecutive indices of an array, use [`SplitC::read_range`].
    #[inline]
    #[track_caller]
    pub fn bulk_read<T: Pod>(&self, from: GlobalPtr<T>, into: &mut [T]) -> Result<()> {
        self.rank.read_slice(from, into)
    }

    /// Writes `items`, and waits until they are there.
    #[inline]
    #[track_caller]
    pub fn bulk_write<T: Pod>(&self, to: GlobalPtr<T>, items: &[T]) -> Result<()> {
        self.rank.put_slice(to, items)?;
        self.rank.completion(to.rank())?.wait()
    }

    /// Starts to fill `buffer`. [`GetSlice::wait`] gives it back.
    #[inline]
    #[track_caller]
    pub fn bulk_get<T: Pod>(&self, from: GlobalPtr<T>, buffer: Vec<T>) -> Result<GetSlice<'r, T>> {
        self.rank.get_slice(from, buffer)
    }

    /// Runs `body`, which starts gets into borrowed slices and can compute while they travel, and then waits until those are full.
    /// See [`Rank::with_gets`](amlink_am::Rank::with_gets).
    #[track_caller]
    pub fn with_gets<'env, R>(&self, body: impl FnOnce(&mut Gets<'_, 'env>) -> Result<R>) -> Result<R> {
        self.rank.with_gets(body)
    }

    /// Starts to write `items`, which may be used again as soon as this returns.
    #[inline]
    #[track_caller]
    pub fn bulk_put<T: Pod>(&self, to: GlobalPtr<T>, items: &[T]) -> Result<()> {
        self.rank.put_slice(to, items)
    }

    /// Waits until all of this rank's gets and puts are complete.
    #[inline]
    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        self.rank.complete()
    }

    /// Polls once, and returns whether [`SplitC::sync`] would not wait.
    #[track_caller]
    pub fn is_sync(&self) -> Result<bool> {
        self.rank.is_complete()
    }
}
