//! Making communicators from groups alone, with no communicator that has their processes.

use std::os::fd::BorrowedFd;

use amlink_am::Rank;
use amlink_am::internal::worker;
use amlink_collective::RankSet;
use amlink_engine::collective::derived_number;
use amlink_engine::remote::name_of;

use super::Communicator;
use crate::error::classify;
use crate::point::route::no_such;
use crate::{ErrorClass, Group, Result};

/// A communicator whose context follows from its members and a tag. Another call may get the same one, so it is fit only for the
/// messages that agree on a fresh context.
fn provisional<'r>(rank: &'r Rank, members: RankSet, tag: &[u8]) -> Result<Communicator<'r>> {
    let name = |peer| -> Result<_> {
        name_of(worker(rank), peer)?
            .ok_or_else(|| ErrorClass::Group.because("a group names a process that has been disconnected"))
    };
    let names = members.iter().map(name).collect::<Result<Vec<_>>>()?;
    let number = derived_number(&postcard::to_allocvec(&(tag, names)).expect("plain data can be encoded"));
    Ok(Communicator::of_members(rank, number, members))
}

/// Collective over a group. Its communicator, if this process is in it. `tag` keeps apart calls that several threads make at once.
#[track_caller]
pub fn of_group<'r>(rank: &'r Rank, group: &Group, tag: &[u8]) -> Result<Option<Communicator<'r>>> {
    match group.rank() {
        Some(_) => provisional(rank, group.members.clone(), tag)?.split_by_subgroup(group, 0),
        None => Ok(None),
    }
}

/// Collective over both groups, each of which is given with the rank of its leader. There is none if either group is empty.
#[track_caller]
pub fn between_groups<'r>(
    rank: &'r Rank,
    groups: [(&Group, usize); 2],
    tag: &[u8],
) -> Result<Option<Communicator<'r>>> {
    if groups.iter().any(|(group, _)| group.size() == 0) {
        return Ok(None);
    }
    let [ours, theirs] = groups.map(|(group, leader)| {
        group.members.get(leader).ok_or_else(|| no_such(ErrorClass::Rank, leader, group.size()))
    });
    let (mut leaders, [(local, leader), (remote, _)]) = ([ours?, theirs?], groups);
    if local.intersection(remote).size() > 0 {
        return Err(ErrorClass::Group.because("the two groups must have no process in common"));
    }
    let local = of_group(rank, local, tag)?
        .ok_or_else(|| ErrorClass::Group.because("the local group lacks this process"))?;
    // All processes agree on the order of names.
    leaders.sort_by_key(|&peer| name_of(worker(rank), peer).ok().flatten());
    let bridge = (local.rank() == leader)
        .then(|| provisional(rank, leaders.into_iter().collect(), tag))
        .transpose()?;
    local.create_inter(leader, bridge.as_ref(), usize::from(leaders[0] == rank.id()), 1).map(Some)
}

/// An inter-communicator with the process at the other end of a connected socket, which calls this too.
#[track_caller]
pub fn join<'r>(any: &Communicator<'r>, socket: BorrowedFd<'_>) -> Result<Communicator<'r>> {
    let alone = any.alone()?;
    let other = crate::dynamic::join::join(&alone.team, socket).map_err(classify(ErrorClass::Other))?;
    Ok(alone.with_remote_group(other))
}
