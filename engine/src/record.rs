//! What a record's tag means. Changing anything here needs a new wire version in `amlink-nic`.
//!
//! From the high bits down, a tag holds the kind (4 bits) and a label (44). The kind picks a protocol, which gives the label its
//! meaning. Most labels are a target (20) and a token (24).

const TOKEN_BITS: u32 = 24;
const TARGET_BITS: u32 = 20;
const KIND_SHIFT: u32 = TOKEN_BITS + TARGET_BITS;
const PART_SHIFT: u32 = KIND_SHIFT - 4;
const _: () = assert!(KIND_SHIFT + kind::COUNT.ilog2() == amlink_nic::TAG_BITS);

/// The handlers that one job can ever declare.
pub const MAX_HANDLERS: usize = 1 << TARGET_BITS;
/// The calls and gets that one rank can have outstanding.
pub const MAX_CALLS: usize = 1 << TOKEN_BITS;
/// The last tokens name chunks, and those before them the segments of teams. A token names the live segment whose number ends in
/// those bits.
pub const FIRST_CHUNK: u32 = (1 << TOKEN_BITS) - amlink_nic::DIRECTORY_ENTRIES as u32;
pub const FIRST_OF_TEAM: u32 = FIRST_CHUNK - (1 << 20);

/// The token that names a segment or a chunk.
#[inline(always)]
pub fn token_of(segment: u32) -> u32 {
    segment % (1 << TOKEN_BITS)
}

/// The kinds of record. No record has kind 0. The step itself takes the first four, and protocols take the rest.
pub mod kind {
    /// A profiler timestamp. The payload is the send time of the next record.
    pub const STAMP: u8 = 1;
    /// A fragment of a longer record. The payload is that record's tag, its length, this fragment's offset, and the data.
    pub const FRAGMENT: u8 = 2;
    /// News of congestion. The payload is pairs of a rank and the count of its changes.
    pub const CONGESTION: u8 = 3;
    /// The answer to a call. See [`Tag::reply`](super::Tag::reply).
    pub const REPLY: u8 = 4;
    /// An access to remote memory.
    pub const RMA: u8 = 5;
    /// A part of a collective.
    pub const COLLECTIVE: u8 = 6;
    /// A process of another job disconnects.
    pub const DISCONNECT: u8 = 7;
    /// A one-way active message. The target is its handler.
    pub const SEND: u8 = 8;
    /// An active message that wants a reply. The target is its handler, and the token is the caller's ticket.
    pub const CALL: u8 = 9;
    /// The same from one of a rank's other threads, and from a handler. Each kind of [`Caller`](super::Caller) has its own tickets.
    pub const THREAD_CALL: u8 = 10;
    pub const HANDLER_CALL: u8 = 11;
    /// Data for a buffer that handlers own. The payload is the buffer's number, a byte offset, and the data.
    pub const LAND: u8 = 12;
    /// This kind and those above it are for the protocols of other programming models.
    pub const FIRST_FREE: u8 = 13;
    pub const COUNT: usize = 16;
}

/// The outcomes of a call. Their two low bits are left for its [`Caller`].
pub const ANSWERED: u32 = 0;
pub const DROPPED: u32 = 4;
/// A reply with no token, whose payload is the ticket and one word. A run of them shares one tag.
pub const WORD: u32 = 8;
/// The payload is an error: its kind in one byte, and its message.
pub const FAILED: u32 = 12;

/// Who collects a reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Program,
    Thread,
    Handler,
}

impl Caller {
    /// The ticket as the rank that answers knows it, which has the caller above the token.
    #[inline(always)]
    pub fn ticket(self, token: u32) -> u32 {
        (self as u32) << TOKEN_BITS | token
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(pub u64);

impl Tag {
    pub const STAMP: Self = Self((kind::STAMP as u64) << KIND_SHIFT);

    #[inline(always)]
    pub fn new(kind: u8, target: u32, token: u32) -> Self {
        Self((kind as u64) << KIND_SHIFT | u64::from(target) << TOKEN_BITS | u64::from(token))
    }

    /// The tag of a reply. Its target is the outcome plus the ticket's [`Caller`], and its token is the rest of the ticket.
    #[inline(always)]
    pub fn reply(outcome: u32, ticket: u32) -> Self {
        Self(Self::new(kind::REPLY, outcome, 0).0 | u64::from(ticket))
    }

    /// Of a reply.
    #[inline(always)]
    pub fn outcome(self) -> u32 {
        self.target() & !3
    }

    /// Of a reply.
    #[inline(always)]
    pub fn caller(self) -> Caller {
        match self.target() & 3 {
            0 => Caller::Program,
            1 => Caller::Thread,
            _ => Caller::Handler,
        }
    }

    /// Of an active message: the ticket that its reply must carry, if it wants one.
    #[inline(always)]
    pub fn ticket(self) -> Option<u32> {
        self.kind().checked_sub(kind::CALL).map(|caller| u32::from(caller) << TOKEN_BITS | self.token())
    }

    /// A tag whose label is a `part` below 16, which says what the record is for, and 40 further bits.
    #[inline(always)]
    pub fn of_part(kind: u8, part: u8, low: u64) -> Self {
        Self((kind as u64) << KIND_SHIFT | u64::from(part) << PART_SHIFT | low)
    }

    #[inline(always)]
    pub fn part(self) -> u8 {
        (self.0 >> PART_SHIFT) as u8 % 16
    }

    /// The bits that follow its part.
    #[inline(always)]
    pub fn low(self) -> u64 {
        self.0 % (1 << PART_SHIFT)
    }

    #[inline(always)]
    pub fn kind(self) -> u8 {
        (self.0 >> KIND_SHIFT) as u8 % kind::COUNT as u8
    }

    #[inline(always)]
    pub fn target(self) -> u32 {
        (self.0 >> TOKEN_BITS) as u32 & (MAX_HANDLERS as u32 - 1)
    }

    #[inline(always)]
    pub fn token(self) -> u32 {
        self.0 as u32 & (MAX_CALLS as u32 - 1)
    }
}

/// A record's payload as its sender holds it. On the wire, the head is padded to a whole word.
#[derive(Clone, Copy, Default)]
pub struct Payload<'a> {
    pub head: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> Payload<'a> {
    #[inline(always)]
    pub fn body(body: &'a [u8]) -> Self {
        Self { head: &[], body }
    }

    #[inline(always)]
    pub fn with_head(head: &'a impl bytemuck::Pod, body: &'a [u8]) -> Self {
        Self { head: bytemuck::bytes_of(head), body }
    }

    #[inline(always)]
    pub fn words(words: &'a [u64]) -> Self {
        Self::body(bytemuck::cast_slice(words))
    }

    #[inline(always)]
    #[allow(clippy::len_without_is_empty, reason = "nothing asks")]
    pub fn len(self) -> usize {
        self.head.len().next_multiple_of(8) + self.body.len()
    }

    /// Some words in front of some data.
    #[inline(always)]
    pub fn new(head: &'a [u64], body: &'a [u8]) -> Self {
        Self { head: bytemuck::cast_slice(head), body }
    }
}

/// Splits `N` words off the front of a payload that the library itself wrote.
#[inline(always)]
pub fn split_words<const N: usize>(payload: &[u8]) -> ([u64; N], &[u8]) {
    let (words, rest) = payload.split_at(8 * N);
    (bytemuck::pod_read_unaligned(words), rest)
}
