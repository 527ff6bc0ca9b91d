//! The process's resource limits (getrlimit(2)). A soft limit that is in the library's way is raised. For a hard one, the
//! error names the limit and the need.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::fd::BorrowedFd;
use std::sync::{Mutex, PoisonError};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises a soft limit to `wanted`, or as far as the hard limit allows. True if it has grown.
fn raise(resource: Resource, wanted: u64) -> bool {
    let Rlimit { current, maximum } = getrlimit(resource);
    let raised = maximum.map_or(wanted, |hard| hard.min(wanted));
    current.is_some_and(|soft| soft < raised)
        && setrlimit(resource, Rlimit { current: Some(raised), maximum }).is_ok()
}

/// Lets the process have `count` open descriptors, if its hard limit allows. Returns how many it may have.
pub fn allow_descriptors(count: usize) -> usize {
    raise(Resource::Nofile, count as u64);
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}

/// The longest that the process can make a file. Shared memory counts as one.
pub(crate) fn max_file_bytes() -> u64 {
    getrlimit(Resource::Fsize).maximum.unwrap_or(u64::MAX)
}

/// Sets a file's length, which must be within [`max_file_bytes`]. Past the soft limit the kernel would send SIGXFSZ. That
/// limit is meant for the program's own files, so it is raised only for this call.
pub(crate) fn resize(file: BorrowedFd<'_>, bytes: u64) -> io::Result<()> {
    static RAISING: Mutex<()> = Mutex::new(());
    let _alone = RAISING.lock().unwrap_or_else(PoisonError::into_inner);
    let (before, is_raised) = (getrlimit(Resource::Fsize), raise(Resource::Fsize, bytes));
    let resized = rustix::io::retry_on_intr(|| rustix::fs::ftruncate(file, bytes));
    if is_raised {
        setrlimit(Resource::Fsize, before)?;
    }
    Ok(resized?)
}

fn first_number(path: &str) -> Option<u64> {
    fs::read_to_string(path).ok()?.split_whitespace().next()?.parse().ok()
}

/// Says so if `bytes` more of address space would pass the limit.
fn address_space_shortage(bytes: usize) -> Option<String> {
    let limit = getrlimit(Resource::As).current?;
    let needed = first_number("/proc/self/statm")? * rustix::param::page_size() as u64 + bytes as u64;
    (needed > limit).then(|| {
        format!(
            "it needs {} KiB of address space, and the limit is {} (ulimit -v)",
            needed >> 10,
            limit >> 10
        )
    })
}

/// Says so if the process has no room for a few more mappings.
fn mapping_shortage() -> Option<String> {
    let limit = first_number("/proc/sys/vm/max_map_count")?;
    let mappings = BufReader::new(File::open("/proc/self/maps").ok()?).split(b'\n').count() as u64;
    (mappings + 4 > limit)
        .then(|| format!("it has {mappings} mappings, and the limit is {limit} (vm.max_map_count)"))
}

fn explain(error: &io::Error, what: &str, shortage: Option<String>) -> io::Error {
    let shortage = shortage.map(|shortage| format!("; {shortage}")).unwrap_or_default();
    io::Error::new(error.kind(), format!("{what}: {error}{shortage}"))
}

/// Runs a call that maps `bytes`.
pub(crate) fn map_within_limits<T>(bytes: usize, map: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match map() {
        Err(error) if error.kind() != io::ErrorKind::OutOfMemory => Err(error),
        Err(_) if raise(Resource::As, u64::MAX) => map_within_limits(bytes, map),
        Err(error) => {
            let shortage = address_space_shortage(bytes).or_else(mapping_shortage);
            Err(explain(&error, &format!("the process cannot map {bytes} more bytes"), shortage))
        }
        mapped => mapped,
    }
}

/// Runs a call that starts a process, or a thread with a stack of `stack_bytes`. The C library gives one error for every limit.
pub fn start_within_limits<T>(stack_bytes: usize, mut start: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    match start() {
        Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(error),
        Err(_) if raise(Resource::Nproc, u64::MAX) || raise(Resource::As, u64::MAX) => {
            start_within_limits(stack_bytes, start)
        }
        Err(error) => {
            let threads = || {
                let limit = getrlimit(Resource::Nproc).current?;
                Some(format!(
                    "a user can have {limit} processes and threads (ulimit -u), or fewer in a cgroup (pids.max)"
                ))
            };
            let shortage = address_space_shortage(stack_bytes).or_else(mapping_shortage).or_else(threads);
            Err(explain(&error, "the system refuses one more thread or process", shortage))
        }
        started => started,
    }
}
