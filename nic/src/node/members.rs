//! Which endpoints share memory.

/// A job on one node needs wake-up descriptors only if it meets another job, so its endpoints share this many pairs.
const FEWEST_WAKE_FDS: usize = 4;
const MOST_WAKE_FDS: usize = 128;

/// The endpoints that share one node segment: a host's, or a single one if the job is told to use TCP alone.
#[derive(Clone, Debug)]
pub struct Node {
    members: Box<[usize]>,
    /// The first member, and how many follow it with no gap. Finding the place of those needs no search.
    first: usize,
    consecutive: usize,
    endpoints: usize,
    /// Its number among the job's nodes, and their count.
    pub(crate) number: [usize; 2],
    pub(crate) memory_bytes: u64,
    /// The pairs of wake-up descriptors that its node segment has.
    pub(crate) wake_fds: usize,
}

impl Node {
    /// The node of these `members`, which are in order, in a job of so many `endpoints`. `number` is its number among the job's
    /// nodes, and their count. Its regions may take `bytes_each` for each member.
    pub fn new(members: Vec<usize>, endpoints: usize, number: [usize; 2], bytes_each: u64) -> Self {
        let (first, count) = (members[0], members.len());
        let consecutive = members.iter().zip(first..).take_while(|&(&member, next)| member == next).count();
        let wake_fds = count.min(if count == endpoints { FEWEST_WAKE_FDS } else { MOST_WAKE_FDS });
        let (members, memory_bytes) = (members.into(), bytes_each * count as u64);
        Self { members, first, consecutive, endpoints, number, memory_bytes, wake_fds }
    }

    /// The same node for a process that is short of descriptors. Waking one of its members then wakes several.
    pub fn with_few_descriptors(self) -> Self {
        Self { wake_fds: self.wake_fds.min(FEWEST_WAKE_FDS), ..self }
    }

    /// The endpoints in the whole job.
    #[inline]
    pub fn endpoints(&self) -> usize {
        self.endpoints
    }

    /// Whether it is the whole job.
    #[inline]
    pub fn is_whole(&self) -> bool {
        self.members.len() == self.endpoints
    }

    /// An endpoint's index in the node's shared memory, if it is a member.
    #[inline(always)]
    pub fn find(&self, endpoint: usize) -> Option<usize> {
        match endpoint.wrapping_sub(self.first) {
            place if place < self.consecutive => Some(place),
            _ if self.consecutive == self.members.len() => None,
            _ => self.search(endpoint),
        }
    }

    #[inline(never)]
    fn search(&self, endpoint: usize) -> Option<usize> {
        self.members.binary_search(&endpoint).ok()
    }

    /// Whether `endpoint` exists and is on it.
    #[inline(always)]
    pub fn has(&self, endpoint: usize) -> bool {
        self.find(endpoint).is_some()
    }

    /// [`Self::find`] for an endpoint that must be a member.
    #[inline(always)]
    pub fn place(&self, endpoint: usize) -> usize {
        self.find(endpoint).expect("the endpoint is on this node")
    }

    /// Its endpoints, in order. The first is its leader.
    #[inline]
    pub fn members(&self) -> &[usize] {
        &self.members
    }
}
