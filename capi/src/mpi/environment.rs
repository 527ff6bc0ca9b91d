//! Starting and ending, threads, and the machine.

use std::ffi::c_char;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::*;
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::thread::ThreadId;

use amlink_am::Rank;
use amlink_mpi::Communicator;
use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

use crate::mpi::hints::{ALIGNMENT, HintsInUse};
use crate::mpi::prelude::*;
use crate::runtime;

static RANK: AtomicPtr<Rank> = AtomicPtr::new(std::ptr::null_mut());
/// The level of thread support, and the thread that asked for it.
static STARTED: OnceLock<(Int, ThreadId)> = OnceLock::new();
static IS_FINALIZED: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub fn rank() -> Result<&'static Rank> {
    #[cold]
    fn absent() -> Failure {
        let when = if STARTED.get().is_some() { "after MPI_Finalize" } else { "before MPI_Init" };
        ErrorClass::Other.because(format_args!("it is called {when}")).into()
    }
    // SAFETY: it is valid until `close_if_unused` leaves the job, which first drops all that refers to it. By the standard, no other
    // call is then under way.
    unsafe { RANK.load(Relaxed).as_ref() }.ok_or_else(absent)
}

/// Collective, the first time. Joins the job for the world or for a session.
pub fn open(has_threads: bool) -> Result<()> {
    // Another thread must not find it half done.
    let _kept = crate::lock::enter().kept();
    if let Ok(rank) = rank() {
        runtime::set_threads(rank, has_threads);
        return Ok(());
    }
    let rank = runtime::join(has_threads).map_err(amlink_mpi::Error::from)?;
    RANK.store(std::ptr::from_ref(rank).cast_mut(), Relaxed);
    crate::mpi::datatype::predefine();
    crate::mpi::operation::predefine();
    crate::mpi::info::predefine();
    crate::mpi::communicator::predefine(Communicator::attach(rank)?)
}

/// Collective. Leaves the job, unless the world or a session is still in use.
pub fn close_if_unused() -> amlink_am::Result<()> {
    let has_world = STARTED.get().is_some() && !is_finalized();
    if rank().is_err() || has_world || Session::search(|_| true).is_some() {
        return Ok(());
    }
    crate::mpi::process::close_ports();
    Request::clear_all();
    Message::clear();
    Partition::clear();
    File::clear();
    Win::clear();
    Comm::clear();
    RANK.store(std::ptr::null_mut(), Relaxed);
    runtime::leave()
}

/// Whether another thread may now be in a call that holds no lock, so that calls cannot begin to take one.
pub fn may_have_unlocked_call() -> bool {
    let is_alone =
        |&(level, main): &(Int, ThreadId)| level != THREAD_SERIALIZED && main == std::thread::current().id();
    !crate::lock::is_needed() && rank().is_ok() && !STARTED.get().is_none_or(is_alone)
}

pub fn is_finalized() -> bool {
    IS_FINALIZED.load(Acquire)
}

/// The name of the world's level of thread support, once it has one.
pub fn thread_level() -> Option<String> {
    let is_it = |&&(name, _, value): &&(&str, _, i64)| {
        name.starts_with("THREAD_") && STARTED.get().is_some_and(|started| value == i64::from(started.0))
    };
    CONSTANTS.iter().find(is_it).map(|(name, ..)| format!("MPI_{name}"))
}

fn initialize(required: Int) -> Result<Int> {
    let levels = [THREAD_SINGLE, THREAD_FUNNELED, THREAD_SERIALIZED];
    let level = levels.into_iter().find(|&level| required <= level).unwrap_or(THREAD_MULTIPLE);
    if STARTED.get().is_some() {
        return Err(ErrorClass::Other.because("MPI can be initialised only once").into());
    }
    open(level == THREAD_MULTIPLE)?;
    STARTED.get_or_init(|| (level, std::thread::current().id()));
    crate::mpi::info::predefine();
    Ok(level)
}

fn finalize() -> Result<()> {
    if started().map(|_| is_finalized())? {
        return Err(ErrorClass::Other.because("it is called after MPI_Finalize").into());
    }
    for comm in [COMM_SELF, COMM_WORLD] {
        comm.get()?.attributes.delete_all(comm)?;
    }
    if Session::search(|_| true).is_some() {
        SESSION_NULL.await_freed_requests()?;
    }
    IS_FINALIZED.store(true, Release);
    Ok(close_if_unused().map_err(amlink_mpi::Error::from)?)
}

fn started() -> Result<(Int, ThreadId)> {
    STARTED.get().copied().ok_or_else(|| ErrorClass::Other.because("it is called before MPI_Init").into())
}

fn seconds(time: Timespec) -> f64 {
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

functions! {
    fn Init(_argc: Out<Int>, _argv: Out<Out<Out<c_char>>>) {
        initialize(THREAD_SINGLE).map(drop)
    }
    fn Init_thread(_argc: Out<Int>, _argv: Out<Out<Out<c_char>>>, required: Int, provided: Out<Int>) {
        provided.checked()?.put(initialize(required)?)
    }
    fn Finalize() {
        finalize()
    }
    fn Initialized(flag: Out<Int>) {
        flag.put(STARTED.get().is_some().into())
    }
    fn Finalized(flag: Out<Int>) {
        flag.put(is_finalized().into())
    }
    fn Query_thread(provided: Out<Int>) {
        provided.put(started()?.0)
    }
    fn Is_thread_main(flag: Out<Int>) {
        flag.put((started()?.1 == std::thread::current().id()).into())
    }
    fn Abort(_comm: Comm, errorcode: Int) {
        runtime::abort_with_code(errorcode, &format!("called MPI_Abort with code {errorcode}"))
    }
    fn Get_version(version: Out<Int>, subversion: Out<Int>) {
        version.put(VERSION).and_then(|()| subversion.put(SUBVERSION))
    }
    fn Abi_get_version(abi_major: Out<Int>, abi_minor: Out<Int>) {
        abi_major.put(ABI_VERSION).and_then(|()| abi_minor.put(ABI_SUBVERSION))
    }
    fn Get_library_version(version: Out<c_char>, resultlen: Out<Int>) {
        let text = concat!("amlink ", env!("CARGO_PKG_VERSION"));
        resultlen.put_number(version.put_text(MAX_LIBRARY_VERSION_STRING as usize, text.as_bytes())?)
    }
    fn Get_processor_name(name: Out<c_char>, resultlen: Out<Int>) {
        resultlen.put_number(name.put_text(MAX_PROCESSOR_NAME as usize, rustix::system::uname().nodename().to_bytes())?)
    }
    fn Pcontrol(_level: Int) {
        // It exists for profiling libraries to take over.
        Ok(())
    }
    fn Alloc_mem(size: isize, info: Info, baseptr: Target) {
        let place = baseptr.cast::<Raw>();
        let size = place.put(std::ptr::null_mut()).and_then(|()| size.natural(ErrorClass::Arg))?;
        let alignment = HintsInUse::new(&[ALIGNMENT], info)?.number(&ALIGNMENT).unwrap_or(0).max(64);
        // SAFETY: the size is a multiple of the alignment, which is a power of two.
        match unsafe { libc::aligned_alloc(alignment, size.max(1).next_multiple_of(alignment)) } {
            memory if memory.is_null() => Err(ErrorClass::NoMem.because(format_args!("{size} bytes cannot be had")).into()),
            memory => place.put(memory),
        }
    }
    fn Free_mem(base: Target) {
        // SAFETY: by the standard, it came from `MPI_Alloc_mem`.
        unsafe { libc::free(base.pointer().cast()) };
        Ok(())
    }
}

infallible! {
    fn Wtime() -> f64 { seconds(clock_gettime(ClockId::Monotonic)) }
    fn Wtick() -> f64 { seconds(clock_getres(ClockId::Monotonic)) }
    fn Aint_add(base: isize, disp: isize) -> isize { base.wrapping_add(disp) }
    fn Aint_diff(addr1: isize, addr2: isize) -> isize { addr1.wrapping_sub(addr2) }
    fn Comm_toint(handle: Comm) -> Int { handle.0 as Int }
    fn Comm_fromint(number: Int) -> Comm { Comm(number as usize) }
    fn Group_toint(handle: Group) -> Int { handle.0 as Int }
    fn Group_fromint(number: Int) -> Group { Group(number as usize) }
    fn Op_toint(handle: Op) -> Int { handle.0 as Int }
    fn Op_fromint(number: Int) -> Op { Op(number as usize) }
    fn Request_toint(handle: Request) -> Int { handle.0 as Int }
    fn Request_fromint(number: Int) -> Request { Request(number as usize) }
    fn Message_toint(handle: Message) -> Int { handle.0 as Int }
    fn Message_fromint(number: Int) -> Message { Message(number as usize) }
    fn Errhandler_toint(handle: Errhandler) -> Int { handle.0 as Int }
    fn Errhandler_fromint(number: Int) -> Errhandler { Errhandler(number as usize) }
    fn Info_toint(handle: Info) -> Int { handle.0 as Int }
    fn Info_fromint(number: Int) -> Info { Info(number as usize) }
    fn File_toint(handle: File) -> Int { handle.0 as Int }
    fn File_fromint(number: Int) -> File { File(number as usize) }
    fn Win_toint(handle: Win) -> Int { handle.0 as Int }
    fn Win_fromint(number: Int) -> Win { Win(number as usize) }
    fn Session_toint(handle: Session) -> Int { handle.0 as Int }
    fn Session_fromint(number: Int) -> Session { Session(number as usize) }
    fn Type_toint(handle: Datatype) -> Int { handle.0 as Int }
    fn Type_fromint(number: Int) -> Datatype { Datatype(number as usize) }
}
