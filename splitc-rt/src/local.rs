//! A rank's own part of an array.

use amlink_am::{Error, ErrorKind, GlobalPtr, Pod, Rank, Result};

use crate::SplitC;
use crate::array::{Parts, View};

/// A rank's own part of an array, by places from 0. Other ranks may reach the part meanwhile, so elements are copied
/// in and out, and each access is checked like any other.
#[derive(Clone, Copy, Debug)]
pub struct LocalView<'r, T> {
    rank: &'r Rank,
    first: GlobalPtr<T>,
    len: usize,
}

impl<T: Pod> LocalView<'_, T> {
    /// The number of places in this rank's part. Those of a matrix include the padding of its tiles.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it owns none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    fn at(&self, place: usize) -> Result<GlobalPtr<T>> {
        #[cold]
        fn outside(place: usize, len: usize) -> amlink_am::Error {
            Error::new(
                ErrorKind::OutOfRange,
                format!("element {place} is outside this rank's part, which has {len}"),
            )
        }
        if place < self.len { Ok(self.first + place) } else { Err(outside(place, self.len)) }
    }

    /// Reads an element.
    #[inline(always)]
    pub fn get(&self, place: usize) -> Result<T> {
        self.rank.read(self.at(place)?)
    }

    /// Writes an element. The write is complete at once.
    #[inline(always)]
    pub fn set(&self, place: usize, value: T) -> Result<()> {
        self.rank.put(self.at(place)?, value)
    }

    /// Copies the whole part.
    #[track_caller]
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.rank.get_slice(self.first, vec![T::zeroed(); self.len])?.wait()
    }
}

/// # A rank's own part
impl<'r> SplitC<'r> {
    /// Collective. Completes this rank's accesses, and lends it its part of an array as a plain slice.
    ///
    /// Meanwhile any other access to that array, from any rank, gives [`ErrorKind::Stale`]. Other arrays stay reachable,
    /// and phases on several arrays can nest. What `visit` writes is published when this returns.
    ///
    /// A matrix's slice is whole tiles, padding and all, so its element `(row, column)` is at `matrix.at(row, column).index()`.
    ///
    /// The slice cannot outlive the phase:
    ///
    /// ```compile_fail
    /// fn escape(sc: &splitc_rt::SplitC, array: splitc_rt::Spread<u64>) {
    ///     let slice = sc.with_local(array, |slice| slice).unwrap();
    ///     slice[0] = 1;
    /// }
    /// ```
    #[track_caller]
    pub fn with_local<T: Pod, R>(
        &self,
        array: impl Parts<T>,
        visit: impl FnOnce(&mut [T]) -> R,
    ) -> Result<R> {
        match array.view() {
            View::Job(array) => {
                self.rank.with_part(&array.segment, |part| visit(&mut part[..array.part_len(self.id())]))
            }
            View::Team(array) => array.segment.with_part(visit),
        }
    }

    /// Collective. A read-only phase: [`SplitC::with_local`] with a shared slice, during which all ranks can still read the array.
    /// A put, a store or an atomic operation on it gives [`ErrorKind::Stale`].
    #[track_caller]
    pub fn with_local_read_only<T: Pod, R>(
        &self,
        array: impl Parts<T>,
        visit: impl FnOnce(&[T]) -> R,
    ) -> Result<R> {
        match array.view() {
            View::Job(array) => self
                .rank
                .with_part_read_only(&array.segment, |part| visit(&part[..array.part_len(self.id())])),
            View::Team(array) => array.segment.with_part_read_only(visit),
        }
    }

    /// This rank's part of an array, with no collective call.
    pub fn local<T>(&self, array: impl Parts<T>) -> LocalView<'r, T> {
        let (first, len) = array.view().own();
        LocalView { rank: self.rank, first, len }
    }
}
