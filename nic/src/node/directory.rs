//! The directory of regions that one endpoint allocates alone, from which the others map them on first use.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::*;

use crate::node::layout::Entry;
use crate::{Allocation, DIRECTORY_ENTRIES, NodeSegment, Region};

/// The numbers are dealt out into this many series, and each node starts with the series of its own number.
pub fn series_count(nodes: usize) -> usize {
    nodes.next_power_of_two().min(256)
}

impl NodeSegment {
    fn directory(&self) -> &[Entry] {
        self.array(self.offsets.directory, DIRECTORY_ENTRIES)
    }

    /// Lists committed memory as `owner`'s region of `len` elements, until the end of the job. Returns its number, unless the
    /// directory is full. Nodes begin with different numbers, so that a number which is used with a wrong rank seldom names anything.
    pub fn list(&self, memory: Allocation, owner: usize, len: usize, element_bytes: usize) -> Option<usize> {
        let listed = self.header().listed.fetch_add(1, Relaxed) as usize;
        let [node, nodes] = self.node.number;
        let step = series_count(nodes);
        let (series, index) =
            (node + listed / (DIRECTORY_ENTRIES / step), listed % (DIRECTORY_ENTRIES / step));
        let number = (listed < DIRECTORY_ENTRIES).then_some(index * step + series % step)?;
        let entry = self.directory().get(number)?;
        let extent: [u64; 4] = bytemuck::cast(memory.keep());
        entry.extent.iter().zip(extent).for_each(|(word, value)| word.store(value, Relaxed));
        entry.owner.store(self.node.place(owner) as u64, Relaxed);
        entry.len.store(len as u64, Relaxed);
        entry.element_bytes.store(element_bytes as u64, Release);
        Some(number)
    }

    /// Maps a listed region, if there is one with this number.
    pub fn listed(self: &Arc<Self>, number: usize) -> Option<io::Result<Region>> {
        let entry = self.directory().get(number)?;
        let element_bytes = Some(entry.element_bytes.load(Acquire) as usize).filter(|&bytes| bytes > 0)?;
        let extent = bytemuck::cast(entry.extent.each_ref().map(|word| word.load(Relaxed)));
        let [owner, len] = [&entry.owner, &entry.len].map(|word| word.load(Relaxed) as usize);
        Some(self.hold(extent).and_then(|memory| Region::map(memory, owner..owner + 1, len, element_bytes)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Geometry, Node};

    #[test]
    fn a_full_directory_refuses_a_region_and_frees_its_memory() {
        let node = Node::new(vec![0], 1, [0, 1], 2 << 20);
        let shm = NodeSegment::create(Geometry { endpoints: 1, ring_bytes: 256 }, node).unwrap();
        shm.header().listed.store(DIRECTORY_ENTRIES as u64 - 1, Relaxed);
        let list = |len| shm.list(shm.reserve(1, 1 << 20).unwrap(), 0, len, 8);
        assert_eq!([list(5), list(6), list(7)], [Some(DIRECTORY_ENTRIES - 1), None, None]);
        assert_eq!(shm.listed(DIRECTORY_ENTRIES - 1).unwrap().unwrap().part_len(), 5);
    }
}
