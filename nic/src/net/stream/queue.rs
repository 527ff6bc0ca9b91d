//! The frames that wait for one connection, and the lanes' windows. It touches no socket.
//!
//! A lane starts a frame only while it has less than a window that the receiver has not consumed. So the receiver can
//! always read on, and one lane that it leaves alone holds up neither the others nor the control messages.

use super::frame::{Kind, PIECE_BYTES};
use crate::Lane;
use crate::net::Counters;
use crate::queue::consumer::RingConsumer;
use crate::queue::inbox::Malformed;
use crate::ring::{self, LONG};

/// No records join a queue that is this long.
const FULL_BYTES: usize = PIECE_BYTES;

#[derive(Default)]
pub struct FrameQueue {
    bytes: Vec<u8>,
    /// The bytes in front that the socket has taken.
    gone: usize,
    /// The bytes behind those, up to the end of the last control message.
    urgent: usize,
    /// The bytes behind `gone` up to the end of a `Suspend` frame, while the connection is being suspended.
    before_suspension: Option<usize>,
    /// The last frame's lane and offset, while further records can join it.
    open_frame: Option<(Lane, usize)>,
    window: usize,
    /// For each lane: the consumer of its ring once that is in use, and the bytes that the peer has not yet credited.
    pub consumers: [Option<Box<RingConsumer>>; 3],
    unconsumed: [usize; 3],
    /// The bytes of all records that have joined it.
    pub position: u64,
    /// What it has done since the connection table last took these.
    pub counters: Counters,
    /// It has been given a frame of traffic since it was last empty.
    pub has_traffic: bool,
    /// A record was refused, and its sender waits to be woken.
    pub starved: bool,
}

impl FrameQueue {
    pub fn new(window: usize) -> Self {
        Self { window, ..Self::default() }
    }

    /// The bytes that can go on the present stream.
    #[inline]
    pub fn waiting(&self) -> &[u8] {
        &self.bytes[self.gone..][..self.before_suspension.unwrap_or(self.len())]
    }

    #[inline]
    fn len(&self) -> usize {
        self.bytes.len() - self.gone
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn has_rings(&self) -> bool {
        self.consumers.iter().any(Option::is_some)
    }

    /// Whether the peer has given credit for all that was sent.
    pub fn is_credited(&self) -> bool {
        self.unconsumed == [0; 3]
    }

    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    /// Lets what follows the `Suspend` frame go.
    pub fn resume(&mut self) {
        self.before_suspension = None;
    }

    pub fn holds_control(&self) -> bool {
        self.urgent > 0
    }

    pub fn sent(&mut self, len: usize) {
        (self.gone, self.urgent, self.open_frame) = (self.gone + len, self.urgent.saturating_sub(len), None);
        self.before_suspension = self.before_suspension.map(|bytes| bytes - len);
        if self.gone >= self.len() {
            self.bytes.drain(..std::mem::take(&mut self.gone));
        }
    }

    /// Adds part of a frame that has been counted.
    pub fn extend(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// Adds `len` bytes of a frame that has been counted, and returns them for the caller to fill.
    pub fn grow(&mut self, len: usize) -> &mut [u8] {
        let start = self.bytes.len();
        self.bytes.resize(start + len, 0);
        &mut self.bytes[start..]
    }

    fn count(&mut self, kind: Kind, len: usize) -> u64 {
        self.open_frame = None;
        self.has_traffic = kind.is_traffic() || (self.has_traffic && !self.is_empty());
        self.counters.balance += u64::from(kind.is_traffic());
        if let Kind::Records(lane) = kind {
            self.count_records(lane, len);
        }
        kind.header(len)
    }

    fn count_records(&mut self, lane: Lane, len: usize) {
        self.unconsumed[lane as usize] += len;
        self.position += len as u64;
        self.counters.queued += len as u64;
    }

    /// Adds a short record, to the last frame if it can, and returns the payload for the caller to fill.
    pub fn push_record(&mut self, lane: Lane, header: u64) -> &mut [u8] {
        let (len, bytes) = (ring::len_of(header), ring::footprint(ring::len_of(header)));
        if let Some((_, at)) = self.open_frame.filter(|&(open, _)| open == lane) {
            self.count_records(lane, bytes);
            let frame = Kind::Records(lane).header(self.bytes.len() - at - 8 + bytes);
            self.bytes[at..at + 8].copy_from_slice(&frame.to_ne_bytes());
        } else {
            let frame = self.count(Kind::Records(lane), bytes);
            self.open_frame = Some((lane, self.bytes.len()));
            self.extend(&frame.to_ne_bytes());
        }
        self.extend(&header.to_ne_bytes());
        &mut self.grow(bytes - 8)[..len]
    }

    pub fn push(&mut self, kind: Kind, body: &[u8]) {
        let header = self.count(kind, body.len());
        self.extend(&header.to_ne_bytes());
        self.extend(body);
        match kind {
            Kind::Control => self.urgent = self.len(),
            Kind::Suspend => self.before_suspension = Some(self.len()),
            _ => {}
        }
    }

    /// Counts a frame of one long record, and returns the words in front of its payload. The caller adds them all.
    pub fn begin_long(&mut self, lane: Lane, tag: u64, len: usize) -> [u64; 3] {
        [
            self.count(Kind::Records(lane), 16 + len.next_multiple_of(8)),
            ring::header(tag, 0) | LONG,
            len as u64,
        ]
    }

    #[inline]
    pub fn has_room(&self, lane: Lane) -> bool {
        self.unconsumed[lane as usize] < self.window && self.len() < FULL_BYTES
    }

    /// Moves a lane's records from its ring, until that is empty or there is no room. True if any moved.
    #[inline]
    pub fn gather(&mut self, lane: Lane) -> bool {
        let Some(mut consumer) = self.consumers[lane as usize].take() else { return false };
        let (before, start) = (self.position, consumer.reader.position());
        while self.has_room(lane) && consumer.reader.peek().is_some() {
            consumer.reader.skim(PIECE_BYTES, |records| self.push(Kind::Records(lane), records));
        }
        consumer.return_credit();
        self.counters.gathered += consumer.reader.position().wrapping_sub(start);
        self.consumers[lane as usize] = Some(consumer);
        self.position != before
    }

    /// Whether every ring is empty.
    pub fn has_gathered_all(&mut self) -> bool {
        self.consumers.iter_mut().flatten().all(|consumer| consumer.reader.peek().is_none())
    }

    pub fn credit(&mut self, lane: Lane, bytes: usize) -> Result<(), Malformed> {
        let unconsumed = &mut self.unconsumed[lane as usize];
        *unconsumed = unconsumed.checked_sub(bytes).ok_or(Malformed("credit for more than was sent"))?;
        Ok(())
    }

    /// Gives its memory back if it is empty.
    pub fn shrink(&mut self) {
        if self.bytes.is_empty() {
            self.bytes = Vec::new();
        }
    }
}
