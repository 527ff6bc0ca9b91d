//! Keeping the program's signal handlers. Some providers install their own when they are loaded, and others when they open an endpoint.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::{Mutex, PoisonError};

use crate::with_signals_blocked;

/// The paths of the shared objects that are loaded.
fn loaded_objects() -> BTreeSet<CString> {
    unsafe extern "C" fn add(object: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader gives a whole description, and passes on our set.
        unsafe { (*paths.cast::<BTreeSet<CString>>()).insert(CStr::from_ptr((*object).dlpi_name).into()) };
        0
    }
    let mut paths = BTreeSet::new();
    // SAFETY: the callback takes a pointer to such a set.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast()) };
    paths
}

/// The path of the object that a function is in.
fn object_of(function: usize) -> Option<CString> {
    // SAFETY: the call only writes the description, whose name is then a C string.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(function as *const c_void, &raw mut found) != 0)
            .then(|| CStr::from_ptr(found.dli_fname).into())
    }
}

fn action(signal: c_int) -> libc::sigaction {
    // SAFETY: an action is plain integers, and the call only writes it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, null(), &raw mut action);
        action
    }
}

/// Runs `work`, on one thread at a time, and undoes what libfabric and the libraries that it has loaded did to signal handlers. A handler
/// that another thread of the program installs meanwhile stays. Threads that a provider starts get no signals.
pub fn keeping_signal_handlers<T>(work: impl FnOnce() -> T) -> T {
    static LOADED_BY_WORK: Mutex<BTreeSet<CString>> = Mutex::new(BTreeSet::new());
    let mut theirs = LOADED_BY_WORK.lock().unwrap_or_else(PoisonError::into_inner);
    let (objects, actions) =
        (loaded_objects(), Vec::from_iter((1..=libc::SIGSYS).map(|signal| (signal, action(signal)))));
    let result = with_signals_blocked(work);
    // Another library of the program may have loaded libfabric already.
    let is_libfabric = |path: &CString| path.to_string_lossy().contains("/libfabric.so");
    theirs.extend(loaded_objects().into_iter().filter(|path| !objects.contains(path) || is_libfabric(path)));
    for (signal, before) in actions {
        let now = action(signal).sa_sigaction;
        if now != before.sa_sigaction && object_of(now).is_some_and(|path| theirs.contains(&path)) {
            // SAFETY: the kernel gave this action for this signal.
            unsafe { libc::sigaction(signal, &raw const before, null_mut()) };
        }
    }
    result
}
