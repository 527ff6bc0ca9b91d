//! Spawning, with the standard's reserved keys.

use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use amlink_engine::job::variables::{APPNUM_VARIABLE, ERRHANDLER_VARIABLE};
use amlink_mpi::Program;
use amlink_mpi::internal::MAX_CONNECTED;

use crate::mpi::prelude::*;

/// A program as the root gives it: its command, its arguments, the most processes, and its hints.
type Wanted = (In<c_char>, Out<Out<c_char>>, Int, Info);

/// The largest number up to `most` in a list of numbers `a`, ranges `a:b` and ranges with a step `a:b:c`. It is 0 if there is none.
fn largest_in(list: &str, most: usize) -> Option<usize> {
    let largest = |triplet: &str| {
        let numbers = triplet.split(':').map(|number| number.trim().parse::<i32>().ok().map(i64::from));
        let (first, last, step) = match numbers.collect::<Option<Vec<_>>>()?[..] {
            [only] => (only, only, 1),
            [first, last] if first <= last => (first, last, 1),
            [first, last, step] if step != 0 && (last - first) * step >= 0 => (first, last, step),
            _ => return None,
        };
        let top = first.max(last).min(most as i64);
        let largest = top - (top - first).rem_euclid(step);
        Some(if largest >= first.min(last) { largest.max(0) as usize } else { 0 })
    };
    list.split(',').try_fold(0, |best, triplet| Some(largest(triplet)?.max(best)))
}

/// The value of a key, if it has one that `parse` takes.
fn value<T>(info: Info, key: &str, takes: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>> {
    let refuse = |text| {
        ErrorClass::InfoValue.because(format_args!("`{key}` cannot be {text:?}: it takes {takes}")).into()
    };
    info.text(key)?.map(|text| parse(&text).ok_or_else(|| refuse(text))).transpose()
}

/// Children run on this host, so the keys that name another are refused.
fn check_place(info: Info) -> Result<()> {
    let system = rustix::system::uname();
    let (host, arch) = (system.nodename().to_string_lossy(), system.machine().to_string_lossy());
    let hosts = [&*host, host.split('.').next().unwrap_or_default(), "localhost", "127.0.0.1"];
    for (key, known) in [("host", &hosts[..]), ("arch", &[&*arch])] {
        if let Some(given) =
            info.text(key)?.filter(|given| !known.iter().any(|known| given.eq_ignore_ascii_case(known)))
        {
            return Err(ErrorClass::Spawn
                .because(format_args!("`{key}` is {given}, but children can run only on {}", known[0]))
                .into());
        }
    }
    Ok(())
}

/// A program, and its number of processes. Those come out of `room`.
fn program(&(command, argv, maxprocs, info): &Wanted, room: &mut usize) -> Result<(Program, usize)> {
    check_place(info)?;
    let path_in =
        |key: &[u8]| Ok::<_, Failure>(PathBuf::from(OsStr::from_bytes(&info.hint(key)?.unwrap_or_default())));
    let (command, directory, most) = (
        Path::new(OsStr::from_bytes(command.bytes()?)),
        path_in(b"wdir")?,
        maxprocs.natural(ErrorClass::Arg)?,
    );
    let found = std::env::split_paths(&path_in(b"path")?)
        .map(|folder| folder.join(command))
        .find(|file| directory.join(file).is_file());
    let processes = value(info, "soft", "a list such as 1,2:8:2", |list| largest_in(list, most.min(*room)))?
        .unwrap_or(most);
    *room = room.saturating_sub(processes);
    let mut program = Program::new(found.as_deref().unwrap_or(command), processes).current_dir(directory);
    for at in (0..).take_while(|_| !argv.is_null()) {
        match argv.at(at).read()? {
            argument if argument.is_null() => break,
            argument => program = program.args([OsStr::from_bytes(argument.to_read().bytes()?)]),
        }
    }
    if let Some(number) = value(info, "appnum", "a whole number", |text| {
        text.parse::<Int>().ok().filter(|&number| number >= 0)
    })? {
        program = program.env(APPNUM_VARIABLE, number.to_string());
    }
    let handler = |name: &str| Errhandler::named(name).map(|_| name.to_owned());
    if let Some(name) = value(info, "mpi_initial_errhandler", "a name such as mpi_errors_return", handler)? {
        program = program.env(ERRHANDLER_VARIABLE, name);
    }
    Ok((program, processes))
}

/// Only the root calls `wanted`.
fn spawn(
    (root, comm): (Int, Comm),
    (intercomm, errcodes): (New<Comm>, Out<Int>),
    wanted: impl FnOnce() -> Result<Vec<Wanted>>,
) -> Result<()> {
    let (object, intercomm) = (comm.get()?, intercomm.checked()?);
    let wanted = if object.rank() == root as usize { wanted() } else { Ok(Vec::new()) };
    let (given, mut room) =
        (wanted.as_deref().unwrap_or_default(), MAX_CONNECTED.saturating_sub(object.size()));
    let read: Result<(Vec<_>, Vec<_>)> = given.iter().map(|one| program(one, &mut room)).collect();
    // A root with a bad argument asks for nothing, which is refused at every rank.
    let made = object.spawn(root as usize, read.as_ref().map_or(&[], |(programs, _)| programs));
    let started = made.as_ref().ok().and_then(|made| made.remote_group()).map_or(0, amlink_mpi::Group::size);
    let mut asked = Vec::from_iter(given.iter().map(|&(_, _, most, _)| (0, most.max(0) as usize)));
    match &read {
        Ok(_) if given.is_empty() => asked.push((started, started)),
        Ok((_, counts)) if started > 0 => {
            asked.iter_mut().zip(counts).for_each(|(asked, &count)| asked.0 = count)
        }
        _ => {}
    }
    let code = |is_started| if is_started { SUCCESS } else { ErrorClass::Spawn as Int };
    let codes =
        asked.into_iter().flat_map(|(started, most)| (0..most).map(move |process| code(process < started)));
    errcodes.fill(if errcodes.is_null() { 0 } else { usize::MAX }, codes)?;
    wanted.and(read)?;
    intercomm.put(object.beget(made?))
}

functions! {
    fn Comm_spawn(
        command: In<c_char>, argv: Out<Out<c_char>>, maxprocs: Int, info: Info, root: Int, comm: Comm, intercomm: New<Comm>,
        array_of_errcodes: Out<Int>,
    ) on comm {
        spawn((root, comm), (intercomm, array_of_errcodes), || Ok(vec![(command, argv, maxprocs, info)]))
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
                Ok((array_of_commands.at(at).read()?.to_read(), argv, maxprocs[at], infos[at]))
            };
            (0..count).map(one).collect()
        })
    }
}
