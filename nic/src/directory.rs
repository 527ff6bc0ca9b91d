//! The directory of regions that one endpoint allocates alone, from which the others map them on first use.

use crate::fabric::Fabric;
use crate::layout::{DIRECTORY_ENTRIES, Entry};
use crate::region::{Extent, Region};
use std::io;
use std::sync::atomic::Ordering::*;

impl Fabric {
    fn directory(&self) -> &[Entry] {
        self.array(self.offsets.directory, DIRECTORY_ENTRIES)
    }

    /// Lists a committed extent as `owner`'s region of `len` elements. Returns its number, unless the directory is full.
    /// Islands take the numbers in turn, so each is unique in the job.
    pub fn list(&self, extent: Extent, owner: usize, len: usize, element_bytes: usize) -> Option<usize> {
        let (islands, listed) =
            (self.island.leaders().len(), self.header().listed.fetch_add(1, Relaxed) as usize);
        let number = listed * islands + self.island.number();
        let Entry { shape, element_bytes: last } = self.directory().get(number)?;
        let [offset, bytes]: [u64; 2] = bytemuck::cast(extent);
        shape
            .iter()
            .zip([offset, bytes, owner as u64, len as u64])
            .for_each(|(word, value)| word.store(value, Relaxed));
        last.store(element_bytes as u64, Release);
        Some(number)
    }

    /// Maps a listed region, if there is one with this number.
    pub fn listed(&self, number: usize) -> Option<io::Result<Region>> {
        let entry = self.directory().get(number)?;
        let element_bytes = Some(entry.element_bytes.load(Acquire) as usize).filter(|&bytes| bytes > 0)?;
        let [offset, bytes, owner, len] = entry.shape.each_ref().map(|word| word.load(Relaxed));
        let owner = owner as usize;
        Some(Region::map(
            self,
            bytemuck::cast([offset, bytes]),
            owner..owner + 1,
            len as usize,
            element_bytes,
        ))
    }
}
