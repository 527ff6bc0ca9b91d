//! Spawning: the launcher starts a job, and gives it the name of a port at which its parents wait.

use amlink_am::internal::{untyped, worker};
use amlink_am::{Error, ErrorKind, Result, Team};
use amlink_engine::error::{launch_error, system_error};
use amlink_engine::job::variables::{APPNUM_VARIABLE, ERRHANDLER_VARIABLE};
use amlink_launch::{CANNOT_SPAWN, Order, Program};

use super::introduction::MAX_CONNECTED;
use super::introduction::RemoteGroup;
use super::port::{OpenPort, accept, connect, receive};

fn start(team: &Team<'_>, mut programs: Vec<Program>) -> Result<OpenPort> {
    let (rank, room) = (untyped(team).worker, MAX_CONNECTED.saturating_sub(team.ranks()));
    let count = programs.iter().map(|program| program.processes).fold(0, usize::saturating_add);
    if !(1..=room).contains(&count) {
        let message = format!("these processes can spawn 1 to {room} others, not {count}");
        return Err(Error::new(ErrorKind::Limit, message));
    }
    let launcher = rank
        .shared
        .job
        .failure_state
        .launcher
        .as_ref()
        .ok_or_else(|| Error::new(ErrorKind::System, CANNOT_SPAWN))?;
    let port = OpenPort::open(rank)?;
    let here = std::env::current_dir().map_err(|error| system_error("find the working directory", &error))?;
    for program in &mut programs {
        // The children's profile would replace this job's, and the other two were given to this program alone.
        let own = ["AMLINK_PROFILE", APPNUM_VARIABLE, ERRHANDLER_VARIABLE];
        let inherited = std::env::vars_os().filter(|(name, _)| own.iter().all(|own| name != own));
        program.variables.splice(..0, inherited);
        program.directory = here.join(&program.directory).into();
    }
    launcher
        .with(|manager| manager.spawn(&Order { programs, parent: port.name().into() }))
        .map_err(launch_error)?;
    Ok(port)
}

/// Collective. Starts a job, and waits until it has connected. Only the leader's `programs` are looked at.
#[track_caller]
pub fn spawn(team: &Team<'_>, leader: usize, programs: Vec<Program>) -> Result<RemoteGroup> {
    if team.id() != leader {
        return accept(team, leader, None);
    }
    receive(team, leader, start(team, programs).as_ref().map_err(Error::clone))
}

/// Collective. The first time in a spawned job, connects it to its parents. Also gives the number of this rank's program.
#[track_caller]
pub fn connect_to_parents(rank: &amlink_am::Rank) -> Result<Option<(RemoteGroup, usize)>> {
    let Some(launcher) = &worker(rank).shared.job.failure_state.launcher else { return Ok(None) };
    let Some((port, program)) = launcher.with(|manager| manager.take_parent()).map_err(launch_error)? else {
        return Ok(None);
    };
    let parents = connect(&rank.world(), 0, &port, std::time::Duration::MAX)?;
    amlink_engine::remote::set_parents(worker(rank), parents.members.iter())?;
    let chosen = std::env::var(APPNUM_VARIABLE).ok().and_then(|number| number.parse().ok());
    Ok(Some((parents, chosen.unwrap_or(program))))
}
