//! Which offsets of a file are free. It does no locking and makes no system call.

/// The start and end of a free range.
pub type Hole = [u64; 2];

/// Everything from `end` on is free, and so are the first `count` of `holes`. Those are in order, and each is followed by a
/// range that is in use. So there are never more holes than such ranges.
pub struct FreeList<'a> {
    pub holes: &'a mut [Hole],
    pub count: &'a mut usize,
    pub end: &'a mut u64,
}

impl FreeList<'_> {
    /// Takes the first free range of this length, and returns its offset.
    pub fn take(&mut self, bytes: u64) -> u64 {
        let Some(index) = self.holes[..*self.count].iter().position(|[start, end]| end - start >= bytes)
        else {
            *self.end += bytes;
            return *self.end - bytes;
        };
        let [start, end] = self.holes[index];
        self.splice(index..index + 1, Some([start + bytes, end]).filter(|_| start + bytes < end));
        start
    }

    /// Frees a range that was taken, and joins it to its free neighbours.
    pub fn give_back(&mut self, offset: u64, bytes: u64) {
        let holes = &self.holes[..*self.count];
        let touching = holes.partition_point(|&[_, end]| end < offset)
            ..holes.partition_point(|&[start, _]| start <= offset + bytes);
        let join = |[start, end]: Hole, other: &Hole| [start.min(other[0]), end.max(other[1])];
        let [start, end] = holes[touching.clone()].iter().fold([offset, offset + bytes], join);
        self.splice(touching, Some([start, end]).filter(|_| end < *self.end));
        if end == *self.end {
            *self.end = start;
        }
    }

    fn splice(&mut self, old: std::ops::Range<usize>, new: Option<Hole>) {
        let after = old.start + usize::from(new.is_some());
        self.holes.copy_within(old.end..*self.count, after);
        self.holes[old.start..after].copy_from_slice(new.as_slice());
        *self.count = *self.count - old.end + after;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn each_range_is_the_first_that_fits_and_all_come_back(
            steps in proptest::collection::vec((any::<bool>(), 1..9u64, any::<usize>()), 1..80),
        ) {
            let mut list = FreeList { holes: &mut [[0; 2]; 80], count: &mut 0, end: &mut 0 };
            let mut live = Vec::<[u64; 2]>::new();
            for (frees, bytes, which) in steps {
                if frees && !live.is_empty() {
                    let [offset, bytes] = live.swap_remove(which % live.len());
                    list.give_back(offset, bytes);
                } else {
                    let fits = |at: &u64| live.iter().all(|[offset, len]| at + bytes <= *offset || offset + len <= *at);
                    let first = (0..).find(fits).unwrap();
                    prop_assert_eq!(list.take(bytes), first);
                    live.push([first, bytes]);
                }
                prop_assert!(*list.count <= live.len());
            }
            live.iter().for_each(|&[offset, bytes]| list.give_back(offset, bytes));
            prop_assert_eq!((*list.count, *list.end), (0, 0));
        }
    }
}
