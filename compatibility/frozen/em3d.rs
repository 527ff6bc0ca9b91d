//! EM3D: electromagnetic waves on a bipartite graph, in the five steps by which Split-C's authors tuned it.
//!
//! Each half-step subtracts from every E node a weighted sum of some H nodes, or the other way round.

use clap::{Parser, ValueEnum};
use splitc_rt::{GlobalPtr, Layout, Result, SplitC, Spread};
use std::time::Instant;

/// EM3D in five steps of tuning, each checked against a sequential run.
#[derive(Parser)]
struct Args {
    /// Nodes of each kind
    #[arg(long, default_value_t = 40_000, value_parser = clap::value_parser!(u32).range(1..))]
    nodes: u32,
    /// Edges into each node
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    degree: u32,
    /// The percentage of edges that lead anywhere, and not to a nearby node
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(..=100))]
    far: u64,
    /// Time steps
    #[arg(long, default_value_t = 10)]
    steps: usize,
    /// Run only this version
    #[arg(long)]
    version: Option<Version>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Version {
    /// A blocking read for each edge
    Read,
    /// A blocking read for each remote node, into a ghost copy
    Ghost,
    /// Split-phase gets fill the ghosts
    Get,
    /// The owners store into the ghosts
    Store,
    /// One bulk store for each neighbouring rank
    Bulk,
}

fn hash(x: usize) -> u64 {
    let x = (x as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ x >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
    x ^ x >> 32
}

/// The sources and weights of the edges into a node. Kind 0 is E, and kind 1 is H.
fn edges(args: &Args, kind: usize, node: usize) -> impl Iterator<Item = (usize, f64)> {
    let (nodes, degree) = (args.nodes as usize, args.degree as usize);
    (0..degree).map(move |k| hash((2 * node + kind) * degree + k)).map(move |h| {
        let reach = if h % 100 < args.far { nodes } else { 32 };
        ((node + (h >> 32) as usize % reach) % nodes, (h >> 16 & 0xff) as f64 / (512 * degree) as f64)
    })
}

fn initial(kind: usize, node: usize) -> f64 {
    (hash(!(2 * node + kind) >> 1) % 1000) as f64 / 1000.0
}

fn relax(values: &mut [f64], edges: &[(usize, f64)], sources: &[f64], degree: u32) {
    for (value, edges) in values.iter_mut().zip(edges.chunks(degree as usize)) {
        *value -= edges.iter().map(|&(source, weight)| weight * sources[source]).sum::<f64>();
    }
}

/// The answer, and the seconds that it took.
fn sequential(args: &Args) -> ([Vec<f64>; 2], f64) {
    let nodes = 0..args.nodes as usize;
    let graph = [0, 1].map(|kind| nodes.clone().flat_map(|node| edges(args, kind, node)).collect::<Vec<_>>());
    let [mut e, mut h] = [0, 1].map(|kind| nodes.clone().map(|node| initial(kind, node)).collect::<Vec<_>>());
    let start = Instant::now();
    for _ in 0..args.steps {
        relax(&mut e, &graph[0], &h, args.degree);
        relax(&mut h, &graph[1], &e, args.degree);
    }
    ([e, h], start.elapsed().as_secs_f64())
}

/// One rank's share of one kind of node, as the other kind sees it.
struct Field {
    global: Spread<f64>,
    /// Our own nodes, then ghost copies of the remote ones that we need.
    values: Vec<f64>,
    /// The nodes that the ghosts copy, in order.
    remote: Vec<usize>,
    /// Where owners store the ghosts.
    inbox: Spread<f64>,
    /// For each rank that needs some of our nodes: where they go, and their places in `values`.
    exports: Vec<(GlobalPtr<f64>, Vec<usize>)>,
    /// The edges that leave these nodes for ours of the other kind, by places in `values`.
    edges: Vec<(usize, f64)>,
}

impl Field {
    fn new(sc: &SplitC, args: &Args, kind: usize) -> Result<Self> {
        let global = sc.spread::<f64>(args.nodes as usize, Layout::Blocked)?;
        let mut edges: Vec<_> = global.mine().flat_map(|node| edges(args, 1 - kind, node)).collect();
        let mut remote: Vec<usize> =
            edges.iter().map(|edge| edge.0).filter(|&node| global.at(node).rank() != sc.id()).collect();
        remote.sort_unstable();
        remote.dedup();
        let mut values: Vec<f64> = global.mine().map(|node| initial(kind, node)).collect();
        for (node, _) in &mut edges {
            *node = remote.binary_search(node).map_or(global.at(*node).index(), |ghost| values.len() + ghost);
        }
        values.resize(values.len() + remote.len(), 0.0);

        // Tell each owner which of its nodes we need, and where to store them.
        let (rank, room) = (sc.job_rank(), global.len().min(global.part_len(0) * args.degree as usize));
        let (inbox, exports) = (sc.spread(room * sc.ranks(), Layout::Blocked)?, rank.state(Vec::new())?);
        let need = rank
            .slice_handler(exports, |exports, to, places: &[usize], _| exports.push((to, places.to_vec())))?;
        let mut to = inbox.part(sc.id());
        for run in remote.chunk_by(|&a, &b| global.at(a).rank() == global.at(b).rank()) {
            let places: Vec<usize> = run.iter().map(|&node| global.at(node).index()).collect();
            rank.send_slice(need, global.at(run[0]).rank(), to, &places)?;
            to = to + run.len();
        }
        Ok(Self {
            global,
            values,
            remote,
            inbox,
            exports: rank.quiesce_with(exports, std::mem::take)?,
            edges,
        })
    }

    /// Brings every rank's ghosts up to date.
    fn exchange(&mut self, sc: &SplitC, version: Version) -> Result<()> {
        let (own, ghosts) = self.values.split_at_mut(self.global.part_len(sc.id()));
        if let Version::Store | Version::Bulk = version {
            for (to, places) in &self.exports {
                if version == Version::Bulk {
                    sc.bulk_store(*to, &places.iter().map(|&place| own[place]).collect::<Vec<_>>())?;
                } else {
                    places.iter().enumerate().try_for_each(|(i, &place)| sc.store(*to + i, own[place]))?;
                }
            }
            sc.all_store_sync()?;
            return sc.bulk_read(self.inbox.part(sc.id()), ghosts);
        }
        sc.bulk_write(self.global.part(sc.id()), own)?;
        sc.barrier()?;
        let sources = self.remote.iter().map(|&node| self.global.at(node));
        match version {
            Version::Ghost => {
                sources.zip(ghosts).try_for_each(|(from, ghost)| sc.read(from).map(|x| *ghost = x))
            }
            Version::Get => {
                let gets = sources.map(|from| sc.get(from)).collect::<Result<Vec<_>>>()?;
                gets.into_iter().zip(ghosts).try_for_each(|(get, ghost)| get.wait().map(|x| *ghost = x))
            }
            _ => Ok(()),
        }
    }

    /// One half-step of the other kind's nodes.
    fn act_on(&mut self, other: &mut Self, sc: &SplitC, args: &Args, version: Version) -> Result<()> {
        self.exchange(sc, version)?;
        if version != Version::Read {
            relax(&mut other.values, &self.edges, &self.values, args.degree);
            return Ok(());
        }
        let (own, first) = (self.global.part_len(sc.id()), self.global.part(sc.id()));
        let source =
            |place: usize| if place < own { first + place } else { self.global.at(self.remote[place - own]) };
        for (value, edges) in other.values.iter_mut().zip(self.edges.chunks(args.degree as usize)) {
            *value -= edges
                .iter()
                .map(|&(place, weight)| Ok(weight * sc.read(source(place))?))
                .sum::<Result<f64>>()?;
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    let (expected, sequential_seconds) = sequential(&args);
    let edge_visits = 2.0 * f64::from(args.nodes) * f64::from(args.degree) * args.steps.max(1) as f64;
    splitc_rt::run(|sc| {
        if sc.id() == 0 {
            println!("EM3D on {} ranks, offload {}", sc.ranks(), sc.job_rank().offload());
            println!("Sequential {:7.2} ns an edge", sequential_seconds * 1e9 / edge_visits);
        }
        for &version in
            Version::value_variants().iter().filter(|&&one| args.version.is_none_or(|only| only == one))
        {
            let (mut e, mut h) = (Field::new(sc, &args, 0)?, Field::new(sc, &args, 1)?);
            let start = Instant::now();
            for _ in 0..args.steps {
                h.act_on(&mut e, sc, &args, version)?;
                e.act_on(&mut h, sc, &args, version)?;
            }
            sc.barrier()?;
            let seconds = start.elapsed().as_secs_f64();
            for (field, expected) in [e, h].iter().zip(&expected) {
                let right =
                    field.global.mine().zip(&field.values).all(|(node, &value)| value == expected[node]);
                assert!(right, "{version:?} differs from the sequential answer");
                sc.free(field.global)?;
                sc.free(field.inbox)?;
            }
            if sc.id() == 0 {
                println!(
                    "{:10} {:7.2} ns an edge, verified",
                    format!("{version:?}"),
                    seconds * 1e9 / edge_visits
                );
            }
        }
        Ok(())
    })
    .map(drop)
}
