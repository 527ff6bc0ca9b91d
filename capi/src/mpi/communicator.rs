//! Communicators.

pub mod hardware;

use amlink_mpi::Communicator;
use amlink_mpi::internal::{self as mpi, BufferOwner};

use crate::mpi::attribute::{Attributes, Name};
use crate::mpi::error::{Blamed, Errors, invoke};
use crate::mpi::group::relation;
use crate::mpi::hints::{HintsInUse, OF_COMMUNICATORS};
use crate::mpi::prelude::*;

pub struct CommObject {
    inner: Communicator<'static>,
    pub errors: Errors,
    pub attributes: Attributes,
    pub name: Name,
    pub hints: HintsInUse,
    /// The session that it comes from, or the null one.
    pub session: Session,
}
handle!(Comm(CommObject), 3, COMM_NULL, Comm, "communicator");

impl std::ops::Deref for CommObject {
    type Target = Communicator<'static>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

impl CommObject {
    pub fn new(mut inner: Communicator<'static>, handler: Errhandler, name: &str, session: Session) -> Self {
        mpi::set_session(&mut inner, session.0 as u32);
        Self {
            inner,
            errors: Errors::new(handler),
            attributes: Attributes::default(),
            name: Name::new(name),
            hints: HintsInUse::defaults(OF_COMMUNICATORS),
            session,
        }
    }

    /// A handle on a communicator that was made from this one, and inherits its error handler.
    pub fn beget(&self, made: impl Into<Option<Communicator<'static>>>) -> Comm {
        made.into().map_or(COMM_NULL, |made| Comm::make(Self::new(made, self.errors.get(), "", self.session)))
    }

    /// The number of processes that its ranks can name.
    #[inline]
    pub fn peers(&self) -> usize {
        self.remote_group().map_or(self.size(), amlink_mpi::Group::size)
    }

    fn remote(&self) -> Result<&amlink_mpi::Group> {
        Ok(self.remote_group().ok_or_else(|| ErrorClass::Comm.because("it is not an inter-communicator"))?)
    }
}

pub fn predefine(world: Communicator<'static>) -> Result<()> {
    crate::mpi::process::predefine(&world);
    crate::mpi::group::predefine(world.group().include([])?);
    COMM_SELF.predefine(CommObject::new(
        world.alone()?,
        Errhandler::initial(),
        "MPI_COMM_SELF",
        SESSION_NULL,
    ));
    COMM_WORLD.predefine(CommObject::new(world, Errhandler::initial(), "MPI_COMM_WORLD", SESSION_NULL));
    Ok(())
}

impl Comm {
    pub fn blamed(self) -> Option<Blamed> {
        self.find().map(|object| Blamed::new(self, object.errors.get()))
    }

    /// Makes a communicator from this one.
    pub fn derive<M: Into<Option<Communicator<'static>>>>(
        self,
        out: New<Self>,
        make: impl FnOnce(&CommObject) -> Result<M>,
    ) -> Result<()> {
        let (object, out) = (self.get()?, out.checked()?);
        out.put(object.beget(make(&object)?))
    }

    /// Gives a new communicator its hints, unless it is the null one.
    pub fn take_hints(self, info: Info) -> Result<()> {
        self.with(|object| object.hints.update(info)).unwrap_or(Ok(()))
    }

    pub fn buffer_owner(self) -> Result<BufferOwner> {
        self.look(|object| BufferOwner::Communicator(mpi::context(object)))
    }

    pub fn free(self) -> Result<()> {
        self.get_made()?.attributes.delete_all(self)?;
        crate::mpi::buffered::forget(self.buffer_owner()?)?;
        self.release();
        crate::mpi::process::forget(self);
        Ok(())
    }
}

/// With a `request`, it waits for no other rank, and that request is complete at once.
fn duplicate(comm: Comm, info: Info, newcomm: New<Comm>, request: Option<Out<Request>>) -> Result<()> {
    comm.derive(newcomm, |comm| {
        Ok(if request.is_some() { mpi::duplicate_at_once(comm) } else { comm.duplicate() }?)
    })?;
    let made = newcomm.read()?;
    made.take_hints(info)?;
    comm.get()?.attributes.copy_to(comm, (made, &made.get()?.attributes))?;
    request.map_or(Ok(()), |request| request.put(crate::mpi::request::SENT))
}

fn get_errhandler(comm: Comm, errhandler: New<Errhandler>) -> Result<()> {
    errhandler.checked()?.put(comm.get()?.errors.get().retain())
}

functions! {
    fn Comm_rank(comm: Comm, rank: Out<Int>) on comm { rank.put_number(comm.get()?.rank()) }
    fn Comm_size(comm: Comm, size: Out<Int>) on comm { size.put_number(comm.get()?.size()) }
    fn Comm_group(comm: Comm, group: New<Group>) on comm { Group::give(comm.get()?.group().clone(), comm.get()?.session, group) }
    fn Comm_test_inter(comm: Comm, flag: Out<Int>) on comm { flag.put(comm.get()?.remote_group().is_some().into()) }
    fn Comm_remote_size(comm: Comm, size: Out<Int>) on comm { size.put_number(comm.get()?.remote()?.size()) }
    fn Comm_remote_group(comm: Comm, group: New<Group>) on comm {
        Group::give(comm.get()?.remote()?.clone(), comm.get()?.session, group)
    }
    fn Comm_compare(comm1: Comm, comm2: Comm, result: Out<Int>) on comm1 {
        result.put(relation(comm1.get()?.compare(&*comm2.get()?)))
    }
    fn Comm_dup(comm: Comm, newcomm: New<Comm>) on comm { duplicate(comm, INFO_NULL, newcomm, None) }
    fn Comm_dup_with_info(comm: Comm, info: Info, newcomm: New<Comm>) on comm { duplicate(comm, info, newcomm, None) }
    fn Comm_idup(comm: Comm, newcomm: New<Comm>, request: New<Request>) on comm {
        duplicate(comm, INFO_NULL, newcomm, Some(request.checked()?))
    }
    fn Comm_idup_with_info(comm: Comm, info: Info, newcomm: New<Comm>, request: New<Request>) on comm {
        duplicate(comm, info, newcomm, Some(request.checked()?))
    }
    fn Comm_set_info(comm: Comm, info: Info) on comm { comm.get()?.hints.update(info) }
    fn Comm_get_info(comm: Comm, info_used: New<Info>) on comm { comm.get()?.hints.report(info_used) }
    fn Comm_split(comm: Comm, color: Int, key: Int, newcomm: New<Comm>) on comm {
        let color = (color != UNDEFINED).then(|| color.natural(ErrorClass::Arg)).transpose()?;
        comm.derive(newcomm, |comm| Ok(comm.split_by_color_with_key(color, key.into())?))
    }
    fn Comm_create(comm: Comm, group: Group, newcomm: New<Comm>) on comm {
        comm.derive(newcomm, |comm| Ok(comm.split_by_subgroup_collective(&**group.get()?)?))
    }
    fn Comm_create_group(comm: Comm, group: Group, tag: Int, newcomm: New<Comm>) on comm {
        comm.derive(newcomm, |comm| Ok(comm.split_by_subgroup(&**group.get()?, tag)?))
    }
    fn Comm_free(comm: Out<Comm>) {
        let handle = comm.read()?;
        handle.free().map_err(|failure| failure.blaming(handle.blamed()))?;
        comm.put(COMM_NULL)
    }
    fn Intercomm_create(
        local_comm: Comm, local_leader: Int, peer_comm: Comm, remote_leader: Int, tag: Int, newintercomm: New<Comm>,
    ) on local_comm {
        let (bridge, leaders) = (peer_comm.find(), [local_leader as usize, remote_leader as usize]);
        let bridge = bridge.as_deref().map(|bridge| &bridge.inner);
        local_comm.derive(newintercomm, |comm| Ok(comm.create_inter(leaders[0], bridge, leaders[1], tag)?))
    }
    fn Intercomm_merge(intercomm: Comm, high: Int, newintracomm: New<Comm>) on intercomm {
        intercomm.derive(newintracomm, |comm| Ok(comm.merge(high != 0)?))
    }

    fn Comm_create_errhandler(function: CommErrors, errhandler: New<Errhandler>) { Errhandler::create::<Comm>(function.0, errhandler) }
    fn Comm_set_errhandler(comm: Comm, errhandler: Errhandler) on comm { comm.get()?.errors.set::<Comm>(errhandler) }
    fn Comm_get_errhandler(comm: Comm, errhandler: New<Errhandler>) on comm { get_errhandler(comm, errhandler) }
    fn Comm_call_errhandler(comm: Comm, errorcode: Int) on comm {
        comm.get().map(|_| invoke(comm.blamed(), errorcode, &format!("raised error {errorcode}")))
    }
    fn Errhandler_create(function: CommErrors, errhandler: New<Errhandler>) { Errhandler::create::<Comm>(function.0, errhandler) }
    fn Errhandler_set(comm: Comm, errhandler: Errhandler) on comm { comm.get()?.errors.set::<Comm>(errhandler) }
    fn Errhandler_get(comm: Comm, errhandler: New<Errhandler>) on comm { get_errhandler(comm, errhandler) }
}
