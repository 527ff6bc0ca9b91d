//! MPI's records. Changing anything here needs a new wire version in `amlink-nic`.

use amlink_engine::MAX_RANKS;
use amlink_engine::record::{Tag, kind};
use amlink_engine::transfer::PARTS;

use super::queues::Envelope;

pub const KIND: u8 = kind::FIRST_FREE;

/// What a record is for, apart from those of the engine's transfers. The low 31 bits of its label are the tag of a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// The payload is the envelope's word, and then the whole message.
    Eager = PARTS as isize,
    /// The payload is the envelope's word, the message's length, the sender's request, and either the whole message or none.
    Rts,
    /// The payload is the context of a partitioned send, the number of its partitions, and the bytes in each.
    Partitions,
    /// The payload of this and all that follow is a window. Its lock is wanted, and exclusively if the tag is 1.
    Lock,
    Granted,
    Unlock,
    /// The sender has exposed the window to the receiver.
    Posted,
    /// The sender has ended its access to the window.
    Completed,
}

impl Part {
    #[inline(always)]
    pub fn label(self, tag: i32) -> Tag {
        Tag::of_part(KIND, self as u8, tag as u64)
    }

    #[inline(always)]
    pub fn of(tag: Tag) -> (Self, i32) {
        use Part::*;
        (
            [Eager, Rts, Partitions, Lock, Granted, Unlock, Posted, Completed]
                [usize::from(tag.part() - PARTS)],
            tag.0 as i32 & i32::MAX,
        )
    }
}

/// A context has 53 bits, so the word has room for this many of the sender's rank. The rest lie in the label, above the tag.
const LOW_SOURCE_BITS: u32 = 11;
const HIGH_SOURCE_BITS: u32 = 9;
const _: () = assert!(MAX_RANKS <= 1 << (LOW_SOURCE_BITS + HIGH_SOURCE_BITS));

impl Envelope {
    /// The tag and the first word of a record that carries a message or its RTS.
    #[inline(always)]
    pub fn encode(self, part: Part) -> (Tag, [u64; 1]) {
        let (high, low) =
            (self.source as u64 >> LOW_SOURCE_BITS, self.source as u64 % (1 << LOW_SOURCE_BITS));
        (
            Tag::of_part(KIND, part as u8, high << 31 | self.tag as u64),
            [self.context << LOW_SOURCE_BITS | low],
        )
    }

    #[inline(always)]
    pub fn decode(tag: Tag, word: u64) -> Self {
        let source =
            ((tag.0 >> 31) % (1 << HIGH_SOURCE_BITS)) << LOW_SOURCE_BITS | (word % (1 << LOW_SOURCE_BITS));
        Self::new(word >> LOW_SOURCE_BITS, source as i32, tag.0 as i32 & i32::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_envelope_keeps_the_highest_rank_tag_and_context() {
        let last = MAX_RANKS as i32 - 1;
        for envelope in [
            Envelope::new((1 << 53) - 1, last, i32::MAX),
            Envelope::new(0, last, 0),
            Envelope::new(2, 2048, 7),
        ] {
            let (tag, [word]) = envelope.encode(Part::Rts);
            assert!(Envelope::decode(tag, word) == envelope && Part::of(tag).0 == Part::Rts);
        }
    }
}
