//! Which of a file's bytes a rank sees. Those are its *stream*, and if it can write them they lie in the file in order.

use crate::{Datatype, Equivalence, ErrorClass, Result, datatype};

/// The last offset that the kernel takes.
const MAX_OFFSET: u64 = i64::MAX as u64;

#[derive(Clone)]
pub struct View {
    pub displacement: u64,
    pub element: Datatype,
    pub tile: Datatype,
    is_writable: bool,
}

impl Default for View {
    fn default() -> Self {
        Self {
            displacement: 0,
            element: u8::equivalent_datatype(),
            tile: u8::equivalent_datatype(),
            is_writable: true,
        }
    }
}

impl View {
    pub fn new(displacement: u64, element: &Datatype, tile: &Datatype, is_writable: bool) -> Result<Self> {
        if element.size() == 0 || !tile.size().is_multiple_of(element.size()) {
            let why =
                format!("a filetype of {} bytes is not made of elements of {}", tile.size(), element.size());
            return Err(ErrorClass::Type.because(why));
        }
        let (shape, mut end) = (datatype::shape(tile, 1)?, 0);
        let mut is_ordered = shape.start >= 0 && (shape.bytes == 0 || tile.extent() > 0);
        shape.walk(0, 0, shape.bytes, &mut |at, len| {
            is_ordered &= at >= std::mem::replace(&mut end, if is_writable { at + len } else { at })
        });
        if !is_ordered {
            return Err(
                ErrorClass::Type.because("a filetype's bytes must lie in order from offset 0 or later, and may overlap only for reading")
            );
        }
        Ok(Self { displacement, element: element.clone(), tile: tile.clone(), is_writable })
    }

    /// Refuses `len` bytes of the stream from `start` unless they all have a place, which is their own if it is writable.
    pub fn check(&self, start: u64, len: usize) -> Result<()> {
        let (size, end) = (self.tile.size() as u128, u128::from(start) + len as u128);
        let is_tiled = self.tile.true_bounds().len() <= self.tile.extent().unsigned_abs();
        if len > 0 && (size == 0 || (self.is_writable && !is_tiled && end > size)) {
            return Err(ErrorClass::Type.because(
                "the view has no place for that much: its filetype is empty, or overlaps the next",
            ));
        }
        let last = end.div_ceil(size.max(1)) * self.tile.extent().unsigned_abs() as u128
            + self.tile.true_bounds().end as u128;
        match end.max(last + u128::from(self.displacement)) <= MAX_OFFSET.into() {
            true => Ok(()),
            false => Err(ErrorClass::Arg.because("the offset is beyond the end of any file")),
        }
    }

    /// Visits the place in the file and the length of each run of `len` bytes of the stream, which have been checked.
    pub fn runs(&self, start: u64, len: usize, mut visit: impl FnMut(u64, usize)) {
        let size = self.tile.size() as u64;
        if len > 0 {
            let (first, skip) = (start / size, (start % size) as usize);
            let tiles =
                datatype::shape(&self.tile, (skip + len).div_ceil(size as usize)).expect("they were checked");
            let base = self.displacement + first * self.tile.extent() as u64 + tiles.start as u64;
            tiles.walk(base as usize, skip, len, &mut |at, len| visit(at as u64, len));
        }
    }

    /// The place in the file of one byte of the stream.
    pub fn place(&self, start: u64) -> u64 {
        let mut place = 0;
        self.runs(start, 1, |at, _| place = at);
        place
    }

    /// How many of `len` bytes of the stream lie before `end` in the file.
    pub fn before(&self, start: u64, len: usize, end: u64) -> usize {
        let (mut low, mut high) = (0, len);
        while low < high {
            let middle = low + (high - low) / 2;
            (low, high) =
                if self.place(start + middle as u64) < end { (middle + 1, high) } else { (low, middle) };
        }
        low
    }
}
