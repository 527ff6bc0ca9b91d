//! The messages of a neighbourhood collective.

use crate::point::route::{Peer, Route, SendMode};
use crate::topology::Topology;
use crate::{Communicator, ErrorClass, Result};

/// All have this tag, in the library's context. Ranks start their collectives in one order, and messages between two ranks keep theirs,
/// so each finds its receive.
const TAG: i32 = i32::MAX;

/// A rank's sends and receives, in the order in which they must start. Each has the index of its block in the buffer. A neighbour beyond
/// the edge of a grid has a block, but no message.
#[allow(missing_docs, reason = "the names say it")]
pub struct Neighbourhood {
    pub sends: Vec<(usize, Route)>,
    pub receives: Vec<(usize, Route)>,
}

impl Neighbourhood {
    /// That of this rank, in the communicator's topology.
    pub fn of(communicator: &Communicator<'_>) -> Result<Self> {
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
        let routes = |ends: Vec<(usize, usize)>, route: &dyn Fn(Peer) -> Result<Route>| -> Result<_> {
            ends.into_iter()
                .map(|(block, rank)| Ok((block, route(Peer::Rank(rank))?.in_library_context())))
                .collect()
        };
        Ok(Self {
            sends: routes(destinations, &|peer| Route::to(communicator, peer, TAG, SendMode::Standard))?,
            receives: routes(sources, &|peer| Route::from(communicator, peer, TAG))?,
        })
    }
}
