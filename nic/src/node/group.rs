//! Handing out collective flags to groups of a node's endpoints.
//!
//! Each member takes one of its own channels for the group, and tells the others which. A channel counts the members that may
//! still read it. Each lets go with release, and the owner finds the count at zero with acquire, so every read for one group
//! comes before the first write for the next, on Arm as on x86.

use std::sync::Arc;
use std::sync::atomic::Ordering::*;

use super::flags::{Flags, Subtotal};
use super::layout::{CHANNELS, JOB_CHANNELS};
use super::segment::NodeSegment;

/// An endpoint, and the number of one of its channels.
pub type Channel = (usize, usize);

/// One member's view of the flags of a group. Dropping it lets go of them.
pub struct FlagGroup {
    shm: Arc<NodeSegment>,
    channels: Vec<Channel>,
    /// Where each member's flags are among the node's.
    indexes: Vec<usize>,
}

impl NodeSegment {
    /// Takes a channel of the caller's own `endpoint` for a group of `members`, unless all are in use.
    pub fn take_channel(&self, endpoint: usize, members: usize) -> Option<usize> {
        let readers = &self.state(endpoint).channel_readers;
        let channel = (JOB_CHANNELS..CHANNELS).find(|&channel| readers[channel].load(Acquire) == 0)?;
        self.all_flags()[self.flags_index((endpoint, channel))].reset();
        self.subtotals()[self.flags_index((endpoint, channel))].reset();
        readers[channel].store(members as u32, Relaxed);
        Some(channel)
    }

    fn flags_index(&self, (endpoint, channel): Channel) -> usize {
        assert!(channel < CHANNELS);
        channel * self.node.members().len() + self.node.place(endpoint)
    }

    #[inline]
    fn all_flags(&self) -> &[Flags] {
        self.array(self.offsets.flags, CHANNELS * self.node.members().len())
    }

    fn subtotals(&self) -> &[Subtotal] {
        self.array(self.offsets.subtotals, CHANNELS * self.node.members().len())
    }
}

impl FlagGroup {
    /// Each channel must be one of the job's, or have been taken for this group.
    pub fn new(shm: &Arc<NodeSegment>, channels: Vec<Channel>) -> Self {
        let indexes = channels.iter().map(|&channel| shm.flags_index(channel)).collect();
        Self { shm: shm.clone(), channels, indexes }
    }

    /// The members' channels, in their order.
    #[inline]
    pub fn channels(&self) -> &[Channel] {
        &self.channels
    }

    /// The flags of the member at this place in that order.
    #[inline]
    pub fn flags(&self, member: usize) -> &Flags {
        &self.shm.all_flags()[self.indexes[member]]
    }

    /// That member's second set of flags.
    pub fn subtotal(&self, member: usize) -> &Subtotal {
        &self.shm.subtotals()[self.indexes[member]]
    }
}

impl Drop for FlagGroup {
    fn drop(&mut self) {
        for &(endpoint, channel) in self.channels.iter().filter(|&&(_, channel)| channel >= JOB_CHANNELS) {
            self.shm.state(endpoint).channel_readers[channel].fetch_sub(1, Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Geometry, Node};

    #[test]
    fn a_channel_is_handed_out_again_and_empty_only_once_every_member_has_let_go() {
        let shm =
            NodeSegment::create(Geometry { endpoints: 1, ring_bytes: 256 }, Node::new(vec![0], 1, [0, 1], 0))
                .unwrap();
        let taken = Vec::from_iter(std::iter::from_fn(|| shm.take_channel(0, 2)));
        assert_eq!(taken, Vec::from_iter(JOB_CHANNELS..CHANNELS));
        let [first, second] = [(); 2].map(|()| FlagGroup::new(&shm, vec![(0, 9)]));
        first.flags(0).post(1, 5, &[]);
        drop(first);
        assert_eq!((shm.take_channel(0, 1), second.flags(0).signature(1)), (None, Some(5)));
        drop(second);
        assert_eq!(shm.take_channel(0, 1), Some(9));
        assert_eq!(FlagGroup::new(&shm, vec![(0, 9)]).flags(0).signature(1), None);
    }
}
