//! Reads and writes.

use amlink_engine::buffer::{Loan, Scope};
use amlink_mpi::Pointer;
use amlink_mpi::internal::{
    Data, Direction, RawRequest, agree_on_conversion, read_file, start_file_access, write_file,
};

use super::FileObject;
use crate::mpi::environment::rank;
use crate::mpi::prelude::*;

/// An access, with whether it is collective. It reads into a buffer that may be written, and otherwise writes.
struct Access<B> {
    file: Rc<FileObject>,
    how: (Pointer, bool),
    items: (B, usize, Datatype),
}

impl<B: Buffer> Access<B> {
    fn new(
        fh: File,
        how: (Pointer, bool),
        (buffer, count, datatype): (B, impl Number, Datatype),
    ) -> Result<Self> {
        let file = fh.get()?;
        if file.amode & MODE_SEQUENTIAL != 0 && how.0 != Pointer::Shared {
            return Err(ErrorClass::UnsupportedOperation
                .because("a sequential file has only its shared pointer")
                .into());
        }
        Ok(Self { file, how, items: (buffer, count.count()?, datatype) })
    }

    fn run(self) -> Result<amlink_mpi::Status> {
        let (Self { file, how: (pointer, is_collective), items: (buffer, count, datatype) }, representation) =
            (&self, self.file.representation());
        let (mut data, items) =
            (buffer.shaped(datatype.shape(*count)?)?, (buffer.pointer().cast(), *count, *datatype));
        if B::IS_WRITABLE {
            return representation
                .read(items, &mut data, |data| read_file(&file.inner, *pointer, *is_collective, data));
        }
        let encoded = representation.encode(items, &data);
        let needs_agreement = *is_collective && !representation.is_native();
        let agreed = needs_agreement.then(|| agree_on_conversion(&file.inner, encoded.is_ok()));
        let (encoded, _) = (encoded?, agreed.transpose()?);
        let converted = encoded.as_deref().map(|bytes| Data::dense(Loan::of(bytes)));
        let ended = write_file(&file.inner, *pointer, *is_collective, converted.as_ref().unwrap_or(&data))?;
        Ok(if converted.is_some() {
            amlink_mpi::internal::status(ANY_SOURCE, ANY_TAG, data.bytes(), false)
        } else {
            ended
        })
    }

    /// A conversion may call the program, so an access that needs one is made at once.
    fn start(self) -> Result<RawRequest<'static>> {
        if !self.file.representation().is_native() {
            return Ok(RawRequest::finished(rank()?, self.run()?));
        }
        let Self { file, how: (pointer, is_collective), items: (buffer, count, datatype) } = self;
        let direction = if B::IS_WRITABLE { Direction::Read } else { Direction::Write };
        Ok(start_file_access(
            &file.inner,
            (direction, pointer, is_collective),
            buffer.shaped(datatype.shape(count)?)?,
            &Scope::forever(),
        )?)
    }

    fn begin(self) -> Result<()> {
        let file = self.file.clone();
        if file.split.borrow().is_some() {
            return Err(ErrorClass::Io.because("the file has a split access that has not ended").into());
        }
        self.start().map(|raw| *file.split.borrow_mut() = Some(raw))
    }
}

fn end(fh: File, status: Out<Status>) -> Result<()> {
    let raw = fh
        .get()?
        .split
        .take()
        .ok_or_else(|| ErrorClass::Io.because("the file has no split access to end"))?;
    let (ended, outcome) = raw.finish(true).map(|_| raw.conclude())?;
    status.report(ended);
    Ok(outcome?)
}

/// Each row has the buffer, any offset, the pointer and whether it is collective; and then the functions of each form.
/// An immediate one must not wait for other ranks, so it is never made as a collective.
macro_rules! accesses {
    ($($buffer:ident $offset:tt $pointer:expr, $collective:literal: $blocking:ident $(, immediate $immediate:ident)? $(, split $split:ident)?;)*) => {
        accesses!(@ [] $([blocking $blocking $buffer $offset $pointer, $collective]
            $([immediate $immediate $buffer $offset $pointer, false])? $([split $split $buffer $offset $pointer, $collective])?)*);
    };
    (@ [$($done:tt)*]) => { counted! { $($done)* } };
    (@ [$($done:tt)*] [blocking $name:ident $buffer:ident ($($offset:ident)?) $pointer:expr, $collective:literal] $($rest:tt)*) => {
        accesses!(@ [$($done)*
            fn $name(fh: File, $($offset: Offset,)? buf: $buffer, count: Count, datatype: Datatype, status: Out<Status>) on fh {
                Access::new(fh, ($pointer, $collective), (buf, count, datatype))?.run().map(|ended| status.report(ended))
            }
        ] $($rest)*);
    };
    (@ [$($done:tt)*] [immediate $name:ident $buffer:ident ($($offset:ident)?) $pointer:expr, $collective:literal] $($rest:tt)*) => {
        accesses!(@ [$($done)*
            fn $name(fh: File, $($offset: Offset,)? buf: $buffer, count: Count, datatype: Datatype, request: New<Request>) on fh {
                request.checked()?.put(Request::of(Access::new(fh, ($pointer, $collective), (buf, count, datatype))?.start()?, fh.blamed()))
            }
        ] $($rest)*);
    };
    (@ [$($done:tt)*] [split $name:ident $buffer:ident ($($offset:ident)?) $pointer:expr, $collective:literal] $($rest:tt)*) => {
        accesses!(@ [$($done)*
            fn $name(fh: File, $($offset: Offset,)? buf: $buffer, count: Count, datatype: Datatype) on fh {
                Access::new(fh, ($pointer, $collective), (buf, count, datatype))?.begin()
            }
        ] $($rest)*);
    };
}

accesses! {
    Target (offset) Pointer::At(offset.natural()?), false: File_read_at, immediate File_iread_at;
    Target (offset) Pointer::At(offset.natural()?), true: File_read_at_all, immediate File_iread_at_all, split File_read_at_all_begin;
    Target () Pointer::Individual, false: File_read, immediate File_iread;
    Target () Pointer::Individual, true: File_read_all, immediate File_iread_all, split File_read_all_begin;
    Target () Pointer::Shared, false: File_read_shared, immediate File_iread_shared;
    Target () Pointer::Shared, true: File_read_ordered, split File_read_ordered_begin;
    Source (offset) Pointer::At(offset.natural()?), false: File_write_at, immediate File_iwrite_at;
    Source (offset) Pointer::At(offset.natural()?), true: File_write_at_all, immediate File_iwrite_at_all, split File_write_at_all_begin;
    Source () Pointer::Individual, false: File_write, immediate File_iwrite;
    Source () Pointer::Individual, true: File_write_all, immediate File_iwrite_all, split File_write_all_begin;
    Source () Pointer::Shared, false: File_write_shared, immediate File_iwrite_shared;
    Source () Pointer::Shared, true: File_write_ordered, split File_write_ordered_begin;
}

functions! {
    fn File_read_at_all_end(fh: File, _buf: Target, status: Out<Status>) on fh { end(fh, status) }
    fn File_read_all_end(fh: File, _buf: Target, status: Out<Status>) on fh { end(fh, status) }
    fn File_read_ordered_end(fh: File, _buf: Target, status: Out<Status>) on fh { end(fh, status) }
    fn File_write_at_all_end(fh: File, _buf: Source, status: Out<Status>) on fh { end(fh, status) }
    fn File_write_all_end(fh: File, _buf: Source, status: Out<Status>) on fh { end(fh, status) }
    fn File_write_ordered_end(fh: File, _buf: Source, status: Out<Status>) on fh { end(fh, status) }
}
