//! The parts of a team's segment. Each member has allocated its own, of any length.

use std::sync::Arc;

use amlink_nic::Region;

use super::Shape;

#[derive(Clone)]
pub struct TeamParts {
    /// Each member's rank and the length of its part, in the order of the ranks.
    pub lens: Arc<[(usize, usize)]>,
    pub element_bytes: usize,
    /// The parts on this node, by their owners' places there.
    pub near: Vec<Option<Region>>,
}

impl TeamParts {
    /// The shape of one rank's part. If the rank is no member, it has no owners.
    pub fn shape(&self, rank: usize) -> Shape {
        let len =
            self.lens.binary_search_by_key(&rank, |&(rank, _)| rank).ok().map(|member| self.lens[member].1);
        Shape {
            owners: rank..rank + usize::from(len.is_some()),
            len: len.unwrap_or(0),
            element_bytes: self.element_bytes,
        }
    }
}
