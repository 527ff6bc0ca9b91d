//! Which endpoints share memory.

use std::sync::Arc;

const ELSEWHERE: u16 = u16::MAX;
/// A job on one node needs wake-up descriptors only if it meets another job, so its endpoints share this many pairs.
const SHARED_WAKE_FDS: usize = 4;

/// The endpoints that share one node segment: a host's, or a single one if the job is told to use TCP alone.
#[derive(Clone, Debug)]
pub struct Node {
    /// Each endpoint's node. They are numbered in the order of their first endpoints.
    numbers: Arc<[u16]>,
    leaders: Arc<[usize]>,
    number: u16,
    /// Each endpoint's place among `members`, or `ELSEWHERE`.
    places: Box<[u16]>,
    members: Vec<usize>,
    memory_bytes: u64,
}

impl Node {
    /// The node of `endpoint`, in a job whose endpoints share memory where their `names` are equal. Its regions may take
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
        let mut places: Box<[u16]> = vec![ELSEWHERE; names.len()].into();
        members.iter().zip(0..).for_each(|(&member, place)| places[member] = place);
        Self {
            places,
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
        self.places.get(endpoint).is_some_and(|&place| place != ELSEWHERE)
    }

    /// A member's index in the node's shared memory. For any other endpoint, the result is out of every bound.
    #[inline(always)]
    pub fn place(&self, endpoint: usize) -> usize {
        self.places[endpoint].into()
    }

    /// Its endpoints, in order. The first is its leader.
    #[inline]
    pub fn members(&self) -> &[usize] {
        &self.members
    }

    /// The first endpoint of each node.
    pub fn leaders(&self) -> &[usize] {
        &self.leaders
    }

    /// This node's index in [`Self::leaders`].
    pub fn number(&self) -> usize {
        self.number.into()
    }

    /// The index in [`Self::leaders`] of any endpoint's node.
    pub fn number_of(&self, endpoint: usize) -> usize {
        self.numbers[endpoint].into()
    }

    /// The pairs of wake-up descriptors that its node segment has.
    pub(crate) fn wake_fds(&self) -> usize {
        self.members.len().min(if self.is_whole() { SHARED_WAKE_FDS } else { usize::MAX })
    }

    pub(crate) fn memory_bytes(&self) -> u64 {
        self.memory_bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_are_numbered_by_their_first_endpoints_in_any_placement() {
        let node = Node::new(&["b", "a", "b", "c", "a"], 4, 10);
        assert_eq!((node.leaders(), node.members(), node.number()), (&[0, 1, 3][..], &[1, 4][..], 1));
        assert_eq!([0, 1, 5].map(|endpoint| node.has(endpoint)), [false, true, false]);
        assert_eq!((node.memory_bytes(), node.wake_fds()), (20, 2));
    }
}
