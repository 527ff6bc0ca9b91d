//! The bytes in flight on a simulated link.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::io::Errno;

use super::Plan;

/// One direction of a link.
pub struct Pipe {
    rng: Rng,
    /// Each write, with the time from which it can be read. They are in order.
    pub writes: VecDeque<(Instant, VecDeque<u8>)>,
    bytes: usize,
    capacity: usize,
    longest_delay_us: u64,
    pub bytes_until_cut: usize,
    /// Its writer has closed it.
    pub is_closed: bool,
    /// Its reader has closed it, or it has been cut.
    pub is_broken: bool,
    pub has_no_reader: bool,
    /// Its writer wants to hear of room.
    pub is_watched: bool,
}

impl Pipe {
    pub fn new(plan: Plan, from: usize, to: usize) -> Self {
        let mut rng = plan.rng(((from as u64 + 1) << 32) | to as u64);
        let (capacity, longest_delay_us) = (16 << 10 << rng.u32(..8), [0, 0, 20, 200][rng.usize(..4)]);
        let bytes_until_cut = if plan.cuts_links && rng.bool() { 1 << rng.u32(..20) } else { usize::MAX };
        let (writes, [is_closed, is_broken, has_no_reader, is_watched]) = Default::default();
        Self {
            rng,
            writes,
            bytes: 0,
            capacity,
            longest_delay_us,
            bytes_until_cut,
            is_closed,
            is_broken,
            has_no_reader,
            is_watched,
        }
    }

    /// When its reader has something to learn, as far as that is known.
    pub fn readable_at(&self, now: Instant) -> Option<Instant> {
        let next = self.writes.front().filter(|_| !self.is_broken).map(|&(due, _)| due);
        next.or((self.is_closed || self.is_broken).then_some(now))
    }

    /// Whether its writer is to be told of room.
    pub fn is_writable(&self) -> bool {
        self.is_watched && self.bytes < self.capacity
    }

    pub fn write(&mut self, parts: &[&[u8]]) -> Result<usize, Errno> {
        let mut len = parts.iter().map(|part| part.len()).sum::<usize>().min(self.capacity - self.bytes);
        if self.is_broken || len == 0 {
            return Err(if self.is_broken { Errno::PIPE } else { Errno::AGAIN });
        } else if self.rng.usize(..8) == 0 {
            len = self.rng.usize(1..=len);
        }
        let mut bytes = Vec::with_capacity(len);
        parts.iter().for_each(|part| bytes.extend_from_slice(&part[..part.len().min(len - bytes.len())]));
        let delay = Duration::from_micros(self.rng.u64(..=self.longest_delay_us));
        self.writes.push_back((Instant::now() + delay, bytes.into()));
        (self.bytes, self.bytes_until_cut) = (self.bytes + len, self.bytes_until_cut.saturating_sub(len));
        self.is_broken = self.bytes_until_cut == 0;
        Ok(len)
    }

    pub fn read(&mut self, room: &mut [u8]) -> Result<usize, Errno> {
        let (mut len, now) = (0, Instant::now());
        if self.is_broken {
            return Err(Errno::CONNRESET);
        }
        while let Some((_, bytes)) =
            self.writes.front_mut().filter(|(due, _)| *due <= now && len < room.len())
        {
            len += io::Read::read(bytes, &mut room[len..]).expect("it is in memory");
            if bytes.is_empty() {
                self.writes.pop_front();
            }
        }
        self.bytes -= len;
        if len > 0 || (self.is_closed && self.writes.is_empty()) { Ok(len) } else { Err(Errno::AGAIN) }
    }
}
