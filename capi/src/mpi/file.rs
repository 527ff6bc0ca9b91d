//! Files: opening, views and pointers.

pub mod access;
pub mod representation;

use std::cell::RefCell;
use std::ffi::{OsStr, c_char};
use std::io::SeekFrom;
use std::os::unix::ffi::OsStrExt;

use amlink_mpi::internal::{RawRequest, set_round_bytes, with_permissions};
use amlink_mpi::{Mode, Pointer};
use representation::Representation;

use crate::lock::Global;
use crate::mpi::datatype::TypeObject;
use crate::mpi::error::{Blamed, Errors, invoke};
use crate::mpi::hints::{BUFFER_SIZE, COLLECTIVE_BUFFERING, FILENAME, HintsInUse, OF_FILES, PERMISSIONS};
use crate::mpi::prelude::*;

const BYTE: Datatype = Datatype(0x247);
const DISPLACEMENT_CURRENT: i64 = -1;

/// The handler of the null file, which new files inherit.
static DEFAULT_ERRORS: Global<Errors> = Global(Errors::returning());

pub struct FileObject {
    inner: amlink_mpi::File<'static>,
    amode: Int,
    /// Its element and its filetype.
    types: RefCell<[Rc<TypeObject>; 2]>,
    representation: RefCell<Rc<Representation>>,
    /// A split access that has begun.
    split: RefCell<Option<RawRequest<'static>>>,
    errors: Errors,
    hints: HintsInUse,
    session: Session,
}
handle!(File(FileObject), 11, FILE_NULL, File, "file");

/// Waits until the I/O threads of all files have made the accesses that they were given.
pub fn await_file_accesses() {
    for file in File::select(|file, _| Some(file)).into_iter().filter_map(File::find) {
        amlink_mpi::internal::await_accesses(&file.inner);
    }
}

impl FileObject {
    fn take_hints(&self, info: Info) -> Result<()> {
        self.hints.update(info)?;
        let gathers = self.hints.value(&COLLECTIVE_BUFFERING).is_some_and(|value| value == "true");
        set_round_bytes(&self.inner, self.hints.number(&BUFFER_SIZE).filter(|_| gathers).unwrap_or(0));
        Ok(())
    }

    fn representation(&self) -> Rc<Representation> {
        self.representation.borrow().clone()
    }
}

impl File {
    pub fn blamed(self) -> Option<Blamed> {
        Some(Blamed::new(self, self.find().map_or(DEFAULT_ERRORS.0.get(), |object| object.errors.get())))
    }

    fn with_errors<T>(self, visit: impl FnOnce(&Errors) -> Result<T>) -> Result<T> {
        if self == FILE_NULL { visit(&DEFAULT_ERRORS.0) } else { visit(&self.get()?.errors) }
    }
}

impl Offset {
    fn natural(self) -> Result<u64> {
        self.0.natural(ErrorClass::Arg).map(|offset| offset as u64)
    }
}

fn give(offset: u64, out: Out<Offset>) -> Result<()> {
    out.put(Offset(i64::exactly(offset)?))
}

fn mode(amode: Int) -> Result<Mode> {
    let (has, access) = (|flag| amode & flag != 0, amode & (MODE_RDONLY | MODE_WRONLY | MODE_RDWR));
    let mode = match access {
        MODE_RDONLY if !has(MODE_EXCL) => Mode::read_only(),
        MODE_WRONLY => Mode::write_only(),
        MODE_RDWR if !has(MODE_SEQUENTIAL) => Mode::read_write(),
        _ => {
            return Err(ErrorClass::Amode
                .because(format_args!("the flags of mode {amode} do not go together"))
                .into());
        }
    };
    type Flag = (bool, fn(Mode) -> Mode);
    let flags: [Flag; 4] = [
        (has(MODE_CREATE), Mode::create),
        (has(MODE_CREATE) && has(MODE_EXCL), Mode::create_new),
        (has(MODE_APPEND), Mode::append),
        (has(MODE_DELETE_ON_CLOSE), Mode::delete_on_close),
    ];
    Ok(flags.into_iter().filter(|&(is_set, _)| is_set).fold(mode, |mode, (_, set)| set(mode)))
}

fn open(comm: Comm, filename: In<c_char>, amode: Int, info: Info, fh: New<File>) -> Result<()> {
    let (comm, name, hints) =
        (comm.get()?, fh.checked().and(filename.bytes())?, HintsInUse::new(OF_FILES, info)?);
    let permissions = hints.value(&PERMISSIONS).and_then(|octal| u32::from_str_radix(&octal, 8).ok());
    let inner = comm.open_file(OsStr::from_bytes(name), with_permissions(mode(amode)?, permissions))?;
    if name.len() <= MAX_INFO_VAL as usize {
        hints.set(&FILENAME, String::from_utf8_lossy(name).into());
    }
    let (types, errors) = (RefCell::new([BYTE.get()?, BYTE.get()?]), Errors::new(DEFAULT_ERRORS.0.get()));
    let (representation, split) = (Representation::named(b"native")?.into(), RefCell::default());
    let file =
        FileObject { inner, amode, types, representation, split, errors, hints, session: comm.session };
    file.take_hints(INFO_NULL)?;
    fh.put(File::make(file))
}

fn close(fh: Out<File>) -> Result<()> {
    let (handle, object) = (fh.read()?, fh.read()?.get()?);
    if Rc::strong_count(&object) > 2 || object.split.borrow().is_some() {
        return Err(ErrorClass::File
            .because("the file is in use by another thread, or by a split access")
            .into());
    }
    handle.release();
    fh.put(FILE_NULL)?;
    Ok(Rc::into_inner(object).expect("nothing else holds it").inner.close()?)
}

fn whence(offset: Offset, whence: Int) -> Result<SeekFrom> {
    match whence {
        SEEK_SET => offset.natural().map(SeekFrom::Start),
        SEEK_CUR => Ok(SeekFrom::Current(offset.0)),
        SEEK_END => Ok(SeekFrom::End(offset.0)),
        _ => Err(ErrorClass::Arg
            .because(format_args!("{whence} is none of MPI_SEEK_SET, _CUR and _END"))
            .into()),
    }
}

counted! {
    fn File_get_type_extent(fh: File, datatype: Datatype, extent: Out<Address>) on fh {
        extent.put(Address::exactly(fh.get()?.representation().in_file(&datatype.get()?.datatype)?.extent())?)
    }
}

functions! {
    fn File_open(comm: Comm, filename: In<c_char>, amode: Int, info: Info, fh: New<File>) {
        open(comm, filename, amode, info, fh).map_err(|failure| failure.blaming(FILE_NULL.blamed()))
    }
    fn File_close(fh: Out<File>) {
        let blamed = fh.read()?.blamed();
        close(fh).map_err(|failure| failure.blaming(blamed))
    }
    fn File_delete(filename: In<c_char>, _info: Info) {
        let deleted = amlink_mpi::File::delete(OsStr::from_bytes(filename.bytes()?));
        deleted.map_err(|error| Failure::from(error).blaming(FILE_NULL.blamed()))
    }
    fn File_get_size(fh: File, size: Out<Offset>) on fh { give(fh.get()?.inner.size()?, size) }
    fn File_set_size(fh: File, size: Offset) on fh { Ok(fh.get()?.inner.set_size(size.natural()?)?) }
    fn File_preallocate(fh: File, size: Offset) on fh { Ok(fh.get()?.inner.preallocate(size.natural()?)?) }
    fn File_sync(fh: File) on fh { Ok(fh.get()?.inner.sync()?) }
    fn File_get_group(fh: File, group: New<Group>) on fh { Group::give(fh.get()?.inner.group().clone(), fh.get()?.session, group) }
    fn File_get_amode(fh: File, amode: Out<Int>) on fh { amode.put(fh.get()?.amode) }
    fn File_set_atomicity(fh: File, flag: Int) on fh { Ok(fh.get()?.inner.set_atomic(flag != 0)?) }
    fn File_get_atomicity(fh: File, flag: Out<Int>) on fh { flag.put(fh.get()?.inner.is_atomic().into()) }
    fn File_set_info(fh: File, info: Info) on fh { fh.get()?.take_hints(info) }
    fn File_get_info(fh: File, info_used: New<Info>) on fh { fh.get()?.hints.report(info_used) }

    fn File_set_view(fh: File, disp: Offset, etype: Datatype, filetype: Datatype, datarep: In<c_char>, info: Info) on fh {
        let (file, types) = (fh.get()?, [etype.committed()?, filetype.committed()?]);
        let representation = Representation::named(datarep.bytes()?)?;
        file.take_hints(info)?;
        let displacement = match disp.0 {
            DISPLACEMENT_CURRENT if file.amode & MODE_SEQUENTIAL != 0 => {
                file.inner.seek_shared(SeekFrom::Current(0))?;
                file.inner.byte_offset(file.inner.position(Pointer::Shared)?)?
            }
            _ => disp.natural()?,
        };
        file.inner.set_view(displacement, &representation.in_file(&types[0].datatype)?, &representation.in_file(&types[1].datatype)?)?;
        file.representation.replace(representation);
        file.types.replace(types);
        Ok(())
    }
    fn File_get_view(fh: File, disp: Out<Offset>, etype: New<Datatype>, filetype: New<Datatype>, datarep: Out<c_char>) on fh {
        let file = fh.get()?;
        give(file.inner.view().0, disp)?;
        datarep.put_text(MAX_DATAREP_STRING as usize, &file.representation().name)?;
        let places = [etype.checked()?, filetype.checked()?];
        places.into_iter().zip(&*file.types.borrow()).try_for_each(|(place, object)| place.put(object.another_handle()))
    }
    fn File_seek(fh: File, offset: Offset, from: Int) on fh { Ok(fh.get()?.inner.seek(whence(offset, from)?)?) }
    fn File_seek_shared(fh: File, offset: Offset, from: Int) on fh { Ok(fh.get()?.inner.seek_shared(whence(offset, from)?)?) }
    fn File_get_position(fh: File, offset: Out<Offset>) on fh { give(fh.get()?.inner.position(Pointer::Individual)?, offset) }
    fn File_get_position_shared(fh: File, offset: Out<Offset>) on fh { give(fh.get()?.inner.position(Pointer::Shared)?, offset) }
    fn File_get_byte_offset(fh: File, offset: Offset, disp: Out<Offset>) on fh {
        give(fh.get()?.inner.byte_offset(offset.natural()?)?, disp)
    }

    fn File_create_errhandler(function: FileErrors, errhandler: New<Errhandler>) { Errhandler::create::<File>(function.0, errhandler) }
    fn File_set_errhandler(fh: File, errhandler: Errhandler) on fh { fh.with_errors(|errors| errors.set::<File>(errhandler)) }
    fn File_get_errhandler(fh: File, errhandler: New<Errhandler>) on fh {
        fh.with_errors(|errors| errhandler.checked()?.put(errors.get().retain()))
    }
    fn File_call_errhandler(fh: File, errorcode: Int) on fh {
        invoke(fh.blamed(), errorcode, &format!("raised error {errorcode}"));
        Ok(())
    }
}
