//! The locks and epochs of windows, where they go by messages.

use std::collections::VecDeque;

use amlink_am::{Error, ErrorKind, Result};
use amlink_engine::protocol::ProtocolContext;

use super::MatchingEngine;
use super::wire::Part;

/// A window at its owner. Ranks are those of the job.
#[derive(Default)]
pub struct Exposure {
    /// How many hold its lock, and whether that is one alone.
    holders: usize,
    is_exclusive: bool,
    waiting: VecDeque<(usize, bool)>,
    /// The ranks whose grants, and whose posts, this one has yet to take.
    pub granted: Vec<usize>,
    pub posted: Vec<usize>,
    /// The origins that have ended their accesses, and have not yet been waited for.
    pub completed: usize,
}

impl Exposure {
    /// Gives the lock to as many as can have it, in their order.
    fn grant(&mut self, window: u64, cx: &mut ProtocolContext<'_>) -> Result<()> {
        while let Some(&(rank, alone)) =
            self.waiting.front().filter(|(_, alone)| self.holders == 0 || !(*alone || self.is_exclusive))
        {
            self.waiting.pop_front();
            (self.holders, self.is_exclusive) = (self.holders + 1, alone);
            cx.signal(rank, Part::Granted.label(0), &[window])?;
        }
        Ok(())
    }
}

impl MatchingEngine {
    pub(super) fn accept_for_window(
        &mut self,
        (part, tag): (Part, i32),
        sender: usize,
        context: u64,
        cx: &mut ProtocolContext<'_>,
    ) -> Result<()> {
        let freed =
            || Error::new(ErrorKind::Stale, format!("rank {sender} used a window after it was freed"));
        let window = self.windows.get_mut(&context).ok_or_else(freed)?;
        match part {
            Part::Lock => window.waiting.push_back((sender, tag == 1)),
            Part::Unlock => window.holders -= 1,
            Part::Granted => window.granted.push(sender),
            Part::Posted => window.posted.push(sender),
            Part::Completed => window.completed += 1,
            Part::Eager | Part::Rts | Part::Partitions => unreachable!("the caller takes those"),
        }
        window.grant(context, cx)
    }
}
