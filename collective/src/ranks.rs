//! Ordered sets of ranks, which take no room for each member if they are regular.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Distinct ranks in an order. Ranks that rise in even steps are kept as a range, and only other sets are listed. Clones share the
/// list. Each set has one form, so equal sets compare equal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankSet {
    first: usize,
    stride: usize,
    len: usize,
    listed: Option<Arc<[usize]>>,
}

impl RankSet {
    /// `len` ranks from `first`, `stride` apart.
    pub fn strided(first: usize, stride: usize, len: usize) -> Self {
        Self {
            first: if len > 0 { first } else { 0 },
            stride: if len > 1 { stride } else { 1 },
            len,
            listed: None,
        }
    }

    /// The ranks below `len`.
    pub fn all(len: usize) -> Self {
        Self::strided(0, 1, len)
    }

    /// The number of members.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The member at this place, if there is one.
    #[inline]
    pub fn get(&self, place: usize) -> Option<usize> {
        (place < self.len).then(|| {
            self.listed.as_ref().map_or_else(|| self.first + place * self.stride, |listed| listed[place])
        })
    }

    /// The member at a place that must exist.
    #[inline]
    pub fn at(&self, place: usize) -> usize {
        self.get(place).expect("the set has that place")
    }

    /// A rank's place. In a listed set, that takes a search.
    pub fn place(&self, rank: usize) -> Option<usize> {
        match &self.listed {
            Some(listed) => listed.iter().position(|&member| member == rank),
            None => rank
                .checked_sub(self.first)
                .filter(|offset| offset % self.stride == 0)
                .map(|offset| offset / self.stride)
                .filter(|&place| place < self.len),
        }
    }

    /// A function that does what [`Self::place`] does with no search, for many ranks.
    pub fn places(&self) -> impl Fn(usize) -> Option<usize> + use<> {
        let index = self
            .listed
            .as_ref()
            .map(|_| std::collections::HashMap::<usize, usize>::from_iter(self.iter().zip(0..)));
        let set = self.clone();
        move |rank| index.as_ref().map_or_else(|| set.place(rank), |index| index.get(&rank).copied())
    }

    /// The members, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = usize> + ExactSizeIterator + Clone {
        (0..self.len).map(|place| self.at(place))
    }

    /// The highest member, or 0 if it has none.
    pub fn highest(&self) -> usize {
        self.listed.as_ref().map_or_else(|| self.iter().next_back(), |_| self.iter().max()).unwrap_or(0)
    }
}

impl FromIterator<usize> for RankSet {
    fn from_iter<I: IntoIterator<Item = usize>>(ranks: I) -> Self {
        let (mut ranks, mut range) = (ranks.into_iter(), Self::all(0));
        while let Some(rank) = ranks.next() {
            let Self { first, stride, len, .. } = range;
            range = match len {
                0 => Self::strided(rank, 1, 1),
                1 if rank > first => Self::strided(first, rank - first, 2),
                2.. if rank == first + len * stride => Self::strided(first, stride, len + 1),
                _ => {
                    let listed: Arc<[usize]> = range.iter().chain([rank]).chain(ranks).collect();
                    return Self { first: 0, stride: 1, len: listed.len(), listed: Some(listed) };
                }
            };
        }
        range
    }
}
