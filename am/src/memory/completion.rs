//! Waiting for accesses: this rank's own, and other ranks' to its memory.

use std::cell::Cell;
use std::marker::PhantomData;

use amlink_nic::Span;
use bytemuck::Pod;

use crate::{Get, GlobalPtr, Rank, Result};

/// Some elements of this rank's own memory, which other ranks may be writing. See [`Rank::wait_for_elements`].
pub struct Elements<'a, T>(Span<'a>, PhantomData<fn() -> T>, Option<&'a Cell<String>>);

impl<T: Pod> Elements<'_, T> {
    /// What the element holds now, unless the index is past the end.
    #[inline]
    pub fn get(&self, index: usize) -> Option<T> {
        (index < self.0.len_bytes() / size_of::<T>()).then(|| {
            let mut value = T::zeroed();
            self.0.read(index * size_of::<T>(), bytemuck::bytes_of_mut(&mut value));
            value
        })
    }

    /// Gives a report of a deadlock some words to add about this wait, such as ", of which 8 bytes have come". They are made
    /// only once the wait has lasted a while.
    #[inline]
    pub fn set_detail(&self, detail: impl FnOnce() -> String) {
        self.2.inspect(|kept| kept.set(detail()));
    }
}

impl<T> std::fmt::Debug for Elements<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Elements").finish_non_exhaustive()
    }
}

/// # Completion
impl Rank {
    /// Waits until every put, get, update and transfer that this rank has started is done at its target.
    #[inline]
    #[track_caller]
    pub fn complete(&self) -> Result<()> {
        self.rma().complete()
    }

    /// Makes the next [`Rank::complete`] also wait until the messages that this rank's own thread has sent to `to` so far have
    /// run. It is for a library whose handlers access global memory.
    ///
    /// # Errors
    /// [`ErrorKind::OutOfRange`](crate::ErrorKind::OutOfRange) if there is no such rank.
    #[inline]
    pub fn include_in_complete(&self, to: usize) -> Result<()> {
        self.rma().include(to)
    }

    /// Polls once, and returns whether [`Rank::complete`] would not wait.
    #[track_caller]
    pub fn is_complete(&self) -> Result<bool> {
        self.rma().is_complete()
    }

    /// The split-phase form of [`Rank::complete`], for what has been started so far towards one rank.
    ///
    /// # Errors
    /// [`ErrorKind::OutOfRange`](crate::ErrorKind::OutOfRange) if there is no such rank.
    #[inline]
    #[track_caller]
    pub fn completion(&self, to: usize) -> Result<Get<'_, ()>> {
        Ok(Get { worker: self.worker(), value: (), pending: self.rma().start_flush(to)? })
    }

    /// Waits until an element of this rank's own memory satisfies `holds`, which may make no call, and returns it.
    ///
    /// A [`Rank::signal`] wakes the waiter at once. Any other write is noticed within a sixteenth of the time waited
    /// so far, or a millisecond.
    ///
    /// # Errors
    /// [`ErrorKind::OutOfRange`](crate::ErrorKind::OutOfRange) if the element is another rank's.
    #[track_caller]
    pub fn wait_for<T: Pod>(&self, ptr: GlobalPtr<T>, holds: impl Fn(T) -> bool) -> Result<T> {
        self.wait_for_elements("a value in its memory", ptr, 1, |elements| {
            elements.get(0).filter(|&value| holds(value))
        })
    }

    /// [`Rank::wait_for`] for `count` elements, which waits until `look` gives a value. A report of a deadlock says that the rank
    /// waits for `what`, such as "a lock".
    ///
    /// # Errors
    /// As [`Rank::wait_for`].
    #[inline]
    #[track_caller]
    pub fn wait_for_elements<T: Pod, R>(
        &self,
        what: &'static str,
        ptr: GlobalPtr<T>,
        count: usize,
        mut look: impl FnMut(Elements<'_, T>) -> Option<R>,
    ) -> Result<R> {
        self.rma().wait_for(what, ptr.address(), count, |span, waiter| {
            let detail = Cell::default();
            let found = look(Elements(span, PhantomData, waiter.wants_detail().then_some(&detail)));
            waiter.set_detail(|| detail.into_inner());
            found
        })
    }
}
