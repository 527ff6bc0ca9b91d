//! The hosts that a command line names. The launcher starts ranks only on its own.

use std::net::IpAddr;
use std::path::Path;

use super::args::{Args, count};
use crate::failure::{Failure, Result, plain};

/// How many of the other hosts an error lists.
const MOST_LISTED: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    name: String,
    pub slots: usize,
}

/// Reads `NAME` or `NAME:SLOTS`.
fn host(text: &str) -> std::result::Result<Host, String> {
    let (name, slots) =
        text.rsplit_once(':').filter(|_| text.parse::<IpAddr>().is_err()).unwrap_or((text, "1"));
    let (name, slots) = (
        name.trim().trim_matches(['[', ']']),
        count(slots).map_err(|why| format!("the slots of {text:?}: {why}"))?,
    );
    if name.is_empty() { Err("a host has no name".into()) } else { Ok(Host { name: name.into(), slots }) }
}

pub fn list(text: &str) -> std::result::Result<Vec<Host>, String> {
    text.split_terminator(',').map(host).collect()
}

/// Reads a file whose lines are MPICH's `NAME:SLOTS`, or Open MPI's `NAME slots=SLOTS`.
pub fn read(path: &Path) -> Result<Vec<Host>> {
    let line = |words: &[String]| {
        let (mut host, rest) = (host(&words[0])?, words[1..].join(" ").replace(" =", "=").replace("= ", "="));
        for word in rest.split_whitespace() {
            match word.split_once('=') {
                Some(("slots" | "cpu", slots)) => {
                    host.slots = count(slots).map_err(|why| format!("{word:?}: {why}"))?
                }
                Some(("max_slots" | "max-slots", _)) => {}
                _ => {
                    return Err(format!(
                        "{word:?} is not known; a line is NAME, NAME:SLOTS or NAME slots=SLOTS"
                    ));
                }
            }
        }
        Ok(host)
    };
    let placed = |(number, words): (usize, Vec<String>)| {
        line(&words).map_err(|why| Failure::usage(format!("{}, line {number}: {why}", path.display())))
    };
    super::lists::read(path)?.into_iter().map(placed).collect()
}

/// Whether `name` stands for the host whose name is `own`. Either may lack its domain. No name server is asked.
fn is_named(name: &str, own: &str) -> bool {
    let is_short_for = |short: &str, long: &str| {
        long.split('.').next().is_some_and(|first| first.eq_ignore_ascii_case(short))
    };
    name.eq_ignore_ascii_case(own)
        || is_short_for(name, own)
        || is_short_for(own, name)
        || is_short_for("localhost", name)
}

/// Refuses a job that names another host, and shows how to start it.
pub fn require_this_one(hosts: &[&Host], programs: &[Args], counts: &[usize]) -> Result {
    let own = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let addresses = std::cell::LazyCell::new(|| if_addrs::get_if_addrs().unwrap_or_default());
    let is_here = |host: &Host| match host.name.parse::<IpAddr>() {
        Ok(address) => address.is_loopback() || addresses.iter().any(|interface| interface.ip() == address),
        Err(_) => is_named(&host.name, &own),
    };
    let Some(other) = hosts.iter().find(|host| !is_here(host)) else { return Ok(()) };
    let mut names: Vec<&str> = hosts.iter().map(|host| &*host.name).collect();
    names.dedup();
    if names.len() > MOST_LISTED {
        names.splice(MOST_LISTED.., ["..."]);
    }
    let command =
        |(args, count): (&Args, &usize)| format!("-n {count} {}", crate::failure::as_typed(&args.program));
    let commands = programs.iter().zip(counts).map(command).collect::<Vec<_>>().join(" : ");
    // A comma is safe in a shell, but would be quoted.
    let names =
        names.iter().map(|name| crate::failure::as_typed(&[name.into()])).collect::<Vec<_>>().join(",");
    Err(Failure::usage(format!(
        "{} is not this host ({own}), and this launcher starts ranks only here. Use Slurm, or MPICH's Hydra:\n  \
         srun --mpi=pmi2 --nodelist={names} {commands}\n  mpiexec.hydra -hosts {names} {commands}",
        plain(&other.name)
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_has_names_and_addresses_with_or_without_slots() {
        let hosts = list("a, b:4,::1,[::1]:2,").unwrap();
        assert!(hosts.iter().map(|host| (&*host.name, host.slots)).eq([
            ("a", 1),
            ("b", 4),
            ("::1", 1),
            ("::1", 2)
        ]));
        assert!(["a:0", "a:many", ":3", "a,,b"].iter().all(|text| list(text).is_err()));
    }

    #[test]
    fn a_host_is_known_with_or_without_its_domain() {
        assert!(["node1", "NODE1.a.org", "localhost"].iter().all(|name| is_named(name, "node1.a.org")));
        assert!(
            is_named("node1.a.org", "node1")
                && !is_named("node1.b.org", "node1.a.org")
                && !is_named("node10", "node1")
        );
    }
}
