//! The handlers that a rank has installed, with their types erased.
//!
//! The dynamic call is made once for a run of like records. The loop over them is compiled for each closure.

use amlink_engine::profiler::CallSite;
use amlink_nic::ReceiveQueue;
use rustc_hash::FxHashMap;

use super::body::OnPayload;
use super::context::Context;
use super::state::{States, Store};
use crate::{Error, ErrorKind, Result};

trait Erased: Send {
    fn run_all(&mut self, store: &mut Store, queue: &mut ReceiveQueue, cx: &mut Context<'_>) -> Result<()>;
    fn run_one(&mut self, store: &mut Store, payload: &[u8], cx: &mut Context<'_>) -> Result<()>;
}

struct Installed<S, F>(S, F);

impl<S: States, F: OnPayload<S>> Erased for Installed<S, F> {
    fn run_all(&mut self, store: &mut Store, queue: &mut ReceiveQueue, cx: &mut Context<'_>) -> Result<()> {
        let (mut refs, mut failure) = (self.0.fetch(store)?, None);
        let cx = &mut cx.one_way();
        queue.take_run(
            #[inline(always)]
            |payload| match self.1(S::reborrow(&mut refs), payload, cx) {
                Ok(()) => !cx.is_congested(),
                Err(error) => {
                    failure = Some(error);
                    false
                }
            },
        );
        failure.map_or(Ok(()), Err)
    }

    fn run_one(&mut self, store: &mut Store, payload: &[u8], cx: &mut Context<'_>) -> Result<()> {
        self.1(self.0.fetch(store)?, payload, cx)
    }
}

/// The team that a handler is for. Other teams may have a handler of the same number, but no rank has two. So a message is for
/// this one exactly if its sender is a member.
pub struct Audience {
    pub team: u64,
    pub is_member: Box<dyn Fn(usize) -> bool + Send>,
}

struct OfTeam {
    body: Box<dyn Erased>,
    audience: Audience,
    /// It grows whenever the handler runs.
    runs: u64,
}

#[derive(Default)]
pub struct Table {
    of_job: Vec<Option<Box<dyn Erased>>>,
    of_teams: FxHashMap<u32, OfTeam>,
    /// Where each handler was declared, or last given a body.
    sites: FxHashMap<u32, CallSite>,
}

impl Table {
    pub fn has(&self, id: u32) -> bool {
        self.of_job.get(id as usize).is_some_and(Option::is_some) || self.of_teams.contains_key(&id)
    }

    pub fn set_site(&mut self, id: u32, at: CallSite) {
        self.sites.insert(id, at);
    }

    /// What errors call a handler.
    #[cold]
    pub fn name(&self, id: u32) -> String {
        self.sites
            .get(&id)
            .map_or("a handler that it has not declared".into(), |at| format!("the handler from {at}"))
    }

    /// With no `audience`, the handler is the whole job's.
    pub fn install<S: States>(
        &mut self,
        id: u32,
        audience: Option<Audience>,
        states: S,
        body: impl OnPayload<S>,
    ) {
        self.insert(id, audience, Box::new(Installed(states, body)));
    }

    fn insert(&mut self, id: u32, audience: Option<Audience>, body: Box<dyn Erased>) {
        if let Some(audience) = audience {
            self.of_teams.insert(id, OfTeam { body, audience, runs: 0 });
        } else {
            self.of_job.resize_with(self.of_job.len().max(id as usize + 1), || None);
            self.of_job[id as usize] = Some(body);
        }
    }

    /// Returns the closure, to be dropped outside the lock.
    pub fn remove(&mut self, id: u32) -> Option<impl Sized + use<>> {
        self.of_teams
            .remove(&id)
            .map(|handler| handler.body)
            .or_else(|| self.of_job.get_mut(id as usize)?.take())
    }

    /// A number that grows whenever one of a team's handlers runs.
    pub fn runs_of(&self, team: u64) -> u64 {
        self.of_teams
            .values()
            .filter(|handler| handler.audience.team == team)
            .map(|handler| handler.runs)
            .sum()
    }

    #[inline(always)]
    fn get(&mut self, id: u32, sender: usize) -> Result<&mut dyn Erased> {
        #[inline(never)]
        fn of_team(handlers: &mut FxHashMap<u32, OfTeam>, id: u32, sender: usize) -> Result<&mut dyn Erased> {
            let why = match handlers.get_mut(&id) {
                Some(handler) if (handler.audience.is_member)(sender) => {
                    handler.runs += 1;
                    return Ok(&mut *handler.body);
                }
                Some(_) => "the sender is not in this rank's team",
                None => "it is not defined yet, has been dropped, or is another team's",
            };
            Err(Error::new(ErrorKind::Stale, why))
        }
        match self.of_job.get_mut(id as usize) {
            Some(Some(handler)) => Ok(&mut **handler),
            _ => of_team(&mut self.of_teams, id, sender),
        }
    }

    /// Runs the one-way records at the front of `queue`.
    #[inline]
    pub fn run_all(&mut self, id: u32, store: &mut Store, queue: &mut ReceiveQueue, cx: &mut Context<'_>) {
        if let Err(error) = self.get(id, cx.sender()).and_then(|handler| handler.run_all(store, queue, cx)) {
            self.fail(id, error, cx);
        }
    }

    #[inline(always)]
    pub fn run_one(&mut self, id: u32, store: &mut Store, payload: &[u8], cx: &mut Context<'_>) {
        if let Err(error) = self.get(id, cx.sender()).and_then(|handler| handler.run_one(store, payload, cx))
        {
            self.fail(id, error, cx);
        }
    }

    #[cold]
    #[inline(never)]
    fn fail(&self, id: u32, error: Error, cx: &Context<'_>) {
        cx.cannot_run(&self.name(id), &error);
    }
}
