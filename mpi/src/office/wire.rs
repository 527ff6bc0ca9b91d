//! MPI's records. Changing anything here needs a new wire version in `amlink-nic`.

/// The upper part of a record's label. The lower 32 bits are the tag of a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// The envelope's origin; then the whole message, which has spent credit.
    Eager,
    /// The origin, the message's length and the sender's slot.
    Offer,
    /// The answer to an offer: the sender's slot, the receiver's, and the bytes that it wants.
    Accept,
    /// The receiver's slot; then the next piece of its message.
    Piece,
    /// Credit that is returned.
    Credit,
    /// The slot of an offer that its sender wants back.
    Withdraw,
    /// The slot of an offer that was still unmatched, and is now gone.
    Withdrawn,
}

impl Part {
    #[inline(always)]
    pub fn label(self, tag: i32) -> u64 {
        (self as u64) << 32 | u64::from(tag as u32)
    }

    #[inline(always)]
    pub fn of(label: u64) -> (Self, i32) {
        use Part::*;
        ([Eager, Offer, Accept, Piece, Credit, Withdraw, Withdrawn][(label >> 32) as usize], label as i32)
    }
}
