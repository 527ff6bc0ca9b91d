//! Broadcast, reductions and scans of one value.

use std::slice::from_mut;

use amlink_am::{Pod, Reduction, Result, Team};

use crate::SplitC;

/// # Collectives
///
/// These complete no access. For slices, and for more collectives, use [`SplitC::world`].
impl<'r> SplitC<'r> {
    /// The team of all ranks.
    #[inline]
    pub fn world(&self) -> Team<'r> {
        self.rank.world()
    }

    /// Collective. Returns the root's `value` at every rank.
    #[track_caller]
    pub fn broadcast<T: Pod>(&self, root: usize, mut value: T) -> Result<T> {
        self.world().broadcast(root, from_mut(&mut value)).map(|()| value)
    }

    /// Collective. Combines all ranks' values, and returns the same bits at every rank.
    #[inline]
    #[track_caller]
    pub fn reduce_to_all<T: Pod>(&self, value: T, operation: impl Reduction<T>) -> Result<T> {
        self.world().allreduce_one(value, operation)
    }

    /// Collective. Combines all ranks' values, and returns the result at the root.
    #[track_caller]
    pub fn reduce_to_one<T: Pod>(
        &self,
        root: usize,
        mut value: T,
        operation: impl Reduction<T>,
    ) -> Result<Option<T>> {
        self.world()
            .reduce(root, from_mut(&mut value), operation)
            .map(|()| (self.id() == root).then_some(value))
    }

    /// Collective. Combines the values of the ranks up to and including this one.
    #[track_caller]
    pub fn scan<T: Pod>(&self, mut value: T, operation: impl Reduction<T>) -> Result<T> {
        self.world().scan(from_mut(&mut value), operation).map(|()| value)
    }

    /// Collective. Combines the values of the ranks before this one, of which rank 0 has none.
    #[track_caller]
    pub fn exscan<T: Pod>(&self, mut value: T, operation: impl Reduction<T>) -> Result<Option<T>> {
        self.world()
            .exscan(&[value], from_mut(&mut value), operation)
            .map(|()| (self.id() > 0).then_some(value))
    }
}
