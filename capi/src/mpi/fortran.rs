//! What a Fortran layer needs of the C library: the datatypes of its kinds, and a place for its compiler's conventions.

use parking_lot::Mutex;

use crate::mpi::datatype::construct::of_kind;
use crate::mpi::datatype::named;
use crate::mpi::info::Hints;
use crate::mpi::prelude::*;

/// The bytes of each kind, with its decimal digits and its decimal range of exponents. They are those of gfortran.
const INTEGERS: [(usize, [Int; 2]); 5] = [(1, [0, 2]), (2, [0, 4]), (4, [0, 9]), (8, [0, 18]), (16, [0, 38])];
const REALS: [(usize, [Int; 2]); 3] = [(4, [6, 37]), (8, [15, 307]), (16, [33, 4931])];

static INFO: Mutex<Option<Hints>> = Mutex::new(None);
/// The bytes of true and of false.
static BOOLEANS: Mutex<Option<[Vec<u8>; 2]>> = Mutex::new(None);

/// `wanted` has the digits and the range, either of which may be undefined.
fn kind(combiner: Int, wanted: [Int; 2], newtype: New<Datatype>) -> Result<()> {
    let (class, kinds, parts, given) = match combiner {
        COMBINER_F90_INTEGER => ("INTEGER", &INTEGERS[..], 1, &wanted[1..]),
        COMBINER_F90_REAL => ("REAL", &REALS[..], 1, &wanted[..]),
        _ => ("COMPLEX", &REALS[..], 2, &wanted[..]),
    };
    let found = kinds
        .iter()
        .find(|(_, most)| wanted != [UNDEFINED; 2] && wanted[0] <= most[0] && wanted[1] <= most[1]);
    let none =
        || ErrorClass::Arg.because(format_args!("no {class} kind has the precision or range {given:?}"));
    let sized = found.and_then(|(bytes, _)| named(&format!("{class}{}", parts * bytes))).ok_or_else(none)?;
    newtype.checked()?.put(of_kind(combiner, given, sized)?)
}

fn set_once<T>(place: &Mutex<Option<T>>, value: T) -> Result<()> {
    match &mut *place.lock() {
        Some(_) => return Err(ErrorClass::Abi.because("it has been set already").into()),
        none => *none = Some(value),
    }
    Ok(())
}

functions! {
    fn Type_create_f90_integer(r: Int, newtype: New<Datatype>) { kind(COMBINER_F90_INTEGER, [UNDEFINED, r], newtype) }
    fn Type_create_f90_real(p: Int, r: Int, newtype: New<Datatype>) { kind(COMBINER_F90_REAL, [p, r], newtype) }
    fn Type_create_f90_complex(p: Int, r: Int, newtype: New<Datatype>) { kind(COMBINER_F90_COMPLEX, [p, r], newtype) }

    fn Abi_set_fortran_info(info: Info) {
        for (name, bytes) in [("logical", "4"), ("integer", "4"), ("real", "4"), ("double_precision", "8")] {
            if let Some(given) = info.text(&format!("mpi_{name}_size"))?.filter(|given| given != bytes) {
                return Err(ErrorClass::Abi.because(format_args!("Fortran's {name} must have {bytes} bytes, not {given}")).into());
            }
        }
        set_once(&INFO, info.look(Hints::clone)?)
    }
    fn Abi_get_fortran_info(info: New<Info>) {
        let known = INFO.lock().clone();
        known.map_or_else(|| info.put(INFO_NULL), |hints| Info::give(hints, info))
    }
    fn Abi_set_fortran_booleans(logical_size: Int, logical_true: Target, logical_false: Target) {
        let bytes = logical_size.natural(ErrorClass::Arg)?;
        set_once(&BOOLEANS, [logical_true.cast().to_vec(bytes)?, logical_false.cast().to_vec(bytes)?])
    }
    fn Abi_get_fortran_booleans(logical_size: Int, logical_true: Target, logical_false: Target, is_set: Out<Int>) {
        let known = BOOLEANS.lock().clone().filter(|[truth, _]| truth.len() == logical_size as usize);
        is_set.put(known.is_some().into())?;
        let mut places = [logical_true, logical_false].into_iter().zip(known.into_iter().flatten());
        places.try_for_each(|(place, bytes)| place.cast().fill(bytes.len(), bytes))
    }
}
