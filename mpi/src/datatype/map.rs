//! The standard's type maps: a shape, with the bounds by which it repeats.

use super::shape::{Shape, fit};
use crate::Result;

#[derive(Clone, Debug)]
pub struct Map {
    pub shape: Shape,
    /// The lower and upper bound, unless it has no entries at all.
    bounds: Option<[isize; 2]>,
    /// The bounds were set by resizing, and so override those of other members of a structure.
    resized: bool,
    alignment: usize,
}

impl Map {
    const fn with(shape: Shape, bounds: Option<[isize; 2]>, alignment: usize) -> Self {
        Self { shape, bounds, resized: false, alignment }
    }

    pub fn basic(bytes: usize, alignment: usize) -> Self {
        Self::with(Shape::dense(bytes), Some([0, bytes as isize]), alignment)
    }

    #[inline(always)]
    pub fn lower_bound(&self) -> isize {
        self.bounds.map_or(0, |[lower, _]| lower)
    }

    #[inline(always)]
    pub fn extent(&self) -> isize {
        self.bounds.map_or(0, |[lower, upper]| upper - lower)
    }

    /// Moves each bound by its own amount.
    fn moved(&self, by: [i128; 2]) -> Result<Option<[isize; 2]>> {
        let Some([lower, upper]) = self.bounds else { return Ok(None) };
        let (lower, upper) = (fit(lower as i128 + by[0])?, fit(upper as i128 + by[1])?);
        fit(upper as i128 - lower as i128).map(|_| Some([lower, upper]))
    }

    pub fn shift(self, by: isize) -> Result<Self> {
        Ok(Self { bounds: self.moved([by as i128; 2])?, shape: self.shape.shift(by)?, ..self })
    }

    /// `count` copies, `stride` bytes apart.
    pub fn repeat(&self, count: usize, stride: isize) -> Result<Self> {
        let Some(steps) = count.checked_sub(1) else { return Ok(Self::with(Shape::default(), None, 1)) };
        let reach = fit(steps as i128 * stride as i128)? as i128;
        Ok(Self {
            shape: self.shape.repeat(count, stride)?,
            bounds: self.moved([reach.min(0), reach.max(0)])?,
            ..*self
        })
    }

    /// `count` copies, one after another.
    pub fn times(&self, count: usize) -> Result<Self> {
        self.repeat(count, self.extent())
    }

    /// The bytes in `count` extents.
    pub fn extents(&self, count: isize) -> Result<isize> {
        fit(count as i128 * self.extent() as i128)
    }

    pub fn join(members: impl IntoIterator<Item = Result<Self>>) -> Result<Self> {
        let (mut all, mut shapes) = (Self::with(Shape::default(), None, 1), Vec::new());
        for member in members {
            let member = member?;
            if member.resized && !all.resized {
                (all.resized, all.bounds) = (true, None);
            }
            if let Some([lower, upper]) = member.bounds.filter(|_| member.resized == all.resized) {
                all.bounds =
                    Some(all.bounds.map_or([lower, upper], |[low, high]| [low.min(lower), high.max(upper)]));
            }
            all.alignment = all.alignment.max(member.alignment);
            shapes.push(member.shape);
        }
        Ok(Self { shape: Shape::join(shapes)?, bounds: all.moved([0; 2])?, ..all })
    }

    /// With the padding that a C compiler would put at the end of a structure.
    pub fn padded(self) -> Result<Self> {
        let padding = if self.resized { 0 } else { (-self.extent()).rem_euclid(self.alignment as isize) };
        Ok(Self { bounds: self.moved([0, padding as i128])?, ..self })
    }

    pub fn resize(self, lower: isize, extent: isize) -> Result<Self> {
        Ok(Self { bounds: Some([lower, fit(lower as i128 + extent as i128)?]), resized: true, ..self })
    }
}
