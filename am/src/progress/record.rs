//! What a record's tag means. Changing anything here needs a new wire version in `amlink-nic`.
//!
//! From the high bits down: the kind (3), a flag that only a stamp has (1), the target (20)
//! and the token (24).

const TOKEN_BITS: u32 = 24;
const TARGET_BITS: u32 = 20;
const KIND_SHIFT: u32 = TOKEN_BITS + TARGET_BITS + 1;
const LABEL: u64 = (1 << (TOKEN_BITS + TARGET_BITS)) - 1;
const _: () = assert!(KIND_SHIFT + 3 == amlink_nic::TAG_BITS);

/// The handlers that one job can ever declare.
pub const MAX_HANDLERS: usize = 1 << TARGET_BITS;
/// The calls and gets that one rank can have outstanding.
pub const MAX_CALLS: usize = 1 << TOKEN_BITS;
/// The last tokens name chunks. Any other names the live segment whose number ends in those bits.
pub const FIRST_CHUNK: u32 = (1 << TOKEN_BITS) - amlink_nic::DIRECTORY_ENTRIES as u32;

/// The token that names a segment or a chunk.
#[inline(always)]
pub fn token_of(segment: u32) -> u32 {
    segment % (1 << TOKEN_BITS)
}

/// The kinds of record, with the meaning of their target, token and payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Nothing; nothing; the time at which the next record was sent, for the profiler.
    Stamp,
    /// A handler; nothing; its message.
    Send,
    /// A handler; the caller's ticket; its message.
    Call,
    /// [`ANSWERED`], [`DROPPED`] or [`WORD`]; the caller's ticket; the reply.
    Reply,
    /// Nothing; nothing; the tag of a longer record, its length and this piece's offset, then the piece.
    Piece,
    /// One of the library's own handlers, a `Service`, which gives the rest its meaning.
    Service,
    /// A `Part` of a collective, which gives the rest its meaning.
    Collective,
    /// The target and token are a label, which the rank's `Layer` gives a meaning.
    Layer,
}

pub const ANSWERED: u32 = 0;
pub const DROPPED: u32 = 1;
/// A reply with no token, whose payload is the ticket and one word. A run of them shares one tag.
pub const WORD: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(pub u64);

impl Tag {
    pub const STAMP: Self = Self(1 << (KIND_SHIFT - 1));

    #[inline(always)]
    pub fn new(kind: Kind, target: u32, token: u32) -> Self {
        Self((kind as u64) << KIND_SHIFT | u64::from(target) << TOKEN_BITS | u64::from(token))
    }

    #[inline(always)]
    pub fn labelled(label: u64) -> Self {
        Self((Kind::Layer as u64) << KIND_SHIFT | label & LABEL)
    }

    #[inline(always)]
    pub fn label(self) -> u64 {
        self.0 & LABEL
    }

    #[inline(always)]
    pub fn kind(self) -> Kind {
        match self.0 >> KIND_SHIFT {
            0 => Kind::Stamp,
            1 => Kind::Send,
            2 => Kind::Call,
            3 => Kind::Reply,
            4 => Kind::Piece,
            5 => Kind::Service,
            6 => Kind::Collective,
            _ => Kind::Layer,
        }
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
    pub fn words(words: &'a [u64]) -> Self {
        Self::body(bytemuck::cast_slice(words))
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.head.len().next_multiple_of(8) + self.body.len()
    }
}

/// Splits `N` words off the front of a payload that the library itself wrote.
#[inline(always)]
pub fn split_words<const N: usize>(payload: &[u8]) -> ([u64; N], &[u8]) {
    let (words, rest) = payload.split_at(8 * N);
    (bytemuck::pod_read_unaligned(words), rest)
}
