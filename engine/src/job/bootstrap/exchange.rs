//! The exchanges by which processes start a job, through their launcher's key-value store.
//!
//! A rank reads the values of its *group* alone, which is the ranks that the launcher has started on its host. What all ranks must
//! know is combined along a tree. So the requests that a rank makes grow with the logarithm of the job's size.
//!
//! A rank that fails on the way says so in the next exchange, so that its group does not wait for it, and then has the launcher end
//! the job. One that dies is missed by those on its host once they have its address record. Before that, only its launcher can know.

use std::cell::Cell;

use amlink_launch::ProcessManager;
use amlink_nic::{Liveness, WIRE_VERSION};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::launch_error;
use crate::job::failure::ENDED_EARLY;
use crate::{Error, ErrorKind, Result};

/// A job of up to this many ranks is one group. So is a job whose launcher does not say where the ranks are.
const ONE_GROUP_RANKS: usize = 64;
/// The values that one rank combines in a round of a reduction.
pub(super) const RADIX: usize = 8;

/// A process's place in the exchanges.
pub struct Exchange<'a> {
    pub rank: usize,
    pub group: Vec<usize>,
    manager: &'a mut dyn ProcessManager,
    /// The job's number in this process, and the keys used so far. Together they make the next key.
    job_id: u64,
    keys: usize,
    pub watch: Watch,
}

/// The ranks whose processes this one can see, in order, with those processes; and the first that it has found dead.
#[derive(Default)]
pub struct Watch {
    pub ranks: Vec<usize>,
    pub processes: Vec<u32>,
    liveness: Liveness,
    dead: Cell<Option<usize>>,
}

impl Watch {
    pub fn are_all_alive(&self, watcher: usize) -> bool {
        let process_of = |rank| self.ranks.binary_search(&rank).map_or(0, |place| self.processes[place]);
        self.dead.set(self.dead.get().or_else(|| self.liveness.find_dead(&self.ranks, watcher, process_of)));
        self.dead.get().is_none()
    }

    fn check(&self) -> Result<()> {
        self.dead.get().map_or(Ok(()), |dead| Err(Error::of_rank(ErrorKind::Unreachable, dead, ENDED_EARLY)))
    }
}

pub fn garbled() -> Error {
    launch_error(amlink_launch::garbled())
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    *blake3::hash(bytes).as_bytes().first_chunk().expect("a hash is longer")
}

/// A value as it lies in the store. The version comes first, in a form that never changes. A checksum comes last, because the bytes
/// pass through a launcher or the program's own code, and those who read a value trust it.
pub fn encode<T: Serialize>(value: Result<T, &Error>) -> Vec<u8> {
    let part = (WIRE_VERSION, value.map_err(|error| (error.kind() as u32, error.to_string())));
    let mut bytes = postcard::to_allocvec(&part).expect("plain data can be encoded");
    bytes.extend(checksum(&bytes));
    bytes
}

/// The value that `rank` has stored, for the rank `me`. Only another rank's error has a `failed_rank`.
pub fn decode<T: DeserializeOwned>(part: &[u8], rank: usize, me: usize) -> Result<T> {
    let (version, rest) = postcard::take_from_bytes::<u64>(part).map_err(|_| garbled())?;
    if version != WIRE_VERSION {
        let message =
            format!("rank {rank} is a build of amlink with wire version {version}, not {WIRE_VERSION}");
        return Err(Error::new(ErrorKind::Mismatch, message));
    }
    part.split_last_chunk().filter(|(bytes, sum)| checksum(bytes) == **sum).ok_or_else(garbled)?;
    let value = postcard::from_bytes::<Result<T, (u32, String)>>(rest).map_err(|_| garbled())?;
    value.map_err(|(code, message)| match ErrorKind::of_code(code) {
        kind if rank == me => Error::new(kind, message),
        kind => Error::of_rank(kind, rank, &format!("could not join: {message}")),
    })
}

/// The rank that has the value of the `RADIX.pow(level)` ranks from `first`. Each level has another, which spreads the requests.
fn holder(first: usize, level: u32, ranks: usize) -> usize {
    (first + level as usize).min(ranks - 1)
}

/// Whether a launcher's list of the ranks on this host can be true.
fn can_be_group(local: &[usize], rank: usize, ranks: usize) -> bool {
    local.contains(&rank) && local.is_sorted_by(|a, b| a < b) && local.iter().all(|&member| member < ranks)
}

impl<'a> Exchange<'a> {
    pub fn new(manager: &'a mut dyn ProcessManager, job_id: u64) -> Self {
        let (rank, ranks) = (manager.rank(), manager.size());
        let local = (ranks > ONE_GROUP_RANKS).then(|| manager.local_ranks()).flatten();
        let group =
            local.filter(|local| can_be_group(local, rank, ranks)).unwrap_or_else(|| (0..ranks).collect());
        Self { rank, group, manager, job_id, keys: 0, watch: Watch::default() }
    }

    /// The key of the last value that was put or shared.
    pub fn last_key(&self) -> String {
        format!("amlink-{}-{}", self.job_id, self.keys)
    }

    fn next_key(&mut self) -> String {
        self.keys += 1;
        self.last_key()
    }

    /// Stores a value, which any rank can get after the next exchange. Returns its key.
    pub fn put<T: Serialize>(&mut self, value: Result<T, &Error>) -> Result<String> {
        let key = self.next_key();
        self.manager.put(&key, &encode(value)).map_err(launch_error).map(|()| key)
    }

    pub fn get<T: DeserializeOwned>(&mut self, rank: usize, key: &str) -> Result<T> {
        decode(&self.manager.get(rank, key).map_err(launch_error)?, rank, self.rank)
    }

    /// Collective. The value of each rank of the group, or the first rank's error.
    pub fn share<T: Serialize + DeserializeOwned>(&mut self, mine: Result<T, &Error>) -> Result<Vec<T>> {
        self.watch.check()?;
        let key = self.next_key();
        let parts = self
            .manager
            .all_gather(&key, &encode(mine), &self.group, &|| self.watch.are_all_alive(self.rank));
        let parts = self.watch.check().and(parts.map_err(launch_error))?;
        parts.iter().zip(&self.group).map(|(part, &rank)| decode(part, rank, self.rank)).collect()
    }

    /// Collective. Every rank's value, merged in the order of the ranks.
    pub fn reduce<T: Serialize + DeserializeOwned>(
        &mut self,
        mine: Result<T, &Error>,
        merge: impl Fn(T, T) -> T,
    ) -> Result<T> {
        let ranks = self.manager.size();
        if self.group.len() == ranks {
            return self.share(mine)?.into_iter().reduce(merge).ok_or_else(garbled);
        }
        let mut key = self.put(Ok(mine.map_err(Error::clone)?))?;
        let levels = (ranks - 1).ilog(RADIX) + 1;
        for level in 1..=levels {
            self.fence()?;
            let (width, below) = (RADIX.pow(level), std::mem::replace(&mut key, self.next_key()));
            let first = self.rank - self.rank % width;
            if self.rank == holder(first, level, ranks) {
                let parts = (first..ranks.min(first + width)).step_by(width / RADIX);
                let parts = parts
                    .map(|part| self.get(holder(part, level - 1, ranks), &below))
                    .collect::<Result<Vec<T>>>()?;
                let merged = parts.into_iter().reduce(&merge).ok_or_else(garbled)?;
                self.manager.put(&key, &encode(Ok(merged))).map_err(launch_error)?;
            }
        }
        self.fence()?;
        self.get(holder(0, levels, ranks), &key)
    }

    fn fence(&mut self) -> Result<()> {
        let fenced = self.manager.fence(&|| self.watch.are_all_alive(self.rank));
        self.watch.check().and(fenced.map_err(launch_error))
    }
}

#[cfg(test)]
mod tests {
    use amlink_collective::HostList;
    use amlink_launch::KeepWaiting;

    use super::*;

    #[test]
    fn a_value_with_any_bit_flipped_or_any_end_cut_off_is_refused() {
        let hosts = HostList::of_one(&[2, 3, 7]);
        let part = encode(Ok(&hosts));
        assert_eq!(decode::<HostList>(&part, 2, 0).unwrap(), hosts);
        for bit in 0..8 * part.len() {
            let mut flipped = part.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(decode::<HostList>(&flipped, 2, 0).is_err(), "bit {bit}");
            assert!(decode::<HostList>(&part[..bit / 8], 2, 0).is_err(), "{} bytes", bit / 8);
        }
    }

    /// The launcher of rank 5 of 100, which says that these ranks are on its host.
    struct Lists(&'static [usize]);

    impl ProcessManager for Lists {
        fn rank(&self) -> usize {
            5
        }

        fn size(&self) -> usize {
            100
        }

        fn local_ranks(&mut self) -> Option<Vec<usize>> {
            Some(self.0.into())
        }

        fn put(&mut self, _: &str, _: &[u8]) -> Result<(), amlink_launch::Error> {
            unreachable!("nothing is exchanged")
        }

        fn fence(&mut self, _: KeepWaiting<'_>) -> Result<(), amlink_launch::Error> {
            unreachable!("nothing is exchanged")
        }

        fn get(&mut self, _: usize, _: &str) -> Result<Vec<u8>, amlink_launch::Error> {
            unreachable!("nothing is exchanged")
        }
    }

    #[test]
    fn a_list_of_local_ranks_that_cannot_be_true_counts_as_none() {
        assert_eq!(Exchange::new(&mut Lists(&[4, 5, 99]), 0).group, [4, 5, 99]);
        for wrong in [&[][..], &[4, 6], &[4, 5, 5], &[5, 100]] {
            assert_eq!(Exchange::new(&mut Lists(wrong), 0).group, Vec::from_iter(0..100), "{wrong:?}");
        }
    }
}
