//! Grids and graphs.

use amlink_mpi::{Neighbours, balanced_dims};

use crate::mpi::prelude::*;

const UNWEIGHTED: usize = 10;

pub fn lengths(n: Int, lens: In<Int>) -> Result<Vec<usize>> {
    lens.slice(n.natural(ErrorClass::Dims)?)?.iter().map(|len| len.natural(ErrorClass::Dims)).collect()
}

fn flags(len: usize, flags: In<Int>) -> Result<Vec<bool>> {
    Ok(flags.slice(len)?.iter().map(|&flag| flag != 0).collect())
}

fn give(room: Int, out: Out<Int>, values: impl IntoIterator<Item = usize>) -> Result<()> {
    out.fill(room.natural(ErrorClass::Arg)?, values.into_iter().map(|value| value as Int))
}

fn neighbours(comm: Comm, rank: Int) -> Result<Vec<usize>> {
    let missing = || ErrorClass::Rank.because(format_args!("the graph has no node {rank}"));
    Ok(comm.get()?.graph()?.neighbours().get(rank as usize).ok_or_else(missing)?.clone())
}

/// This process's rank in a topology of so many places.
fn map(comm: Comm, places: usize, newrank: Out<Int>) -> Result<()> {
    match comm.get()? {
        comm if places > comm.size() => {
            Err(ErrorClass::Arg.because(format_args!("there are not {places} ranks")).into())
        }
        comm => newrank.put_number(Some(comm.rank()).filter(|&rank| rank < places)),
    }
}

fn edges(degree: Int, ranks: In<Int>, weights: In<Int>) -> Result<Vec<(usize, Option<u32>)>> {
    let ranks = ranks.slice(degree.natural(ErrorClass::Arg)?)?;
    let weights = if weights.address() == UNWEIGHTED { Vec::new() } else { weights.counts(ranks.len())? };
    Ok((0..ranks.len())
        .map(|at| (ranks[at] as usize, weights.get(at).map(|&weight| weight as u32)))
        .collect())
}

fn give_edges(room: Int, ranks: Out<Int>, weights: Out<Int>, edges: &[(usize, Option<u32>)]) -> Result<()> {
    give(room, ranks, edges.iter().map(|&(rank, _)| rank))?;
    let known = edges.iter().filter(|_| weights.address() != UNWEIGHTED).filter_map(|&(_, weight)| weight);
    give(room, weights, known.map(|weight| weight as usize))
}

functions! {
    fn Dims_create(nnodes: Int, ndims: Int, dims: Out<Int>) {
        let given = dims.to_vec(ndims.natural(ErrorClass::Dims)?)?;
        let mut lens = given.into_iter().map(|len| len.natural(ErrorClass::Dims)).collect::<Result<Vec<_>>>()?;
        balanced_dims(nnodes.natural(ErrorClass::Arg)?, &mut lens)?;
        give(ndims, dims, lens)
    }
    fn Topo_test(comm: Comm, status: Out<Int>) on comm {
        let comm = comm.get()?;
        let kinds = [(comm.cartesian().is_ok(), CART), (comm.graph().is_ok(), GRAPH), (comm.distributed_graph().is_ok(), DIST_GRAPH)];
        status.put(kinds.into_iter().find(|&(holds, _)| holds).map_or(UNDEFINED, |(_, kind)| kind))
    }

    fn Cart_create(comm: Comm, ndims: Int, dims: In<Int>, periods: In<Int>, _reorder: Int, comm_cart: New<Comm>) on comm {
        let dims = lengths(ndims, dims)?;
        comm.derive(comm_cart, |comm| Ok(comm.create_cartesian_communicator(&dims, &flags(dims.len(), periods)?)?))
    }
    fn Cart_map(comm: Comm, ndims: Int, dims: In<Int>, _periods: In<Int>, newrank: Out<Int>) on comm {
        map(comm, lengths(ndims, dims)?.into_iter().fold(1, usize::saturating_mul), newrank)
    }
    fn Cartdim_get(comm: Comm, ndims: Out<Int>) on comm { ndims.put_number(comm.get()?.cartesian()?.dims().len()) }
    fn Cart_get(comm: Comm, maxdims: Int, dims: Out<Int>, periods: Out<Int>, coords: Out<Int>) on comm {
        let comm = comm.get()?;
        let grid = comm.cartesian()?;
        give(maxdims, dims, grid.dims().iter().copied())?;
        give(maxdims, periods, grid.periods().iter().map(|&wraps| wraps.into()))?;
        give(maxdims, coords, grid.rank_to_coordinates(comm.rank())?)
    }
    fn Cart_rank(comm: Comm, coords: In<Int>, rank: Out<Int>) on comm {
        let comm = comm.get()?;
        let place: Vec<isize> = coords.slice(comm.cartesian()?.dims().len())?.iter().map(|at| at.offset()).collect();
        let outside = || ErrorClass::Arg.because(format_args!("{place:?} is off the grid"));
        rank.put_number(comm.cartesian()?.coordinates_to_rank(&place)?.ok_or_else(outside)?)
    }
    fn Cart_coords(comm: Comm, rank: Int, maxdims: Int, coords: Out<Int>) on comm {
        give(maxdims, coords, comm.get()?.cartesian()?.rank_to_coordinates(rank as usize)?)
    }
    fn Cart_shift(comm: Comm, direction: Int, disp: Int, rank_source: Out<Int>, rank_dest: Out<Int>) on comm {
        let comm = comm.get()?;
        let (source, destination) = comm.cartesian()?.shift(comm.rank(), direction.natural(ErrorClass::Dims)?, disp)?;
        rank_source.put(source.map_or(PROC_NULL, |rank| rank as Int))?;
        rank_dest.put(destination.map_or(PROC_NULL, |rank| rank as Int))
    }
    fn Cart_sub(comm: Comm, remain_dims: In<Int>, newcomm: New<Comm>) on comm {
        comm.derive(newcomm, |comm| Ok(comm.subgroup(&flags(comm.cartesian()?.dims().len(), remain_dims)?)?))
    }

    fn Graph_create(comm: Comm, nnodes: Int, indx: In<Int>, edges: In<Int>, _reorder: Int, comm_graph: New<Comm>) on comm {
        let ends = indx.counts(nnodes.natural(ErrorClass::Arg)?)?;
        if !ends.is_sorted() {
            return Err(ErrorClass::Arg.because("the index of a graph must not decrease").into());
        }
        let edges = edges.slice(ends.last().copied().unwrap_or(0))?;
        let of_node = |(&start, &end): (&usize, &usize)| edges[start..end].iter().map(|&node| node as usize).collect();
        let neighbours: Vec<Vec<usize>> = [0].iter().chain(&ends).zip(&ends).map(of_node).collect();
        comm.derive(comm_graph, |comm| Ok(comm.create_graph_communicator(&neighbours)?))
    }
    fn Graph_map(comm: Comm, nnodes: Int, _indx: In<Int>, _edges: In<Int>, newrank: Out<Int>) on comm {
        map(comm, nnodes.natural(ErrorClass::Arg)?, newrank)
    }
    fn Graphdims_get(comm: Comm, nnodes: Out<Int>, nedges: Out<Int>) on comm {
        let comm = comm.get()?;
        nnodes.put_number(comm.graph()?.neighbours().len())?;
        nedges.put_number(comm.graph()?.neighbours().iter().map(Vec::len).sum::<usize>())
    }
    fn Graph_get(comm: Comm, maxindex: Int, maxedges: Int, indx: Out<Int>, edges: Out<Int>) on comm {
        let (comm, mut end) = (comm.get()?, 0);
        let nodes = comm.graph()?.neighbours();
        give(maxindex, indx, nodes.iter().map(|node| { end += node.len(); end }))?;
        give(maxedges, edges, nodes.concat())
    }
    fn Graph_neighbors_count(comm: Comm, rank: Int, nneighbors: Out<Int>) on comm {
        nneighbors.put_number(neighbours(comm, rank)?.len())
    }
    fn Graph_neighbors(comm: Comm, rank: Int, maxneighbors: Int, neighbors: Out<Int>) on comm {
        give(maxneighbors, neighbors, neighbours(comm, rank)?)
    }

    fn Dist_graph_create_adjacent(
        comm: Comm, indegree: Int, sources: In<Int>, sourceweights: In<Int>,
        outdegree: Int, destinations: In<Int>, destweights: In<Int>, info: Info, _reorder: Int, comm_dist_graph: New<Comm>,
    ) on comm {
        let (sources, destinations) = (edges(indegree, sources, sourceweights)?, edges(outdegree, destinations, destweights)?);
        let is_weighted = sourceweights.address() != UNWEIGHTED;
        comm.derive(comm_dist_graph, |comm| Ok(comm.lay_out_neighbours(Neighbours { sources, destinations }, is_weighted)?))?;
        comm_dist_graph.read()?.take_hints(info)
    }
    fn Dist_graph_create(
        comm: Comm, n: Int, sources: In<Int>, degrees: In<Int>, destinations: In<Int>, weights: In<Int>,
        info: Info, _reorder: Int, comm_dist_graph: New<Comm>,
    ) on comm {
        let degrees = degrees.counts(n.natural(ErrorClass::Arg)?)?;
        let ends = edges(Int::exactly(degrees.iter().sum::<usize>())?, destinations, weights)?;
        let starts = sources.slice(degrees.len())?.iter().zip(degrees).flat_map(|(&from, degree)| std::iter::repeat_n(from, degree));
        let all = Vec::from_iter(starts.zip(ends).map(|(from, (to, weight))| [from as u32, to as u32, weight.unwrap_or(0)]));
        comm.derive(comm_dist_graph, |comm| Ok(comm.lay_out_edges(&all, weights.address() != UNWEIGHTED)?))?;
        comm_dist_graph.read()?.take_hints(info)
    }
    fn Dist_graph_neighbors_count(comm: Comm, indegree: Out<Int>, outdegree: Out<Int>, weighted: Out<Int>) on comm {
        let comm = comm.get()?;
        let Neighbours { sources, destinations } = comm.distributed_graph()?;
        indegree.put_number(sources.len())?;
        outdegree.put_number(destinations.len())?;
        weighted.put(comm.is_weighted().into())
    }
    fn Dist_graph_neighbors(
        comm: Comm, maxindegree: Int, sources: Out<Int>, sourceweights: Out<Int>,
        maxoutdegree: Int, destinations: Out<Int>, destweights: Out<Int>,
    ) on comm {
        let comm = comm.get()?;
        give_edges(maxindegree, sources, sourceweights, &comm.distributed_graph()?.sources)?;
        give_edges(maxoutdegree, destinations, destweights, &comm.distributed_graph()?.destinations)
    }
}
