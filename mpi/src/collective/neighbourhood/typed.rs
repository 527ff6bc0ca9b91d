//! The neighbourhood collectives, with types.

use std::ops::Range;

use amlink_am::internal::worker;
use smallvec::SmallVec;

use super::{Neighbourhood, Ranges};
use crate::{Blocks, Communicator, Equivalence, ErrorClass, PersistentCollective, Request, Result, Scope};

/// A slice, and where its blocks are.
type Cut<S> = Result<(S, SmallVec<[Range<usize>; 8]>)>;

/// Every block is the whole slice.
fn whole<T>(items: &[T], blocks: usize) -> Cut<&[T]> {
    Ok((items, (0..blocks).map(|_| 0..items.len()).collect()))
}

fn even<T, S: std::ops::Deref<Target = [T]>>(items: S, blocks: usize) -> Cut<S> {
    let each = items.len() / blocks.max(1);
    if each * blocks != items.len() && blocks > 0 {
        return Err(ErrorClass::Count
            .because(format_args!("{} elements do not make {blocks} equal blocks", items.len())));
    }
    Ok((items, (0..blocks).map(|block| block * each..(block + 1) * each).collect()))
}

fn varying<S>(given: Blocks<'_, S>, blocks: usize) -> Cut<S> {
    if given.counts.len() != blocks {
        return Err(ErrorClass::Count
            .because(format_args!("there are {} counts for {blocks} neighbours", given.counts.len())));
    }
    let ranges = given
        .starts()?
        .into_iter()
        .zip(given.counts)
        .map(|(start, &count)| start..start.saturating_add(count))
        .collect();
    Ok((given.items, ranges))
}

/// Defines each collective in its three forms, from how it cuts its two buffers.
macro_rules! collectives {
    ($($(#[$doc:meta])* $name:ident $immediate:ident $init:ident($input:ident: $sent:ty = $cut_input:ident, $output:ident: $received:ty = $cut_output:ident);)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name<'env, T: Equivalence>(&self, $input: $sent, $output: $received) -> Result<()> {
            let (neighbourhood, rank) = (Neighbourhood::of(self)?, self.job_rank());
            let (ranges, input, output) = both($cut_input($input, neighbourhood.blocks[0]), $cut_output($output, neighbourhood.blocks[1]))?;
            worker(rank).scope(|scope| neighbourhood.start_on_slices(rank, &ranges, input, output, scope)?.finish(rank))
        }

        #[doc = concat!("Starts [`Self::", stringify!($name), "`].")]
        pub fn $immediate<'s, 'env, T: Equivalence>(&self, scope: Scope<'s, 'env>, $input: $sent, $output: $received) -> Result<Request<'s>> {
            let (neighbourhood, rank) = (Neighbourhood::of(self)?, self.job_rank());
            let (ranges, input, output) = both($cut_input($input, neighbourhood.blocks[0]), $cut_output($output, neighbourhood.blocks[1]))?;
            scope.start(rank, |scope| Ok(neighbourhood.start_on_slices(rank, &ranges, input, output, scope)?.into_request(rank)))
        }

        #[doc = concat!("Makes [`Self::", stringify!($name), "`] persistent.")]
        pub fn $init<'env, T: Equivalence>(&self, $input: $sent, $output: $received) -> Result<PersistentCollective<'r, T>> {
            let [sent, received] = Neighbourhood::of(self)?.blocks;
            PersistentCollective::among_neighbours(self, both($cut_input($input, sent), $cut_output($output, received))?.0)
        }
    )*};
}

fn both<I, O>(input: Cut<I>, output: Cut<O>) -> Result<(Ranges, I, O)> {
    let ((input, sent), (output, received)) = (input?, output?);
    Ok(([sent, received], input, output))
}

/// # Neighbourhood collectives
///
/// Each sends one message along every edge of the topology, so it waits only for neighbours. Blocks lie in the order of the neighbours.
/// On a grid that is, for each axis, the rank before and then the rank after. The block of a neighbour beyond an edge is left alone.
///
/// # Errors
/// [`ErrorClass::Topology`] if it has no topology; [`ErrorClass::Count`] unless there is a block for each neighbour;
/// [`ErrorClass::Buffer`] if a block lies outside its slice; [`ErrorClass::Truncate`] if a neighbour sends more than its block holds.
#[allow(clippy::needless_lifetimes, reason = "the forms share their arguments")]
impl<'r> Communicator<'r> {
    collectives! {
        /// Sends `own` to every neighbour, and receives a block of `all` from each.
        neighbour_all_gather_into immediate_neighbour_all_gather_into neighbour_all_gather_init
            (own: &'env [T] = whole, all: &'env mut [T] = even);
        /// [`Self::neighbour_all_gather_into`] with blocks that vary.
        neighbour_all_gather_varcount_into immediate_neighbour_all_gather_varcount_into neighbour_all_gather_varcount_init
            (own: &'env [T] = whole, all: Blocks<'_, &'env mut [T]> = varying);
        /// Sends a block of `input` to each neighbour, and receives a block of `output` from each.
        neighbour_all_to_all_into immediate_neighbour_all_to_all_into neighbour_all_to_all_init
            (input: &'env [T] = even, output: &'env mut [T] = even);
        /// [`Self::neighbour_all_to_all_into`] with blocks that vary.
        neighbour_all_to_all_varcount_into immediate_neighbour_all_to_all_varcount_into neighbour_all_to_all_varcount_init
            (input: Blocks<'_, &'env [T]> = varying, output: Blocks<'_, &'env mut [T]> = varying);
    }
}
