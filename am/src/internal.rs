//! Internal to amlink: what its own crates need beyond the public API. None of it is stable.

pub use crate::foreign::introduction::{Acquaintance, introduce};
pub use crate::foreign::parting::disconnect;
pub use crate::foreign::port::{Doorway, accept, connect};
pub use crate::foreign::precedes;
pub use crate::foreign::spawn::{meet_parents, spawn};
pub use crate::job::exit_if_anothers;
pub use crate::job::notation::{parse_size, show_cores, show_size};
pub use crate::job::seating::{Neighbours, TICK, seats};
pub use crate::job::settings::{Choices, SETTINGS, Setting, Settings};
pub use crate::job::variables::{KILL_AFTER_VARIABLE, WARNED_VARIABLE, warn_of_unknown_variables};
pub use crate::layer::commons::{Commons, Deed, Unit};
pub use crate::layer::line::{Line, Number};
pub use crate::layer::loan::Loan;
pub use crate::layer::port::Port;
pub use crate::layer::scope::{Lease, Scope, scope};
pub use crate::layer::{
    Layer, Place, Turns, install, poll, relax, show_presence, stir, take_turns, wait, with,
};
pub use crate::profile::format as profile;
pub use crate::progress::engine::keep_distance;
pub use crate::progress::record::{MAX_CALLS, MAX_HANDLERS, split_words};
pub use crate::rank::region::format as timings;
pub use crate::team::erased as teams;
pub use crate::team::plan::Plan;
pub use amlink_collective::{Between, Collective, Root, Side};
pub use amlink_launch::{Program, finalize as leave_launcher, has_launcher};
pub use amlink_nic::MAX_ENDPOINTS as MAX_RANKS;
pub use amlink_nic::file;
pub use amlink_offload::{Seat, allowed_cores, cpu_quota, pin};

use crate::profile::Way;
use crate::progress::fate::report;
use crate::{Error, ErrorKind, GlobalPtr, Job, Pod, Rank, Result, Segment};
use amlink_launch::{Abort, ProcessManager};

/// An error of another layer's.
pub fn error(kind: ErrorKind, message: String) -> Error {
    Error::new(kind, message)
}

/// The same, which may be the job's failure. `message` then starts with the rank.
pub fn restored_error(kind: ErrorKind, failed_rank: Option<usize>, message: String) -> Error {
    Error::restored(kind, failed_rank, message)
}

/// A put that then adds its length in bytes to the word at `counter`'s place on the same rank. Only this rank's
/// stores may write that word.
#[inline(always)]
#[track_caller]
pub fn store<T: Pod>(rank: &Rank, to: GlobalPtr<T>, items: &[T], counter: GlobalPtr<u64>) -> Result<()> {
    rank.store(to, items, counter)
}

/// Waits until `look` gives a value. It may read this rank's own memory, and make no other call.
#[inline]
#[track_caller]
pub fn wait_for_memory<T>(
    rank: &Rank,
    what: &'static str,
    look: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    rank.wait_for_memory(what, look)
}

/// [`Rank::wait_for`] a word that is not zero, which reports call `what`.
#[track_caller]
pub fn wait_for_word(rank: &Rank, what: &'static str, word: GlobalPtr<u64>) -> Result<u64> {
    rank.wait_as(what, word, |value| value != 0)
}

/// Ends the sleep of any of `peers`, which are on this host, in a [`wait_for_memory`] for what the caller has just written.
pub fn wake(rank: &Rank, peers: &[usize]) {
    // A sleeper prepares its bell, fences and looks again; we have written, and now fence and read its bell.
    std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
    peers.iter().for_each(|&peer| rank.hub.member.fabric.bell(peer).wake(amlink_nic::Sleeper::Program));
}

/// A job with settings as people spell them.
pub fn job(stated: Vec<(&'static Setting, String)>) -> Job {
    let mut job = Job::new();
    job.stated = stated;
    job
}

/// [`Rank::segment`], for which ranks must also agree on a description such as "100 elements in blocks of 4".
#[track_caller]
pub fn segment<T: Pod>(rank: &Rank, len: usize, what: &str) -> Result<Segment<T>> {
    rank.allocate(len, what)
}

/// Allocates `len` zeroed elements at this rank alone, until the end of the job.
pub fn chunk<T: Pod>(rank: &Rank, len: usize) -> Result<GlobalPtr<T>> {
    rank.chunk(len)
}

/// Checks an access to `count` elements without making it.
#[inline]
#[track_caller]
pub fn check<T>(rank: &Rank, ptr: GlobalPtr<T>, count: usize) -> Result<()> {
    rank.reach(ptr, count, None, |_| ()).map(drop)
}

/// Ends the job, and asks its launcher to exit with `status`. `cause` completes a sentence whose subject is this rank.
pub fn abort(rank: &Rank, status: u8, cause: &str) {
    let member = &rank.hub.member;
    if member.check().is_ok() {
        member.fate.tell_launcher(Abort { status, ..report(rank.id, ErrorKind::Failed, cause) });
    }
    member.fail(ErrorKind::Failed, cause);
    member.pass_on_failure();
}

/// Whether a launcher started this process, and so reports its failure.
pub fn is_launched(rank: &Rank) -> bool {
    rank.hub.member.fate.launcher.is_some()
}

/// What the launcher says, if there is one.
pub fn ask_launcher<T>(rank: &Rank, ask: impl FnOnce(&mut dyn ProcessManager) -> Option<T>) -> Option<T> {
    rank.hub.member.fate.launcher.as_ref()?.with(ask)
}

/// Whether memory on this host is to be reached by loads and stores.
pub fn is_direct(rank: &Rank) -> bool {
    rank.hub.member.settings.direct
}

/// Lets the profiler, if there is one, time a message that the layer is about to send.
#[inline(always)]
pub fn stamp(rank: &Rank, to: usize) {
    if rank.hub.profiler.is_some() {
        rank.stamp_for_layer(to);
    }
}

/// [`Rank::region`] with no guard. [`end_region`] ends it.
pub fn begin_region(rank: &Rank, name: &str) -> Result<()> {
    rank.region(name).map(std::mem::forget)
}

/// Ends a region. Returns false if none of this name has been begun.
pub fn end_region(rank: &Rank, name: &str) -> bool {
    rank.end_region_named(name)
}

/// Tells the profiler, if there is one, of a message or an access that another layer makes.
#[inline(always)]
pub fn note(rank: &Rank, at: Place, to: usize, bytes: usize, is_direct: bool) {
    if let Some(profiler) = &rank.hub.profiler {
        if is_direct { profiler.note_direct(at, to, bytes) } else { profiler.note(at, to, bytes, Way::Sent) }
    }
}
