//! Functions that run at an element's owner.

use std::collections::VecDeque;
use std::marker::PhantomData;

use amlink_am::{GlobalPtr, HandlerBody, Message, Pending, Pod, Result, SliceHandler, bytemuck};

use crate::{Array, SplitC};

/// The calls that [`SplitC::at_owner_indexed`] keeps outstanding.
const WINDOW: usize = 1024;

/// Names a function that runs at an element's owner, takes an argument `A` and returns an `R`.
///
/// ```
/// use splitc_rt::Layout;
///
/// splitc_rt::run(|sc| {
///     let range = sc.spread::<[i32; 2]>(1, Layout::Cyclic)?.at(0);
///     let widen = sc.owner_fn(|range: &mut [i32; 2], x: i32| *range = [range[0].min(-x), range[1].max(x)])?;
///     sc.at_owner(widen, range, 5)?;
///     sc.barrier()?;
///     assert_eq!(sc.read(range)?, [-5, 5]);
///     sc.barrier()
/// })?;
/// # Ok::<(), splitc_rt::Error>(())
/// ```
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

/// # Functions at the owner
///
/// Such a function is atomic only with other such functions, and with handlers.
impl<'r> SplitC<'r> {
    /// Collective. Registers a short function for [`SplitC::at_owner`]. It runs as a handler, on a copy of the element
    /// that is then written back.
    #[track_caller]
    pub fn owner_fn<T: Pod, A: Pod, R: Message>(
        &self,
        mut body: impl FnMut(&mut T, A) -> R + HandlerBody,
    ) -> Result<OwnerFn<T, A, R>> {
        let handler =
            self.rank.try_slice_handler((), move |(), ptr: GlobalPtr<T>, argument: &[u8], cx| {
                let mut element = cx.read(ptr)?;
                let result = body(&mut element, bytemuck::pod_read_unaligned(argument));
                cx.write(ptr, element).map(|()| result)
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
        self.call_owner(function, ptr, argument)?.wait()
    }

    /// Starts [`SplitC::at_owner`]. [`SplitC::sync`] also waits for it.
    #[track_caller]
    pub fn start_at_owner<T: Pod, A: Pod, R: Message>(
        &self,
        function: OwnerFn<T, A, R>,
        ptr: GlobalPtr<T>,
        argument: A,
    ) -> Result<Pending<'r, R>> {
        let pending = self.call_owner(function, ptr, argument)?;
        self.rank.include_in_complete(ptr.rank()).map(|()| pending)
    }

    /// [`SplitC::at_owner`] at each of some indices with its argument, many at a time. It returns the results in order.
    ///
    /// # Errors
    /// [`OutOfRange`](crate::ErrorKind::OutOfRange), before any has run, if an index does not exist or the lengths differ.
    #[track_caller]
    pub fn at_owner_indexed<T: Pod, A: Pod, R: Message>(
        &self,
        function: OwnerFn<T, A, R>,
        array: impl Array<'r, T>,
        indices: &[usize],
        arguments: &[A],
    ) -> Result<Vec<R>> {
        let array = array.view();
        self.check_indexed(&array, indices, arguments.len())?;
        let (mut results, mut pending) = (Vec::with_capacity(indices.len()), VecDeque::new());
        for (&index, &argument) in indices.iter().zip(arguments) {
            pending.push_back(self.call_owner(function, array.at(index), argument)?);
            if pending.len() == WINDOW {
                for call in pending.drain(..WINDOW / 2) {
                    results.push(call.wait()?);
                }
            }
        }
        for call in pending {
            results.push(call.wait()?);
        }
        Ok(results)
    }

    #[inline]
    #[track_caller]
    fn call_owner<T: Pod, A: Pod, R: Message>(
        &self,
        function: OwnerFn<T, A, R>,
        ptr: GlobalPtr<T>,
        argument: A,
    ) -> Result<Pending<'r, R>> {
        self.rank.check_access(ptr, 1)?;
        self.rank.call_slice(function.handler, ptr.rank(), ptr, bytemuck::bytes_of(&argument))
    }
}
