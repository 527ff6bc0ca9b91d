//! The records from one sender on one lane: in a ring, in a shared queue, or as a network has brought them.

use super::consumer::{RingConsumer, take_pooled};
use super::inbox::Inbox;
use super::shared::SharedConsumer;
use crate::node::layout::Lane;
use crate::ring::{self, LONG, Taken};

/// After this many like records in a row, the next are likely to be a run too.
const RUN_RECORDS: u32 = 16;

/// The records from one sender on one lane. That of a shared queue has a new sender whenever `peek` finds that sender's records.
pub struct ReceiveQueue {
    source: Source,
    /// What `peek` last found; at first, a value that no header has.
    header: u64,
    taken: [u64; 2],
    sender: usize,
    lane: Lane,
}

pub(crate) enum Source {
    Ring(RingConsumer),
    /// An inbox, and the shared queue that fills it unless a network does.
    Inbox(Inbox, Option<Box<SharedConsumer>>),
}

impl ReceiveQueue {
    pub(crate) fn new(sender: usize, lane: Lane, source: Source) -> Self {
        Self { source, header: u64::MAX, taken: [0; 2], sender, lane }
    }

    pub(crate) fn inbox(&mut self) -> &mut Inbox {
        let Source::Inbox(inbox, _) = &mut self.source else { unreachable!("a ring has no inbox") };
        inbox
    }

    pub(crate) fn shared(&mut self) -> (&Inbox, &mut SharedConsumer) {
        let Source::Inbox(inbox, Some(shared)) = &mut self.source else {
            unreachable!("it is a shared queue")
        };
        (inbox, shared)
    }

    /// The endpoint that sends here.
    #[inline]
    pub fn sender(&self) -> usize {
        self.sender
    }

    /// The lane that it belongs to.
    #[inline]
    pub fn lane(&self) -> Lane {
        self.lane
    }

    /// The bytes ever consumed, wrapping.
    #[inline]
    pub fn position(&self) -> u64 {
        match &self.source {
            Source::Ring(consumer) => consumer.reader.position(),
            Source::Inbox(inbox, _) => inbox.position(),
        }
    }

    /// The tag of the next record, if it has arrived.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u64> {
        self.header = match &mut self.source {
            Source::Ring(consumer) => consumer.reader.peek(),
            Source::Inbox(inbox, shared) => inbox.peek().or_else(|| {
                self.sender = shared.as_mut()?.refill(inbox)?;
                inbox.peek()
            }),
        }?;
        Some(ring::tag_of(self.header))
    }

    pub(crate) fn prefetch(&self) {
        if let Source::Ring(consumer) = &self.source {
            consumer.prefetch();
        }
    }

    /// The records taken so far, and their bytes with headers and padding.
    pub fn taken(&self) -> [u64; 2] {
        self.taken
    }

    /// Whether the record that `peek` found was too long for a ring. If so, only `take` can read it.
    #[inline]
    pub fn is_long(&self) -> bool {
        self.header & LONG != 0
    }

    /// Consumes the record that `peek` found, and those right behind it with the same tag and length, for as
    /// long as `visit` returns true, up to a bound. Returns how many.
    #[inline(always)]
    pub fn take_run(&mut self, visit: impl FnMut(&[u8]) -> bool) -> usize {
        let count = match &mut self.source {
            Source::Ring(consumer) => consumer.reader.consume(self.header, visit),
            Source::Inbox(inbox, _) => inbox.take_run(self.header, visit),
        };
        self.taken = [
            self.taken[0] + count as u64,
            self.taken[1] + (count * ring::footprint(ring::len_of(self.header))) as u64,
        ];
        count
    }

    /// Consumes short records of any tag and length for as long as `visit` says, up to a bound, or until they look like a run.
    /// It gets each one's tag and payload. Returns how many.
    #[inline(always)]
    pub fn take_each(&mut self, mut visit: impl FnMut(u64, &[u8]) -> Taken) -> u64 {
        let (mut count, mut bytes, mut last, mut alike) = (0, 0, 0, 0);
        let counted = std::convert::identity(
            #[inline(always)]
            |header: u64, payload: &[u8]| {
                // This takes no branch, which could not be predicted.
                (alike, last) = ((alike + 1) * u32::from(header == last), header);
                let taken =
                    if alike < RUN_RECORDS { visit(ring::tag_of(header), payload) } else { Taken::No };
                if taken != Taken::No {
                    (count, bytes) = (count + 1, bytes + ring::footprint(payload.len()) as u64);
                }
                taken
            },
        );
        match &mut self.source {
            Source::Ring(consumer) => consumer.reader.consume_each(counted),
            Source::Inbox(inbox, _) => inbox.take_each(counted),
        }
        self.taken = [self.taken[0] + count, self.taken[1] + bytes];
        count
    }

    /// Consumes the record that `peek` found. Its payload is aligned to a word.
    #[inline]
    pub fn take(&mut self, mut visit: impl FnMut(&[u8])) {
        let mut visit = |payload: &[u8]| {
            self.taken = [self.taken[0] + 1, self.taken[1] + ring::footprint(payload.len()) as u64];
            visit(payload);
        };
        match &mut self.source {
            Source::Ring(consumer) => consumer.take(self.header, visit),
            Source::Inbox(inbox, Some(shared)) if self.header & LONG != 0 => {
                take_pooled(&shared.shm, self.sender, self.lane, inbox.take(), visit)
            }
            Source::Inbox(inbox, _) => visit(inbox.take()),
        }
    }

    /// Gives consumed room back to the sender, in batches. Call it after consuming, and after a `peek` that
    /// moved [`Self::position`]. It returns false if the sender writes here itself, and was not waiting for room.
    #[inline]
    pub fn return_credit(&mut self) -> bool {
        match &mut self.source {
            Source::Ring(consumer) => consumer.return_credit(),
            Source::Inbox(_, shared) => {
                shared.iter_mut().for_each(|shared| shared.return_credit());
                true
            }
        }
    }
}
