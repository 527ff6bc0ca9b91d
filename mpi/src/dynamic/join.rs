//! Meeting a process through a socket that the program has connected. The socket is left as it was found, with nothing in it.

use std::io;
use std::os::fd::BorrowedFd;
use std::panic::Location;

use amlink_am::internal::untyped;
use amlink_am::{Result, Team};
use amlink_engine::error::system_error;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::introduction::{RemoteGroup, await_socket, introduce};

/// Two single processes say less than this at once. Each message follows its length, in two bytes.
const MAX_MESSAGE_BYTES: usize = 4096;

/// Introduces a team of one process to the one at the other end.
#[track_caller]
pub fn join(team: &Team<'_>, socket: BorrowedFd<'_>) -> Result<RemoteGroup> {
    let (rank, at) = (untyped(team).worker, Location::caller());
    // Repeats a call, which is given the bytes done so far, until it has moved `len` of them.
    let repeat = |len: usize, call: &mut dyn FnMut(usize) -> rustix::io::Result<usize>| {
        let mut done = 0;
        let look = || {
            while done < len {
                match call(done) {
                    Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                    Ok(moved) => done += moved,
                    Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
                    Err(error) => return Err(error.into()),
                }
            }
            Ok(Some(()))
        };
        await_socket(rank, "the process at the other end of a socket", at, look)?
            .map_err(|error| system_error("talk through the socket", &error))
    };
    let read = |into: &mut [u8]| {
        repeat(into.len(), &mut |done| Ok(recv(socket, &mut into[done..], RecvFlags::DONTWAIT)?.0))
    };
    introduce(team, 0, false, &mut |message| {
        let (framed, mut len) = ([&(message.len() as u16).to_le_bytes(), message].concat(), [0; 2]);
        repeat(framed.len(), &mut |done| {
            send(socket, &framed[done..], SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
        })?;
        read(&mut len)?;
        // What a stranger says is then found to be garbled.
        let mut heard =
            vec![
                0;
                Some(u16::from_le_bytes(len).into()).filter(|&len| len <= MAX_MESSAGE_BYTES).unwrap_or(0)
            ];
        read(&mut heard).map(|()| heard)
    })
}
