//! Packing in `external32`.

use std::ffi::c_char;

use amlink_mpi::internal::external;

use super::advance;
use crate::mpi::prelude::*;

/// The bytes of `count` items, unless the representation is another.
fn size(datarep: In<c_char>, count: impl Number, datatype: Datatype) -> Result<usize> {
    if datarep.bytes()? != b"external32" {
        return Err(ErrorClass::UnsupportedDatarep
            .because("the only representation for packing is `external32`")
            .into());
    }
    let each = external::rescaled(&datatype.get()?.datatype, &external::element_bytes)?.size();
    Ok(each.saturating_mul(count.count()?))
}

counted! {
    fn Pack_external_size(datarep: In<c_char>, incount: Count, datatype: Datatype, bytes: Out<Address>) {
        bytes.put_number(size(datarep, incount, datatype)?)
    }
    fn Pack_external(
        datarep: In<c_char>, inbuf: Source, incount: Count, datatype: Datatype, outbuf: Target, outsize: Address, position: Out<Address>,
    ) {
        let (len, data) = (size(datarep, incount, datatype)?, inbuf.data(incount, datatype)?);
        let packed = external::encode(&datatype.get()?.datatype, incount.count()?, &data.extract(0, data.bytes())?)?;
        let (at, room) = advance(position, len, outsize)?;
        outbuf.bytes(room).map(|mut outbuf| outbuf.unpack(at, &packed))
    }
    fn Unpack_external(
        datarep: In<c_char>, inbuf: Source, insize: Address, position: Out<Address>, outbuf: Target, outcount: Count, datatype: Datatype,
    ) {
        let (len, mut data) = (size(datarep, outcount, datatype)?, outbuf.data(outcount, datatype)?);
        let (at, room) = advance(position, len, insize)?;
        data.unpack(0, &external::decode(&datatype.get()?.datatype, outcount.count()?, &inbuf.bytes(room)?.extract(at, len)?)?);
        Ok(())
    }
}
