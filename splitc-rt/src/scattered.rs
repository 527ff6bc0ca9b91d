//! Strided and indexed transfers.

use amlink_am::{Error, ErrorKind, GlobalPtr, Pod, Result};

use crate::{SplitC, Spread};

fn strided<T>(
    first: GlobalPtr<T>,
    stride: usize,
    count: usize,
) -> impl Iterator<Item = GlobalPtr<T>> + Clone {
    // Half of the address space is outside every segment, and cannot wrap back into one.
    (0..count).map(move |i| first + i.saturating_mul(stride).min(isize::MAX as usize))
}

/// # Strided and indexed transfers
///
/// Every place is checked before any is touched.
impl SplitC<'_> {
    #[track_caller]
    fn read_each<T: Pod>(
        &self,
        places: impl Iterator<Item = GlobalPtr<T>> + Clone,
        into: &mut [T],
    ) -> Result<()> {
        places.clone().try_for_each(|from| self.rank.check_access(from, 1))?;
        self.rank.read_each(places, into)
    }

    #[track_caller]
    fn put_each<T: Pod>(
        &self,
        places: impl Iterator<Item = GlobalPtr<T>> + Clone,
        items: &[T],
    ) -> Result<()> {
        places.clone().try_for_each(|to| self.rank.check_access(to, 1))?;
        for (to, &item) in places.zip(items) {
            self.put(to, item)?;
        }
        Ok(())
    }

    /// Fills `into` from every `stride`th element at one rank, and waits for that.
    #[track_caller]
    pub fn read_strided<T: Pod>(&self, from: GlobalPtr<T>, stride: usize, into: &mut [T]) -> Result<()> {
        self.read_each(strided(from, stride, into.len()), into)
    }

    /// Starts to write `items` to every `stride`th element at one rank.
    #[track_caller]
    pub fn put_strided<T: Pod>(&self, to: GlobalPtr<T>, stride: usize, items: &[T]) -> Result<()> {
        self.put_each(strided(to, stride, items.len()), items)
    }

    /// Reads the elements at `indices`, wherever they are, and waits for them.
    #[track_caller]
    pub fn read_indexed<T: Pod>(&self, array: Spread<T>, indices: &[usize]) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); indices.len()];
        self.read_each(indices.iter().map(|&index| array.at(index)), &mut values).map(|()| values)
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
        self.put_each(indices.iter().map(|&index| array.at(index)), items)
    }
}
