//! How a job's ranks find each other, and get their job contexts.
//!
//! Processes need only an all-gather. They exchange address records, which say who shares memory; then, if there are several hosts,
//! their addresses; and last where they listen. A rank that fails on the way says so in the next exchange, so that nobody
//! waits for it. One that dies is missed by those on its host once they have its address record. Before that, only its launcher can know.

use std::cell::Cell;
use std::fmt::Display;
use std::net::IpAddr;
use std::sync::Arc;

use amlink_launch::{CallersAllGather, Client, Handover, Locality, ProcessManager};
use amlink_nic::net::{Address, Listener, sim, tcp};
use amlink_nic::{
    CpuQuota, Endpoint, Geometry, Liveness, Node, NodeSegment, Secret, WIRE_VERSION, host_memory_bytes,
};
use amlink_offload::{affinity, joint_quota};
use amlink_profile::{TcpBackend, Transport, show_cores};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::address;
use super::settings::Settings;
use crate::error::{launch_error, system_error};
use crate::job::binding::Neighbours;
use crate::job::context::JobContext;
use crate::job::failure::{ENDED_EARLY, FailureState};
use crate::{Error, ErrorKind, Offload, Result};

#[derive(Serialize, Deserialize)]
struct AddressRecord {
    rank: usize,
    machine: String,
    network: String,
    processes: String,
    /// False if it is told to use TCP.
    shares_memory: bool,
    process: u32,
    cores: String,
    /// The group and cores of each of its CPU quotas.
    quotas: Vec<(u64, f64)>,
    handover: u128,
    /// The job's secret. Only rank 0 sends one.
    secret: Option<[u8; 32]>,
}

/// A process's place in the exchanges.
struct Bootstrap<'a> {
    rank: usize,
    manager: &'a mut dyn ProcessManager,
    /// The job's number in this process, and the exchanges so far. Together they make each exchange's key.
    job_id: u64,
    rounds: usize,
    watch: Watch,
}

/// The ranks whose processes this one can see, and the first that it has found dead.
#[derive(Default)]
struct Watch {
    ranks: Vec<usize>,
    /// For every rank of the job.
    processes: Vec<u32>,
    liveness: Liveness,
    dead: Cell<Option<usize>>,
}

impl Watch {
    fn are_all_alive(&self, watcher: usize) -> bool {
        let find = || self.liveness.find_dead(&self.ranks, watcher, |rank| self.processes[rank]);
        self.dead.set(self.dead.get().or_else(find));
        self.dead.get().is_none()
    }

    fn check(&self) -> Result<()> {
        self.dead.get().map_or(Ok(()), |dead| Err(Error::of_rank(ErrorKind::Unreachable, dead, ENDED_EARLY)))
    }
}

/// All that a process has once the exchanges are over.
struct Exchanged {
    settings: Settings,
    shm: Arc<NodeSegment>,
    neighbours: Arc<Neighbours>,
    secret: Secret,
    /// If the job has several nodes: what the rank listens on, with its IP address if that is a real network.
    listener: Option<(Box<dyn Listener>, Option<IpAddr>)>,
    addresses: Arc<[Address]>,
}

fn garbled() -> Error {
    launch_error(amlink_launch::garbled())
}

impl<'a> Bootstrap<'a> {
    fn new(manager: &'a mut dyn ProcessManager, job_id: u64) -> Self {
        Self { rank: manager.rank(), manager, job_id, rounds: 0, watch: Watch::default() }
    }

    /// Every rank's value, or the first rank's error. Only another rank's error has a `failed_rank`.
    fn share<T: Serialize + DeserializeOwned>(&mut self, mine: Result<T, &Error>) -> Result<Vec<T>> {
        let part = (WIRE_VERSION, mine.map_err(|error| (error.kind() as u32, error.to_string())));
        let part = postcard::to_allocvec(&part).expect("plain data can be encoded");
        self.watch.check()?;
        self.rounds += 1;
        let key = format!("amlink-{}-{}", self.job_id, self.rounds);
        let parts = self.manager.all_gather(&key, &part, &|| self.watch.are_all_alive(self.rank));
        let parts = self.watch.check().and(parts.map_err(launch_error))?;
        let read = |(rank, part): (usize, &Vec<u8>)| {
            let (version, rest) = postcard::take_from_bytes::<u64>(part).map_err(|_| garbled())?;
            if version != WIRE_VERSION {
                let message = format!(
                    "rank {rank} is a build of amlink with wire version {version}, not {WIRE_VERSION}"
                );
                return Err(Error::new(ErrorKind::Mismatch, message));
            }
            let value = postcard::from_bytes::<Result<T, (u32, String)>>(rest).map_err(|_| garbled())?;
            value.map_err(|(code, message)| match ErrorKind::of_code(code) {
                kind if rank == self.rank => Error::new(kind, message),
                kind => Error::of_rank(kind, rank, &format!("could not join: {message}")),
            })
        };
        parts.iter().enumerate().map(read).collect()
    }

    /// Shares what `public` makes of a result, and keeps the result.
    fn share_of<R, T: Serialize + DeserializeOwned>(
        &mut self,
        result: Result<R>,
        public: impl FnOnce(&R) -> T,
    ) -> Result<(R, Vec<T>)> {
        let all = self.share(result.as_ref().map(public))?;
        Ok((result?, all))
    }

    fn run(&mut self, settings: Result<Settings>) -> Result<Exchanged> {
        let rank = self.rank;
        let start = settings.and_then(|settings| {
            allow_descriptors(settings.ranks, 1);
            let secret = (rank == 0).then(secret).transpose()?;
            Ok((
                settings,
                secret,
                Locality::here().map_err(launch_error)?,
                Handover::open().map_err(launch_error)?,
            ))
        });
        let ((settings, _, _, handover), records) =
            self.share_of(start, |(settings, secret, locality, handover)| AddressRecord {
                rank,
                machine: locality.machine.clone(),
                network: locality.network.clone(),
                processes: locality.processes.clone(),
                shares_memory: settings.transport != Transport::Tcp,
                process: std::process::id(),
                cores: show_cores(&affinity()),
                quotas: amlink_nic::cpu_quotas().iter().map(|quota| (quota.group, quota.cores)).collect(),
                handover: handover.name(),
                secret: secret.map(|secret| secret.0),
            })?;
        let in_order = records.iter().enumerate().all(|(rank, record)| record.rank == rank);
        let secret = Secret(records[0].secret.filter(|_| in_order).ok_or_else(garbled)?);
        let hosts: Vec<_> = records.iter().map(|record| (&record.machine, &record.network)).collect();
        let name = |record: &AddressRecord| {
            (hosts[record.rank], record.processes.clone(), (!record.shares_memory).then_some(record.rank))
        };
        let near = records.iter().filter(|record| record.machine == records[rank].machine);
        let visible = near.clone().filter(|record| record.processes == records[rank].processes);
        self.watch.ranks = visible.map(|record| record.rank).collect();
        self.watch.processes = records.iter().map(|record| record.process).collect();
        let quotas = |record: &AddressRecord| {
            record.quotas.iter().map(|&(group, cores)| CpuQuota { group, cores }).collect()
        };
        let quota = joint_quota(&near.clone().map(quotas).collect::<Vec<_>>());
        let neighbours =
            Arc::new(Neighbours::of_lists(near.map(|record| (record.rank, &*record.cores)), quota));
        let node =
            Node::new(&records.iter().map(name).collect::<Vec<_>>(), rank, share_of_memory(&neighbours));

        let (leader, other) = (node.members()[0], node.leaders().get(1).copied());
        let shm = if rank == leader {
            create(&settings, node).and_then(|shm| {
                let members = shm.node().members();
                members.iter().for_each(|&member| shm.expect(member, records[member].process));
                handover
                    .give(secret, members, &shm.descriptors(), &|| self.watch.are_all_alive(rank))
                    .map_err(launch_error)?;
                Ok(shm)
            })
        } else {
            drop(handover);
            let taken = Handover::take(records[leader].handover, secret, rank, leader);
            let open = |taken| {
                NodeSegment::open(taken, node).map_err(|error| system_error("map the shared memory", &error))
            };
            taken.map_err(launch_error).and_then(open)
        };
        let address = if hosts.iter().any(|host| *host != hosts[0]) {
            let (_, offers) = self.share_of(settings.interface.offer(), Vec::clone)?;
            Some(address::choose(&hosts, &offers, rank))
        } else {
            other.map(|_| settings.interface.loopback())
        };
        let ready = shm.and_then(|shm| match other {
            Some(other) if settings.transport == Transport::Shm => {
                let message = format!(
                    "AMLINK_TRANSPORT (--transport) is shm, but ranks 0 and {other} are on different hosts or in \
                     different containers"
                );
                Err(Error::new(ErrorKind::Setting, message))
            }
            _ => Ok((shm, address.map(|address| listen(&settings, address?)).transpose()?)),
        });
        let ((shm, listener), addresses) =
            self.share_of(ready, |(_, it)| it.as_ref().map(|it| it.0.address()))?;
        let addresses = addresses.into_iter().flatten().collect();
        Ok(Exchanged { settings, shm, neighbours, secret, listener, addresses })
    }
}

impl Exchanged {
    fn into_context(self, rank: usize, failure_state: &Arc<FailureState>) -> Result<Arc<JobContext>> {
        let Self { settings, shm, neighbours, secret, listener, addresses } = self;
        let identity = (secret.fingerprint(), listener.as_ref().and_then(|(_, address)| *address));
        let job = JobContext::new(
            Endpoint::new(&shm, rank),
            shm,
            identity,
            settings,
            neighbours,
            failure_state.clone(),
        )?;
        if let Some((listener, _)) = listener {
            let attached = job.endpoint.attach(|| job.start_network(listener, addresses, secret));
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

/// Makes room for the descriptors that `hosted` ranks of a job may need: for each other rank a socket, or two by which to wake
/// it. The rest is for the program.
fn allow_descriptors(ranks: usize, hosted: usize) {
    amlink_nic::allow_descriptors(512 + hosted * (2 * ranks + 16));
}

fn share_of_memory(neighbours: &Neighbours) -> u64 {
    host_memory_bytes() / neighbours.ranks.len() as u64
}

fn create(settings: &Settings, node: Node) -> Result<Arc<NodeSegment>> {
    let geometry = Geometry { endpoints: settings.ranks, ring_bytes: settings.ring_bytes };
    NodeSegment::create(geometry, node).map_err(|error| system_error("make the job's shared memory", &error))
}

fn listen(settings: &Settings, address: IpAddr) -> Result<(Box<dyn Listener>, Option<IpAddr>)> {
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

/// The ranks of a job that lives in this process. With a `simulation`, they are spread over its hosts.
pub fn join_threads(settings: &Settings, simulation: Option<sim::Plan>) -> Result<Vec<Arc<JobContext>>> {
    let (ranks, neighbours) = (settings.ranks, Arc::new(Neighbours::of_threads(settings.ranks)));
    let nodes = match simulation {
        Some(plan) => plan.placement(ranks),
        None if settings.transport == Transport::Tcp => (0..ranks).collect(),
        None => vec![0; ranks],
    };
    let node = |rank| Node::new(&nodes, rank, share_of_memory(&neighbours));
    let leaders = node(0).leaders().to_vec();
    allow_descriptors(ranks, if leaders.len() > 1 { ranks } else { 0 });
    let segments =
        leaders.iter().map(|&leader| create(settings, node(leader))).collect::<Result<Vec<_>>>()?;
    let listeners: Vec<_> = match simulation {
        _ if leaders.len() == 1 => Vec::new(),
        Some(plan) => plan.listeners(ranks).into_iter().map(|listener| (listener, None)).collect(),
        None => {
            let loopback = settings.interface.loopback()?;
            (0..ranks).map(|_| listen(settings, loopback)).collect::<Result<_>>()?
        }
    };
    let addresses: Arc<[Address]> = listeners.iter().map(|(listener, _)| listener.address()).collect();
    let (secret, failure_state, mut listeners) =
        (secret()?, FailureState::new(segments.clone(), None, false), listeners.into_iter());
    let context = |rank: usize| {
        let (settings, shm, neighbours) =
            (settings.clone(), segments[nodes[rank]].clone(), neighbours.clone());
        Exchanged {
            settings,
            shm,
            neighbours,
            secret,
            listener: listeners.next(),
            addresses: addresses.clone(),
        }
        .into_context(rank, &failure_state)
    };
    (0..ranks).map(context).collect()
}

/// This process's context in a launched job.
pub fn join_launched(client: Client, settings: Result<Settings>) -> Result<Arc<JobContext>> {
    let (rank, exchanged) =
        client.with(|manager| (manager.rank(), Bootstrap::new(manager, client.job()).run(settings)));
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
    // A size that is refused is the same at every rank, and too large to exchange anything in.
    let settings = if ranks > amlink_nic::MAX_ENDPOINTS { Ok(settings?) } else { settings };
    let all_gather = |mine: &[u8], all: &mut [u8]| all_gather(mine, all).map_err(|error| error.to_string());
    Bootstrap::new(&mut CallersAllGather::new(rank, ranks, all_gather), 0)
        .run(settings)?
        .into_process(rank, None)
}
