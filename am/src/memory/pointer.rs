//! Global pointers.

use std::marker::PhantomData;

use amlink_engine::buffer::Address;
use bytemuck::{Pod, Zeroable};

use crate::handlers::handle_traits;

/// A rank and an element of a segment there. It is plain data, so it can be sent and stored in global memory.
///
/// Every access checks it, so a stale, forged or wild pointer gives an error and touches nothing.
///
/// ```
/// amlink_am::run(|rank| {
///     let first = rank.segment::<u32>(10)?.at(0, 0);
///     assert_eq!(((first + 3).rank(), (first + 3).index()), (0, 3));
///     assert!(rank.read(first + 10).is_err());
///     rank.barrier()
/// })?;
/// # Ok::<(), amlink_am::Error>(())
/// ```
#[repr(C)]
pub struct GlobalPtr<T> {
    pub(crate) segment: u32,
    pub(crate) rank: u32,
    pub(crate) index: u64,
    _type: PhantomData<fn() -> T>,
}
handle_traits!(GlobalPtr[T][T] segment, rank, index);

// SAFETY: its fields are integers, and all zeros is the null pointer.
unsafe impl<T> Zeroable for GlobalPtr<T> {}
// SAFETY: it is `repr(C)` with no padding, and any bits are a valid value.
unsafe impl<T: 'static> Pod for GlobalPtr<T> {}

impl<T> Default for GlobalPtr<T> {
    fn default() -> Self {
        Self::NULL
    }
}

impl<T> GlobalPtr<T> {
    /// Points at nothing. It is all zeros, which is what new segments hold.
    pub const NULL: Self = Self::new(0, 0, 0);

    #[inline(always)]
    pub(crate) const fn new(segment: u32, rank: usize, index: usize) -> Self {
        let rank = if rank > u32::MAX as usize { u32::MAX } else { rank as u32 };
        Self { segment, rank, index: index as u64, _type: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn address(self) -> Address<T> {
        Address { segment: self.segment, rank: self.rank, index: self.index, element: PhantomData }
    }

    /// Whether it points into no segment.
    #[inline]
    pub fn is_null(self) -> bool {
        self.segment == 0
    }

    /// The rank that holds the element.
    #[inline(always)]
    pub fn rank(self) -> usize {
        self.rank as usize
    }

    /// The element's place in that rank's part of the segment.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.index as usize
    }

    /// The same place at another rank.
    #[inline]
    pub fn on(self, rank: usize) -> Self {
        Self::new(self.segment, rank, self.index())
    }
}

/// Moves by elements, and stays on the rank.
impl<T> std::ops::Add<usize> for GlobalPtr<T> {
    type Output = Self;

    #[inline(always)]
    fn add(self, count: usize) -> Self {
        Self { index: self.index.wrapping_add(count as u64), ..self }
    }
}

/// Moves by elements, and stays on the rank.
impl<T> std::ops::Sub<usize> for GlobalPtr<T> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, count: usize) -> Self {
        Self { index: self.index.wrapping_sub(count as u64), ..self }
    }
}

impl<T> serde::Serialize for GlobalPtr<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.segment, self.rank, self.index).serialize(serializer)
    }
}

impl<'de, T> serde::Deserialize<'de> for GlobalPtr<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (segment, rank, index) = serde::Deserialize::deserialize(deserializer)?;
        Ok(Self { segment, rank, index, _type: PhantomData })
    }
}
