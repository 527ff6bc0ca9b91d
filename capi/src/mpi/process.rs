//! Dynamic processes.

pub mod spawn;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::c_char;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use amlink_mpi::internal::{from_groups, names};
use amlink_mpi::{Communicator, Port};

use crate::lock::Global;
use crate::mpi::communicator::CommObject;
use crate::mpi::prelude::*;

static PARENT: Global<Cell<Comm>> = Global(Cell::new(COMM_NULL));
static PORTS: Global<RefCell<Vec<Rc<Port>>>> = Global(RefCell::new(Vec::new()));
/// The services that this process has published.
static SERVICES: Global<RefCell<BTreeMap<Vec<u8>, names::Published>>> = Global(RefCell::new(BTreeMap::new()));

pub fn predefine(world: &Communicator<'static>) {
    let made =
        |parent| Comm::make(CommObject::new(parent, Errhandler::initial(), "MPI_COMM_PARENT", SESSION_NULL));
    PARENT.0.set(world.take_parent().map_or(COMM_NULL, made));
}

/// Tells of a communicator that the program has freed.
pub fn forget(comm: Comm) {
    if PARENT.0.get() == comm {
        PARENT.0.set(COMM_NULL);
    }
}

pub fn close_ports() {
    SERVICES.0.take();
    PORTS.0.take();
}

fn port(name: In<c_char>) -> Option<Rc<Port>> {
    let name = name.bytes().ok()?.trim_ascii();
    PORTS.0.borrow().iter().find(|port| port.name().as_bytes() == name).cloned()
}

/// The info key `timeout`, in seconds.
fn timeout(info: Info) -> Result<Option<Duration>> {
    let parse = |text: Vec<u8>| {
        let text = String::from_utf8_lossy(&text);
        let limit = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let why = || format!("`timeout` cannot be {text:?}: it takes seconds, such as 30 or 0.5");
        limit.ok_or_else(|| ErrorClass::InfoValue.because(why()).into())
    };
    info.hint(b"timeout")?.map(parse).transpose()
}

functions! {
    fn Comm_get_parent(parent: Out<Comm>) {
        COMM_WORLD.get().and_then(|_| parent.put(PARENT.0.get()))
    }
    fn Open_port(_info: Info, port_name: Out<c_char>) {
        let port = COMM_SELF.get()?.open_port()?;
        port_name.put_text(MAX_PORT_NAME as usize, port.name().as_bytes())?;
        PORTS.0.borrow_mut().push(Rc::new(port));
        Ok(())
    }
    fn Close_port(port_name: In<c_char>) {
        let port = port(port_name).ok_or_else(|| ErrorClass::Port.because("this process has no open port of that name"))?;
        PORTS.0.borrow_mut().retain(|open| !Rc::ptr_eq(open, &port));
        Ok(())
    }
    fn Comm_accept(port_name: In<c_char>, _info: Info, root: Int, comm: Comm, newcomm: New<Comm>) on comm {
        comm.derive(newcomm, |comm| {
            let port = (comm.rank() == root as usize).then(|| port(port_name)).flatten();
            Ok(comm.accept(root as usize, port.as_deref())?)
        })
    }
    fn Comm_connect(port_name: In<c_char>, info: Info, root: Int, comm: Comm, newcomm: New<Comm>) on comm {
        comm.derive(newcomm, |comm| {
            let is_root = comm.rank() == root as usize;
            let limit = if is_root { timeout(info) } else { Ok(None) };
            // A root with a bad argument names no port, which is refused at every rank.
            let name = (is_root && limit.is_ok()).then(|| port_name.bytes().ok()).flatten();
            let name = String::from_utf8_lossy(name.unwrap_or_default());
            let made = match limit {
                Ok(Some(limit)) => comm.connect_timeout(root as usize, &name, limit),
                _ => comm.connect(root as usize, &name),
            };
            limit.and_then(|_| Ok(made?))
        })
    }
    fn Comm_join(fd: Int, intercomm: New<Comm>) {
        fd.natural(ErrorClass::Arg)?;
        // SAFETY: by the standard, it is a socket that stays open throughout the call.
        COMM_SELF.derive(intercomm, |alone| Ok(from_groups::join(alone, unsafe { BorrowedFd::borrow_raw(fd) })?))
    }
    fn Publish_name(service_name: In<c_char>, _info: Info, port_name: In<c_char>) {
        let (service, port) = (service_name.bytes()?, port_name.bytes()?);
        if port.len() >= MAX_PORT_NAME as usize {
            return Err(ErrorClass::Port.because(format_args!("a port's name has fewer than {MAX_PORT_NAME} bytes")).into());
        }
        SERVICES.0.borrow_mut().insert(service.into(), names::publish(service, port)?);
        Ok(())
    }
    fn Lookup_name(service_name: In<c_char>, _info: Info, port_name: Out<c_char>) {
        port_name.put_text(MAX_PORT_NAME as usize, &names::look_up(service_name.bytes()?)?).map(drop)
    }
    fn Unpublish_name(service_name: In<c_char>, _info: Info, port_name: In<c_char>) {
        let (service, port) = (service_name.bytes()?, port_name.bytes()?);
        let none = || ErrorClass::Service.because(format_args!("this process has not published `{}` for that port", service.escape_ascii())).into();
        let is_for_port = names::look_up(service).is_ok_and(|published| published == port);
        is_for_port.then(|| SERVICES.0.borrow_mut().remove(service)).flatten().map(drop).ok_or_else(none)
    }
    fn Comm_disconnect(comm: Out<Comm>) {
        let (handle, object) = (comm.read()?, comm.read()?.get_made()?);
        let blamed = handle.blamed();
        handle.free().and_then(|()| Ok(amlink_mpi::internal::disconnect(&object)?)).map_err(|failure| failure.blaming(blamed))?;
        comm.put(COMM_NULL)
    }
}
