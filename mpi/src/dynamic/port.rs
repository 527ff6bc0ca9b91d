//! Ports: where the leader of one job waits for the leaders of others.

use std::net::SocketAddr;
use std::panic::Location;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use amlink_am::internal::untyped;
use amlink_am::{Error, ErrorKind, Result, Team};
use amlink_engine::error::system_error;
use amlink_engine::locks::lock;
use amlink_engine::profiler::CallSite;
use amlink_engine::progress::worker::Worker;
use amlink_launch::{from_hex, to_hex};
use amlink_nic::Secret;
use amlink_nic::net::{Connection, Connector};

use super::introduction::{RemoteGroup, await_socket, connector, introduce, secret};

/// A port's name is this, its address, a slash and its secret.
const SCHEME: &str = "amlink://";
/// The two ends, as their connectors number them.
const SERVER: usize = 0;
const CLIENT: usize = 1;

/// An open port. Clients wait in the kernel's queue until it accepts.
pub struct OpenPort {
    connector: Mutex<Box<dyn Connector>>,
    name: String,
}

impl OpenPort {
    /// Opens one, with a new secret.
    pub fn open(rank: &Worker) -> Result<Self> {
        let (mut connector, secret) = (connector(rank, true)?, secret()?);
        let address = connector.address().expect("it listens");
        connector.introduce(SERVER, &[address; 2], secret);
        Ok(Self { connector: connector.into(), name: format!("{SCHEME}{address}/{}", to_hex(&secret.0)) })
    }

    /// What a client needs. It holds the secret.
    pub fn name(&self) -> &str {
        &self.name
    }
}

fn parse(name: &str) -> Option<(SocketAddr, Secret)> {
    let (address, secret) = name
        .trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
        .strip_prefix(SCHEME)?
        .split_once('/')?;
    Some((address.parse().ok()?, Secret(from_hex(secret)?.try_into().ok()?)))
}

/// Waits for a connection whose other end has proved itself. It gives `None` once `limit` has passed.
fn await_connection(
    rank: &Worker,
    connector: &Mutex<Box<dyn Connector>>,
    limit: Duration,
    at: CallSite,
) -> Result<std::io::Result<Option<Box<dyn Connection>>>> {
    let start = Instant::now();
    let look = || Ok(lock(connector).advance()?.map(Some).or((start.elapsed() >= limit).then_some(None)));
    let made = await_socket(rank, "another job at a port", at, look)?;
    Ok(made.map(|made| made.map(|(_, connection)| connection)))
}

fn talk(
    rank: &Worker,
    connection: &mut Box<dyn Connection>,
    message: &[u8],
    at: CallSite,
) -> Result<Vec<u8>> {
    connection.say(message);
    let heard = await_socket(rank, "the leader of another job", at, || connection.advance())?;
    heard.map_err(|error| system_error("talk to the other job", &error))
}

/// Collective. Waits for a team that connects. Only the leader's `port` is looked at.
#[track_caller]
pub fn accept(team: &Team<'_>, leader: usize, port: Option<&OpenPort>) -> Result<RemoteGroup> {
    receive(team, leader, port.ok_or_else(|| Error::new(ErrorKind::Stale, "the root has no such port")))
}

/// As [`accept`], but the leader may have an error in place of a port, which all members then get.
#[track_caller]
pub(super) fn receive(team: &Team<'_>, leader: usize, port: Result<&OpenPort>) -> Result<RemoteGroup> {
    let (rank, at, mut open) = (untyped(team).worker, Location::caller(), None);
    introduce(team, leader, true, &mut |message| {
        if let Some(open) = &mut open {
            return talk(rank, open, message, at);
        }
        let port = port.clone()?;
        loop {
            let client = await_connection(rank, &port.connector, Duration::MAX, at)?;
            let client = client.map_err(|error| system_error("accept at the port", &error))?;
            let client = open.insert(client.expect("it has no time limit"));
            // A client that has given up meanwhile is nobody's concern.
            if let Ok(heard) = talk(rank, client, message, at) {
                return Ok(heard);
            }
        }
    })
}

/// Collective. Waits until a team accepts at the port, for at most `limit`. Only the leader's `name` and `limit` are looked at.
#[track_caller]
pub fn connect(team: &Team<'_>, leader: usize, name: &str, limit: Duration) -> Result<RemoteGroup> {
    let (rank, at, mut open) = (untyped(team).worker, Location::caller(), None);
    let dial = || {
        let malformed = || {
            let message = format!("a port's name is `{SCHEME}`, an address, `/` and 64 hexadecimal digits");
            Error::new(ErrorKind::Encoding, message)
        };
        let (address, secret) = parse(name).ok_or_else(malformed)?;
        let refused =
            |error| system_error("connect to the port, which is closed or has another secret", &error);
        let mut connector = connector(rank, false)?;
        connector.introduce(CLIENT, &[address; 2], secret);
        connector.dial(SERVER).map_err(refused)?;
        let late = || {
            Error::new(ErrorKind::TimedOut, format!("the port is open, but nobody accepted within {limit:?}"))
        };
        await_connection(rank, &connector.into(), limit, at)?.map_err(refused)?.ok_or_else(late)
    };
    introduce(team, leader, false, &mut |message| match &mut open {
        Some(open) => talk(rank, open, message, at),
        none => talk(rank, none.insert(dial()?), message, at),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_come_as_a_file_holds_it_but_must_be_whole() {
        let name = format!("{SCHEME}[::1]:4000/{}", "aB".repeat(32));
        for text in [name.clone(), format!("\u{feff} {name}\r\n")] {
            let (address, secret) = parse(&text).unwrap();
            assert_eq!((address.port(), secret.0), (4000, [0xab; 32]));
        }
        assert!((0..name.len()).all(|len| parse(&name[..len]).is_none()));
    }
}
