//! The collectives, with types.

use amlink_collective::Collective::*;
use amlink_collective::Root;
use amlink_engine::buffer::Loan;

use super::persistent::PersistentCollective;
use super::{Call, blocks};
use crate::data::Data;
use crate::datatype::shape::{Shape, fit};
use crate::operation::Operation;
use crate::point::route::Peer;
use crate::{
    Blocks, Buffer, BufferMut, Communicator, Equivalence, ErrorClass, Process, Reduction, Request, Result,
    Scope,
};

/// What each form of a collective is built from. It cannot borrow its operation, which is made for it.
struct Draft<'e> {
    call: Call<'static, 'e>,
    operation: Option<Operation>,
}

impl<'e> Draft<'e> {
    #[inline(always)]
    fn new(kind: amlink_collective::Collective, send: Option<Data<'e>>, receive: Option<Data<'e>>) -> Self {
        Self { call: Call::new(kind, send, receive), operation: None }
    }

    #[inline(always)]
    fn by<T: Equivalence>(self, operation: impl Reduction<T> + 'static) -> Self {
        Self { operation: Some(Operation::typed(operation)), ..self }
    }

    fn sending(mut self, (data, counts): (Data<'e>, Vec<usize>)) -> Self {
        (self.call.send, self.call.sends) = (Some(data), counts);
        self
    }

    fn receiving(mut self, (data, counts): (Data<'e>, Vec<usize>)) -> Self {
        (self.call.receive, self.call.receives) = (Some(data), counts);
        self
    }

    fn counted<T>(mut self, counts: &[usize]) -> Self {
        self.call.receives = counts.iter().map(|count| count.saturating_mul(size_of::<T>())).collect();
        self
    }
}

impl<S> Blocks<'_, S> {
    /// The element at which each block starts.
    pub(super) fn starts(&self) -> Result<Vec<usize>> {
        let packed = self
            .counts
            .iter()
            .scan(0, |at: &mut usize, &count| Some(std::mem::replace(at, at.saturating_add(count))));
        let starts = self.displacements.map_or_else(|| packed.collect(), <[_]>::to_vec);
        if starts.len() != self.counts.len() {
            let why = format!("there are {} counts and {} displacements", self.counts.len(), starts.len());
            return Err(ErrorClass::Count.because(why));
        }
        Ok(starts)
    }

    fn lend<'e, T: Equivalence>(self, lend: impl FnOnce(S) -> Loan<'e>) -> Result<(Data<'e>, Vec<usize>)> {
        let (starts, size) = (self.starts()?, size_of::<T>() as i128);
        let block = |(&at, &count): (&usize, &usize)| {
            Ok((at as i128 * size, Shape::dense(fit(count as i128 * size)? as usize)))
        };
        let (shape, counts) = blocks(starts.iter().zip(self.counts).map(block).collect::<Result<_>>()?)?;
        Ok((Data::within(lend(self.items), shape)?, counts))
    }
}

fn sent<'e, T: Equivalence>(blocks: Blocks<'_, &'e [T]>) -> Result<(Data<'e>, Vec<usize>)> {
    blocks.lend::<T>(Loan::of)
}

fn received<'e, T: Equivalence>(blocks: Blocks<'_, &'e mut [T]>) -> Result<(Data<'e>, Vec<usize>)> {
    blocks.lend::<T>(Loan::of_mut)
}

/// Where a collective runs, and its root.
trait CommunicatorAndRoot<'r> {
    /// `at_root` says which side of a rooted collective the method is for, if only one.
    fn place(&self, at_root: Option<bool>) -> Result<(&Communicator<'r>, Root)>;
}

impl<'r> CommunicatorAndRoot<'r> for Communicator<'r> {
    #[inline(always)]
    fn place(&self, _: Option<bool>) -> Result<(&Communicator<'r>, Root)> {
        Ok((self, Root::Rank(0)))
    }
}

impl<'r> CommunicatorAndRoot<'r> for Process<'_, 'r> {
    #[inline]
    fn place(&self, at_root: Option<bool>) -> Result<(&Communicator<'r>, Root)> {
        let is_between = self.communicator.remote_group().is_some();
        let (root, is_here) = match self.peer {
            Peer::Rank(root) => (Root::Rank(root), !is_between && root == self.communicator.rank()),
            Peer::Null if self.is_this => (Root::Here, true),
            Peer::Null => (Root::Beside, false),
            Peer::Any => return Err(ErrorClass::Root.because("a collective's root must be one process")),
        };
        match (at_root, is_here) {
            (Some(true), false) => {
                Err(ErrorClass::Root.because("only the root calls the `_root` form, or that in place"))
            }
            (Some(false), true) => {
                Err(ErrorClass::Root
                    .because("the root must call the `_root` form, such as `gather_into_root`"))
            }
            _ => Ok((self.communicator, root)),
        }
    }
}

/// Defines each collective in its blocking and its immediate form, and in its persistent one if that has a name after `+`.
macro_rules! collectives {
    ($($(#[$doc:meta])* $name:ident $immediate:ident $(+ $init:ident<$element:ty>)? $(@ $at_root:literal)? [$($generics:tt)*] ($($argument:ident: $type:ty),*) $draft:expr;)*) => {$(
        $(#[$doc])*
        #[inline]
        #[track_caller]
        #[allow(clippy::extra_unused_lifetimes, clippy::needless_lifetimes, reason = "the forms share their arguments")]
        pub fn $name<'env, $($generics)*>(&self, $($argument: $type),*) -> Result<()> {
            let ((communicator, root), Draft { call, operation }) = (self.place(None $(.or(Some($at_root)))?)?, $draft);
            Call { root, operation: operation.as_ref(), ..call }.run(communicator)
        }

        #[doc = concat!("Starts [`Self::", stringify!($name), "`].")]
        pub fn $immediate<'s, 'env, $($generics)*>(&self, scope: Scope<'s, 'env>, $($argument: $type),*) -> Result<Request<'s>> {
            let ((communicator, root), Draft { call, operation }) = (self.place(None $(.or(Some($at_root)))?)?, $draft);
            let call = Call { root, operation: operation.as_ref(), ..call };
            scope.start(communicator.job_rank(), |scope| call.start(communicator, scope))
        }

        persistent!($($init<$element>)?, $name, None $(.or(Some($at_root)))?, [$($generics)*] ($($argument: $type),*) $draft);
    )*};
}

macro_rules! persistent {
    (, $($rest:tt)*) => {};
    ($init:ident<$element:ty>, $name:ident, $at_root:expr, [$($generics:tt)*] ($($argument:ident: $type:ty),*) $draft:expr) => {
        #[doc = concat!("Makes [`Self::", stringify!($name), "`] persistent.")]
        #[allow(clippy::extra_unused_lifetimes, clippy::needless_lifetimes, reason = "the forms share their arguments")]
        pub fn $init<'env, $($generics)*>(&self, $($argument: $type),*) -> Result<PersistentCollective<'r, $element>> {
            let ((communicator, root), Draft { call, operation }) = (self.place($at_root)?, $draft);
            PersistentCollective::of_call(communicator, Call { root, operation: operation.as_ref(), ..call })
        }
    };
}

/// # Collectives
///
/// Those with a root are methods of that [`Process`]. Blocks lie in the order of the ranks. An operation is one of
/// [`Sum`](crate::Sum) and its kin, or a closure whose left operand stands for the lower ranks. On an
/// inter-communicator, each group gets what the other gives, and nothing is in place.
///
/// # Errors
/// [`ErrorClass::Count`] if a buffer has the wrong length. Ranks that disagree about a call end the job.
impl<'r> Communicator<'r> {
    collectives! {
        /// Waits until every process has called it.
        barrier immediate_barrier + barrier_init<u8>
            []
            ()
            Draft::new(Barrier, None, None);
        /// Puts each process's `own` block into every process's `all`.
        all_gather_into immediate_all_gather_into + all_gather_init<S::Element>
            [S: Buffer + ?Sized, R: BufferMut<Element = S::Element> + ?Sized]
            (own: &'env S, all: &'env mut R)
            Draft::new(Allgather, Some(own.lend()?), Some(all.lend_mut()?));
        /// [`Self::all_gather_into`] with each process's block already in its `all`.
        all_gather_in_place immediate_all_gather_in_place
            [R: BufferMut + ?Sized]
            (all: &'env mut R)
            Draft::new(Allgather, None, Some(all.lend_mut()?));
        /// [`Self::all_gather_into`] with blocks that vary.
        all_gather_varcount_into immediate_all_gather_varcount_into + all_gather_varcount_init<T>
            [S: Buffer<Element = T> + ?Sized, T: Equivalence]
            (own: &'env S, all: Blocks<'_, &'env mut [T]>)
            Draft::new(Allgatherv, Some(own.lend()?), None).receiving(received(all)?);
        /// [`Self::all_gather_in_place`] with blocks that vary.
        all_gather_varcount_in_place immediate_all_gather_varcount_in_place
            [T: Equivalence]
            (all: Blocks<'_, &'env mut [T]>)
            Draft::new(Allgatherv, None, None).receiving(received(all)?);
        /// Sends a block of `input` to each process, and receives one from each.
        all_to_all_into immediate_all_to_all_into + all_to_all_init<S::Element>
            [S: Buffer + ?Sized, R: BufferMut<Element = S::Element> + ?Sized]
            (input: &'env S, output: &'env mut R)
            Draft::new(Alltoall, Some(input.lend()?), Some(output.lend_mut()?));
        /// [`Self::all_to_all_into`] with one buffer for both.
        all_to_all_in_place immediate_all_to_all_in_place
            [R: BufferMut + ?Sized]
            (data: &'env mut R)
            Draft::new(Alltoall, None, Some(data.lend_mut()?));
        /// [`Self::all_to_all_into`] with blocks that vary.
        all_to_all_varcount_into immediate_all_to_all_varcount_into + all_to_all_varcount_init<T>
            [T: Equivalence]
            (input: Blocks<'_, &'env [T]>, output: Blocks<'_, &'env mut [T]>)
            Draft::new(Alltoallv, None, None).sending(sent(input)?).receiving(received(output)?);
        /// [`Self::all_to_all_in_place`] with blocks that vary.
        all_to_all_varcount_in_place immediate_all_to_all_varcount_in_place
            [T: Equivalence]
            (data: Blocks<'_, &'env mut [T]>)
            Draft::new(Alltoallv, None, None).receiving(received(data)?);
        /// Combines all processes' `input`, element by element. Every process gets the same bits.
        all_reduce_into immediate_all_reduce_into + all_reduce_init<S::Element>
            [S: Buffer + ?Sized, R: BufferMut<Element = S::Element> + ?Sized]
            (input: &'env S, output: &'env mut R, operation: impl Reduction<S::Element> + 'static)
            Draft::new(Allreduce, Some(input.lend()?), Some(output.lend_mut()?)).by(operation);
        /// [`Self::all_reduce_into`] with one buffer for both.
        all_reduce_in_place immediate_all_reduce_in_place + all_reduce_in_place_init<R::Element>
            [R: BufferMut + ?Sized]
            (data: &'env mut R, operation: impl Reduction<R::Element> + 'static)
            Draft::new(Allreduce, None, Some(data.lend_mut()?)).by(operation);
        /// Combines all processes' `input`, and gives each its block of the result, whose lengths are `counts`.
        reduce_scatter_into immediate_reduce_scatter_into + reduce_scatter_init<S::Element>
            [S: Buffer + ?Sized, R: BufferMut<Element = S::Element> + ?Sized]
            (input: &'env S, counts: &[usize], own: &'env mut R, operation: impl Reduction<S::Element> + 'static)
            Draft::new(ReduceScatter, Some(input.lend()?), Some(own.lend_mut()?)).counted::<S::Element>(counts).by(operation);
        /// [`Self::reduce_scatter_into`], with this process's block put at the start of `data`.
        reduce_scatter_in_place immediate_reduce_scatter_in_place
            [R: BufferMut + ?Sized]
            (data: &'env mut R, counts: &[usize], operation: impl Reduction<R::Element> + 'static)
            Draft::new(ReduceScatter, None, Some(data.lend_mut()?)).counted::<R::Element>(counts).by(operation);
        /// Combines the `input` of the processes up to and including this one.
        scan_into immediate_scan_into + scan_init<S::Element>
            [S: Buffer + ?Sized, R: BufferMut<Element = S::Element> + ?Sized]
            (input: &'env S, output: &'env mut R, operation: impl Reduction<S::Element> + 'static)
            Draft::new(Scan, Some(input.lend()?), Some(output.lend_mut()?)).by(operation);
        /// [`Self::scan_into`] with one buffer for both.
        scan_in_place immediate_scan_in_place
            [R: BufferMut + ?Sized]
            (data: &'env mut R, operation: impl Reduction<R::Element> + 'static)
            Draft::new(Scan, None, Some(data.lend_mut()?)).by(operation);
        /// Combines the `input` of the processes before this one. Rank 0's `output` stays as it is.
        exclusive_scan_into immediate_exclusive_scan_into + exclusive_scan_init<S::Element>
            [S: Buffer + ?Sized, R: BufferMut<Element = S::Element> + ?Sized]
            (input: &'env S, output: &'env mut R, operation: impl Reduction<S::Element> + 'static)
            Draft::new(Exscan, Some(input.lend()?), Some(output.lend_mut()?)).by(operation);
        /// [`Self::exclusive_scan_into`] with one buffer for both.
        exclusive_scan_in_place immediate_exclusive_scan_in_place
            [R: BufferMut + ?Sized]
            (data: &'env mut R, operation: impl Reduction<R::Element> + 'static)
            Draft::new(Exscan, None, Some(data.lend_mut()?)).by(operation);
    }

    /// [`Self::all_reduce_into`] for one element.
    #[inline]
    #[track_caller]
    pub fn all_reduce<T: Equivalence>(&self, value: T, operation: impl Reduction<T>) -> Result<T> {
        self.require_one_group("a reduction of one value")?;
        Ok(self.team.allreduce_one(value, operation)?)
    }
}

/// # Collectives with this process as their root
///
/// Where there is a `_root` form, the root calls that or the form in place, and the others call the plain one.
///
/// On an inter-communicator, the root is [`Communicator::this_process`] to itself, and the null process to the rest of its
/// group. Its own block is ignored.
///
/// # Errors
/// As for the other collectives of a [`Communicator`]; and [`ErrorClass::Root`] if there is no such process, or it calls the
/// wrong form.
impl<'r> Process<'_, 'r> {
    collectives! {
        /// Copies the root's `data` to every process's.
        broadcast_into immediate_broadcast_into + broadcast_init<R::Element>
            [R: BufferMut + ?Sized]
            (data: &'env mut R)
            Draft::new(Bcast, None, Some(data.lend_mut()?));
        /// Sends this process's block to the root.
        gather_into immediate_gather_into + gather_init<S::Element> @ false
            [S: Buffer + ?Sized]
            (own: &'env S)
            Draft::new(Gather, Some(own.lend()?), None);
        /// Puts each process's block into `all`.
        gather_into_root immediate_gather_into_root + gather_root_init<S::Element> @ true
            [S: Buffer + ?Sized, R: BufferMut<Element = S::Element> + ?Sized]
            (own: &'env S, all: &'env mut R)
            Draft::new(Gather, Some(own.lend()?), Some(all.lend_mut()?));
        /// [`Self::gather_into_root`] with the root's block already in `all`.
        gather_in_place immediate_gather_in_place @ true
            [R: BufferMut + ?Sized]
            (all: &'env mut R)
            Draft::new(Gather, None, Some(all.lend_mut()?));
        /// [`Self::gather_into`] with blocks that vary.
        gather_varcount_into immediate_gather_varcount_into @ false
            [S: Buffer + ?Sized]
            (own: &'env S)
            Draft::new(Gatherv, Some(own.lend()?), None);
        /// [`Self::gather_into_root`] with blocks that vary.
        gather_varcount_into_root immediate_gather_varcount_into_root @ true
            [S: Buffer<Element = T> + ?Sized, T: Equivalence]
            (own: &'env S, all: Blocks<'_, &'env mut [T]>)
            Draft::new(Gatherv, Some(own.lend()?), None).receiving(received(all)?);
        /// [`Self::gather_in_place`] with blocks that vary.
        gather_varcount_in_place immediate_gather_varcount_in_place @ true
            [T: Equivalence]
            (all: Blocks<'_, &'env mut [T]>)
            Draft::new(Gatherv, None, None).receiving(received(all)?);
        /// Receives this process's block from the root.
        scatter_into immediate_scatter_into + scatter_init<R::Element> @ false
            [R: BufferMut + ?Sized]
            (own: &'env mut R)
            Draft::new(Scatter, None, Some(own.lend_mut()?));
        /// Gives each process its block of `all`.
        scatter_into_root immediate_scatter_into_root + scatter_root_init<S::Element> @ true
            [S: Buffer + ?Sized, R: BufferMut<Element = S::Element> + ?Sized]
            (all: &'env S, own: &'env mut R)
            Draft::new(Scatter, Some(all.lend()?), Some(own.lend_mut()?));
        /// [`Self::scatter_into_root`] with the root's block left where it is.
        scatter_in_place immediate_scatter_in_place @ true
            [S: Buffer + ?Sized]
            (all: &'env S)
            Draft::new(Scatter, Some(all.lend()?), None);
        /// [`Self::scatter_into`] with blocks that vary.
        scatter_varcount_into immediate_scatter_varcount_into @ false
            [R: BufferMut + ?Sized]
            (own: &'env mut R)
            Draft::new(Scatterv, None, Some(own.lend_mut()?));
        /// [`Self::scatter_into_root`] with blocks that vary.
        scatter_varcount_into_root immediate_scatter_varcount_into_root @ true
            [T: Equivalence, R: BufferMut<Element = T> + ?Sized]
            (all: Blocks<'_, &'env [T]>, own: &'env mut R)
            Draft::new(Scatterv, None, Some(own.lend_mut()?)).sending(sent(all)?);
        /// [`Self::scatter_in_place`] with blocks that vary.
        scatter_varcount_in_place immediate_scatter_varcount_in_place @ true
            [T: Equivalence]
            (all: Blocks<'_, &'env [T]>)
            Draft::new(Scatterv, None, None).sending(sent(all)?);
        /// Adds this process's `input` to what the root combines.
        reduce_into immediate_reduce_into + reduce_init<S::Element> @ false
            [S: Buffer + ?Sized]
            (input: &'env S, operation: impl Reduction<S::Element> + 'static)
            Draft::new(Reduce, Some(input.lend()?), None).by(operation);
        /// Combines all processes' `input`, element by element.
        reduce_into_root immediate_reduce_into_root + reduce_root_init<S::Element> @ true
            [S: Buffer + ?Sized, R: BufferMut<Element = S::Element> + ?Sized]
            (input: &'env S, output: &'env mut R, operation: impl Reduction<S::Element> + 'static)
            Draft::new(Reduce, Some(input.lend()?), Some(output.lend_mut()?)).by(operation);
        /// [`Self::reduce_into_root`] with one buffer for both.
        reduce_in_place immediate_reduce_in_place @ true
            [R: BufferMut + ?Sized]
            (data: &'env mut R, operation: impl Reduction<R::Element> + 'static)
            Draft::new(Reduce, None, Some(data.lend_mut()?)).by(operation);
    }
}
