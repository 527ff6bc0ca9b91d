//! A region's parts as ranges of the node's file.

use std::io;
use std::ops::Range;

use rustix::fs::{SeekFrom, seek};
use rustix::mm::{MapFlags, ProtFlags, mmap};

use super::Region;

impl Region {
    fn file_offset(&self, owner: usize) -> u64 {
        assert!(self.owners().contains(&owner), "it has no such part");
        self.backing.1.extent().offset + ((owner - self.first) * self.stride) as u64
    }

    /// Maps some whole pages of an owner's part a second time, so that the first of them is at `address`.
    ///
    /// # Safety
    /// That replaces whatever was mapped there. The new mapping must not be used once the region's last clone has been dropped.
    pub unsafe fn map_again(&self, owner: usize, pages: Range<usize>, address: *mut u8) -> io::Result<()> {
        assert!(pages.end <= self.stride, "the pages lie outside the part");
        let (file, offset) =
            (self.backing.1.shm.regions_file(), self.file_offset(owner) + pages.start as u64);
        let (protection, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: the caller's promise.
        Ok(unsafe { mmap(address.cast(), pages.len(), protection, flags, file, offset) }.map(drop)?)
    }

    /// The ranges of an owner's part that have been touched. All the rest holds zeros, and would get memory if it were read.
    pub fn touched(&self, owner: usize) -> impl Iterator<Item = Range<usize>> {
        let (file, first) = (self.backing.1.shm.regions_file(), self.file_offset(owner));
        let (end, mut at) = (first + self.stride as u64, first);
        std::iter::from_fn(move || {
            // Seeking fails when no data follows.
            let start = seek(file, SeekFrom::Data(at)).ok().filter(|&start| start < end)?;
            at = seek(file, SeekFrom::Hole(start)).unwrap_or(end).min(end);
            Some((start - first) as usize..(at - first) as usize)
        })
    }
}
