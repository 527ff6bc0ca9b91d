//! Counts of a rank's traffic.

use std::cell::Cell;

/// What a rank has sent on all its lanes, since the job began or `Rank::reset_counts`.
///
/// Calls, replies and remote-memory accesses that go through handlers count as messages. Direct accesses do not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Messages sent.
    pub messages: u64,
    /// The bytes of their payloads.
    pub bytes: u64,
    /// The messages that found no room, and so waited or went into the overflow.
    pub stalls: u64,
}

/// One lane's counts. If the two that every send changes were neighbours, the compiler would make them one vector,
/// whose trip through memory takes longer than the send.
#[derive(Default)]
#[repr(C)]
pub struct LaneCounters {
    messages: Cell<u64>,
    stalls: Cell<u64>,
    bytes: Cell<u64>,
}

impl LaneCounters {
    #[inline(always)]
    pub fn sent(&self, bytes: usize) {
        self.messages.set(self.messages.get() + 1);
        self.bytes.set(self.bytes.get() + bytes as u64);
    }

    #[inline]
    pub fn messages(&self) -> u64 {
        self.messages.get()
    }

    /// The messages and their bytes.
    pub fn totals(&self) -> [u64; 2] {
        [self.messages.get(), self.bytes.get()]
    }

    pub fn stalled(&self) {
        self.stalls.set(self.stalls.get() + 1);
    }

    /// Adds this lane to `counts`, and starts again from zero if `reset` is set.
    pub fn report(&self, counts: &mut Counts, reset: bool) {
        let read = |cell: &Cell<u64>| if reset { cell.take() } else { cell.get() };
        counts.messages += read(&self.messages);
        counts.bytes += read(&self.bytes);
        counts.stalls += read(&self.stalls);
    }
}
