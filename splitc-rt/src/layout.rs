//! How indices are dealt out to ranks. Pure arithmetic.

use amlink_am::{Error, ErrorKind, Result};

/// How an array's elements are dealt out to the ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// One element at a time.
    Cyclic,
    /// One block for each rank, of the length divided by the ranks and rounded up. The last ranks may get less.
    Blocked,
    /// Blocks of this many elements, in turn.
    BlockCyclic(usize),
}

/// A divisor that is often a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Divisor {
    value: usize,
    shift: Option<u8>,
}

impl Divisor {
    pub fn new(value: usize) -> Self {
        let value = value.max(1);
        Self { value, shift: value.is_power_of_two().then_some(value.ilog2() as u8) }
    }

    #[inline(always)]
    pub fn get(self) -> usize {
        self.value
    }

    /// The quotient and the remainder.
    #[inline(always)]
    pub fn split(self, n: usize) -> (usize, usize) {
        match self.shift {
            Some(shift) => (n >> shift, n & (self.value - 1)),
            None => (n / self.value, n % self.value),
        }
    }
}

/// `len` indices, dealt out in blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deal {
    pub len: usize,
    pub block: Divisor,
    pub ranks: Divisor,
    /// No rank has a second block.
    one_round: bool,
}

impl Deal {
    pub fn new(len: usize, layout: Layout, ranks: usize) -> Result<Self> {
        let block = match layout {
            Layout::Cyclic => 1,
            Layout::Blocked => len.div_ceil(ranks),
            Layout::BlockCyclic(0) => {
                return Err(Error::new(ErrorKind::OutOfRange, "a block cannot have 0 elements"));
            }
            Layout::BlockCyclic(block) => block.min(len),
        };
        Ok(Self {
            len,
            block: Divisor::new(block),
            ranks: Divisor::new(ranks),
            one_round: block >= len.div_ceil(ranks),
        })
    }

    /// The rank that holds `index`, and its place there.
    #[inline(always)]
    pub fn locate(self, index: usize) -> (usize, usize) {
        let (block, within) = self.block.split(index);
        if self.one_round {
            return (block, within);
        }
        let (round, rank) = self.ranks.split(block);
        (rank, round * self.block.get() + within)
    }

    /// The index at a place.
    #[inline(always)]
    pub fn index(self, rank: usize, place: usize) -> usize {
        let (round, within) = self.block.split(place);
        (round * self.ranks.get() + rank) * self.block.get() + within
    }

    /// How many indices from this one follow each other at its rank, or would if there were more.
    pub fn run(self, index: usize) -> usize {
        if self.ranks.get() == 1 { self.len - index } else { self.block.get() - self.block.split(index).1 }
    }

    /// How many indices `rank` holds. Rank 0 holds the most.
    pub fn count(self, rank: usize) -> usize {
        let (last_rank, end) = self.locate(self.len);
        let whole_rounds = end - self.block.split(end).1;
        match rank.cmp(&last_rank) {
            _ if rank >= self.ranks.get() => 0,
            std::cmp::Ordering::Less => whole_rounds + self.block.get(),
            std::cmp::Ordering::Equal => end,
            std::cmp::Ordering::Greater => whole_rounds,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_index_has_one_place_and_the_places_have_no_gaps() {
        let layouts = [
            Layout::Cyclic,
            Layout::Blocked,
            Layout::BlockCyclic(3),
            Layout::BlockCyclic(4),
            Layout::BlockCyclic(99),
        ];
        for (len, ranks, layout) in
            (0..40).flat_map(|len| (1..7).flat_map(move |ranks| layouts.map(|layout| (len, ranks, layout))))
        {
            let (deal, mut next) = (Deal::new(len, layout, ranks).unwrap(), vec![0; ranks]);
            for index in 0..len {
                let (rank, place) = deal.locate(index);
                assert_eq!((place, deal.index(rank, place)), (next[rank], index));
                next[rank] += 1;
            }
            assert_eq!((0..ranks).map(|rank| deal.count(rank)).collect::<Vec<_>>(), next, "{deal:?}");
            assert_eq!(next.iter().max(), next.first());
        }
    }
}
