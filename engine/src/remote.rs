//! The processes of other jobs that a rank is connected to.
//!
//! Each is an ordinary peer on the rank's network. They are numbered after the job's own ranks, in the order in which this rank
//! met them, so the same process has different numbers at different ranks and only its [`Name`] travels. They have no part in
//! quiescence or segments.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use amlink_nic::Secret;
use amlink_nic::net::tcp;
use amlink_profile::TcpBackend;
use serde::{Deserialize, Serialize};

use crate::error::system_error;
use crate::job::context::JobContext;
use crate::profiler::CallSite;
use crate::progress::step::Engine;
use crate::progress::wait::Wait;
use crate::progress::worker::Worker;
use crate::protocol::{Protocol, ProtocolContext};
use crate::record::{Payload, Tag, kind, split_words};
use crate::{Error, ErrorKind, Result};

/// In place of a team's number: the sender is finishing, and so leaves all teams. No team with a remote process has this number.
const FINISHING: u64 = 0;

/// Tells a process from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name {
    pub job: u128,
    pub rank: usize,
}

/// While a link exists, the failure of its process is this job's failure too. Each team holds one for each remote member.
pub type FailureLink = Arc<()>;

struct Remote {
    name: Name,
    link: FailureLink,
    /// How its connection ended, if it has: in good order, or why not.
    end: Option<Result<(), String>>,
    /// The teams that it has disconnected from and we have not, each with whether that was its last with us.
    left: Vec<(u64, bool)>,
}

/// The protocol that keeps the remote processes. Its one record holds a team's number, and whether that is the sender's last.
#[derive(Default)]
pub(crate) struct Remotes {
    by_peer: BTreeMap<usize, Remote>,
    by_name: HashMap<Name, usize>,
    /// In a spawned job: the peers that spawned it, until it has disconnected from all of them.
    parents: Vec<usize>,
}

impl Remote {
    fn has_left(&self, team: u64) -> bool {
        self.end.is_some() || self.left.iter().any(|&(left, _)| left == team || left == FINISHING)
    }

    fn propagate_failure(&self, job: &JobContext) {
        if let (Some(Err(why)), 2..) = (&self.end, Arc::strong_count(&self.link)) {
            let cause =
                format!("lost rank {} of another job, to which it is connected: {why}", self.name.rank);
            job.fail(ErrorKind::Unreachable, &cause);
        }
    }
}

impl Protocol for Remotes {
    fn kinds() -> Range<u8> {
        kind::DISCONNECT..kind::DISCONNECT + 1
    }

    fn call_name() -> &'static str {
        "connecting or disconnecting"
    }

    fn record_name(&self, _: Tag) -> (Option<u32>, &'static str) {
        (None, "(disconnections)")
    }

    fn accept(&mut self, _: Tag, sender: usize, payload: &[u8], _: &mut ProtocolContext<'_>) -> Result<()> {
        let ([team, is_last], _) = split_words(payload);
        self.by_peer.entry(sender).and_modify(|remote| remote.left.push((team, is_last == 1)));
        Ok(())
    }

    fn lose(&mut self, peer: usize, end: &Result<(), String>, cx: &mut ProtocolContext<'_>) {
        let Some(remote) = self.by_peer.get_mut(&peer) else { return };
        remote.end = Some(end.clone());
        remote.propagate_failure(&cx.outbox.job);
    }
}

/// The name of one of a rank's peers, unless it has been forgotten.
pub fn name_of(worker: &Worker, peer: usize) -> Result<Option<Name>> {
    if peer < worker.ranks {
        return Ok(Some(Name { job: worker.shared.job.job_id, rank: peer }));
    }
    worker.with(|remotes: &mut Remotes, _| remotes.by_peer.get(&peer).map(|remote| remote.name))
}

/// The number of a process of this job, or of one that the rank is connected to. With `is_fresh`, a process whose
/// connection was lost is first forgotten, so that it can be met again as a new peer.
pub fn peer_named(worker: &Worker, name: Name, is_fresh: bool) -> Result<Option<usize>> {
    if name.job == worker.shared.job.job_id {
        return Ok(Some(name.rank));
    }
    worker.with(|Remotes { by_peer, by_name, .. }: &mut Remotes, _| {
        if is_fresh && by_name.get(&name).is_some_and(|peer| matches!(by_peer[peer].end, Some(Err(_)))) {
            by_name.remove(&name);
        }
        by_name.get(&name).copied()
    })
}

/// Makes the process at the other end of a connection a peer. Threads that meet the same process at once may each add one.
pub fn add_connection(worker: &Worker, name: Name, connection: OwnedFd) -> Result<()> {
    let (job, engine) = (&worker.shared.job, &mut *worker.engine());
    let refused = |error| system_error("watch a link to another job", &error);
    let listen = || tcp::listen(None, false, job.settings.tcp_backend != TcpBackend::Sockets);
    let start = || {
        job.start_network(
            listen()?,
            Arc::new(|_| Err(std::io::ErrorKind::NotFound.into())),
            Secret::random()?,
        )
    };
    let (network, (remotes, cx)) = (job.endpoint.attach(start).map_err(refused)?, engine.open::<Remotes>()?);
    if let Some(&peer) = remotes.by_name.get(&name) {
        return if cx.outbox.has_forgotten(peer) {
            Ok(())
        } else {
            network.adopt(peer, connection).map_err(refused)
        };
    }
    let peer = cx.outbox.add_peer(network, connection).map_err(refused)?;
    remotes.by_name.insert(name, peer);
    remotes.by_peer.insert(peer, Remote { name, link: FailureLink::default(), end: None, left: Vec::new() });

    // The other job knows nothing of our cores.
    worker.shared.alone.store(false, std::sync::atomic::Ordering::Relaxed);
    Ok(())
}

/// Makes the failure of a remote process end this job too, for as long as the result exists.
pub(crate) fn link_failures(worker: &Worker, peer: usize) -> Result<FailureLink> {
    let forgotten = || Error::new(ErrorKind::Stale, "a group names a process that has been disconnected");
    worker.with(|remotes: &mut Remotes, cx| {
        let remote = remotes.by_peer.get(&peer).ok_or_else(forgotten)?;
        let link = remote.link.clone();
        remote.propagate_failure(&cx.outbox.job);
        Ok(link)
    })?
}

/// Notes which peers have spawned this job.
pub fn set_parents(worker: &Worker, peers: impl Iterator<Item = usize>) -> Result<()> {
    worker.with(|remotes: &mut Remotes, _| remotes.parents = peers.collect())
}

/// A launcher ends a job and those that it has spawned together. This tells it not to, once no team has any of the parents.
fn report_disconnection(worker: &Worker) -> Result<()> {
    let has_left = worker.with(|Remotes { by_peer, parents, .. }: &mut Remotes, _| {
        let is_linked = |peer| by_peer.get(peer).is_some_and(|remote| Arc::strong_count(&remote.link) > 1);
        !parents.iter().any(is_linked) && !std::mem::take(parents).is_empty()
    })?;
    if let Some(launcher) = worker.shared.job.failure_state.launcher.as_ref().filter(|_| has_left) {
        launcher.with(|manager| manager.disconnect_from_parent());
    }
    Ok(())
}

fn is_sending_to(engine: &mut Engine, peer: usize) -> bool {
    engine.dispatch.protocols.iter_mut().any(|(_, protocol)| protocol.is_sending_to(peer))
}

fn say_leaving(engine: &mut Engine, peer: usize, team: u64, is_last: bool) -> Result<()> {
    engine.outbox_mut().send(peer, Tag::new(kind::DISCONNECT, 0, 0), Payload::words(&[team, is_last.into()]))
}

/// Collective over a team whose failure links have been dropped. Waits until its remote `peers` have called this too, so a process that
/// fails right afterwards takes none of them with it. If neither side has another team with the other, both forget each other.
#[track_caller]
pub(crate) fn disconnect(worker: &Worker, team: u64, peers: impl Iterator<Item = usize>) -> Result<()> {
    // The launcher must know before any parent can go on, and perhaps fail.
    report_disconnection(worker)?;
    let (mut awaited, mut closing) = (Vec::new(), Vec::new());
    for peer in peers {
        let engine = &mut *worker.engine();
        let is_unlinked =
            engine.open::<Remotes>()?.0.by_peer.get(&peer).map(|remote| Arc::strong_count(&remote.link) == 1);
        if let Some(is_last) = is_unlinked.map(|is_unlinked| is_unlinked && !is_sending_to(engine, peer)) {
            say_leaving(engine, peer, team, is_last)?;
            awaited.push((peer, is_last));
        }
    }
    worker.wait_on_engine(Wait::new("another job to disconnect"), |engine| {
        let (Remotes { by_peer, by_name, .. }, cx) = engine.open()?;
        awaited.retain(|&(peer, is_last)| {
            let Some(remote) = by_peer.get_mut(&peer) else { return false };
            if !remote.has_left(team) || cx.outbox.is_behind(peer) {
                return true;
            }
            // A process that is finishing ends the connection itself, and that may take long.
            let is_last_for_both = is_last && remote.left.contains(&(team, true));
            let is_forgotten = is_last && (is_last_for_both || remote.has_left(FINISHING));
            remote.left.retain(|&(left, _)| left != team);
            if let Some(network) = worker.shared.job.endpoint.network().filter(|_| is_last_for_both) {
                network.disconnect(peer);
                closing.push(peer);
            }
            if is_forgotten {
                by_name.retain(|_, named| *named != peer);
                by_peer.remove(&peer);
            }
            false
        });
        closing.retain(|&peer| !cx.outbox.has_forgotten(peer));
        Ok((awaited.is_empty() && closing.is_empty()).then_some(()))
    })
}

/// For a rank that is finishing. Waits until remote processes have received the sends that it still has for them, or are
/// finishing too. Within a job, quiescence sees to that.
pub(crate) fn finish(worker: &Worker, at: CallSite) -> Result<()> {
    if !worker.shared.job.endpoint.has_remote_peers() {
        return Ok(());
    }
    let peers = worker.with(|remotes: &mut Remotes, _| Vec::from_iter(remotes.by_peer.keys().copied()))?;
    peers.iter().try_for_each(|&peer| say_leaving(&mut worker.engine(), peer, FINISHING, false))?;
    worker.wait_on_engine(Wait { at, ..Wait::new("receives in another job") }, |engine| {
        for &peer in &peers {
            if !engine.open::<Remotes>()?.0.by_peer[&peer].has_left(FINISHING) && is_sending_to(engine, peer)
            {
                return Ok(None);
            }
        }
        Ok(Some(()))
    })
}
