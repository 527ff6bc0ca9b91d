//! Strided and indexed transfers.

use amlink_am::{Error, ErrorKind, GlobalPtr, Pod, Result};

use crate::{SplitC, Spread};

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
impl SplitC<'_> {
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
    fn check_indexed<T>(&self, array: &Spread<T>, indices: &[usize]) -> Result<()> {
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
    pub fn read_indexed<T: Pod>(&self, array: Spread<T>, indices: &[usize]) -> Result<Vec<T>> {
        self.check_indexed(&array, indices)?;
        let mut values = vec![T::zeroed(); indices.len()];
        self.rank.read_each(indices.iter().map(|&index| array.at(index)), &mut values).map(|()| values)
    }

    /// Starts to write `items` to the elements at `indices`.
    ///
    /// # Errors
    /// [`ErrorKind::OutOfRange`] if their lengths differ.
    #[track_caller]
    pub fn put_indexed<T: Pod>(&self, array: Spread<T>, indices: &[usize], items: &[T]) -> Result<()> {
        if indices.len() != items.len() {
            let message = format!("there are {} indices for {} items", indices.len(), items.len());
            return Err(Error::new(ErrorKind::OutOfRange, message));
        }
        self.check_indexed(&array, indices)?;
        self.rank.put_each(indices.iter().map(|&index| array.at(index)), items)
    }
}
