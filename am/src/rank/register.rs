//! Registering the whole job's handlers.

use bytemuck::Pod;

use super::Rank;
#[cfg(doc)]
use crate::ErrorKind;
use crate::{Context, Declared, Handler, HandlerBody, Message, Outcome, Result, Slice, SliceHandler, States};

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
        body: impl FnMut(S::Refs<'_>, M, &mut Context<'_>) -> O + HandlerBody,
    ) -> Result<Handler<M, O::Reply>> {
        self.world().handler(states, body)
    }

    /// Collective. [`Rank::handler`] for a plain value with a slice or a string, which arrives borrowed.
    ///
    /// # Errors
    /// As [`Rank::handler`].
    #[track_caller]
    pub fn slice_handler<S: States, M: Pod, X: Slice + ?Sized, O: Outcome>(
        &self,
        states: S,
        body: impl FnMut(S::Refs<'_>, M, &X, &mut Context<'_>) -> O + HandlerBody,
    ) -> Result<SliceHandler<M, X, O::Reply>> {
        self.world().slice_handler(states, body)
    }

    /// Collective. [`Rank::handler`] for a body that can fail. Its caller then gets an error of the same kind and message, and the
    /// job goes on. If the message was sent one way, the error ends the job. [`Error::other`](crate::Error::other) wraps an error of your own.
    ///
    /// # Errors
    /// As [`Rank::handler`].
    #[track_caller]
    pub fn try_handler<S: States, M: Message, O: Outcome>(
        &self,
        states: S,
        body: impl FnMut(S::Refs<'_>, M, &mut Context<'_>) -> Result<O> + HandlerBody,
    ) -> Result<Handler<M, O::Reply>> {
        self.world().try_handler(states, body)
    }

    /// Collective. [`Rank::slice_handler`] for a body that can fail, as in [`Rank::try_handler`].
    ///
    /// # Errors
    /// As [`Rank::handler`].
    #[track_caller]
    pub fn try_slice_handler<S: States, M: Pod, X: Slice + ?Sized, O: Outcome>(
        &self,
        states: S,
        body: impl FnMut(S::Refs<'_>, M, &X, &mut Context<'_>) -> Result<O> + HandlerBody,
    ) -> Result<SliceHandler<M, X, O::Reply>> {
        self.world().try_slice_handler(states, body)
    }

    /// Makes the name of a handler ahead of its body, so that handlers can name themselves and each other. Every
    /// rank must declare the same handlers in the same order, and define them before anything is sent to them.
    ///
    /// # Errors
    /// As [`Rank::handler`].
    #[track_caller]
    pub fn declare<H: Declared>(&self) -> Result<H> {
        self.world().declare()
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
        body: impl FnMut(S::Refs<'_>, M, &mut Context<'_>) -> O + HandlerBody,
    ) -> Result<()> {
        self.world().define(handler, states, body)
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
        body: impl FnMut(S::Refs<'_>, M, &X, &mut Context<'_>) -> O + HandlerBody,
    ) -> Result<()> {
        self.world().define_slice(handler, states, body)
    }

    /// Collective. Gives a declared handler a body that can fail, as [`Rank::try_handler`] does.
    ///
    /// # Errors
    /// As [`Rank::define`].
    #[track_caller]
    pub fn try_define<S: States, M: Message, O: Outcome>(
        &self,
        handler: Handler<M, O::Reply>,
        states: S,
        body: impl FnMut(S::Refs<'_>, M, &mut Context<'_>) -> Result<O> + HandlerBody,
    ) -> Result<()> {
        self.world().try_define(handler, states, body)
    }

    /// Collective. The same for a declared slice handler.
    ///
    /// # Errors
    /// As [`Rank::define`].
    #[track_caller]
    pub fn try_define_slice<S: States, M: Pod, X: Slice + ?Sized, O: Outcome>(
        &self,
        handler: SliceHandler<M, X, O::Reply>,
        states: S,
        body: impl FnMut(S::Refs<'_>, M, &X, &mut Context<'_>) -> Result<O> + HandlerBody,
    ) -> Result<()> {
        self.world().try_define_slice(handler, states, body)
    }

    /// Collective. Waits as [`Rank::quiesce`] does, and then drops a handler's closure. A message sent to it later
    /// fails the job.
    ///
    /// # Errors
    /// [`ErrorKind::Stale`] if it has no body.
    #[track_caller]
    pub fn drop_handler(&self, handler: impl Declared) -> Result<()> {
        self.world().drop_handler(handler)
    }
}

#[cfg(test)]
mod tests {
    use amlink_engine::record::MAX_HANDLERS;

    use crate::{ErrorKind, Handler};

    #[test]
    fn the_last_handler_works_and_can_be_defined_again_and_the_next_is_refused() {
        crate::testing::job(2, |rank| {
            rank.worker().handler_numbers.set([MAX_HANDLERS as u32 - 1, MAX_HANDLERS as u32]);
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
