//! Orthogonal processor groups, after Rauber, Reilein and Rünger (2001).

use crate::{Communicator, ErrorClass, Result};

/// A grid's ranks, cut into groups: its rows, its columns, or any other boxes. A grid can have several at once.
///
/// The groups are numbered as ranks are, with the last coordinate varying fastest.
#[derive(Debug)]
pub struct Partition<'r> {
    group: Communicator<'r>,
    index: usize,
    groups: usize,
}

/// # Orthogonal groups
impl<'r> Communicator<'r> {
    /// Collective. Cuts its grid into boxes with these `extents`. On a grid of `[r, c]`, the rows are `[1, c]` and the
    /// columns `[r, 1]`. Boxes at the far edges may be smaller.
    ///
    /// # Errors
    /// [`ErrorClass::Topology`] if it has no grid; [`ErrorClass::Dims`] unless each axis has an extent of at least 1.
    #[track_caller]
    pub fn partition(&self, extents: &[usize]) -> Result<Partition<'r>> {
        let grid = self.cartesian()?;
        grid.check_axes(extents.len())?;
        if extents.contains(&0) {
            return Err(ErrorClass::Dims.because(format_args!("boxes of {extents:?} hold no ranks")));
        }
        let (mut index, mut groups) = (0, 1);
        for ((at, dim), extent) in
            grid.rank_to_coordinates(self.rank())?.into_iter().zip(grid.dims()).zip(extents)
        {
            let boxes = dim.div_ceil(*extent);
            (index, groups) = (index * boxes + at / extent, groups * boxes);
        }
        Ok(Partition { group: self.split_by_color(index)?.expect("it gave a colour"), index, groups })
    }

    /// Collective. A duplicate whose collectives go in two phases: along its grid's last axis, and across that.
    ///
    /// This applies to barrier, broadcast, reduce, all-reduce, gather, scatter and all-gather.
    ///
    /// # Errors
    /// [`ErrorClass::Topology`] if it has no grid.
    #[track_caller]
    pub fn two_phase(&self) -> Result<Self> {
        let row_ranks = self.cartesian()?.dims().last().copied().unwrap_or(1);
        self.with_team(self.members().clone(), Some(row_ranks))
    }
}

impl<'r> Partition<'r> {
    /// The number of groups.
    pub fn groups(&self) -> usize {
        self.groups
    }

    /// The number of this rank's group.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The communicator of this rank's group.
    pub fn communicator(&self) -> &Communicator<'r> {
        &self.group
    }

    /// The same, to keep.
    pub fn into_communicator(self) -> Communicator<'r> {
        self.group
    }

    /// Runs a phase on every group, each with its own communicator. Groups do not wait for each other.
    pub fn run<T>(&self, phase: impl FnOnce(&Communicator<'r>) -> Result<T>) -> Result<T> {
        phase(&self.group)
    }

    /// Runs a phase on the chosen `groups`. The others get `None` at once.
    ///
    /// # Errors
    /// [`ErrorClass::Group`] if there is no such group.
    pub fn run_on<T>(
        &self,
        groups: &[usize],
        phase: impl FnOnce(&Communicator<'r>) -> Result<T>,
    ) -> Result<Option<T>> {
        is_chosen(self.index, self.groups, groups)?.then(|| self.run(phase)).transpose()
    }
}

/// Whether group `index`, of so many `groups`, is among those `chosen`.
pub fn is_chosen(index: usize, groups: usize, chosen: &[usize]) -> Result<bool> {
    if let Some(&stray) = chosen.iter().find(|&&group| group >= groups) {
        let why =
            format!("there is no group {}: the partition has {groups}, numbered from 0", stray as isize);
        return Err(ErrorClass::Group.because(why));
    }
    Ok(chosen.contains(&index))
}
