//! Shared mappings of files.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};

use crate::os::limits::map_within_limits;

const PROTECTION: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const FLAGS: MapFlags = MapFlags::SHARED.union(MapFlags::NORESERVE);

pub struct Mapping {
    base: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to no thread, and hands out only a raw pointer.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps `len` bytes, which must be at least one. Pages cost memory only once touched.
    pub fn new(file: BorrowedFd<'_>, offset: u64, len: usize) -> io::Result<Self> {
        // SAFETY: the kernel picks the address, so nothing that exists is replaced.
        let map = || Ok(unsafe { mmap(std::ptr::null_mut(), len, PROTECTION, FLAGS, file, offset) }?);
        let base = map_within_limits(len, map)?;
        Ok(Self { base: NonNull::new(base.cast()).expect("the kernel maps nothing at zero"), len })
    }

    /// Maps `len` bytes from files that lie one after another. Each has `file_bytes`, which is a whole number of pages.
    pub fn of_files(files: &[OwnedFd], file_bytes: usize, len: usize) -> io::Result<Self> {
        assert_eq!(files.len(), len.div_ceil(file_bytes));
        let whole = Self::new(files[0].as_fd(), 0, len)?;
        for (file, offset) in files.iter().zip((0..len).step_by(file_bytes)).skip(1) {
            let bytes = file_bytes.min(len - offset);
            let (start, flags) = (whole.at(offset, bytes).as_ptr().cast(), FLAGS | MapFlags::FIXED);
            // SAFETY: it replaces part of our own mapping, to which nothing points yet.
            map_within_limits(bytes, || Ok(unsafe { mmap(start, bytes, PROTECTION, flags, file, 0) }?))?;
        }
        Ok(whole)
    }

    /// Keeps it out of core dumps, which would also give memory to every page of it.
    pub fn exclude_from_dumps(&self) {
        // SAFETY: this advice changes no byte. If the kernel refuses it, dumps are merely larger.
        let _ = unsafe { madvise(self.base.as_ptr().cast(), self.len, Advice::LinuxDontDump) };
    }

    /// The address of the byte at `offset`, followed by at least `len` mapped bytes.
    #[inline]
    pub fn at(&self, offset: usize, len: usize) -> NonNull<u8> {
        assert!(offset <= self.len && len <= self.len - offset, "outside the mapping");
        // SAFETY: just checked.
        unsafe { self.base.add(offset) }
    }

    #[inline(always)]
    pub fn base(&self) -> NonNull<u8> {
        self.base
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: whoever holds a pointer into the mapping also keeps the mapping alive.
        unsafe { munmap(self.base.as_ptr().cast(), self.len) }.expect("the range came from mmap");
    }
}
