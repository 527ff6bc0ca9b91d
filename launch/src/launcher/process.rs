//! One rank's process, which cannot outlive its launcher.
//!
//! Each rank leads a process group of its own, and holds the reading end of a lifeline: a pipe that nobody writes.
//! That end is set to send SIGKILL to the rank's whole process group when its state changes. However the
//! launcher dies, the kernel closes the writing end, so neither side needs a signal handler or a thread.
//!
//! The ranks stay in one session. The scheduler's autogroups treat each session as a unit, and a yield then no
//! longer passes the core to another rank.

use super::RankCommand;
use super::signals::IGNORED;
use rustix::fs::{Mode, OFlags};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions, getrlimit, setrlimit};
use std::io::{self, PipeWriter};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ExitStatus, Stdio};
use std::sync::LazyLock;

/// From `<fcntl.h>`; the same on x86-64 and aarch64.
const F_SETSIG: libc::c_int = 10;

/// The launcher holds a lifeline, a PMI socket and two pipes for each rank.
pub const DESCRIPTORS_PER_RANK: usize = 4;

/// The limit on descriptors before the launcher raised it. The ranks get it back, since a program that uses `select` needs it.
static DESCRIPTOR_LIMIT: LazyLock<Rlimit> = LazyLock::new(|| getrlimit(Resource::Nofile));

/// Raises the launcher's limit on descriptors as far as it may.
pub fn allow_descriptors() {
    LazyLock::force(&DESCRIPTOR_LIMIT);
    amlink_nic::allow_descriptors(usize::MAX);
}

/// Dropping this kills the rank and all that it started.
pub struct Process {
    child: Child,
    _lifeline: PipeWriter,
}

/// The launcher's ends of a rank's connections.
pub struct Ends {
    pub pmi: UnixStream,
    /// Standard output and standard error.
    pub outputs: [OwnedFd; 2],
}

/// Runs between fork and exec, so it makes system calls only.
fn detach(pmi: RawFd, lifeline: RawFd, launcher: Pid) -> io::Result<()> {
    rustix::process::setpgid(None, None)?;
    let group = rustix::process::getpid().as_raw_nonzero().get();
    // A background group is stopped when it reads its controlling terminal, so the rank gives that up.
    if let Ok(terminal) = rustix::fs::open(c"/dev/tty", OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty()) {
        // SAFETY: this request takes no argument.
        unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY) };
    }
    for fd in [pmi, lifeline] {
        // SAFETY: the parent kept both open across the fork.
        fcntl_setfd(unsafe { BorrowedFd::borrow_raw(fd) }, FdFlags::empty())?;
    }
    for (command, value) in
        [(libc::F_SETOWN, -group), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)]
    {
        // SAFETY: each of these commands takes one integer.
        if unsafe { libc::fcntl(lifeline, command, value) } == -1 {
            return Err(io::Error::last_os_error());
        }
    }
    // A launcher that died before the lifeline was set would send no signal.
    if rustix::process::getppid() == Some(launcher) { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
}

/// Runs between fork and exec too. It undoes what the launcher has changed for its own use.
fn restore(ignored: &[libc::c_int], descriptors: Rlimit) -> io::Result<()> {
    // SAFETY: ignoring a signal installs no code.
    ignored.iter().for_each(|&signal| _ = unsafe { libc::signal(signal, libc::SIG_IGN) });
    Ok(setrlimit(Resource::Nofile, descriptors)?)
}

impl Process {
    pub fn start(how: RankCommand, rank: usize, ranks: usize, reads: bool) -> io::Result<(Self, Ends)> {
        let RankCommand { mut command, cores, .. } = how;
        let ((pmi, theirs), (tether, lifeline)) = (UnixStream::pair()?, io::pipe()?);
        let (fds, launcher) = ((theirs.as_raw_fd(), tether.as_raw_fd()), rustix::process::getpid());
        // The last two are Hydra's, which wrapper scripts use to pick a device.
        let variables = [
            ("PMI_FD", fds.0 as usize),
            ("PMI_RANK", rank),
            ("PMI_SIZE", ranks),
            ("MPI_LOCALRANKID", rank),
            ("MPI_LOCALNRANKS", ranks),
        ];
        command.envs(variables.map(|(name, number)| (name, number.to_string())));
        command.stdin(if reads { Stdio::inherit() } else { Stdio::null() });
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let (ignored, descriptors): (&[_], _) = (&IGNORED, *DESCRIPTOR_LIMIT);
        // SAFETY: neither function allocates or locks.
        unsafe {
            command
                .pre_exec(move || detach(fds.0, fds.1, launcher).and_then(|()| restore(ignored, descriptors)))
        };
        // The child inherits this thread's cores.
        let bind =
            || amlink_offload::pin(&cores).ok_or(io::Error::other("the kernel refuses to bind it to cores"));
        let _bound = (!cores.is_empty()).then(bind).transpose()?;
        let mut child = amlink_nic::start_within_limits(0, || command.spawn())?;
        let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).expect("both were piped");
        pmi.set_nonblocking(true)?;
        Ok((Self { child, _lifeline: lifeline }, Ends { pmi, outputs: [stdout.into(), stderr.into()] }))
    }

    /// Signals the rank and all that it started, as a terminal would.
    pub fn signal(&self, signal: Signal) {
        // It fails only if none of them is left.
        let _ = rustix::process::kill_process_group(Pid::from_child(&self.child), signal);
    }

    /// How it has ended, if it has. It stays unreaped, so that its id and group cannot pass to a stranger.
    pub fn status(&self) -> io::Result<Option<ExitStatus>> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
        let status = rustix::process::waitid(WaitId::Pid(Pid::from_child(&self.child)), options)?;
        let raw = status
            .and_then(|status| status.terminating_signal().or(status.exit_status().map(|code| code << 8)));
        Ok(raw.map(ExitStatus::from_raw))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        // It fails only if there is nothing left to reap.
        let _ = self.child.wait();
    }
}
