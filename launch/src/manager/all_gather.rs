//! A key-value store made from an all-gather that the program supplies, such as `MPI_Allgather`.

use super::ProcessManager;
use crate::{Error, KeepWaiting};
use std::collections::HashMap;

/// The most that a rank publishes between two fences. A longer length is a fault of the all-gather.
const MAX_PART_BYTES: u64 = 64 << 10;

type Entries = HashMap<String, Vec<u8>>;

/// Each fence gives every rank all that was put. `F(mine, all)` fills `all` with every rank's `mine`, which are equally long.
pub struct CallersAllGather<F> {
    rank: usize,
    all_gather: F,
    unpublished: Entries,
    /// Each rank's.
    published: Vec<Entries>,
}

/// The error for an all-gather whose result makes no sense.
pub fn garbled() -> Error {
    Error::Protocol("the all-gather did not return every rank's bytes in rank order".into())
}

impl<F: FnMut(&[u8], &mut [u8]) -> Result<(), String>> CallersAllGather<F> {
    /// For `rank` of `size`.
    pub fn new(rank: usize, size: usize, all_gather: F) -> Self {
        Self { rank, all_gather, unpublished: Entries::new(), published: vec![Entries::new(); size] }
    }

    fn gather(&mut self, mine: &[u8]) -> Result<Vec<u8>, Error> {
        let mut all = vec![0; mine.len() * self.size()];
        let failed = |error| Error::Protocol(format!("the program's all-gather failed: {error}"));
        (self.all_gather)(mine, &mut all).map(|()| all).map_err(failed)
    }
}

impl<F: FnMut(&[u8], &mut [u8]) -> Result<(), String>> ProcessManager for CallersAllGather<F> {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.published.len()
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<(), Error> {
        self.unpublished.insert(key.into(), value.into());
        Ok(())
    }

    fn fence(&mut self, _: KeepWaiting<'_>) -> Result<(), Error> {
        let mut mine =
            postcard::to_allocvec(&std::mem::take(&mut self.unpublished)).expect("plain data can be encoded");
        let lens = self.gather(&(mine.len() as u64).to_ne_bytes())?;
        let lens = Vec::from_iter(lens.as_chunks().0.iter().map(|&len| u64::from_ne_bytes(len)));
        let is_sound =
            lens[self.rank] == mine.len() as u64 && lens.iter().all(|len| (1..=MAX_PART_BYTES).contains(len));
        mine.resize(*lens.iter().max().filter(|_| is_sound).ok_or_else(garbled)? as usize, 0);
        let all = self.gather(&mine)?;
        for (known, part) in self.published.iter_mut().zip(all.chunks(mine.len())) {
            known.extend(postcard::from_bytes::<Entries>(part).map_err(|_| garbled())?);
        }
        Ok(())
    }

    fn get(&mut self, rank: usize, key: &str) -> Result<Vec<u8>, Error> {
        self.published[rank].get(key).cloned().ok_or_else(garbled)
    }

    /// A get costs nothing here.
    fn all_gather(
        &mut self,
        key: &str,
        mine: &[u8],
        group: &[usize],
        keep_waiting: KeepWaiting<'_>,
    ) -> Result<Vec<Vec<u8>>, Error> {
        self.put(key, mine)?;
        self.fence(keep_waiting)?;
        group.iter().map(|&rank| self.get(rank, key)).collect()
    }
}
