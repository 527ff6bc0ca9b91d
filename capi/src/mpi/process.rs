//! Dynamic processes.

use std::cell::{Cell, RefCell};
use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use amlink_mpi::{Communicator, Port, Program};

use crate::lock::Global;
use crate::mpi::communicator::CommObject;
use crate::mpi::prelude::*;

static PARENT: Global<Cell<Comm>> = Global(Cell::new(COMM_NULL));
static PORTS: Global<RefCell<Vec<Rc<Port>>>> = Global(RefCell::new(Vec::new()));

pub fn predefine(world: &Communicator<'static>) {
    let made = |parent| Comm::make(CommObject::new(parent, ERRORS_ARE_FATAL, "MPI_COMM_PARENT"));
    PARENT.0.set(world.take_parent().map_or(COMM_NULL, made));
}

/// Tells of a communicator that the program has freed.
pub fn forget(comm: Comm) {
    if PARENT.0.get() == comm {
        PARENT.0.set(COMM_NULL);
    }
}

pub fn close_ports() {
    PORTS.0.take();
}

fn port(name: In<c_char>) -> Option<Rc<Port>> {
    let name = name.bytes().ok()?.trim_ascii();
    PORTS.0.borrow().iter().find(|port| port.name().as_bytes() == name).cloned()
}

fn program(command: In<c_char>, argv: Out<Out<c_char>>, maxprocs: Int, info: Info) -> Result<Program> {
    let mut program = Program::new(OsStr::from_bytes(command.bytes()?), maxprocs.natural(ErrorClass::Arg)?);
    for at in (0..).take_while(|_| !argv.is_null()) {
        match argv.at(at).read()? {
            argument if argument.is_null() => break,
            argument => program = program.args([OsStr::from_bytes(argument.to_read().bytes()?)]),
        }
    }
    Ok(program.current_dir(OsStr::from_bytes(&info.hint(b"wdir")?.unwrap_or_default())))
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

/// `programs` gives those, and how many processes they have. Only the root calls it.
fn spawn(
    (root, comm): (Int, Comm),
    (intercomm, errcodes): (New<Comm>, Out<Int>),
    programs: impl FnOnce() -> Result<(Vec<Program>, usize)>,
) -> Result<()> {
    let (object, intercomm) = (comm.get()?, intercomm.checked()?);
    let wanted = if object.rank() == root as usize { programs() } else { Ok(Default::default()) };
    // A root with a bad argument asks for nothing, which is refused at every rank.
    let (programs, asked) = wanted.as_ref().map_or((&[][..], 0), |(programs, asked)| (programs, *asked));
    let made = object.spawn(root as usize, programs);
    let (count, code) = match &made {
        Ok(made) => (made.remote_group().map_or(0, amlink_mpi::Group::size), SUCCESS),
        Err(_) => (asked, ErrorClass::Spawn as Int),
    };
    errcodes.fill(if errcodes.is_null() { 0 } else { count }, std::iter::repeat(code))?;
    wanted?;
    intercomm.put(object.beget(made?))
}

functions! {
    fn Comm_spawn(
        command: In<c_char>, argv: Out<Out<c_char>>, maxprocs: Int, info: Info, root: Int, comm: Comm, intercomm: New<Comm>,
        array_of_errcodes: Out<Int>,
    ) on comm {
        spawn((root, comm), (intercomm, array_of_errcodes), || Ok((vec![program(command, argv, maxprocs, info)?], maxprocs as usize)))
    }
    fn Comm_spawn_multiple(
        count: Int, array_of_commands: Out<Out<c_char>>, array_of_argv: Out<Out<Out<c_char>>>, array_of_maxprocs: In<Int>,
        array_of_info: In<Info>, root: Int, comm: Comm, intercomm: New<Comm>, array_of_errcodes: Out<Int>,
    ) on comm {
        spawn((root, comm), (intercomm, array_of_errcodes), || {
            let count = count.natural(ErrorClass::Arg)?;
            let (maxprocs, infos) = (array_of_maxprocs.slice(count)?, array_of_info.slice(count)?);
            let one = |at: usize| {
                let argv = if array_of_argv.is_null() { Out::NULL } else { array_of_argv.at(at).read()? };
                program(array_of_commands.at(at).read()?.to_read(), argv, maxprocs[at], infos[at])
            };
            Ok(((0..count).map(one).collect::<Result<_>>()?, maxprocs.iter().map(|&count| count as usize).sum()))
        })
    }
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
    fn Comm_disconnect(comm: Out<Comm>) {
        let (handle, object) = (comm.read()?, comm.read()?.get_made()?);
        let blamed = handle.blamed();
        handle.free().and_then(|()| Ok(amlink_mpi::internal::disconnect(&object)?)).map_err(|failure| failure.blaming(blamed))?;
        comm.put(COMM_NULL)
    }
}
