//! Data in another representation than that of memory, and above all in the standard's `external32`.
//!
//! That has big-endian numbers of fixed sizes, with no padding. Its `long double` is IEEE 754's binary128.

use super::basic::Basic;
use super::float::{LongDouble, Quad};
use super::{Datatype, Recipe};
use crate::data::allocate;
use crate::{ErrorClass, Result};

const _: () = assert!(cfg!(target_endian = "little"));

/// One number of an element.
#[derive(Clone, Copy)]
struct Field {
    native_bytes: usize,
    external_bytes: usize,
    is_signed: bool,
    is_long_double: bool,
}

fn fields(element: &Datatype) -> impl Iterator<Item = Field> + Clone + use<> {
    let basic = element.basic().expect("the elements of C are all known");
    let (first, second) = basic.parts();
    let value = Field {
        native_bytes: first,
        external_bytes: element.0.external_bytes.unwrap_or(first),
        // This matters only if it is narrowed. The one other such type is the wide character.
        is_signed: matches!(basic, Basic::I64 | Basic::I64At),
        is_long_double: matches!(basic, Basic::LongDouble | Basic::ComplexLongDouble | Basic::LongDoubleAt),
    };
    let place = Field { native_bytes: second, external_bytes: second, is_long_double: false, ..value };
    [Some(value), basic.is_complex().then_some(value), (second > 0).then_some(place)].into_iter().flatten()
}

impl Field {
    fn encode(self, native: &[u8], external: &mut [u8]) -> Result<()> {
        let (kept, dropped) = native.split_at(self.external_bytes);
        if dropped.iter().any(|&byte| byte != self.extension(kept[kept.len() - 1])) {
            let why =
                format_args!("a value does not fit the {} bytes that its type has in external32", kept.len());
            return Err(ErrorClass::Conversion.because(why));
        } else if self.is_long_double {
            external.copy_from_slice(
                &Quad::from(bytemuck::pod_read_unaligned::<LongDouble>(native)).0.to_be_bytes(),
            );
        } else {
            external.copy_from_slice(kept);
            external.reverse();
        }
        Ok(())
    }

    fn decode(self, external: &[u8], native: &mut [u8]) {
        let (kept, added) = native.split_at_mut(self.external_bytes);
        kept.copy_from_slice(external);
        kept.reverse();
        added.fill(self.extension(external[0]));
        if self.is_long_double {
            let number = LongDouble::from(bytemuck::pod_read_unaligned::<Quad>(native));
            native.copy_from_slice(&number.0.to_le_bytes());
        }
    }

    /// What the bytes above an integer's `highest` one hold when it is widened.
    fn extension(self, highest: u8) -> u8 {
        if self.is_signed && highest >= 0x80 { 0xff } else { 0 }
    }
}

/// Visits the elements of `count` items in order, each with how many of it follow each other.
pub fn for_each_run(
    datatype: &Datatype,
    count: usize,
    visit: &mut dyn FnMut(&Datatype, usize) -> Result<()>,
) -> Result<()> {
    match (datatype.recipe(), datatype.recipe().of()) {
        _ if count == 0 || datatype.size() == 0 => Ok(()),
        (_, Some(of)) => for_each_run(of, count * (datatype.size() / of.size()), visit),
        (Recipe::Structured { fields }, _) => (0..count)
            .try_for_each(|_| fields.iter().try_for_each(|(_, count, of)| for_each_run(of, *count, visit))),
        _ => visit(datatype, count),
    }
}

/// The bytes of an element in `external32`.
pub fn element_bytes(element: &Datatype) -> Result<usize> {
    Ok(fields(element).map(|field| field.external_bytes).sum())
}

/// The same datatype in a representation whose elements have other sizes. Offsets that were given in bytes stay as they are.
pub fn rescaled(datatype: &Datatype, bytes_of: &dyn Fn(&Datatype) -> Result<usize>) -> Result<Datatype> {
    use Recipe::*;
    let inner = |of| rescaled(of, bytes_of);
    match datatype.recipe() {
        Named => bytes_of(datatype).map(|bytes| Datatype::opaque(bytes, 1)),
        Contiguous { count, of } => Datatype::contiguous(*count, &inner(of)?),
        Vector { count, block, stride, of } => Datatype::vector(*count, *block, *stride, &inner(of)?),
        HeterogeneousVector { count, block, stride, of } => {
            Datatype::heterogeneous_vector(*count, *block, *stride, &inner(of)?)
        }
        Indexed { blocks, of } => Datatype::indexed(blocks, &inner(of)?),
        HeterogeneousIndexed { blocks, of } => Datatype::heterogeneous_indexed(blocks, &inner(of)?),
        Structured { fields } => {
            let fields = fields.iter().map(|(at, count, of)| Ok((*at, *count, inner(of)?)));
            Datatype::structured(&fields.collect::<Result<Vec<_>>>()?)
        }
        Subarray { sizes, subsizes, starts, order, of } => {
            Datatype::subarray(sizes, subsizes, starts, *order, &inner(of)?)
        }
        DistributedArray { rank, sizes, distributions, grid, order, of } => {
            Datatype::distributed_array(*rank, sizes, distributions, grid, *order, &inner(of)?)
        }
        Resized { lower_bound, extent, of } => Datatype::resized(*lower_bound, *extent, &inner(of)?),
    }
}

fn for_each_field(
    datatype: &Datatype,
    count: usize,
    mut visit: impl FnMut(Field) -> Result<()>,
) -> Result<()> {
    for_each_run(datatype, count, &mut |element, count| {
        let fields = fields(element);
        (0..count).try_for_each(|_| fields.clone().try_for_each(&mut visit))
    })
}

/// Turns `count` packed items into `external32`.
pub fn encode(datatype: &Datatype, count: usize, mut native: &[u8]) -> Result<Vec<u8>> {
    let (mut external, mut done) = (allocate(native.len())?, 0);
    for_each_field(datatype, count, |field| {
        done += field.external_bytes;
        let number = native.split_off(..field.native_bytes).expect("it has all the items");
        field.encode(number, &mut external[done - field.external_bytes..done])
    })?;
    external.truncate(done);
    Ok(external)
}

/// The other way, for as many whole numbers of `count` items as there are.
pub fn decode(datatype: &Datatype, count: usize, mut external: &[u8]) -> Result<Vec<u8>> {
    let (mut native, mut done) = (allocate(count * datatype.size())?, 0);
    for_each_field(datatype, count, |field| {
        match external.split_off(..field.external_bytes) {
            Some(number) => {
                field.decode(number, &mut native[done..][..field.native_bytes]);
                done += field.native_bytes;
            }
            None => external = &[],
        }
        Ok(())
    })?;
    native.truncate(done);
    Ok(native)
}
