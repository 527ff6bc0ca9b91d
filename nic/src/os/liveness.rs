//! Noticing that another process on this host has ended, which not every launcher would act on.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Cursor, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

/// How often a thread that waits or polls should look.
pub const LIVENESS_PERIOD: Duration = Duration::from_millis(250);
/// Each endpoint watches this many that follow it, which bounds the cost on a large host.
const WATCHED: usize = 64;
/// Each look checks this many of the watched processes, in turn, for zombies. That check costs fifty times as much.
const ZOMBIE_CHECKS: usize = 4;

fn is_gone(process: u32) -> bool {
    Pid::from_raw(process as i32).is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
}

/// Whether it has ended, and its parent has not reaped it. The state is that of its first thread, which may end before the
/// others. Both that and their number follow the command's name (proc_pid_stat(5)).
///
/// It allocates nothing, because any wait may call it.
fn is_zombie(process: u32) -> bool {
    let (mut path, mut stat) = (Cursor::new([0; 32]), [0; 512]);
    write!(path, "/proc/{process}/stat").expect("the buffer is long enough");
    let path = OsStr::from_bytes(&path.get_ref()[..path.position() as usize]);
    let len = File::open(path).and_then(|mut file| file.read(&mut stat)).unwrap_or(0);
    let stat = &stat[..len];
    let mut fields = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default().split(|&byte| byte == b' ');
    fields.nth(1) == Some(b"Z") && fields.nth(16) == Some(b"1")
}

pub(crate) fn has_ended(process: u32) -> bool {
    is_gone(process) || is_zombie(process)
}

/// One endpoint's watch over the others.
#[derive(Default)]
pub struct Liveness {
    looks: AtomicUsize,
}

impl Liveness {
    /// One of `endpoints`, which are in order, whose process has ended. `process_of` gives 0 for one that has left in good
    /// order, which it may do at any moment.
    pub fn find_dead(
        &self,
        endpoints: &[usize],
        watcher: usize,
        process_of: impl Fn(usize) -> u32,
    ) -> Option<usize> {
        let (before, after) = endpoints.split_at(endpoints.partition_point(|&endpoint| endpoint <= watcher));
        let watched = endpoints.len().saturating_sub(1).min(WATCHED);
        let turn = self.looks.fetch_add(1, Relaxed) % watched.div_ceil(ZOMBIE_CHECKS).max(1);
        let is_dead = |&(index, &endpoint): &(usize, &usize)| {
            let (process, check) =
                (process_of(endpoint), if index / ZOMBIE_CHECKS == turn { has_ended } else { is_gone });
            process != 0 && check(process) && process_of(endpoint) != 0
        };
        after.iter().chain(before).take(watched).enumerate().find(is_dead).map(|(_, &endpoint)| endpoint)
    }
}

#[cfg(test)]
mod tests {
    use rustix::process::{WaitId, WaitIdOptions, waitid};

    use super::*;

    #[test]
    fn a_process_that_has_ended_is_found_before_and_after_it_is_reaped() {
        let mut child = std::process::Command::new("true").spawn().unwrap();
        waitid(WaitId::Pid(Pid::from_child(&child)), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
        let (endpoints, liveness, dead) = (Vec::from_iter(0..12), Liveness::default(), child.id());
        let look =
            || liveness.find_dead(&endpoints, 9, |one| if one == 3 { dead } else { std::process::id() });
        assert_eq!([look(), look(), look()], [None, Some(3), None]);
        child.wait().unwrap();
        assert_eq!(look(), Some(3));
    }
}
