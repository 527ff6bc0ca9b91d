//! Grids and graphs that a communicator's ranks can be laid out on.

use std::cmp::Reverse;
use std::rc::Rc;

use crate::point::route::no_such;
use crate::{Communicator, ErrorClass, Result};

#[derive(Clone)]
pub enum Topology {
    Cartesian(Rc<Cartesian>),
    Graph(Rc<Graph>),
    /// With whether the graph has weights, which a rank with no edges cannot tell from them.
    Neighbours(Rc<Neighbours>, bool),
}

/// A grid of ranks, numbered with the last coordinate varying fastest.
///
/// # Errors
/// [`ErrorClass::Rank`] for a rank that it lacks; [`ErrorClass::Dims`] for an axis that it lacks, or a list whose length is
/// not its number of axes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cartesian {
    dims: Vec<usize>,
    periods: Vec<bool>,
}

/// A graph whose nodes are ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph(Vec<Vec<usize>>);

/// One rank's edges in a graph that no rank knows the whole of. Each is the rank at its other end, and its weight if the
/// graph has those.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Neighbours {
    /// The edges that lead here.
    pub sources: Vec<(usize, Option<u32>)>,
    /// Those that lead away.
    pub destinations: Vec<(usize, Option<u32>)>,
}

/// The places in a grid.
pub fn product(dims: &[usize]) -> usize {
    dims.iter().fold(1, |product, &dim| product.saturating_mul(dim))
}

impl Cartesian {
    /// The length of each axis.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// Whether each axis wraps round.
    pub fn periods(&self) -> &[bool] {
        &self.periods
    }

    pub(crate) fn check_axes(&self, len: usize) -> Result<()> {
        let why = || format!("the grid has {} axes, and a list for it has {len} entries", self.dims.len());
        if len == self.dims.len() { Ok(()) } else { Err(ErrorClass::Dims.because(why())) }
    }

    /// A rank's place.
    pub fn rank_to_coordinates(&self, rank: usize) -> Result<Vec<usize>> {
        if rank >= product(&self.dims) {
            return Err(no_such(ErrorClass::Rank, rank, product(&self.dims)));
        }
        Ok((0..self.dims.len())
            .map(|axis| rank / product(&self.dims[axis + 1..]) % self.dims[axis])
            .collect())
    }

    /// The rank at a place, or `None` off the end of an axis that does not wrap.
    pub fn coordinates_to_rank(&self, coordinates: &[isize]) -> Result<Option<usize>> {
        self.check_axes(coordinates.len())?;
        Ok(coordinates.iter().zip(&self.dims).zip(&self.periods).try_fold(
            0,
            |rank, ((&at, &dim), &wraps)| {
                (wraps || (0..dim as isize).contains(&at))
                    .then(|| rank * dim + at.rem_euclid(dim as isize) as usize)
            },
        ))
    }

    /// If all ranks send `by` places along an axis: the rank that sends to `rank`, and the one that it sends to.
    pub fn shift(&self, rank: usize, axis: usize, by: i32) -> Result<(Option<usize>, Option<usize>)> {
        let mut place: Vec<isize> =
            self.rank_to_coordinates(rank)?.into_iter().map(|at| at as isize).collect();
        let missing = || {
            ErrorClass::Dims.because(format_args!("the grid has no axis {axis}, only {}", self.dims.len()))
        };
        let here = *place.get(axis).ok_or_else(missing)?;
        let mut moved = |by: isize| {
            place[axis] = here + by;
            self.coordinates_to_rank(&place)
        };
        Ok((moved(-(by as isize))?, moved(by as isize)?))
    }
}

impl Graph {
    /// For each rank, its neighbours.
    pub fn neighbours(&self) -> &[Vec<usize>] {
        &self.0
    }
}

/// Fills in the zeros of `dims`, longest first, so that the grid has `ranks` places. The longest and the shortest of them differ as
/// little as they can, and of two such grids it gives the one whose shortest axis is longer.
///
/// # Errors
/// [`ErrorClass::Dims`] if there is no such grid, or `ranks` is over 2³¹.
pub fn balanced_dims(ranks: usize, dims: &mut [usize]) -> Result<()> {
    /// The `parts` factors of `number` whose largest is least, then the next, and so on; from those in `divisors`.
    fn factors(number: usize, parts: usize, divisors: &[usize]) -> Option<Vec<usize>> {
        if divisors.first()?.saturating_pow(parts.min(64) as u32) > number {
            return None;
        } else if number == 1 || parts == 0 {
            return (number == 1).then(|| vec![1; parts]);
        }
        let will_do = |&(_, &first): &(usize, &usize)| {
            number.is_multiple_of(first) && first.saturating_pow(parts.min(64) as u32) >= number
        };
        let with_first = |(at, &first): (usize, &usize)| {
            Some([vec![first], factors(number / first, parts - 1, &divisors[..=at])?].concat())
        };
        divisors.iter().enumerate().filter(will_do).find_map(with_first)
    }

    let fixed = dims.iter().fold(1, |product: usize, &dim| product.saturating_mul(dim.max(1)));
    let refuse = || ErrorClass::Dims.because(format_args!("{ranks} ranks cannot fill a grid of {dims:?}"));
    let rest = Some(ranks / fixed)
        .filter(|&rest| rest > 0 && rest * fixed == ranks && ranks <= 1 << 31)
        .ok_or_else(refuse)?;
    let mut divisors: Vec<usize> =
        (1..=rest.isqrt()).filter(|low| rest % low == 0).flat_map(|low| [low, rest / low]).collect();
    divisors.sort_unstable();
    divisors.dedup();
    let parts = dims.iter().filter(|&&dim| dim == 0).count();
    // Each candidate has a longer shortest axis than the one before, and for that the shortest longest axis.
    let candidates = std::iter::successors(factors(rest, parts, &divisors), |before| {
        let shortest = before.last()?;
        factors(rest, parts, &divisors[divisors.partition_point(|divisor| divisor <= shortest)..])
    });
    let spread = |lens: &Vec<usize>| {
        lens.first().zip(lens.last()).map(|(longest, &shortest)| (longest - shortest, Reverse(shortest)))
    };
    let lens = candidates.min_by_key(spread).ok_or_else(refuse)?;
    dims.iter_mut().filter(|dim| **dim == 0).zip(lens).for_each(|(dim, len)| *dim = len);
    Ok(())
}

/// # Topologies
///
/// Ranks keep their order, and those that a topology has no place for get no communicator.
impl Communicator<'_> {
    #[track_caller]
    fn lay_out(&self, places: usize, topology: Topology) -> Result<Option<Self>> {
        self.require_one_group("laying out a topology")?;
        if places > self.size() {
            let why = format!("a topology of {places} places cannot be filled by {} ranks", self.size());
            return Err(ErrorClass::Arg.because(why));
        }
        let mut made = self.split_by_color((self.rank() < places).then_some(0))?;
        made.iter_mut().for_each(|made| made.topology = Some(topology.clone()));
        Ok(made)
    }

    /// Collective. A communicator on a grid, whose axes wrap round where `periods` says.
    ///
    /// # Errors
    /// [`ErrorClass::Dims`] for an empty axis, or lists of different lengths; [`ErrorClass::Arg`] if it has too few ranks.
    #[track_caller]
    pub fn create_cartesian_communicator(&self, dims: &[usize], periods: &[bool]) -> Result<Option<Self>> {
        let grid = Cartesian { dims: dims.into(), periods: periods.into() };
        grid.check_axes(periods.len())?;
        if dims.contains(&0) {
            return Err(ErrorClass::Dims.because(format_args!("a grid of {dims:?} has no places")));
        }
        self.lay_out(product(dims), Topology::Cartesian(grid.into()))
    }

    /// Collective. A communicator of all ranks, on a grid that does not wrap. [`balanced_dims`] fills in any zeros.
    ///
    /// # Errors
    /// As that does.
    #[track_caller]
    pub fn create_grid(&self, dims: &[usize]) -> Result<Self> {
        let mut dims = dims.to_vec();
        balanced_dims(self.size(), &mut dims)?;
        Ok(self
            .create_cartesian_communicator(&dims, &vec![false; dims.len()])?
            .expect("it has a place for all"))
    }

    /// Collective. A communicator on a graph, given by each node's neighbours.
    ///
    /// # Errors
    /// [`ErrorClass::Rank`] for a neighbour that is no node; [`ErrorClass::Arg`] if it has too few ranks.
    #[track_caller]
    pub fn create_graph_communicator(&self, neighbours: &[Vec<usize>]) -> Result<Option<Self>> {
        if let Some(&stray) = neighbours.iter().flatten().find(|&&node| node >= neighbours.len()) {
            return Err(no_such(ErrorClass::Rank, stray, neighbours.len()));
        }
        self.lay_out(neighbours.len(), Topology::Graph(Graph(neighbours.into()).into()))
    }

    /// Collective. A communicator on a graph of which each rank gives its own edges.
    ///
    /// # Errors
    /// [`ErrorClass::Rank`] for a neighbour that does not exist.
    #[track_caller]
    pub fn create_distributed_graph_communicator(&self, neighbours: Neighbours) -> Result<Self> {
        self.lay_out_neighbours(neighbours, false)
    }

    /// The same for C, where a rank says whether the graph has weights even if it has no edges.
    #[doc(hidden)]
    #[track_caller]
    pub fn lay_out_neighbours(&self, neighbours: Neighbours, mut is_weighted: bool) -> Result<Self> {
        is_weighted |=
            neighbours.sources.iter().chain(&neighbours.destinations).any(|(_, weight)| weight.is_some());
        let mut ends = neighbours.sources.iter().chain(&neighbours.destinations);
        if let Some(&(stray, _)) = ends.find(|&&(rank, _)| rank >= self.size()) {
            return Err(no_such(ErrorClass::Rank, stray, self.size()));
        }
        Ok(self
            .lay_out(self.size(), Topology::Neighbours(neighbours.into(), is_weighted))?
            .expect("it has a place for all"))
    }

    /// Collective, for C. Any rank may give any edges, each as its source, its destination and its weight.
    #[doc(hidden)]
    #[track_caller]
    pub fn lay_out_edges(&self, edges: &[[u32; 3]], is_weighted: bool) -> Result<Self> {
        self.require_one_group("laying out a topology")?;
        let size = self.size();
        let stray = edges.iter().flat_map(|edge| &edge[..2]).find(|&&rank| rank as usize >= size);
        self.agree(stray.map_or(Ok(()), |&rank| Err(no_such(ErrorClass::Rank, rank as i32 as usize, size))))?;
        // Each end is told whether it is the source, which rank is at the other end, and the weight.
        let told = |&[from, to, weight]: &[u32; 3]| [(from, [1, to, weight]), (to, [0, from, weight])];
        let (mut ends, mut counts) = (Vec::from_iter(edges.iter().flat_map(told)), vec![0; size]);
        ends.sort_by_key(|&(rank, _)| rank);
        ends.iter().for_each(|&(rank, _)| counts[rank as usize] += 1);
        let (own, _) =
            self.team.alltoallv_to_vec(&Vec::from_iter(ends.iter().map(|&(_, end)| end)), &counts)?;
        let mut neighbours = Neighbours::default();
        for [is_source, other, weight] in own {
            let list = if is_source == 1 { &mut neighbours.destinations } else { &mut neighbours.sources };
            list.push((other as usize, is_weighted.then_some(weight)));
        }
        self.lay_out_neighbours(neighbours, is_weighted)
    }

    /// This rank's edges in such a graph.
    ///
    /// # Errors
    /// [`ErrorClass::Topology`] if it has none.
    pub fn distributed_graph(&self) -> Result<&Neighbours> {
        match &self.topology {
            Some(Topology::Neighbours(neighbours, _)) => Ok(neighbours),
            _ => Err(ErrorClass::Topology.because("the communicator is not laid out on a distributed graph")),
        }
    }

    #[doc(hidden)]
    pub fn is_weighted(&self) -> bool {
        matches!(self.topology, Some(Topology::Neighbours(_, true)))
    }

    /// Its grid.
    ///
    /// # Errors
    /// [`ErrorClass::Topology`] if it has none.
    pub fn cartesian(&self) -> Result<&Cartesian> {
        match &self.topology {
            Some(Topology::Cartesian(grid)) => Ok(grid),
            _ => Err(ErrorClass::Topology.because("the communicator is not laid out on a grid")),
        }
    }

    /// Its graph.
    ///
    /// # Errors
    /// [`ErrorClass::Topology`] if it has none.
    pub fn graph(&self) -> Result<&Graph> {
        match &self.topology {
            Some(Topology::Graph(graph)) => Ok(graph),
            _ => Err(ErrorClass::Topology.because("the communicator is not laid out on a graph")),
        }
    }

    /// Collective. The slice of its grid that passes through this rank and has the axes that `retain` names.
    ///
    /// # Errors
    /// As [`Communicator::cartesian`] and [`Cartesian`].
    #[track_caller]
    pub fn subgroup(&self, retain: &[bool]) -> Result<Self> {
        let grid = self.cartesian()?;
        grid.check_axes(retain.len())?;
        let extents: Vec<usize> =
            grid.dims.iter().zip(retain).map(|(&dim, &kept)| if kept { dim } else { 1 }).collect();
        let kept = || (0..retain.len()).filter(|&axis| retain[axis]);
        let (dims, periods) =
            (kept().map(|axis| grid.dims[axis]).collect(), kept().map(|axis| grid.periods[axis]).collect());
        let mut slice = self.partition(&extents)?.into_communicator();
        slice.topology = Some(Topology::Cartesian(Cartesian { dims, periods }.into()));
        Ok(slice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn balanced<const AXES: usize>(ranks: usize) -> [usize; AXES] {
        let mut dims = [0; AXES];
        balanced_dims(ranks, &mut dims).unwrap();
        dims
    }

    #[test]
    fn no_grid_is_more_even_than_the_one_that_is_chosen() {
        for ranks in 1..=2000usize {
            let divisors = Vec::from_iter((1..=ranks).filter(|divisor| ranks % divisor == 0));
            let pairs = divisors.iter().flat_map(|&a| divisors.iter().map(move |&b| (a, b)));
            let grids = pairs.map(|(a, b)| [a, b, ranks / (a * b)]).filter(|grid| product(grid) == ranks);
            let best =
                grids.filter(|[a, b, c]| a >= b && b >= c).min_by_key(|&[a, b, c]| (a - c, Reverse(c), b));
            assert_eq!(Some(balanced(ranks)), best);
        }
        assert_eq!(balanced(34425), [51, 27, 25]);
        assert_eq!(balanced(5040), [21, 16, 15]);
        assert_eq!(balanced(6), [3, 2, 1, 1]);
        assert!(balanced::<0>(1).is_empty());
        assert_eq!(product(&balanced::<6>(2_095_133_040)), 2_095_133_040);
    }
}
