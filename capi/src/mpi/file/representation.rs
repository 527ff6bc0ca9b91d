//! How a file holds its data: as memory does, in `external32`, or as the program has registered. A whole access is converted at once.

use std::cell::RefCell;
use std::ffi::c_char;

use amlink_engine::buffer::Loan;
use amlink_mpi::Status;
use amlink_mpi::internal::{self as mpi, Data, external};

use crate::lock::{Global, outside};
use crate::mpi::prelude::*;

static REGISTERED: Global<RefCell<Vec<Rc<Representation>>>> = Global(RefCell::new(Vec::new()));

/// The program's buffer, with its count and datatype.
type Items = (Raw, usize, Datatype);
/// Converts so many elements between the program's buffer and a dense one.
type Convert = Box<dyn Fn(Items, Raw) -> Result<()>>;

pub struct Representation {
    pub name: Vec<u8>,
    kind: Kind,
}

enum Kind {
    Native,
    External32,
    /// With no function to read or to write, the bytes are copied as they are.
    Registered {
        read: Option<Convert>,
        write: Option<Convert>,
        extent: ExtentFunction,
        state: Raw,
    },
}

impl Representation {
    pub fn named(name: &[u8]) -> Result<Rc<Self>> {
        let kind = match &*name.to_ascii_lowercase() {
            b"native" | b"internal" => Kind::Native,
            b"external32" => Kind::External32,
            _ => {
                let unknown = || {
                    ErrorClass::UnsupportedDatarep
                        .because(format_args!("there is no representation `{}`", name.escape_ascii()))
                };
                return Ok(REGISTERED
                    .0
                    .borrow()
                    .iter()
                    .find(|known| known.name == name)
                    .cloned()
                    .ok_or_else(unknown)?);
            }
        };
        Ok(Rc::new(Self { name: name.into(), kind }))
    }

    pub fn is_native(&self) -> bool {
        matches!(self.kind, Kind::Native)
    }

    /// A datatype as it lies in the file.
    pub fn in_file(&self, datatype: &amlink_mpi::Datatype) -> Result<amlink_mpi::Datatype> {
        Ok(match self.kind {
            Kind::Native => datatype.clone(),
            Kind::External32 => external::rescaled(datatype, &external::element_bytes)?,
            Kind::Registered { extent, state, .. } => external::rescaled(datatype, &|element| {
                let mut bytes = 0;
                // SAFETY: the program registered it to be called so.
                let code = outside(|| unsafe { extent(Datatype(mpi::label(element)), &mut bytes, state) });
                let refusal = || {
                    ErrorClass::Conversion
                        .because(format_args!("the extent function returned {code}, with {bytes} bytes"))
                };
                usize::try_from(bytes).ok().filter(|&bytes| bytes > 0 && code == SUCCESS).ok_or_else(refusal)
            })?,
        })
    }

    /// A datatype, and room for `count` items of it as they lie in the file.
    fn room(&self, count: usize, datatype: Datatype) -> Result<(amlink_mpi::Datatype, Vec<u8>)> {
        let native = datatype.get()?.datatype.clone();
        let stored = self.in_file(&native)?;
        let room = mpi::allocate(stored.size().saturating_mul(count))?;
        Ok((native, room))
    }

    /// The data in this representation, unless that is how it is already.
    pub fn encode(&self, (buffer, count, datatype): Items, data: &Data<'_>) -> Result<Option<Vec<u8>>> {
        Ok(match &self.kind {
            _ if data.bytes() == 0 => None,
            Kind::Native | Kind::Registered { write: None, .. } => None,
            Kind::External32 => {
                Some(external::encode(&datatype.get()?.datatype, count, &data.extract(0, data.bytes())?)?)
            }
            Kind::Registered { write: Some(convert), .. } => {
                let (native, mut room) = self.room(count, datatype)?;
                let elements = native.elements_in(data.bytes()).expect("the items are whole");
                convert((buffer, elements, datatype), room.as_mut_ptr().cast()).map(|()| Some(room))?
            }
        })
    }

    /// The bytes in memory of the whole elements among the first `found` bytes of items that take `stored` bytes each in the file.
    fn native_bytes(&self, native: &amlink_mpi::Datatype, stored: usize, mut found: usize) -> Result<usize> {
        let mut runs = Vec::new();
        external::for_each_run(native, usize::from(!found.is_multiple_of(stored)), &mut |element, len| {
            runs.push((element.clone(), len));
            Ok(())
        })?;
        let mut bytes = found / stored * native.size();
        found %= stored;
        for (element, len) in runs {
            let each = self.in_file(&element)?.size();
            bytes += len.min(found / each) * element.size();
            found = found.saturating_sub(len * each);
        }
        Ok(bytes)
    }

    /// Fills the data from what `read` finds in this representation.
    pub fn read(
        &self,
        (buffer, count, datatype): Items,
        data: &mut Data<'_>,
        read: impl FnOnce(&mut Data<'_>) -> amlink_mpi::Result<Status>,
    ) -> Result<Status> {
        if data.bytes() == 0 || matches!(self.kind, Kind::Native | Kind::Registered { read: None, .. }) {
            return Ok(read(data)?);
        }
        let (native, mut room) = self.room(count, datatype)?;
        let found = read(&mut Data::dense(Loan::of_mut(&mut room)))?.bytes();
        let bytes = if let Kind::Registered { read: Some(convert), .. } = &self.kind {
            let bytes = self.native_bytes(&native, room.len() / count, found)?;
            let elements = native.elements_in(bytes).expect("the elements are whole");
            convert((buffer, elements, datatype), room.as_mut_ptr().cast()).map(|()| bytes)?
        } else {
            let decoded = external::decode(&native, count, &room[..found])?;
            data.unpack(0, &decoded);
            decoded.len()
        };
        Ok(mpi::status(ANY_SOURCE, ANY_TAG, bytes, false))
    }
}

fn register<N: Number + 'static>(
    datarep: In<c_char>,
    conversions: [Option<ConversionFunction<N>>; 2],
    extent: FileExtent,
    state: Target,
) -> Result<()> {
    let (name, state): (_, Raw) = (datarep.bytes()?, state.pointer().cast());
    let Some(extent) = extent.0.filter(|_| (1..MAX_DATAREP_STRING as usize).contains(&name.len())) else {
        let why = format!(
            "a representation needs an extent function, and a name of 1 to {} bytes",
            MAX_DATAREP_STRING - 1
        );
        return Err(ErrorClass::Arg.because(why).into());
    };
    if Representation::named(name).is_ok() {
        return Err(ErrorClass::DupDatarep
            .because(format_args!("there is a representation `{}` already", name.escape_ascii()))
            .into());
    }
    let wrap = |function: ConversionFunction<N>| -> Convert {
        Box::new(move |(buffer, elements, datatype), stored| {
            let elements = N::exactly(elements)?;
            // SAFETY: the program registered it to be called so, and both buffers have room for those elements.
            match outside(|| unsafe { function(buffer, datatype, elements, stored, 0, state) }) {
                SUCCESS => Ok(()),
                code => Err(ErrorClass::Conversion
                    .because(format_args!("the conversion function returned {code}"))
                    .into()),
            }
        })
    };
    let [read, write] = conversions.map(|function| function.map(wrap));
    REGISTERED.0.borrow_mut().push(Rc::new(Representation {
        name: name.into(),
        kind: Kind::Registered { read, write, extent, state },
    }));
    Ok(())
}

functions! {
    fn Register_datarep(datarep: In<c_char>, read_fn: Conversion, write_fn: Conversion, extent_fn: FileExtent, extra_state: Target) {
        register(datarep, [read_fn.0, write_fn.0], extent_fn, extra_state).map_err(|failure| failure.blaming(FILE_NULL.blamed()))
    }
    fn Register_datarep_c(
        datarep: In<c_char>, read_fn: ConversionWide, write_fn: ConversionWide, extent_fn: FileExtent, extra_state: Target,
    ) {
        register(datarep, [read_fn.0, write_fn.0], extent_fn, extra_state).map_err(|failure| failure.blaming(FILE_NULL.blamed()))
    }
}
