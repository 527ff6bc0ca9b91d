//! Reads and writes. A non-blocking or split one does its work when it starts.

use amlink_mpi::Pointer;
use amlink_mpi::internal::{Data, RawRequest, read_file, write_file};

use crate::mpi::environment::rank;
use crate::mpi::prelude::*;

/// Reads into a buffer that may be written, and otherwise writes.
fn access<B: Buffer>(
    fh: File,
    pointer: Pointer,
    is_collective: bool,
    buffer: (B, impl Number, Datatype),
) -> Result<amlink_mpi::Status> {
    let (file, mut data): (_, Data<'_>) = (fh.get()?, buffer.0.data(buffer.1, buffer.2)?);
    if file.amode & MODE_SEQUENTIAL != 0 && pointer != Pointer::Shared {
        return Err(ErrorClass::UnsupportedOperation
            .because("a sequential file has only its shared pointer")
            .into());
    }
    match B::IS_WRITABLE {
        true => Ok(read_file(&file.inner, pointer, is_collective, &mut data)?),
        false => Ok(write_file(&file.inner, pointer, is_collective, &data)?),
    }
}

fn begin(fh: File, access: impl FnOnce() -> Result<amlink_mpi::Status>) -> Result<()> {
    match fh.get()? {
        file if file.split.get().is_some() => {
            Err(ErrorClass::Io.because("the file has a split access that has not ended").into())
        }
        file => access().map(|status| file.split.set(Some(status))),
    }
}

fn end(fh: File, status: Out<Status>) -> Result<()> {
    status.report(
        fh.get()?
            .split
            .take()
            .ok_or_else(|| ErrorClass::Io.because("the file has no split access to end"))?,
    );
    Ok(())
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
                access(fh, $pointer, $collective, (buf, count, datatype)).map(|ended| status.report(ended))
            }
        ] $($rest)*);
    };
    (@ [$($done:tt)*] [immediate $name:ident $buffer:ident ($($offset:ident)?) $pointer:expr, $collective:literal] $($rest:tt)*) => {
        accesses!(@ [$($done)*
            fn $name(fh: File, $($offset: Offset,)? buf: $buffer, count: Count, datatype: Datatype, request: New<Request>) on fh {
                let (request, ended) = (request.checked()?, access(fh, $pointer, $collective, (buf, count, datatype))?);
                request.put(Request::of(RawRequest::finished(rank()?, ended), fh.blamed()))
            }
        ] $($rest)*);
    };
    (@ [$($done:tt)*] [split $name:ident $buffer:ident ($($offset:ident)?) $pointer:expr, $collective:literal] $($rest:tt)*) => {
        accesses!(@ [$($done)*
            fn $name(fh: File, $($offset: Offset,)? buf: $buffer, count: Count, datatype: Datatype) on fh {
                begin(fh, || access(fh, $pointer, $collective, (buf, count, datatype)))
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
