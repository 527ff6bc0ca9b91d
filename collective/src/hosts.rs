//! Which ranks share a host.

use std::collections::HashMap;

/// Ranks grouped by host, in any placement. Hosts are numbered in the order of their first ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hosts {
    /// Each rank's host, and its place there.
    places: Vec<(usize, usize)>,
    members: Vec<Vec<usize>>,
    firsts: Vec<usize>,
    in_order: bool,
    width: Option<usize>,
}

impl Hosts {
    /// From a number for each rank's host. It is `None` if that says nothing: all share a host, or no two do.
    pub fn new(names: impl IntoIterator<Item = usize>) -> Option<Self> {
        let (mut numbers, mut places, mut members) = (HashMap::new(), Vec::new(), Vec::<Vec<usize>>::new());
        for (rank, name) in names.into_iter().enumerate() {
            let host = *numbers.entry(name).or_insert(members.len());
            members.resize(numbers.len(), Vec::new());
            places.push((host, members[host].len()));
            members[host].push(rank);
        }
        let (firsts, first) = (members.iter().map(|ranks| ranks[0]).collect(), members.first()?.len());
        let width = places.iter().enumerate().all(|(rank, place)| place.0 == rank / first).then_some(first);
        let (in_order, says_something) = (places.is_sorted(), (2..places.len()).contains(&members.len()));
        says_something.then_some(Self { places, members, firsts, in_order, width })
    }

    /// Whether each host's ranks are consecutive.
    pub(crate) fn in_order(&self) -> bool {
        self.in_order
    }

    /// The ranks on each host, if the hosts are the rows of a grid.
    pub(crate) fn width(&self) -> Option<usize> {
        self.width
    }

    /// A rank's host, and its place there.
    pub fn place(&self, rank: usize) -> (usize, usize) {
        self.places[rank]
    }

    /// A host's ranks, in order.
    pub fn members(&self, host: usize) -> &[usize] {
        &self.members[host]
    }

    /// The first rank of each host.
    pub fn firsts(&self) -> &[usize] {
        &self.firsts
    }
}
