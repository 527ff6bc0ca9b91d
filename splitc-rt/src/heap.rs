//! Memory that a rank allocates alone.
//!
//! Blocks are cut from chunks, each twice the size of the last, with one series for each size of element. All the
//! bookkeeping is in private memory, so no wild write can corrupt it.

use std::collections::HashMap;

use amlink_am::{Error, ErrorKind, GlobalPtr, Pod, Result, bytemuck};

use crate::SplitC;

const FIRST_CHUNK_BYTES: usize = 64 << 10;
const MAX_CHUNK_BYTES: usize = 256 << 20;

type Untyped = GlobalPtr<()>;

#[derive(Debug, Default)]
struct Series {
    /// The unused end of the last chunk.
    next: Untyped,
    left: usize,
    chunk_len: usize,
    /// By length.
    free: HashMap<usize, Vec<Untyped>>,
    /// Each block in use, with its length.
    live: HashMap<Untyped, usize>,
}

/// By the size of an element.
#[derive(Debug, Default)]
pub struct Heap(HashMap<usize, Series>);

/// Rounds up to one of eight steps in each doubling, so that freed blocks find new users.
fn rounded(len: usize) -> usize {
    len.max(1).checked_next_multiple_of(1 << (len.max(8).ilog2() - 3)).unwrap_or(usize::MAX)
}

/// # Allocation by one rank
impl SplitC<'_> {
    /// Allocates `len` zeroed elements at this rank, with no collective call. Any rank can use the pointer.
    ///
    /// Accesses are checked against the heap and not the block: one that overruns a block or follows
    /// [`SplitC::dealloc`] may reach another of this rank's blocks, and nothing else.
    ///
    /// # Errors
    /// [`ErrorKind::Limit`] if the job's memory would exceed the host's.
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<GlobalPtr<T>> {
        let (mut heap, size, len) = (self.heap.borrow_mut(), size_of::<T>(), rounded(len));
        let series = heap.0.entry(size).or_default();
        let block = if let Some(free) = series.free.get_mut(&len).filter(|free| !free.is_empty()) {
            let (block, zeros) =
                (free[free.len() - 1], vec![T::zeroed(); len.min(FIRST_CHUNK_BYTES.div_ceil(size))]);
            for at in (0..len).step_by(zeros.len()) {
                self.rank.put_slice(
                    bytemuck::cast::<_, GlobalPtr<T>>(block) + at,
                    &zeros[..zeros.len().min(len - at)],
                )?;
            }
            free.pop();
            block
        } else {
            if len > series.left {
                let chunk_len =
                    (2 * series.chunk_len).clamp(FIRST_CHUNK_BYTES / size, MAX_CHUNK_BYTES / size).max(len);
                series.next = bytemuck::cast(self.rank.chunk::<T>(chunk_len)?);
                (series.left, series.chunk_len) = (chunk_len, chunk_len);
            }
            (series.next, series.left) = (series.next + len, series.left - len);
            series.next - len
        };
        series.live.insert(block, len);
        Ok(bytemuck::cast(block))
    }

    /// Frees a block that this rank allocated, for its later blocks to use.
    ///
    /// # Errors
    /// [`ErrorKind::Stale`] unless `block` is what [`SplitC::alloc`] returned here, and has not been freed.
    pub fn dealloc<T: Pod>(&self, block: GlobalPtr<T>) -> Result<()> {
        let (mut heap, untyped) = (self.heap.borrow_mut(), bytemuck::cast(block));
        let series = heap.0.entry(size_of::<T>()).or_default();
        let refuse =
            || format!("{block:?} is not a block that rank {} has allocated and not yet freed", self.id());
        let len = series.live.remove(&untyped).ok_or_else(|| Error::new(ErrorKind::Stale, refuse()))?;
        series.free.entry(len).or_default().push(untyped);
        Ok(())
    }
}
