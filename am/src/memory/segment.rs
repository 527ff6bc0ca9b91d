//! Allocating and freeing segments.

use std::marker::PhantomData;

use amlink_engine::error::foreign_handle;
use bytemuck::Pod;

#[cfg(doc)]
use crate::ErrorKind;
use crate::handlers::handle_traits;
use crate::{GlobalPtr, Rank, Result};

/// An array of the same length at every rank, which all ranks can reach.
///
/// ```
/// amlink_am::run(|rank| {
///     let segment = rank.segment::<usize>(1)?; // collective; one element at each rank
///     let next = (rank.id() + 1) % rank.ranks();
///     rank.put(segment.at(next, 0), next)?;
///     rank.complete()?; // this rank's put has landed
///     rank.barrier()?; // and now every rank's has
///     assert_eq!(rank.read(segment.at(rank.id(), 0))?, rank.id());
///     rank.barrier()
/// })?;
/// # Ok::<(), amlink_am::Error>(())
/// ```
#[doc(alias("symmetric memory", "window"))]
pub struct Segment<T> {
    key: u32,
    id: u32,
    len: usize,
    _type: PhantomData<fn() -> T>,
}
handle_traits!(Segment[T][T] key, id, len);

impl<T> Segment<T> {
    /// Points at an element of `rank`'s part. The bounds are checked when the pointer is used.
    #[inline(always)]
    pub fn at(&self, rank: usize, index: usize) -> GlobalPtr<T> {
        GlobalPtr::new(self.id, rank, index)
    }

    /// The number of elements at each rank.
    #[inline]
    pub fn part_len(&self) -> usize {
        self.len
    }
}

impl Rank {
    /// Collective. Allocates `len` zeroed elements at every rank. They last until [`Rank::free`] or the job's end.
    ///
    /// # Errors
    /// [`ErrorKind::Limit`], on every rank, if the job's segments would exceed a host's memory, or `ulimit -f`.
    #[track_caller]
    pub fn segment<T: Pod>(&self, len: usize) -> Result<Segment<T>> {
        self.allocate(len, &format!("the segment of {len} elements"))
    }

    /// Collective. [`Rank::segment`] for a library that lays an array out in it. Ranks must also agree on a `description` such
    /// as "100 elements in blocks of 4", and errors about the segment quote it.
    ///
    /// # Errors
    /// As [`Rank::segment`].
    #[track_caller]
    pub fn named_segment<T: Pod>(&self, len: usize, description: &str) -> Result<Segment<T>> {
        self.allocate(len, &format!("the array of {description}"))
    }

    #[track_caller]
    fn allocate<T: Pod>(&self, len: usize, name: &str) -> Result<Segment<T>> {
        Ok(Segment {
            key: self.job().key,
            id: self.rma().allocate::<T>(&self.world().0, len, name)?,
            len,
            _type: PhantomData,
        })
    }

    /// Allocates `len` zeroed elements at this rank alone, which every rank can reach until the end of the job. It is for
    /// allocators, which should ask for large pieces.
    ///
    /// # Errors
    /// [`ErrorKind::Limit`] if the host's memory is used up, or its ranks have made 65,536 of these.
    pub fn chunk<T: Pod>(&self, len: usize) -> Result<GlobalPtr<T>> {
        Ok(GlobalPtr::new(self.rma().chunk::<T>(len)?, self.id(), 0))
    }

    fn number_of<T>(&self, segment: &Segment<T>) -> Result<u32> {
        self.job().check()?;
        if segment.key == self.job().key { Ok(segment.id) } else { Err(foreign_handle("segment")) }
    }

    /// Collective. Completes this rank's accesses and frees a segment. Pointers into it then give
    /// [`ErrorKind::Stale`].
    #[track_caller]
    pub fn free<T>(&self, segment: Segment<T>) -> Result<()> {
        self.rma().free(&self.world().0, self.number_of(&segment)?)
    }

    /// Collective. Completes this rank's accesses, and lends it its own part of a segment as a plain slice.
    ///
    /// Meanwhile every access to that segment, from any rank or handler, gives [`ErrorKind::Stale`]. Other segments
    /// stay reachable, and `visit` may make any other call. What it writes is published when this returns.
    #[track_caller]
    pub fn with_part<T: Pod, R>(&self, segment: &Segment<T>, visit: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        self.rma().with_part(&self.world().0, self.number_of(segment)?, |part| {
            visit(bytemuck::cast_slice_mut(part))
        })
    }

    /// Collective. A read-only phase: completes this rank's accesses, and lends it its own part of a segment as a plain slice.
    ///
    /// Meanwhile all ranks and handlers can still read the segment, and a put or an atomic operation gives [`ErrorKind::Stale`].
    #[track_caller]
    pub fn with_part_read_only<T: Pod, R>(
        &self,
        segment: &Segment<T>,
        visit: impl FnOnce(&[T]) -> R,
    ) -> Result<R> {
        self.rma()
            .read_part(&self.world().0, self.number_of(segment)?, |part| visit(bytemuck::cast_slice(part)))
    }
}

#[cfg(test)]
mod tests {
    use amlink_engine::record::FIRST_OF_TEAM;

    use crate::{AtomicOp, ErrorKind, Result};

    #[test]
    fn numbers_pass_the_end_of_the_tokens_and_no_old_pointer_comes_back_to_life() {
        crate::testing::job(2, |rank| {
            let (peer, kept, freed) = (1 - rank.id(), rank.segment::<u64>(1)?, rank.segment::<u64>(1)?);
            rank.free(freed)?;
            for start in [FIRST_OF_TEAM - 3, u32::MAX - (1 << 20) - (1 << 16) - 70] {
                rank.runtime.memory.segments.borrow_mut().skip_to(start);
                for value in 0..if start < FIRST_OF_TEAM { 70 } else { 68 } {
                    let place = rank.segment::<u64>(1)?;
                    rank.put(place.at(peer, 0), value)?;
                    rank.update(place.at(peer, 0), AtomicOp::Add, 1)?;
                    rank.update(kept.at(peer, 0), AtomicOp::Add, 1)?;
                    assert_eq!(rank.fetch_update(place.at(peer, 0), AtomicOp::Add, 1)?, value + 1);
                    assert_eq!(rank.read(place.at(peer, 0))?, value + 2);
                    assert_eq!(rank.read(freed.at(peer, 0)).unwrap_err().kind(), ErrorKind::Stale);
                    rank.free(place)?;
                }
            }
            assert_eq!(rank.segment::<u64>(1).unwrap_err().kind(), ErrorKind::Limit);
            assert_eq!(rank.read(kept.at(peer, 0))?, 138);
            Ok(())
        })
        .unwrap();
    }

    #[test]
    fn the_table_grows_with_the_segments_that_are_live() {
        crate::testing::job(2, |rank| {
            let (peer, segments) =
                (1 - rank.id(), (0..100).map(|_| rank.segment(1)).collect::<Result<Vec<_>>>()?);
            segments
                .iter()
                .zip(0u32..)
                .try_for_each(|(segment, value)| rank.put(segment.at(peer, 0), value))?;
            for (segment, value) in segments.iter().zip(0..) {
                assert_eq!(rank.read(segment.at(peer, 0))?, value);
            }
            Ok(())
        })
        .unwrap();
    }
}
