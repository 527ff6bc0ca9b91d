//! Regions for `amlink compare`, as extensions.

use std::ffi::c_char;

use amlink_am::internal::{begin_region, end_region};

use crate::mpi::environment::rank;
use crate::mpi::prelude::*;

functions! {
    FUNCTIONS "MPIX_" ""
    fn Region_begin(name: In<c_char>) {
        Ok(begin_region(rank()?, &String::from_utf8_lossy(name.bytes()?)).map_err(amlink_mpi::Error::from)?)
    }
    fn Region_end(name: In<c_char>) {
        let name = String::from_utf8_lossy(name.bytes()?);
        match end_region(rank()?, &name) {
            true => Ok(()),
            false => Err(ErrorClass::Arg.because(format_args!("the region {name:?} has not been begun")).into()),
        }
    }
}
