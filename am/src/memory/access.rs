//! Puts and gets.

use std::sync::atomic::Ordering::*;
use std::sync::atomic::fence;

use amlink_engine::buffer::Access;
use amlink_engine::profiler::CallSite;
use amlink_engine::progress::call::Call;
use amlink_engine::progress::worker::Worker;
use amlink_engine::rma::not_local;
use amlink_nic::Span;
use bytemuck::Pod;

#[cfg(doc)]
use crate::ErrorKind;
use crate::future::completion::completion;
use crate::{Context, GlobalPtr, Rank, Result};

/// A value that is on its way from global memory. It can be waited for or awaited.
#[must_use = "wait for the value"]
pub struct Get<'r, T> {
    pub(super) worker: &'r Worker,
    pub(super) value: T,
    pub(super) pending: Option<Call<'r>>,
}

/// A buffer that is being filled from global memory.
#[must_use = "wait for the buffer"]
#[derive(Debug)]
pub struct GetSlice<'r, T> {
    get: Get<'r, Vec<T>>,
    /// The engine has the buffer, which comes back with the reply.
    is_lent: bool,
}

/// The reply to an atomic operation is a whole word, whose low bytes come first.
#[inline]
#[track_caller]
pub(super) fn collect(pending: Call<'_>, into: &mut [u8]) -> Result<()> {
    collect_at(pending, into, std::panic::Location::caller())
}

/// The same for a caller that a closure hides.
#[inline]
pub(super) fn collect_at(pending: Call<'_>, into: &mut [u8], at: CallSite) -> Result<()> {
    pending.wait_at(at, |bytes| {
        amlink_nic::copy_short(into, &bytes[..into.len()]);
        Ok(())
    })
}

completion!(Get<T: Pod> -> T);
completion!(GetSlice<T: Pod> -> Vec<T>);

impl<T: std::fmt::Debug> std::fmt::Debug for Get<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Get").field("value", &self.value).field("pending", &self.pending).finish()
    }
}

impl<'r, T> GetSlice<'r, T> {
    fn worker(&self) -> &'r Worker {
        self.get.worker
    }

    fn end(&self) -> impl Future<Output = Result<()>> {
        self.get.end()
    }
}

impl<'r, T> Get<'r, T> {
    fn worker(&self) -> &'r Worker {
        self.worker
    }

    /// A loop of tasks that only await direct accesses must not starve the rank's handlers.
    async fn end(&self) -> Result<()> {
        match &self.pending {
            Some(call) => call.arrival().await?,
            None => self.worker.keep_moving(),
        }
        fence(Acquire);
        Ok(())
    }

    /// Returns whether the value is here, so that waiting would not wait.
    pub fn test(&self) -> Result<bool> {
        self.pending.as_ref().map_or(Ok(true), Call::test)
    }
}

impl<T: Pod> Get<'_, T> {
    /// Waits for the value.
    #[inline(always)]
    #[track_caller]
    pub fn wait(self) -> Result<T> {
        #[inline(never)]
        #[track_caller]
        fn slowly<T: Pod>(pending: Call<'_>) -> Result<T> {
            let mut value = T::zeroed();
            collect(pending, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
        }
        match self.pending {
            None => Ok(self.value),
            Some(pending) if size_of::<T>() == 8 => match pending.word() {
                Ok(word) => Ok(bytemuck::pod_read_unaligned(&word)),
                Err(pending) => slowly(pending),
            },
            Some(pending) => slowly(pending),
        }
    }
}

impl<T: Pod> GetSlice<'_, T> {
    /// Returns whether the buffer is full, so that waiting would not wait.
    pub fn test(&self) -> Result<bool> {
        self.get.test()
    }

    /// Waits for the buffer.
    #[track_caller]
    pub fn wait(self) -> Result<Vec<T>> {
        let Get { mut value, pending, .. } = self.get;
        match pending {
            Some(pending) if self.is_lent => {
                Ok(pending.wait_for_loan()?.into_vec().expect("it was made of one"))
            }
            Some(pending) => collect(pending, bytemuck::cast_slice_mut(&mut value)).map(|()| value),
            None => Ok(value),
        }
    }
}

/// # Remote memory
///
/// Accesses are unordered, among themselves and with messages, until they complete. A message or a barrier after
/// that publishes them. A race can tear a value wider than 8 bytes, and can do nothing worse.
///
/// Each gives [`ErrorKind::OutOfRange`] for a place that does not exist, and [`ErrorKind::Stale`] for a segment
/// that was freed, is lent as slices, or is read-only if the access would write.
impl Rank {
    /// Starts to write a value. [`Rank::complete`] waits for it.
    #[inline(always)]
    #[track_caller]
    pub fn put<T: Pod>(&self, to: GlobalPtr<T>, value: T) -> Result<()> {
        self.put_slice(to, &[value])
    }

    /// Starts to write a range. `items` may be used again as soon as this returns.
    #[inline(always)]
    #[track_caller]
    pub fn put_slice<T: Pod>(&self, to: GlobalPtr<T>, items: &[T]) -> Result<()> {
        self.rma().put(to.address(), items)
    }

    /// Starts to write `items` to the places that some pointers lead to, wherever they are. It stops at the end of either. Values
    /// that need a message travel in batches, so this is faster than a put for each.
    #[track_caller]
    #[doc(alias = "scatter")]
    pub fn put_each<T: Pod>(&self, to: impl IntoIterator<Item = GlobalPtr<T>>, items: &[T]) -> Result<()> {
        self.rma().scatter(to.into_iter().map(GlobalPtr::address), items)
    }

    /// [`Rank::put_slice`] that then adds its length in bytes to the word at `counter`'s place on the same rank, and wakes that
    /// rank if it waits for its memory. A reader that sees the count also sees the data.
    ///
    /// The addition is not atomic, so a word may have only one writer. Each rank that shares the target's memory needs a word of its
    /// own, and all other ranks together count as one writer. [`Rank::signal`] has no such limit.
    #[inline(always)]
    #[track_caller]
    #[doc(alias = "store", alias = "put_signal")]
    pub fn put_slice_counted<T: Pod>(
        &self,
        to: GlobalPtr<T>,
        items: &[T],
        counter: GlobalPtr<u64>,
    ) -> Result<()> {
        self.rma().store(to.address(), items, counter.address())
    }

    /// Gives the error that a read of `count` elements would give, without making it.
    #[inline]
    #[track_caller]
    pub fn check_access<T>(&self, ptr: GlobalPtr<T>, count: usize) -> Result<()> {
        self.rma().reach(ptr.address(), count, Access::Read, false, |_| ()).map(drop)
    }

    /// Starts to read a value.
    #[inline(always)]
    #[track_caller]
    pub fn get<T: Pod>(&self, from: GlobalPtr<T>) -> Result<Get<'_, T>> {
        let mut value = [T::zeroed()];
        let pending = self.rma().get(from.address(), &mut value)?;
        Ok(Get { worker: self.worker(), value: value[0], pending })
    }

    /// Starts to read a range as long as `buffer`, which comes back full.
    #[track_caller]
    pub fn get_slice<T: Pod>(&self, from: GlobalPtr<T>, buffer: Vec<T>) -> Result<GetSlice<'_, T>> {
        let (pending, buffer) = self.rma().get_owned(from.address(), buffer)?;
        let (is_lent, value) = (buffer.is_none(), buffer.unwrap_or_default());
        Ok(GetSlice { get: Get { worker: self.worker(), value, pending }, is_lent })
    }

    /// Reads a value, and waits for it.
    #[inline(always)]
    #[track_caller]
    pub fn read<T: Pod>(&self, from: GlobalPtr<T>) -> Result<T> {
        let value = self.get(from)?.wait();
        fence(Acquire);
        self.worker().keep_moving();
        value
    }

    /// Reads a range, and waits for it.
    #[inline]
    #[track_caller]
    pub fn read_slice<T: Pod>(&self, from: GlobalPtr<T>, into: &mut [T]) -> Result<()> {
        if let Some(pending) = self.rma().read(from.address(), into)? {
            collect(pending, bytemuck::cast_slice_mut(into))?;
        }
        fence(Acquire);
        self.worker().keep_moving();
        Ok(())
    }

    /// Fills `into` with the values that some pointers lead to, wherever they are, and waits for that. It stops at the end of
    /// either. Values that need a message travel in batches, so this is faster than a get for each.
    #[track_caller]
    #[doc(alias = "gather")]
    pub fn read_each<T: Pod>(
        &self,
        from: impl IntoIterator<Item = GlobalPtr<T>>,
        into: &mut [T],
    ) -> Result<()> {
        self.rma().gather(from.into_iter().map(GlobalPtr::address), into)?;
        fence(Acquire);
        self.worker().keep_moving();
        Ok(())
    }
}

impl Context<'_> {
    #[inline]
    fn own<T>(&self, ptr: GlobalPtr<T>, access: Access) -> Result<Span<'_>> {
        let (table, ptr) = (self.segments, ptr.address());
        if ptr.rank() != self.id() && ptr.rank() < self.ranks() && ptr.segment != 0 {
            return Err(not_local(ptr.rank(), self.id()));
        }
        table.span(ptr.target(1), access).ok_or_else(|| table.explain(ptr.target(1), access))
    }

    /// Reads an element of this rank's own memory. Other handlers are excluded; direct accesses are not.
    ///
    /// # Errors
    /// As [`Rank::read`]; and [`ErrorKind::OutOfRange`] if the element is another rank's.
    #[inline]
    pub fn read<T: Pod>(&self, from: GlobalPtr<T>) -> Result<T> {
        let mut value = T::zeroed();
        self.own(from, Access::Read)?.read(0, bytemuck::bytes_of_mut(&mut value));
        Ok(value)
    }

    /// Writes an element of this rank's own memory.
    ///
    /// # Errors
    /// As [`Context::read`].
    #[inline]
    pub fn write<T: Pod>(&mut self, to: GlobalPtr<T>, value: T) -> Result<()> {
        self.own(to, Access::Write).map(|span| span.write(0, bytemuck::bytes_of(&value)))
    }
}
