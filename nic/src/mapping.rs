//! A shared mapping of part of a file.

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;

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
        let (protection, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::NORESERVE);
        // SAFETY: the kernel picks the address, so nothing that exists is replaced.
        let base = unsafe { mmap(std::ptr::null_mut(), len, protection, flags, file, offset) }?;
        Ok(Self { base: NonNull::new(base.cast()).expect("the kernel maps nothing at zero"), len })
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
