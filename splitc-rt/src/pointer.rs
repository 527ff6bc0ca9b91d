//! Spread pointers.

use amlink_am::GlobalPtr;

use crate::SplitC;

/// A pointer whose arithmetic moves across ranks, as the elements of a cyclic array do: Split-C's `T *spread`.
///
/// To store or send one, use its [`GlobalPtr`], and make it again with [`SplitC::spread_ptr`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpreadPtr<T> {
    global: GlobalPtr<T>,
    ranks: usize,
}

impl<T> SpreadPtr<T> {
    /// The same element, as a pointer that can be used in an access.
    #[inline]
    pub fn global(self) -> GlobalPtr<T> {
        self.global
    }

    /// No sum of these can overflow, so a wild pointer stays wild.
    #[inline]
    fn offset(self, count: i128) -> Self {
        if self.global.rank() >= self.ranks {
            return self;
        }
        let (position, ranks) = (self.global.rank() as i128 + count, self.ranks as i128);
        let global =
            self.global.on(position.rem_euclid(ranks) as usize) + position.div_euclid(ranks) as usize;
        Self { global, ..self }
    }
}

/// (rank, index) + k is ((rank + k) mod P, index + (rank + k) div P).
impl<T> std::ops::Add<usize> for SpreadPtr<T> {
    type Output = Self;

    #[inline]
    fn add(self, count: usize) -> Self {
        self.offset(count as i128)
    }
}

/// The reverse of adding.
impl<T> std::ops::Sub<usize> for SpreadPtr<T> {
    type Output = Self;

    #[inline]
    fn sub(self, count: usize) -> Self {
        self.offset(-(count as i128))
    }
}

/// # Spread pointers
impl SplitC<'_> {
    /// The same element, as a pointer that moves across ranks.
    #[inline]
    pub fn spread_ptr<T>(&self, global: GlobalPtr<T>) -> SpreadPtr<T> {
        SpreadPtr { global, ranks: self.ranks() }
    }
}
