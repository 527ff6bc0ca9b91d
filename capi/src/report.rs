//! Where a C program is: the function and the communicator for a report of a deadlock, and the return address for a profile.

use std::any::Any;
use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use amlink_am::Rank;
use amlink_am::internal::worker;
use amlink_engine::profiler::{CodeAddress, FOREIGN_SITE, LOCATE};
use amlink_engine::progress::shared::ForeignCall;
use amlink_mpi::internal::{COMMUNICATOR_NAMES, context};

use crate::mpi::prelude::*;

/// The last call to have begun. Some functions may run on any thread at any time, so these are atomic.
static FUNCTION: AtomicPtr<c_char> = AtomicPtr::new(c"MPI_Init".as_ptr().cast_mut());
static COMMUNICATOR: AtomicUsize = AtomicUsize::new(0);

/// An argument, if it is a communicator. The compiler works that out.
#[inline(always)]
pub fn communicator(argument: &dyn Any) -> Option<Comm> {
    argument.downcast_ref().copied()
}

/// `function` is a constant C string.
#[inline(always)]
pub fn enter(function: *const c_char) {
    FUNCTION.store(function.cast_mut(), Relaxed);
}

#[inline(always)]
pub fn note_communicator(comm: Option<Comm>) {
    COMMUNICATOR.store(comm.unwrap_or(COMM_NULL).number(), Relaxed);
}

/// `caller` has the bits of the return address. Calls hold the global lock by now, if there is one.
#[inline(always)]
pub fn note_caller(caller: f64) {
    FOREIGN_SITE.store(caller.to_bits() as usize, Relaxed);
}

/// Lets a profile name the program's lines. It must come before the job starts.
pub fn enable_lines() {
    LOCATE.get_or_init(|| locate);
}

/// The call that ends just before a return address.
fn locate(address: usize) -> Option<CodeAddress> {
    /// The start of the loader's `link_map`.
    #[repr(C)]
    struct LinkMap {
        bias: usize,
        name: *const c_char,
    }
    const RTLD_DL_LINKMAP: c_int = 2;
    let (mut info, mut map) = (MaybeUninit::uninit(), std::ptr::null_mut());
    // SAFETY: it only looks the address up, and writes the two results.
    if unsafe { libc::dladdr1((address - 1) as *const _, info.as_mut_ptr(), &mut map, RTLD_DL_LINKMAP) } == 0
    {
        return None;
    }
    // SAFETY: the file is loaded, since it has called us, so its map and its name are there.
    let (bias, name) =
        unsafe { ((*map.cast::<LinkMap>()).bias, CStr::from_ptr((*map.cast::<LinkMap>()).name)) };
    // The program itself has no name in its map.
    let path =
        if name.is_empty() { std::env::current_exe() } else { std::path::absolute(name.to_str().ok()?) };
    let file = path.ok()?.into_os_string().into_string().ok()?;
    Some(CodeAddress { modified: CodeAddress::modified(&file), file, address: (address - 1 - bias) as u64 })
}

pub fn install(rank: &Rank) {
    worker(rank).shared.foreign_call.get_or_init(|| call);
    COMMUNICATOR_NAMES
        .get_or_init(|| |wanted| Comm::search(|object| context(object) == wanted).and_then(name));
}

fn call() -> ForeignCall {
    // SAFETY: it only ever points at constants.
    let function = unsafe { CStr::from_ptr(FUNCTION.load(Relaxed)) }.to_str().unwrap_or_default();
    let comm =
        function.starts_with("MPI").then(|| name(Comm::numbered(COMMUNICATOR.load(Relaxed)))).flatten();
    ForeignCall { name: function, detail: comm.map(|name| format!(", on {name}")).unwrap_or_default() }
}

fn name(comm: Comm) -> Option<String> {
    comm.with(|object| match &*object.name.text() {
        "" => format!("the communicator {:#x}, of {} processes", comm.number(), object.size()),
        name => name.into(),
    })
}
