//! What processes tell each other to start a job.
//!
//! They exchange address records, which say who shares memory. If there are several nodes, they then combine what all must know of
//! those. Last they say where they listen.

use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use amlink_collective::{HostList, Hosts};
use amlink_launch::{Handover, Locality};
use amlink_nic::net::{Address, Directory};
use amlink_nic::{CpuQuota, Node, NodeSegment, Secret};
use amlink_offload::{affinity, joint_quota};
use amlink_profile::{Transport, show_cores};
use ipnet::IpNet;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::exchange::{Exchange, decode, garbled};
use super::{Joining, Listening, allow_connections, create, secret, share_of_memory};
use crate::error::{launch_error, system_error};
use crate::job::address;
use crate::job::binding::Neighbours;
use crate::job::settings::Settings;
use crate::locks::lock;
use crate::{Error, ErrorKind, Result};

/// The most hosts whose addresses are passed on, to choose a subnet by.
const SAMPLED_HOSTS: usize = 8;
/// The most addresses that are remembered once they have been looked up.
const REMEMBERED_ADDRESSES: usize = 4096;

/// The fields that neighbours usually have in common come first, so that they travel once for each group.
#[derive(Serialize, Deserialize)]
struct AddressRecord {
    /// The [`digest`]s of its [`Locality`]. A rank reads a record for each neighbour, so these take no allocation.
    machine: [u8; 16],
    network: [u8; 16],
    processes: [u8; 16],
    /// False if it is told to use TCP.
    shares_memory: bool,
    /// The group and cores of each of its CPU quotas.
    quotas: Vec<(u64, f64)>,
    cores: String,
    rank: usize,
    process: u32,
}

fn digest(name: &str) -> [u8; 16] {
    Secret([0; 32]).name_for(&[name]).to_le_bytes()
}

/// What a rank stores for single other ranks to read.
#[derive(Serialize, Deserialize)]
struct Keys {
    handover: u128,
    /// The job's secret. Only rank 0 has one.
    secret: Option<[u8; 32]>,
}

/// What some consecutive ranks know of the job's nodes.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Layout {
    /// The nodes that they lead.
    pub nodes: HostList,
    /// Some of their hosts, each with the addresses that it offers. Any set of subnets that a host has is among them twice, as far
    /// as there is room, which shows the addresses that every host claims.
    pub offers: Vec<(u128, Vec<IpNet>)>,
}

impl Layout {
    fn merge(mut self, later: Self) -> Self {
        self.nodes.append(later.nodes);
        let subnets = |offer: &[IpNet]| Vec::from_iter(offer.iter().map(IpNet::trunc));
        for (host, offer) in later.offers {
            let alike = self.offers.iter().filter(|(_, known)| subnets(known) == subnets(&offer)).count();
            if alike < 2
                && self.offers.len() < SAMPLED_HOSTS
                && self.offers.iter().all(|&(known, _)| known != host)
            {
                self.offers.push((host, offer));
            }
        }
        self
    }

    /// The address for a rank on `host` to listen at.
    fn address(mut self, host: u128, settings: &Settings) -> Result<IpAddr> {
        if self.offers.iter().all(|&(other, _)| other == host) {
            return settings.interface.loopback();
        }
        self.offers.push((host, settings.interface.offer()?));
        let (hosts, offers): (Vec<_>, Vec<_>) = self.offers.into_iter().unzip();
        address::choose(&hosts, &offers, hosts.len() - 1)
    }
}

/// Reads what a rank has stored under a key.
pub type LookUp = Box<dyn Fn(usize, &str) -> Result<Vec<u8>, amlink_launch::Error> + Send + Sync>;

/// Collective. `look_up` is for the addresses of ranks outside this one's group, which are read on their first use.
pub fn join(
    mut exchange: Exchange<'_>,
    settings: Result<Settings>,
    listen: impl FnOnce(&Settings, IpAddr) -> Result<Listening>,
    look_up: LookUp,
) -> Result<Joining> {
    let rank = exchange.rank;
    let start = settings.and_then(|settings| {
        let settings = allow_connections(settings, 1);
        let secret = (rank == 0).then(secret).transpose()?;
        Ok((
            settings,
            secret,
            Locality::here().map_err(launch_error)?,
            Handover::open().map_err(launch_error)?,
        ))
    });
    let keys = exchange.put(start.as_ref().map(|(_, secret, _, handover)| Keys {
        handover: handover.name(),
        secret: secret.map(|secret| secret.0),
    }))?;
    let records = exchange.share(start.as_ref().map(|(settings, _, locality, _)| AddressRecord {
        machine: digest(&locality.machine),
        network: digest(&locality.network),
        processes: digest(&locality.processes),
        shares_memory: !settings.transport.is_network(),
        quotas: amlink_nic::cpu_quotas().iter().map(|quota| (quota.group, quota.cores)).collect(),
        cores: show_cores(&affinity()),
        rank,
        process: std::process::id(),
    }))?;
    let (settings, _, here, handover) = start?;
    let in_order = records.iter().map(|record| record.rank).eq(exchange.group.iter().copied());
    let secret = Secret(exchange.get::<Keys>(0, &keys)?.secret.filter(|_| in_order).ok_or_else(garbled)?);

    let [same_machine, same_network, same_processes] =
        [&here.machine, &here.network, &here.processes].map(|name| digest(name));
    let near = records.iter().filter(|record| record.machine == same_machine);
    let visible = near.clone().filter(|record| record.processes == same_processes);
    (exchange.watch.ranks, exchange.watch.processes) =
        visible.clone().map(|record| (record.rank, record.process)).unzip();
    let quotas = |record: &AddressRecord| {
        record.quotas.iter().map(|&(group, cores)| CpuQuota { group, cores }).collect()
    };
    let quota = joint_quota(&near.clone().map(quotas).collect::<Vec<_>>());
    let neighbours = Arc::new(Neighbours::of_lists(near.map(|record| (record.rank, &*record.cores)), quota));
    let shares_with = |record: &&AddressRecord| {
        record.rank == rank
            || (record.network == same_network && record.shares_memory && !settings.transport.is_network())
    };
    let (members, processes): (Vec<_>, Vec<_>) =
        visible.filter(shares_with).map(|record| (record.rank, record.process)).unzip();

    let (leader, host) = (members[0], secret.name_for(&[&here.machine, &here.network]));
    let mut layout = Layout { nodes: HostList::of_one(&members), offers: Vec::new() };
    if members.len() < settings.ranks {
        // A setting that fits no address is refused below, where it is known whether there are other hosts.
        layout.offers.push((host, settings.interface.offer().unwrap_or_default()));
        layout =
            exchange.reduce(Ok(if rank == leader { layout } else { Layout::default() }), Layout::merge)?;
    }
    let nodes = Arc::new(Hosts::from(std::mem::take(&mut layout.nodes)));
    let number = [nodes.place(rank).0, nodes.firsts().len()];
    let node = Node::new(members, settings.ranks, number, share_of_memory(&neighbours));

    let shm = if rank == leader {
        create(&settings, node).and_then(|shm| {
            let (members, keep_waiting) = (shm.node().members(), || exchange.watch.are_all_alive(rank));
            members.iter().zip(processes).for_each(|(&member, process)| shm.expect(member, process));
            handover.give(secret, members, &shm.descriptors(), &keep_waiting).map_err(launch_error)?;
            Ok(shm)
        })
    } else {
        drop(handover);
        let taken = Handover::take(exchange.get::<Keys>(leader, &keys)?.handover, secret, rank, leader);
        let open = |taken| {
            NodeSegment::open(taken, node).map_err(|error| system_error("map the shared memory", &error))
        };
        taken.map_err(launch_error).and_then(open)
    };
    let ready = shm.and_then(|shm| match nodes.firsts().get(1) {
        None => Ok((shm, None)),
        Some(other) if settings.transport == Transport::Shm => {
            let message = format!(
                "AMLINK_TRANSPORT (--transport) is shm, but ranks 0 and {other} are on different hosts or in \
                 different containers"
            );
            Err(Error::new(ErrorKind::Setting, message))
        }
        Some(_) => Ok((shm, Some(listen(&settings, layout.address(host, &settings)?)?))),
    });
    let addresses =
        exchange.share(ready.as_ref().map(|(_, listening)| listening.as_ref().map(|it| it.0.address())))?;
    let (shm, listener) = ready?;
    let known =
        exchange.group.iter().zip(addresses).filter_map(|(&rank, address)| Some((rank, address?))).collect();
    let directory = directory(known, exchange.last_key(), rank, look_up);
    Ok(Joining { settings, shm, nodes, neighbours, secret, listener, directory })
}

fn directory(group: FxHashMap<usize, Address>, key: String, me: usize, look_up: LookUp) -> Directory {
    let remembered = Mutex::<FxHashMap<usize, Address>>::default();
    Arc::new(move |rank| {
        let remembered = &mut *lock(&remembered);
        if let Some(address) = group.get(&rank).or(remembered.get(&rank)) {
            return Ok(address.clone());
        }
        let stored = look_up(rank, &key)
            .map_err(launch_error)
            .and_then(|part| decode::<Option<Address>>(&part, rank, me));
        let address = stored.and_then(|address| address.ok_or_else(garbled)).map_err(io::Error::other)?;
        if remembered.len() == REMEMBERED_ADDRESSES {
            remembered.clear();
        }
        Ok(remembered.entry(rank).or_insert(address).clone())
    })
}
