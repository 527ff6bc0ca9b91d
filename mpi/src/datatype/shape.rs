//! Where a datatype's bytes lie, in the order that they are sent.
//!
//! A shape is a tree whose size follows the description and not the data. A walk can start at any byte, so a long
//! transfer goes piece by piece with no packed copy of the whole.

mod copy;

use std::sync::Arc;

use crate::{ErrorClass, Result};

/// Runs of bytes, in an order.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    /// The offset of its lowest byte.
    pub start: isize,
    /// From there to just past its highest.
    pub span: usize,
    /// The bytes in all its runs.
    pub bytes: usize,
    /// Absent if it is a single run.
    form: Option<Arc<Form>>,
}

#[derive(Debug)]
enum Form {
    Repeat {
        stride: isize,
        item: Shape,
    },
    /// Each item with the bytes before it. Its start counts from the list's.
    List(Vec<(usize, Shape)>),
}

/// Does arithmetic on offsets safely: products of two of them fit the argument.
#[inline]
pub fn fit(offset: i128) -> Result<isize> {
    isize::try_from(offset).map_err(|_| ErrorClass::Count.because("the data would be larger than any memory"))
}

impl Shape {
    /// One run from offset 0.
    #[inline(always)]
    pub fn dense(bytes: usize) -> Self {
        Self { start: 0, span: bytes, bytes, form: None }
    }

    /// Whether it is a single run.
    #[inline(always)]
    pub fn is_dense(&self) -> bool {
        self.form.is_none()
    }

    /// Drops all but its first `bytes`. Unless it is dense, its span stays as it was.
    pub(crate) fn truncate(&mut self, bytes: usize) {
        self.bytes = self.bytes.min(bytes);
        self.span = if self.is_dense() { self.bytes } else { self.span };
    }

    #[inline]
    pub(crate) fn shift(self, by: isize) -> Result<Self> {
        let start = if self.bytes == 0 { 0 } else { fit(self.start as i128 + by as i128)? };
        fit(start as i128 + self.span as i128).map(|_| Self { start, ..self })
    }

    #[inline(always)]
    pub(crate) fn repeat(&self, count: usize, stride: isize) -> Result<Self> {
        let bytes = fit(count as i128 * self.bytes as i128)? as usize;
        if self.is_dense() && stride == self.bytes as isize && self.start == 0 {
            return Ok(Self::dense(bytes));
        }
        self.repeat_apart(count, stride, bytes)
    }

    fn repeat_apart(&self, count: usize, stride: isize, bytes: usize) -> Result<Self> {
        if bytes == 0 {
            return Ok(Self::default());
        } else if count == 1 {
            return Ok(self.clone());
        }
        let reach = fit((count - 1) as i128 * stride as i128)?;
        let span = fit(reach.unsigned_abs() as i128 + self.span as i128)? as usize;
        let touching = self.is_dense() && stride == self.bytes as isize;
        let form = (!touching).then(|| Arc::new(Form::Repeat { stride, item: self.clone() }));
        Self { start: self.start, span, bytes, form }.shift(reach.min(0))
    }

    pub(crate) fn join(shapes: impl IntoIterator<Item = Self>) -> Result<Self> {
        let (mut items, mut bytes) = (Vec::<(usize, Self)>::new(), 0);
        for shape in shapes.into_iter().filter(|shape| shape.bytes > 0) {
            let before = bytes;
            bytes = fit(bytes as i128 + shape.bytes as i128)? as usize;
            match items.last_mut() {
                Some((_, last)) if last.is_dense() && shape.is_dense() && last.end() == shape.start => {
                    (last.bytes, last.span) = (last.bytes + shape.bytes, last.span + shape.span);
                }
                _ => items.push((before, shape)),
            }
        }
        if items.len() <= 1 {
            return Ok(items.pop().unwrap_or_default().1);
        }
        let (start, end) = items.iter().fold((isize::MAX, isize::MIN), |(low, high), (_, item)| {
            (low.min(item.start), high.max(item.end()))
        });
        let span = fit(end as i128 - start as i128)? as usize;
        items.iter_mut().for_each(|(_, item)| item.start -= start);
        Ok(Self { start, span, bytes, form: Some(Arc::new(Form::List(items))) })
    }

    /// The shape of the `len` bytes after the first `skip`, which it must have.
    pub(crate) fn part(&self, skip: usize, len: usize) -> Self {
        const FITS: &str = "a part is no larger than the whole";
        let end = skip + len;
        // The bytes of an item that has `before` bytes ahead of it, and whose lowest byte is `at` that offset.
        let cut = |item: &Self, before: usize, at: isize| {
            let (from, to) = (skip.saturating_sub(before), (end - before).min(item.bytes));
            item.part(from, to - from).shift(at - item.start).expect(FITS)
        };
        match self.form.as_deref() {
            _ if len == 0 => Self::default(),
            _ if len == self.bytes => self.clone(),
            None => Self { start: self.start + skip as isize, ..Self::dense(len) },
            Some(Form::Repeat { stride, item }) => {
                let base = if *stride < 0 { self.end() - item.span as isize } else { self.start };
                let at = |index: usize| base + index as isize * stride;
                let (first, last) = (skip / item.bytes, (end - 1) / item.bytes);
                let head = cut(item, first * item.bytes, at(first));
                if first == last {
                    return head;
                }
                let whole = item
                    .repeat(last - first - 1, *stride)
                    .and_then(|all| all.shift(at(first + 1) - item.start));
                Self::join([head, whole.expect(FITS), cut(item, last * item.bytes, at(last))]).expect(FITS)
            }
            Some(Form::List(items)) => {
                let items = &items[items.partition_point(|&(before, _)| before <= skip) - 1..];
                let within = items.iter().take_while(|&&(before, _)| before < end);
                Self::join(within.map(|(before, item)| cut(item, *before, self.start + item.start)))
                    .expect(FITS)
            }
        }
    }

    fn end(&self) -> isize {
        self.start + self.span as isize
    }

    /// Visits the offset and length of each run that holds any of the `len` bytes after the first `skip`. The lowest byte
    /// is at `base`.
    pub(crate) fn walk(
        &self,
        base: usize,
        mut skip: usize,
        mut len: usize,
        visit: &mut impl FnMut(usize, usize),
    ) {
        assert!(skip + len <= self.bytes, "a walk stays within its shape");
        let mut enter = |item: &Self, at: usize, skip: usize, len: &mut usize| {
            let part = (item.bytes - skip).min(*len);
            if item.is_dense() {
                visit(at + skip, part)
            } else {
                item.walk(at, skip, part, visit)
            }
            *len -= part;
        };
        match self.form.as_deref() {
            _ if len == 0 => {}
            None => enter(self, base, skip, &mut len),
            Some(Form::Repeat { stride, item }) => {
                let first = if *stride < 0 { base + self.span - item.span } else { base };
                let mut at = first.wrapping_add_signed((skip / item.bytes) as isize * stride);
                skip %= item.bytes;
                while len > 0 {
                    enter(item, at, std::mem::take(&mut skip), &mut len);
                    at = at.wrapping_add_signed(*stride);
                }
            }
            Some(Form::List(items)) => {
                let mut index = items.partition_point(|&(before, _)| before <= skip) - 1;
                skip -= items[index].0;
                while len > 0 {
                    let item = &items[index].1;
                    enter(item, base + item.start as usize, std::mem::take(&mut skip), &mut len);
                    index += 1;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Shape;

    fn offsets(shape: &Shape) -> Vec<isize> {
        let mut all = Vec::new();
        shape.walk(0, 0, shape.bytes, &mut |at, len| {
            all.extend((at..at + len).map(|at| shape.start + at as isize))
        });
        all
    }

    #[test]
    fn every_part_of_a_shape_has_the_same_bytes_as_the_whole() {
        let fields =
            Shape::join([Shape::dense(3).shift(9).unwrap(), Shape::dense(2).repeat(3, -3).unwrap()]).unwrap();
        for stride in [20, -20] {
            let whole = Shape::join([fields.repeat(4, stride).unwrap(), Shape::dense(4).shift(200).unwrap()])
                .unwrap();
            for (skip, len) in
                (0..=whole.bytes).flat_map(|skip| (0..=whole.bytes - skip).map(move |len| (skip, len)))
            {
                assert_eq!(offsets(&whole.part(skip, len)), offsets(&whole)[skip..skip + len]);
            }
        }
    }
}
