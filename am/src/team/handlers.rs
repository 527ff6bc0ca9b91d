//! Registering handlers. Those of the whole job are the world's.

use std::hash::{DefaultHasher, Hasher};
use std::io::Read;
use std::panic::Location;
use std::sync::OnceLock;

use amlink_engine::collective::barrier::{CallSignature, Purpose};
use amlink_engine::error::system_error;
use amlink_engine::profiler::place;
use amlink_engine::record::MAX_HANDLERS;
use amlink_engine::rma::flush_all_lanes;
use bytemuck::Pod;

use super::Team;
#[cfg(doc)]
use crate::Rank;
use crate::handlers::body::{Fallible, OnPayload, Plain, of_message, of_slice};
use crate::handlers::handle::Name;
use crate::handlers::protocol::Handlers;
use crate::handlers::table::Audience;
use crate::{
    Context, Declared, Error, ErrorKind, Handler, HandlerBody, Message, Outcome, Result, Slice, SliceHandler,
    States,
};

/// Tells builds apart. The first page of an executable holds its build id and the sizes of its segments.
fn build() -> Result<u64> {
    static BUILD: OnceLock<Result<u64>> = OnceLock::new();
    let identify = || {
        let (file, mut page, mut hasher) =
            (std::fs::File::open("/proc/self/exe")?, Vec::new(), DefaultHasher::new());
        file.take(4096).read_to_end(&mut page)?;
        hasher.write(&page);
        Ok(hasher.finish())
    };
    BUILD
        .get_or_init(|| identify().map_err(|error| system_error("read this program's build id", &error)))
        .clone()
}

/// # A team's handlers
///
/// Each method is that of [`Rank`], but collective over the team alone. The handler is then used like any other, with ranks of the job
/// as its targets: [`Team::member`] gives those. A message for it to a rank outside the team fails the job.
impl Team<'_> {
    /// As [`Rank::handler`].
    #[track_caller]
    pub fn handler<S: States, M: Message, O: Outcome>(
        &self,
        states: S,
        body: impl FnMut(S::Refs<'_>, M, &mut Context<'_>) -> O + HandlerBody,
    ) -> Result<Handler<M, O::Reply>> {
        self.register(states, of_message::<S, M, O, Plain>(body))
    }

    /// As [`Rank::slice_handler`].
    #[track_caller]
    pub fn slice_handler<S: States, M: Pod, X: Slice + ?Sized, O: Outcome>(
        &self,
        states: S,
        body: impl FnMut(S::Refs<'_>, M, &X, &mut Context<'_>) -> O + HandlerBody,
    ) -> Result<SliceHandler<M, X, O::Reply>> {
        self.register(states, of_slice::<S, M, X, O, Plain>(body))
    }

    /// As [`Rank::try_handler`].
    #[track_caller]
    pub fn try_handler<S: States, M: Message, O: Outcome>(
        &self,
        states: S,
        body: impl FnMut(S::Refs<'_>, M, &mut Context<'_>) -> Result<O> + HandlerBody,
    ) -> Result<Handler<M, O::Reply>> {
        self.register(states, of_message::<S, M, _, Fallible>(body))
    }

    /// As [`Rank::try_slice_handler`].
    #[track_caller]
    pub fn try_slice_handler<S: States, M: Pod, X: Slice + ?Sized, O: Outcome>(
        &self,
        states: S,
        body: impl FnMut(S::Refs<'_>, M, &X, &mut Context<'_>) -> Result<O> + HandlerBody,
    ) -> Result<SliceHandler<M, X, O::Reply>> {
        self.register(states, of_slice::<S, M, X, _, Fallible>(body))
    }

    /// As [`Rank::declare`]. In a team other than the world, it waits for the other members.
    #[track_caller]
    pub fn declare<H: Declared>(&self) -> Result<H> {
        let (worker, is_world) = (self.0.worker, self.0.is_world());
        let [mut start, mut end] = worker.handler_numbers.get();
        if !is_world {
            let [not_start, least_end] = self.0.least([(!start).into(), end.into()])?;
            (start, end) = (!(not_start as u32), least_end as u32);
        }
        if start >= end {
            return Err(Error::new(
                ErrorKind::Limit,
                format!("a job can declare at most {MAX_HANDLERS} handlers"),
            ));
        }
        worker.handler_numbers.update(|[own, _]| if is_world { [own + 1, end] } else { [own, end - 1] });
        let (id, at) = (if is_world { start } else { end - 1 }, Location::caller());
        // Only errors use the site, so a declaration in a borrow can do without.
        let _ = self.with_handlers(|handlers| handlers.table.set_site(id, at));
        Ok(H::named(Name { key: worker.shared.job.key, id }))
    }

    /// As [`Rank::define`].
    #[track_caller]
    pub fn define<S: States, M: Message, O: Outcome>(
        &self,
        handler: Handler<M, O::Reply>,
        states: S,
        body: impl FnMut(S::Refs<'_>, M, &mut Context<'_>) -> O + HandlerBody,
    ) -> Result<()> {
        self.install(handler, states, of_message::<S, M, O, Plain>(body))
    }

    /// As [`Rank::define_slice`].
    #[track_caller]
    pub fn define_slice<S: States, M: Pod, X: Slice + ?Sized, O: Outcome>(
        &self,
        handler: SliceHandler<M, X, O::Reply>,
        states: S,
        body: impl FnMut(S::Refs<'_>, M, &X, &mut Context<'_>) -> O + HandlerBody,
    ) -> Result<()> {
        self.install(handler, states, of_slice::<S, M, X, O, Plain>(body))
    }

    /// As [`Rank::try_define`].
    #[track_caller]
    pub fn try_define<S: States, M: Message, O: Outcome>(
        &self,
        handler: Handler<M, O::Reply>,
        states: S,
        body: impl FnMut(S::Refs<'_>, M, &mut Context<'_>) -> Result<O> + HandlerBody,
    ) -> Result<()> {
        self.install(handler, states, of_message::<S, M, _, Fallible>(body))
    }

    /// As [`Rank::try_define_slice`].
    #[track_caller]
    pub fn try_define_slice<S: States, M: Pod, X: Slice + ?Sized, O: Outcome>(
        &self,
        handler: SliceHandler<M, X, O::Reply>,
        states: S,
        body: impl FnMut(S::Refs<'_>, M, &X, &mut Context<'_>) -> Result<O> + HandlerBody,
    ) -> Result<()> {
        self.install(handler, states, of_slice::<S, M, X, _, Fallible>(body))
    }

    /// Waits until every message that a member sent to one of the team's handlers before calling this has run, and every such
    /// message that those caused. In a team other than the world, each of its rounds costs a member a few messages to every other.
    #[track_caller]
    pub fn quiesce(&self) -> Result<()> {
        let (team, signature) = (&self.0, CallSignature::new(Purpose::Quiesce));
        if team.is_world() {
            return crate::rank::resources::quiesce(team, signature, |_| Ok(()));
        }
        // All that was sent before a count was taken has run by the next. If no handler ran in between, nothing more was sent.
        let mut last_runs = None;
        loop {
            flush_all_lanes(team.worker, team.members().iter().filter(|&member| member < team.worker.ranks))?;
            team.agree(signature)?;
            let runs = self.with_handlers(|all| all.table.runs_of(team.serial()) + all.continuations.runs)?;
            if team.least([u64::from(last_runs.replace(runs) == Some(runs))])? == [1] {
                return Ok(());
            }
        }
    }

    /// As [`Rank::drop_handler`], which waits as [`Team::quiesce`] does.
    #[track_caller]
    pub fn drop_handler(&self, handler: impl Declared) -> Result<()> {
        let Name { key, id } = handler.name();
        self.check_own(key, id)?;
        let name = self.with_handlers(|handlers| handlers.table.name(id))?;
        let detail = format_args!("{name}");
        let signature = CallSignature::about(Purpose::Unregister, id.into(), detail);
        let closure = if self.0.is_world() {
            crate::rank::resources::quiesce(&self.0, signature, |engine| {
                Ok(engine.open::<Handlers>()?.0.table.remove(id))
            })?
        } else {
            self.0.agree(signature)?;
            self.quiesce()?;
            self.with_handlers(|handlers| handlers.table.remove(id))?
        };
        closure.map(drop).ok_or_else(|| Error::new(ErrorKind::Stale, format!("{name} is not defined")))
    }

    fn with_handlers<T>(&self, visit: impl FnOnce(&mut Handlers) -> T) -> Result<T> {
        self.0.worker.may_wait("registering or dropping a handler")?;
        Ok(visit(self.0.worker.engine().open()?.0))
    }

    /// Refuses a handler that the world has declared if this is another team, and the reverse.
    fn check_own(&self, key: u32, id: u32) -> Result<()> {
        self.0.worker.check_key(key)?;
        if (id < self.0.worker.handler_numbers.get()[0]) == self.0.is_world() {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Stale, "this handler was declared by another team"))
    }

    #[track_caller]
    fn register<H: Declared, S: States>(&self, states: S, body: impl OnPayload<S>) -> Result<H> {
        self.with_handlers(|handlers| states.fetch(&mut handlers.states).map(drop))??;
        let handler = self.declare()?;
        self.install(handler, states, body).map(|()| handler)
    }

    #[track_caller]
    fn install<H: Declared, S: States>(&self, handler: H, states: S, body: impl OnPayload<S>) -> Result<()> {
        self.install_with(handler.name(), std::any::type_name::<H>(), &mut {
            let mut body = Some(body);
            move |handlers: &mut Handlers, audience| {
                states.fetch(&mut handlers.states)?;
                handlers.table.install(
                    handler.name().id,
                    audience,
                    states,
                    body.take().expect("it is called once"),
                );
                Ok(())
            }
        })
    }

    /// The part of [`Self::install`] that need not be compiled for each closure.
    #[track_caller]
    fn install_with(
        &self,
        Name { key, id }: Name,
        types: &str,
        install: &mut dyn FnMut(&mut Handlers, Option<Audience>) -> Result<()>,
    ) -> Result<()> {
        let (team, at, build) = (&self.0, Location::caller(), build()?);
        self.check_own(key, id)?;
        let audience = (!team.is_world()).then(|| {
            let place = team.members().places();
            Audience { team: team.serial(), is_member: Box::new(move |rank| place(rank).is_some()) }
        });
        self.with_handlers(|handlers| {
            if handlers.table.has(id) {
                return Err(Error::new(
                    ErrorKind::Stale,
                    format!("{} is already defined", handlers.table.name(id)),
                ));
            }
            install(handlers, audience).map(|()| handlers.table.set_site(id, at))
        })??;
        let types = types.trim_start_matches("amlink_am::handlers::handle::");
        if let Some(profiler) = &team.worker.shared.profiler {
            profiler.records().handlers.name(id, &format!("{} {types}", place(at)));
        }
        let detail = format_args!("number {id}, a `{types}` of build {build:016x}");
        team.agree(CallSignature::hashed(Purpose::Register, (id, types, at, build), detail))
    }
}
