//! The launcher's signals, as something to poll.

use libc::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, c_int};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, OnceLock};

/// The signals that are passed on to the ranks.
const FORWARDED: [c_int; 8] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP];

/// Those that this process was started to ignore, as `nohup` does with HUP. The ranks start so too. These signals still reach
/// a rank that handles them, but they neither stop nor end the job.
pub static IGNORED: LazyLock<Vec<c_int>> = LazyLock::new(|| {
    // SAFETY: an action is plain integers, and this only reads one.
    let is_ignored = |&signal: &c_int| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    };
    FORWARDED.into_iter().filter(is_ignored).collect()
});

/// A handler cannot be taken away again. So while this is set, ours do what the signal would do by default.
static ACTS_BY_DEFAULT: OnceLock<Arc<AtomicBool>> = OnceLock::new();

/// Whether a signal asks the job to end.
pub fn is_termination(signal: c_int) -> bool {
    [SIGINT, SIGTERM, SIGHUP].contains(&signal) && !IGNORED.contains(&signal)
}

/// Ends this process as if it had not handled `signal`. A shell's loop stops at Ctrl-C only if its command ends in that way.
pub fn die_of(signal: c_int) -> ! {
    // It fails only for a number that is no signal.
    let _ = signal_hook::low_level::emulate_default_handler(signal);
    std::process::exit(128 + signal)
}

/// Stops this process, and returns when it is continued.
pub fn suspend() {
    // A process can always signal itself.
    let _ = signal_hook::low_level::raise(libc::SIGSTOP);
}

/// Catches SIGCHLD, and if asked the signals to forward.
pub struct Signals {
    delivery: SignalDelivery<UnixStream, SignalOnly>,
    forwards: bool,
}

impl Signals {
    /// A handler for SIGCHLD also replaces an inherited `SIG_IGN`, under which the kernel would discard the ranks' statuses.
    pub fn catch(forwards: bool) -> io::Result<Self> {
        LazyLock::force(&IGNORED);
        let (reader, writer) = UnixStream::pair()?;
        let caught = Vec::from_iter(FORWARDED.into_iter().filter(|_| forwards).chain([SIGCHLD]));
        let delivery = SignalDelivery::with_pipe(reader, writer, SignalOnly, &caught)?;
        if forwards {
            let flag = Arc::new(AtomicBool::new(false));
            if ACTS_BY_DEFAULT.set(flag.clone()).is_ok() {
                for signal in FORWARDED.into_iter().filter(|signal| !IGNORED.contains(signal)) {
                    signal_hook::flag::register_conditional_default(signal, flag.clone())?;
                }
            }
            ACTS_BY_DEFAULT.wait().store(false, SeqCst);
        }
        // SAFETY: a set is plain integers, and each call gets the address of a whole one.
        unsafe {
            let mut set: libc::sigset_t = std::mem::zeroed();
            caught.iter().for_each(|&signal| _ = libc::sigaddset(&raw mut set, signal));
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &raw const set, std::ptr::null_mut());
        }
        Ok(Self { delivery, forwards })
    }

    /// Those that have come since the last call.
    pub fn take(&mut self) -> Vec<c_int> {
        self.delivery.pending().collect()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.delivery.get_read().as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        if self.forwards {
            ACTS_BY_DEFAULT.wait().store(true, SeqCst);
        }
    }
}
