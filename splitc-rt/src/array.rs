//! What the kinds of array have in common.

use amlink_am::{Error, ErrorKind, GlobalPtr, Result, Team};

use crate::{Spread, TeamSpread};

/// One of the two kinds, borrowed. No other crate can name it, which keeps the traits closed.
pub enum View<'a, T> {
    Job(&'a Spread<T>),
    Team(&'a TeamSpread<'a, T>),
}

/// Whatever has a part at each of some ranks: a [`Spread`], a [`Matrix`](crate::Matrix) or a reference to a [`TeamSpread`].
pub trait Parts<T> {
    #[doc(hidden)]
    fn view(&self) -> View<'_, T>;
}

impl<T, A: AsRef<Spread<T>>> Parts<T> for A {
    #[inline(always)]
    fn view(&self) -> View<'_, T> {
        View::Job(self.as_ref())
    }
}

impl<T> Parts<T> for &TeamSpread<'_, T> {
    #[inline(always)]
    fn view(&self) -> View<'_, T> {
        View::Team(self)
    }
}

/// An array with global indices: a [`Spread`], or a reference to one or to a [`TeamSpread`].
pub trait Array<'r, T>: Parts<T> {
    #[doc(hidden)]
    fn own_team(&self) -> Option<Team<'r>> {
        None
    }
}

impl<T> Array<'_, T> for Spread<T> {}
impl<T> Array<'_, T> for &Spread<T> {}

impl<'r, T> Array<'r, T> for &TeamSpread<'r, T> {
    fn own_team(&self) -> Option<Team<'r>> {
        Some(self.team().clone())
    }
}

impl<T> View<'_, T> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        match self {
            Self::Job(array) => array.len(),
            Self::Team(array) => array.len(),
        }
    }

    #[inline(always)]
    pub fn at(&self, index: usize) -> GlobalPtr<T> {
        match self {
            Self::Job(array) => array.at(index),
            Self::Team(array) => array.at(index),
        }
    }

    /// For an index that exists: its owner's number in the team, and its place there.
    pub fn locate(&self, index: usize) -> (usize, usize) {
        match self {
            Self::Job(array) => array.deal.locate(index),
            Self::Team(array) => array.locate(index),
        }
    }

    /// For an index that exists: how many from there are sure to follow each other at its owner, or would if the array went on.
    pub fn run(&self, index: usize) -> usize {
        match self {
            Self::Job(array) => array.deal.run(index),
            Self::Team(array) => array.run(index),
        }
    }

    /// This rank's first element, and the number that it owns.
    pub fn own(&self) -> (GlobalPtr<T>, usize) {
        match self {
            Self::Job(array) => (array.part(array.me), array.part_len(array.me)),
            Self::Team(array) => (array.part(array.team().id()), array.part_len(array.team().id())),
        }
    }

    /// Refuses `count` indices from `start` unless all exist.
    pub fn check(&self, start: usize, count: usize) -> Result<()> {
        let which = match count {
            _ if start.checked_add(count).is_some_and(|end| end <= self.len()) => return Ok(()),
            1 => format!("index {start} is"),
            _ => format!("{count} indices from {start} are"),
        };
        Err(Error::new(ErrorKind::OutOfRange, format!("{which} outside an array of {} elements", self.len())))
    }
}

/// Refuses a list of operands that is not as long as its list of indices.
pub fn check_lens(indices: &[usize], items: usize) -> Result<()> {
    let refuse = || format!("there are {} indices for {items} items", indices.len());
    if indices.len() == items { Ok(()) } else { Err(Error::new(ErrorKind::OutOfRange, refuse())) }
}
