//! MPI's records. Changing anything here needs a new wire version in `amlink-nic`.

use amlink_engine::record::{Tag, kind};
use amlink_engine::transfer::PARTS;

pub const KIND: u8 = kind::FIRST_FREE;

/// What a record is for, apart from those of the engine's transfers. The low 32 bits of its label are the tag of a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// The payload is the envelope's origin, and then the whole message.
    Eager = PARTS as isize,
    /// The payload is the origin, the message's length and the sender's request.
    Rts,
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
        Tag::of_part(KIND, self as u8, tag as u32)
    }

    #[inline(always)]
    pub fn of(tag: Tag) -> (Self, i32) {
        use Part::*;
        (
            [Eager, Rts, Lock, Granted, Unlock, Posted, Completed][usize::from(tag.part() - PARTS)],
            tag.0 as i32,
        )
    }
}
