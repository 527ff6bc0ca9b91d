//! Putting the pieces of long records back together.

use amlink_nic::Lane;
use rustc_hash::FxHashMap;

use crate::record::{Tag, split_words};
use crate::{Error, ErrorKind, Result};

/// The largest buffer kept for the next long record, which saves it the page faults of a new one.
const MAX_SPARE_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Assembly {
    /// The record that each sender's lane is in the middle of, if any. A lane sends one at a time.
    partial: FxHashMap<(usize, u8), Vec<u8>>,
    spare: Vec<u8>,
}

impl Assembly {
    /// Adds a piece, and calls `deliver` if that completes its record.
    pub fn add(
        &mut self,
        (sender, lane): (usize, Lane),
        piece: &[u8],
        deliver: impl FnOnce(Tag, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let ([tag, len, offset], data) = split_words(piece);
        let len = len as usize;
        if data.len() == len {
            return deliver(Tag(tag), data);
        }
        let buffer = self.partial.entry((sender, lane as u8)).or_default();
        if offset == 0 {
            *buffer = std::mem::take(&mut self.spare);
            let full =
                |_| Error::new(ErrorKind::Limit, format!("there is no memory for a message of {len} bytes"));
            buffer.try_reserve_exact(len).map_err(full)?;
        }
        buffer.extend_from_slice(data);
        if buffer.len() == len {
            let mut whole = std::mem::take(buffer);
            self.partial.remove(&(sender, lane as u8));
            deliver(Tag(tag), &whole)?;
            if (self.spare.capacity()..=MAX_SPARE_BYTES).contains(&whole.capacity()) {
                whole.clear();
                self.spare = whole;
            }
        }
        Ok(())
    }
}
