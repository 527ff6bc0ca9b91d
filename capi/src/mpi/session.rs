//! Sessions, and communicators that are made from groups.
//!
//! All sessions share the world's rank. A process that has used only sessions stays in its job until it exits, since it may open another.

use std::cell::Cell;
use std::ffi::c_char;

use amlink_mpi::internal::{BufferOwner, await_freed_requests, context, from_groups};

use crate::lock::Global;
use crate::mpi::communicator::CommObject;
use crate::mpi::environment::{
    close_if_unused, is_finalized, may_have_unlocked_call, open, rank, thread_level,
};
use crate::mpi::error::{Blamed, Errors, invoke};
use crate::mpi::hints::{HintsInUse, OF_SESSIONS, THREAD_LEVEL};
use crate::mpi::prelude::*;

const PROCESS_SETS: [(&str, Comm); 2] = [("mpi://WORLD", COMM_WORLD), ("mpi://SELF", COMM_SELF)];

/// Whether a session has been opened before the world was finalised, or with no world.
static IS_OLDER_THAN_FINALIZE: Global<Cell<bool>> = Global(Cell::new(false));

pub struct SessionObject {
    errors: Errors,
    hints: HintsInUse,
}
handle!(Session(SessionObject), 12, SESSION_NULL, Session, "session");

impl Session {
    pub fn blamed(self) -> Option<Blamed> {
        self.find().map(|object| Blamed::new(self, object.errors.get()))
    }

    /// Waits until the buffers of freed requests are the program's again, but for those on other sessions' communicators. The null
    /// session stands for the world's.
    pub fn await_freed_requests(self) -> Result<()> {
        let others = Comm::select(|_, comm| (comm.session != self).then(|| context(comm)));
        Ok(await_freed_requests(rank()?, |context| !others.contains(&context))?)
    }

    pub fn buffer_owner(self) -> Result<BufferOwner> {
        self.get().map(|_| BufferOwner::Session(self.0 as u32))
    }
}

/// The group of a process set, if there is one of that name.
pub fn process_set(name: &[u8]) -> Option<amlink_mpi::Group> {
    let (_, comm) = PROCESS_SETS.iter().find(|(known, _)| name.eq_ignore_ascii_case(known.as_bytes()))?;
    comm.with(|comm| comm.group().clone())
}

fn group_of(session: Session, name: In<c_char>) -> Result<amlink_mpi::Group> {
    let name = session.get().and(name.bytes())?;
    Ok(process_set(name).ok_or_else(|| {
        ErrorClass::Arg.because(format_args!("there is no process set `{}`", name.escape_ascii()))
    })?)
}

fn init(info: Info, errhandler: Errhandler, session: New<Session>) -> Result<()> {
    let (hints, session) = (HintsInUse::new(OF_SESSIONS, info)?, session.checked()?);
    let is_level = |level: &String| {
        ["SINGLE", "FUNNELED", "SERIALIZED", "MULTIPLE"]
            .iter()
            .any(|&known| level.strip_prefix("MPI_THREAD_") == Some(known))
    };
    if let Some(level) = info.text("thread_level")?.filter(|level| !is_level(level)) {
        return Err(ErrorClass::InfoValue
            .because(format_args!("`{level}` is no level of thread support"))
            .into());
    }
    if rank().is_err() {
        crate::runtime::allow_another_job();
        crate::at_exit::register(close_if_unused);
        IS_OLDER_THAN_FINALIZE.0.set(false);
    }
    // Sessions may be used on different threads, whatever level each asks for. One that comes too late for that gets the world's level.
    match thread_level().filter(|_| may_have_unlocked_call()) {
        Some(level) => hints.set(&THREAD_LEVEL, level),
        None => open(true)?,
    }
    IS_OLDER_THAN_FINALIZE.0.set(IS_OLDER_THAN_FINALIZE.0.get() || !is_finalized());
    session.put(Session::make(SessionObject { errors: Errors::new(errhandler), hints }))
}

fn finalize(session: Session) -> Result<()> {
    crate::mpi::buffered::detach(session.buffer_owner()?)?;
    session.await_freed_requests()?;
    session.release();
    // Ranks with no session are waiting in `MPI_Finalize`.
    let is_awaited = is_finalized() && IS_OLDER_THAN_FINALIZE.0.get();
    Ok(if is_awaited { close_if_unused() } else { Ok(()) }.map_err(amlink_mpi::Error::from)?)
}

/// Makes a communicator that belongs to the session of `group`.
fn create(
    (group, tag, info, errhandler): (Group, In<c_char>, Info, Errhandler),
    out: New<Comm>,
    make: impl FnOnce(&amlink_mpi::Group, &[u8]) -> Result<Option<amlink_mpi::Communicator<'static>>>,
) -> Result<()> {
    errhandler.of_new::<Comm>(|| {
        let (group, tag) = (group.get()?, out.checked().and(tag.bytes())?);
        if tag.len() > MAX_STRINGTAG_LEN as usize {
            return Err(ErrorClass::Arg
                .because(format_args!("a tag has at most {MAX_STRINGTAG_LEN} bytes"))
                .into());
        }
        out.put(
            make(&group, tag)?
                .map_or(COMM_NULL, |made| Comm::make(CommObject::new(made, errhandler, "", group.session))),
        )?;
        out.read()?.take_hints(info)
    })
}

functions! {
    fn Session_init(info: Info, errhandler: Errhandler, session: New<Session>) {
        errhandler.of_new::<Session>(|| init(info, errhandler, session))
    }
    fn Session_finalize(session: Out<Session>) {
        let (handle, blamed) = (session.read()?, session.read()?.blamed());
        finalize(handle).map_err(|failure| failure.blaming(blamed))?;
        session.put(SESSION_NULL)
    }
    fn Session_get_info(session: Session, info_used: New<Info>) on session { session.get()?.hints.report(info_used) }
    fn Session_get_num_psets(session: Session, _info: Info, npset_names: Out<Int>) on session {
        session.get().and_then(|_| npset_names.put_number(PROCESS_SETS.len()))
    }
    fn Session_get_nth_pset(session: Session, _info: Info, n: Int, pset_len: Out<Int>, pset_name: Out<c_char>) on session {
        let none = || ErrorClass::Arg.because(format_args!("there is no process set number {n}"));
        let (name, _) = session.get().map(|_| PROCESS_SETS.get(n as usize))?.ok_or_else(none)?;
        pset_name.put_text(pset_len.read()?.natural(ErrorClass::Arg)?, name.as_bytes())?;
        pset_len.put_number(name.len() + 1)
    }
    fn Session_get_pset_info(session: Session, pset_name: In<c_char>, info: New<Info>) on session {
        Info::give([("mpi_size", group_of(session, pset_name)?.size().to_string())].into_iter().collect(), info)
    }
    fn Group_from_session_pset(session: Session, pset_name: In<c_char>, newgroup: New<Group>) on session {
        Group::give(group_of(session, pset_name)?, session, newgroup)
    }
    fn Comm_create_from_group(group: Group, stringtag: In<c_char>, info: Info, errhandler: Errhandler, newcomm: New<Comm>) {
        create((group, stringtag, info, errhandler), newcomm, |group, tag| Ok(from_groups::of_group(rank()?, group, tag)?))
    }
    fn Intercomm_create_from_groups(
        local_group: Group, local_leader: Int, remote_group: Group, remote_leader: Int, stringtag: In<c_char>, info: Info,
        errhandler: Errhandler, newintercomm: New<Comm>,
    ) {
        create((local_group, stringtag, info, errhandler), newintercomm, |local, tag| {
            let remote = remote_group.get()?;
            let groups = [(local, local_leader as usize), (&**remote, remote_leader as usize)];
            Ok(from_groups::between_groups(rank()?, groups, tag)?)
        })
    }

    fn Session_create_errhandler(function: SessionErrors, errhandler: New<Errhandler>) {
        Errhandler::create::<Session>(function.0, errhandler)
    }
    fn Session_set_errhandler(session: Session, errhandler: Errhandler) on session { session.get()?.errors.set::<Session>(errhandler) }
    fn Session_get_errhandler(session: Session, errhandler: New<Errhandler>) on session {
        errhandler.checked()?.put(session.get()?.errors.get().retain())
    }
    fn Session_call_errhandler(session: Session, errorcode: Int) on session {
        session.get().map(|_| invoke(session.blamed(), errorcode, &format!("raised error {errorcode}")))
    }
}
