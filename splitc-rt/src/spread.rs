//! Arrays that are spread over all ranks.

use amlink_am::{GlobalPtr, Pod, Result, Segment};

use crate::SplitC;
use crate::array::{Parts, View};
use crate::layout::{Deal, Layout};

/// An array spread over all ranks. This is a handle: copy it freely, and free it with [`SplitC::free`].
///
/// ```
/// use splitc_rt::Layout;
///
/// splitc_rt::run(|sc| {
///     let squares = sc.spread::<usize>(100, Layout::Blocked)?; // collective
///     for i in squares.mine() {
///         sc.write(squares.at(i), i * i)?;
///     }
///     sc.barrier()?;
///     assert_eq!(sc.read(squares.at(99))?, 9801);
///     sc.free(squares)
/// })?;
/// # Ok::<(), splitc_rt::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Spread<T> {
    pub(crate) segment: Segment<T>,
    pub(crate) deal: Deal,
    pub(crate) me: usize,
}

impl<T> Spread<T> {
    /// The number of elements in all.
    #[inline]
    pub fn len(&self) -> usize {
        self.deal.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Points at an element. If there is none at `index`, any access through the pointer gives an error, which names it as a place
    /// beyond rank 0's part.
    #[inline(always)]
    pub fn at(&self, index: usize) -> GlobalPtr<T> {
        // No part is longer than the array, so an index past its end is past every part's.
        let (rank, place) = if index < self.deal.len { self.deal.locate(index) } else { (0, index) };
        self.segment.at(rank, place)
    }

    /// The indices that this rank owns, in the order in which its part holds them: Split-C's `for_my_1D`.
    pub fn mine(&self) -> impl ExactSizeIterator<Item = usize> + Clone + use<T> {
        let (deal, me) = (self.deal, self.me);
        (0..deal.count(me)).map(move |place| deal.index(me, place))
    }

    /// Points at the first element that `rank` owns. The rest follow it.
    #[inline]
    pub fn part(&self, rank: usize) -> GlobalPtr<T> {
        self.segment.at(rank, 0)
    }

    /// The number of elements that `rank` owns.
    pub fn part_len(&self, rank: usize) -> usize {
        self.deal.count(rank)
    }
}

impl<T> AsRef<Spread<T>> for Spread<T> {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// # Allocation
impl SplitC<'_> {
    /// Collective. Allocates an array of `len` zeroed elements.
    ///
    /// An element is any plain data. A struct of your own needs `#[derive(Clone, Copy, Pod, Zeroable)]`, `#[repr(C)]`
    /// and `#[bytemuck(crate = "splitc_rt::bytemuck")]`. A race could corrupt anything else:
    ///
    /// ```compile_fail,E0277
    /// fn flags(sc: &splitc_rt::SplitC) {
    ///     sc.spread::<bool>(8, splitc_rt::Layout::Cyclic);
    /// }
    /// ```
    ///
    /// # Errors
    /// [`Limit`](crate::ErrorKind::Limit) if the job's arrays would exceed the host's memory;
    /// [`OutOfRange`](crate::ErrorKind::OutOfRange) for blocks of 0 elements.
    #[track_caller]
    pub fn spread<T: Pod>(&self, len: usize, layout: Layout) -> Result<Spread<T>> {
        let deal = Deal::new(len, layout, self.ranks())?;
        self.deal_out(deal, &format!("{len} elements in blocks of {}", deal.block.get()))
    }

    #[track_caller]
    pub(crate) fn deal_out<T: Pod>(&self, deal: Deal, shape: &str) -> Result<Spread<T>> {
        Ok(Spread { segment: self.rank.named_segment(deal.count(0), shape)?, deal, me: self.id() })
    }

    /// Collective. Completes this rank's accesses and frees an array.
    #[track_caller]
    pub fn free<T>(&self, array: impl Parts<T>) -> Result<()> {
        match array.view() {
            View::Job(array) => self.rank.free(array.segment),
            View::Team(array) => array.segment.free(),
        }
    }
}
