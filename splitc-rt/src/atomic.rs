//! Atomics, functions run at the owner, and waiting on one's own memory.

use std::marker::PhantomData;

use amlink_am::{Atomic, AtomicOp, GlobalPtr, Message, Pod, Result, SliceHandler, bytemuck};

use crate::SplitC;

/// Names a function that runs at an element's owner, takes an argument `A` and returns an `R`.
#[derive(Debug)]
pub struct OwnerFn<T, A, R> {
    handler: SliceHandler<GlobalPtr<T>, [u8], R>,
    _argument: PhantomData<fn(A)>,
}

impl<T, A, R> Clone for OwnerFn<T, A, R> {
    fn clone(&self) -> Self {
        *self
    }
}
impl<T, A, R> Copy for OwnerFn<T, A, R> {}

/// # Atomics
///
/// The built-in ones are atomic with each other. A function run at the owner is atomic only with other such functions.
impl SplitC<'_> {
    /// Starts to combine an element with `operand`, and returns nothing. [`SplitC::sync`] completes it.
    #[inline(always)]
    #[track_caller]
    pub fn update<T: Atomic>(&self, ptr: GlobalPtr<T>, op: AtomicOp, operand: T) -> Result<()> {
        self.rank.update(ptr, op, operand)
    }

    /// Combines an element with `operand`, and returns what it held before.
    #[inline(always)]
    #[track_caller]
    pub fn fetch_update<T: Atomic>(&self, ptr: GlobalPtr<T>, op: AtomicOp, operand: T) -> Result<T> {
        self.rank.fetch_update(ptr, op, operand)
    }

    /// Adds to an element, and returns what it held before.
    #[inline]
    #[track_caller]
    pub fn fetch_add<T: Atomic>(&self, ptr: GlobalPtr<T>, amount: T) -> Result<T> {
        self.fetch_update(ptr, AtomicOp::Add, amount)
    }

    /// Replaces an element, and returns what it held before.
    #[inline]
    #[track_caller]
    pub fn exchange<T: Atomic>(&self, ptr: GlobalPtr<T>, new: T) -> Result<T> {
        self.fetch_update(ptr, AtomicOp::Swap, new)
    }

    /// Sets a word to 1, and returns whether it was other than 0 before.
    #[inline]
    #[track_caller]
    pub fn test_and_set(&self, ptr: GlobalPtr<u64>) -> Result<bool> {
        Ok(self.exchange(ptr, 1)? != 0)
    }

    /// Writes `new` if the element has the bits of `expected`, and returns what it held before.
    #[inline]
    #[track_caller]
    pub fn compare_swap<T: Atomic>(&self, ptr: GlobalPtr<T>, expected: T, new: T) -> Result<T> {
        self.rank.compare_swap(ptr, expected, new)
    }

    /// Adds to a word once this rank's earlier puts to the same rank have landed, and wakes that rank if it is in
    /// [`SplitC::wait_for`].
    #[inline]
    #[track_caller]
    pub fn signal(&self, word: GlobalPtr<u64>, amount: u64) -> Result<()> {
        self.rank.signal(word, amount)
    }

    /// Waits until an element of this rank's own memory satisfies `holds`, and returns it.
    ///
    /// # Errors
    /// As [`Rank::wait_for`](amlink_am::Rank::wait_for), which also says how soon it notices.
    #[track_caller]
    pub fn wait_for<T: Pod>(&self, ptr: GlobalPtr<T>, holds: impl Fn(T) -> bool) -> Result<T> {
        self.rank.wait_for(ptr, holds)
    }

    /// Collective. Registers a short function for [`SplitC::at_owner`]. It runs as a handler, on a copy of the element
    /// that is then written back.
    #[track_caller]
    pub fn owner_fn<T: Pod, A: Pod, R: Message>(
        &self,
        mut body: impl FnMut(&mut T, A) -> R + Send + 'static,
    ) -> Result<OwnerFn<T, A, R>> {
        let handler = self.rank.slice_handler((), move |(), ptr: GlobalPtr<T>, argument: &[u8], cx| {
            let mut element = cx.read(ptr).expect("the caller checked the pointer, and waits");
            let result = body(&mut element, bytemuck::pod_read_unaligned(argument));
            cx.write(ptr, element).expect("it was just read");
            result
        })?;
        Ok(OwnerFn { handler, _argument: PhantomData })
    }

    /// Runs a function on an element at its owner, and waits for the result: Split-C's `atomic`.
    #[track_caller]
    pub fn at_owner<T: Pod, A: Pod, R: Message>(
        &self,
        function: OwnerFn<T, A, R>,
        ptr: GlobalPtr<T>,
        argument: A,
    ) -> Result<R> {
        self.rank.check_access(ptr, 1)?;
        self.rank.call_slice(function.handler, ptr.rank(), ptr, bytemuck::bytes_of(&argument))?.wait()
    }
}
