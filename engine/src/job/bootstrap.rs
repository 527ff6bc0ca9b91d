//! How a job's ranks find each other, and get their job contexts.

mod exchange;
mod processes;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::net::IpAddr;
use std::sync::Arc;

use amlink_collective::Hosts;
use amlink_launch::{CallersAllGather, Client, ProcessManager};
use amlink_nic::net::Directory;
use amlink_nic::net::{Listener, ofi, sim, tcp};
use amlink_nic::{Endpoint, Geometry, Node, NodeSegment, Secret, host_memory_bytes};
use amlink_profile::{TcpBackend, Transport};
use exchange::Exchange;
use processes::LookUp;

use super::context::next_key;
use super::settings::Settings;
use crate::MAX_RANKS;
use crate::error::system_error;
use crate::job::binding::Neighbours;
use crate::job::context::JobContext;
use crate::job::failure::FailureState;
use crate::{Offload, Result};

/// The descriptors that are left to the program, and those that each rank needs beside its connections.
const PROGRAM_DESCRIPTORS: usize = 512;
const RANK_DESCRIPTORS: usize = 16;
/// The connections that a rank keeps open unless it is told otherwise: as many as its descriptors allow, within these bounds.
const CONNECTIONS: std::ops::RangeInclusive<usize> = 8..=1024;

/// What a rank listens on, with its IP address if that is a real network.
type Listening = (Box<dyn Listener>, Option<IpAddr>);

/// All that a rank needs to make its job context.
struct Joining {
    settings: Settings,
    shm: Arc<NodeSegment>,
    nodes: Arc<Hosts>,
    neighbours: Arc<Neighbours>,
    secret: Secret,
    /// Absent if the job has one node.
    listener: Option<Listening>,
    directory: Directory,
}

impl Joining {
    fn into_context(self, rank: usize, failure_state: &Arc<FailureState>) -> Result<Arc<JobContext>> {
        let Self { settings, shm, nodes, neighbours, secret, listener, directory } = self;
        let (job_id, address) = (secret.fingerprint(), listener.as_ref().and_then(|(_, address)| *address));
        let (endpoint, ranks, place) = (Endpoint::new(&shm, rank), settings.ranks, shm.node().place(rank));
        let (key, failure_state) = (next_key()?, failure_state.clone());
        let job = JobContext {
            shm,
            endpoint,
            rank,
            ranks,
            place,
            nodes,
            job_id,
            address,
            key,
            settings,
            neighbours,
            failure_state,
        };
        if let Some((listener, _)) = listener {
            let attached = job.endpoint.attach(|| job.start_network(listener, directory, secret));
            attached.map_err(|error| system_error("set up the network", &error))?;
        }
        Ok(Arc::new(job))
    }

    fn into_process(self, rank: usize, launcher: Option<Client>) -> Result<Arc<JobContext>> {
        let failure_state = FailureState::new(vec![self.shm.clone()], launcher, true);
        self.into_context(rank, &failure_state)
            .inspect_err(|error| failure_state.abort(rank, error.kind(), &format!("could not join: {error}")))
    }
}

fn secret() -> Result<Secret> {
    Secret::random().map_err(|error| system_error("draw the job's secret", &error))
}

/// Makes room for the descriptors of `hosted` ranks, and settles how many connections each keeps open. A rank has up to twice as many
/// sockets, or else two descriptors for each neighbour, by which to wake it.
fn allow_connections(settings: Settings, hosted: usize) -> Settings {
    let wanted = settings.connections.unwrap_or(*CONNECTIONS.end()).min(settings.ranks);
    let limit = amlink_nic::allow_descriptors(PROGRAM_DESCRIPTORS + hosted * (2 * wanted + RANK_DESCRIPTORS));
    let each = (limit.saturating_sub(PROGRAM_DESCRIPTORS) / hosted).saturating_sub(RANK_DESCRIPTORS) / 2;
    let connections = settings.connections.unwrap_or(each.clamp(*CONNECTIONS.start(), *CONNECTIONS.end()));
    Settings { connections: Some(connections), ..settings }
}

fn share_of_memory(neighbours: &Neighbours) -> u64 {
    host_memory_bytes() / neighbours.ranks.len() as u64
}

fn create(settings: &Settings, node: Node) -> Result<Arc<NodeSegment>> {
    let ring_bytes = settings.ring_bytes.unwrap_or(Geometry::default_ring_bytes(node.members().len()));
    let geometry = Geometry { endpoints: settings.ranks, ring_bytes };
    NodeSegment::create(geometry, node).map_err(|error| system_error("make the job's shared memory", &error))
}

fn listen(settings: &Settings, address: IpAddr) -> Result<Listening> {
    if settings.network == Transport::Ofi {
        let listener = ofi::listen(address, settings.offload == Offload::Auto);
        return Ok((listener.map_err(|error| system_error("use libfabric", &error))?, Some(address)));
    }
    if settings.tcp_backend == TcpBackend::IoUring {
        let action = "use io_uring, which AMLINK_TCP_BACKEND (--tcp-backend) asks for";
        tcp::io_uring_works().map_err(|error| system_error(action, &error))?;
    }
    let listener = tcp::listen(
        Some(address),
        settings.offload == Offload::Auto,
        settings.tcp_backend != TcpBackend::Sockets,
    );
    Ok((listener.map_err(|error| system_error(&format!("listen at {address}"), &error))?, Some(address)))
}

/// In libfabric 2.6, this provider crashes when several endpoints of one process talk to each other.
fn refuse_shm_provider(settings: &Settings, address: IpAddr) -> Result<()> {
    let providers = (settings.network == Transport::Ofi).then(|| ofi::providers(address));
    if providers.is_some_and(|providers| providers.is_ok_and(|providers| providers[0].name == "shm")) {
        let cause = std::io::Error::other(
            "it needs ranks that are processes, so start the program with `amlink run`",
        );
        return Err(system_error("use libfabric's provider shm", &cause));
    }
    Ok(())
}

/// The ranks of a job that lives in this process. With a `simulation`, they are spread over its hosts.
pub fn join_threads(settings: &Settings, simulation: Option<sim::Plan>) -> Result<Vec<Arc<JobContext>>> {
    amlink_nic::register_membarrier();
    let (ranks, neighbours) = (settings.ranks, Arc::new(Neighbours::of_threads(settings.ranks)));
    let nodes = Arc::new(match simulation {
        Some(plan) => Hosts::new(plan.placement(ranks)),
        None if settings.transport.is_network() => Hosts::new(0..ranks),
        None => Hosts::new((0..ranks).map(|_| 0)),
    });
    let count = nodes.firsts().len();
    let settings = &allow_connections(settings.clone(), if count > 1 { ranks } else { 1 });
    let create = |number| {
        let node = Node::new(
            nodes.members(number).iter().collect(),
            ranks,
            [number, count],
            share_of_memory(&neighbours),
        );
        create(settings, if ranks > *CONNECTIONS.end() { node.with_few_descriptors() } else { node })
    };
    let segments = (0..count).map(create).collect::<Result<Vec<_>>>()?;
    let listeners: Vec<_> = match simulation {
        _ if count == 1 => Vec::new(),
        Some(plan) => plan.listeners(ranks).into_iter().map(|listener| (listener, None)).collect(),
        None => {
            let loopback = settings.interface.loopback()?;
            refuse_shm_provider(settings, loopback)?;
            (0..ranks).map(|_| listen(settings, loopback)).collect::<Result<_>>()?
        }
    };
    let addresses = Vec::from_iter(listeners.iter().map(|(listener, _)| listener.address()));
    let directory: Directory = Arc::new(move |rank| Ok(addresses[rank].clone()));
    let (secret, failure_state, mut listeners) =
        (secret()?, FailureState::new(segments.clone(), None, false), listeners.into_iter());
    let context = |rank: usize| {
        let (settings, shm, listener) =
            (settings.clone(), segments[nodes.place(rank).0].clone(), listeners.next());
        let (nodes, neighbours, directory) = (nodes.clone(), neighbours.clone(), directory.clone());
        Joining { settings, shm, nodes, neighbours, secret, listener, directory }
            .into_context(rank, &failure_state)
    };
    (0..ranks).map(context).collect()
}

/// A size that is refused is the same at every rank, and too large to exchange anything in.
fn check_size(ranks: usize, settings: &Result<Settings>) -> Result<()> {
    settings.as_ref().err().filter(|_| ranks > MAX_RANKS).cloned().map_or(Ok(()), Err)
}

fn join(
    manager: &mut dyn ProcessManager,
    job_id: u64,
    settings: Result<Settings>,
    look_up: LookUp,
) -> Result<Joining> {
    check_size(manager.size(), &settings)?;
    amlink_nic::register_membarrier();
    processes::join(Exchange::new(manager, job_id), settings, listen, look_up)
}

/// This process's context in a launched job.
pub fn join_launched(client: Client, settings: Result<Settings>) -> Result<Arc<JobContext>> {
    let later = client.clone();
    let look_up = Box::new(move |rank, key: &str| later.with(|manager| manager.get(rank, key)));
    let (rank, exchanged) =
        client.with(|manager| (manager.rank(), join(manager, client.job(), settings, look_up)));
    let exchanged = exchanged.inspect_err(|error| {
        let own = format!("could not join: {error}");
        let (culprit, cause) = error.failed_rank().map_or((rank, &*own), |culprit| (culprit, error.cause()));
        client.with(|manager| manager.abort(super::failure::report(culprit, error.kind(), cause)));
    });
    exchanged?.into_process(rank, Some(client))
}

/// Joins a job through the program's own all-gather, whose parts must be equally long.
pub fn join_with<E: Display>(
    rank: usize,
    ranks: usize,
    mut all_gather: impl FnMut(&[u8], &mut [u8]) -> Result<(), E>,
    settings: Result<Settings>,
) -> Result<Arc<JobContext>> {
    let all_gather = |mine: &[u8], all: &mut [u8]| all_gather(mine, all).map_err(|error| error.to_string());
    check_size(ranks, &settings)?;
    let look_up = Box::new(|_, _: &str| unreachable!("the whole job is one group"));
    join(&mut CallersAllGather::new(rank, ranks, all_gather), 0, settings, look_up)?.into_process(rank, None)
}
