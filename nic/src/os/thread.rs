//! Starting the library's own threads, which leave signals to the program's.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{Builder, JoinHandle};

use crate::start_within_limits;

/// The stack of a thread that runs none of the program's code.
pub const SMALL_STACK_BYTES: usize = 512 << 10;
/// The signals that a thread's own faults raise. Blocking one would turn it into an unexplained death (sigprocmask(2)).
const FAULTS: [libc::c_int; 7] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS, libc::SIGABRT];

/// Starts a thread that blocks every other signal.
pub fn spawn<T: Send + 'static>(
    name: String,
    stack_bytes: usize,
    body: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    // An attempt that fails drops its closure, and the next one needs the body.
    let body = Arc::new(Mutex::new(Some(body)));
    let start = || {
        let body = body.clone();
        Builder::new().name(name.clone()).stack_size(stack_bytes).spawn(move || {
            let body = body.lock().unwrap_or_else(PoisonError::into_inner).take();
            body.expect("only one attempt succeeds")()
        })
    };
    with_signals_blocked(|| start_within_limits(stack_bytes, start))
}

/// Runs `start` with every signal but those of faults blocked. A thread that it starts inherits the mask, so there is no moment at
/// which that thread could take one.
pub fn with_signals_blocked<T>(start: impl FnOnce() -> T) -> T {
    // SAFETY: a signal set is plain integers, and each call gets the addresses of whole sets.
    let before = unsafe {
        let [mut blocked, mut before]: [libc::sigset_t; 2] = std::mem::zeroed();
        libc::sigfillset(&raw mut blocked);
        FAULTS.iter().for_each(|&signal| _ = libc::sigdelset(&raw mut blocked, signal));
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const blocked, &raw mut before);
        before
    };
    let started = start();
    // SAFETY: as above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, std::ptr::null_mut()) };
    started
}
