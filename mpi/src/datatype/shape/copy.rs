//! Packing and unpacking. A shape is copied as series of equally spaced runs, each by one loop.
//!
//! Whole items of a repetition are copied a field at a time, so an array of structures costs one loop for each field.

use amlink_engine::buffer::{Loan, Strided};

use super::{Form, Shape};

/// The packed bytes of the items that are copied together, which must stay in the cache from one field to the next.
const BATCH_BYTES: usize = 4 << 10;

/// Where some runs lie in the program's buffer, and where in the packed data.
#[derive(Clone, Copy)]
struct Places {
    spread: Strided,
    packed: Strided,
}

impl Places {
    #[inline(always)]
    fn moved(self, spread: isize, packed: usize) -> Self {
        Self {
            spread: Strided { at: self.spread.at.wrapping_add_signed(spread), ..self.spread },
            packed: Strided { at: self.packed.at + packed, ..self.packed },
        }
    }

    #[inline(always)]
    fn with_strides(self, spread: isize, packed: usize) -> Self {
        Self {
            spread: Strided { stride: spread, ..self.spread },
            packed: Strided { stride: packed as isize, ..self.packed },
        }
    }

    #[inline(always)]
    fn nth(self, index: usize) -> Self {
        self.moved(index as isize * self.spread.stride, index * self.packed.stride as usize)
    }
}

/// Copies `count` runs of `len` bytes.
trait CopyRuns {
    fn copy(&mut self, places: Places, len: usize, count: usize);
}

/// The program's buffer and the packed data, with the one that is written first.
struct Pack<'a, 't, 'f>(&'a mut Loan<'t>, &'a Loan<'f>);
struct Unpack<'a, 't, 'f>(&'a mut Loan<'t>, &'a Loan<'f>);

impl CopyRuns for Pack<'_, '_, '_> {
    #[inline(always)]
    fn copy(&mut self, Places { spread, packed }: Places, len: usize, count: usize) {
        self.0.copy_runs(packed, (self.1, spread), len, count);
    }
}

impl CopyRuns for Unpack<'_, '_, '_> {
    #[inline(always)]
    fn copy(&mut self, Places { spread, packed }: Places, len: usize, count: usize) {
        self.0.copy_runs(spread, (self.1, packed), len, count);
    }
}

const START: Places = Places { spread: Strided { at: 0, stride: 0 }, packed: Strided { at: 0, stride: 0 } };

impl Shape {
    /// Fills `to` with the bytes after the first `skip`, from a loan of the span.
    #[inline(always)]
    pub(crate) fn pack(&self, from: &Loan<'_>, skip: usize, to: &mut [u8]) {
        if self.is_dense() {
            from.copy_out(skip, to)
        } else {
            self.pack_loan(from, skip, &mut Loan::of_mut(to))
        }
    }

    /// The reverse of `pack`.
    #[inline(always)]
    pub(crate) fn unpack(&self, to: &mut Loan<'_>, skip: usize, from: &[u8]) {
        if self.is_dense() { to.copy_in(skip, from) } else { self.unpack_loan(to, skip, &Loan::of(from)) }
    }

    pub(crate) fn pack_loan(&self, from: &Loan<'_>, skip: usize, to: &mut Loan<'_>) {
        self.copy_part(START, skip, to.len(), &mut Pack(to, from));
    }

    pub(crate) fn unpack_loan(&self, to: &mut Loan<'_>, skip: usize, from: &Loan<'_>) {
        self.copy_part(START, skip, from.len(), &mut Unpack(to, from));
    }

    /// The places of a repetition's items, given those of its lowest byte.
    #[inline(always)]
    fn items_at(&self, places: Places, stride: isize, item: &Self) -> Places {
        places
            .moved(if stride < 0 { (self.span - item.span) as isize } else { 0 }, 0)
            .with_strides(stride, item.bytes)
    }

    /// Copies `len` bytes after the first `skip`. `places` are those of the lowest byte, and of the first that is copied.
    fn copy_part(&self, places: Places, mut skip: usize, len: usize, copier: &mut impl CopyRuns) {
        assert!(skip + len <= self.bytes, "a copy stays within its shape");
        let mut done = 0;
        match self.form.as_deref() {
            _ if len == 0 => {}
            None => copier.copy(places.moved(skip as isize, 0), len, 1),
            Some(Form::Repeat { stride, item }) => {
                let (first, mut index) = (self.items_at(places, *stride, item), skip / item.bytes);
                let batch = if item.is_dense() { usize::MAX } else { (BATCH_BYTES / item.bytes).max(1) };
                skip %= item.bytes;
                while done < len {
                    let (places, whole) =
                        (first.moved(index as isize * stride, done), ((len - done) / item.bytes).min(batch));
                    if skip > 0 || whole == 0 {
                        let part = (item.bytes - skip).min(len - done);
                        item.copy_part(places, std::mem::take(&mut skip), part, copier);
                        (index, done) = (index + 1, done + part);
                    } else {
                        item.copy_whole(places, whole, copier);
                        (index, done) = (index + whole, done + whole * item.bytes);
                    }
                }
            }
            Some(Form::List(items)) => {
                let first = items.partition_point(|&(before, _)| before <= skip) - 1;
                skip -= items[first].0;
                for (_, item) in &items[first..] {
                    let (places, part) =
                        (places.moved(item.start, done), (item.bytes - skip).min(len - done));
                    match item.is_dense() {
                        true => copier.copy(places.moved(skip as isize, 0), part, 1),
                        false => item.copy_part(places, skip, part, copier),
                    }
                    (skip, done) = (0, done + part);
                    if done == len {
                        break;
                    }
                }
            }
        }
    }

    /// Copies `count` whole instances of the shape. The longer of two repetitions becomes the inner loop.
    fn copy_whole(&self, places: Places, count: usize, copier: &mut impl CopyRuns) {
        match self.form.as_deref() {
            None => copier.copy(places, self.bytes, count),
            Some(Form::Repeat { stride, item }) => {
                let (inner, repeats) = (self.items_at(places, *stride, item), self.bytes / item.bytes);
                if count == 1 {
                    self.copy_part(places, 0, self.bytes, copier);
                } else if repeats >= count {
                    (0..count).for_each(|index| {
                        item.copy_whole(self.items_at(places.nth(index), *stride, item), repeats, copier)
                    });
                } else {
                    let Places { spread, packed } = places;
                    (0..repeats).for_each(|index| {
                        item.copy_whole(
                            inner.nth(index).with_strides(spread.stride, packed.stride as usize),
                            count,
                            copier,
                        )
                    });
                }
            }
            Some(Form::List(items)) => {
                for (before, item) in items {
                    match item.is_dense() {
                        true => copier.copy(places.moved(item.start, *before), item.bytes, count),
                        false => item.copy_whole(places.moved(item.start, *before), count, copier),
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Shapes whose runs do not overlap.
    fn shapes() -> impl Strategy<Value = Shape> {
        (1..40usize).prop_map(Shape::dense).prop_recursive(4, 24, 4, |inner| {
            let repeat = |(item, count, gap, is_reversed): (Shape, usize, isize, bool)| {
                item.repeat(count, (item.span as isize + gap) * if is_reversed { -1 } else { 1 }).unwrap()
            };
            let join = |items: Vec<(Shape, isize)>| {
                let placed = items.into_iter().scan(0, |end, (item, gap)| {
                    let by = *end + gap - item.start;
                    *end += gap + item.span as isize;
                    item.shift(by).ok()
                });
                Shape::join(placed.collect::<Vec<_>>().into_iter().rev()).unwrap()
            };
            prop_oneof![
                (inner.clone(), 1..12usize, 0..9isize, any::<bool>()).prop_map(repeat),
                proptest::collection::vec((inner, 0..9isize), 1..4).prop_map(join),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 400, ..Default::default()
        })]

        #[test]
        fn any_part_of_any_shape_is_copied_as_its_runs_say(shape in shapes(), cuts in any::<[u32; 2]>(), is_all: bool) {
            let skip = if is_all { 0 } else { cuts[0] as usize % shape.bytes };
            let len = if is_all { shape.bytes } else { cuts[1] as usize % (shape.bytes - skip + 1) };
            let buffer = Vec::from_iter((0..shape.span).map(|at| (at % 251 + 1) as u8));
            let (mut expected, mut holed) = (Vec::new(), vec![0; shape.span]);
            shape.walk(0, skip, len, &mut |at, len| {
                expected.extend_from_slice(&buffer[at..][..len]);
                holed[at..][..len].copy_from_slice(&buffer[at..][..len]);
            });
            let (mut packed, mut unpacked) = (vec![0; len], vec![0; shape.span]);
            shape.pack(&Loan::of(&buffer), skip, &mut packed);
            shape.unpack(&mut Loan::of_mut(&mut unpacked), skip, &packed);
            prop_assert_eq!((packed, unpacked), (expected, holed));
        }
    }
}
