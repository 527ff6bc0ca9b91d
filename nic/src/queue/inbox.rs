//! One lane's records from one peer, between the network or a shared queue and their handlers.
//!
//! They lie as in a ring, except that a long one has its length in the word after its header and then its whole payload.

use crate::ring::{LONG, Taken, footprint, len_of, tag_of};

/// What a peer sent that no peer should.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed(pub &'static str);

/// The most of one run, as a quarter of a ring is.
const RUN_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Inbox {
    words: Vec<u64>,
    /// Byte offsets, in order: consumed; checked; arrived; the end of the frame that is arriving.
    at: usize,
    checked: usize,
    arrived: usize,
    end: usize,
    /// The position of offset 0.
    base: u64,
    /// The position up to which [`Self::take_consumed`] has counted.
    credited: u64,
}

impl Inbox {
    #[inline(always)]
    pub fn position(&self) -> u64 {
        self.base + self.at as u64
    }

    #[inline(always)]
    pub fn peek(&self) -> Option<u64> {
        (self.at < self.checked).then(|| self.words[self.at / 8])
    }

    /// Consumes the short records at the front that have this `header`, as [`crate::ring::Reader::consume`] does.
    #[inline(always)]
    pub fn take_run(&mut self, header: u64, mut visit: impl FnMut(&[u8]) -> bool) -> usize {
        let (len, mut count) = (len_of(header), 0);
        let step = footprint(len);
        let stop = self.checked.min(self.at + RUN_BYTES.max(step));
        for record in self.words[self.at / 8..stop / 8].chunks_exact(step / 8) {
            if record[0] != header {
                break;
            }
            count += 1;
            if !visit(&bytemuck::cast_slice(&record[1..])[..len]) {
                break;
            }
        }
        self.at += count * step;
        count
    }

    /// As [`crate::ring::Reader::consume_each`].
    #[inline(always)]
    pub fn take_each(&mut self, mut visit: impl FnMut(u64, &[u8]) -> Taken) {
        let (mut at, stop) = (self.at, self.checked.min(self.at + RUN_BYTES));
        while at < stop && self.words[at / 8] & LONG == 0 {
            let (header, rest) = self.words[at / 8..].split_first().expect("it was checked");
            let taken = visit(*header, &bytemuck::cast_slice(rest)[..len_of(*header)]);
            at += if taken == Taken::No { 0 } else { footprint(len_of(*header)) };
            if taken != Taken::Yes {
                break;
            }
        }
        self.at = at;
    }

    /// Consumes the record that `peek` found.
    pub fn take(&mut self) -> &[u8] {
        let (start, len) = measure(&self.words[self.at / 8..]).expect("it was checked");
        let start = self.at + start;
        self.at = start + len.next_multiple_of(8);
        &bytemuck::cast_slice(&self.words)[start..][..len]
    }

    /// Makes room for a frame of `len` bytes, unless the sender would then have more than `limit` without credit.
    pub fn expect(&mut self, len: usize, limit: usize) -> Result<(), Malformed> {
        if (self.base + (self.end + len) as u64 - self.credited) as usize > limit {
            return Err(Malformed("more than its window"));
        }
        // Moving what is left costs no more than consuming did.
        if self.at >= self.end - self.at {
            self.words.copy_within(self.at / 8..self.end / 8, 0);
            self.base += self.at as u64;
            (self.at, self.end) = (0, self.end - self.at);
        }
        (self.checked, self.arrived, self.end) = (self.end, self.end, self.end + len);
        if self.words.len() < self.end / 8 {
            self.words.resize(self.end / 8, 0);
        }
        Ok(())
    }

    /// The place for the rest of the frame.
    pub fn room(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[self.arrived..self.end]
    }

    /// Counts bytes that were put into the room. If they complete the frame, checks its records and returns true.
    pub fn filled(&mut self, len: usize) -> Result<bool, Malformed> {
        self.arrived += len;
        if self.arrived < self.end {
            return Ok(false);
        }
        let mut rest = &self.words[self.checked / 8..self.end / 8];
        while let Some(&header) = rest.first() {
            let fits = |&(start, len): &(usize, usize)| tag_of(header) != 0 && len <= 8 * rest.len() - start;
            let (start, len) =
                measure(rest).filter(fits).ok_or(Malformed("a record that does not fit its frame"))?;
            let step = (start + len).div_ceil(8);
            let like = rest.chunks_exact(step).take_while(|record| record[0] == header && header & LONG == 0);
            rest = &rest[step * like.count().max(1)..];
        }
        self.checked = self.end;
        Ok(true)
    }

    /// The bytes that have been consumed since the last call.
    pub fn take_consumed(&mut self) -> usize {
        (self.position() - std::mem::replace(&mut self.credited, self.base + self.at as u64)) as usize
    }

    /// Whether all has been consumed, and no frame is arriving.
    pub fn is_empty(&self) -> bool {
        self.at == self.end
    }

    /// Gives an empty inbox the whole records that `fill` appends.
    #[inline(always)]
    pub fn refill(&mut self, fill: impl FnOnce(&mut Vec<u64>)) {
        self.words.clear();
        fill(&mut self.words);
        (self.base, self.at) = (self.position(), 0);
        [self.checked, self.arrived, self.end] = [8 * self.words.len(); 3];
    }
}

/// Where the first record's payload starts, and its length.
#[inline]
fn measure(words: &[u64]) -> Option<(usize, usize)> {
    match *words {
        [header, ..] if header & LONG == 0 => Some((8, len_of(header))),
        [_, len, ..] => Some((16, len as usize)),
        _ => None,
    }
}
