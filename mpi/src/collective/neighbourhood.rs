//! The messages of a neighbourhood collective.

mod typed;

use std::ops::Range;

use amlink_am::Rank;
use amlink_engine::buffer::{Loan, Scope};
use bytemuck::Pod;
use smallvec::SmallVec;

use crate::communicator::numbers::Purpose;
use crate::data::Data;
use crate::point::route::{Peer, Route, SendMode};
use crate::request::transfers::Transfers;
use crate::topology::Topology;
use crate::{Communicator, ErrorClass, Result};

/// All have this tag, in the library's context. Ranks start their collectives in one order, and messages between two ranks keep theirs,
/// so each finds its receive.
const TAG: i32 = i32::MAX;

/// A rank's sends and receives, in the order in which they must start. Each has the index of its block in the buffer. A neighbour beyond
/// the edge of a grid has a block, but no message.
pub struct Neighbourhood {
    /// The sends, and then the receives.
    pub transfers: [Vec<(usize, Route)>; 2],
    /// The number of blocks that it sends, and of those that it receives.
    blocks: [usize; 2],
}

/// The elements of each block of a slice that is sent, and the same for one that is received.
pub(super) type Ranges = [SmallVec<[Range<usize>; 8]>; 2];

impl Neighbourhood {
    /// That of this rank, in the communicator's topology.
    #[inline]
    pub fn of<'c>(communicator: &'c Communicator<'_>) -> Result<&'c Self> {
        match communicator.neighbourhood.get() {
            Some(known) => Ok(known),
            None => Self::new(communicator, || communicator.context() | 1)
                .map(|new| communicator.neighbourhood.get_or_init(|| new)),
        }
    }

    /// Collective. The same in a context of its own, since ranks may start persistent collectives in different orders.
    pub fn persistent(communicator: &Communicator<'_>) -> Result<Self> {
        Self::new(communicator, || communicator.derive_context(Purpose::PersistentNeighbourhood, false))
    }

    /// Starts its transfers, once it has found that all blocks are within their slices and that none is received twice.
    #[track_caller]
    pub(super) fn start_on_slices<'e, T: Pod>(
        &self,
        rank: &Rank,
        [sent, received]: &Ranges,
        input: &'e [T],
        mut output: &'e mut [T],
        scope: &Scope<'e>,
    ) -> Result<Transfers> {
        let refuse = |block| {
            ErrorClass::Buffer
                .because(format_args!("block {block} lies outside its slice, or overlaps another"))
        };
        if let Some(block) = sent.iter().position(|range| !range.is_empty() && range.end > input.len()) {
            return Err(refuse(block));
        }
        let mut order = SmallVec::<[usize; 8]>::from_iter(
            (0..received.len()).filter(|&block| !received[block].is_empty()),
        );
        order.sort_unstable_by_key(|&block| received[block].start);
        let (mut blocks, mut end) =
            (SmallVec::<[&mut [T]; 8]>::from_iter(received.iter().map(|_| Default::default())), 0);
        for block in order {
            let (range, done) = (&received[block], std::mem::replace(&mut end, received[block].end));
            let gap = range.start.checked_sub(done).and_then(|gap| output.split_off_mut(..gap));
            blocks[block] =
                gap.and_then(|_| output.split_off_mut(..range.len())).ok_or_else(|| refuse(block))?;
        }
        let mut transfers = Transfers::of_collective();
        for (block, route) in &self.transfers[0] {
            transfers.add(
                rank,
                route,
                Data::dense(Loan::of(input.get(sent[*block].clone()).unwrap_or_default())),
                scope,
            )?;
        }
        for (block, route) in &self.transfers[1] {
            transfers.add(
                rank,
                route,
                Data::dense(Loan::of_mut(std::mem::take(&mut blocks[*block]))),
                scope,
            )?;
        }
        Ok(transfers)
    }

    #[inline(never)]
    fn new(communicator: &Communicator<'_>, context: impl FnOnce() -> u64) -> Result<Self> {
        let me = communicator.rank();
        let (mut destinations, mut sources) = (Vec::new(), Vec::new());
        match &communicator.topology {
            Some(Topology::Cartesian(grid)) => {
                for axis in 0..grid.dims().len() {
                    let (before, after) = grid.shift(me, axis, 1)?;
                    let sides = [before.map(|rank| (2 * axis, rank)), after.map(|rank| (2 * axis + 1, rank))];
                    destinations.extend(sides.iter().flatten());
                    // If both neighbours are one rank, what it sends backwards comes first, and belongs in the block after.
                    sources.extend(sides.iter().flatten().rev());
                }
            }
            Some(Topology::Graph(graph)) => {
                destinations.extend(graph.neighbours()[me].iter().copied().enumerate());
                sources.clone_from(&destinations);
            }
            Some(Topology::Neighbours(edges, _)) => {
                destinations.extend(edges.destinations.iter().map(|&(rank, _)| rank).enumerate());
                sources.extend(edges.sources.iter().map(|&(rank, _)| rank).enumerate());
            }
            None => return Err(ErrorClass::Topology.because("the communicator has no topology")),
        }
        let blocks = match &communicator.topology {
            Some(Topology::Cartesian(grid)) => [2 * grid.dims().len(); 2],
            _ => [destinations.len(), sources.len()],
        };
        let context = context();
        let routes = |ends: Vec<(usize, usize)>, route: &dyn Fn(Peer) -> Result<Route>| -> Result<_> {
            ends.into_iter()
                .map(|(block, rank)| Ok((block, route(Peer::Rank(rank))?.in_context(context))))
                .collect()
        };
        let sends = routes(destinations, &|peer| Route::to(communicator, peer, TAG, SendMode::Standard))?;
        Ok(Self {
            transfers: [sends, routes(sources, &|peer| Route::from(communicator, peer, TAG))?],
            blocks,
        })
    }
}
