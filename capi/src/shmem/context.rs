//! Contexts. One only says whose numbers name the PEs: all share the rank's lane, so completing one completes them all.

use std::ffi::{c_int, c_long};

use amlink_am::Result;
use amlink_collective::RankSet;
use slab::Slab;

use super::{Pe, team, this};
use crate::call::{Call, refusal, result};

/// A `shmem_ctx_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Handle(usize);

const INVALID: Handle = Handle(0);
const DEFAULT: Handle = Handle(1);
const FIRST_CREATED: usize = 2;
const KNOWN_OPTIONS: c_long = 7;

/// Each one's team, and that team's members.
pub type Contexts = Slab<(team::Handle, RankSet)>;

/// The first parameter of a routine that has a form with a context. The other form has `()` there, which takes no register.
pub trait Context: Copy {
    fn handle(self) -> Handle;
}

impl Context for () {
    #[inline(always)]
    fn handle(self) -> Handle {
        DEFAULT
    }
}

impl Context for Handle {
    #[inline(always)]
    fn handle(self) -> Handle {
        self
    }
}

impl Pe {
    fn with_context<T>(
        &self,
        Handle(number): Handle,
        visit: impl FnOnce(&(team::Handle, RankSet)) -> T,
    ) -> Result<T> {
        let unknown = || refusal(format_args!("the context {number:#x} is invalid, or has been destroyed"));
        self.contexts.borrow().get(number.wrapping_sub(FIRST_CREATED)).map(visit).ok_or_else(unknown)
    }

    /// The rank of the PE that has this number in a context's team.
    #[inline(always)]
    pub(super) fn member(&self, context: impl Context, number: c_int) -> Option<usize> {
        match context.handle() {
            DEFAULT => Some(number as usize).filter(|&rank| rank < self.rank.ranks()),
            Handle(key) => {
                self.contexts.borrow().get(key.wrapping_sub(FIRST_CREATED))?.1.get(number as usize)
            }
        }
    }

    #[inline(always)]
    pub(super) fn rank_of(&self, context: impl Context, number: c_int) -> Result<usize> {
        self.member(context, number).ok_or_else(|| match context.handle() {
            DEFAULT => no_such_pe(number, self.rank.ranks()),
            handle => self
                .with_context(handle, |(_, members)| no_such_pe(number, members.len()))
                .unwrap_or_else(|error| error),
        })
    }
}

#[cold]
#[inline(never)]
pub fn no_such_pe(number: c_int, count: usize) -> amlink_am::Error {
    refusal(format_args!("there is no PE {number}: the team has {count}"))
}

pub extern "C" fn create(options: c_long, new: Option<&mut Handle>, call: Call) -> c_int {
    create_on(team::WORLD, options, new, call)
}

pub extern "C" fn create_on(
    team: team::Handle,
    options: c_long,
    new: Option<&mut Handle>,
    call: Call,
) -> c_int {
    call.run(|| {
        let (pe, new) = (this()?, result(new)?);
        *new = match pe.find_team(team)?.filter(|_| options & !KNOWN_OPTIONS == 0) {
            Some(found) => {
                Handle(FIRST_CREATED + pe.contexts.borrow_mut().insert((team, found.members().clone())))
            }
            None => INVALID,
        };
        Ok((*new == INVALID).into())
    })
}

pub extern "C" fn destroy(context: Handle, call: Call) {
    call.run(|| {
        let pe = this()?;
        if context != INVALID {
            pe.with_context(context, |_| ())?;
            pe.contexts.borrow_mut().remove(context.0 - FIRST_CREATED);
        }
        pe.quiet()
    })
}

pub extern "C" fn get_team(context: Handle, team: Option<&mut team::Handle>, call: Call) -> c_int {
    call.run(|| {
        *result(team)? = match context {
            INVALID => team::INVALID,
            DEFAULT => team::WORLD,
            _ => this()?.with_context(context, |&(team, _)| team)?,
        };
        Ok((context == INVALID).into())
    })
}
