//! Making datatypes, and giving back the arguments that they were made from.

use amlink_mpi::{Datatype as Typed, Distribution, Order};

use super::TypeObject;
use crate::mpi::prelude::*;

/// A constructor's arguments, sorted by type as `MPI_Type_get_contents` gives them.
#[derive(Default)]
pub struct Contents {
    combiner: Int,
    integers: Vec<Int>,
    addresses: Vec<isize>,
    counts: Vec<i64>,
    datatypes: Vec<Rc<TypeObject>>,
}

trait Argument: Number {
    fn list(contents: &mut Contents) -> &mut Vec<Self>;
}

macro_rules! arguments {
    ($($type:ty: $list:ident),*) => {$(
        impl Argument for $type {
            fn list(contents: &mut Contents) -> &mut Vec<Self> {
                &mut contents.$list
            }
        }
    )*};
}
arguments!(Int: integers, isize: addresses, i64: counts);

impl Contents {
    fn of(combiner: Int, datatypes: &[Datatype]) -> Result<Self> {
        Ok(Self {
            combiner,
            datatypes: datatypes.iter().map(|one| one.get()).collect::<Result<_>>()?,
            ..Self::default()
        })
    }

    /// Whether it stands for one of Fortran's kinds. Such a datatype counts as predefined.
    pub fn is_of_kind(&self) -> bool {
        (COMBINER_F90_REAL..=COMBINER_F90_INTEGER).contains(&self.combiner)
    }

    fn with<A: Argument>(mut self, values: &[A]) -> Self {
        A::list(&mut self).extend(values);
        self
    }

    fn make(self, out: New<Datatype>, make: impl FnOnce(&[&Typed]) -> Result<Typed>) -> Result<()> {
        let made = make(&self.datatypes.iter().map(|object| &object.datatype).collect::<Vec<_>>())?;
        out.checked()?.put(Datatype::make(TypeObject::new(made, Some(self.into()), false, "")))
    }
}

/// The one datatype for a kind that is given by these `integers`, and is laid out as `sized` is.
pub fn of_kind(combiner: Int, integers: &[Int], sized: Datatype) -> Result<Datatype> {
    let is_it = |contents: &Rc<Contents>| contents.combiner == combiner && contents.integers == integers;
    if let Some(known) = Datatype::search(|object| object.contents.as_ref().is_some_and(is_it)) {
        return Ok(known);
    }
    let contents = Contents::of(combiner, &[])?.with(integers);
    Ok(Datatype::make(TypeObject::new(sized.get()?.datatype.clone(), Some(contents.into()), true, "")))
}

fn hvector<N: Argument>(
    count: N,
    block: N,
    stride: impl Argument,
    old: Datatype,
    out: New<Datatype>,
) -> Result<()> {
    let contents = Contents::of(COMBINER_HVECTOR, &[old])?.with(&[count, block]).with(&[stride]);
    contents.make(out, |of| {
        Ok(Typed::heterogeneous_vector(count.count()?, block.count()?, stride.offset(), of[0])?)
    })
}

/// Any of the four indexed forms. `lens` has one entry for all blocks, or one for each.
fn indexed<N: Argument>(
    combiner: Int,
    count: N,
    lens: &[N],
    starts: In<impl Argument>,
    old: Datatype,
    out: New<Datatype>,
) -> Result<()> {
    let starts = starts.slice(count.count()?)?;
    let blocks = starts
        .iter()
        .zip(lens.iter().cycle())
        .map(|(at, len)| Ok((at.offset(), len.count()?)))
        .collect::<Result<Vec<_>>>()?;
    let make = if matches!(combiner, COMBINER_INDEXED | COMBINER_INDEXED_BLOCK) {
        Typed::indexed
    } else {
        Typed::heterogeneous_indexed
    };
    Contents::of(combiner, &[old])?
        .with(&[count])
        .with(lens)
        .with(starts)
        .make(out, |of| Ok(make(&blocks, of[0])?))
}

fn structure<N: Argument>(
    count: N,
    lens: In<N>,
    starts: In<impl Argument>,
    types: In<Datatype>,
    out: New<Datatype>,
) -> Result<()> {
    let (lens, starts, types) =
        (lens.slice(count.count()?)?, starts.slice(count.count()?)?, types.slice(count.count()?)?);
    Contents::of(COMBINER_STRUCT, types)?.with(&[count]).with(lens).with(starts).make(out, |of| {
        let fields =
            (0..of.len()).map(|field| Ok((starts[field].offset(), lens[field].count()?, of[field].clone())));
        Ok(Typed::structured(&fields.collect::<Result<Vec<_>>>()?)?)
    })
}

fn naturals(values: &[impl Number]) -> Result<Vec<usize>> {
    values.iter().map(|value| value.natural(ErrorClass::Arg)).collect()
}

fn order_of(order: Int) -> Result<Order> {
    match order {
        ORDER_C => Ok(Order::C),
        ORDER_FORTRAN => Ok(Order::Fortran),
        _ => Err(ErrorClass::Arg
            .because(format_args!("{order} is neither MPI_ORDER_C nor MPI_ORDER_FORTRAN"))
            .into()),
    }
}

fn distribution((&kind, &block): (&Int, &Int)) -> Result<Distribution> {
    let block = || (block != DISTRIBUTE_DFLT_DARG).then(|| block.natural(ErrorClass::Arg)).transpose();
    match kind {
        DISTRIBUTE_NONE => Ok(Distribution::Whole),
        DISTRIBUTE_BLOCK => block().map(Distribution::Block),
        DISTRIBUTE_CYCLIC => block().map(Distribution::Cyclic),
        _ => Err(ErrorClass::Arg.because(format_args!("{kind} is no distribution")).into()),
    }
}

/// The contents of a datatype, for a function that has or lacks a list of large counts.
fn decode(datatype: Datatype, has_counts: bool) -> Result<Rc<Contents>> {
    match datatype.get()?.contents.clone() {
        Some(contents) if !has_counts && !contents.counts.is_empty() => {
            Err(ErrorClass::Type.because("the datatype was made with large counts: use the `_c` form").into())
        }
        contents => {
            Ok(contents
                .unwrap_or_else(|| Contents { combiner: COMBINER_NAMED, ..Contents::default() }.into()))
        }
    }
}

fn envelope<N: Number>(
    contents: &Contents,
    [integers, addresses, datatypes]: [Out<N>; 3],
    combiner: Out<Int>,
) -> Result<()> {
    integers.put_number(contents.integers.len())?;
    addresses.put_number(contents.addresses.len())?;
    datatypes.put_number(contents.datatypes.len())?;
    combiner.put(contents.combiner)
}

fn give(
    contents: &Contents,
    room: [impl Number; 3],
    integers: Out<Int>,
    addresses: Out<isize>,
    datatypes: Out<Datatype>,
) -> Result<()> {
    if contents.combiner == COMBINER_NAMED {
        return Err(ErrorClass::Type.because("a predefined datatype has no contents").into());
    }
    integers.fill(room[0].count()?, contents.integers.iter().copied())?;
    addresses.fill(room[1].count()?, contents.addresses.iter().copied())?;
    datatypes.fill(room[2].count()?, contents.datatypes.iter().map(|object| object.another_handle()))
}

functions! {
    fn Type_dup(oldtype: Datatype, newtype: New<Datatype>) {
        Contents::of(COMBINER_DUP, &[oldtype])?.make(newtype, |of| Ok(of[0].clone()))?;
        let (old, new) = (oldtype.get()?, newtype.read()?.get()?);
        new.is_committed.set(old.is_committed.get());
        old.attributes.copy_to(oldtype, (newtype.read()?, &new.attributes))
    }
    fn Type_hvector(count: Int, blocklength: Int, stride: isize, oldtype: Datatype, newtype: New<Datatype>) {
        hvector(count, blocklength, stride, oldtype, newtype)
    }
    fn Type_hindexed(count: Int, blocklengths: In<Int>, displacements: In<isize>, oldtype: Datatype, newtype: New<Datatype>) {
        indexed(COMBINER_HINDEXED, count, blocklengths.slice(count.count()?)?, displacements, oldtype, newtype)
    }
    fn Type_struct(count: Int, blocklengths: In<Int>, displacements: In<isize>, types: In<Datatype>, newtype: New<Datatype>) {
        structure(count, blocklengths, displacements, types, newtype)
    }
    fn Type_get_envelope(datatype: Datatype, integers: Out<Int>, addresses: Out<Int>, datatypes: Out<Int>, combiner: Out<Int>) {
        envelope(&*decode(datatype, false)?, [integers, addresses, datatypes], combiner)
    }
    fn Type_get_envelope_c(
        datatype: Datatype, integers: Out<i64>, addresses: Out<i64>, counts: Out<i64>, datatypes: Out<i64>, combiner: Out<Int>,
    ) {
        let contents = decode(datatype, true)?;
        counts.put_number(contents.counts.len())?;
        envelope(&contents, [integers, addresses, datatypes], combiner)
    }
    fn Type_get_contents(
        datatype: Datatype, max_integers: Int, max_addresses: Int, max_datatypes: Int,
        integers: Out<Int>, addresses: Out<isize>, datatypes: Out<Datatype>,
    ) {
        give(&*decode(datatype, false)?, [max_integers, max_addresses, max_datatypes], integers, addresses, datatypes)
    }
    fn Type_get_contents_c(
        datatype: Datatype, max_integers: i64, max_addresses: i64, max_counts: i64, max_datatypes: i64,
        integers: Out<Int>, addresses: Out<isize>, counts: Out<i64>, datatypes: Out<Datatype>,
    ) {
        let contents = decode(datatype, true)?;
        counts.fill(max_counts.count()?, contents.counts.iter().copied())?;
        give(&contents, [max_integers, max_addresses, max_datatypes], integers, addresses, datatypes)
    }
}

counted! {
    fn Type_contiguous(count: Count, oldtype: Datatype, newtype: New<Datatype>) {
        let contents = Contents::of(COMBINER_CONTIGUOUS, &[oldtype])?.with(&[count]);
        contents.make(newtype, |of| Ok(Typed::contiguous(count.count()?, of[0])?))
    }
    fn Type_vector(count: Count, blocklength: Count, stride: Count, oldtype: Datatype, newtype: New<Datatype>) {
        let contents = Contents::of(COMBINER_VECTOR, &[oldtype])?.with(&[count, blocklength, stride]);
        contents.make(newtype, |of| Ok(Typed::vector(count.count()?, blocklength.count()?, stride.offset(), of[0])?))
    }
    fn Type_create_hvector(count: Count, blocklength: Count, stride: Address, oldtype: Datatype, newtype: New<Datatype>) {
        hvector(count, blocklength, stride, oldtype, newtype)
    }
    fn Type_indexed(count: Count, blocklengths: In<Count>, displacements: In<Count>, oldtype: Datatype, newtype: New<Datatype>) {
        indexed(COMBINER_INDEXED, count, blocklengths.slice(count.count()?)?, displacements, oldtype, newtype)
    }
    fn Type_create_hindexed(
        count: Count, blocklengths: In<Count>, displacements: In<Address>, oldtype: Datatype, newtype: New<Datatype>,
    ) {
        indexed(COMBINER_HINDEXED, count, blocklengths.slice(count.count()?)?, displacements, oldtype, newtype)
    }
    fn Type_create_indexed_block(
        count: Count, blocklength: Count, displacements: In<Count>, oldtype: Datatype, newtype: New<Datatype>,
    ) {
        indexed(COMBINER_INDEXED_BLOCK, count, &[blocklength], displacements, oldtype, newtype)
    }
    fn Type_create_hindexed_block(
        count: Count, blocklength: Count, displacements: In<Address>, oldtype: Datatype, newtype: New<Datatype>,
    ) {
        indexed(COMBINER_HINDEXED_BLOCK, count, &[blocklength], displacements, oldtype, newtype)
    }
    fn Type_create_struct(
        count: Count, blocklengths: In<Count>, displacements: In<Address>, types: In<Datatype>, newtype: New<Datatype>,
    ) {
        structure(count, blocklengths, displacements, types, newtype)
    }
    fn Type_create_resized(oldtype: Datatype, lb: Address, extent: Address, newtype: New<Datatype>) {
        let contents = Contents::of(COMBINER_RESIZED, &[oldtype])?.with(&[lb, extent]);
        contents.make(newtype, |of| Ok(Typed::resized(lb.offset(), extent.offset(), of[0])?))
    }
    fn Type_create_subarray(
        ndims: Int, sizes: In<Count>, subsizes: In<Count>, starts: In<Count>, order: Int, oldtype: Datatype,
        newtype: New<Datatype>,
    ) {
        let len = ndims.natural(ErrorClass::Dims)?;
        let (sizes, subsizes, starts) = (sizes.slice(len)?, subsizes.slice(len)?, starts.slice(len)?);
        let contents = Contents::of(COMBINER_SUBARRAY, &[oldtype])?.with(&[ndims]).with(sizes).with(subsizes).with(starts);
        contents.with(&[order]).make(newtype, |of| {
            Ok(Typed::subarray(&naturals(sizes)?, &naturals(subsizes)?, &naturals(starts)?, order_of(order)?, of[0])?)
        })
    }
    fn Type_create_darray(
        size: Int, rank: Int, ndims: Int, gsizes: In<Count>, distribs: In<Int>, dargs: In<Int>, psizes: In<Int>, order: Int,
        oldtype: Datatype, newtype: New<Datatype>,
    ) {
        let len = ndims.natural(ErrorClass::Dims)?;
        let (sizes, kinds, blocks, grid) = (gsizes.slice(len)?, distribs.slice(len)?, dargs.slice(len)?, psizes.slice(len)?);
        if grid.iter().try_fold(1, |product: Int, &dim| product.checked_mul(dim)) != Some(size) {
            return Err(ErrorClass::Arg.because(format_args!("a grid of {grid:?} does not have {size} processes")).into());
        }
        let contents = Contents::of(COMBINER_DARRAY, &[oldtype])?.with(&[size, rank, ndims]).with(sizes).with(kinds);
        contents.with(blocks).with(grid).with(&[order]).make(newtype, |of| {
            let distributions = kinds.iter().zip(blocks).map(distribution).collect::<Result<Vec<_>>>()?;
            let (rank, order) = (rank.natural(ErrorClass::Arg)?, order_of(order)?);
            Ok(Typed::distributed_array(rank, &naturals(sizes)?, &distributions, &naturals(grid)?, order, of[0])?)
        })
    }
}
