//! Keeps the pinned threads of different jobs on different cores.
//!
//! A job claims a core by binding a socket to a name in the abstract namespace (unix(7)). Only one process can have a name, it
//! leaves no file, and the kernel frees it however the job ends. The socket never listens. A claim is only a hint: without one,
//! a thread is pinned all the same.

use crate::Role;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, bind, socket_with};
use std::os::fd::OwnedFd;

/// How many threads of one role are counted on a core. Further threads take their first choice.
const MOST_THREADS: usize = 8;

/// The cores that a rank has claimed. Dropping this frees them.
pub struct Claims {
    prefix: String,
    sockets: Vec<OwnedFd>,
}

impl Default for Claims {
    fn default() -> Self {
        Self { prefix: "amlink-core".into(), sockets: Vec::new() }
    }
}

impl Claims {
    fn take(&mut self, name: &str) -> bool {
        let bound = || {
            let socket = socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
            bind(&socket, &SocketAddrUnix::new_abstract_name(format!("{}-{name}", self.prefix).as_bytes())?)
                .map(|()| socket)
        };
        bound().map(|socket| self.sockets.push(socket)).is_ok()
    }

    /// Claims the first of `cores` that no thread is pinned to, or else the first with the fewest threads of this role.
    pub fn choose(&mut self, role: Role, cores: &[usize]) -> usize {
        let unused = cores.iter().find(|core| self.take(&core.to_string()));
        let cores = unused.map_or(cores, std::slice::from_ref);
        let mut places = (0..MOST_THREADS).flat_map(|count| cores.iter().map(move |&core| (core, count)));
        places
            .find(|(core, count)| self.take(&format!("{core}-{role:?}-{count}")))
            .map_or(cores[0], |place| place.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_take_unused_cores_and_then_spread_each_role_evenly() {
        let job = || {
            let mut claims =
                Claims { prefix: format!("amlink-test-{}", std::process::id()), sockets: Vec::new() };
            let rank = claims.choose(Role::Rank, &[0, 1, 2, 3]);
            let others = Vec::from_iter((0..4).filter(|&core| core != rank));
            ([rank, claims.choose(Role::Coprocessor, &others)], claims)
        };
        let mut jobs = vec![job(), job(), job(), job()];
        assert_eq!(jobs.iter().map(|job| job.0).collect::<Vec<_>>(), [[0, 1], [2, 3], [1, 0], [3, 2]]);
        jobs.remove(1);
        assert_eq!(job().0, [2, 3]);
    }
}
