//! The frames on a connection, and their parser. It touches no socket and no clock.
//!
//! A frame is a word, which holds its kind (a byte) and its length (the high half), and then that many bytes. Changing
//! anything here needs a new wire version.

use crate::Lane;
use crate::Lane::{Handlers, Program, Threads};
use crate::queue::inbox::{Inbox, Malformed};

#[cfg(test)]
mod tests;

/// The most data in one long record. With its headers it fits eight of the kernel's largest packets, and it stays in a
/// core's cache between the socket and its handler.
pub const PIECE_BYTES: usize = 511 << 10;
/// The longest frame: a piece with its header and head, or about as many short records.
pub const MAX_FRAME_BYTES: usize = PIECE_BYTES + (16 << 10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Whole records of one lane.
    Records(Lane),
    /// A word: how many bytes of a lane's records have been consumed since the last credit.
    Credit(Lane),
    /// A control message that the job waits for.
    Control,
    /// A control message that only asks or tells how the job is doing.
    BestEffort,
    /// The sender puts nothing more on this stream. Whatever else it has follows on another.
    Suspend,
    /// The culprit and a code, of 32 bits each, and then the cause.
    Failure,
    /// The sender has finished, and the end of the stream follows.
    Goodbye,
}

impl Kind {
    const ALL: [Self; 11] = {
        use Kind::*;
        let ([a, b, c], [d, e, f]) = (
            [Records(Program), Records(Handlers), Records(Threads)],
            [Credit(Program), Credit(Handlers), Credit(Threads)],
        );
        [a, b, c, d, e, f, Control, BestEffort, Suspend, Failure, Goodbye]
    };

    /// Whether such a frame could end a rank's wait.
    pub fn is_traffic(self) -> bool {
        !matches!(self, Self::BestEffort | Self::Suspend)
    }

    /// The word in front of `len` bytes.
    pub fn header(self, len: usize) -> u64 {
        assert!(self.allows(len), "a frame of {len} bytes");
        let code = Self::ALL.iter().position(|&kind| kind == self).expect("they are all listed");
        (len as u64) << 32 | (code as u64 + 1)
    }

    fn allows(self, len: usize) -> bool {
        len <= MAX_FRAME_BYTES
            && match self {
                Self::Records(_) => len > 0 && len.is_multiple_of(8),

                Self::Credit(_) => len == 8,
                Self::Control | Self::BestEffort => len > 0,
                Self::Failure => len >= 8,
                Self::Suspend | Self::Goodbye => len == 0,
            }
    }
}

/// Where frames go.
pub trait Sink {
    fn inbox(&mut self, lane: Lane) -> &mut Inbox;
    /// Takes a whole frame. Records are in their inbox, and have no bytes here.
    fn accept(&mut self, kind: Kind, bytes: &[u8]) -> Result<(), Malformed>;
}

/// Cuts one connection's bytes into frames, however they were split. After an error it must not be used again.
pub struct Parser {
    /// The most that a lane may have without credit.
    limit: usize,
    /// The kind and length of the frame whose header has arrived.
    frame: Option<(Kind, usize)>,
    /// The start of a header, or of a frame that is not records.
    partial: Vec<u8>,
}

impl Parser {
    /// For a sender that starts a frame only while it has less than `window` without credit.
    pub fn new(window: usize) -> Self {
        Self { limit: window + MAX_FRAME_BYTES, frame: None, partial: Vec::new() }
    }

    pub fn is_between_frames(&self) -> bool {
        self.frame.is_none() && self.partial.is_empty()
    }

    /// The lane whose records are arriving. The caller may fill its inbox's room directly, and call [`Self::filled`].
    pub fn lane(&self) -> Option<Lane> {
        if let Some((Kind::Records(lane), _)) = self.frame { Some(lane) } else { None }
    }

    pub fn filled(&mut self, lane: Lane, len: usize, sink: &mut impl Sink) -> Result<(), Malformed> {
        if sink.inbox(lane).filled(len)? {
            self.frame = None;
            sink.accept(Kind::Records(lane), &[])?;
        }
        Ok(())
    }

    pub fn feed(&mut self, mut bytes: &[u8], sink: &mut impl Sink) -> Result<(), Malformed> {
        while !bytes.is_empty() {
            if let Some(lane) = self.lane() {
                let room = sink.inbox(lane).room();
                let len = room.len().min(bytes.len());
                room[..len].copy_from_slice(&bytes[..len]);
                bytes = &bytes[len..];
                self.filled(lane, len, sink)?;
                continue;
            }
            let missing = self.frame.map_or(8, |(_, len)| len) - self.partial.len();
            let (part, rest) = bytes.split_at(missing.min(bytes.len()));
            self.partial.extend_from_slice(part);
            bytes = rest;
            if part.len() == missing {
                match self.frame.take() {
                    Some((kind, _)) => sink.accept(kind, &self.partial)?,
                    None => self.begin(bytemuck::pod_read_unaligned(&self.partial), sink)?,
                }
                self.partial.clear();
            }
        }
        Ok(())
    }

    fn begin(&mut self, header: u64, sink: &mut impl Sink) -> Result<(), Malformed> {
        let (code, len) = (header as u32 as usize, (header >> 32) as usize);
        let kind = *Kind::ALL.get(code.wrapping_sub(1)).ok_or(Malformed("a frame of no known kind"))?;
        match kind {
            _ if !kind.allows(len) => return Err(Malformed("a frame of a length that its kind cannot have")),
            Kind::Suspend | Kind::Goodbye => return sink.accept(kind, &[]),
            Kind::Records(lane) => sink.inbox(lane).expect(len, self.limit)?,
            _ => {}
        }
        self.frame = Some((kind, len));
        Ok(())
    }
}
