//! Transfers of consecutive indices, across owners.

use amlink_am::{GlobalPtr, Pod, Result};

use crate::SplitC;
use crate::array::{Array, View};

/// Runs of at least this many bytes are each a bulk access. Shorter ones go element by element, in batches.
const LONG_RUN_BYTES: usize = 128;

/// Each piece of a range that lies together at one owner, as its start and its length.
fn runs<'a, T>(
    array: &'a View<'_, T>,
    mut index: usize,
    count: usize,
) -> impl Iterator<Item = (GlobalPtr<T>, usize)> + 'a {
    let end = index + count;
    std::iter::from_fn(move || {
        let len = (index < end).then(|| array.run(index).min(end - index))?;
        index += len;
        Some((array.at(index - len), len))
    })
}

/// The first run may be the end of a block, so the second is the one to judge by. Uneven parts have only one run each.
fn has_short_runs<T>(array: &View<'_, T>, start: usize, count: usize) -> bool {
    let is_short = |(_, len): (_, usize)| len * size_of::<T>() < LONG_RUN_BYTES;
    runs(array, start, count).skip(1).take(4).filter(|&run| is_short(run)).count() == 4
}

/// # Ranges of indices
///
/// Each covers the indices from `start` on, wherever they are, and gives [`OutOfRange`](crate::ErrorKind::OutOfRange) before it
/// touches any unless all exist.
impl<'r> SplitC<'r> {
    /// Fills `into`, and waits for that.
    #[track_caller]
    pub fn read_range<T: Pod>(
        &self,
        array: impl Array<'r, T>,
        start: usize,
        mut into: &mut [T],
    ) -> Result<()> {
        let (array, count) = (array.view(), into.len());
        array.check(start, count)?;
        if has_short_runs(&array, start, count) {
            return self.rank.read_each((start..start + count).map(|index| array.at(index)), into);
        }
        let mut pieces = runs(&array, start, count)
            .map(|(from, len)| (from, into.split_off_mut(..len).expect("the runs add up")));
        self.rank.with_gets(|gets| pieces.try_for_each(|(from, piece)| gets.get_slice(from, piece)))
    }

    /// Starts to write `items`, which may be used again as soon as this returns. [`SplitC::sync`] completes it.
    #[track_caller]
    pub fn put_range<T: Pod>(&self, array: impl Array<'r, T>, start: usize, mut items: &[T]) -> Result<()> {
        let (array, count) = (array.view(), items.len());
        array.check(start, count)?;
        if has_short_runs(&array, start, count) {
            return self.rank.put_each((start..start + count).map(|index| array.at(index)), items);
        }
        for (to, len) in runs(&array, start, count) {
            self.rank.put_slice(to, items.split_off(..len).expect("the runs add up"))?;
        }
        Ok(())
    }

    /// [`SplitC::put_range`], and then [`SplitC::sync`].
    #[track_caller]
    pub fn write_range<T: Pod>(&self, array: impl Array<'r, T>, start: usize, items: &[T]) -> Result<()> {
        self.put_range(array, start, items)?;
        self.sync()
    }
}
