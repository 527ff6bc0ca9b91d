//! The handlers' lane. It never waits: what finds no room goes into an overflow, in order.
//!
//! Above a soft mark the rank is congested. Programs' sends then wait throughout the job, and the rank reads only
//! other handlers' lanes. Every rank always reads those, so the overflow drains, and it can grow further only
//! through handlers that multiply messages.

pub mod assembly;
pub mod counts;
pub mod fragments;

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use amlink_nic::net::Network;
use amlink_nic::{Outbound, Status};
use counts::LaneCounters;
use fragments::{Advance, Fragments, Rest, Source};

use crate::job::context::JobContext;
use crate::job::notation::show_size;
use crate::record::{Payload, Tag};
use crate::{Error, ErrorKind, Result};

/// The soft mark, unless a quarter of the cap is less. Congestion ends at half of it.
const SOFT_BYTES: usize = 1 << 20;
/// Short records wait in blocks of about this size, so memory comes back as they leave.
const BLOCK_WORDS: usize = 8 << 10;
/// The charge for a long record beyond any copy of its data.
const ENTRY_BYTES: usize = 128;

enum Block {
    /// Each record is its tag with its length in the top 16 bits, then its payload.
    Short {
        words: Vec<u64>,
        sent: usize,
    },
    Long {
        fragments: Fragments,
        source: Box<dyn Source + Send>,
        charge: usize,
    },
}

pub struct Outbox {
    out: Outbound,
    pub counters: LaneCounters,
    pub job: Arc<JobContext>,
    /// The last rank that a collective sent to, or that a handler did, if it was not the handler's own sender.
    pub forwarded_to: Option<usize>,
    /// The overflow for each peer. That peer's ring is kept closed while anything waits here, so that nothing overtakes.
    backlogs: Vec<VecDeque<Block>>,
    /// The ranks that may have a backlog, and whether each is in that list.
    behind: Vec<usize>,
    listed: Vec<bool>,
    bytes: usize,
    congested: bool,
}

impl Outbox {
    pub fn new(out: Outbound, job: Arc<JobContext>) -> Self {
        let (backlogs, listed) = ((0..job.ranks).map(|_| VecDeque::new()).collect(), vec![false; job.ranks]);
        Self {
            out,
            counters: LaneCounters::default(),
            job,
            forwarded_to: None,

            backlogs,
            behind: Vec::new(),
            listed,
            bytes: 0,
            congested: false,
        }
    }

    #[inline(always)]
    pub fn is_congested(&self) -> bool {
        self.congested
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    #[inline(always)]
    pub(crate) fn status(&self) -> &Status {
        self.out.status()
    }

    pub fn position(&self) -> u64 {
        self.out.position()
    }

    pub fn has_unread(&self, to: usize) -> bool {
        self.out.has_unread(to)
    }

    /// The number of peers, with those of other jobs that have been forgotten.
    pub fn peers(&self) -> usize {
        self.backlogs.len()
    }

    pub fn has_forgotten(&self, peer: usize) -> bool {
        self.out.has_forgotten(peer)
    }

    /// The longest data that can reach `to` as one record, behind a few words.
    pub fn max_record_bytes(&self, to: usize) -> usize {
        self.out.max_record_bytes(to)
    }

    /// Makes the process at the other end of a connection the next peer, and returns its number.
    pub(crate) fn add_peer(&mut self, network: &dyn Network, connection: OwnedFd) -> io::Result<usize> {
        let peer = self.out.add_peer(network, connection)?;
        self.backlogs.push(VecDeque::new());
        self.listed.push(false);
        Ok(peer)
    }

    /// Drops what waits for a peer whose connection has ended. Whatever is sent to that peer later is dropped too.
    pub(crate) fn forget(&mut self, peer: usize) {
        let charge = |block| match block {
            Block::Short { words, sent } => 8 * (words.len() - sent),
            Block::Long { charge, .. } => charge,
        };
        self.bytes -= std::mem::take(&mut self.backlogs[peer]).into_iter().map(charge).sum::<usize>();
        self.out.forget(peer);
    }

    /// Queues a record if the room already known allows.
    #[inline(always)]
    pub fn push(&self, to: usize, tag: Tag, payload: Payload<'_>) -> bool {
        let pushed = self
            .out
            .send_queue(to)
            .is_some_and(|send_queue| send_queue.push(tag.0, payload.head, payload.body));
        if pushed {
            self.counters.sent(payload.len());
        }
        pushed
    }

    /// Sends a record of any length to a peer that exists.
    #[inline(always)]
    pub fn send(&mut self, to: usize, tag: Tag, payload: Payload<'_>) -> Result<()> {
        if self.push(to, tag, payload) { Ok(()) } else { self.send_slowly(to, tag, payload) }
    }

    #[inline(never)]
    fn send_slowly(&mut self, to: usize, tag: Tag, payload: Payload<'_>) -> Result<()> {
        let len = payload.len();
        let (has_block, charge) = (self.open_block(to).is_some(), 8 + len.next_multiple_of(8));
        let mark = if self.congested { self.job.settings.overflow_bytes } else { self.soft_bytes() };
        // A block is open only to a live peer whose ring is closed, so most records can simply join it.
        if has_block
            && len <= self.out.max_inline_bytes()
            && self.bytes + charge <= mark
            && !self.status().has_failed()
        {
            self.bytes += charge;
            self.counters.stalled();
        } else if !self.prepare_block(to, tag, payload)? {
            return Ok(());
        }
        self.counters.sent(len);
        let words = self.open_block(to).expect("there is one by now");
        words.push(tag.0 | (len as u64) << 48);
        for part in [payload.head, payload.body] {
            let (whole, rest) = part.as_chunks();
            words.extend(whole.iter().map(|&word| u64::from_ne_bytes(word)));
            if !rest.is_empty() {
                let mut last = [0; 8];
                last[..rest.len()].copy_from_slice(rest);
                words.push(u64::from_ne_bytes(last));
            }
        }
        Ok(())
    }

    /// The last block of a peer's overflow, if it can take another short record.
    #[inline(always)]
    fn open_block(&mut self, to: usize) -> Option<&mut Vec<u64>> {
        match self.backlogs[to].back_mut() {
            Some(Block::Short { words, .. }) if words.len() < BLOCK_WORDS => Some(words),
            _ => None,
        }
    }

    /// Sends a record if it is long or the ring has room. Otherwise it charges for the record, opens a block for it and
    /// returns true.
    #[inline(never)]
    fn prepare_block(&mut self, to: usize, tag: Tag, payload: Payload<'_>) -> Result<bool> {
        let len = payload.len();
        if self.out.has_forgotten(to) {
            return Ok(false);
        }
        self.job.check().and(self.job.check_len(len))?;
        if len > self.out.max_inline_bytes() {
            let Some(fragments) = self.start(to, tag, &payload) else { return Ok(false) };
            // One message of any allowed size must fit. It congests the rank, which then takes on no further calls.
            let charge = self.charge(
                to,
                (len - fragments.done() + ENTRY_BYTES).min(self.job.settings.overflow_bytes / 2),
            )?;
            let source = Box::new(Rest::of(&payload, fragments.done()));
            self.backlogs[to].push_back(Block::Long { fragments, source, charge });
            return Ok(false);
        }
        let has_block = self.open_block(to).is_some();
        if !has_block {
            // A handler that sends for long keeps the ring fed meanwhile.
            self.flush_to(to);
            if self.backlogs[to].is_empty() && self.out.make_room(to, len) && self.push(to, tag, payload) {
                return Ok(false);
            }
        }
        self.charge(to, 8 + len.next_multiple_of(8))?;
        if !has_block {
            self.backlogs[to].push_back(Block::Short { words: Vec::new(), sent: 0 });
        }
        Ok(true)
    }

    /// Queues `head` and as much of `data` as can go now without the overflow, and returns how much that was.
    pub fn push_piece(&mut self, to: usize, tag: Tag, head: &[u64], data: &[u8]) -> Option<usize> {
        if self.out.has_forgotten(to) {
            return Some(data.len());
        }
        self.backlogs[to]
            .is_empty()
            .then(|| self.out.push_slice(to, tag.0, bytemuck::cast_slice(head), data))?
    }

    /// [`Self::push_piece`] for `len` bytes that `fill` writes.
    pub fn fill_piece(
        &mut self,
        to: usize,
        tag: Tag,
        head: &[u64],
        len: usize,
        mut fill: impl FnMut(&mut [u8]),
    ) -> Option<usize> {
        if self.out.has_forgotten(to) {
            return Some(len);
        }
        let push = || self.out.push_piece(to, tag.0, bytemuck::cast_slice(head), len, |piece, _| fill(piece));
        self.backlogs[to].is_empty().then(push)?
    }

    /// Whether a record for `to` waits for room.
    #[inline(always)]
    pub fn is_behind(&self, to: usize) -> bool {
        !self.is_empty() && !self.backlogs[to].is_empty()
    }

    /// Sends a record straight from a source that stays valid, with no copy in the overflow.
    pub fn stream(&mut self, to: usize, tag: Tag, source: impl Source + Send + 'static) -> Result<()> {
        if let Some(fragments) = self.start(to, tag, &source) {
            let charge = self.charge(to, ENTRY_BYTES)?;
            self.backlogs[to].push_back(Block::Long { fragments, source: Box::new(source), charge });
        }
        Ok(())
    }

    /// Sends as much of a long record as can go now, and returns what is left.
    fn start(&self, to: usize, tag: Tag, source: &impl Source) -> Option<Fragments> {
        self.counters.sent(source.len());
        let mut fragments = Fragments::of_record(tag, source.len());
        let mut advance = if self.backlogs[to].is_empty() { Advance::Partly } else { Advance::Blocked };
        while advance == Advance::Partly {
            advance = fragments.advance(&self.out, to, source);
        }
        (advance == Advance::Blocked).then_some(fragments)
    }

    /// Accounts for `bytes` that are about to wait for `to`.
    fn charge(&mut self, to: usize, bytes: usize) -> Result<usize> {
        let cap = self.job.settings.overflow_bytes;
        if self.bytes + bytes > cap {
            let message = format!(
                "its handlers have more than {} of messages waiting for room; raise AMLINK_OVERFLOW_BYTES \
                 (--overflow-bytes), or send fewer for each one received",
                show_size(cap)
            );
            return Err(self.job.fail_with(&Error::new(ErrorKind::Limit, message)));
        }
        self.bytes += bytes;
        self.counters.stalled();
        self.close(to);
        if !std::mem::replace(&mut self.listed[to], true) {
            self.behind.push(to);
        }
        if !self.congested && self.bytes > self.soft_bytes() {
            self.congested = true;
            self.job.shm.toggle_congested(self.job.rank);
        }
        Ok(bytes)
    }

    fn soft_bytes(&self) -> usize {
        SOFT_BYTES.min(self.job.settings.overflow_bytes / 4)
    }

    fn close(&self, to: usize) {
        self.out.send_queue(to).expect("the rank was checked").close();
    }

    /// Moves what it can from the overflow into the rings. True if anything moved.
    #[inline]
    pub fn flush(&mut self) -> bool {
        !self.behind.is_empty() && self.flush_all()
    }

    fn flush_all(&mut self) -> bool {
        let (mut behind, mut moved) = (std::mem::take(&mut self.behind), false);
        behind.retain(|&to| {
            moved |= self.flush_to(to);
            self.listed[to] = !self.backlogs[to].is_empty();
            self.listed[to]
        });
        self.behind = behind;
        if self.congested && self.bytes <= self.soft_bytes() / 2 {
            (self.congested, moved) = (false, true);
            self.job.shm.toggle_congested(self.job.rank);
        }
        moved
    }

    /// Sends from the first block only, which bounds a step.
    fn flush_to(&mut self, to: usize) -> bool {
        let (out, backlog) = (&self.out, &mut self.backlogs[to]);
        let (moved, finished) = match backlog.front_mut() {
            None => return false,
            Some(Block::Short { words, sent }) => {
                let (send_queue, before) = (out.send_queue(to).expect("the rank was checked"), *sent);
                while let Some(&word) = words.get(*sent) {
                    let (tag, len) = (word << 16 >> 16, (word >> 48) as usize);
                    let body = &bytemuck::cast_slice(&words[*sent + 1..])[..len];
                    if !(send_queue.push(tag, &[], body)
                        || (out.make_room(to, len) && send_queue.push(tag, &[], body)))
                    {
                        break;
                    }
                    *sent += 1 + len.div_ceil(8);
                }
                self.bytes -= 8 * (*sent - before);
                (*sent > before, *sent == words.len())
            }
            Some(Block::Long { fragments, source, charge }) => {
                let advance = fragments.advance(out, to, &**source);
                self.bytes -= if advance == Advance::Finished { *charge } else { 0 };
                (advance != Advance::Blocked, advance == Advance::Finished)
            }
        };
        if finished {
            backlog.pop_front();
        }
        if !backlog.is_empty() {
            self.close(to);
        }
        moved
    }
}
