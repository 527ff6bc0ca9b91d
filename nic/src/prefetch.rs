//! Cache hints: the only code in this crate that depends on the architecture.

/// Asks for the line at `address` in a state that can be written. The address need not be valid.
#[inline(always)]
pub fn for_writing(address: *const u8) {
    // SAFETY: a prefetch changes no memory and never faults. x86-64 processors without it treat it as a no-op.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
}
