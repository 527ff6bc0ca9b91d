//! Collectives on any serde type. Each sends lengths first, and then bytes.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Team;
use crate::Result;
use crate::handlers::message::{decode, encode};

/// # Collectives on serde types
///
/// Values are encoded as [`Serde`](crate::Serde) does. One that cannot be encoded ends the job, because the other
/// members are waiting for it.
impl Team<'_> {
    fn encoded(&self, value: &impl Serialize) -> Result<Vec<u8>> {
        encode(value).map_err(|error| self.0.worker.shared.job.fail_with(&error))
    }

    /// Replaces every member's `value` with the root's.
    #[track_caller]
    pub fn broadcast_value<T: Serialize + DeserializeOwned>(&self, root: usize, value: &mut T) -> Result<()> {
        let mut bytes = if self.id() == root { self.encoded(value)? } else { Vec::new() };
        let mut len = [bytes.len()];
        self.broadcast(root, &mut len)?;
        bytes.resize(len[0], 0);
        self.broadcast(root, &mut bytes)?;
        if self.id() != root {
            *value = decode(&bytes)?;
        }
        Ok(())
    }

    /// Gives the root every member's value, in order. The others get an empty list.
    #[track_caller]
    pub fn gather_values<T: Serialize + DeserializeOwned>(&self, root: usize, value: &T) -> Result<Vec<T>> {
        let (own, mut lens) =
            (self.encoded(value)?, vec![0; if self.id() == root { self.ranks() } else { 0 }]);
        self.gather(root, &[own.len()], &mut lens)?;
        let mut all = vec![0; lens.iter().sum()];
        self.gatherv(root, &own, &mut all, &lens)?;
        let mut rest = &all[..];
        lens.iter().map(|&len| decode(rest.split_off(..len).expect("the lengths add up"))).collect()
    }

    /// Gives the root all members' values, combined in order. The root holds them all at once, and calls `combine`.
    #[track_caller]
    pub fn reduce_values<T: Serialize + DeserializeOwned>(
        &self,
        root: usize,
        value: &T,
        combine: impl FnMut(T, T) -> T,
    ) -> Result<Option<T>> {
        Ok(self.gather_values(root, value)?.into_iter().reduce(combine))
    }
}
