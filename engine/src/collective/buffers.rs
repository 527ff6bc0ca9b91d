//! The three buffers that a schedule runs on.
//!
//! The network may be filling some ranges of them by RDMA, so a reference is made only to the range that a step names.

use amlink_collective::{BufferRange, Space};

use crate::buffer::Loan;

pub struct Buffers<'a> {
    pub input: &'a Loan<'static>,
    pub output: Loan<'a>,
    pub scratch: Loan<'a>,
    pub element_bytes: usize,
}

impl Buffers<'_> {
    /// The bytes of a range.
    #[inline(always)]
    pub fn read(&self, range: BufferRange) -> &[u8] {
        let loan = match range.space {
            Space::Input => self.input,
            Space::Output => &self.output,
            Space::Scratch => &self.scratch,
        };
        loan.bytes(range.at * self.element_bytes, range.len * self.element_bytes)
    }

    /// The bytes of a range that a step writes.
    #[inline(always)]
    pub fn write(&mut self, range: BufferRange) -> &mut [u8] {
        let loan = match range.space {
            Space::Input => unreachable!("no step writes the input"),
            Space::Output => &mut self.output,
            Space::Scratch => &mut self.scratch,
        };
        loan.bytes_mut(range.at * self.element_bytes, range.len * self.element_bytes)
    }

    /// Both ranges of a local step.
    #[inline(always)]
    pub fn pair(&mut self, from: BufferRange, into: BufferRange) -> (&[u8], &mut [u8]) {
        assert!(
            from.space != into.space || from.at + from.len <= into.at || into.at + into.len <= from.at,
            "the ranges are apart"
        );
        let source = std::ptr::from_ref(self.read(from));
        // SAFETY: the source lies in a loan that outlives this borrow. The three loans do not overlap, and neither do two ranges in one.
        (unsafe { &*source }, self.write(into))
    }
}
