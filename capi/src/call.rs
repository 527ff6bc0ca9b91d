//! The frame of a call of OpenSHMEM or of `amlink.h`, in which any error ends the job.

use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use amlink_am::{Error, ErrorKind, Result};
use amlink_engine::progress::step::InHandler;

use crate::export::thread_pointer;
use crate::{lock, report, runtime};

/// The thread that last made a call. A co-processor never gets here, and its rank's state is not its to touch.
static PROGRAM_THREAD: AtomicUsize = AtomicUsize::new(0);

/// The last parameter of a function behind `export_named!`. It has the bits of the return address, and of the address of the name.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Call {
    caller: f64,
    name: f64,
}

/// An error for an argument that is not allowed.
#[cold]
pub fn refusal(cause: std::fmt::Arguments<'_>) -> Error {
    Error::new(ErrorKind::OutOfRange, cause.to_string())
}

/// Whether this thread may use the rank with no further step.
#[inline(always)]
pub fn needs_no_frame() -> bool {
    !lock::is_needed() && PROGRAM_THREAD.load(Relaxed) == thread_pointer()
}

/// Runs a handler, whose calls are then refused on the program's thread as they would be on a co-processor.
#[inline(always)]
pub fn as_handler(body: impl FnOnce()) {
    let is_program = needs_no_frame();
    is_program.then(|| PROGRAM_THREAD.store(0, Relaxed));
    body();
    is_program.then(|| PROGRAM_THREAD.store(thread_pointer(), Relaxed));
}

impl Call {
    fn name(self) -> *const c_char {
        std::ptr::with_exposed_provenance(self.name.to_bits() as usize)
    }

    #[cold]
    #[inline(never)]
    pub fn fail(self, error: Error) -> ! {
        // SAFETY: the stub has passed the address of a constant string.
        let name = unsafe { CStr::from_ptr(self.name()) };
        // The engine says this in the words of the Rust API.
        let cause = match error.kind() {
            ErrorKind::WouldWait => {
                "it may have to wait, which is not allowed in a handler or under amlink_lock".into()
            }
            _ => error.to_string(),
        };
        runtime::abort(1, &format!("failed in {}: {cause}", name.to_string_lossy()))
    }

    #[cold]
    #[inline(never)]
    fn enter(self, keeps: bool) -> lock::Entered {
        if InHandler::now() && PROGRAM_THREAD.load(Relaxed) != thread_pointer() {
            self.fail(refusal(format_args!(
                "a handler must not call it, and sends only by amlink_forward and amlink_reply"
            )));
        }
        let entered = if keeps { lock::enter().kept() } else { lock::enter() };
        PROGRAM_THREAD.store(thread_pointer(), Relaxed);
        entered
    }

    #[inline(always)]
    fn frame<T>(self, keeps: bool, body: impl FnOnce() -> Result<T>) -> T {
        let _entered = (!needs_no_frame()).then(|| self.enter(keeps));
        report::enter(self.name());
        report::note_caller(self.caller);
        body().unwrap_or_else(|error| self.fail(error))
    }

    /// Runs a call that waits at most for other ranks' handlers. It keeps the lock meanwhile, so no other thread finds it half done.
    #[inline(always)]
    pub fn run<T>(self, body: impl FnOnce() -> Result<T>) -> T {
        self.frame(true, body)
    }

    /// Runs a call that may wait for any thread of any program, and so lets this one's other threads make calls meanwhile.
    #[inline(always)]
    pub fn wait<T>(self, body: impl FnOnce() -> Result<T>) -> T {
        self.frame(false, body)
    }
}

/// The bytes at a C pointer.
///
/// # Safety
/// Unless it is null, it must point at so many bytes, which nothing writes for `'a`.
#[inline(always)]
pub unsafe fn bytes<'a>(start: *const u8, len: usize) -> Result<&'a [u8]> {
    // SAFETY: the caller's promise.
    checked(start.cast_mut(), len).map(|start| unsafe { std::slice::from_raw_parts(start, len) })
}

/// # Safety
/// As for [`bytes`], and nothing else may read them either.
#[inline(always)]
pub unsafe fn bytes_mut<'a>(start: *mut u8, len: usize) -> Result<&'a mut [u8]> {
    // SAFETY: the caller's promise.
    checked(start, len).map(|start| unsafe { std::slice::from_raw_parts_mut(start, len) })
}

#[inline(always)]
fn checked(start: *mut u8, len: usize) -> Result<*mut u8> {
    match start.is_null() {
        _ if len > isize::MAX as usize => Err(refusal(format_args!("no buffer has {len} bytes"))),
        false => Ok(start),
        true if len == 0 => Ok(std::ptr::dangling_mut()),
        true => Err(refusal(format_args!("a buffer of {len} bytes is null"))),
    }
}

/// The place for a result.
pub fn result<T>(place: Option<&mut T>) -> Result<&mut T> {
    place.ok_or_else(|| refusal(format_args!("the pointer for a result is null")))
}
