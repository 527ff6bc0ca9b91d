//! Windows, with types.

use std::cell::Cell;
use std::marker::PhantomData;
use std::panic::Location;

use amlink_am::internal::worker;
use amlink_engine::buffer::Loan;
use amlink_engine::rma::shared_memory::Unit;
use amlink_engine::rma::window::Memory;

use super::access::{Access, Action};
use super::epoch::Lock;
use super::{Backing, Untyped};
use crate::data::{Data, allocate};
use crate::datatype::shape::Shape;
use crate::{
    Buffer, BufferMut, Communicator, Datatype, Equivalence, ErrorClass, Group, Op, Request, Result, Scope,
    datatype,
};

/// Elements at each rank that the others can put into, get from and update, with no call at their owner.
///
/// An access needs an *epoch*: between two fences, between `start` and `complete`, or under a lock. It is complete when
/// that ends, or at a flush. Updates of one element are atomic; other accesses that race may leave any mix of the values.
///
/// Dropping a window without [`Window::free`] leaves its memory exposed until the job ends.
///
/// ```
/// use amlink_mpi::Op;
///
/// amlink_mpi::run(|world| {
///     let counter = world.allocate_window::<u64>(1)?;
///     counter.lock_all()?;
///     assert!(counter.at(0, 0).fetch_and_op(1, Op::Sum)? < world.size() as u64);
///     counter.unlock_all()?;
///     counter.free()
/// })?;
/// # Ok::<(), amlink_mpi::Error>(())
/// ```
///
/// # Errors
/// [`ErrorClass::RmaSync`] for a call in the wrong epoch, and [`ErrorClass::Rank`] for a rank that does not exist.
pub struct Window<'r, T> {
    inner: Untyped<'r>,
    /// The index at which the next vector is attached.
    attached: Cell<usize>,
    element: Datatype,
    _type: PhantomData<fn(T) -> T>,
}

/// A place in some rank's part of a window.
///
/// # Errors
/// As [`Window`]; [`ErrorClass::RmaRange`] if an access does not fit, which in a dynamic window is reported when it
/// completes; and [`ErrorClass::Op`] if an operation does not apply to the elements.
#[derive(Debug)]
#[doc(alias("target displacement"))]
pub struct Place<'w, 'r, T> {
    window: &'w Window<'r, T>,
    rank: usize,
    index: usize,
    layout: Option<(usize, Datatype)>,
}

/// # Windows
///
/// # Errors
/// [`ErrorClass::NotSame`] if ranks make different kinds; [`ErrorClass::NoMem`] if a host lacks the memory.
impl<'r> Communicator<'r> {
    #[track_caller]
    fn window<T: Equivalence>(&self, backing: Backing) -> Result<Window<'r, T>> {
        const { assert!(size_of::<T>() > 0, "a window cannot hold zero-sized elements") };
        let inner = Untyped::new(self, backing, size_of::<T>(), Unit::of::<T>(), None)?;
        Ok(Window { inner, attached: Cell::new(0), element: T::equivalent_datatype(), _type: PhantomData })
    }

    /// Collective. A window over each rank's own vector. Accesses run in that rank's handlers.
    #[track_caller]
    pub fn create_window<T: Equivalence>(&self, items: Vec<T>) -> Result<Window<'r, T>> {
        self.window(Backing::Given(Loan::owning(items)))
    }

    /// Collective. A window of `len` zeroed elements at this rank. Within a host, accesses are loads and stores.
    #[track_caller]
    pub fn allocate_window<T: Equivalence>(&self, len: usize) -> Result<Window<'r, T>> {
        self.window(Backing::Allocated(len.saturating_mul(size_of::<T>())))
    }

    /// Collective. The same, but with [`ErrorClass::RmaShared`] unless all ranks share memory.
    #[track_caller]
    pub fn allocate_shared_window<T: Equivalence>(&self, len: usize) -> Result<Window<'r, T>> {
        self.window(Backing::Shared(len.saturating_mul(size_of::<T>())))
    }

    /// Collective. A window with nothing in it but what each rank [attaches](Window::attach).
    #[track_caller]
    pub fn create_dynamic_window<T: Equivalence>(&self) -> Result<Window<'r, T>> {
        self.window(Backing::Dynamic)
    }
}

macro_rules! epochs {
    ($($(#[$doc:meta])* $name:ident($($argument:ident: $type:ty),*) -> $result:ty = $inner:ident($($given:expr),*) $(.$then:ident($with:expr))?;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(&self, $($argument: $type),*) -> Result<$result> {
            self.inner.$inner($($given),*) $(.$then($with))?
        }
    )*};
}

impl<'r, T: Equivalence> Window<'r, T> {
    /// The element with this index at `rank`.
    #[inline]
    pub fn at(&self, rank: usize, index: usize) -> Place<'_, 'r, T> {
        Place { window: self, rank, index, layout: None }
    }

    /// Its ranks.
    pub fn group(&self) -> &Group {
        self.inner.group()
    }

    /// The number of elements at `rank`, or 0 in a dynamic window.
    pub fn len_at(&self, rank: usize) -> Result<usize> {
        self.inner.query(rank).map(|(bytes, ..)| bytes / size_of::<T>())
    }

    epochs! {
            /// Collective. Completes all accesses, and begins an epoch for all ranks.
            fence() -> () = fence(true);
            /// Lets `origins` access this rank, until [`Self::wait`].
            post(origins: &Group) -> () = post(origins);
            /// Waits until `targets` have posted, and begins an epoch for them.
            start(targets: &Group) -> () = start(targets);
            /// Ends that epoch.
            complete() -> () = complete();
            /// Waits until all the origins of [`Self::post`] have completed.
            wait() -> () = wait(true).map(drop);
            /// Polls, and does what [`Self::wait`] does if they have.
            test() -> bool = wait(false);
            /// Waits for the lock of `rank`, and begins an epoch for it.
            lock(rank: usize, lock: Lock) -> () = lock(rank, Some(lock));
            /// Ends that epoch.
            unlock(rank: usize) -> () = unlock(rank);
            /// Takes every rank's lock, shared. In a window of more than 32 ranks, it takes the lock of a
    /// rank whose memory it does not share at its first access there.
            lock_all() -> () = lock_all(true);
            /// Gives them back.
            unlock_all() -> () = unlock_all();
            /// Completes the accesses to a locked rank.
            flush(rank: usize) -> () = flush(Some(rank), false);
            /// Completes those to all locked ranks.
            flush_all() -> () = flush(None, false);
            /// Polls, and orders [`Self::read_local`] and [`Self::write_local`] with other ranks' accesses.
            sync() -> () = sync();
        }

    fn local(&self, action: Action, index: usize, operands: &[T], old: &mut [T]) -> Result<()> {
        let (target, job) = (self.inner.own_target(), &worker(self.inner.rank()).shared.job);
        let (at, len) = (index.saturating_mul(size_of::<T>()), size_of_val(operands) + size_of_val(old));
        let apply = |memory: &mut Memory| {
            let (operands, old) = (bytemuck::cast_slice(operands), bytemuck::cast_slice_mut(old));
            at.saturating_add(len) <= target.bytes
                && memory.apply((action, true), &[[at, len]], operands, old, job).is_ok()
        };
        match self.inner.with_memory(apply)? {
            true => Ok(()),
            false => Err(ErrorClass::RmaRange
                .because(format_args!("this rank has no {len} bytes from element {index}"))),
        }
    }

    /// Copies this rank's own elements out, from `index`. It needs no epoch.
    pub fn read_local(&self, index: usize, items: &mut [T]) -> Result<()> {
        self.local(Action::Get, index, &[], items)
    }

    /// Overwrites them.
    pub fn write_local(&self, index: usize, items: &[T]) -> Result<()> {
        self.local(Action::Put, index, items, &mut [])
    }

    /// Exposes a vector in a dynamic window, and returns the index of its first element, for the other ranks.
    ///
    /// # Errors
    /// [`ErrorClass::RmaFlavor`] if the window is not dynamic.
    pub fn attach(&self, items: Vec<T>) -> Result<usize> {
        let index = self.attached.replace(self.attached.get() + items.len() + 1);
        self.inner.attach(index * size_of::<T>(), Loan::owning(items)).map(|()| index)
    }

    /// Takes that vector back.
    ///
    /// # Errors
    /// Also [`ErrorClass::Arg`] if none starts there.
    pub fn detach(&self, index: usize) -> Result<Vec<T>> {
        Ok(self
            .inner
            .detach(index.saturating_mul(size_of::<T>()))?
            .into_vec()
            .expect("it was attached as one"))
    }

    /// Collective. Completes all accesses, frees the window, and returns this rank's elements; none, if it is dynamic.
    #[track_caller]
    pub fn free(self) -> Result<Vec<T>> {
        if let Some(given) = self.inner.free()? {
            return Ok(given.into_vec().expect("it was given as one"));
        }
        let target = self.inner.own_target();
        let Some(shared_memory) = &self.inner.shared_memory else { return Ok(Vec::new()) };
        let mut items = allocate(target.bytes / size_of::<T>())?;
        shared_memory.read(target.start, &mut Loan::of_mut(&mut items));
        Ok(items)
    }
}

impl<T> std::fmt::Debug for Window<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Window").field("ranks", &self.inner.targets.len()).finish_non_exhaustive()
    }
}

impl<T: Equivalence> Place<'_, '_, T> {
    /// Makes accesses touch `count` items of `datatype` from here, and not consecutive elements.
    pub fn with_count_and_datatype(self, count: usize, datatype: &Datatype) -> Self {
        Self { layout: Some((count, datatype.clone())), ..self }
    }

    #[inline(always)]
    fn describe<'a, 'e>(
        &self,
        action: Action,
        operands: Option<Data<'a>>,
        result: Option<Data<'e>>,
    ) -> Result<Access<'a, 'e>> {
        let shape = match &self.layout {
            Some((count, of)) => datatype::shape(of, *count)?,
            None => Shape::dense(result.as_ref().or(operands.as_ref()).map_or(0, Data::bytes)),
        };
        let displacement = self.index.min(isize::MAX as usize) as isize;
        Ok(Access { action, target: self.rank, displacement, shape, operands, result })
    }

    /// Makes a put, a get or an update with no result at once, if it is direct and its sides are runs.
    #[inline(always)]
    #[track_caller]
    fn touch(&self, action: Action, data: &mut Data<'_>) -> Result<bool> {
        let (inner, target) = (&self.window.inner, (self.rank, self.index as isize));
        match action {
            _ if self.layout.is_some() || !data.shape.is_dense() => Ok(false),
            Action::Get => inner.access_run(action, target, &Loan::of::<u8>(&[]), Some(&mut data.loan)),
            _ => inner.access_run(action, target, &data.loan, None),
        }
    }

    #[inline(always)]
    #[track_caller]
    fn send(&self, action: Action, mut operands: Data<'_>) -> Result<()> {
        if self.touch(action, &mut operands)? {
            return Ok(());
        }
        self.window
            .inner
            .access(self.describe(action, Some(operands), None)?, &amlink_engine::buffer::Scope::forever())
    }

    #[inline]
    #[track_caller]
    fn fetch(&self, action: Action, operands: Option<Data<'_>>, result: Data<'_>) -> Result<()> {
        let (inner, access) = (&self.window.inner, self.describe(action, operands, Some(result))?);
        let at = Location::caller();
        worker(inner.rank()).scope(|scope| {
            let request = inner.request(access, scope, at)?;
            // Only a flush brings the news of a fault. Its reply comes right behind the answer.
            let confirmed =
                if inner.is_dynamic { inner.confirm(&[inner.target(self.rank)?.rank], true) } else { Ok(()) };
            request.finish_at(at).and(confirmed)
        })
    }

    /// Starts to write. The buffer may be used again at once.
    #[inline]
    #[track_caller]
    pub fn put(&self, buffer: &(impl Buffer<Element = T> + ?Sized)) -> Result<()> {
        self.send(Action::Put, buffer.lend()?)
    }

    /// Starts to combine each element there with the buffer's, atomically.
    #[inline]
    #[track_caller]
    pub fn accumulate(&self, buffer: &(impl Buffer<Element = T> + ?Sized), op: Op) -> Result<()> {
        if op == Op::Keep {
            return Err(ErrorClass::Op.because("only an update that fetches can keep the old values"));
        }
        self.send(Action::update(op, &self.window.element)?, buffer.lend()?)
    }

    /// Reads, and waits for the values.
    #[inline]
    #[track_caller]
    pub fn get_into(&self, buffer: &mut (impl BufferMut<Element = T> + ?Sized)) -> Result<()> {
        let mut data = buffer.lend_mut()?;
        if self.touch(Action::Get, &mut data)? { Ok(()) } else { self.fetch(Action::Get, None, data) }
    }

    /// Starts to read.
    #[track_caller]
    pub fn immediate_get_into<'s, 'env>(
        &self,
        scope: Scope<'s, 'env>,
        buffer: &'env mut (impl BufferMut<Element = T> + ?Sized),
    ) -> Result<Request<'s>> {
        let (inner, at) = (&self.window.inner, Location::caller());
        scope.start(inner.rank(), |scope| {
            inner.request(self.describe(Action::Get, None, Some(buffer.lend_mut()?))?, scope, at)
        })
    }

    /// [`Self::accumulate`], which also waits for the old values.
    #[track_caller]
    pub fn get_accumulate(
        &self,
        operands: &(impl Buffer<Element = T> + ?Sized),
        old: &mut (impl BufferMut<Element = T> + ?Sized),
        op: Op,
    ) -> Result<()> {
        let operands = (op != Op::Keep).then(|| operands.lend()).transpose()?;
        self.fetch(Action::update(op, &self.window.element)?, operands, old.lend_mut()?)
    }

    /// The same for one element.
    #[track_caller]
    pub fn fetch_and_op(&self, operand: T, op: Op) -> Result<T> {
        let mut old = operand;
        self.get_accumulate(&operand, &mut old, op).map(|()| old)
    }

    /// Replaces an integer if it is as `expected`, and returns what it was.
    ///
    /// # Errors
    /// Also [`ErrorClass::Type`] if the elements are not integers.
    #[track_caller]
    pub fn compare_and_swap(&self, expected: T, new: T) -> Result<T> {
        let mut old = expected;
        self.fetch(Action::swap(&self.window.element)?, Some([new, expected].lend()?), old.lend_mut()?)
            .map(|()| old)
    }
}
