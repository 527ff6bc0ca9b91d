//! Reductions whose types are known only at run time.

pub mod predefined;

use std::borrow::Cow;

use amlink_am::internal::combiner as combiner_of;
use amlink_collective::Side;
use amlink_engine::buffer::Loan;
use amlink_engine::collective::operation::Combiner;
use bytemuck::Pod;
use predefined::Op;

use crate::data::Data;
use crate::{Datatype, ErrorClass, Result};

/// An operation, on elements of a certain size.
#[derive(Clone)]
pub struct Operation {
    pub(crate) combiner: Cow<'static, Combiner>,
    pub(crate) element_bytes: usize,
}

/// Items for a foreign function, as a program of its own would lay them out.
pub struct Operand<'a> {
    /// They include the padding at both ends.
    pub bytes: &'a mut [u8],
    /// The offset in those from which the datatype's offsets count. It is aligned for any element.
    pub origin: isize,
}

#[cold]
pub(crate) fn inapplicable(operation: Op) -> crate::Error {
    ErrorClass::Op.because(format_args!("the operation {operation:?} does not apply to this datatype"))
}

impl Operation {
    pub(crate) fn typed<T: Pod>(operation: impl amlink_am::Reduction<T> + 'static) -> Self {
        Self { combiner: Cow::Owned(combiner_of(operation)), element_bytes: size_of::<T>().max(1) }
    }

    /// One of the standard's, on a datatype whose elements are all alike.
    #[inline]
    pub fn predefined(operation: Op, datatype: &Datatype) -> Result<Self> {
        let refuse = || inapplicable(operation);
        let basic = datatype.basic().ok_or_else(refuse)?;
        let combiner = predefined::combiner(operation, basic).ok_or_else(refuse)?;
        Ok(Self { combiner: Cow::Borrowed(combiner), element_bytes: basic.size() })
    }

    /// A `function` that combines some left items into as many right ones. It runs only on a thread of the program's.
    pub fn foreign(
        commutes: bool,
        datatype: &Datatype,
        function: impl Fn(Operand<'_>, Operand<'_>, usize) + Send + Sync + 'static,
    ) -> Self {
        /// A call covers no more items than this, which bounds the copies and fits an `int`.
        const BATCH_BYTES: usize = 64 << 10;
        let (datatype, element_bytes) = (datatype.clone(), datatype.size().max(1));
        let batch = (BATCH_BYTES / element_bytes).max(1) * element_bytes;
        let combine = move |ours: &mut [u8], theirs: &[u8], side| {
            for (ours, theirs) in ours.chunks_mut(batch).zip(theirs.chunks(batch)) {
                let count = ours.len() / element_bytes;
                let map = datatype.map().times(count).expect("the buffers have that shape");
                let (shape, bounds) = (&map.shape, [map.lower_bound(), map.lower_bound() + map.extent()]);
                let low = shape.start.min(bounds[0]) & !15;
                let high = (shape.start + shape.span as isize).max(bounds[1]);
                let (mut left, mut right) = (Vec::<u128>::new(), Vec::new());
                let operands = if side == Side::Left { [theirs, ours] } else { [ours, theirs] };
                let start = (shape.start - low) as usize;
                for (room, items) in [&mut left, &mut right].into_iter().zip(operands) {
                    *room = vec![0; ((high - low) as usize).div_ceil(16)];
                    shape.unpack(&mut Loan::of_mut(room).narrow(start, shape.span), 0, items);
                }
                let [first, second] = [&mut left, &mut right]
                    .map(|room| Operand { bytes: bytemuck::cast_slice_mut(room), origin: -low });
                function(first, second, count);
                shape.pack(&Loan::of(&right).narrow(start, shape.span), 0, ours);
            }
        };
        Self { combiner: Cow::Owned(Combiner::deferred(commutes, combine)), element_bytes }
    }

    /// Combines `left` into `right`, on this rank alone.
    pub fn apply(&self, left: &Data<'_>, right: &mut Data<'_>) -> Result<()> {
        let mut result = right.extract(0, right.bytes())?;
        self.combiner.apply(&mut result, &left.extract(0, left.bytes())?, Side::Left);
        right.unpack(0, &result);
        Ok(())
    }
}
