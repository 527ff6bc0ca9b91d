//! Leaving the job when the process exits, for an interface that has no call which says so.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use crate::lock::Global;
use crate::runtime;

/// Ends an interface, unless it has been ended.
type End = fn() -> amlink_am::Result<()>;

static ENDS: Global<RefCell<Vec<End>>> = Global(RefCell::new(Vec::new()));
/// The process that is to call those, or zero. A child that has been forked is another.
static PROCESS: AtomicU32 = AtomicU32::new(0);
static HAS_EXITED_WELL: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

pub fn register(end: End) {
    ENDS.0.borrow_mut().push(end);
    PROCESS.store(std::process::id(), Relaxed);
    // SAFETY: the function takes no notice of its argument. If there is no memory to list it, the launcher reports the exit.
    unsafe { on_exit(note_exit, std::ptr::null_mut()) };
}

pub fn cancel() {
    PROCESS.store(0, Relaxed);
}

extern "C" fn note_exit(status: c_int, _: *mut c_void) {
    HAS_EXITED_WELL.store(status == 0, Relaxed);
}

/// The loader calls this after the program's own exit handlers and destructors, which may still use the library.
#[used]
#[unsafe(link_section = ".fini_array")]
static END_ALL: extern "C" fn() = end_all;

/// A process that exits with a failure must not wait for the others.
extern "C" fn end_all() {
    if HAS_EXITED_WELL.load(Relaxed) && PROCESS.load(Relaxed) == std::process::id() {
        let _entered = crate::lock::enter();
        crate::report::enter(c"exit".as_ptr());
        let ended = ENDS.0.take().into_iter().try_for_each(|end| end());
        ended.unwrap_or_else(|error| runtime::abort(1, &format!("failed in exit: {error}")));
    }
}
