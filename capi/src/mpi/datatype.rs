//! Datatypes: their handles, what can be asked of them, and packing.

pub mod construct;
pub mod external;

use std::cell::Cell;

use amlink_mpi::internal::{
    Basic, Shape, {self as mpi},
};
use construct::Contents;

use crate::mpi::attribute::{Attributes, Name};
use crate::mpi::prelude::*;

/// The header has it as an extension, which the ABI reserves.
const TYPECLASS_LOGICAL: Int = 191;

pub struct TypeObject {
    pub datatype: amlink_mpi::Datatype,
    is_committed: Cell<bool>,
    /// Absent if it is predefined.
    contents: Option<Rc<Contents>>,
    pub attributes: Attributes,
    pub name: Name,
}
handle!(Datatype(TypeObject), 7, DATATYPE_NULL, Type, "datatype");

impl TypeObject {
    fn new(
        datatype: amlink_mpi::Datatype,
        contents: Option<Rc<Contents>>,
        is_committed: bool,
        name: &str,
    ) -> Self {
        Self {
            datatype,
            is_committed: is_committed.into(),
            contents,
            attributes: Attributes::default(),
            name: Name::new(name),
        }
    }

    /// A handle on it, which is a new one unless it is predefined.
    pub fn another_handle(&self) -> Datatype {
        match &self.contents {
            None => Datatype(mpi::label(&self.datatype)),
            Some(contents) if contents.is_of_kind() => {
                Datatype::search(|known| std::ptr::eq(known, self)).expect("it cannot be freed")
            }
            contents => Datatype::make(Self::new(
                self.datatype.clone(),
                contents.clone(),
                self.is_committed.get(),
                "",
            )),
        }
    }
}

pub fn predefine() {
    for &(name, number, basic) in DATATYPES {
        let external_bytes = match name {
            "MPI_LONG" | "MPI_UNSIGNED_LONG" | "MPI_LONG_INT" => Some(4),
            "MPI_WCHAR" => Some(2),
            _ => None,
        };
        Datatype(number).predefine(TypeObject::new(
            mpi::narrowed(basic, number, external_bytes),
            None,
            true,
            name,
        ));
    }
}

impl Datatype {
    /// Its element and that one's size, if it is predefined and has no holes. This takes no handle table.
    #[inline(always)]
    pub fn plain(self) -> Option<(Basic, usize)> {
        const PLAIN: [Option<(Basic, u8)>; 256] = {
            let (mut table, mut row) = ([None; 256], 0);
            while row < DATATYPES.len() {
                let (_, number, basic) = DATATYPES[row];
                if basic.is_plain() {
                    table[number - DATATYPE_NULL.0] = Some((basic, basic.size() as u8));
                }
                row += 1;
            }
            table
        };
        PLAIN.get(self.0.wrapping_sub(DATATYPE_NULL.0))?.map(|(basic, size)| (basic, size.into()))
    }

    #[inline(always)]
    pub fn committed(self) -> Result<Rc<TypeObject>> {
        let uncommitted = || ErrorClass::Type.because("the datatype has not been committed").into();
        Some(self.get()?).filter(|object| object.is_committed.get()).ok_or_else(uncommitted)
    }

    /// Lets go of the handle. The last holder deletes its attributes first.
    #[inline]
    pub fn free(self) -> Result<()> {
        if self.slot().is_some() && self.is_last_holder() {
            self.get()?.attributes.delete_all(self)?;
        }
        self.release();
        Ok(())
    }

    /// That of `count` items. With none, programs pass any datatype, even the null one.
    #[inline(always)]
    pub fn shape(self, count: usize) -> Result<Shape> {
        #[inline(never)]
        fn look_up(datatype: Datatype, count: usize) -> Result<Shape> {
            if count == 0 {
                Ok(Shape::default())
            } else {
                Ok(mpi::shape(&datatype.committed()?.datatype, count)?)
            }
        }
        match self.plain().filter(|_| count < 1 << 48) {
            Some((_, size)) => Ok(Shape::dense(size * count)),
            None => look_up(self, count),
        }
    }
}

fn extent<N: Number>(datatype: Datatype, lb: Out<N>, extent: Out<N>) -> Result<()> {
    let datatype = &datatype.get()?.datatype;
    lb.put(N::exactly(datatype.lower_bound())?)?;
    extent.put(N::exactly(datatype.extent())?)
}

fn true_extent<N: Number>(datatype: Datatype, lb: Out<N>, extent: Out<N>) -> Result<()> {
    let bounds = datatype.get()?.datatype.true_bounds();
    lb.put(N::exactly(bounds.start)?)?;
    extent.put(N::exactly(bounds.len())?)
}

fn elements(status: In<Status>, datatype: Datatype, count: Out<impl Number>) -> Result<()> {
    count.put_number(datatype.get()?.datatype.elements_in(status.status()?.bytes()))
}

fn set_elements(status: Out<Status>, datatype: Datatype, count: impl Number) -> Result<()> {
    let (old, bytes) = (status.status()?, datatype.get()?.datatype.bytes_in(count.count()?));
    let bytes = bytes
        .ok_or_else(|| ErrorClass::Count.because("no message has that many elements of the datatype"))?;
    status.report(mpi::status(old.source_rank() as Int, old.tag(), bytes, old.is_cancelled()));
    Ok(())
}

/// Takes `len` bytes at the position in a packed buffer of `size`, and returns where they start.
fn advance<N: Number>(position: Out<N>, len: usize, size: N) -> Result<(usize, usize)> {
    let (at, size) = (position.read()?.natural(ErrorClass::Arg)?, size.natural(ErrorClass::Arg)?);
    if at + len > size {
        let why = format!("{len} bytes from position {at} do not fit a packed buffer of {size}");
        return Err(ErrorClass::Truncate.because(why).into());
    }
    position.put(N::exactly(at + len)?).map(|()| (at, size))
}

fn address(location: Source, address: Out<isize>) -> Result<()> {
    address.put(location.pointer().expose_provenance() as isize)
}

/// The predefined datatype whose name is `MPI_` and then `name`.
pub fn named(name: &str) -> Option<Datatype> {
    DATATYPES
        .iter()
        .find(|(known, ..)| known.strip_prefix("MPI_") == Some(name))
        .map(|&(_, number, _)| Datatype(number))
}

functions! {
    fn Type_match_size(typeclass: Int, size: Int, datatype: New<Datatype>) {
        let class = match typeclass {
            TYPECLASS_LOGICAL => "LOGICAL",
            TYPECLASS_INTEGER => "INTEGER",
            TYPECLASS_REAL => "REAL",
            TYPECLASS_COMPLEX => "COMPLEX",
            _ => return Err(ErrorClass::Arg.because(format_args!("{typeclass} is no class of types")).into()),
        };
        let none = || ErrorClass::Arg.because(format_args!("no {class} type has {size} bytes"));
        datatype.put(named(&format!("{class}{size}")).ok_or_else(none)?)
    }
    fn Type_get_value_index(value_type: Datatype, index_type: Datatype, pair_type: New<Datatype>) {
        value_type.get().and(index_type.get())?;
        let pairs = [
            ["FLOAT", "INT", "FLOAT_INT"], ["DOUBLE", "INT", "DOUBLE_INT"], ["LONG_DOUBLE", "INT", "LONG_DOUBLE_INT"],
            ["SHORT", "INT", "SHORT_INT"], ["INT", "INT", "2INT"], ["LONG", "INT", "LONG_INT"], ["INTEGER", "INTEGER", "2INTEGER"],
            ["REAL", "REAL", "2REAL"], ["DOUBLE_PRECISION", "DOUBLE_PRECISION", "2DOUBLE_PRECISION"],
        ];
        let found = pairs.iter().find(|[value, index, _]| (named(value), named(index)) == (Some(value_type), Some(index_type)));
        pair_type.put(found.and_then(|[.., pair]| named(pair)).unwrap_or(DATATYPE_NULL))
    }
    fn Type_commit(datatype: Out<Datatype>) {
        datatype.read()?.get().map(|object| object.is_committed.set(true))
    }
    fn Type_free(datatype: Out<Datatype>) {
        if datatype.read()?.get_made()?.contents.as_ref().is_some_and(|contents| contents.is_of_kind()) {
            return Err(ErrorClass::Type.because("the datatype of a kind of Fortran's cannot be freed").into());
        }
        datatype.read()?.free()?;
        datatype.put(DATATYPE_NULL)
    }
    fn Get_address(location: Source, result: Out<isize>) { address(location, result) }
    fn Address(location: Source, result: Out<isize>) { address(location, result) }
    fn Type_extent(datatype: Datatype, extent: Out<isize>) { extent.put(datatype.get()?.datatype.extent()) }
    fn Type_lb(datatype: Datatype, lb: Out<isize>) { lb.put(datatype.get()?.datatype.lower_bound()) }
    fn Type_ub(datatype: Datatype, ub: Out<isize>) {
        let datatype = &datatype.get()?.datatype;
        ub.put(datatype.lower_bound() + datatype.extent())
    }
    fn Type_size_x(datatype: Datatype, size: Out<i64>) { size.put_number(datatype.get()?.datatype.size()) }
    fn Type_get_extent_x(datatype: Datatype, lb: Out<i64>, len: Out<i64>) { extent(datatype, lb, len) }
    fn Type_get_true_extent_x(datatype: Datatype, lb: Out<i64>, len: Out<i64>) { true_extent(datatype, lb, len) }
    fn Get_elements_x(status: In<Status>, datatype: Datatype, count: Out<i64>) { elements(status, datatype, count) }
    fn Status_set_elements_x(status: Out<Status>, datatype: Datatype, count: i64) { set_elements(status, datatype, count) }
}

counted! {
    fn Type_size(datatype: Datatype, size: Out<Count>) { size.put_number(datatype.get()?.datatype.size()) }
    fn Type_get_extent(datatype: Datatype, lb: Out<Address>, len: Out<Address>) { extent(datatype, lb, len) }
    fn Type_get_true_extent(datatype: Datatype, lb: Out<Address>, len: Out<Address>) { true_extent(datatype, lb, len) }
    fn Get_count(status: In<Status>, datatype: Datatype, count: Out<Count>) {
        count.put_number(status.status()?.count(&datatype.get()?.datatype))
    }
    fn Get_elements(status: In<Status>, datatype: Datatype, count: Out<Count>) { elements(status, datatype, count) }
    fn Status_set_elements(status: Out<Status>, datatype: Datatype, count: Count) { set_elements(status, datatype, count) }
    fn Pack_size(incount: Count, datatype: Datatype, comm: Comm, size: Out<Count>) on comm {
        size.put_number(incount.count()?.checked_mul(datatype.get()?.datatype.size()))
    }
    fn Pack(
        inbuf: Source, incount: Count, datatype: Datatype, outbuf: Target, outsize: Count, position: Out<Count>, comm: Comm,
    ) on comm {
        let data = inbuf.data(incount, datatype)?;
        let (at, size) = advance(position, data.bytes(), outsize)?;
        data.copy_to(0, &mut outbuf.bytes(size)?, at, data.bytes());
        Ok(())
    }
    fn Unpack(
        inbuf: Source, insize: Count, position: Out<Count>, outbuf: Target, outcount: Count, datatype: Datatype, comm: Comm,
    ) on comm {
        let mut data = outbuf.data(outcount, datatype)?;
        let (len, (at, size)) = (data.bytes(), advance(position, data.bytes(), insize)?);
        inbuf.bytes(size)?.copy_to(at, &mut data, 0, len);
        Ok(())
    }
}
