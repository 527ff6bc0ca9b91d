//! A fence that one thread makes on behalf of all of its process's, which then need only a compiler's fence (membarrier(2)).

use std::sync::LazyLock;

use rustix::thread::{MembarrierCommand, membarrier};

/// Whether the kernel allows `fence_all_threads`. The first call takes milliseconds if the process has other threads, so make it
/// before starting any.
pub fn register_membarrier() -> bool {
    static IS_REGISTERED: LazyLock<bool> =
        LazyLock::new(|| membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok());
    *IS_REGISTERED
}

/// Returns once every thread of the process has passed a full fence, or false if the kernel refuses.
pub(crate) fn fence_all_threads() -> bool {
    membarrier(MembarrierCommand::PrivateExpedited).is_ok()
}
