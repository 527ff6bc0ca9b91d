//! Fence and quiet.
//!
//! Accesses to one PE that go by messages keep their order in the rank's lane, and the engine lets no write by RDMA overtake them. So a
//! fence has only to order direct accesses: its release pairs with the acquire that ends a wait or an atomic fetch, on Arm as on x86.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Release;

use amlink_am::Result;
use amlink_engine::progress::call::Call as Reply;

use super::{Pe, this};
use crate::call::Call;
use crate::lock;

/// With more replies on their way than this, or more bytes to copy, starting another waits for the oldest.
const MOST_REPLIES: usize = 4096;
const MOST_BYTES: usize = 4 << 20;

/// The non-blocking gets and atomics that are under way, each with the bytes that its reply is for.
#[derive(Default)]
pub struct Pending {
    replies: VecDeque<(Reply<'static>, &'static mut [u8])>,
    bytes: usize,
}

/// Waits for a reply, and copies its start.
#[inline(always)]
pub fn collect(reply: Reply<'_>, into: &mut [u8]) -> Result<()> {
    reply.wait_with(|bytes| {
        amlink_nic::copy_short(into, &bytes[..into.len()]);
        Ok(())
    })
}

impl Pending {
    /// Waits for the oldest replies, until at most so many are left, with at most so many bytes.
    #[inline(never)]
    fn collect(&mut self, replies: usize, bytes: usize) -> Result<()> {
        while self.replies.len() > replies || self.bytes > bytes {
            let (reply, into) = self.replies.pop_front().expect("some are left");
            self.bytes -= into.len();
            collect(reply, into)?;
        }
        Ok(())
    }
}

impl Pe {
    /// Leaves a reply for the next quiet. By the specification, the program does not touch `into` until then.
    #[inline]
    pub(super) fn defer(&self, reply: Reply<'static>, into: &'static mut [u8]) -> Result<()> {
        let pending = &mut *self.pending.borrow_mut();
        if pending.replies.len() >= MOST_REPLIES || pending.bytes >= MOST_BYTES {
            pending.collect(MOST_REPLIES / 2, MOST_BYTES / 2)?;
        }
        pending.bytes += into.len();
        pending.replies.push_back((reply, into));
        Ok(())
    }

    /// Waits for every reply that has been left so.
    #[inline(always)]
    pub(super) fn collect_all(&self) -> Result<()> {
        let pending = &mut *self.pending.borrow_mut();
        if pending.replies.is_empty() { Ok(()) } else { pending.collect(0, 0) }
    }

    #[inline(always)]
    pub(super) fn quiet(&self) -> Result<()> {
        let _kept = lock::enter().kept();
        self.rma.complete()?;
        self.collect_all()
    }
}

pub extern "C" fn fence(call: Call) {
    call.run(|| this().map(|_| std::sync::atomic::fence(Release)))
}

pub extern "C" fn quiet(call: Call) {
    call.run(|| this()?.quiet())
}
