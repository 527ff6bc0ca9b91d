//! Teams.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_long};

use amlink_am::internal::{typed, untyped};
use amlink_am::{Rank, Result};
use amlink_collective::RankSet;
use amlink_engine::collective::Team;
use slab::Slab;

use super::{Pe, this};
use crate::call::{Call, refusal, result};

/// A `shmem_team_t`. It is one more than the team's key.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(usize);

pub const INVALID: Handle = Handle(0);
pub const WORLD: Handle = Handle(1);
const SHARED: Handle = Handle(2);
const NUM_CONTEXTS: c_long = 1;

/// A team whose members need not meet to agree on its number has this bit there, which no drawn number has.
pub const DERIVED: u64 = 1 << 61;

/// A `shmem_team_config_t`. A team can have any number of contexts, whatever this says.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Config {
    num_contexts: c_int,
}

pub struct Teams {
    teams: Slab<(Team<'static>, Config)>,
    /// The teams that stand for active sets, by their numbers.
    pub active_sets: BTreeMap<u64, Team<'static>>,
}

impl Teams {
    /// Collective. The world is not the engine's own, so that its collectives need no order with MPI's.
    pub fn new(rank: &'static Rank) -> Result<Self> {
        let world = untyped(&rank.world().duplicate()?).clone();
        let shared = world.create(DERIVED, rank.node_ranks().iter().copied().collect(), None);
        Ok(Self {
            teams: [world, shared].into_iter().map(|team| (team, Config::default())).enumerate().collect(),
            active_sets: BTreeMap::new(),
        })
    }
}

impl Pe {
    #[inline]
    fn find(&self, handle: Handle) -> Result<Option<(Team<'static>, Config)>> {
        let unknown =
            || refusal(format_args!("the team {:#x} does not exist, or has been destroyed", handle.0));
        let look = |key| self.teams.borrow().teams.get(key).cloned().ok_or_else(unknown);
        handle.0.checked_sub(1).map(look).transpose()
    }

    /// A team, unless the handle is `SHMEM_TEAM_INVALID`.
    #[inline]
    pub(super) fn find_team(&self, handle: Handle) -> Result<Option<Team<'static>>> {
        Ok(self.find(handle)?.map(|(team, _)| team))
    }

    #[inline]
    pub(super) fn team(&self, handle: Handle) -> Result<Team<'static>> {
        self.find_team(handle)?.ok_or_else(|| refusal(format_args!("the team is SHMEM_TEAM_INVALID")))
    }

    /// Collective over the parent. Makes a team of the members with some `numbers` there, if this PE is among them. Other members
    /// may give other numbers, but no two of the teams may overlap.
    fn split(
        &self,
        parent: &Team<'static>,
        numbers: impl Iterator<Item = usize>,
        config: Config,
    ) -> Result<Handle> {
        let mut number = [parent.fresh_number()?];
        typed(parent.clone()).broadcast(0, &mut number)?;
        let members = RankSet::from_iter(numbers.map(|number| parent.members().at(number)));
        let team = members.place(self.rank.id()).map(|_| parent.create(number[0], members, None));
        Ok(team.map_or(INVALID, |team| Handle(1 + self.teams.borrow_mut().teams.insert((team, config)))))
    }
}

/// Nothing if the mask names a field that does not exist, or that is not given.
fn chosen(config: Option<&Config>, mask: c_long) -> Option<Config> {
    match mask {
        0 => Some(Config::default()),
        NUM_CONTEXTS => config.copied().filter(|config| config.num_contexts >= 0),
        _ => None,
    }
}

pub extern "C" fn my_pe(team: Handle, call: Call) -> c_int {
    call.run(|| Ok(this()?.find_team(team)?.map_or(-1, |team| team.id() as c_int)))
}

pub extern "C" fn n_pes(team: Handle, call: Call) -> c_int {
    call.run(|| Ok(this()?.find_team(team)?.map_or(-1, |team| team.members().len() as c_int)))
}

pub extern "C" fn get_config(team: Handle, mask: c_long, config: Option<&mut Config>, call: Call) -> c_int {
    call.run(|| {
        let Some((_, found)) = this()?.find(team)?.filter(|_| mask & !NUM_CONTEXTS == 0) else {
            return Ok(1);
        };
        if mask != 0 {
            *result(config)? = found;
        }
        Ok(0)
    })
}

pub extern "C" fn translate_pe(from: Handle, number: c_int, to: Handle, call: Call) -> c_int {
    call.run(|| {
        let teams = this()?.find_team(from)?.zip(this()?.find_team(to)?);
        let place = teams.and_then(|(from, to)| to.members().place(from.members().get(number as usize)?));
        Ok(place.map_or(-1, |place| place as c_int))
    })
}

pub extern "C" fn split_strided(
    parent: Handle,
    start: c_int,
    stride: c_int,
    size: c_int,
    config: Option<&Config>,
    mask: c_long,
    new: Option<&mut Handle>,
    call: Call,
) -> c_int {
    call.wait(|| {
        let (pe, new) = (this()?, result(new)?);
        let number = |index: c_int| (i64::from(start) + i64::from(stride) * i64::from(index)) as usize;
        let is_valid = |parent: &Team<'_>| {
            size > 0 && (stride != 0 || size == 1) && number(0).max(number(size - 1)) < parent.members().len()
        };
        *new = INVALID;
        let Some((parent, config)) = pe.find_team(parent)?.filter(is_valid).zip(chosen(config, mask)) else {
            return Ok(1);
        };
        *new = pe.split(&parent, (0..size).map(number), config)?;
        Ok(0)
    })
}

pub extern "C" fn split_2d(
    parent: Handle,
    width: c_int,
    row_config: Option<&Config>,
    row_mask: c_long,
    row: Option<&mut Handle>,
    column_config: Option<&Config>,
    column_mask: c_long,
    column: Option<&mut Handle>,
    call: Call,
) -> c_int {
    call.wait(|| {
        let (pe, row, column) = (this()?, result(row)?, result(column)?);
        (*row, *column) = (INVALID, INVALID);
        let configs = chosen(row_config, row_mask).zip(chosen(column_config, column_mask));
        let Some((parent, configs)) = pe.find_team(parent)?.filter(|_| width > 0).zip(configs) else {
            return Ok(1);
        };
        let (me, len, width) = (parent.id(), parent.members().len(), width as usize);
        let first = me - me % width;
        *row = pe.split(&parent, first..len.min(first + width), configs.0)?;
        *column = pe.split(&parent, (me % width..len).step_by(width), configs.1)?;
        Ok(0)
    })
}

pub extern "C" fn destroy(team: Handle, call: Call) {
    call.run(|| {
        let pe = this()?;
        if team == WORLD || team == SHARED {
            return Err(refusal(format_args!("a predefined team cannot be destroyed")));
        } else if pe.find(team)?.is_some() {
            pe.contexts.borrow_mut().retain(|_, (of, _)| *of != team);
            pe.teams.borrow_mut().teams.remove(team.0 - 1);
        }
        pe.quiet()
    })
}
