//! How two teams, whose leaders can talk, come to know each other.
//!
//! In each round a leader gathers its members' parts, swaps them with the other leader, and broadcasts all. The rounds are:
//! who is there; then, unless all are of one job, where the server side's processes listen; and whether every pair now has a link. An error at
//! any member is passed on in place of the parts, so that nobody waits for it.

use std::net::Ipv4Addr;
use std::panic::Location;
use std::time::{Duration, Instant};

use amlink_am::internal::untyped;
use amlink_am::{Error, ErrorKind, Result, Team};
use amlink_collective::RankSet;
use amlink_engine::collective::random_number;
use amlink_engine::error::system_error;
use amlink_engine::profiler::CallSite;
use amlink_engine::progress::wait::Wait;
use amlink_engine::progress::worker::Worker;
use amlink_engine::remote;
use amlink_engine::remote::Name;
use amlink_nic::net::{Connector, tcp};
use amlink_nic::{Secret, WIRE_VERSION};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The most processes in two groups of different jobs. Every pair of them is connected when they meet.
pub const MAX_CONNECTED: usize = 1024;
const GARBLED: &str = "the other side said something that amlink does not say";
const SHORTEST_NAP: Duration = Duration::from_micros(50);
const LONGEST_NAP: Duration = Duration::from_millis(20);

/// Says something to the other leader, and gives what that said.
pub type Exchange<'a> = dyn FnMut(&[u8]) -> Result<Vec<u8>> + 'a;

/// What an introduction comes to.
pub struct RemoteGroup {
    /// For a team of both sides.
    pub number: u64,
    /// The other side's members, as this rank numbers its peers.
    pub members: RankSet,
}

#[derive(Serialize, Deserialize)]
struct AddressRecord {
    name: Name,
    /// For a team within its job, and for one beyond.
    numbers: [u64; 2],
    is_server: bool,
}

struct Rounds<'a, 'r> {
    team: &'a Team<'r>,
    leader: usize,
    talk: &'a mut Exchange<'a>,
}

impl Rounds<'_, '_> {
    /// This side's parts and the other's.
    #[track_caller]
    fn swap<T: Serialize + DeserializeOwned>(&mut self, mine: Result<T>) -> Result<[Vec<T>; 2]> {
        let parts = self.team.gather_values(self.leader, &mine.map_err(|error| error.to_string()))?;
        let mut both = Err(String::new());
        if self.team.id() == self.leader {
            let ours: Result<Vec<T>, String> = parts.into_iter().collect();
            let message = postcard::to_allocvec(&(WIRE_VERSION, &ours)).expect("plain data can be encoded");
            let theirs =
                (self.talk)(&message).map_err(|error| error.to_string()).and_then(|heard| understand(&heard));
            both = ours.and_then(|ours| Ok([ours, theirs?]));
        }
        self.team.broadcast_value(self.leader, &mut both)?;
        both.map_err(|why| Error::new(ErrorKind::System, why))
    }
}

fn understand<T: DeserializeOwned>(message: &[u8]) -> Result<Vec<T>, String> {
    let garbled = |_| GARBLED.to_string();
    match postcard::take_from_bytes::<u64>(message).map_err(garbled)? {
        (WIRE_VERSION, rest) => {
            let parts: Result<_, String> = postcard::from_bytes(rest).map_err(garbled)?;
            parts.map_err(|why| format!("on the other side: {why}"))
        }
        (version, _) => {
            Err(format!("the other side has wire version {version} of amlink, not {WIRE_VERSION}"))
        }
    }
}

/// Collective, over both teams. Only a `leader` talks. If one side `is_server`, that side listens and the other dials.
#[track_caller]
pub fn introduce<'a>(
    team: &'a Team<'_>,
    leader: usize,
    is_server: bool,
    talk: &'a mut Exchange<'a>,
) -> Result<RemoteGroup> {
    let (rank, mut rounds) = (untyped(team).worker, Rounds { team, leader, talk });
    let me = Name { job: rank.shared.job.job_id, rank: rank.id };
    let record = || {
        Ok(AddressRecord { name: me, numbers: [untyped(team).fresh_number()?, random_number()?], is_server })
    };
    let [ours, theirs] = rounds.swap(record())?;
    let (all, name) = (|| ours.iter().chain(&theirs), |record: &AddressRecord| record.name);
    let distinct: std::collections::HashSet<Name> = all().map(name).collect();
    let is_unknown = |record: &AddressRecord| record.name.job == me.job && record.name.rank >= rank.ranks;
    let is_mixed = all().any(|record| record.name.job != me.job);
    if theirs.is_empty() || theirs.iter().any(is_unknown) {
        return Err(Error::new(ErrorKind::Encoding, GARBLED));
    } else if distinct.len() < all().count() {
        return Err(Error::new(ErrorKind::Mismatch, "the two groups must have no process in common"));
    } else if is_mixed && distinct.len() > MAX_CONNECTED {
        let message =
            format!("the two groups have {} processes, and the limit is {MAX_CONNECTED}", distinct.len());
        return Err(Error::new(ErrorKind::Limit, message));
    }
    let serves = (ours[0].is_server, ours[0].name) > (theirs[0].is_server, theirs[0].name);

    let names: Vec<Name> = theirs.iter().map(name).collect();
    if is_mixed {
        let mut connector = connector(rank, serves);
        let listening = |connector: &dyn Connector| {
            connector.address().map(|address| Ok((address, secret()?.0))).transpose()
        };
        let [near, far] = rounds.swap(connector.as_deref().map_err(Error::clone).and_then(listening))?;
        let listeners: Vec<_> = near.into_iter().chain(far).flatten().collect();
        let mut addresses: Vec<_> = listeners.iter().map(|listening| listening.0).collect();
        addresses.resize(distinct.len(), (Ipv4Addr::UNSPECIFIED, 0).into());
        let number = team.id() + if serves { 0 } else { theirs.len() };
        let secret = Secret(listeners.first().ok_or_else(|| Error::new(ErrorKind::Encoding, GARBLED))?.1);
        let connector = connector.as_deref_mut().expect("an error has been given to all");
        connector.introduce(number, &addresses, secret);
        let first = if serves { ours.len() } else { 0 };
        rounds.swap(link(rank, connector, (first, &names), !serves, Location::caller()))?;
    }
    let lost = || Error::new(ErrorKind::Unreachable, "a link to the other job ended as soon as it was made");
    let members = names
        .iter()
        .map(|&name| remote::peer_named(rank, name, false)?.ok_or_else(lost))
        .collect::<Result<_>>()?;
    Ok(RemoteGroup { number: if serves { ours } else { theirs }[0].numbers[usize::from(is_mixed)], members })
}

/// Waits until this rank has a link to each of `names`, which the connector numbers from `first`.
fn link(
    rank: &Worker,
    connector: &mut dyn Connector,
    (first, names): (usize, &[Name]),
    dials: bool,
    at: CallSite,
) -> Result<()> {
    let refused = |error| system_error("connect to a process of the other job", &error);
    let mut missing = Vec::from_iter(first..first + names.len());
    let is_missing = |number: &usize| {
        remote::peer_named(rank, names[number - first], false).is_ok_and(|peer| peer.is_none())
    };
    names.iter().try_for_each(|&name| remote::peer_named(rank, name, true).map(drop))?;
    missing.retain(is_missing);
    missing.iter().filter(|_| dials).try_for_each(|&number| connector.dial(number)).map_err(refused)?;
    let (start, limit, mut failure) = (Instant::now(), rank.shared.job.settings.link_timeout, None);
    // A dial may fail because another thread is making the same link, so only the time decides.
    while !missing.is_empty() {
        if start.elapsed() > limit {
            return Err(refused(failure.unwrap_or(std::io::ErrorKind::TimedOut.into())));
        }
        let turn = Instant::now();
        let look = || Ok(connector.advance()?.map(Some).or((turn.elapsed() > LONGEST_NAP).then_some(None)));
        match await_socket(rank, "links to another job", at, look)? {
            Ok(Some((number, connection))) => {
                let name = number.checked_sub(first).and_then(|place| names.get(place));
                name.map(|&name| remote::add_connection(rank, name, connection.into_descriptor()))
                    .transpose()?;
            }
            Ok(None) => {}
            Err(error) if !amlink_launch::hint(&error).is_empty() => return Err(refused(error)),
            Err(error) => failure = Some(error),
        }
        missing.retain(is_missing);
    }
    Ok(())
}

/// Waits for something that rings no bell. The outer error is the job's.
pub(super) fn await_socket<T>(
    rank: &Worker,
    what: &'static str,
    at: CallSite,
    mut look: impl FnMut() -> std::io::Result<Option<T>>,
) -> Result<std::io::Result<T>> {
    let start = Instant::now();
    rank.wait(Wait { timed: true, at, ..Wait::new(what) }, |waiter| {
        waiter.look_again_within((start.elapsed() / 8).clamp(SHORTEST_NAP, LONGEST_NAP));
        Ok(look().transpose())
    })
}

pub(super) fn secret() -> Result<Secret> {
    Secret::random().map_err(|error| system_error("draw a secret", &error))
}

/// If it `listens`, it does so where the job does if that spans hosts, or on the interface that the settings name, or else on
/// loopback.
pub(super) fn connector(rank: &Worker, listens: bool) -> Result<Box<dyn Connector>> {
    let job = &rank.shared.job;
    let address = || {
        job.address
            .filter(|address| !address.is_loopback())
            .map_or_else(|| job.settings.interface.for_other_jobs(), Ok)
    };
    let address = listens.then(address).transpose()?;
    let action = address.map_or("connect to another job".into(), |address| format!("listen at {address}"));
    tcp::connector(address, job.settings.link_timeout).map_err(|error| system_error(&action, &error))
}
