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
    /// With an action for its tag: a window, the origin's slot or all ones, and the number of runs; then those, and the
    /// operands. What it fetches comes back as a piece.
    Access,
    /// The offset and length of a run that lay outside its window.
    Fault,
    /// Nothing. It asks to be told that all before it have run.
    Flush,
    Flushed,
    /// A window, whose lock is wanted alone if the tag is 1.
    Lock,
    Granted,
    Unlock,
    /// A window, which its sender has exposed to the receiver.
    Posted,
    /// A window, in which its sender has ended its access.
    Completed,
}

impl Part {
    #[inline(always)]
    pub fn label(self, tag: i32) -> u64 {
        (self as u64) << 32 | u64::from(tag as u32)
    }

    #[inline(always)]
    pub fn of(label: u64) -> (Self, i32) {
        use Part::*;
        const ALL: [Part; 16] = [
            Eager, Offer, Accept, Piece, Credit, Withdraw, Withdrawn, Access, Fault, Flush, Flushed, Lock,
            Granted, Unlock, Posted, Completed,
        ];
        (ALL[(label >> 32) as usize], label as i32)
    }
}
