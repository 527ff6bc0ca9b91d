//! A lane that the program writes. It waits when there is no room, and keeps the rank's own queues moving.

use std::cell::Cell;

use amlink_nic::{Outbound, Status};

use super::demand::{Blocked, Demand};
use super::wait::{Role, Wait};
use crate::outbox::counts::LaneCounters;
use crate::outbox::fragments::{Advance, Fragments};
use crate::progress::shared::SharedState;
use crate::record::{Payload, Tag};
use crate::{Error, ErrorKind, Result};

/// Copying this much takes many times as long as a wake-up.
const LONG_TRANSFER_BYTES: usize = 256 << 10;

/// A program that only sends drains its own queues at least this often. A step takes time for each ring that it polls, so a lane with
/// more than a few rings sends this much for each in between.
const SENDS_PER_POLL: usize = 256;
const FEW_RINGS: usize = 8;

/// Refuses a message that is too long to be sent with no wait.
pub(super) fn check_short(len: usize, limit: usize) -> Result<()> {
    let refuse =
        || format!("`try_send` takes at most {limit} bytes with these rings, and the message has {len}");
    if len > limit { Err(Error::new(ErrorKind::Limit, refuse())) } else { Ok(()) }
}

pub struct Lane {
    out: Outbound,
    pub counters: LaneCounters,
    pub(super) demand: Demand,
    pub(super) role: Role,
    /// The count of messages when a send last polled.
    polled_at: Cell<u64>,
}

impl Lane {
    pub fn new(out: Outbound, role: Role) -> Self {
        Self {
            out,
            counters: LaneCounters::default(),
            demand: Demand::default(),
            role,
            polled_at: Cell::new(0),
        }
    }

    #[inline(always)]
    pub fn status(&self) -> &Status {
        self.out.status()
    }

    pub fn outbound(&self) -> &Outbound {
        &self.out
    }

    pub fn position(&self) -> u64 {
        self.out.position()
    }

    pub fn has_unread(&self, to: usize) -> bool {
        self.out.has_unread(to)
    }

    pub fn max_inline_bytes(&self) -> usize {
        self.out.max_inline_bytes()
    }

    /// Queues a record if the job is healthy and the room already known allows. This is the whole fast path.
    #[inline(always)]
    pub fn push(&self, to: usize, tag: Tag, payload: Payload<'_>) -> bool {
        let pushed = !self.status().has_failed() && self.out.push(to, tag.0, payload.head, payload.body);
        if pushed {
            self.counters.sent(payload.len());
        }
        pushed
    }

    /// Queues a short record for a rank that exists, if there is room now.
    pub fn push_if_room(&self, to: usize, tag: Tag, payload: Payload<'_>) -> bool {
        let sent = !self.status().has_failed() && self.out.send(to, tag.0, payload.head, payload.body);
        if sent {
            self.counters.sent(payload.len());
        }
        sent
    }

    /// Sends a record of any length.
    #[track_caller]
    pub fn send(&self, shared: &SharedState, to: usize, tag: Tag, payload: Payload<'_>) -> Result<()> {
        shared.job.check_send(to, payload.len())?;
        if payload.len() > self.max_inline_bytes() {
            return self.send_fragments(shared, to, Fragments::of_record(tag, payload.len()), payload);
        }
        if self.push_if_room(to, tag, payload) {
            // With a ring, a send comes this way once for each quarter of it.
            let (rings, sent) = (self.out.open_rings(), self.counters.messages());
            if (rings <= FEW_RINGS && self.out.has_ring(to))
                || sent.wrapping_sub(self.polled_at.get()) >= (SENDS_PER_POLL * rings.max(1)) as u64
            {
                self.polled_at.set(sent);
                shared.poll(self);
            }
            return Ok(());
        }
        self.counters.stalled();
        shared.wait(self, self.room_at(to), |_| Ok(self.push_if_room(to, tag, payload).then_some(())))
    }

    /// Sends `data` in pieces to a rank that exists.
    #[track_caller]
    pub fn send_fragments(
        &self,
        shared: &SharedState,
        to: usize,
        mut fragments: Fragments,
        data: Payload<'_>,
    ) -> Result<()> {
        self.counters.sent(data.len());
        let (mut stalled, mut is_long) = (false, data.len() >= LONG_TRANSFER_BYTES);
        let mut advance = || {
            let advance = (!self.status().has_failed()).then(|| fragments.advance(&self.out, to, &data));
            advance.filter(|advance| *advance != Advance::Blocked)
        };
        loop {
            let reached = match advance() {
                Some(reached) => reached,
                None => {
                    if !std::mem::replace(&mut stalled, true) {
                        self.counters.stalled();
                    }
                    shared.wait(self, self.room_at(to), |_| Ok(advance()))?
                }
            };
            if std::mem::take(&mut is_long) {
                self.demand.anticipate(&Blocked {
                    shared,
                    lane: self,
                    engine: None,
                    wait: &self.room_at(to),
                });
            }
            shared.poll(self);
            if reached == Advance::Finished {
                return Ok(());
            }
        }
    }

    #[track_caller]
    fn room_at(&self, to: usize) -> Wait {
        Wait { role: self.role, ..Wait::for_room(Some(to)) }
    }
}
