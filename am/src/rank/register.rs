//! Registering handlers.

use std::hash::{DefaultHasher, Hasher};
use std::io::Read;
use std::panic::Location;
use std::sync::OnceLock;

use amlink_engine::collective::barrier::{CallSignature, Purpose};
use amlink_engine::error::system_error;
use amlink_engine::locks::lock;
use amlink_engine::record::MAX_HANDLERS;
use bytemuck::Pod;

use super::Rank;
use crate::handlers::handle::Name;
use crate::handlers::message;
use crate::handlers::message::{Message, Slice};
use crate::handlers::protocol::Handlers;
use crate::{Context, Declared, Error, ErrorKind, Handler, Outcome, Result, SliceHandler, States};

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

impl Rank {
    /// Collective. Registers `body` to run for each message, and returns once every rank has done so.
    ///
    /// `body` gets its `states` as `&mut`, the message and a [`Context`]. What it returns is the reply to a call.
    /// Every rank must make this call from the same line of the same build.
    ///
    /// # Errors
    /// [`ErrorKind::Limit`] after 2²⁰ handlers.
    #[track_caller]
    pub fn handler<S: States, M: Message, O: Outcome>(
        &self,
        states: S,
        body: impl FnMut(S::Refs<'_>, M, &mut Context<'_>) -> O + Send + 'static,
    ) -> Result<Handler<M, O::Reply>> {
        self.with(states, |_| ())?;
        let handler = self.declare()?;
        self.define(handler, states, body).map(|()| handler)
    }

    /// Collective. [`Rank::handler`] for a plain value with a slice or a string, which arrives borrowed.
    ///
    /// # Errors
    /// As [`Rank::handler`].
    #[track_caller]
    pub fn slice_handler<S: States, M: Pod, X: Slice + ?Sized, O: Outcome>(
        &self,
        states: S,
        body: impl FnMut(S::Refs<'_>, M, &X, &mut Context<'_>) -> O + Send + 'static,
    ) -> Result<SliceHandler<M, X, O::Reply>> {
        self.with(states, |_| ())?;
        let handler = self.declare()?;
        self.define_slice(handler, states, body).map(|()| handler)
    }

    /// Makes the name of a handler ahead of its body, so that handlers can name themselves and each other. Every
    /// rank must declare the same handlers in the same order, and define them before anything is sent to them.
    ///
    /// # Errors
    /// As [`Rank::handler`].
    pub fn declare<H: Declared>(&self) -> Result<H> {
        let id = self.declared.get();
        if id as usize == MAX_HANDLERS {
            return Err(Error::new(
                ErrorKind::Limit,
                format!("a job can declare at most {MAX_HANDLERS} handlers"),
            ));
        }
        self.declared.set(id + 1);
        Ok(H::named(Name { key: self.job().key, id }))
    }

    /// Collective. Gives a declared handler its body, as [`Rank::handler`] does.
    ///
    /// # Errors
    /// [`ErrorKind::Stale`] if it has one already.
    #[track_caller]
    pub fn define<S: States, M: Message, O: Outcome>(
        &self,
        handler: Handler<M, O::Reply>,
        states: S,
        mut body: impl FnMut(S::Refs<'_>, M, &mut Context<'_>) -> O + Send + 'static,
    ) -> Result<()> {
        self.install(
            handler,
            states,
            #[inline(always)]
            move |refs, payload, cx| {
                body(refs, M::decode(payload)?, cx).deliver(cx);
                Ok(())
            },
        )
    }

    /// Collective. Gives a declared slice handler its body, as [`Rank::slice_handler`] does.
    ///
    /// # Errors
    /// As [`Rank::define`].
    #[track_caller]
    pub fn define_slice<S: States, M: Pod, X: Slice + ?Sized, O: Outcome>(
        &self,
        handler: SliceHandler<M, X, O::Reply>,
        states: S,
        mut body: impl FnMut(S::Refs<'_>, M, &X, &mut Context<'_>) -> O + Send + 'static,
    ) -> Result<()> {
        self.install(
            handler,
            states,
            #[inline(always)]
            move |refs, payload, cx| {
                let (value, items) = message::split::<M, X>(payload)?;
                body(refs, value, &items, cx).deliver(cx);
                Ok(())
            },
        )
    }

    /// Collective. Waits as [`Rank::quiesce`] does, and then drops a handler's closure. A message sent to it later
    /// fails the job.
    ///
    /// # Errors
    /// [`ErrorKind::Stale`] if it has no body.
    #[track_caller]
    pub fn drop_handler(&self, handler: impl Declared) -> Result<()> {
        let Name { key, id } = handler.name();
        self.worker().check_key(key)?;
        let detail = format_args!("number {id}");
        let closure = self
            .runtime
            .quiesce(CallSignature::about(Purpose::Unregister, id.into(), detail))?
            .open::<Handlers>()?
            .0
            .table
            .remove(id);
        closure.map(drop).ok_or_else(|| Error::new(ErrorKind::Stale, format!("handler {id} is not defined")))
    }

    #[track_caller]
    fn install<H: Declared, S: States>(
        &self,
        handler: H,
        states: S,
        body: impl FnMut(S::Refs<'_>, &[u8], &mut Context<'_>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let Name { key, id } = handler.name();
        self.worker().may_wait("registering a handler")?;
        self.worker().check_key(key)?;
        let (types, at, build) = (std::any::type_name::<H>(), Location::caller(), build()?);
        self.handlers("registering a handler", |handlers| {
            states.fetch(&mut handlers.states)?;
            if handlers.table.has(id) {
                return Err(Error::new(ErrorKind::Stale, format!("handler {id} is already defined")));
            }
            handlers.table.install(id, states, body);
            Ok(())
        })?;
        let types = types.trim_start_matches("amlink_am::handlers::handle::");
        if let Some(profiler) = &self.worker().shared.profiler {
            lock(&profiler.handlers).name(id, &format!("{}:{} {types}", at.file(), at.line()));
        }
        let detail = format_args!("number {id}, a `{types}` of build {build:016x}");
        self.runtime.barrier(CallSignature::hashed(Purpose::Register, (id, types, at, build), detail))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_handler_works_and_can_be_defined_again_and_the_next_is_refused() {
        crate::testing::job(2, |rank| {
            rank.declared.set(MAX_HANDLERS as u32 - 1);
            let last = rank.declare::<Handler<u8, u8>>()?;
            assert_eq!(rank.declare::<Handler<u8>>().unwrap_err().kind(), ErrorKind::Limit);
            (1..3).try_for_each(|factor| {
                rank.define(last, (), move |(), x, _| factor * x)?;
                assert_eq!(rank.call(last, 1 - rank.id(), 7)?.wait()?, factor * 7);
                rank.drop_handler(last)
            })
        })
        .unwrap();
    }
}
