//! Strided and indexed transfers, and atomics at many indices.

use amlink_am::{Atomic, AtomicOp, GlobalPtr, Pod, Result};

use crate::SplitC;
use crate::array::{Array, View, check_lens};

fn strided<T>(
    first: GlobalPtr<T>,
    stride: usize,
    count: usize,
) -> impl DoubleEndedIterator<Item = GlobalPtr<T>> {
    // Half of the address space is outside every segment, and cannot wrap back into one.
    (0..count).map(move |i| first + i.saturating_mul(stride).min(isize::MAX as usize))
}

/// # Strided and indexed transfers
///
/// Every place is checked before any is touched.
impl<'r> SplitC<'r> {
    /// The places lie between the first and the last.
    #[track_caller]
    fn check_strided<T>(&self, first: GlobalPtr<T>, stride: usize, count: usize) -> Result<()> {
        let mut places = strided(first, stride, count);
        places
            .next()
            .into_iter()
            .chain(places.next_back())
            .try_for_each(|place| self.rank.check_access(place, 1))
    }

    /// An array's own indices all lead into its segment, which one of them shows to be there.
    #[track_caller]
    pub(crate) fn check_indexed<T>(
        &self,
        array: &View<'_, T>,
        indices: &[usize],
        items: usize,
    ) -> Result<()> {
        check_lens(indices, items)?;
        indices.iter().max().map_or(Ok(()), |&highest| self.rank.check_access(array.at(highest), 1))
    }

    /// Fills `into` from every `stride`th element at one rank, and waits for that.
    #[track_caller]
    pub fn read_strided<T: Pod>(&self, from: GlobalPtr<T>, stride: usize, into: &mut [T]) -> Result<()> {
        self.check_strided(from, stride, into.len())?;
        self.rank.read_each(strided(from, stride, into.len()), into)
    }

    /// Starts to write `items` to every `stride`th element at one rank.
    #[track_caller]
    pub fn put_strided<T: Pod>(&self, to: GlobalPtr<T>, stride: usize, items: &[T]) -> Result<()> {
        self.check_strided(to, stride, items.len())?;
        self.rank.put_each(strided(to, stride, items.len()), items)
    }

    /// Reads the elements at `indices`, wherever they are, and waits for them.
    #[track_caller]
    pub fn read_indexed<T: Pod>(&self, array: impl Array<'r, T>, indices: &[usize]) -> Result<Vec<T>> {
        let array = array.view();
        self.check_indexed(&array, indices, indices.len())?;
        let mut values = vec![T::zeroed(); indices.len()];
        self.rank.read_each(indices.iter().map(|&index| array.at(index)), &mut values).map(|()| values)
    }

    /// Starts to write `items` to the elements at `indices`.
    ///
    /// # Errors
    /// [`OutOfRange`](crate::ErrorKind::OutOfRange) if their lengths differ.
    #[track_caller]
    pub fn put_indexed<T: Pod>(
        &self,
        array: impl Array<'r, T>,
        indices: &[usize],
        items: &[T],
    ) -> Result<()> {
        let array = array.view();
        self.check_indexed(&array, indices, items.len())?;
        self.rank.put_each(indices.iter().map(|&index| array.at(index)), items)
    }
}

/// # Atomics at many indices
///
/// Each does the operation of that name at every index, with that index's operands. Those at one index are done in order. All are
/// checked first, and lists of different lengths give [`OutOfRange`](crate::ErrorKind::OutOfRange).
impl<'r> SplitC<'r> {
    /// Starts the updates. [`SplitC::sync`] completes them.
    #[track_caller]
    pub fn update_indexed<T: Atomic>(
        &self,
        array: impl Array<'r, T>,
        indices: &[usize],
        op: AtomicOp,
        operands: &[T],
    ) -> Result<()> {
        let array = array.view();
        self.check_indexed(&array, indices, operands.len())?;
        for (&index, &operand) in indices.iter().zip(operands) {
            self.rank.update(array.at(index), op, operand)?;
        }
        Ok(())
    }

    /// Returns what each element held before.
    #[track_caller]
    pub fn fetch_update_indexed<T: Atomic>(
        &self,
        array: impl Array<'r, T>,
        indices: &[usize],
        op: AtomicOp,
        operands: &[T],
    ) -> Result<Vec<T>> {
        let array = array.view();
        self.check_indexed(&array, indices, operands.len())?;
        self.rank.fetch_update_each(
            op,
            indices.iter().zip(operands).map(|(&index, &operand)| (array.at(index), operand)),
        )
    }

    /// Returns what each element held before.
    #[track_caller]
    pub fn compare_swap_indexed<T: Atomic>(
        &self,
        array: impl Array<'r, T>,
        indices: &[usize],
        expected: &[T],
        new: &[T],
    ) -> Result<Vec<T>> {
        let array = array.view();
        check_lens(indices, expected.len())?;
        self.check_indexed(&array, indices, new.len())?;
        let each = indices.iter().zip(expected).zip(new);
        self.rank.compare_swap_each(each.map(|((&index, &expected), &new)| (array.at(index), expected, new)))
    }
}
