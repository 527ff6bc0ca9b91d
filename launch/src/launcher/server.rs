//! The launcher's end of PMI-1, and its verdict on each exit. It touches no socket and no clock.
//!
//! Three requests are our own: `amlink_order` brings a piece of an [`Order`], `amlink_spawn` has that carried out, and
//! `amlink_parent` asks what a spawned process needs of it.

#[cfg(test)]
mod tests;

use crate::Order;
use crate::wire::{OUR_STORE, field, from_hex};
use amlink_nic::MAX_ENDPOINTS;
use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

const UNFINALIZED: &str =
    "exited before the job had finished, and had not called MPI_Finalize, amlink_finalize or Rank::finish";

/// The first thing that went wrong in a job.
#[derive(Debug, PartialEq, Eq)]
pub struct Failure {
    pub rank: usize,
    pub status: u8,
    pub cause: String,
}

#[derive(Clone, Default)]
struct Progress {
    /// Between `init` and `finalize`.
    joined: bool,
    /// After `finalize`, until another `init`.
    finalized: bool,
    in_barrier: bool,
    aborted: bool,
    exited: bool,
    /// What has come of its next order.
    order: Vec<u8>,
    /// The place of its program among those of the job.
    program: usize,
    /// It was spawned, and has not yet asked for its parent.
    is_awaited: bool,
    /// It was spawned, and has disconnected from its parent.
    is_disconnected: bool,
}

pub struct Server {
    ranks: Vec<Progress>,
    store: HashMap<String, String>,
    failure: Option<Failure>,
    /// All that is known of the failure is that a rank lost touch with some process. Any cause that is known at first hand replaces it.
    pub is_second_hand: bool,
    parent: String,
    universe_size: usize,
    /// For the launcher to carry out, and to answer.
    pub order: Option<Order>,
}

impl Server {
    /// For ranks that run these `programs`. A spawned job has a `parent`.
    pub fn new(programs: impl Iterator<Item = usize>, universe_size: usize, parent: Option<String>) -> Self {
        let progress = |program| Progress { program, is_awaited: parent.is_some(), ..Progress::default() };
        let ranks: Vec<_> = programs.map(progress).collect();
        let store =
            HashMap::from([("PMI_process_mapping".into(), format!("(vector,(0,1,{}))", ranks.len()))]);
        Self {
            ranks,
            store,
            failure: None,
            is_second_hand: false,
            parent: parent.unwrap_or_default(),
            universe_size,
            order: None,
        }
    }

    /// Whether it was spawned, and has disconnected from its parent. A rank does not wait for the rest of its own job to disconnect,
    /// so if one has failed, it is enough that this one had. A parent that still has a team with the others then loses them, and
    /// fails by itself.
    pub fn is_disconnected(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| self.ranks[failure.rank].is_disconnected)
            || self.ranks.iter().all(|rank| rank.is_disconnected)
    }

    pub fn has_exited(&self, rank: usize) -> bool {
        self.ranks[rank].exited
    }

    pub fn have_all_exited(&self) -> bool {
        self.ranks.iter().all(|rank| rank.exited)
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    pub fn fail(&mut self, rank: usize, status: u8, cause: String) {
        if self.failure.is_none() || self.is_second_hand {
            (self.failure, self.is_second_hand) = (Some(Failure { rank, status, cause }), false);
        }
    }

    /// Takes one request, and returns the replies with their ranks.
    pub fn request(&mut self, rank: usize, line: &str) -> Vec<(usize, String)> {
        let reply = match (field(line, "cmd").unwrap_or_default(), field(line, "key")) {
            ("init", _) => {
                (self.ranks[rank].joined, self.ranks[rank].finalized) = (true, false);
                "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0".into()
            }
            ("get_maxes", _) => "cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024 rc=0".into(),
            ("get_appnum", _) => format!("cmd=appnum appnum={} rc=0", self.ranks[rank].program),
            ("get_universe_size", _) => format!("cmd=universe_size size={} rc=0", self.universe_size),
            ("get_my_kvsname", _) => format!("cmd=my_kvsname kvsname={OUR_STORE} rc=0"),
            ("put", Some(key)) => {
                self.store.insert(key.into(), field(line, "value").unwrap_or_default().into());
                "cmd=put_result rc=0".into()
            }
            ("get", Some(key)) => match self.store.get(key) {
                Some(value) => format!("cmd=get_result rc=0 value={value}"),
                None => "cmd=get_result rc=-1 msg=no_such_key".into(),
            },
            ("barrier_in", _) => return self.enter_barrier(rank),
            ("amlink_order", _) => {
                self.ranks[rank].order.extend(field(line, "value").and_then(from_hex).unwrap_or_default());
                return Vec::new();
            }
            ("amlink_spawn", _) => {
                let order = postcard::from_bytes::<Order>(&std::mem::take(&mut self.ranks[rank].order)).ok();
                self.order = order.filter(|order| {
                    (1..=MAX_ENDPOINTS).contains(&order.numbers().take(MAX_ENDPOINTS + 1).count())
                });
                if self.order.is_none() {
                    self.fail(
                        rank,
                        1,
                        "asked to spawn in a way that this version of amlink does not know".into(),
                    );
                }
                return Vec::new();
            }
            ("amlink_parent", _) => match std::mem::take(&mut self.ranks[rank].is_awaited) {
                true => format!("cmd=parent rc=0 appnum={} value={}", self.ranks[rank].program, self.parent),
                false => "cmd=parent rc=0".into(),
            },
            ("amlink_disconnect", _) => {
                self.ranks[rank].is_disconnected = true;
                "cmd=disconnect_ack rc=0".into()
            }
            ("finalize", _) => {
                (self.ranks[rank].joined, self.ranks[rank].finalized) = (false, true);
                "cmd=finalize_ack rc=0".into()
            }
            ("abort", _) => {
                // A status has eight bits, and must not come out as success by chance.
                let code = field(line, "exitcode").and_then(|code| code.parse::<i32>().ok());
                let status = code.filter(|&code| code == 0 || code as u8 != 0).map(|code| code as u8);
                let cause =
                    field(line, "cause").and_then(from_hex).and_then(|text| String::from_utf8(text).ok());
                let culprit = field(line, "culprit").and_then(|rank| rank.parse().ok());
                let is_second_hand = field(line, "hearsay") == Some("true");
                self.ranks[rank].aborted = true;
                if self.failure.is_none() || !is_second_hand {
                    let culprit = culprit.filter(|&rank| rank < self.ranks.len()).unwrap_or(rank);
                    self.fail(culprit, status.unwrap_or(1), cause.unwrap_or("aborted the job".into()));
                    self.is_second_hand |= is_second_hand;
                }
                // Others may be heard first, but only the culprit knows a status that its program chose.
                if let Some(failure) =
                    self.failure.as_mut().filter(|failure| failure.rank == rank && culprit == Some(rank))
                {
                    failure.status = status.unwrap_or(1);
                }
                return Vec::new();
            }
            // A later amlink can then do without it.
            (ours, _) if ours.starts_with("amlink_") => {
                "cmd=unknown rc=-1 msg=the_launcher_is_older_than_the_program".into()
            }
            _ => {
                self.fail(rank, 1, format!("sent a request that PMI-1 does not have: {:?}", line.trim_end()));
                return Vec::new();
            }
        };
        vec![(rank, reply)]
    }

    fn enter_barrier(&mut self, rank: usize) -> Vec<(usize, String)> {
        self.ranks[rank].in_barrier = true;
        self.check_barrier();
        if !self.ranks.iter().all(|rank| rank.in_barrier) {
            return Vec::new();
        }
        self.ranks.iter_mut().for_each(|rank| rank.in_barrier = false);
        (0..self.ranks.len()).map(|rank| (rank, "cmd=barrier_out rc=0".into())).collect()
    }

    fn check_barrier(&mut self) {
        if let Some(gone) = self.ranks.iter().position(|rank| rank.exited)
            && self.ranks.iter().any(|rank| rank.in_barrier)
        {
            self.fail(gone, 1, "exited while other ranks waited for it to join".into());
        }
    }

    /// Notes a rank's exit. A failure after `finalize` does not fail the job, and is returned instead.
    pub fn exited(&mut self, rank: usize, status: ExitStatus) -> Option<Failure> {
        self.ranks[rank].exited = true;
        let Progress { aborted, joined, finalized, is_awaited, .. } = self.ranks[rank];
        let failure = match (status.code(), status.signal()) {
            _ if aborted => return None,
            (_, Some(signal)) => Some((128 + signal as u8, format!("was killed ({status})"))),
            (Some(0), _) if joined => Some((1, UNFINALIZED.into())),
            (Some(0), _) if is_awaited => {
                Some((1, "exited without starting MPI, while its parents waited for it".into()))
            }
            (code, _) => {
                code.filter(|&code| code != 0).map(|code| (code as u8, format!("exited with status {code}")))
            }
        };
        match failure {
            Some((status, cause)) if !finalized || is_awaited => {
                self.fail(rank, status, cause);
                None
            }
            late => {
                self.check_barrier();
                late.map(|(status, cause)| Failure { rank, status, cause })
            }
        }
    }
}
