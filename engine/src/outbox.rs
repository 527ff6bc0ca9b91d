//! The handlers' lane. It never waits: what finds no room goes into an overflow, in order.
//!
//! Above a soft mark the rank is congested, and so are the ranks whose handlers feed it. A congested rank reads only
//! other handlers' lanes, so the programs that send to it soon find no room and wait. Every rank always reads the handlers' lanes, so
//! the overflow drains, and it can grow further only through handlers that multiply messages.

pub mod assembly;
mod congestion;
pub mod counts;
pub mod fragments;

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use amlink_nic::net::Network;
use amlink_nic::{Outbound, Status};
use congestion::{Congestion, News};
use counts::LaneCounters;
use fragments::{Advance, Fragments, Rest, Source};

use crate::job::context::JobContext;
use crate::job::notation::show_size;
use crate::peer_map::PeerMap;
use crate::record::kind;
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
    backlogs: PeerMap<Backlog>,
    /// The peers that may have a backlog.
    behind: Vec<usize>,
    bytes: usize,
    /// The overflow is above its soft mark; and either that is so, or this rank feeds one where it is.
    is_over_mark: bool,
    congested: bool,
    congestion: Congestion,
}

#[derive(Default)]
struct Backlog {
    blocks: VecDeque<Block>,
    /// Its peer is among those that are `behind`.
    is_listed: bool,
}

impl Outbox {
    pub fn new(out: Outbound, job: Arc<JobContext>) -> Self {
        let (counters, forwarded_to, backlogs, behind, bytes, is_over_mark, congested, congestion) =
            Default::default();
        Self {
            out,
            counters,
            job,
            forwarded_to,
            backlogs,
            behind,
            bytes,
            is_over_mark,
            congested,
            congestion,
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
    pub fn status(&self) -> &Status {
        self.out.status()
    }

    pub(crate) fn outbound(&self) -> &Outbound {
        &self.out
    }

    pub fn position(&self) -> u64 {
        self.out.position()
    }

    pub fn has_unread(&self, to: usize) -> bool {
        self.out.has_unread(to)
    }

    /// The number of peers, with those of other jobs that have been forgotten.
    pub fn peers(&self) -> usize {
        self.out.peers()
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
        self.out.add_peer(network, connection)
    }

    /// Drops what waits for a peer whose connection has ended. Whatever is sent to that peer later is dropped too.
    pub(crate) fn forget(&mut self, peer: usize) {
        let charge = |block| match block {
            Block::Short { words, sent } => 8 * (words.len() - sent),
            Block::Long { charge, .. } => charge,
        };
        self.bytes -=
            std::mem::take(&mut self.backlogs.entry(peer).blocks).into_iter().map(charge).sum::<usize>();
        self.out.forget(peer);
        self.list(peer);
    }

    /// Queues a record if the room already known allows.
    #[inline(always)]
    pub fn push(&self, to: usize, tag: Tag, payload: Payload<'_>) -> bool {
        let pushed = self.out.push(to, tag.0, payload.head, payload.body);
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
        let mark = if self.is_over_mark { self.job.settings.overflow_bytes } else { self.soft_bytes() };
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
        match self.backlogs.get_mut(to)?.blocks.back_mut() {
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
            self.backlogs.entry(to).blocks.push_back(Block::Long { fragments, source, charge });
            return Ok(false);
        }
        let has_block = self.open_block(to).is_some();
        if !has_block {
            // A handler that sends for long keeps the ring fed meanwhile.
            self.flush_to(to);
            if !self.is_behind(to) && self.out.send(to, tag.0, payload.head, payload.body) {
                self.counters.sent(len);
                return Ok(false);
            }
        }
        self.charge(to, 8 + len.next_multiple_of(8))?;
        if !has_block {
            self.backlogs.entry(to).blocks.push_back(Block::Short { words: Vec::new(), sent: 0 });
        }
        Ok(true)
    }

    /// Queues `head` and as much of `data` as can go now without the overflow, and returns how much that was.
    pub fn push_piece(&mut self, to: usize, tag: Tag, head: &[u64], data: &[u8]) -> Option<usize> {
        if self.out.has_forgotten(to) {
            return Some(data.len());
        }
        (!self.is_behind(to)).then(|| self.out.push_slice(to, tag.0, bytemuck::cast_slice(head), data))?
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
        (!self.is_behind(to)).then(push)?
    }

    /// Whether a record for `to` waits for room.
    #[inline(always)]
    pub fn is_behind(&self, to: usize) -> bool {
        !self.is_empty() && self.backlogs.get(to).is_some_and(|backlog| !backlog.blocks.is_empty())
    }

    /// Sends a record straight from a source that stays valid, with no copy in the overflow.
    pub fn stream(&mut self, to: usize, tag: Tag, source: impl Source + Send + 'static) -> Result<()> {
        if let Some(fragments) = self.start(to, tag, &source) {
            let charge = self.charge(to, ENTRY_BYTES)?;
            self.backlogs.entry(to).blocks.push_back(Block::Long {
                fragments,
                source: Box::new(source),
                charge,
            });
        }
        Ok(())
    }

    /// Sends as much of a long record as can go now, and returns what is left.
    fn start(&self, to: usize, tag: Tag, source: &impl Source) -> Option<Fragments> {
        self.counters.sent(source.len());
        let mut fragments = Fragments::of_record(tag, source.len());
        let mut advance = if self.is_behind(to) { Advance::Blocked } else { Advance::Partly };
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
        self.list(to);
        if !self.is_over_mark && self.bytes > self.soft_bytes() {
            self.toggle_mark();
        }
        Ok(bytes)
    }

    fn list(&mut self, to: usize) {
        self.out.close(to);
        if !std::mem::replace(&mut self.backlogs.entry(to).is_listed, true) {
            self.behind.push(to);
        }
    }

    #[cold]
    fn toggle_mark(&mut self) {
        self.is_over_mark = !self.is_over_mark;
        self.learn(self.congestion.next_change(self.job.rank));
    }

    /// Takes news of congestion, and passes it on to the feeders that it concerns.
    pub(crate) fn learn(&mut self, news: News) {
        self.congestion.learn(news).into_iter().for_each(|(feeder, news)| self.send_news(feeder, &news));
        self.congested = self.congestion.has_cause();
    }

    /// For a congested rank whose handlers have sent something on account of a record from `feeder`'s.
    #[inline]
    pub(crate) fn note_feeder(&mut self, feeder: usize) {
        if let Some(news) = (feeder < self.job.ranks).then(|| self.congestion.tell(feeder)).flatten() {
            self.send_news(feeder, &[news]);
        }
    }

    /// News goes ahead of the overflow, whose growth it is meant to stop.
    #[cold]
    fn send_news(&mut self, to: usize, news: &[News]) {
        let (tag, payload) = (Tag::new(kind::CONGESTION, 0, 0), bytemuck::cast_slice(news));
        if !self.out.send(to, tag.0, &[], payload) {
            let words = [&[tag.0 | (payload.len() as u64) << 48], news.as_flattened()].concat();
            self.bytes += 8 * words.len();
            self.backlogs.entry(to).blocks.push_front(Block::Short { words, sent: 0 });
        }
        self.is_behind(to).then(|| self.list(to));
    }

    fn soft_bytes(&self) -> usize {
        SOFT_BYTES.min(self.job.settings.overflow_bytes / 4)
    }

    /// Whether [`Self::flush`] has anything to look at.
    #[inline]
    pub fn may_flush(&self) -> bool {
        !self.behind.is_empty()
    }

    /// Moves what it can from the overflow into the rings. True if anything moved.
    pub fn flush(&mut self) -> bool {
        let (mut behind, mut moved) = (std::mem::take(&mut self.behind), false);
        behind.retain(|&to| {
            moved |= self.flush_to(to);
            let is_behind = self.is_behind(to);
            if !is_behind {
                self.backlogs.take(to);
            }
            is_behind
        });
        self.behind = behind;
        if self.is_over_mark && self.bytes <= self.soft_bytes() / 2 {
            self.toggle_mark();
            moved = true;
        }
        moved
    }

    /// Sends from the first block only, which bounds a step.
    fn flush_to(&mut self, to: usize) -> bool {
        let (out, Some(Backlog { blocks: backlog, .. })) = (&self.out, self.backlogs.get_mut(to)) else {
            return false;
        };
        let (moved, finished) = match backlog.front_mut() {
            None => return false,
            Some(Block::Short { words, sent }) => {
                let before = *sent;
                while let Some(&word) = words.get(*sent) {
                    let (tag, len) = (word << 16 >> 16, (word >> 48) as usize);
                    let body = &bytemuck::cast_slice(&words[*sent + 1..])[..len];
                    if !(out.push(to, tag, &[], body) || out.send(to, tag, &[], body)) {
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
            out.close(to);
        }
        moved
    }
}
