//! Communicators.

use std::cell::OnceCell;

use amlink_mpi::Communicator;
use amlink_mpi::internal::Neighbourhood;

use crate::mpi::attribute::{Attributes, Name};
use crate::mpi::error::{Blamed, Errors, invoke};
use crate::mpi::group::relation;
use crate::mpi::prelude::*;

pub struct CommObject {
    inner: Communicator<'static>,
    pub errors: Errors,
    pub attributes: Attributes,
    pub name: Name,
    neighbourhood: OnceCell<Neighbourhood>,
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
    pub fn new(inner: Communicator<'static>, handler: Errhandler, name: &str) -> Self {
        Self {
            inner,
            errors: Errors::new(handler),
            attributes: Attributes::default(),
            name: Name::new(name),
            neighbourhood: OnceCell::new(),
        }
    }

    /// It is worked out at its first use.
    pub fn neighbourhood(&self) -> Result<&Neighbourhood> {
        match self.neighbourhood.get() {
            Some(known) => Ok(known),
            None => Ok(Neighbourhood::of(self).map(|new| self.neighbourhood.get_or_init(|| new))?),
        }
    }

    /// A handle on a communicator that was made from this one, and inherits its error handler.
    pub fn beget(&self, made: impl Into<Option<Communicator<'static>>>) -> Comm {
        made.into().map_or(COMM_NULL, |made| Comm::make(Self::new(made, self.errors.get(), "")))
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
    GROUP_EMPTY.predefine(world.group().include([])?);
    COMM_SELF.predefine(CommObject::new(world.alone()?, ERRORS_ARE_FATAL, "MPI_COMM_SELF"));
    COMM_WORLD.predefine(CommObject::new(world, ERRORS_ARE_FATAL, "MPI_COMM_WORLD"));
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

    pub fn free(self) -> Result<()> {
        self.get_made()?.attributes.delete_all(self)?;
        self.release();
        crate::mpi::process::forget(self);
        Ok(())
    }
}

fn duplicate(comm: Comm, newcomm: New<Comm>) -> Result<()> {
    comm.derive(newcomm, |comm| Ok(comm.duplicate()?))?;
    let made = newcomm.read()?;
    comm.get()?.attributes.copy_to(comm, (made, &made.get()?.attributes))
}

fn get_errhandler(comm: Comm, errhandler: New<Errhandler>) -> Result<()> {
    errhandler.checked()?.put(comm.get()?.errors.get().retain())
}

functions! {
    fn Comm_rank(comm: Comm, rank: Out<Int>) on comm { rank.put_number(comm.get()?.rank()) }
    fn Comm_size(comm: Comm, size: Out<Int>) on comm { size.put_number(comm.get()?.size()) }
    fn Comm_group(comm: Comm, group: New<Group>) on comm { Group::give(comm.get()?.group().clone(), group) }
    fn Comm_test_inter(comm: Comm, flag: Out<Int>) on comm { flag.put(comm.get()?.remote_group().is_some().into()) }
    fn Comm_remote_size(comm: Comm, size: Out<Int>) on comm { size.put_number(comm.get()?.remote()?.size()) }
    fn Comm_remote_group(comm: Comm, group: New<Group>) on comm { Group::give(comm.get()?.remote()?.clone(), group) }
    fn Comm_compare(comm1: Comm, comm2: Comm, result: Out<Int>) on comm1 {
        result.put(relation(comm1.get()?.compare(&*comm2.get()?)))
    }
    fn Comm_dup(comm: Comm, newcomm: New<Comm>) on comm { duplicate(comm, newcomm) }
    fn Comm_dup_with_info(comm: Comm, _info: Info, newcomm: New<Comm>) on comm { duplicate(comm, newcomm) }
    fn Comm_split(comm: Comm, color: Int, key: Int, newcomm: New<Comm>) on comm {
        let color = (color != UNDEFINED).then(|| color.natural(ErrorClass::Arg)).transpose()?;
        comm.derive(newcomm, |comm| Ok(comm.split_by_color_with_key(color, key.into())?))
    }
    fn Comm_split_type(comm: Comm, split_type: Int, key: Int, _info: Info, newcomm: New<Comm>) on comm {
        comm.derive(newcomm, |comm| Ok(match split_type {
            COMM_TYPE_SHARED => comm.split_shared(key.into()),
            UNDEFINED => comm.split_by_color(None),
            _ => Err(ErrorClass::Arg.because("the only type of split is MPI_COMM_TYPE_SHARED")),
        }?))
    }
    fn Comm_create(comm: Comm, group: Group, newcomm: New<Comm>) on comm {
        comm.derive(newcomm, |comm| Ok(comm.split_by_subgroup_collective(&*group.get()?)?))
    }
    fn Comm_create_group(comm: Comm, group: Group, tag: Int, newcomm: New<Comm>) on comm {
        comm.derive(newcomm, |comm| Ok(comm.split_by_subgroup(&*group.get()?, tag)?))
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
