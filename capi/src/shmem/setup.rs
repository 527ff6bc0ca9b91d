//! Starting and ending, and the queries.

use std::ffi::{c_char, c_int};

use amlink_am::Result;
use amlink_am::internal::rma;

use super::team::Teams;
use super::{PE, Pe, globals, this};
use crate::call::{Call, bytes_mut, refusal, result};
use crate::runtime;

const THREAD_SINGLE: c_int = 0;
const THREAD_MULTIPLE: c_int = 3;
const NAME: &str = concat!("amlink ", env!("CARGO_PKG_VERSION"));
const VARIABLES: &str = "\
SHMEM_VERSION         prints the version at the start
SHMEM_INFO            prints this list at the start
SHMEM_SYMMETRIC_SIZE  is ignored, because the heap grows as it is needed
SHMEM_DEBUG           is ignored, because arguments are always checked";

fn is_set(name: &str) -> bool {
    ["SHMEM_", "SMA_"].iter().any(|prefix| std::env::var_os(format!("{prefix}{name}")).is_some())
}

/// A further call does nothing.
fn start(thread_level: c_int) -> Result<&'static Pe> {
    if let Some(pe) = PE.0.get() {
        return Ok(pe);
    }
    let rank = runtime::join(thread_level == THREAD_MULTIPLE)?;
    let (symmetric, heap, pending, contexts, searches) = Default::default();
    let teams = Teams::new(rank)?.into();
    let pe = Pe {
        rank,
        rma: rma(rank),
        is_all_direct: rma(rank).is_all_direct(),
        thread_level,
        symmetric,
        heap,
        pending,
        teams,
        contexts,
        searches,
    };
    globals::share(&pe)?;
    let pe = &*Box::leak(Box::new(pe));
    PE.0.set(Some(pe));
    // Programs that begin with `start_pes` never finalise.
    crate::at_exit::register(end);
    if rank.id() == 0 && (is_set("VERSION") || is_set("INFO")) {
        eprintln!("{NAME}, OpenSHMEM 1.5");
        is_set("INFO").then(|| eprintln!("{VARIABLES}"));
    }
    Ok(pe)
}

fn end() -> Result<()> {
    let Some(pe) = PE.0.get() else { return Ok(()) };
    pe.barrier_all()?;
    PE.0.set(None);
    // SAFETY: it came from a box. By the specification no other call is under way, and none can find it now.
    drop(unsafe { Box::from_raw(std::ptr::from_ref(pe).cast_mut()) });
    runtime::leave()
}

pub extern "C" fn init(call: Call) {
    call.wait(|| start(THREAD_SINGLE).map(drop))
}

pub extern "C" fn init_thread(requested: c_int, provided: Option<&mut c_int>, call: Call) -> c_int {
    call.wait(|| {
        if !(THREAD_SINGLE..=THREAD_MULTIPLE).contains(&requested) {
            return Err(refusal(format_args!("{requested} is no level of thread support")));
        }
        let level = start(requested)?.thread_level;
        provided.into_iter().for_each(|provided| *provided = level);
        Ok(0)
    })
}

pub extern "C" fn query_thread(provided: Option<&mut c_int>, call: Call) {
    call.run(|| this().and_then(|pe| result(provided).map(|provided| *provided = pe.thread_level)))
}

pub extern "C" fn finalize(call: Call) {
    call.wait(end)
}

pub extern "C" fn global_exit(status: c_int) -> ! {
    runtime::abort_with_code(status, &format!("called shmem_global_exit with status {status}"))
}

pub extern "C" fn my_pe(call: Call) -> c_int {
    call.run(|| Ok(this()?.rank.id() as c_int))
}

pub extern "C" fn n_pes(call: Call) -> c_int {
    call.run(|| Ok(this()?.rank.ranks() as c_int))
}

pub extern "C" fn pe_accessible(number: c_int, call: Call) -> c_int {
    call.run(|| Ok(((number as usize) < this()?.rank.ranks()).into()))
}

pub extern "C" fn get_version(major: Option<&mut c_int>, minor: Option<&mut c_int>, call: Call) {
    call.run(|| {
        [(major, 1), (minor, 5)]
            .into_iter()
            .try_for_each(|(place, value)| result(place).map(|place| *place = value))
    })
}

pub extern "C" fn get_name(name: *mut c_char, call: Call) {
    let text = [NAME.as_bytes(), &[0]].concat();
    // SAFETY: by the specification, it has room for `SHMEM_MAX_NAME_LEN` bytes.
    call.run(|| unsafe { bytes_mut(name.cast(), text.len()) }.map(|name| name.copy_from_slice(&text)))
}

pub extern "C" fn do_nothing() {}
