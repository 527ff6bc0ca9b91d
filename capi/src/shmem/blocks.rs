//! Choosing blocks of the symmetric heap. Every PE makes the same calls here, and so makes the same choices.

use std::collections::{BTreeMap, BTreeSet};

/// A segment, and an offset in each of its parts.
pub type Place = (u32, usize);

/// The free ranges of all the heap's segments. No two touch.
#[derive(Default)]
pub struct FreeBlocks {
    by_place: BTreeMap<Place, usize>,
    by_len: BTreeSet<(usize, Place)>,
}

impl FreeBlocks {
    pub fn remove(&mut self, place: Place) -> Option<usize> {
        self.by_place.remove(&place).inspect(|&len| _ = self.by_len.remove(&(len, place)))
    }

    /// Frees a range, and returns the length of the free range that it is now part of.
    pub fn give(&mut self, (segment, mut offset): Place, mut len: usize) -> usize {
        if len == 0 {
            return 0;
        }
        len += self.remove((segment, offset + len)).unwrap_or(0);
        let before = self.by_place.range((segment, 0)..(segment, offset)).next_back();
        if let Some((&place, &more)) = before.filter(|&(&(_, start), &more)| start + more == offset) {
            self.remove(place);
            (offset, len) = (place.1, len + more);
        }
        self.by_place.insert((segment, offset), len);
        self.by_len.insert((len, (segment, offset)));
        len
    }

    /// Takes `len` bytes at a multiple of `alignment`, from the shortest range that has them in a segment that `suits`.
    pub fn take(&mut self, len: usize, alignment: usize, suits: impl Fn(u32) -> bool) -> Option<Place> {
        let fits = |&&(room, (segment, offset)): &&(usize, Place)| {
            offset.next_multiple_of(alignment) - offset <= room - len && suits(segment)
        };
        let &(room, (segment, offset)) = self.by_len.range((len, (0, 0))..).find(fits)?;
        let start = offset.next_multiple_of(alignment);
        self.remove((segment, offset));
        self.give((segment, offset), start - offset);
        self.give((segment, start + len), offset + room - start - len);
        Some((segment, start))
    }
}
