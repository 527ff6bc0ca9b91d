//! Which endpoints share memory.

use crate::fabric::Fabric;
use crate::liveness::Liveness;
use std::sync::Arc;
use std::sync::atomic::Ordering::*;

/// The endpoints that share one fabric: a host's, or a single one if the job is told to use TCP alone.
#[derive(Clone, Debug)]
pub struct Island {
    /// Each endpoint's island. They are numbered in the order of their first endpoints.
    numbers: Arc<[u16]>,
    leaders: Arc<[usize]>,
    number: u16,
    members: Vec<usize>,
    memory_bytes: u64,
}

impl Island {
    /// The island of `endpoint`, in a job whose endpoints share memory where their `names` are equal. Its regions may take
    /// `bytes_each` for each member.
    pub fn new<T: PartialEq>(names: &[T], endpoint: usize, bytes_each: u64) -> Self {
        let mut leaders = Vec::<usize>::new();
        let mut number_of = |one: usize| {
            let known = leaders.iter().rposition(|&leader| names[leader] == names[one]);
            leaders.extend(known.is_none().then_some(one));
            known.unwrap_or(leaders.len() - 1) as u16
        };
        let numbers: Arc<[u16]> = (0..names.len()).map(&mut number_of).collect();
        let number = numbers[endpoint];
        let members: Vec<usize> = (0..names.len()).filter(|&other| numbers[other] == number).collect();
        Self {
            numbers,
            leaders: leaders.into(),
            number,
            memory_bytes: bytes_each * members.len() as u64,
            members,
        }
    }

    /// The endpoints in the whole job.
    pub fn endpoints(&self) -> usize {
        self.numbers.len()
    }

    /// Whether it is the whole job.
    #[inline]
    pub fn is_whole(&self) -> bool {
        self.leaders.len() == 1
    }

    /// Whether `endpoint` exists and is on it.
    #[inline]
    pub fn has(&self, endpoint: usize) -> bool {
        self.numbers.get(endpoint) == Some(&self.number)
    }

    /// Its endpoints, in order. The first is its leader.
    #[inline]
    pub fn members(&self) -> &[usize] {
        &self.members
    }

    /// The first endpoint of each island.
    pub fn leaders(&self) -> &[usize] {
        &self.leaders
    }

    /// Its place in [`Self::leaders`].
    pub fn number(&self) -> usize {
        self.number.into()
    }

    /// The same for the island of any endpoint.
    pub fn number_of(&self, endpoint: usize) -> usize {
        self.numbers[endpoint].into()
    }

    /// The wake-up descriptors that its fabric has.
    pub(crate) fn knockers(&self) -> usize {
        if self.is_whole() { 0 } else { 2 * self.members.len() }
    }

    pub(crate) fn memory_bytes(&self) -> u64 {
        self.memory_bytes
    }
}

impl Fabric {
    /// Says which process an endpoint is. The creator does this, so that one that dies before it has joined is missed too.
    pub fn expect(&self, endpoint: usize, process: u32) {
        self.station(endpoint).process.store(process, SeqCst);
    }

    /// Says that an endpoint is leaving, so that the end of its process is no news.
    pub fn leave(&self, endpoint: usize) {
        self.station(endpoint).process.store(0, SeqCst);
    }

    /// An endpoint, among those that `watcher` watches, whose process has ended without [`Self::leave`].
    pub fn find_dead(&self, watcher: usize, liveness: &Liveness) -> Option<usize> {
        liveness.find_dead(self.island.members(), watcher, |member| self.station(member).process.load(SeqCst))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn islands_are_numbered_by_their_first_endpoints_in_any_placement() {
        let island = Island::new(&["b", "a", "b", "c", "a"], 4, 10);
        assert_eq!((island.leaders(), island.members(), island.number()), (&[0, 1, 3][..], &[1, 4][..], 1));
        assert_eq!([0, 1, 5].map(|endpoint| island.has(endpoint)), [false, true, false]);
        assert_eq!((island.memory_bytes(), island.knockers()), (20, 4));
    }
}
